"""Which axis of an op's result is which axis of an operand."""

from __future__ import annotations

import math

from tilejit.ir.match import FOLDS, PRODUCTS, is_lazy
from tilejit.ir.nodes import Op, Value
from tilejit.ir.shapes import long_axes

FOLDED_ROW_BITS = 2  # a reduction along this many rows or more takes one order, and fewer another
# With fewer columns, a product may run on other instructions, and a reduction takes another order.
REGISTER = 16


def axis_map(op: Op, position: int = 0) -> dict[int, int]:
    """From an operand's axes to the results', for those along which no element moves or mixes."""
    old, new = op.inputs[position].shape, op.result.shape
    axes = range(len(old))
    if op.name == "permute":
        return {axis: n for n, axis in enumerate(op.attrs["permutation"])}
    if op.name == "reshape":  # such an axis has the same size, and as many elements before it
        places = {(math.prod(new[:n]), new[n]): n for n in reversed(range(len(new)))}
        keys = ((math.prod(old[:axis]), old[axis]) for axis in axes)
        return {axis: places[key] for axis, key in enumerate(keys) if key in places}
    if op.name in FOLDS:
        dim = op.attrs["dim"]
        return {n: n - (op.name == "reduce" and n > dim) for n in axes if n != dim}
    if op.name in PRODUCTS:
        depth = len(old) - 1 - position if position < 2 else None
        return {axis: axis for axis in axes if axis != depth}
    return {axis: axis for axis in axes if old[axis] == new[axis]} if is_lazy(op) else {}


def keeps_axes(op: Op) -> bool:
    """Whether it neither splits nor merges any."""
    return axis_map(op).keys() >= set(long_axes(op.inputs[0].shape))


def source_axis(op: Op, axis: int | None) -> int | None:
    """The axis of its first operand that this axis of its result is."""
    return next((old for old, new in axis_map(op).items() if new == axis), None)


def load_behind(value: Value, axis: int) -> tuple[Op, int | None] | None:
    """The load that a value is converted or rearranged from, and this axis of it, if over 1."""
    along = axis % len(value.shape) if value.shape[axis] > 1 else None
    while (op := value.op) and op.name in ("ftof", "assume", "permute", "reshape"):
        if not keeps_axes(op):
            return None
        value, along = op.inputs[0], source_axis(op, along)
    return (op, along) if op and op.name == "load_view_tko" else None


def load_along_depth(product: Op, factor: str) -> Op | None:
    """The load behind a product's "lhs" or "rhs", if its elements along K are adjacent."""
    found = load_behind(product[factor], -2 if factor == "rhs" else -1)
    if product.name != "mmaf" or not found or found[1] is None:
        return None
    view = found[0]["view"].view
    adjacent = view.tensor.strides[view.dim_map[found[1]]] == 1
    return found[0] if adjacent and view.tensor.element.bits >= 8 else None
