"""Recognises kinds of ops, and looks through those that change nothing."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from tilejit.ir import types as t
from tilejit.ir.effects import synchronises
from tilejit.ir.nodes import Op, Value
from tilejit.ir.table import OPS

RESHAPING = ("reshape", "broadcast", "permute", "assume")
_MOVABLE = {
    *RESHAPING,
    *("constant", "iota", "get_num_tile_blocks", "get_global", "get_tensor_shape"),
    *(name for name in OPS if name.startswith(("make_", "get_index"))),
}
PRODUCTS = ("mmaf", "mmai")
FOLDS = ("reduce", "scan")
STORES = ("store_view_tko", "store_ptr_tko")
VIEW_ACCESSES = ("load_view_tko", "store_view_tko")


def is_movable(op: Op) -> bool:
    """Whether the op can neither fail nor depend on where it runs."""
    return OPS[op.name].role == "elementwise" or op.name in _MOVABLE


def is_block_invariant(op: Op) -> bool:
    """Whether it is movable within one block."""
    return is_movable(op) or op.name == "get_tile_block_id"


def is_one_matrix(value: Value) -> bool:
    """It may be a batch of one."""
    return len(value.shape) > 1 and value.shape[:-2] in ((), (1,))


def without_reshaping(value: Value) -> Value:
    while value.op and value.op.name in RESHAPING:
        value = value.op.inputs[0]
    return value


def is_plain_access(op: Op) -> bool:
    """Whether it neither orders memory nor fails at its view's edge, so may be moved or resized."""
    return not synchronises(op) and not any(op.attrs.get("inbounds", ()))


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


def constant_of(value: Value) -> int | None:
    op = without_assumptions(value).op
    if op and is_splat(op):
        return t.to_signed(op.attrs["value"].bits[0], value.element.bits)
    return None


def is_block_id(value: Value) -> bool:
    return value.op is not None and value.op.name == "get_tile_block_id"


def is_splat(op: Op) -> bool:
    return op.name == "constant" and len(op.attrs["value"].bits) == 1


def is_elementwise(op: Op) -> bool:
    return OPS[op.name].role == "elementwise"


def is_lazy(op: Op) -> bool:
    """Whether each element of its result comes from one element of each operand."""
    return is_elementwise(op) or op.name in RESHAPING


def rounds_plainly(attrs: dict[str, Any]) -> bool:
    return attrs["rounding_mode"] == "nearest_even" and not attrs["flush_to_zero"]


def stored_value(store: Op) -> Value:
    return store["tile" if "view" in store.operands else "value"]


def dead_ops(ops: list[Op]) -> set[Op]:
    """Among all of a function's. `extract` and `insert` can fail, so they are never dead."""
    dead: set[Op] = set()
    used: set[Value] = set()
    for op in reversed(ops):
        is_pure = OPS[op.name].role in ("elementwise", "shape", "pure") and not op.regions
        if is_pure and "indices" not in op.operands and used.isdisjoint(op.results):
            dead.add(op)
        else:
            used.update(op.inputs)
    return dead


def grid_axes_among(values: Iterable[Value]) -> set[int]:
    return {value.op.results.index(value) for value in values if value.op and is_block_id(value)}


def is_tile_access(op: Op) -> bool:
    """A plain load or store of a partition view, whose tiles may be resized."""
    if op.name not in VIEW_ACCESSES or not is_plain_access(op):
        return False
    tiling = op["view"].op
    is_partition = tiling is not None and tiling.name == "make_partition_view"
    return is_partition and op["view"].view.tensor.element.bits != 4


def atomic_operand(op: Op) -> Value:
    return next(op[name] for name in ("arg", "val", "value", "tile") if name in op.operands)


def accessed_tile(access: Op) -> Hashable:
    """The same for the load and the store of an update in place."""
    tensor, view = tensor_behind(access["view"]), access["view"].view
    index = tuple(map(without_assumptions, access.operands["index"]))
    return tuple(tensor.inputs) if tensor else access, view.tensor, view.tile, view.dim_map, index
