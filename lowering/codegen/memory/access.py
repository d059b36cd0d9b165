"""Rules for loads and stores, globals and `alloca`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

from tilejit.ir import types as t
from tilejit.ir.effects import address_of, writes
from tilejit.ir.literals.floats import padding_bits
from tilejit.ir.match import stored_value
from tilejit.ir.nodes import Op, Value
from tilejit.ir.shapes import log2
from tilejit.lowering import abi
from tilejit.lowering.analysis.aliasing import Aliasing, stores_with
from tilejit.lowering.codegen.core.context import Context, lowers
from tilejit.lowering.codegen.core.loops import define, in_dense_buffer, materialize, write
from tilejit.lowering.codegen.memory.in_place import has_sunk_load, may_store_directly
from tilejit.lowering.codegen.memory.lookahead import predict
from tilejit.lowering.codegen.memory.nontemporal import nontemporal_for
from tilejit.lowering.codegen.memory.pointers import Access, ordering_of
from tilejit.lowering.codegen.memory.views import box_of, check_inbounds, pointers_of
from tilejit.lowering.codegen.tiles.boxes import Box, Loaded
from tilejit.lowering.codegen.tiles.lazy import Map, Tile, Uniform
from tilejit.lowering.codegen.tiles.masked import Masked, suits_masks
from tilejit.lowering.codegen.tiles.stored import Stored, Tail
from tilejit.lowering.llvmir.builder import largest
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import from_bits

_MOST_MASKED = 2
_LARGEST_KEPT = 64 << 10  # bytes


def access_of(ctx: Context, op: Op, data: Value) -> Access:
    if "view" in op.operands:
        return Access(ctx, op, *pointers_of(ctx, op), data.tile)
    addresses, mask = ctx.tile(address_of(op)), op.optional("mask")
    everywhere = Uniform(ctx.b.const("i1", 1), t.I1, addresses.bits)
    return Access(ctx, op, addresses, ctx.tile(mask) if mask else everywhere, data.tile)


def view_box(ctx: Context, op: Op, data: Value) -> Box | None:
    """The checked box of a plain access to a partition or strided view."""
    if "view" not in op.operands or op["view"].view.sparse_dim is not None:
        return None
    if ordering_of(op) or data.tile.size == 1 or data.element.bits == 4:
        return None
    box = box_of(ctx, op)
    if ctx.values[op["view"]].trusted.known != 1:
        with ctx.b.when(~ctx.values[op["view"]].trusted & box.present, rarely=True):
            lowest, total = box.hull()
            origins, size = ctx.effects.origins_of(op), data.element.bytes
            with ctx.b.when(~ctx.spans.holds(origins, lowest, total, writes(op))):
                starts_inside = ctx.spans.holds(origins, lowest, size, writes(op))
                address = starts_inside.select(lowest + total - size, lowest)
                ctx.fail(op, abi.OUT_OF_BOUNDS, ctx.spans.reported(op, address))
    return box


def _is_split(ctx: Context, box: Box) -> bool:
    """A product wants its matrices in one piece."""
    return (
        box.may_be_split
        and (len(box.axes) == 1 or not ctx.kernel.products)
        and ctx.takes("split-rows")
    )


def _is_masked(ctx: Context, op: Op, box: Box, padding: V) -> bool:
    """A loop that reads several boxes has too few registers for the edges of each."""
    is_alone = len(box.axes) == 1 or ctx.uses.gathers_in[ctx.uses.block_of[op]] <= _MOST_MASKED
    return (
        "view" not in op.operands
        and is_alone
        and suits_masks(box, padding)
        and ctx.takes("masked-loads")
    )


def _tail(ctx: Context, box: Box, usable: V) -> Tail | None:
    return box.tail(usable) if box.has_long_rows and ctx.takes("padded-tail") else None


def _load_box(
    ctx: Context, op: Op, box: Box, usable: V, padding: V, slowly: Callable[[Stored], None] | None
) -> Stored:
    b, size = ctx.b, op.result.tile.size * box.element.bytes
    waits = ctx.uses.only_feeds_a_product(op.result)
    is_split = not waits and _is_split(ctx, box)
    is_masked = not waits and not is_split and _is_masked(ctx, op, box, padding)
    keeps_padding = is_split and padding.known is not None and size <= _LARGEST_KEPT
    keeps_padding = keeps_padding and ctx.takes("reuse-padding")
    buffer = ctx.arena.reserve(size) if keeps_padding else ctx.arena.allocate(size)
    may_change = ctx.spans.may_change(op)
    late = may_change.known != 0 and op in ctx.schedule.accesses and ctx.takes("sink-loads")
    copied = ~usable if late else may_change | ~usable
    in_place = ~copied & box.is_whole()
    tile: Stored
    if is_split:
        tile, skip = box.split(~copied, buffer)
    elif is_masked:
        tile, skip, in_place = Masked(box, ~copied, buffer, padding), b.i64(0), ~copied
    else:
        tile, skip = Loaded(box, in_place, copied, buffer, padding, not waits), b.i64(0)
        for axis in {0, 1, 2} - ctx.uses.grid_axes_behind(op) if waits else ():
            tile.is_shared |= ctx.blocks[axis] > 1
    if late:
        ctx.sunk_loads[tile] = box, may_change, ctx.kernel.derived(Aliasing).sole_origin(op)
    if not waits:
        tile.tail = _tail(ctx, box, usable)
    if not waits and not (is_masked and ctx.uses.loop_of[op]):
        predict(ctx, op, box)
    with b.when(copied if waits else ~in_place, rarely=copied.known != 1):
        end = _start_of_old_padding(ctx, box, skip) if keeps_padding else None
        b.either(
            usable & (not is_masked or not (late or may_change.known == 0)),
            lambda: box.copy(buffer.touch(), padding, skip, end),
            lambda: slowly and slowly(box.tile(b.const("i1", 0), buffer)),
        )
    return tile


def _start_of_old_padding(ctx: Context, box: Box, skip: V) -> V:
    """Rows as long as the last ones find their padding in the buffer already."""
    inner, last_length = box.axes[0], ctx.prefetcher.lasting("padded_from")
    length = (skip > 0).select(inner.high, -1)  # any other copy may write the whole buffer
    same = (length > 0) & length.eq(last_length.get())
    last_length.set(length)
    return same.select(length, inner.size)


class Output(NamedTuple):
    store: Op
    box: Box
    is_exact: V  # if not, the box is only a good guess


def next_store(ctx: Context, product: Op) -> Output | None:
    """Where the first store after the product's loop will write, if that is known before it."""
    loop = ctx.uses.loop_of[product]
    assert loop is not None
    store = ctx.uses.next_store[loop]
    if store is None:
        return None
    data = stored_value(store)
    place = [value for value in store.inputs if value is not data and value.type is not t.TOKEN]
    if data.tile.size == 1 or data.element.bits == 4 or not all(map(ctx.lower_early, place)):
        return None
    ctx.prefetched_stores.add(store)
    if "view" in store.operands and store["view"].view.sparse_dim is None:
        return Output(store, box_of(ctx, store), ctx.b.const("i1", 1))
    found = access_of(ctx, store, data).whole_box()
    return Output(store, *found) if found else None


def padding_of(ctx: Context, load: Op) -> V:
    element = load.result.element
    assert isinstance(element, t.Scalar)
    mode = load["view"].view.padding if "view" in load.operands else None
    return from_bits(ctx.b, padding_bits(mode, element), element)


@lowers("load_view_tko", "multimem_load_reduce_view_tko", "load_ptr_tko")
def _load(ctx: Context, op: Op) -> None:
    check_inbounds(ctx, op)
    element, given, padding = op.result.element, op.optional("paddingValue"), padding_of(ctx, op)
    others = ctx.tile(given) if given else None  # what masked lanes get, if not `padding`
    if others and not others.depends:
        padding, others = others.first(), None
    tile: Tile
    if box := view_box(ctx, op, op.result):
        tile = _load_box(ctx, op, box, ctx.b.const("i1", 1), padding, None)
    elif not (access := access_of(ctx, op, op.result)).bits:
        tile = Uniform(access.load_one((), padding), element)
    elif (found := access.whole_box()) and access.repeats_lanes:
        tile = ctx.new_tile(element, access.bits)
        access.expand(*found, tile, padding)
    elif found:
        tile = _load_box(ctx, op, *found, padding, lambda data: access.outside_a_box(data, padding))
    elif "mask" in op.operands and (found := access.loose_box()) and not access.repeats_lanes:
        tile = _load_box(ctx, op, *found, padding, lambda data: access.outside_a_box(data, padding))
        others = others or Uniform(padding, element, tile.bits)
    else:
        tile = ctx.new_tile(element, log2(op.result.tile.size))
        access.by_rows(tile, padding)
    if others:
        if isinstance(tile, Loaded):
            tile.stage()
            tile.is_staged = True
        tile = Map(V.select, element, [ctx.tile(op["mask"]), tile, others])
    ctx.work += 20
    define(ctx, op.result, tile)


class _BoxStore:
    """Straight into the box where that is safe, and else into a buffer that is then copied."""

    def __init__(self, ctx: Context, op: Op, tile: Tile, box: Box, usable: V, direct: V) -> None:
        self.ctx, self.tile, self.box, self.usable, self.direct = (
            ctx,
            tile,
            box,
            usable,
            usable & direct,
        )
        self.buffer = ctx.arena.allocate(box.element.bytes << tile.bits)
        self.in_place, self.nontemporal = (
            self.direct & box.is_whole(),
            nontemporal_for(ctx, op, box, tile),
        )
        if not ctx.kernel.derived(Aliasing).is_update(op):
            predict(ctx, op, box, ~self.nontemporal[-1].wanted if self.nontemporal else None)

    def destination(self) -> Stored:
        box, in_place = self.box, self.in_place
        destination, self.skip, self.is_done = (
            box.tile(in_place, self.buffer),
            box.b.i64(0),
            in_place,
        )
        destination.nontemporal = [
            way._replace(wanted=way.wanted & in_place) for way in self.nontemporal
        ]
        if _is_split(self.ctx, box):
            destination, self.skip = box.split(self.direct, self.buffer)
            destination.nontemporal = self.nontemporal
            self.is_done |= self.usable & self.skip.eq(box.axes[0].high)
        return destination

    def finish(self, slowly: Callable[[Stored], None] | None = None) -> None:
        b, box = self.ctx.b, self.box
        with b.when(~self.is_done, rarely=True):
            b.either(
                self.usable,
                lambda: box.copy(self.buffer.touch(), None, self.skip),
                lambda: slowly and slowly(box.tile(b.const("i1", 0), self.buffer)),
            )


def _store_box(
    ctx: Context, op: Op, tile: Tile, box: Box, usable: V, slowly: Callable[[Stored], None] | None
) -> None:
    store = _BoxStore(ctx, op, tile, box, usable, may_store_directly(ctx, tile, box))
    with ctx.b.when(box.present | ~usable):
        write(ctx, tile, store.destination(), _tail(ctx, box, usable))
        store.finish(slowly)


def _store_together(ctx: Context, ops: list[Op]) -> None:
    """Stores to views of arrays that overlap no other."""
    tiles, true, stores = [ctx.tile(op["tile"]) for op in ops], ctx.b.const("i1", 1), []
    for op, tile in zip(ops, tiles, strict=True):
        box, origin = box_of(ctx, op), ctx.kernel.derived(Aliasing).sole_origin(op)
        direct = functools.reduce(
            V.__and__, (may_store_directly(ctx, each, box, origin) for each in tiles)
        )
        stores.append(_BoxStore(ctx, op, tile, box, true, direct))
    tails = [_tail(ctx, store.box, true) for store in stores]
    tail = (
        tails[0]
        if all(each and tails[0] and each.bits == tails[0].bits for each in tails)
        else None
    )
    first, *others = [(store.tile, store.destination()) for store in stores]
    write(
        ctx,
        *first,
        tail and Tail(tail.bits, largest(each.length for each in tails if each)),
        also=others,
    )
    for store in stores:
        store.finish()
    ctx.done.update(ops[1:])
    ctx.work += 20 * len(ops)


@lowers("store_view_tko", "multimem_store_view_tko", "store_ptr_tko")
def _store_unless_done(ctx: Context, op: Op) -> None:
    with ctx.b.when(~ctx.fused_stores[op]) if op in ctx.fused_stores else contextlib.nullcontext():
        _store(ctx, op)


def _store(ctx: Context, op: Op) -> None:
    if "fused" in op.attrs:
        _store_together(ctx, stores_with(ctx.uses, op))
        return
    check_inbounds(ctx, op)
    value = stored_value(op)
    tile = ctx.tile(value)
    if box := view_box(ctx, op, value):
        _store_box(ctx, op, tile, box, ctx.b.const("i1", 1), None)
    elif not (access := access_of(ctx, op, value)).bits:
        access.store_one((), tile)
    elif found := access.whole_box():
        _store_box(ctx, op, tile, *found, lambda data: access.outside_a_box(data, None))
    else:
        copy = ctx.new_tile(tile.element, tile.bits) if has_sunk_load(ctx, tile) else None
        access.by_rows(materialize(ctx, tile, copy) if copy else in_dense_buffer(ctx, tile), None)
    ctx.work += 20


@lowers("get_global")
def _get_global(ctx: Context, op: Op) -> None:
    ctx.set_scalar(op.result, ctx.spans.ranges[op.attrs["name"]][0])


@lowers("alloca")
def _alloca(ctx: Context, op: Op) -> None:
    """It starts as zeros, so that no result depends on which block the thread ran before."""
    b, (start, size) = ctx.b, ctx.spans.ranges[op]
    args = [start.cast("inttoptr", "ptr"), b.const("i8", 0), size, b.const("i1", 0)]
    b.call("llvm.memset.p0.i64", "void", args)
    ctx.work += size.known // 32
    ctx.set_scalar(op.result, start)


@lowers("memory_fence_alias_tko")
def _fence(ctx: Context, op: Op) -> None:
    ctx.b.do("fence seq_cst")
