"""Views as terms: sizes and strides are operands, so that each can differ by itself."""

from __future__ import annotations

from tilejit.compare.flow.ranges import full_range
from tilejit.compare.flow.rewrite import Rewriter
from tilejit.compare.flow.terms import Term
from tilejit.ir import types as t


def tensor_view(terms: Rewriter, type: t.TensorView, base: Term, dynamic: list[Term]) -> Term:
    given = iter(dynamic)
    operands = [
        (f"{role} {axis}", next(given) if size is None else terms.make("static", None, size=size))
        for role, sizes in (("size", type.shape), ("stride", type.strides))
        for axis, size in enumerate(sizes)
    ]
    return terms.make("tensor_view", None, [*operands, ("base", base)], ptr_attr=type.attr)


def tile_view(terms: Rewriter, type: t.TileView, tensor: Term) -> Term:
    return terms.make(
        "view", None, [("tensor", tensor)], kind=type.kind, tile=type.tile, dim_map=type.dim_map,
        padding_value=type.padding, traversal_strides=type.traversal, sparse_dim=type.sparse_dim,
    )  # fmt: skip


def without_padding(terms: Rewriter, view: Term) -> Term:
    """Only loads pad."""
    plain = terms.make("view", None, view.operands, **{**view.attrs, "padding_value": None})
    return terms.standing_for(view, plain)


def extent(terms: Rewriter, tensor: Term, axis: int, type: t.TileType) -> Term:
    size, full = tensor.args[axis], full_range(type)
    if size.op == "static" and full and size.attrs["size"] <= full[1]:
        return terms.constant(size.attrs["size"], type)
    return size if size.type == type else terms.make("extent", type, [("size", size)])


def tile_count(terms: Rewriter, view: Term, of: t.TileView, axis: int, type: t.TileType) -> Term:
    """One result of `get_index_space_shape`."""
    size, full = extent(terms, view.args[0], of.dim_map[axis], type), full_range(type)
    if of.sparse_dim is not None or size.op == "extent" or not full or of.steps[axis] > full[1]:
        return terms.make("tile_count", type, [("view", without_padding(terms, view))], axis=axis)
    step = terms.constant(of.steps[axis], type)
    return terms.apply("divi", type, size, step, signedness="unsigned", rounding="positive_inf")
