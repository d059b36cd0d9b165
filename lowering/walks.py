"""Loops that only walk along rows and accumulate, turned inside out.

Each row of the carried tiles stays in registers through all the loop's steps, so memory is read in
order and nothing is stored until the end. Every element still sees its steps in the same order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager

from tilejit.ir.nodes import Op, Value
from tilejit.lowering.builder import V, Variable
from tilejit.lowering.context import Context
from tilejit.lowering.index import Index, log2, variants
from tilejit.lowering.loops import define, sweep, with_lanes
from tilejit.lowering.memory import view_box
from tilejit.lowering.reductions import RowByRow
from tilejit.lowering.tiles import Tile
from tilejit.lowering.walked import (
    MOST_OPS,
    Walk,
    carried_tiles,
    loads_of,
    only_walks,
    set_counter,
    slots_of,
    step_cost,
)
from tilejit.lowering.wishes import LINE

_MOST_REGISTERS = 16  # for a row of all the carried tiles
_MOST_COST = 192  # of a step of a row. A busy loop gains nothing
Steps = Callable[[V], AbstractContextManager[V]]  # the loop itself, from some value of its counter
_AHEAD = 6144  # bytes to prefetch


class _Held(Tile):
    """One row of a carried tile, in registers."""

    def __init__(self, like: Value, vectors: dict[Index, V]) -> None:
        bits = log2(like.tile.size)
        super().__init__(next(iter(vectors.values())).b, like.element, bits, (1 << bits) - 1)
        self.vectors = vectors

    def evaluate(self, index: Index, lanes: int) -> V:
        return self.vectors[index]


def is_walk(ctx: Context, loop: Op) -> bool:
    target, tiles = ctx.b.target, carried_tiles(loop)
    if target.vector_bytes < 32 or not only_walks(ctx, loop):
        return False
    width = tiles[0].shape[-1]
    size = sum(max(4, arg.element.bytes) for arg in tiles) * width
    fits = target.lanes <= width and size <= _MOST_REGISTERS * target.vector_bytes
    # Only AVX-512 has masked loads of narrow elements.
    maskable = target.avx512 or all(op.result.element.bits >= 32 for op in loads_of(loop))
    return fits and maskable and step_cost(loop) * width <= _MOST_COST * target.lanes


def _check_bounds(ctx: Context, loop: Op, lower: V, steps: Steps) -> None:
    """A view that is not wholly inside its array has each tile checked first, in their order."""
    trusted = functools.reduce(V.__and__, (ctx.values[op["view"]].trusted for op in loads_of(loop)))
    if trusted.known:
        return
    with ctx.b.when(~trusted, rarely=True), steps(lower) as counter:
        ctx.poll(MOST_OPS)
        set_counter(ctx, loop, counter)
        for load in loads_of(loop):
            view_box(ctx, load, load.result)


def lower_walk(ctx: Context, loop: Op, steps: Steps) -> None:
    b, lanes, slots = ctx.b, ctx.b.target.lanes, slots_of(loop)
    like = slots[0][0]
    bits, unrolled = log2(like.tile.size), range(log2(lanes), log2(like.shape[-1]))
    _check_bounds(ctx, loop, ctx.integer(loop["lowerBound"]), steps)
    # Lines that come from memory need more leading than those in the L3 cache.
    sampled = max(1, b.target.habits.sampled_lines >> ctx.options.may_be_large)
    walk = Walk(ctx, loop, _AHEAD, LINE * sampled)
    results = [ctx.new_tile(arg.element, bits) for arg, *_ in slots]
    reductions = {
        result: RowByRow(ctx, users[0], result)
        for (*_, name), result in zip(slots, results, strict=True)
        if len(users := ctx.plan.users[name]) == 1 and RowByRow.suits(ctx, users[0])
    }

    def take(step: V, is_whole: bool) -> None:
        for (arg, *_), variables in zip(slots, held, strict=True):
            ctx.values[arg] = _Held(arg, {place: each.get() for place, each in variables.items()})
        walk.take(step, is_whole)
        for place in places:
            for (_, _, passed, _), variables in zip(slots, held, strict=True):
                variables[place].set(ctx.tile(passed).vector(place, lanes))
                ctx.work += ctx.tile(passed).cost * is_whole

    with sweep(ctx, with_lanes(bits, range(log2(lanes))), range(unrolled.stop, bits), []) as row:
        places = variants(row, unrolled)
        held: list[dict[Index, Variable]] = [
            {place: b.variable(ctx.tile(initial).vector(place, lanes), "walk") for place in places}
            for _, initial, *_ in slots
        ]
        with ctx.lazily():
            with b.loop(walk.whole, walk.lower) as step:
                take(step, is_whole=True)
            with steps(walk.whole) as step:
                # First, or LLVM parts loads from their uses.
                ctx.poll(len(loop.regions[0].ops) * len(places))
                take(step, is_whole=False)
        for result, variables in zip(results, held, strict=True):
            if result in reductions:
                reductions[result].take(row, [variable.get() for variable in variables.values()])
                continue
            for place, variable in variables.items():
                result.put(place, variable.get())
    for (*_, name), result in zip(slots, results, strict=True):
        if result in reductions:
            reductions[result].finish()
        else:
            define(ctx, name, result)
