"""Puts a loop's body in its place, for launches in which it runs exactly once.

Kernels loop along their rows so that any length works, but one tile often holds the whole row.
Without the loop, its carried tiles need no memory and their padded tails are computed once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tilejit.ir.nodes import Function, Op
from tilejit.ir.transform.rewrite import Copier, inline_loops, remove_dead_ops
from tilejit.ir.walk import backward_slice
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.analysis.scalars import Scalars, has_plain_bounds
from tilejit.lowering.facts import LaunchFacts
from tilejit.lowering.passes.base import Choice, Pass, guard_that, scalar_query
from tilejit.lowering.remarks import require

_LONG_ROW = 1536  # bytes. A lone loop along such rows keeps ahead of memory better than its body


class InlineSingleTrip(Pass):
    def __init__(self, kernel: Analyzed) -> None:
        super().__init__(kernel)
        self._loops: dict[Op, list[int]] = {}  # with the scalars that are their bounds
        if kernel.products or not kernel.for_loops:
            return
        scalars = Scalars(kernel.function)
        # A power takes a shortcut, which rounds differently, if its exponent is constant.
        exponents = [op.inputs[1] for op in kernel.named("pow", "fpowi")]
        sources = backward_slice(exponents, lambda value: value.op.inputs if value.op else ())
        is_safe = all(not v.op.regions if v.op else v in kernel.parameters for v in sources)
        for loop in kernel.for_loops:
            with self.candidate(loop):
                require(is_safe, loop, "an exponent could become constant")
                bounds = [scalars.numbers[v] for v in loop.inputs[:3] if v in scalars.numbers]
                is_known = (
                    len(bounds) == 3 and has_plain_bounds(loop) and not scalars.uses_grid(bounds)
                )
                require(is_known, loop, "its bounds do not follow from the arguments alone")
                require(
                    kernel.uses.exits[loop] == loop.regions[0].ops[-1:], loop, "it may end early"
                )
                self._loops[loop] = bounds
        self._wanted = [number for bounds in self._loops.values() for number in bounds]
        self._single = scalar_query(scalars, self._wanted, self._find_single)

    def _find_single(self, evaluate: Callable[..., Any]) -> list[Op]:
        bounds = [int(each[0]) for each in evaluate(self._wanted, False)]
        ranges = zip(self._loops, bounds[::3], bounds[1::3], bounds[2::3], strict=True)
        return [loop for loop, lower, upper, step in ranges if 0 < upper - lower <= step]

    def choose(self, facts: LaunchFacts) -> Choice:
        self.require_any(self._loops, "the kernel multiplies matrices, or has no loop")
        single = functools.partial(self._single, facts.evaluate)
        loops = single(facts.words)
        require(loops, next(iter(self._loops)), "no loop runs exactly once")
        require(len(loops) > 1 or facts.row_bytes < _LONG_ROW, loops[0], "its rows are long")
        remarks = [(loop, "the loop runs once, so its body takes its place") for loop in loops]
        guard = guard_that(lambda words: single(words) == loops)
        return Choice(tuple(loop.serial for loop in loops), remarks, guard)

    def apply(self, params: tuple[int, ...]) -> Function:
        new, serials = Copier().function(self.kernel.function), set(params)
        loops = (op for op in new.body.walk() if op.name == "for" and op.serial in serials)
        inline_loops(new, {loop: loop["lowerBound"] for loop in loops})
        return remove_dead_ops(new)
