"""Decides which stores bypass the caches: those of results too big to stay there.

That spares the read of each line that is about to be overwritten. The locked instruction that ends
a chunk of blocks makes such stores visible to other threads.
"""

from __future__ import annotations

from tilejit.ir.nodes import Op
from tilejit.lowering.abi import LARGE_LAUNCH
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.gemm.prefetch_queue import LINE
from tilejit.lowering.codegen.memory.boxes import Box
from tilejit.lowering.codegen.tiles.lazy import Tile
from tilejit.lowering.codegen.tiles.stored import Nontemporal

_LARGE_RESULT = 16 << 20  # bytes
_SHORTEST_ROW, _LONG_ROW = 256, 1024  # bytes; short rows must be whole lines
_LIGHT = 24  # instructions for each vector


def nontemporal_for(ctx: Context, op: Op, box: Box, tile: Tile) -> list[Nontemporal]:
    b, row_bytes = ctx.b, box.axes[0].size * box.element.bytes
    origin, *others = ctx.effects.origins_of(op)
    fits = row_bytes >= _SHORTEST_ROW and op not in ctx.prefetched_stores
    alone = not others and origin in ctx.spans.only_written and not ctx.plan.synchronises
    if not (b.machine.tuning.nontemporal and ctx.options.may_be_large and fits and alone):
        return []
    b.note("nontemporal")
    large = (ctx.spans.ranges[origin][1] >= _LARGE_RESULT) & (ctx.spans.total >= LARGE_LAUNCH)
    large &= ctx.spans.is_apart(origin)  # or its lines may have just been read
    starts = box.origin | box.axes[0].high * box.element.bytes  # and so, mostly, the next row's
    for axis in box.axes[1:]:
        starts |= axis.stride.value(b)
    if "view" in op.operands:  # to bypass in some rows only is slower than to do so in none
        for stride in ctx.values[op["view"]].strides:
            starts |= stride.eq(1).select(0, stride * box.element.bytes)
    vector = max(16, b.machine.lanes * min(4, box.element.bytes))
    if row_bytes < _LONG_ROW:
        return [Nontemporal(large & (starts & LINE - 1).eq(0), vector)]
    # NumPy's arrays are aligned to 16 bytes only, but cutting vectors up slows a busy loop.
    pieces = [vector, 16] if tile.cost <= _LIGHT and vector > 16 else [vector]
    return [Nontemporal(large & (starts & piece - 1).eq(0), piece) for piece in pieces]
