"""Rules for atomic updates: as if by one atomic op for each element, in row-major order."""

from __future__ import annotations

import contextlib
import functools

from tilejit.ir.match import atomic_operand
from tilejit.ir.nodes import Op
from tilejit.ir.shapes import log2
from tilejit.lowering.codegen.core.context import Context, lowers
from tilejit.lowering.codegen.core.loops import define, loop_nest, materialize, with_lanes
from tilejit.lowering.codegen.memory.access import access_of
from tilejit.lowering.codegen.memory.compare_and_swap import added, cas_loop, update
from tilejit.lowering.codegen.memory.deferred import DeferredAdditions
from tilejit.lowering.codegen.memory.pointers import Access
from tilejit.lowering.codegen.memory.privatize import Batch, Histogram
from tilejit.lowering.codegen.memory.views import check_inbounds
from tilejit.lowering.codegen.tiles.lazy import Tile, is_computed
from tilejit.lowering.codegen.tiles.stored import Stored
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import from_bits

_ATOMIC_WORK = 20


def _add_adjacent(ctx: Context, access: Access, values: Tile) -> V | None:
    """Adds to a whole box several elements at a time. True if that could not be done."""
    b, element, bits = ctx.b, values.element, access.bits
    piece = 16 if b.machine.has("cx16") else 8  # bytes
    across = log2(piece // element.bytes)
    found = access.box(with_lanes(bits, range(bits)), bits) if 0 < across < bits else None
    if not found or list(found[0].axes[0].bits[:across]) != list(range(across)):
        return None
    if not ctx.takes("vector-atomics"):
        return None
    box, starts = found[0], found[0].origin
    for axis in box.axes[1:]:
        starts |= axis.stride.value(b)
    usable = found[1] & box.is_whole() & (starts & piece - 1).eq(0)
    with b.when(usable):
        memory = Stored(
            box.origin.cast("inttoptr", "ptr"), element, box.strides(usable.like(1)), ()
        )
        start = with_lanes(bits, range(across))
        with loop_nest(ctx, start, range(across, bits), [memory, values]) as index:
            value = values.vector(index, 1 << across)
            change = functools.partial(added, value=value, element=element)
            cas_loop(memory.address(index), value.kind, value.lanes, change, access.ordering)
    return ~usable


@lowers("atomic_rmw_tko", "atomic_cas_tko", "atomic_red_view_tko", "multimem_reduce_view_tko")
def _atomic(ctx: Context, op: Op) -> None:
    check_inbounds(ctx, op)
    b, data = ctx.b, atomic_operand(op)
    access, values, element = access_of(ctx, op, data), ctx.tile(data), data.element
    if isinstance(additions := ctx.frames.get(op), DeferredAdditions):
        additions.add(access, values)
        ctx.work += _ATOMIC_WORK
        return
    if is_computed(values):
        values = materialize(ctx, values)
    expected = ctx.tile(op["cmp"]) if "cmp" in op.operands else None
    wanted = len(op.results) > 1 and bool(ctx.uses.users[op.result])
    results = ctx.new_tile(element, access.bits) if wanted else None
    tiles = [access.addresses, access.mask, values]
    private, start = ctx.frames.get(op), with_lanes(access.bits, ())
    histogram = private if isinstance(private, Histogram) else None
    mode, is_left = op.attrs.get("mode") or op.attrs.get("reduction", ""), None
    if histogram:
        is_left = histogram.add(ctx, *tiles)
    elif mode in ("add", "addf") and not wanted:
        is_left = _add_adjacent(ctx, access, values)
    needed = contextlib.nullcontext() if is_left is None else b.when(is_left, rarely=True)
    with needed, loop_nest(ctx, start, range(access.bits), tiles) as index:
        old = b.variable(expected.at(index, 1) if expected else from_bits(b, 0, element))
        left = ~histogram.holds(access.addresses.at(index, 1)) if histogram else b.const("i1", 1)
        with b.when(access.mask.at(index, 1) & left):
            pointer, value = access.pointer(index), values.at(index, 1)
            if expected:
                found = pointer.exchange_if(old.get().as_int(), value.as_int(), access.ordering)
                old.set(found.bitcast(value.kind))
            elif isinstance(private, Batch):
                private.add(pointer, value)
            else:
                old.set(update(pointer, mode, value, element, access.ordering))
        if results:
            results.put(index, old.get())
        ctx.work += _ATOMIC_WORK
    if results:
        define(ctx, op.result, results)
