"""The rule for `reduce`."""

from __future__ import annotations

import math

from tilejit.ir.nodes import Op
from tilejit.ir.shapes import axis_bits, log2
from tilejit.lowering.analysis.argmax import Argmax
from tilejit.lowering.analysis.axes import FOLDED_ROW_BITS, REGISTER
from tilejit.lowering.codegen.core.context import Context, lowers
from tilejit.lowering.codegen.core.loops import (
    define,
    leaf_strides,
    loop_nest,
    materialize,
    partial_row,
    row_major,
    with_lanes,
    write,
)
from tilejit.lowering.codegen.core.prefetch import fetch
from tilejit.lowering.codegen.reduce.combiners import Body, Combiner, Comparison
from tilejit.lowering.codegen.reduce.tree import reduce_tree
from tilejit.lowering.codegen.tiles.index import (
    NOTHING,
    ONE,
    ZERO,
    Index,
    lane_bits,
    placed,
    variants,
)
from tilejit.lowering.codegen.tiles.lazy import Tile, Uniform
from tilejit.lowering.codegen.tiles.padding import tail_of, vectors_before
from tilejit.lowering.codegen.tiles.stored import SplitRows, Stored
from tilejit.lowering.llvmir.builder import Variable
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.convert import widen
from tilejit.lowering.numerics.elements import from_bits
from tilejit.lowering.schedule.cost import CHEAP, vector_bits
from tilejit.lowering.schedule.reduce import JAM_BITS
from tilejit.lowering.target.tuning import Prefetch

_ARGMAX_STEP_BITS = 5


@lowers("reduce")
def _reduce(ctx: Context, op: Op) -> None:
    body, along = Body(ctx, op), axis_bits(op.inputs[0].shape)[op.attrs["dim"]]
    tiles = [ctx.tile(value) for value in op.inputs]
    how = ctx.schedule.reductions[op]
    if along and how.argmax:
        tiles = [*_argmax(ctx, body, how.argmax, [row_major(ctx, tiles[0]), tiles[1]], along)]
    elif along and how.strategy == "tree":
        tiles = [*reduce_tree(ctx, body, _first_level(ctx, body, tiles, along), along[:-1])]
    elif along:
        tile, neutral = row_major(ctx, tiles[0]), _neutral(ctx, op)
        if how.strategy == "down-rows":
            tiles = [_accumulate_down_rows(ctx, body, tile, along, neutral)]
        elif how.larger_wins is not None and tile.cost <= CHEAP and ctx.takes("bare-extremum"):
            tiles = [_extremum(ctx, body, how.larger_wins, tile, along, neutral)]
        else:
            tiles = [_accumulate(ctx, body, tile, along, neutral)]
    for result, tile in zip(op.results, tiles, strict=True):
        define(ctx, result, tile)


def _neutral(ctx: Context, op: Op) -> V:
    bits = ctx.schedule.reductions[op].neutral
    assert bits is not None
    return from_bits(ctx.b, bits, op.result.element)


def _wins(argmax: Argmax, later: V, best: V) -> V:
    relation = "gt" if argmax.larger_wins else "lt"
    if not argmax.element.is_float:
        return later.compare("us"[argmax.is_signed] + relation, best)
    later, best = widen(later, argmax.element), widen(best, argmax.element)
    number = best if argmax.nan_wins else later
    return later.compare("u" + relation, best) & number.compare("ord", number)


def _argmax(
    ctx: Context, body: Body, argmax: Argmax, tiles: list[Tile], along: range
) -> list[Stored]:
    """Each lane keeps its own winner, and the body then decides among the lanes."""
    b, across = ctx.b, vector_bits(ctx.b.machine, tiles[0], along.stop, widest=4)
    # Deciding among the lanes is dear, so a short row gets few.
    across = min(across, max(body.widest, along.stop - _ARGMAX_STEP_BITS))
    lanes, serial, rows = 1 << across, range(across, along.stop), range(along.stop, tiles[0].bits)
    partials, tail = (
        [ctx.new_tile(x.element, across + len(rows)) for x in tiles],
        tail_of(tiles[0]),
    )
    with loop_nest(ctx, with_lanes(tiles[0].bits, range(across)), rows, tiles) as outer:
        bests = [b.variable(tile.vector(outer, lanes), "best") for tile in tiles]
        # A tie goes to the earlier element, so one vector of a padded tail stands for all.
        is_padded = tail is not None and tail.bits == along.stop
        count = vectors_before(tail, across, 1) if tail and is_padded else 1 << len(serial)
        with partial_row(ctx, outer, serial, tiles, count) as index:
            ctx.prefetcher.offer(index, [*serial, *rows], (tiles[0].cost + 6) * lanes)
            won = _wins(argmax, tiles[0].vector(index, lanes), bests[0].get())
            for best, tile in zip(bests, tiles, strict=True):
                best.set(won.select(tile.vector(index, lanes), best.get()))
        for partial, best in zip(partials, bests, strict=True):
            partial.put((*lane_bits(across), *outer[along.stop :]), best.get())
    return reduce_tree(ctx, body, partials, range(across))


def _extremum(
    ctx: Context, body: Body, larger: bool, tile: Tile, along: range, neutral: V
) -> Stored:
    """A bare comparison, one instruction, can only be wrong if it gives zero or its start."""
    b = ctx.b
    start = neutral.like(-math.inf if larger else math.inf)
    result = _accumulate(ctx, Comparison(body.widest, larger), tile, along, start)
    doubtful, across = b.variable(b.const("i1", 0)), min(result.bits, body.widest)
    everywhere = with_lanes(result.bits, range(across))
    with loop_nest(ctx, everywhere, range(across, result.bits), [result]) as index:
        value = result.vector(index, 1 << across)
        doubtful.set(doubtful.get() | (value.eq(0) | value.eq(start)).any())
    work = ctx.work
    with b.when(doubtful.get(), rarely=True), ctx.prefetcher.within(result):
        write(ctx, _accumulate(ctx, body, tile, along, neutral, widest=1), result)
    ctx.work = work
    return result


def _accumulate(
    ctx: Context, body: Combiner, tile: Tile, along: range, neutral: V, widest: int = 4
) -> Stored:
    """Keep a running value in each lane, then fold the lanes that lie along the axis."""
    summed, kept = _lane_bits(ctx, body, tile, along, widest)
    # A costly tile comes in narrower vectors. They take turns, so the order is a cheap tile's.
    across = min(summed, vector_bits(ctx.b.machine, tile, along.stop, widest))
    turns, kept = 1 << summed - across if summed > along.start else 1, min(kept, across)
    rows, columns, tail = range(along.stop, tile.bits), range(across, along.start), tail_of(tile)
    partial = ctx.new_tile(tile.element, kept + len(columns) + len(rows))

    def add(vector: V) -> None:
        first, *others = (total.get() for total in totals)
        for total, value in zip(totals, [*others, *body([first], [vector])], strict=True):
            total.set(value)

    with loop_nest(ctx, with_lanes(tile.bits, range(across)), [*columns, *rows], [tile]) as outer:
        serial, lanes = range(max(across, along.start), along.stop), 1 << across
        totals = [ctx.b.variable(neutral.splat(lanes), "total") for _ in range(turns)]
        if tail and along == range(tail.bits):
            count, last = vectors_before(tail, across, 1), Variable(ctx.b, neutral.kind, lanes)
            steps = partial_row(ctx, outer, serial, [tile], count)
        else:
            last, steps = None, loop_nest(ctx, outer, serial, [tile])
        with steps as index:
            ctx.prefetcher.offer(index, [*serial, *columns, *rows], (tile.cost + 1) * lanes)
            add(tile.vector(index, lanes))
            if last:
                last.set(tile.vector(index, lanes))
        if last:
            end = ctx.b.i64(1 << len(serial))
            if (is_settled := body.settles(last.get())) is not None:
                end = is_settled.select((count + turns).intrinsic("smin", end), end)
            # Each total must still end in its own place.
            with ctx.b.loop(end + (-end & turns - 1), count):
                add(last.get())
        value = _folded(body, ctx.b.concatenate([total.get() for total in totals]), kept)
        partial.put((*lane_bits(kept), *(outer[n] for n in (*columns, *rows))), value)
    if kept > along.start:
        return reduce_tree(ctx, body, [partial], range(along.start, kept))[0]
    return partial


def _lane_bits(
    ctx: Context, body: Combiner, tile: Tile, along: range, widest: int = 4
) -> tuple[int, int]:
    """Of the running value, and of what is left of it for `reduce_tree`."""
    across = min(along.stop, log2(ctx.b.machine.lanes * widest))
    if 1 << along.start >= REGISTER:  # then each column is summed in order, however many there are
        across = min(across, along.start)
    # With many rows, folding them together takes far fewer shuffles than one at a time.
    has_many_rows = tile.bits - along.stop >= FOLDED_ROW_BITS
    return across, min(across, max(along.start, body.widest if has_many_rows else 0))


def _folded(body: Combiner, value: V, kept: int) -> V:
    while value.lanes > 1 << kept:
        # Whole registers first, which needs no shuffle; then neighbours, as a GPU does.
        bit = value.lanes >> 1 if value.lanes > 1 << max(kept, 2) else 1 << kept
        halves = ([n for n in range(value.lanes) if n & bit == side] for side in (0, bit))
        (value,) = body(*([value.shuffle(half)] for half in halves))
    return value


class RowByRow:
    """Reduces each row while it is still in registers, in the order that `_accumulate` takes."""

    def __init__(self, ctx: Context, op: Op, stored: Stored) -> None:
        """`stored` is the buffer that the rows would otherwise go to."""
        self.ctx, self.op, self.body = ctx, op, Body(ctx, op)
        self.along = axis_bits(op.inputs[0].shape)[-1]
        self.across, self.kept = _lane_bits(ctx, self.body, stored, self.along)
        self.partial = ctx.new_tile(stored.element, self.kept + stored.bits - self.along.stop)

    def start_row(self) -> None:
        neutral = _neutral(self.ctx, self.op)
        self.total = self.ctx.b.variable(neutral.splat(1 << self.across), "total")

    def take(self, vectors: list[V]) -> None:
        count = (1 << self.across) // vectors[0].lanes
        for first in range(0, len(vectors), count):
            terms = self.ctx.b.concatenate(vectors[first : first + count])
            self.total.set(self.body([self.total.get()], [terms])[0])

    def end_row(self, row: Index) -> None:
        place = (*lane_bits(self.kept), *row[self.along.stop :])
        self.partial.put(place, _folded(self.body, self.total.get(), self.kept))

    def finish(self) -> None:
        (result,) = reduce_tree(self.ctx, self.body, [self.partial], range(self.kept))
        define(self.ctx, self.op.result, result)
        self.ctx.done.add(self.op)


def _accumulate_down_rows(ctx: Context, body: Body, tile: Tile, along: range, neutral: V) -> Tile:
    """Down long rows, a few at a time: the CPU's prefetcher cannot follow many."""
    jam = along[: JAM_BITS if tile.cost <= CHEAP else 0]
    is_led = bool(
        jam and ctx.schedule.prefetch.rows_below
    )  # a line of each row in turn, prefetched
    across = vector_bits(ctx.b.machine, tile, along.start, widest=1 if is_led else 4)
    lanes, totals = 1 << across, ctx.new_tile(tile.element, tile.bits - len(along))
    write(ctx, Uniform(neutral, tile.element, totals.bits), totals)
    rest = [n for n in range(across, tile.bits) if n not in jam]
    with loop_nest(ctx, with_lanes(tile.bits, range(across)), rest, [tile], jam) as index:
        rows = next((leaf for leaf, _ in tile.leaves(index) if isinstance(leaf, SplitRows)), None)
        ctx.prefetcher.offer(index, rest, (tile.cost + 1) * lanes << len(jam), rows)
        place = index[: along.start] + index[along.stop :]
        total = totals.vector(place, lanes)
        for here in variants(index, jam):
            if is_led:
                _fetch_below(ctx.schedule.prefetch.rows_below, tile, here, jam.stop)
            (total,) = body([total], [tile.vector(here, lanes)])
            ctx.work += lanes // 8
        totals.put(place, total)
    return totals


def _fetch_below(policy: Prefetch, tile: Tile, index: Index, bit: int) -> None:
    """What lies a step of `bit` further on in the caller's memory, in this tile or the next."""
    steps = {leaf: strides[bit] for leaf, strides in leaf_strides(tile)}
    for leaf, at in tile.leaves(index):
        if isinstance(leaf, SplitRows) and steps[leaf] != NOTHING:
            fetch(policy, leaf.address(at).offset(steps[leaf].value(tile.b)))


def _first_level(ctx: Context, body: Body, tiles: list[Tile], along: range) -> list[Stored]:
    """Combine neighbours into new buffers of half the size."""
    tiles = [
        materialize(ctx, tile) if tile.cost > 2 * CHEAP else row_major(ctx, tile) for tile in tiles
    ]
    bits, across = tiles[0].bits - 1, min(body.widest, tiles[0].bits - 1)
    others = [n for n in range(bits + 1) if n != along.start]
    halves = [ctx.new_tile(tile.element, bits) for tile in tiles]
    with loop_nest(ctx, with_lanes(bits + 1, others[:across]), others[across:], tiles) as index:
        ctx.prefetcher.offer(index, others[across:], 8 * len(tiles) << across)
        sides = (placed(index, [along.start], [side]) for side in (ZERO, ONE))
        values = body(*([tile.vector(side, 1 << across) for tile in tiles] for side in sides))
        for half, value in zip(halves, values, strict=True):
            half.put(tuple(index[n] for n in others), value)
    return halves
