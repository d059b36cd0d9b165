"""Matrix kernels for a few rows. They read B just once, where it lies, in long runs."""

from __future__ import annotations

from tilejit.lowering.builder import Builder, V
from tilejit.lowering.elements import from_stored, stored_kind
from tilejit.lowering.index import log2
from tilejit.lowering.products import LONG_ROW_BYTES, Call, Crosswise, Shape

_SLAB = 8  # rows of B


def _start_sums(b: Builder, shape: Shape, call: Call, rows: V) -> None:
    zeros = b.const(shape.kind, 0, shape.lanes)
    with b.loop(call.fresh.select(rows, 0)) as row, b.loop(shape.n, step=shape.lanes) as column:
        call.out.offset(row * shape.n + column, shape.kind).store(zeros)


def define_by_slabs(b: Builder, shape: Shape) -> None:
    """Adds a few long rows of B at a time to each row of the sums, which stay in memory."""
    call, kind, lanes, slab = Call(*b.args), shape.kind, shape.lanes, min(_SLAB, shape.k)
    _start_sums(b, shape, call, call.rows)
    # Several rows share each piece of B while it is in the L1 cache.
    piece = call.rows.eq(1).select(b.i64(shape.n), LONG_ROW_BYTES // shape.size)
    with b.loop(call.length) as number:
        pair = call.pair(number)
        a_stride = pair["a_stride"] if shape.a_in_place else b.i64(shape.k * shape.size)
        with (
            b.loop(shape.k, step=slab) as top,
            b.loop(call.columns, step=piece) as first,
            b.loop(call.rows) as row,
        ):
            a = pair["a"].offset(row * a_stride).offset(top, kind)
            factors = [a.offset(k, kind).load(kind).splat(lanes).frozen() for k in range(slab)]
            with b.loop(
                (first + piece).intrinsic("smin", call.columns), first, shape.strip
            ) as column:
                corner = pair["b"].offset(column * pair["b_strip"] + top * pair["b_stride"])
                place = call.out.offset(row * shape.n + column, kind)
                sums = place.load(kind, shape.strip)
                for k, factor in enumerate(factors):
                    b_row = corner.offset(pair["b_stride"] * k).load(kind, shape.strip)
                    sums = b.concatenate([factor] * shape.vectors).intrinsic("fmuladd", b_row, sums)
                place.store(sums)
    b.ret()


def define_crosswise(b: Builder, shape: Shape, source: Crosswise) -> None:
    """Follows a vector of B's columns through every pair, and turns its squares in registers.

    Summing along the lanes would be quicker, but a row's result would then depend on how many
    rows the launch has.
    """
    call, kind, lanes = Call(*b.args), shape.kind, shape.lanes
    _start_sums(b, shape, call, call.rows + (shape.rows - 1) & -shape.rows)
    with b.loop(call.columns, step=lanes) as left, b.loop(call.rows, step=shape.rows) as top:
        places = [call.out.offset((top + i) * shape.n + left, kind) for i in range(shape.rows)]
        totals = [b.variable(place.load(kind, lanes), "sum") for place in places]
        with b.loop(call.length) as number:
            pair = call.pair(number)
            sums = [b.variable(b.const(kind, 0, lanes)) for _ in places] if shape.apart else totals
            a = [pair["a"].offset((top + i) * pair["a_stride"]) for i in range(shape.rows)]
            corner = pair["b"].offset(left * pair["b_stride"])
            with b.loop(shape.k, step=lanes) as first:
                start = corner.offset(first * source.element.bytes)
                columns = [start.offset(pair["b_stride"] * j) for j in range(lanes)]
                vectors = _turned([_read(column, source, lanes) for column in columns])
                for k in (number ^ source.swaps_pairs for number in range(lanes)):
                    for row, total in zip(a, sums, strict=True):
                        factor = row.offset(first, kind).offset(k, kind).load(kind).splat(lanes)
                        total.set(factor.intrinsic("fmuladd", vectors[k], total.get()))
            for total, part in zip(totals, sums, strict=True) if shape.apart else ():
                total.set(total.get() + part.get())
        for place, total in zip(places, totals, strict=True):
            place.store(total.get())
    b.ret()


def _read(start: V, source: Crosswise, lanes: int) -> V:
    value = from_stored(start.load(stored_kind(source.element), lanes), source.element)
    for convert in source.conversions:
        value = convert(value)
    return value


def _turned(rows: list[V]) -> list[V]:
    """The transpose of a square, by the shuffles that take one instruction each."""
    size, quad = len(rows), 4 if rows[0].bits == 32 else 1

    def pick(lane: int, bit: int, side: int) -> int:
        if bit >= quad:  # swap this bit of the row with that of the lane
            return (lane & ~bit | side * bit) + size * bool(lane & bit)
        # Twice over, the even or the odd ones of each four.
        return (lane & ~3 | (lane & 1) << 1 | side) + size * bool(lane & 2)

    for bit in sorted((1 << n for n in range(log2(size))), key=lambda bit: bit < quad):
        rows = [
            rows[row & ~bit].shuffle(
                [pick(lane, bit, bool(row & bit)) for lane in range(size)], rows[row | bit]
            )
            for row in range(size)
        ]
    return rows
