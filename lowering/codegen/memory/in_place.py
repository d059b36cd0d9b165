"""Stores that may overlap a sunk load, as in an update in place.

A sunk load is read as the store goes, so that may overwrite only the element just read.
"""

from __future__ import annotations

from tilejit.ir.effects import Origin
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.tiles.boxes import Box
from tilejit.lowering.codegen.tiles.index import lane_bits
from tilejit.lowering.codegen.tiles.lazy import Tile
from tilejit.lowering.llvmir.values import V


def has_sunk_load(ctx: Context, tile: Tile) -> bool:
    return any(leaf in ctx.sunk_loads for leaf, _ in tile.leaves(lane_bits(tile.bits)))


def may_store_directly(ctx: Context, tile: Tile, box: Box, only: Origin = None) -> V:
    """Whether the box may be written as `tile` is computed. `only` is all that it may overlap."""
    b, everywhere = ctx.b, lane_bits(tile.bits)
    safe = b.const("i1", 1)
    for leaf, index in tile.leaves(everywhere):
        if leaf in ctx.sunk_loads:
            source, may_change, origin = ctx.sunk_loads[leaf]
            if None not in (only, origin) and only != origin:
                continue
            alike = index == everywhere and source.element.bytes == box.element.bytes
            alike &= [list(axis.bits) for axis in source.axes] == [list(a.bits) for a in box.axes]
            same = source.origin.eq(box.origin) & box.is_nested() & alike
            for ours, theirs in zip(source.axes, box.axes, strict=False):
                stride = ours.stride.value(b)
                same &= stride.eq(theirs.stride.value(b)) & stride.ne(0)
            safe &= ~may_change | same
    return safe
