"""Chooses how much shorter than written a launch's tiles can be."""

from __future__ import annotations

from tilejit.ir.effects import Effects
from tilejit.ir.nodes import Function
from tilejit.launch import Launch
from tilejit.lowering.index import log2
from tilejit.lowering.separation import constant_of
from tilejit.lowering.trimming import Side, sides_of, trimmed
from tilejit.runtime.tensors import Tensors


class Trims:
    def __init__(self, function: Function, effects: Effects) -> None:
        self._function, self._tensors = function, Tensors(function, effects)
        self._sides = sides_of(function)

    def choose(self, launch: Launch, repeats: bool) -> tuple[int, ...]:
        """How many times each side is halved."""
        return tuple(self._halvings(side, launch, repeats) for side in self._sides)

    def function(self, halvings: tuple[int, ...]) -> Function:
        return trimmed(self._function, list(zip(self._sides, halvings, strict=True)))

    def _halvings(self, side: Side, launch: Launch, repeats: bool) -> int:
        needed = side.shortest
        for op, axis in side.accesses.items():
            length = self._tensors.length(op, axis, launch, repeats)
            if not length or needed > side.size // 2:  # a shorter access could miss a fault
                return 0
            if op.name == "store_view_tko" or constant_of(op.operands["index"][axis]) != 0:
                needed = max(needed, length)
        return max(0, log2(side.size) - (needed - 1).bit_length())
