"""Chooses how much shorter than written a launch's tiles can be."""

from __future__ import annotations

from tilejit.ir.effects import Effects
from tilejit.ir.nodes import Function
from tilejit.launch import Launch
from tilejit.lowering.analysis.independence import constant_of
from tilejit.lowering.facts import Tensors
from tilejit.lowering.passes.shrink_tiles import AxisClass, sides_of, trimmed


class Trims:
    def __init__(self, function: Function, effects: Effects) -> None:
        self._function, self._tensors = function, Tensors(function, effects)
        self._sides = sides_of(function)

    def choose(self, launch: Launch, repeats: bool) -> tuple[int, ...]:
        """The length that each side needs; 0 for one that stays as it is."""
        return tuple(self._length(side, launch, repeats) for side in self._sides)

    def function(self, lengths: tuple[int, ...]) -> Function:
        pairs = zip(self._sides, lengths, strict=True)
        return trimmed(self._function, {side: length for side, length in pairs if length})

    def _length(self, side: AxisClass, launch: Launch, repeats: bool) -> int:
        needed = 1
        for op, axis in side.accesses.items():
            length = self._tensors.length(op, axis, launch, repeats)
            if op.name == "store_view_tko" or constant_of(op.operands["index"][axis]) != 0:
                needed = max(needed, length)
            if not length or needed > side.size // 2:  # with no length, it could miss a fault
                return 0
        return 1 << (needed - 1).bit_length()
