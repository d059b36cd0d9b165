"""Finds grid axes along which neighbouring blocks only work on neighbouring parts of each tile.

Such blocks compute, bit for bit, what fewer blocks with wider tiles would, or more with narrower.
"""

from __future__ import annotations

import math

from tilejit.ir import types as t
from tilejit.ir.effects import control_edges
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.ir.table import OPS
from tilejit.lowering.analysis.uses import RESHAPING, is_plain_access
from tilejit.lowering.codegen.tiles.index import log2

_UNCHANGED = (
    "constant", "iota", "make_token", "join_tokens", "make_tensor_view", "make_partition_view",
    "get_tensor_shape", "get_index_space_shape", "get_tile_block_id", "get_num_tile_blocks",
    "for", "loop", "if", "yield", "continue", "break", "return",
)  # fmt: skip
FOLDED_ROW_BITS = 2  # a reduction along this many rows or more takes one order, and fewer another
_MOST_PASSES = 8
_MOST_HALVINGS = 7  # block ids must still fit in an i32
# With fewer columns, a product may run on other instructions, and a reduction takes another order.
REGISTER = 16


class Missed(Exception):
    pass


def without_assumptions(value: Value) -> Value:
    while value.op and value.op.name == "assume":
        value = value.op.inputs[0]
    return value


def tensor_behind(view: Value) -> Op | None:
    """The `make_tensor_view` of a view, unless that passes through control flow."""
    op = view.op
    if op and "tensor_view" in op.operands:
        op = op["tensor_view"].op
    return op if op and op.name == "make_tensor_view" else None


def require(condition: object) -> None:
    if not condition:
        raise Missed


def constant_of(value: Value) -> int | None:
    op = without_assumptions(value).op
    if op and op.name == "constant" and len(op.attrs["value"].bits) == 1:
        return t.to_signed(op.attrs["value"].bits[0], value.element.bits)
    return None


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
        require(self.axes.setdefault(value, axis) == axis)

    def _shared_axis(self, values: list[Value]) -> int | None:
        found = {self.axes[value] for value in values if value in self.axes}
        require(len(found) < 2)
        return found.pop() if found else None

    def _passes_id(self, op: Op) -> bool:
        """Besides being passed on, an id may only index a view."""
        if op.name in ("assume", "exti") and op.inputs[0] in self._ids:
            self._ids.add(op.result)
            return True
        require(self._ids.isdisjoint(op.inputs))
        return False

    def _access(self, op: Op) -> None:
        view, storing = op["view"], op.name == "store_view_tko"
        require(view.op and view.op.name == "make_partition_view")
        require(is_plain_access(op))
        require(view.view.tensor.element.bits != 4)
        axes = [axis for axis, value in enumerate(op.operands["index"]) if value in self._ids]
        require(len(axes) == 1 if storing else len(axes) <= 1)
        for axis in axes:
            self.accesses[op] = axis
            if storing:
                require(op["tile"] not in self._ids and self.axes.get(op["tile"], axis) == axis)
                self.operands[op, op.inputs.index(op["tile"])] = axis
            else:
                self._mark(op.result, axis)

    def _follow(self, op: Op) -> None:
        """Through an op that mixes no elements."""
        require(OPS[op.name].role == "elementwise" or op.name in RESHAPING)
        if (axis := self._divide_inputs(op)) is None:
            return
        shape, new = op.inputs[0].shape, op.result.shape
        if op.name == "reshape":
            before = math.prod(shape[:axis])
            places = [n for n in range(len(new)) if math.prod(new[:n]) == before]
            require(places)
            whole = [n for n in places if new[n] == shape[axis]]
            self.keeps_positions &= bool(whole)
            axis = whole[0] if whole else places[-1]
        elif op.name == "broadcast":
            require(new[axis] == shape[axis])
        elif op.name == "permute":
            axis = list(op.attrs["permutation"]).index(axis)
        for result in op.results:
            self._mark(result, axis)

    def _divide_inputs(self, op: Op) -> int | None:
        if (axis := self._shared_axis(op.inputs)) is not None:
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
            self._visit(function.body, None, None)
            if count == len(self.axes):
                require(self.accesses)
                return
        raise Missed

    def most_halvings(self) -> int:
        sizes = [value.shape[axis] for value, axis in self.axes.items()]
        sizes += [op["view"].view.tile[axis] for op, axis in self.accesses.items()]
        kept_bits = 0 if self.divides_batches and not self.folds_rows else FOLDED_ROW_BITS
        halvings = min(log2(min(sizes)) - kept_bits, _MOST_HALVINGS)
        for side in self.sides:
            halvings = min(halvings, log2(side) - log2(REGISTER))
        return max(0, halvings) if self._may_narrow else 0

    def _visit(self, block: Block, parent: Op | None, loop: Op | None) -> None:
        for op in block.ops:
            if op.name in ("load_view_tko", "store_view_tko"):
                self._access(op)
            elif self._passes_id(op):
                continue
            elif op.name in _UNCHANGED:
                self._control(op, parent, loop)
            elif op.name in ("mmaf", "mmai"):
                self._product(op)
            elif _folds(op):
                self._fold(op)
            else:
                self._follow(op)
            for region in op.regions:
                self._visit(region, op, op if op.name in ("for", "loop") else loop)

    def _control(self, op: Op, parent: Op | None, loop: Op | None) -> None:
        if op.name == "get_tile_block_id":
            self._ids.add(op.results[self.grid_axis])
        if op.name == "for":
            require((constant_of(op.inputs[2]) or 0) > 0)
        edges = control_edges(op, parent, loop)
        for sources, targets in edges:
            for source, target in zip(sources, targets, strict=True):
                if source in self.axes:
                    self._mark(target, self.axes[source])
        targets = edges[0][1] if edges and not (op.name == "yield" and _folds(parent)) else []
        for position, target in enumerate(targets, len(op.inputs) - len(targets)):
            if target in self.axes:
                self.operands[op, position] = self.axes[target]

    def _fold(self, op: Op) -> None:
        if (axis := self._divide_inputs(op)) is None:
            return
        shape, dim = op.inputs[0].shape, op.attrs["dim"]
        require(dim > axis or (dim < axis and math.prod(shape[dim + 1 :]) >= REGISTER))
        # The order along a row depends on whether there are few.
        self.may_widen &= dim < axis or shape[axis] >= 1 << FOLDED_ROW_BITS
        self._may_narrow &= dim > axis
        self.folds_rows |= dim > axis
        for result in op.results:
            self._mark(result, axis - (op.name == "reduce" and dim < axis))

    def _product(self, op: Op) -> None:
        if (axis := self._shared_axis(op.inputs)) is None:
            return
        rank = len(op.result.shape)
        if axis < rank - 2:
            self._divide_inputs(op)
            self._mark(op.result, axis)
            self.divides_batches, self.may_widen = True, False
            return
        factor, other = (0, 1) if axis == rank - 2 else (1, 0)
        require(op.inputs[other] not in self.axes)
        require(op.result.shape[-1] >= REGISTER)
        self.operands[op, factor] = self.operands[op, 2] = axis
        self.sides.append(op.result.shape[axis])
        self._mark(op.result, axis)


def _folds(op: Op | None) -> bool:
    return op is not None and op.name in ("reduce", "scan")
