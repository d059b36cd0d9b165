"""Rules for atomic updates: one transaction for each element, in row-major order."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from tilejit.ir import types as t
from tilejit.ir.nodes import Op
from tilejit.lowering.builder import V
from tilejit.lowering.context import Context, lowers
from tilejit.lowering.convert import narrow, widen
from tilejit.lowering.elements import from_bits
from tilejit.lowering.loops import define, materialize, sweep, with_lanes
from tilejit.lowering.memory import access_of
from tilejit.lowering.tiles import is_computed

_ATOMIC_WORK = 20
_FLOAT_UPDATES: dict[str, Callable[[V, V], V]] = {
    "add": V.__add__,
    "addf": V.__add__,
    "max": lambda old, value: old.intrinsic("maximumnum", value),
    "min": lambda old, value: old.intrinsic("minimumnum", value),
}


def _update(pointer: V, mode: str, value: V, element: t.Element, ordering: str) -> V:
    if not element.is_float or mode == "xchg":
        return pointer.update(mode, value.as_int(), ordering).bitcast(value.kind)
    b, kind = pointer.b, f"i{element.bits}"
    seen = b.variable(pointer.load(kind, ordering="monotonic"))
    with b.forever() as done:  # comparing bits, so that a stored NaN ends it too
        old = seen.get()
        new = _FLOAT_UPDATES[mode](widen(old.bitcast(value.kind), element), widen(value, element))
        found = pointer.exchange_if(old, narrow(new, element).as_int(), ordering)
        seen.set(found)
        b.jump_if(found.eq(old), done)
    return seen.get().bitcast(value.kind)


@lowers("atomic_rmw_tko", "atomic_cas_tko", "atomic_red_view_tko", "multimem_reduce_view_tko")
def _atomic(ctx: Context, op: Op) -> None:
    b, data = (
        ctx.b,
        next(op[name] for name in ("arg", "val", "value", "tile") if name in op.operands),
    )
    access, values, element = access_of(ctx, op, data), ctx.tile(data), data.element
    if is_computed(values):
        values = materialize(ctx, values)
    expected = ctx.tile(op["cmp"]) if "cmp" in op.operands else None
    wanted = len(op.results) > 1 and bool(ctx.plan.users[op.result])
    results = ctx.new_tile(element, access.bits) if wanted else None
    tiles = [access.addresses, access.mask, values]
    tally, start = ctx.tallies.get(op), with_lanes(access.bits, ())
    needed = b.when(tally.add(ctx, *tiles), rarely=True) if tally else contextlib.nullcontext()
    with needed, sweep(ctx, start, range(access.bits), tiles) as index:
        old = b.variable(expected.at(index, 1) if expected else from_bits(b, 0, element))
        left = ~tally.holds(access.addresses.at(index, 1)) if tally else b.const("i1", 1)
        with b.when(access.mask.at(index, 1) & left):
            pointer, value = access.pointer(index), values.at(index, 1)
            if expected:
                found = pointer.exchange_if(old.get().as_int(), value.as_int(), access.ordering)
                old.set(found.bitcast(value.kind))
            else:
                mode = op.attrs.get("mode") or op.attrs["reduction"]
                old.set(_update(pointer, mode, value, element, access.ordering))
        if results:
            results.put(index, old.get())
        ctx.work += _ATOMIC_WORK
    if results:
        define(ctx, op.result, results)
