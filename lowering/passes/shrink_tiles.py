"""Shortens tiles that are far longer than a launch's arrays.

Each tensor's first tile then loses only padding, and the others stay wholly outside.
"""

from __future__ import annotations

from tilejit.ir.match import constant_of
from tilejit.ir.nodes import Function, Op
from tilejit.ir.shapes import log2
from tilejit.ir.transform.rewrite import Appender
from tilejit.lowering.analysis.axis_classes import AxisClass, axis_classes
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.facts import LaunchFacts
from tilejit.lowering.passes.base import Choice, Pass
from tilejit.lowering.passes.resizer import Resizer
from tilejit.lowering.remarks import require


class ShrinkTiles(Pass):
    def __init__(self, kernel: Analyzed) -> None:
        super().__init__(kernel)
        self._classes = list(dict.fromkeys(kernel.derived(axis_classes).values()))

    def choose(self, facts: LaunchFacts) -> Choice:
        lengths = tuple(_needed_length(each, facts) for each in self._classes)
        remarks = [
            (each.stores[0][0], f"tiles of {each.size} need only {length} elements along an axis")
            for each, length in zip(self._classes, lengths, strict=True)
            if length
        ]
        require(remarks, None, "no axis that nothing mixes is twice as long as its arrays")
        return Choice(lengths, remarks)

    def apply(self, params: tuple[int, ...]) -> Function:
        lengths = {each: n for each, n in zip(self._classes, params, strict=True) if n}
        return _Shrinker(lengths).function(self.kernel.function)


def _needed_length(axes: AxisClass, facts: LaunchFacts) -> int:
    """A power of two; 0 to leave the axes as they are."""
    needed = 1
    for op, axis in axes.accesses.items():
        length = facts.length(op, axis)
        if op.name == "store_view_tko" or constant_of(op.operands["index"][axis]) != 0:
            needed = max(needed, length)
        if not length or needed > axes.size // 2:  # with no length, it could miss a fault
            return 0
    return 1 << (needed - 1).bit_length()


class _Shrinker(Resizer):
    def __init__(self, lengths: dict[AxisClass, int]) -> None:
        sizes = ((each, max(length, each.shortest)) for each, length in lengths.items())
        super().__init__([(each, log2(size) - log2(each.size)) for each, size in sizes])
        self._kept_rows = {  # of the products that must stay taller
            value: length
            for each, length in lengths.items()
            for value, axis in each.axes.items()
            if length < each.shortest and axis == len(value.shape) - 2
        }

    def adjust(self, before: Appender, old: Op, new: Op) -> None:
        if old.name == "mmaf" and old.result in self._kept_rows:
            new.attrs["kept_rows"] = self._kept_rows[old.result]
        super().adjust(before, old, new)
