"""Loops that only walk along rows and accumulate, turned inside out.

Each row of the carried tiles stays in registers through all the loop's steps, so memory is read in
order and nothing is stored until the end. Every element still sees its steps in the same order.
A row that is too wide for the registers goes a strip of columns at a time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager

from tilejit.ir.nodes import Op
from tilejit.lowering import abi
from tilejit.lowering.codegen.control.row_streams import (
    MOST_OPS,
    InRegisters,
    StreamedLoop,
    carried_tiles,
    loads_of,
    only_walks,
    set_counter,
    shares_a_row,
    slots_of,
    step_cost,
)
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.core.loops import define, loop_nest, with_lanes
from tilejit.lowering.codegen.gemm.prefetch_queue import LINE
from tilejit.lowering.codegen.memory.access import view_box
from tilejit.lowering.codegen.reduce.reduce import RowByRow
from tilejit.lowering.codegen.tiles.index import Index, log2, number_of, variants
from tilejit.lowering.llvmir.builder import Variable
from tilejit.lowering.llvmir.values import V

_MOST_REGISTERS = 16  # for a row of all the carried tiles
_STRIP_REGISTERS = 8  # for a strip of wider ones
_NARROWEST_STRIP = 4  # vectors: a reduction takes so many at a time
_MOST_COST = 192  # of a step of a row. A busy loop gains nothing
Steps = Callable[[V], AbstractContextManager[V]]  # the loop itself, from some value of its counter
_AHEAD = 6144  # bytes to prefetch


def _strip_width(ctx: Context, loop: Op) -> int:
    """How many columns of the carried tiles are in registers at once."""
    tiles, register = carried_tiles(loop), ctx.b.machine.vector_bytes
    width, column_bytes = tiles[0].shape[-1], sum(max(4, arg.element.bytes) for arg in tiles)
    if width * column_bytes <= _MOST_REGISTERS * register:
        return width
    return 1 << log2(max(1, _STRIP_REGISTERS * register // column_bytes))


def is_walk(ctx: Context, loop: Op) -> bool:
    machine = ctx.b.machine
    if machine.vector_bytes < 32 or not only_walks(ctx, loop):
        return False
    width = _strip_width(ctx, loop)
    if width < carried_tiles(loop)[0].shape[-1]:
        longest = abi.STRIP_ROWS[0 if shares_a_row(loop) else 1]
        if width < _NARROWEST_STRIP * machine.lanes or not 0 < ctx.options.rows_within <= longest:
            return False
    # Only AVX-512 has masked loads of narrow elements.
    maskable = machine.avx512 or all(op.result.element.bits >= 32 for op in loads_of(loop))
    is_light = step_cost(loop) * width <= _MOST_COST * machine.lanes
    return width >= machine.lanes and maskable and is_light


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
    b, lanes, slots = ctx.b, ctx.b.machine.lanes, slots_of(loop)
    like = slots[0][0]
    bits, jam = log2(like.tile.size), range(log2(lanes), log2(_strip_width(ctx, loop)))
    strips = range(jam.stop, log2(like.shape[-1]))
    b.note("interchange-strips" if strips else "interchange")
    _check_bounds(ctx, loop, ctx.integer(loop["lowerBound"]), steps)
    # Lines that come from memory need more leading than those in the L3 cache.
    sampled = max(1, b.machine.tuning.sampled_lines >> ctx.options.may_be_large)
    walk = StreamedLoop(ctx, loop, _AHEAD, LINE * sampled)
    results = [ctx.new_tile(arg.element, bits) for arg, *_ in slots]
    reductions = {
        result: RowByRow(ctx, users[0], result)
        for (*_, name), result in zip(slots, results, strict=True)
        if len(users := ctx.plan.users[name]) == 1 and RowByRow.suits(ctx, users[0])
    }
    b.note("reduce-in-registers", reductions)

    with loop_nest(ctx, with_lanes(bits, range(log2(lanes))), range(strips.stop, bits), []) as row:
        for reduction in reductions.values():
            reduction.start_row()
        with loop_nest(ctx, row, strips, []) as strip:
            places = variants(strip, jam)
            end = number_of(b, places[-1][: strips.stop]) + lanes
            held = _walk_strip(ctx, walk, places, walk.whole_before(end), steps)
            for result, vectors in zip(results, held, strict=True):
                if result in reductions:
                    reductions[result].take(vectors)
                    continue
                for place, vector in zip(places, vectors, strict=True):
                    result.put(place, vector)
        for reduction in reductions.values():
            reduction.end_row(row)
    for (*_, name), result in zip(slots, results, strict=True):
        if result in reductions:
            reductions[result].finish()
        else:
            define(ctx, name, result)


def _walk_strip(
    ctx: Context, walk: StreamedLoop, places: list[Index], whole: V, steps: Steps
) -> list[list[V]]:
    """Takes these places through all the steps. Returns each carried tile's vectors there."""
    b, lanes, slots = ctx.b, ctx.b.machine.lanes, slots_of(walk.loop)
    held: list[dict[Index, Variable]] = [
        {place: b.variable(ctx.tile(initial).vector(place, lanes), "walk") for place in places}
        for _, initial, *_ in slots
    ]

    def take(step: V, is_whole: bool) -> None:
        for (arg, *_), variables in zip(slots, held, strict=True):
            ctx.values[arg] = InRegisters(arg, variables)
        walk.take(step, is_whole)
        for place in places:
            for (_, _, passed, _), variables in zip(slots, held, strict=True):
                variables[place].set(ctx.tile(passed).vector(place, lanes))
                ctx.work += ctx.tile(passed).cost * is_whole

    with ctx.lazily():
        with b.loop(whole, walk.lower) as step:
            take(step, is_whole=True)
        with steps(whole) as step:
            # First, or LLVM parts loads from their uses.
            ctx.poll(len(walk.loop.regions[0].ops) * len(places))
            take(step, is_whole=False)
    return [[variable.get() for variable in variables.values()] for variables in held]
