"""Finds grid axes along which neighbouring blocks only work on neighbouring parts of each tile.

Such blocks compute, bit for bit, what fewer blocks with wider tiles would, or more with narrower.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tilejit.ir.match import (
    FOLDS,
    PRODUCTS,
    VIEW_ACCESSES,
    constant_of,
    is_lazy,
    is_tile_access,
)
from tilejit.ir.nodes import Function, Op, Value
from tilejit.ir.shapes import log2
from tilejit.ir.walk import Site, control_edges, sites
from tilejit.lowering.analysis.axes import FOLDED_ROW_BITS, REGISTER, axis_map
from tilejit.lowering.remarks import Missed, require

_UNCHANGED = (
    "constant", "iota", "make_token", "join_tokens", "make_tensor_view", "make_partition_view",
    "get_tensor_shape", "get_index_space_shape", "get_tile_block_id", "get_num_tile_blocks",
    "for", "loop", "if", "yield", "continue", "break", "return",
)  # fmt: skip
_MOST_PASSES = 8
_MOST_HALVINGS = 7  # block ids must still fit in an i32
_MIXES = "{} mixes elements along the axis that the blocks divide"


class Share(NamedTuple):
    """Along this axis of a resized access, each of the grid's own blocks has `size` elements."""

    axis: int
    grid_axis: int
    size: int
    keeps_positions: bool  # see DividedAxis

    def __repr__(self) -> str:
        return f"share<{self.size} along {self.axis} for {'xyz'[self.grid_axis]}>"


class DividedAxis:
    """Follows the axis that some scalar ids divide, from the loads that they index."""

    def __init__(self) -> None:
        self.axes: dict[Value, int] = {}  # the axis of each tile that the ids divide
        self.operands: dict[tuple[Op, int], int] = {}  # the same for an op's input, by position
        self.accesses: dict[Op, int] = {}
        # Whether an element keeps its place along that axis. Once a reshape has split the axis or
        # merged it with another, later ops can move and mix the elements of one block's share.
        self.keeps_positions = True
        self._ids: set[Value] = set()

    def _mark(self, value: Value, axis: int) -> None:
        require(self.axes.setdefault(value, axis) == axis, value.op, _MIXES)

    def _shared_axis(self, op: Op) -> int | None:
        found = {self.axes[value] for value in op.inputs if value in self.axes}
        require(len(found) < 2, op, _MIXES)
        return found.pop() if found else None

    def _passes_id(self, op: Op) -> bool:
        """Besides being passed on, an id may only index a view."""
        if op.name in ("assume", "exti") and op.inputs[0] in self._ids:
            self._ids.add(op.result)
            return True
        require(self._ids.isdisjoint(op.inputs), op, "{} computes with the index of a tile")
        return False

    def _access(self, op: Op) -> None:
        require(is_tile_access(op), op, "{} is ordered, unchecked, or not of a partition view")
        axes = [axis for axis, value in enumerate(op.operands["index"]) if value in self._ids]
        storing = op.name == "store_view_tko"
        require(len(axes) in (storing, 1), op, "the index does not divide one axis of {}")
        for axis in axes:
            self.accesses[op] = axis
            if storing:
                is_alike = op["tile"] not in self._ids and self.axes.get(op["tile"], axis) == axis
                require(is_alike, op, _MIXES)
                self.operands[op, op.inputs.index(op["tile"])] = axis
            else:
                self._mark(op.result, axis)

    def _follow(self, op: Op) -> None:
        require(is_lazy(op), op, "{} may fail, or mix elements")
        if (axis := self._divide_inputs(op)) is None:
            return
        new = axis_map(op).get(axis)
        if new is None and op.name == "reshape":  # its leading part may still lead an axis
            shape, before = op.result.shape, math.prod(op.inputs[0].shape[:axis])
            new = max(
                (n for n in range(len(shape)) if math.prod(shape[:n]) == before), default=None
            )
            self.keeps_positions = False
        if new is None:
            raise Missed(op, _MIXES)
        self._mark(op.result, new)

    def _divide_inputs(self, op: Op) -> int | None:
        if (axis := self._shared_axis(op)) is not None:
            self.operands.update({(op, position): axis for position in range(len(op.inputs))})
        return axis


class Independence(DividedAxis):
    """Raises Missed, as it does for any kernel with a fault that could name its block."""

    def __init__(self, function: Function, grid_axis: int) -> None:
        super().__init__()
        self.grid_axis = grid_axis
        self.sides: list[int] = []  # the size of each side of a product that they divide
        self.may_widen = self._may_narrow = True
        self.divides_batches = self.folds_rows = False
        for _ in range(_MOST_PASSES):
            count = len(self.axes)
            for site in sites(function.body):
                self._visit(site)
            if count == len(self.axes):
                require(self.accesses, None, "no block id indexes a view")
                return
        raise Missed(None, "its loops pass tiles on through too many others")

    def most_halvings(self) -> int:
        sizes = [value.shape[axis] for value, axis in self.axes.items()]
        sizes += [op["view"].view.tile[axis] for op, axis in self.accesses.items()]
        kept_bits = 0 if self.divides_batches and not self.folds_rows else FOLDED_ROW_BITS
        halvings = min(log2(min(sizes)) - kept_bits, _MOST_HALVINGS)
        for side in self.sides:
            halvings = min(halvings, log2(side) - log2(REGISTER))
        return max(0, halvings) if self._may_narrow else 0

    def _visit(self, site: Site) -> None:
        if (op := site.op).name in VIEW_ACCESSES:
            self._access(op)
        elif self._passes_id(op):
            return
        elif op.name in _UNCHANGED:
            self._control(op, control_edges(site))
        elif op.name in PRODUCTS:
            self._product(op)
        elif op.name in FOLDS:
            self._fold(op)
        else:
            self._follow(op)

    def _control(self, op: Op, edges: list[tuple[list[Value], list[Value]]]) -> None:
        if op.name == "get_tile_block_id":
            self._ids.add(op.results[self.grid_axis])
        if op.name == "for":
            require((constant_of(op["step"]) or 0) > 0, op, "the loop's step may fail")
        for sources, targets in edges:
            for source, target in zip(sources, targets, strict=True):
                if source in self.axes:
                    self._mark(target, self.axes[source])
        targets = edges[0][1] if edges else []
        for position, target in enumerate(targets, len(op.inputs) - len(targets)):
            if target in self.axes:
                self.operands[op, position] = self.axes[target]

    def _fold(self, op: Op) -> None:
        if (axis := self._divide_inputs(op)) is None:
            return
        shape, dim = op.inputs[0].shape, op.attrs["dim"]
        require(dim != axis, op, _MIXES)
        is_wide = dim > axis or math.prod(shape[dim + 1 :]) >= REGISTER
        require(is_wide, op, "the order of {} depends on the width of so narrow a tile")
        # The order along a row depends on whether there are few.
        self.may_widen &= dim < axis or shape[axis] >= 1 << FOLDED_ROW_BITS
        self._may_narrow &= dim > axis
        self.folds_rows |= dim > axis
        for result in op.results:
            self._mark(result, axis_map(op)[axis])

    def _product(self, op: Op) -> None:
        if (axis := self._shared_axis(op)) is None:
            return
        rank = len(op.result.shape)
        if axis < rank - 2:
            self._divide_inputs(op)
            self._mark(op.result, axis)
            self.divides_batches, self.may_widen = True, False
            return
        factor, other = (0, 1) if axis == rank - 2 else (1, 0)
        require(op.inputs[other] not in self.axes, op, _MIXES)
        require(op.result.shape[-1] >= REGISTER, op, "a wider {} may run on other instructions")
        self.operands[op, factor] = self.operands[op, 2] = axis
        self.sides.append(op.result.shape[axis])
        self._mark(op.result, axis)
