"""Chooses how much of K one trip of a product's loop takes. No result depends on the choice."""

from __future__ import annotations

from tilejit.ir.effects import Effects
from tilejit.ir.nodes import Function, Op
from tilejit.launch import Launch
from tilejit.lowering.deepening import product_loops
from tilejit.runtime.tensors import Tensors

_DEPTHS = (256, 128, 64, 32)
_MOST_PACKED = 1.35  # times K. A ragged last tile is copied whole, and then packed whole


class Depths:
    def __init__(self, function: Function, effects: Effects) -> None:
        self._tensors = Tensors(function, effects)
        loops = product_loops(function).values()
        self._loads = [access for steps in loops for access in steps.accesses.items()]

    def choose(self, launch: Launch) -> int:
        """Or 0, for the loops as written. A deeper load must not be able to fault."""
        lengths = [self._length(load, axis, launch) for load, axis in self._loads]
        if not lengths or 0 in lengths:
            return 0
        return next((depth for depth in _DEPTHS if all(_suits(depth, k) for k in lengths)), 0)

    def _length(self, load: Op, axis: int, launch: Launch) -> int:
        tiling = load["view"].op
        tensor = tiling["tensor_view"].op if tiling else None
        if tensor is None or tensor.name != "make_tensor_view":
            return 0
        memory = self._tensors.inside_its_array(tensor, launch)
        return memory.shape[load["view"].view.dim_map[axis]] if memory else 0


def _suits(depth: int, length: int) -> bool:
    tiles = length // depth + 2 * bool(length % depth)
    return tiles * depth <= _MOST_PACKED * length
