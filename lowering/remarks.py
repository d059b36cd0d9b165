"""The names of the optimisations, and what each says about a kernel.

docs/optimizations.md says why each one is legal. The passes are named in passes/pipeline.py.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from tilejit.ir.nodes import Op

# Each with what it says when it applies.
STRATEGIES = {
    "interchange": "each row's sums stay in registers through all the loop's steps",
    "unroll-and-jam": "four long rows go through the loop's steps together",
    "reduce-in-registers": "each row is reduced before it leaves the registers",
    "hoist-invariants": "what no trip of a loop changes is computed before it",
    "floored-remainder": "the ops of Python's % are one",
    "induction-tiles": "a tile that moves as a whole is carried as one scalar",
    "carry-in-registers": "a small tile stays in registers from one trip to the next",
    "k-loop": "the sums stay in registers across the loop's trips",
    "skinny-gemm": "with few rows, B is read where it lies",
    "transposed-b": "with few rows, a transposed B is read where it lies",
    "swap-operands": "the transposed product is computed",
    "dot-instructions": "several narrow pairs are multiplied in each lane",
    "amx": "the product runs on AMX",
    "edge-tiles": "padding, and what no store keeps, is not multiplied",
    "epilogue": "the sums go from the registers straight to their array",
    "pack-cache": "blocks share the packed tiles of an operand",
    "argmax": "each lane keeps its own extreme and position",
    "reduce-down-rows": "long rows are added to the totals a few at a time",
    "bare-extremum": "a bare comparison runs, and the full op only on zeros and NaN",
    "affine-pointers": "the pointers are a box, which moves by vectors",
    "piecewise-affine": "the pointers are a box wherever no index is clamped or wraps",
    "masked-loads": "short rows are read where they lie, through masks",
    "vector-gather": "a vector of addresses is computed and checked at a time",
    "row-pointers": "each row of pointers is a box, which moves by vectors",
    "speculative-load": "the box around the lanes is read, and then masked",
    "sink-loads": "the tile is read where it lies, at its last use",
    "split-rows": "only the ends of long rows go through a copy",
    "reuse-padding": "the padding of the last copy is kept",
    "padded-tail": "the padded end of a row is computed once, or not at all",
    "skip-select": "the choice is skipped inside the mask's bounds",
    "read-past-edge": "what follows a row is read in place of padding that no store keeps",
    "nontemporal": "a result too big for the caches is stored past them",
    "prefetch": "the next tile is fetched during a nearby loop",
    "indirect-prefetch": "the next index is looked up early, for the prefetch",
    "privatize-atomics": "each thread counts in a histogram of its own",
    "defer-atomics": "each thread lists its additions, and makes many plain ones under a lock",
    "batch-atomics": "additions to one address share a compare-and-swap",
    "vector-atomics": "adjacent additions share a compare-and-swap",
    "outline": "the kernel is compiled in pieces",
}


class Missed(Exception):
    """Why an optimisation does not apply. `{}` in the reason stands for the op's name."""

    def __init__(self, op: Op | None, reason: str) -> None:
        self.op, self.reason = op, reason


def require(condition: object, op: Op | None, reason: str) -> None:
    if not condition:
        raise Missed(op, reason)


@contextlib.contextmanager
def catch_missed(report: Callable[[Missed], None]) -> Iterator[None]:
    """A `require` that fails inside ends the `with`, and goes to `report`."""
    try:
        yield
    except Missed as miss:
        report(miss)
        miss.__traceback__ = None  # from Python 3.12 it is a cycle that holds the launch's arrays


class Remark(NamedTuple):
    name: str
    applied: bool
    serial: int | None  # of the op in the source; None for the whole kernel
    text: str


class Remarks:
    def __init__(self, disabled: Container[str] = ()) -> None:
        self.disabled = disabled
        self.made: dict[Remark, None] = {}

    def applied(self, name: str, op: Op | None, text: str = "") -> None:
        self.made[Remark(name, True, op.serial if op else None, text or STRATEGIES[name])] = None

    def missed(self, name: str, op: Op | None, reason: str) -> None:
        text = reason.replace("{}", f"'{op.name}'") if op else reason
        self.made[Remark(name, False, op.serial if op else None, text)] = None

    def is_enabled(self, name: str, op: Op | None) -> bool:
        if name in self.disabled:
            self.missed(name, op, "TILEJIT_DISABLE turns it off")
        return name not in self.disabled

    def allows(self, name: str, op: Op | None, *conditions: tuple[object, str]) -> bool:
        """Each condition comes with what to say if it is false."""
        if reason := next((reason for holds, reason in conditions if not holds), None):
            self.missed(name, op, reason)
        return not reason and self.is_enabled(name, op)

    def takes(self, name: str, op: Op | None, *conditions: tuple[object, str]) -> bool:
        """Likewise, and says that the strategy applies."""
        if is_allowed := self.allows(name, op, *conditions):
            self.applied(name, op)
        return is_allowed

    def attempt(self, name: str) -> contextlib.AbstractContextManager[None]:
        """A `require` that fails inside becomes a remark."""
        return catch_missed(lambda miss: self.missed(name, miss.op, miss.reason))
