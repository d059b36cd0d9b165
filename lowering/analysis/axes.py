"""Traces a product's operands back to the loads that they are converted or rearranged from."""

from __future__ import annotations

from tilejit.ir.nodes import Op, Value
from tilejit.lowering.codegen.tiles.index import long_axes


def load_behind(value: Value, axis: int) -> tuple[Op, int | None] | None:
    """The load, and the axis of its tile that this axis of the value is; None if its size is 1."""
    along = axis % len(value.shape) if value.shape[axis] > 1 else None
    while (op := value.op) and op.name in ("ftof", "assume", "permute", "reshape"):
        source = op.inputs[0]
        if op.name == "reshape":
            old, new = long_axes(source.shape), long_axes(value.shape)
            if [source.shape[n] for n in old] != [value.shape[n] for n in new]:
                return None
            along = None if along is None else old[new.index(along)]
        elif op.name == "permute" and along is not None:
            along = op.attrs["permutation"][along]
        value = source
    return (op, along) if op and op.name == "load_view_tko" else None


def load_along_depth(product: Op, factor: str) -> Op | None:
    """The load of "lhs" or "rhs", if its elements along K are adjacent."""
    found = load_behind(product[factor], -2 if factor == "rhs" else -1)
    if product.name != "mmaf" or not found or found[1] is None:
        return None
    view = found[0]["view"].view
    adjacent = view.tensor.strides[view.dim_map[found[1]]] == 1
    return found[0] if adjacent and view.tensor.element.bits >= 8 else None
