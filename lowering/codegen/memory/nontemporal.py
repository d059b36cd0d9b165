"""Non-temporal stores, for results too big to stay in the caches.

They spare the read of each line that is about to be overwritten. The locked instruction that ends
a chunk of blocks makes them visible to other threads.
"""

from __future__ import annotations

from tilejit.ir.nodes import Op
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.tiles.boxes import Box
from tilejit.lowering.codegen.tiles.lazy import Tile
from tilejit.lowering.codegen.tiles.stored import Nontemporal
from tilejit.lowering.target.machine import LINE

_SHORTEST_ROW, _LONG_ROW = 256, 1024  # bytes; short rows must be whole lines
_MOST_COST = 24  # instructions for each vector


def nontemporal_for(ctx: Context, op: Op, box: Box, tile: Tile) -> list[Nontemporal]:
    b, row_bytes = ctx.b, box.axes[0].size * box.element.bytes
    if op not in ctx.schedule.accesses or not ctx.takes(
        "nontemporal",
        (row_bytes >= _SHORTEST_ROW, "its rows are short"),
        (op not in ctx.prefetched_stores, "a product has fetched its lines"),
    ):
        return []
    (origin,) = ctx.effects.origins_of(op)
    large = ctx.spans.ranges[origin][1] >= b.machine.caches.l3 // 2
    large &= ctx.spans.total >= b.machine.streamed_bytes
    large &= ctx.spans.is_apart(origin)  # or its lines may have just been read
    starts = box.origin | box.axes[0].high * box.element.bytes  # and so, mostly, the next row's
    for axis in box.axes[1:]:
        starts |= axis.stride.value(b)
    if "view" in op.operands:  # in some rows only, it is slower than in none
        for stride in ctx.values[op["view"]].strides:
            starts |= stride.eq(1).select(0, stride * box.element.bytes)
    vector = max(16, b.machine.lanes * min(4, box.element.bytes))
    if row_bytes < _LONG_ROW:
        return [Nontemporal(large & (starts & LINE - 1).eq(0), vector)]
    # NumPy's arrays are aligned to 16 bytes only, but cutting vectors up slows a busy loop.
    pieces = [vector, 16] if tile.cost <= _MOST_COST and vector > 16 else [vector]
    return [Nontemporal(large & (starts & piece - 1).eq(0), piece) for piece in pieces]
