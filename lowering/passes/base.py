"""What a pass is."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from tilejit.ir.nodes import Function, Op
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.analysis.scalars import Scalars
from tilejit.lowering.facts import Evaluate, LaunchFacts, Words
from tilejit.lowering.remarks import catch_missed, require

T = TypeVar("T")
# From the words of a repeated launch to those of the rewritten kernel; None if it does not fit.
Guard = Callable[[Words], Words | None]


class Choice(NamedTuple):
    params: Hashable  # for `apply`. They go into the code cache's key, as text
    remarks: Sequence[tuple[Op | None, str]]  # what it does, and where
    guard: Guard | None = None


class Pass:
    """Made once for each kernel, so `__init__` is the place for what no launch can change."""

    def __init__(self, kernel: Analyzed) -> None:
        self.kernel = kernel
        self.misses: list[tuple[Op | None, str]] = []  # the candidates that are not legal
        self._results: dict[Hashable, Analyzed] = {}

    def choose(self, facts: LaunchFacts) -> Choice:
        """Legality, then profit. Raises Missed."""
        raise NotImplementedError

    def apply(self, params: Any) -> Function:
        """A new function with the same results, bit for bit. It never sees the launch."""
        raise NotImplementedError

    def result(self, params: Hashable) -> Analyzed:
        if params not in self._results:
            self._results[params] = Analyzed(self.kernel.module, self.apply(params))
        return self._results[params]

    def candidate(self, op: Op | None = None) -> contextlib.AbstractContextManager[None]:
        """A `require` that fails inside rules out only this one."""
        return catch_missed(lambda miss: self.misses.append((miss.op or op, miss.reason)))

    def require_any(self, found: object, otherwise: str) -> None:
        require(found, *(self.misses[0] if self.misses else (None, otherwise)))


def scalar_query(
    scalars: Scalars, wanted: Iterable[int], answer: Callable[[Callable[..., Any]], T]
) -> Callable[[Evaluate, Words], T]:
    """`answer(evaluate)`, worked out once for each value of the words that those scalars need."""
    wanted = list(wanted)
    places = [0, 1, 2] * scalars.uses_grid(wanted)
    places += [scalars.places[v] for v in scalars.values_behind(wanted) if v in scalars.places]

    @functools.lru_cache(maxsize=256)
    def cached(evaluate: Evaluate, *words: int) -> T:
        return answer(functools.partial(evaluate, scalars, dict(zip(places, words, strict=True))))

    return lambda evaluate, words: cached(evaluate, *[words[place] for place in places])


def guard_that(holds: Callable[[Words], object]) -> Guard:
    return lambda words: words if holds(words) else None
