"""Tensor views and their tilings, and the box or the pointers that one tile of a view means."""

from __future__ import annotations

import functools
from typing import NamedTuple

from tilejit.ir import types as t
from tilejit.ir.nodes import Op
from tilejit.ir.shapes import axis_bits, log2
from tilejit.lowering import abi
from tilejit.lowering.analysis.independence import Share
from tilejit.lowering.codegen.core.context import Context, lowers
from tilejit.lowering.codegen.tiles.boxes import Axis, Box, hull
from tilejit.lowering.codegen.tiles.index import Linear, bits_of_value
from tilejit.lowering.codegen.tiles.lazy import Iota, Map, Tile, Uniform, remap
from tilejit.lowering.llvmir.builder import largest
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import register_kind


class View(NamedTuple):
    base: V
    shape: list[V]
    strides: list[V]  # in elements
    hull: tuple[V, V]  # its lowest address and its extent in bytes
    trusted: V  # the whole view lies inside its array, so its tiles need no checks


@lowers("make_tensor_view")
def _make_tensor_view(ctx: Context, op: Op) -> None:
    type, b, dynamic = op.result.type, ctx.b, iter(op.inputs[1:])
    assert isinstance(type, t.TensorView)
    shape, strides = (
        [ctx.integer(next(dynamic)) if size is None else b.i64(size) for size in sizes]
        for sizes in (type.shape, type.strides)
    )
    shape, base = [size.intrinsic("smax", 0) for size in shape], ctx.scalar(op["base"])
    size = type.element.bytes
    lowest, total = hull(base, [(n, s * size) for n, s in zip(shape, strides, strict=True)], size)
    origins = ctx.effects.origins.get(op.result) or {None}
    written = any(origin in ctx.effects.written for origin in origins)
    fits = ctx.schedule.views_in_bounds
    trusted = b.const("i1", 1) if fits else ctx.spans.holds(origins, lowest, total, written)
    ctx.values[op.result] = View(base, shape, strides, (lowest, total), trusted)


@lowers("make_partition_view", "make_strided_view", "make_gather_scatter_view")
def _make_tile_view(ctx: Context, op: Op) -> None:
    ctx.values[op.result] = ctx.values[op["tensor_view"]]


@lowers("get_tensor_shape", "get_index_space_shape")
def _shape(ctx: Context, op: Op) -> None:
    sizes, type = ctx.values[op["src"]].shape, op["src"].type
    if isinstance(type, t.TileView):
        tilings = zip(type.dim_map, type.steps, strict=True)
        sizes = [(sizes[axis] + (step - 1)).op("udiv", step) for axis, step in tilings]
    for result, size in zip(op.results, sizes, strict=True):
        ctx.set_scalar(result, size.resize(register_kind(result.element)))


def _start(ctx: Context, op: Op, axis: int) -> V:
    """The coordinate of the tile's first element. A negative index is wholly outside."""
    value, view = op.operands["index"][axis], op["view"].view
    index, step = ctx.integer(value), view.steps[axis]
    if view.sparse_dim is None:
        index = (index < 0).select(-(1 << 30), index)
    is_extended = value.op is not None and value.op.name == "exti"
    if value.element is t.I64 and not is_extended:  # so that the product cannot wrap back inside
        index = index.intrinsic("smin", (1 << 62) // step).intrinsic("smax", -(1 << 62) // step)
    return index * step


def _extent(ctx: Context, op: Op, axis: int) -> V:
    """The last merged block ends where the grid's own last block would."""
    size: V = ctx.values[op["view"]].shape[op["view"].view.dim_map[axis]]
    for share in op.attrs.get("shares", ()):
        if share.axis == axis:
            size = size.intrinsic("smin", ctx.grid[share.grid_axis].resize("i64") * share.size)
    return size


def length_from(ctx: Context, op: Op, axis: int) -> V:
    """How many elements the tensor has from the tile's first on, along one axis of the tile."""
    return _extent(ctx, op, axis) - _start(ctx, op, axis)


def box_of(ctx: Context, op: Op) -> Box:
    view, type, b = ctx.values[op["view"]], op["view"].view, ctx.b
    origin, present, axes = view.base, b.const("i1", 1), []
    for axis, bits in enumerate(axis_bits(type.tile)):
        start, along = _start(ctx, op, axis), type.dim_map[axis]
        stride = Linear.of(view.strides[along]) * type.tensor.element.bytes
        origin += start * stride.value(b)
        present &= start >= 0
        high = length_from(ctx, op, axis).intrinsic("smin", type.tile[axis])
        axes.append(Axis(bits, stride, b.i64(0), high))
    box = Box(origin, axes, present, type.tensor.element)
    box.has_fixed_strides = op["view"].op in ctx.hoisted
    if op.name == "load_view_tko" and len(box.axes) > 1:
        box.overruns = _may_overrun(ctx, op, box)
    return box


def stored_extents(ctx: Context) -> dict[tuple[int, int], V]:
    """Where the furthest store ends along each resized axis of the grid, and its share's size.

    An axis is left out unless all stores have shares of one size, and views that no block changes.
    """
    found: dict[int, list[tuple[Op, Share]]] = {}
    for store in ctx.kernel.named("store_view_tko"):
        for share in store.attrs.get("shares", ()):
            found.setdefault(share.grid_axis, []).append((store, share))
    return {
        (grid_axis, stores[0][1].size): largest(
            _extent(ctx, op, share.axis) for op, share in stores
        )
        for grid_axis, stores in found.items()
        if len({share.size for _, share in stores}) == 1
        and all(store["view"].op in ctx.hoisted for store, _ in stores)
    }


def _may_overrun(ctx: Context, op: Op, box: Box) -> V:
    """Whether a load may read on past the end of its rows, in place of padding them.

    It may if each column reaches only the same column of what is stored, no store keeps a column
    that the load lacks, and what it reads instead lies inside its view.
    """
    inner, bits = box.axes[0], axis_bits(op["view"].view.tile)
    share = next(
        (each for each in op.attrs.get("shares", ()) if bits[each.axis] == inner.bits), None
    )
    kept = ctx.stored_extents.get((share.grid_axis, share.size)) if share else None
    if kept is None or not share or not share.keeps_positions:
        return ctx.b.const("i1", 0)
    if not ctx.remarks.takes("read-past-edge", op):
        return ctx.b.const("i1", 0)
    lowest, total = ctx.values[op["view"]].hull
    whole = [axis._replace(high=ctx.b.i64(axis.size)) for axis in box.axes]
    start, size = Box(box.origin, whole[::-1], box.present, box.element).hull()
    allowed = (start >= lowest) & (start + size <= lowest + total)
    if not ctx.uses.only_feeds_a_product(op.result):  # which skips the columns itself
        allowed &= inner.high > inner.size // 2
    return allowed & (kept <= _extent(ctx, op, share.axis))


def check_inbounds(ctx: Context, op: Op) -> None:
    """Fails where an access that is marked `inbounds` along an axis leaves its view there."""
    for axis, is_marked in enumerate(op.attrs.get("inbounds", ()) if ctx.schedule.checked else ()):
        if not is_marked:
            continue
        view, index, extent = op["view"].view, op.operands["index"][axis], _extent(ctx, op, axis)
        if axis == view.sparse_dim:
            rows = ctx.tile(index)
            with ctx.b.loop(view.tile[axis]) as number:
                row = rows.at(bits_of_value(number, rows.bits), 1)
                row = row.resize("i64", signed=rows.element is not t.I1)
                ctx.fail_if(row.compare("uge", extent), op, abi.OUTSIDE_VIEW, row, extent, axis)
        else:
            start = _start(ctx, op, axis)
            outside = (start < 0) | (start > extent - view.tile[axis])
            ctx.fail_if(outside, op, abi.OUTSIDE_VIEW, ctx.integer(index), extent, axis)


def pointers_of(ctx: Context, op: Op) -> tuple[Tile, Tile]:
    """The tile's addresses and its mask. Addresses of 4-bit elements count half bytes."""
    view, type, b = ctx.values[op["view"]], op["view"].view, ctx.b
    element, total = type.tensor.element, log2(type.tile_type.size)

    def spread(value: V) -> Tile:
        return Uniform(value, t.I64, total)

    def add(lhs: Tile, rhs: Tile) -> Tile:
        return Map(V.__add__, t.I64, [lhs, rhs], name="addi")

    def below(lhs: V, rhs: V) -> V:
        return lhs.compare("ult", rhs)

    addresses, masks = spread(view.base * (2 if element.bits == 4 else 1)), []
    for axis, bits in enumerate(axis_bits(type.tile)):
        along = type.dim_map[axis]
        if axis == type.sparse_dim:
            rows = remap(ctx.tile(op.operands["index"][axis]), total, bits)
            signed = rows.element is not t.I1
            position: Tile = Map(
                functools.partial(V.resize, kind="i64", signed=signed), t.I64, [rows]
            )
        else:
            position = add(
                remap(Iota(b, t.I64, len(bits)), total, bits), spread(_start(ctx, op, axis))
            )
        stride = spread(view.strides[along] * element.bytes)
        addresses = add(addresses, Map(V.__mul__, t.I64, [position, stride], name="muli"))
        attrs = {"comparison_predicate": "less_than", "signedness": "unsigned"}
        masks.append(Map(below, t.I1, [position, spread(view.shape[along])], 1, "cmpi", attrs))
    mask: Tile = masks[0]
    for other in masks[1:]:
        mask = Map(V.__and__, t.I1, [mask, other], name="andi")
    return addresses, mask
