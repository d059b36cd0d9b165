"""The microkernel for a few rows. It reads B just once, where it lies, in long runs."""

from __future__ import annotations

from tilejit.lowering.codegen.core.prefetch import fetch_ahead
from tilejit.lowering.codegen.gemm.shape import LONG_ROW_BYTES, Call, Shape
from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V

_JAM = 8  # rows of B


def start_sums(b: Builder, shape: Shape, call: Call, rows: V) -> None:
    zeros = b.const(shape.kind, 0, shape.lanes)
    with b.loop(call.fresh.select(rows, 0)) as row, b.loop(shape.n, step=shape.lanes) as column:
        call.out.offset(row * shape.n + column, shape.kind).store(zeros)


def define_skinny(b: Builder, shape: Shape) -> None:
    """Adds a few long rows of B at a time to each row of the sums, which stay in memory."""
    vectors = 1 if b.machine.tuning.reads_b_by_lines else shape.vectors
    width = vectors * shape.lanes
    call, kind, lanes, jam = Call(*b.args), shape.kind, shape.lanes, min(_JAM, shape.k)
    start_sums(b, shape, call, call.rows)
    # Several rows share each piece of B while it is in the L1 cache.
    piece = call.rows.eq(1).select(b.i64(shape.n), LONG_ROW_BYTES // shape.size)
    with b.loop(call.length) as number:
        pair = call.pair(number)
        a_stride = pair["a_stride"] if shape.a_in_place else b.i64(shape.k * shape.size)
        with (
            b.loop(shape.k, step=jam) as top,
            b.loop(call.columns, step=piece) as first,
            b.loop(call.rows) as row,
        ):
            a = pair["a"].offset(row * a_stride).offset(top, kind)
            factors = [a.offset(k, kind).load(kind).splat(lanes).frozen() for k in range(jam)]
            with b.loop((first + piece).intrinsic("smin", call.columns), first, width) as column:
                inset = column & shape.strip - width
                strip = pair["b"].offset(
                    (column - inset) * pair["b_strip"] + top * pair["b_stride"]
                )
                place = call.out.offset(row * shape.n + column, kind)
                sums = place.load(kind, width)
                for k, factor in enumerate(factors):
                    start = strip.offset(inset, kind).offset(pair["b_stride"] * k)
                    fetch_ahead(shape.prefetch.rows_of_b, start)
                    b_row = start.load(kind, width)
                    sums = b.concatenate([factor] * vectors).intrinsic("fmuladd", b_row, sums)
                place.store(sums)
    b.ret()
