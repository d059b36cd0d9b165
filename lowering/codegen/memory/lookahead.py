"""Tells the prefetcher how each load or store is likely to move through memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tilejit.ir import types as t
from tilejit.ir.match import is_block_invariant, is_plain_access
from tilejit.ir.nodes import Op, Value
from tilejit.ir.shapes import axis_bits
from tilejit.ir.walk import backward_slice
from tilejit.lowering.analysis.aliasing import Aliasing
from tilejit.lowering.analysis.axes import FOLDED_ROW_BITS
from tilejit.lowering.codegen.core.context import RULES, Context
from tilejit.lowering.codegen.core.prefetch import SMALLEST_ROW
from tilejit.lowering.codegen.memory.views import box_of
from tilejit.lowering.codegen.tiles.boxes import Box
from tilejit.lowering.llvmir.values import V

_QUARTERS = range(1), range(1, 2), range(2, 4)  # of the next row, that its last passes fetch
_MOST_OPERANDS = 48  # of the ops behind an index that is looked up early


def predict(ctx: Context, op: Op, box: Box, wanted: V | None = None) -> None:
    inputs = [value for value in op.inputs if value.type is not t.TOKEN]
    if op in ctx.prefetched_stores or ctx.kernel.invariance.launch_invariant.issuperset(inputs):
        return
    following, passes = (
        _next_origin(ctx, op, box.origin),
        ctx.kernel.derived(Aliasing).passes.get(op, []),
    )
    loop, along = ctx.uses.loop_of[op], _index_along_rows(op, box)
    if loop is None:
        moves = along is not None and along not in ctx.kernel.invariance.launch_invariant
        is_plain, is_folded = moves and _has_few_rows(box), ctx.kernel.has_folds
        ctx.prefetcher.visit(op, box, None, wanted, following, range(4), is_plain, is_folded)
    elif len(box.axes) > 1:
        moves = along is None or ctx.uses.loop_of[along] is loop
        ctx.prefetcher.visit(
            op, box, _is_first_trip(ctx, loop) if moves else None, wanted, following
        )
    elif len(passes) >= len(_QUARTERS):
        if quarters := dict(zip(passes[::-1], _QUARTERS[::-1], strict=False)).get(op):
            ctx.prefetcher.visit(op, box, _is_first_trip(ctx, loop), wanted, following, quarters)
    elif ctx.uses.grid_axes_behind(op):  # a row's last reader is the one with time to spare
        starts_rows = _is_first_trip(ctx, loop) if op in passes[-1:] else None
        ctx.prefetcher.visit(op, box, starts_rows, wanted, following)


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


def _is_lookup(ctx: Context, op: Op) -> bool:
    plain = op.name == "load_view_tko" and is_plain_access(op)
    return plain and op["view"].op in ctx.hoisted


def _next_origin(ctx: Context, op: Op, box_origin: V) -> V | None:
    """A load's next address, if it comes from a table, as an embedding's does."""
    loop = ctx.uses.loop_of[op]
    if op.name != "load_view_tko" or op["view"].view.sparse_dim is not None:
        return None
    recipe = _recipe(ctx, op) if loop is None or loop.name == "for" else None
    lookups = [source for source in recipe or () if _is_lookup(ctx, source)]
    if not recipe or not lookups or not ctx.schedule.checked:
        return None
    if not (ctx.schedule.prefetch.next_tile and ctx.takes("indirect-prefetch")):
        return None
    b, block_id, moved = ctx.b, ctx.block_id, loop.regions[0].args[:1] if loop else []
    changed: list[Value] = [*moved, *(value for source in recipe for value in source.results)]
    saved = {value: ctx.values[value] for value in changed if value in ctx.values}
    origin, safe = b.variable(box_origin), b.const("i1", 1)
    for lookup in lookups:  # then no index can make it fault
        safe &= ctx.values[lookup["view"]].trusted
    with b.when(safe):
        if loop:
            ctx.set_scalar(moved[0], ctx.scalar(moved[0]) + ctx.scalar(loop.inputs[2]))
        else:
            ctx.block_id = [block_id[0] + 1, *block_id[1:]]
        for source in recipe:
            RULES[source.name](ctx, source)
        origin.set(box_of(ctx, op).origin)
    ctx.block_id = block_id
    ctx.values.update(saved)
    return origin.get()


def _recipe(ctx: Context, op: Op) -> list[Op] | None:
    """The scalar ops that give the load's index anew in each block, or each trip of its loop."""
    loop = ctx.uses.loop_of[op]

    def sources(user: Op) -> Iterator[Op]:
        for value in user.operands["index"] if user is op else user.inputs:
            changes = isinstance(value.type, t.TileType) and ctx.uses.loop_of[value] is loop
            if changes and value.op and value.op not in ctx.hoisted and next(budget, False):
                yield value.op

    budget = itertools.repeat(True, _MOST_OPERANDS)
    found = backward_slice([op], sources) - {op}
    is_known = all(is_block_invariant(each) or _is_lookup(ctx, each) for each in found)
    if not (is_known and next(budget, False)) or any(each.result.tile.size > 1 for each in found):
        return None
    return sorted(found, key=ctx.uses.order.__getitem__)
