"""Takes the whole steps of a walk along four long rows at once, which come from memory.

Most of the sums lie on the stack, and each step is jam. On Zen 3, loads that miss the caches
overlap better among accesses at fixed distances from the stack pointer than among any others. Ice
Lake reads four rows from memory faster than one. On Zen 4, it pays only if the four share a row,
which is then read a quarter as often.
"""

from __future__ import annotations

from tilejit.ir.nodes import Op
from tilejit.lowering.codegen.control.row_streams import (
    InRegisters,
    StreamedLoop,
    carried_tiles,
    loads_of,
    only_walks,
    shares_a_row,
    slots_of,
    step_cost,
)
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.core.loops import with_lanes, write
from tilejit.lowering.codegen.gemm.prefetch_queue import LINE
from tilejit.lowering.codegen.memory.boxes import Box
from tilejit.lowering.codegen.tiles.index import log2, variants
from tilejit.lowering.codegen.tiles.stored import Stored, dense_strides
from tilejit.lowering.llvmir.values import V

_ROWS, _NARROWEST = 4, 64
_MOST_VECTORS, _MOST_COST = 128, 6  # in a step; for each of them
_IN_REGISTERS = 12  # vectors of the sums, spread through the step
_NEXT_ROWS = 256  # bytes to prefetch of each of the next block's rows


def is_wide_walk(ctx: Context, loop: Op) -> bool:
    machine, options, tiles = ctx.b.machine, ctx.options, carried_tiles(loop)
    streams = options.streams_long_rows and options.views_fit and machine.vector_bytes >= 32
    if not (streams and only_walks(ctx, loop)):
        return False
    width, size = tiles[0].shape[-1], sum(tile.tile.size for tile in tiles)
    tuning = machine.tuning
    if not (tuning.favours_the_stack or (tuning.evicts_shared_rows and shares_a_row(loop))):
        return False
    fits = width >= _NARROWEST and size <= _MOST_VECTORS * machine.lanes
    is_light = step_cost(loop) <= _MOST_COST and all(tile.element.bits == 32 for tile in tiles)
    return tiles[0].tile.size == _ROWS * width and fits and is_light


def take_whole_steps(ctx: Context, loop: Op) -> V:
    """Returns the first step that is left. The loop's arguments are then the sums so far."""
    b, lanes, slots = ctx.b, ctx.b.machine.lanes, slots_of(loop)
    bits, row_bits = log2(slots[0][0].tile.size), log2(slots[0][0].shape[-1])
    b.note("unroll-and-jam")
    walk, homes = StreamedLoop(ctx, loop, b.machine.tuning.ahead_in(_ROWS)[0]), []
    for arg, initial, *_ in slots:
        memory = b.stack(f"[{arg.tile.size // lanes} x <{lanes} x i32>]", "sums")
        homes.append(Stored(memory, arg.element, dense_strides(arg.element, bits), ()))
        write(ctx, ctx.tile(initial), homes[-1])
    start, rows = with_lanes(bits, range(log2(lanes))), range(row_bits, bits)
    line_bits = log2(LINE // min(op.result.element.bytes for op in loads_of(loop)))
    order = [*range(log2(lanes), line_bits), *rows, *range(line_bits, row_bits)]
    places, count = variants(start, order), max(1, _IN_REGISTERS // len(slots))
    kept = places[:: max(1, len(places) // count)][:count]
    held = [
        {place: b.variable(ctx.tile(initial).vector(place, lanes), "sums") for place in kept}
        for _, initial, *_ in slots
    ]
    with ctx.lazily(), b.loop(walk.whole, walk.lower) as step:
        for (arg, *_), home, variables in zip(slots, homes, held, strict=True):
            ctx.values[arg] = InRegisters(arg, variables, home)
        walk.take(step, is_whole=True)
        for place in places:
            values = [ctx.tile(passed).vector(place, lanes) for _, _, passed, _ in slots]
            for home, variables, value in zip(homes, held, values, strict=True):
                if place in variables:
                    variables[place].set(value)
                else:
                    home.put(place, value)
    for (arg, *_), home, variables in zip(slots, homes, held, strict=True):
        for place, variable in variables.items():
            home.put(place, variable.get())
        ctx.values[arg] = home
    for tile in walk.tiles.values():
        if tile.ahead and len(tile.box.axes) == 2:
            _fetch_next_rows(tile.box)
    return walk.whole


def _fetch_next_rows(box: Box) -> None:
    """Their starts, which the next block's own prefetches come too late for."""
    b, origin = box.b, box.origin.cast("inttoptr", "ptr")
    with b.loop(_NEXT_ROWS, step=LINE) as offset:
        for row in range(_ROWS, 2 * _ROWS):
            b.prefetch(origin.offset(box.axes[1].stride.value(b) * row).offset(offset))
