"""Loops that only move along rows and accumulate. Every element sees its steps in their order.

Interchanged, each row of the carried tiles stays in registers through all the steps, so memory is
read in order. A row that is too wide for the registers goes a strip of columns at a time.

Jammed, four long rows take the whole steps together, with most of their sums on the stack. On Zen
3, loads that miss the caches overlap better among accesses at fixed distances from the stack
pointer than among any others. Ice Lake reads four rows from memory faster than one. On Zen 4 it
pays only if the four share a row, which is then read a quarter as often.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from tilejit.ir.nodes import Op, Value
from tilejit.ir.shapes import log2
from tilejit.lowering.codegen.control.row_streams import StreamedLoop, set_counter
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.core.loops import define, loop_nest, with_lanes, write
from tilejit.lowering.codegen.core.prefetch import fetch
from tilejit.lowering.codegen.memory.access import view_box
from tilejit.lowering.codegen.reduce.reduce import RowByRow
from tilejit.lowering.codegen.tiles.boxes import Box
from tilejit.lowering.codegen.tiles.index import Index, number_of, variants
from tilejit.lowering.codegen.tiles.lazy import Tile
from tilejit.lowering.codegen.tiles.stored import Stored, dense_strides
from tilejit.lowering.llvmir.builder import Variable
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.schedule.loops import MOST_OPS, Accumulation, loads_of, slots_of
from tilejit.lowering.target.machine import LINE
from tilejit.lowering.target.tuning import TO_L1

Steps = Callable[[V], AbstractContextManager[V]]  # the loop itself, from some value of its counter
_JAMMED_REGISTERS = 12  # vectors of the sums, spread through the step
_NEXT_ROWS = 256  # bytes to prefetch of each of the next block's rows


class _Sums:
    """The carried tiles at these places: in registers at those `kept`, and else in their homes."""

    def __init__(
        self,
        rows: StreamedLoop,
        places: list[Index],
        kept: list[Index],
        homes: Sequence[Stored] = (),
    ) -> None:
        self.ctx, self.rows, self.places, self.homes = rows.ctx, rows, places, homes
        b, self.slots = rows.ctx.b, slots_of(rows.loop)
        self.held = [
            {
                at: b.variable(self.ctx.tile(initial).vector(at, b.machine.lanes), "sums")
                for at in kept
            }
            for _, initial, *_ in self.slots
        ]

    def take(self, step: V, is_whole: bool) -> int:
        """Returns the step's cost."""
        ctx = self.ctx
        for (arg, *_), variables, home in itertools.zip_longest(self.slots, self.held, self.homes):
            ctx.values[arg] = _InRegisters(arg, variables, home)
        self.rows.take(step, is_whole)
        tiles = [ctx.tile(passed) for _, _, passed, _ in self.slots]
        for place in self.places:
            for number, value in enumerate([x.vector(place, ctx.b.machine.lanes) for x in tiles]):
                if place in self.held[number]:
                    self.held[number][place].set(value)
                else:
                    self.homes[number].put(place, value)
        return len(self.places) * sum(tile.cost for tile in tiles)


class _InRegisters(Tile):
    """A carried tile's vectors that are in registers. Any others are read from `rest`."""

    def __init__(
        self, like: Value, variables: dict[Index, Variable], rest: Tile | None = None
    ) -> None:
        bits, self.rest = log2(like.tile.size), rest
        self.vectors = {place: variable.get() for place, variable in variables.items()}
        super().__init__(next(iter(self.vectors.values())).b, like.element, bits, (1 << bits) - 1)

    def evaluate(self, index: Index, lanes: int) -> V:
        if self.rest and index not in self.vectors:
            return self.rest.at(index, lanes)
        return self.vectors[index]


def emit_interchanged(ctx: Context, loop: Op, how: Accumulation, steps: Steps) -> None:
    b, lanes, slots = ctx.b, ctx.b.machine.lanes, slots_of(loop)
    like = slots[0][0]
    bits, jam = log2(like.tile.size), range(log2(lanes), log2(how.columns))
    strips = range(jam.stop, log2(like.shape[-1]))
    _check_bounds(ctx, loop, ctx.integer(loop["lowerBound"]), steps)
    rows = StreamedLoop(ctx, loop, how.prefetch)
    results = [ctx.new_tile(arg.element, bits) for arg, *_ in slots]
    reductions = {n: RowByRow(ctx, ctx.uses.users[slots[n][3]][0], results[n]) for n in how.reduced}
    with loop_nest(ctx, with_lanes(bits, range(log2(lanes))), range(strips.stop, bits), []) as row:
        for reduction in reductions.values():
            reduction.start_row()
        with loop_nest(ctx, row, strips, []) as strip, ctx.lazily():
            places = variants(strip, jam)
            whole = rows.whole_before(number_of(b, places[-1][: strips.stop]) + lanes)
            sums = _Sums(rows, places, places)
            with b.loop(whole, rows.lower) as step:
                ctx.work += sums.take(step, is_whole=True)
            with steps(whole) as step:
                # First, or LLVM parts loads from their uses.
                ctx.poll(len(loop.regions[0].ops) * len(places))
                sums.take(step, is_whole=False)
            for number, vectors in enumerate(
                [[x.get() for x in held.values()] for held in sums.held]
            ):
                if number in reductions:
                    reductions[number].take(vectors)
                    continue
                for place, vector in zip(places, vectors, strict=True):
                    results[number].put(place, vector)
        for reduction in reductions.values():
            reduction.end_row(row)
    for number, (*_, name) in enumerate(slots):
        if number in reductions:
            reductions[number].finish()
        else:
            define(ctx, name, results[number])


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


def emit_jammed(ctx: Context, loop: Op, how: Accumulation) -> V:
    """Returns the first step that is left. The loop's arguments are then the sums so far."""
    b, lanes, slots = ctx.b, ctx.b.machine.lanes, slots_of(loop)
    bits, row_bits = log2(how.rows * how.columns), log2(how.columns)
    rows, homes = StreamedLoop(ctx, loop, how.prefetch), []
    for arg, initial, *_ in slots:
        memory = b.stack(f"[{arg.tile.size // lanes} x <{lanes} x i32>]", "sums")
        homes.append(Stored(memory, arg.element, dense_strides(arg.element, bits), ()))
        write(ctx, ctx.tile(initial), homes[-1])
    line_bits = log2(LINE // min(op.result.element.bytes for op in loads_of(loop)))
    order = [*range(log2(lanes), line_bits), *range(row_bits, bits), *range(line_bits, row_bits)]
    places = variants(with_lanes(bits, range(log2(lanes))), order)
    count = max(1, _JAMMED_REGISTERS // len(slots))
    sums = _Sums(rows, places, places[:: max(1, len(places) // count)][:count], homes)
    with ctx.lazily(), b.loop(rows.whole, rows.lower) as step:
        sums.take(step, is_whole=True)
    for (arg, *_), home, variables in zip(slots, homes, sums.held, strict=True):
        for place, variable in variables.items():
            home.put(place, variable.get())
        ctx.values[arg] = home
    for tile in rows.tiles.values():
        if tile.prefetch and len(tile.box.axes) == 2:
            _fetch_next_rows(tile.box, how.rows)
    return rows.whole


def _fetch_next_rows(box: Box, rows: int) -> None:
    """Their starts, which the next block's own prefetches come too late for."""
    b, origin = box.b, box.origin.cast("inttoptr", "ptr")
    with b.loop(_NEXT_ROWS, step=LINE) as offset:
        for row in range(rows, 2 * rows):
            fetch(TO_L1, origin.offset(box.axes[1].stride.value(b) * row).offset(offset))
