"""Suits a kernel's products to the sizes of a launch's matrices."""

from __future__ import annotations

from tilejit.ir.effects import Effects
from tilejit.ir.nodes import Function
from tilejit.launch import Launch
from tilejit.lowering.abi import FEW_ROWS
from tilejit.lowering.analysis.axes import load_along_depth, load_behind
from tilejit.lowering.analysis.uses import Plan
from tilejit.lowering.facts import Tensors
from tilejit.lowering.passes.unroll_k import product_loops

_DEPTHS = (256, 128, 64, 32)
_MOST_PACKED = 1.35  # times K. A ragged last tile is copied whole, and then packed whole


class Products:
    def __init__(self, function: Function, effects: Effects) -> None:
        self._tensors = Tensors(function, effects)
        plan = Plan(function)
        loops = product_loops(plan).values()
        self._loads = [access for steps in loops for access in steps.accesses.items()]
        products = filter(None, plan.long_products.values())
        self._lefts = [load_behind(op["lhs"], -2) for op in products if load_along_depth(op, "rhs")]

    def few_rows(self, launch: Launch) -> int:
        """A power of two that covers the rows of each product with a transposed B; 0 if many."""
        heights = [
            0
            if not left
            else 1
            if left[1] is None
            else self._tensors.length(left[0], left[1], launch)
            for left in self._lefts
        ]
        is_few = heights and all(0 < height <= FEW_ROWS for height in heights)
        return 1 << (max(heights) - 1).bit_length() if is_few else 0

    def depth(self, launch: Launch, repeats: bool) -> int:
        """How much of K one trip may take; 0 if a deeper load could fault, or would be wasted."""
        lengths = [self._tensors.length(load, axis, launch, repeats) for load, axis in self._loads]
        if not lengths or 0 in lengths:
            return 0
        return next((depth for depth in _DEPTHS if all(_suits(depth, k) for k in lengths)), 0)


def _suits(depth: int, length: int) -> bool:
    tiles = length // depth + 2 * bool(length % depth)
    return tiles * depth <= _MOST_PACKED * length
