"""Tells the prefetcher how each load or store is likely to move through memory."""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.ir.nodes import Op, Value
from tilejit.lowering.analysis.independence import FOLDED_ROW_BITS
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.core.prefetch import SMALLEST_ROW
from tilejit.lowering.codegen.memory.boxes import Box
from tilejit.lowering.codegen.memory.peeking import next_origin
from tilejit.lowering.codegen.tiles.index import axis_bits
from tilejit.lowering.llvmir.values import V

_QUARTERS = range(1), range(1, 2), range(2, 4)  # of the next row, that its last passes fetch


def predict(ctx: Context, op: Op, box: Box, wanted: V | None = None) -> None:
    inputs = [value for value in op.inputs if value.type is not t.TOKEN]
    if op in ctx.prefetched_stores or ctx.plan.launch_invariant.issuperset(inputs):
        return
    following, passes = next_origin(ctx, op, box.origin), ctx.spans.passes.get(op, [])
    loop, along = ctx.plan.loop_of[op], _index_along_rows(op, box)
    if loop is None:
        moves = along is not None and along not in ctx.plan.launch_invariant
        ctx.prefetcher.visit(box, None, wanted, following, is_plain=moves and _has_few_rows(box))
    elif len(box.axes) > 1:
        walks = along is None or ctx.plan.loop_of[along] is loop
        ctx.prefetcher.visit(box, _is_first_trip(ctx, loop) if walks else None, wanted, following)
    elif len(passes) >= len(_QUARTERS):
        if quarters := dict(zip(passes[::-1], _QUARTERS[::-1], strict=False)).get(op):
            ctx.prefetcher.visit(box, _is_first_trip(ctx, loop), wanted, following, quarters)
    elif ctx.plan.grid_axes_behind(op):  # a row's last reader is the one with time to spare
        starts_rows = _is_first_trip(ctx, loop) if op in passes[-1:] else None
        ctx.prefetcher.visit(box, starts_rows, wanted, following)


def _has_few_rows(box: Box) -> bool:
    inner, *outer = box.axes
    is_long = inner.size * box.element.bytes >= SMALLEST_ROW
    return not outer or (is_long and outer[0].size <= 1 << FOLDED_ROW_BITS)


def _index_along_rows(op: Op, box: Box) -> Value | None:
    if "view" not in op.operands:
        return None
    axes = [list(bits) for bits in axis_bits(op["view"].view.tile)]
    inner = list(box.axes[0].bits)
    return op.operands["index"][axes.index(inner)] if inner in axes else None


def _is_first_trip(ctx: Context, loop: Op) -> V:
    if loop.name != "for":
        return ctx.b.const("i1", 0)
    return ctx.scalar(loop.regions[0].args[0]).eq(ctx.scalar(loop["lowerBound"]))
