"""Finds loads from written memory that need no copy, as in an update in place.

A load is a snapshot. Reading it late is the same, if its last use is no later than the next store
and that store overwrites only the element that it has just read.
"""

from __future__ import annotations

import itertools

from tilejit.ir.effects import synchronises, writes
from tilejit.ir.nodes import Op
from tilejit.ir.table import OPS
from tilejit.lowering.analysis.uses import RESHAPING
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.memory.boxes import Box
from tilejit.lowering.codegen.tiles.index import lane_bits
from tilejit.lowering.codegen.tiles.lazy import Tile
from tilejit.lowering.llvmir.values import V

_FOLDS = ("reduce", "scan")
_FURTHEST = 256  # ops after the load


def _is_barrier(op: Op) -> bool:
    inner = (each for region in op.regions for each in region.walk())
    nested = op.regions and (op.name not in _FOLDS or any(map(_is_barrier, inner)))
    return bool(writes(op) or synchronises(op) or nested or OPS[op.name].role == "effect")


def _is_done_at_once(op: Op) -> bool:
    """A reduction along an axis of one element only passes its operand on."""
    return op.inputs[0].shape[op.attrs["dim"]] > 1 if op.name in _FOLDS else op.name == "continue"


def may_sink(ctx: Context, load: Op) -> bool:
    pending, derived = set(ctx.plan.users[load.result]), {load.result}
    block = ctx.plan.block_of[load]
    start = ctx.plan.position[load] + 1
    following = block.ops[start : start + _FURTHEST]
    for op in itertools.takewhile(lambda _: pending, following):
        if op in pending:
            pending.remove(op)
            if OPS[op.name].role == "elementwise" or op.name in RESHAPING:
                derived.add(op.result)
                pending.update(ctx.plan.users[op.result])
            elif op.name in ("store_view_tko", "store_ptr_tko"):
                data = "tile" if "view" in op.operands else "value"
                place = [
                    value for name, group in op.operands.items() if name != data for value in group
                ]
                return not pending and derived.isdisjoint(place)
            elif not _is_done_at_once(op):
                return False
        if pending and _is_barrier(op):
            return False
    return not pending


def has_sunk_load(ctx: Context, tile: Tile) -> bool:
    return any(leaf in ctx.sunk_loads for leaf, _ in tile.leaves(lane_bits(tile.bits)))


def may_store_directly(ctx: Context, tile: Tile, box: Box) -> V:
    """Whether `tile` may be computed straight into the box, with no buffer between."""
    b, everywhere = ctx.b, lane_bits(tile.bits)
    safe = b.const("i1", 1)
    for leaf, index in tile.leaves(everywhere):
        if leaf in ctx.sunk_loads:
            source, may_change = ctx.sunk_loads[leaf]
            alike = index == everywhere and source.element.bytes == box.element.bytes
            alike &= [list(axis.bits) for axis in source.axes] == [list(a.bits) for a in box.axes]
            same = source.origin.eq(box.origin) & box.is_nested() & alike
            for ours, theirs in zip(source.axes, box.axes, strict=False):
                stride = ours.stride.value(b)
                same &= stride.eq(theirs.stride.value(b)) & stride.ne(0)
            safe &= ~may_change | same
    return safe
