"""Works out a load's next address when it comes from a table, as an embedding's does."""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.ir.nodes import Op, Value
from tilejit.lowering.analysis.uses import is_block_invariant, is_plain_access
from tilejit.lowering.codegen.core.context import RULES, Context
from tilejit.lowering.codegen.memory.views import box_of
from tilejit.lowering.llvmir.values import V

_MOST_OPS = 32


def _is_lookup(ctx: Context, op: Op) -> bool:
    plain = op.name == "load_view_tko" and is_plain_access(op)
    return plain and op["view"].op in ctx.plan.hoisted


def _recipe(ctx: Context, op: Op) -> list[Op] | None:
    """The scalar ops that give the load's index anew in each block, or each trip of its loop."""
    loop, pending = ctx.plan.loop_of[op], list(op.operands["index"])
    found: set[Op] = set()
    while pending:
        value = pending.pop()
        source = value.op
        if not isinstance(value.type, t.TileType) or ctx.plan.loop_of[value] is not loop:
            continue
        if source is None or source in found or source in ctx.plan.hoisted:
            continue
        known = is_block_invariant(source) or _is_lookup(ctx, source)
        if not known or value.type.size > 1 or len(found) == _MOST_OPS:
            return None
        found.add(source)
        pending += source.inputs
    return sorted(found, key=ctx.plan.order.__getitem__)


def next_origin(ctx: Context, op: Op, box_origin: V) -> V | None:
    loop = ctx.plan.loop_of[op]
    if op.name != "load_view_tko" or op["view"].view.sparse_dim is not None:
        return None
    recipe = _recipe(ctx, op) if loop is None or loop.name == "for" else None
    lookups = [source for source in recipe or () if _is_lookup(ctx, source)]
    if not recipe or not lookups or not ctx.options.checked:
        return None
    b, block_id, moved = ctx.b, ctx.block_id, loop.regions[0].args[:1] if loop else []
    b.note("indirect-prefetch")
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
