"""Gathers and scatters a vector at a time, where the pointers are no box."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tilejit.ir.shapes import log2
from tilejit.lowering.codegen.core.loops import loop_nest, with_lanes
from tilejit.lowering.codegen.memory.offsets import Offsets
from tilejit.lowering.codegen.tiles.index import Index, bits_of_value, placed
from tilejit.lowering.codegen.tiles.stored import Stored
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import from_stored, to_stored


def gather(offsets: Offsets, data: Stored, padding: V, is_local: bool) -> None:
    """With `is_local`, a vector's lanes are likely to lie close together, as at a clamped edge."""
    b, padding = offsets.ctx.b, to_stored(padding)
    with each_vector(offsets, data) as (index, places, live):
        result = b.variable(padding.splat(places.lanes), "gathered")

        def anywhere() -> None:
            result.set(_gathered(offsets.origin, places, live, padding))

        if is_local:
            start, picks, is_near = _window(offsets, places, live, padding)
            window = offsets.origin.offset(start.resize("i64"), padding.kind)

            def nearby() -> None:
                values = window.load(padding.kind, places.lanes)
                result.set(
                    _padded(values if picks is None else _permuted(values, picks), live, padding)
                )

            b.either(is_near, nearby, anywhere)
        else:
            anywhere()
        data.put(index, from_stored(result.get(), data.element))


def scatter(offsets: Offsets, data: Stored) -> None:
    b = offsets.ctx.b
    with each_vector(offsets, data) as (index, places, live):
        values, first = to_stored(data.vector(index, places.lanes)), places.lane(0)
        is_run = _are_zeros(~live | (places ^ first + b.vector("i32", range(places.lanes))))

        def lane_by_lane() -> None:
            listed = _on_stack(places | ~live)
            with b.loop(places.lanes) as lane:
                place = listed.offset(lane, "i32").load("i32")
                with b.when(place >= 0):
                    value = data.at(
                        placed(
                            index,
                            range(log2(places.lanes)),
                            bits_of_value(lane, log2(places.lanes)),
                        ),
                        1,
                    )
                    offsets.origin.offset(place.resize("i64"), values.kind).store(to_stored(value))

        b.either(
            is_run,
            lambda: offsets.origin.offset(first.resize("i64"), values.kind).store(values),
            lane_by_lane,
        )


@contextlib.contextmanager
def each_vector(offsets: Offsets, data: Stored) -> Iterator[tuple[Index, V, V]]:
    ctx, across = offsets.ctx, min(data.bits, log2(offsets.ctx.b.machine.lanes))
    start, rest = with_lanes(data.bits, range(across)), range(across, data.bits)
    with ctx.b.when(offsets.guard), loop_nest(ctx, start, rest, [*offsets.tiles, data]) as index:
        yield index, *offsets.at(index, 1 << across)
        ctx.work += 1 << across


def _window(offsets: Offsets, places: V, live: V, like: V) -> tuple[V, V | None, V]:
    """A vector's worth of the array; each lane's place in it, unless in order; and if all are."""
    b, lanes = places.b, places.lanes
    may_permute = like.bits <= 32 and lanes == b.machine.lanes >= 8
    start = (
        places.lane(0).intrinsic("smin", places.lane(lanes - 1)) if may_permute else places.lane(0)
    )
    start = start.intrinsic("smax", 0).intrinsic("smin", offsets.count - lanes)
    picks = places - start
    wrong = picks & -lanes if may_permute else picks ^ b.vector("i32", range(lanes))
    return (
        start,
        picks if may_permute else None,
        _are_zeros(wrong & live) & (offsets.count >= lanes),
    )


def _are_zeros(words: V) -> V:
    return words.b.call(f"llvm.vector.reduce.or.{words.suffix}", "i32", [words]).eq(0)


def _padded(values: V, live: V, padding: V) -> V:
    if padding.is_zero and values.bits == 32:
        return (values.as_int() & live).bitcast(values.kind)
    return (live < 0).select(values, padding)


def _permuted(values: V, picks: V) -> V:
    name = "avx2.permd" if picks.lanes == 8 else "avx512.permvar.si.512"
    words = picks.b.call(
        f"llvm.x86.{name}", "i32", [values.as_int().resize("i32"), picks], picks.lanes
    )
    return words.resize(f"i{values.bits}").bitcast(values.kind)


def _gathered(origin: V, places: V, live: V, padding: V) -> V:
    b, kind, lanes = origin.b, padding.kind, places.lanes
    others = padding.splat(lanes)
    has_instruction = b.machine.vector_bytes >= 32 and not b.machine.tuning.gathers_slowly
    if has_instruction and b.machine.avx512 and padding.bits >= 32:
        args = [origin.offset(places, kind), live < 0, others]
        return b.call(f"llvm.masked.gather.{others.suffix}.v{lanes}p0", kind, args, lanes)
    if has_instruction and lanes == 8 and padding.bits == 32:  # LLVM would not use it on Zen
        args = [others.as_int(), origin, places, live, b.const("i8", 4)]
        return b.call("llvm.x86.avx2.gather.d.d.256", "i32", args, lanes).bitcast(kind)
    listed = _on_stack(places & live)
    values = others
    for lane in range(lanes):
        place = b.emit("i32", 1, f"load volatile i32, {listed.offset(lane, 'i32')}").resize("i64")
        values = values.with_lane(lane, origin.offset(place, kind).load(kind))
    return _padded(values, live, padding)


def _on_stack(vector: V) -> V:
    """Loading lanes from there is quicker than taking them out of a register."""
    slot = vector.b.stack(vector.type, "lanes")
    slot.store(vector)
    return slot
