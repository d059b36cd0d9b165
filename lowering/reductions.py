"""Rules for `reduce` and `scan`, whose bodies run on whole vectors where they can."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilejit.ir import floats
from tilejit.ir import types as t
from tilejit.ir.nodes import Block, Op, Value
from tilejit.ir.table import OPS
from tilejit.lowering import elementwise
from tilejit.lowering.builder import V, Variable
from tilejit.lowering.context import Context, lowers
from tilejit.lowering.elements import from_bits, register_kind
from tilejit.lowering.index import ONE, ZERO, axis_bits, bits_of_value, lane_bits, log2
from tilejit.lowering.loops import (
    CHEAP,
    define,
    materialize,
    partial_row,
    placed,
    row_major,
    sweep,
    vector_bits,
    with_lanes,
    write,
)
from tilejit.lowering.plan import RESHAPING
from tilejit.lowering.separation import FOLDED_ROW_BITS
from tilejit.lowering.stored import Stored
from tilejit.lowering.tails import tail_of, vectors_before
from tilejit.lowering.tiles import Tile, Uniform

_LONG_ROW_BITS, _SLAB_BITS = 8, 3


class Body:
    """The combining function. The first of each pair of arguments is the earlier part."""

    def __init__(self, ctx: Context, op: Op) -> None:
        self.ctx, self.block = ctx, op.regions[0]
        self.widest = log2(ctx.b.target.lanes) if all(map(_is_lanewise, self.block.walk())) else 0

    def __call__(self, earlier: Sequence[V], later: Sequence[V]) -> list[V]:
        args = [value for pair in zip(earlier, later, strict=True) for value in pair]
        values = dict(zip(self.block.args, args, strict=True))
        if self.widest:
            return self._evaluate(self.block, values, args[0].lanes)
        for arg, value in values.items():
            self.ctx.set_scalar(arg, value)
        self.ctx.lower(self.block)
        return [self.ctx.scalar(value) for value in self.block.ops[-1].inputs]

    def _evaluate(self, block: Block, values: dict[Value, V], lanes: int) -> list[V]:
        for op in block.ops:
            if op in self.ctx.plan.dead:
                continue
            operands = [
                values[value] if value in values else self.ctx.scalar(value).splat(lanes)
                for value in op.inputs
            ]
            if op.name == "constant":
                element, bits = op.attrs["value"]
                results = [from_bits(self.ctx.b, bits[0], element).splat(lanes)]
            elif op.name == "if":
                branches = (self._evaluate(region, values, lanes) for region in op.regions)
                results = [operands[0].select(*pair) for pair in zip(*branches, strict=True)]
            elif OPS[op.name].role == "elementwise":
                results = [elementwise.apply(op, operands)]
            else:
                results = operands
            values.update(zip(op.results, results, strict=False))
        return results

    def neutral(self) -> V | None:
        """The identity of a body that is one commutative op, which lanes may apply in any order."""
        ops = [op for op in self.block.ops if op not in self.ctx.plan.dead]
        if len(ops) != 2 or len(self.block.args) != 2 or not self.widest:
            return None
        op, element = ops[0], self.block.args[0].element
        if set(op.inputs) != set(self.block.args) or ops[1].inputs != op.results:
            return None
        if element.is_float:
            plain = op.attrs.get("rounding_mode", "nearest_even") == "nearest_even"
            skips_nan = not op.attrs.get("propagate_nan")
            values = {"maxf": math.nan if skips_nan else -math.inf}
            values["minf"] = -values["maxf"]
            if element.bits >= 32 and plain:  # a long 16-bit sum stalls unless it is a tree
                values |= {"addf": -0.0, "mulf": 1.0}
            bits = floats.encode(values[op.name], element) if op.name in values else None
        else:
            lowest = (op.attrs.get("signedness") == "signed") << element.bits - 1
            bits = {"addi": 0, "ori": 0, "xori": 0, "muli": 1, "andi": -1, "maxi": lowest,
                    "mini": lowest - 1}.get(op.name)  # fmt: skip
        return None if bits is None else from_bits(self.ctx.b, bits, element)


def _is_lanewise(op: Op) -> bool:
    known = OPS[op.name].role == "elementwise" or op.name in (
        *RESHAPING,
        "constant",
        "if",
        "yield",
    )
    values = op.inputs + op.results
    return known and all(isinstance(v.type, t.TileType) and v.type.size == 1 for v in values)


@lowers("reduce")
def _reduce(ctx: Context, op: Op) -> None:
    body, along = Body(ctx, op), axis_bits(op.inputs[0].shape)[op.attrs["dim"]]
    tiles = [ctx.tile(value) for value in op.inputs]
    if along:
        neutral, register = body.neutral(), body.widest
        many_short_rows = along.stop <= register and tiles[0].bits - along.stop >= FOLDED_ROW_BITS
        if neutral is not None and along.start >= _LONG_ROW_BITS and len(along) > _SLAB_BITS:
            tiles = [_accumulate_slabs(ctx, body, row_major(ctx, tiles[0]), along, neutral)]
        elif neutral is not None and not many_short_rows:
            tiles = [_accumulate(ctx, body, row_major(ctx, tiles[0]), along, neutral)]
        else:
            tiles = list(_pairwise(ctx, body, _first_level(ctx, body, tiles, along), along[:-1]))
    for result, tile in zip(op.results, tiles, strict=True):
        define(ctx, result, tile)


def _accumulate(ctx: Context, body: Body, tile: Tile, along: range, neutral: V) -> Tile:
    """Keep a running value in each lane, then fold the lanes that lie along the axis."""
    rows, register = range(along.stop, tile.bits), body.widest
    across = min(along.stop, vector_bits(ctx, tile, along.stop, widest=4))
    # With many rows, folding them together takes far fewer shuffles than one at a time.
    kept = min(across, max(along.start, register if len(rows) >= FOLDED_ROW_BITS else 0))
    columns, tail = range(across, along.start), tail_of(tile)
    partial = ctx.new_tile(tile.element, kept + len(columns) + len(rows))
    with sweep(ctx, with_lanes(tile.bits, range(across)), [*columns, *rows], [tile]) as outer:
        total = ctx.b.variable(neutral.splat(1 << across), "total")
        serial, lanes = range(max(across, along.start), along.stop), 1 << across
        if tail and along == range(tail.bits):
            count, last = vectors_before(tail, across, 1), Variable(ctx.b, neutral.kind, lanes)
            steps = partial_row(ctx, outer, serial, tile.cost + 1, count)
        else:
            last, steps = None, sweep(ctx, outer, serial, [tile])
        with steps as index:
            ctx.streams.offer(index, [*serial, *columns, *rows], (tile.cost + 1) * lanes)
            total.set(body([total.get()], [tile.vector(index, lanes)])[0])
            if last:
                last.set(tile.vector(index, lanes))
        if last:
            with ctx.b.loop(1 << len(serial), count):
                total.set(body([total.get()], [last.get()])[0])
        value = total.get()
        while value.lanes > 1 << kept:
            # Whole registers first, which needs no shuffle; then neighbours, as a GPU does.
            bit = value.lanes >> 1 if value.lanes > 1 << max(kept, 2) else 1 << kept
            halves = ([n for n in range(value.lanes) if n & bit == side] for side in (0, bit))
            (value,) = body(*([value.shuffle(half)] for half in halves))
        partial.put((*lane_bits(kept), *(outer[n] for n in (*columns, *rows))), value)
    if kept > along.start:
        return _pairwise(ctx, body, [partial], range(along.start, kept))[0]
    return partial


def _accumulate_slabs(ctx: Context, body: Body, tile: Tile, along: range, neutral: V) -> Tile:
    """Down long rows, a few at a time: the CPU's prefetcher cannot follow many."""
    across = vector_bits(ctx, tile, along.start, widest=4)
    lanes, slab = 1 << across, along[: _SLAB_BITS if tile.cost <= CHEAP else 0]
    totals = ctx.new_tile(tile.element, tile.bits - len(along))
    write(ctx, Uniform(neutral, tile.element, totals.bits), totals)
    rest = [n for n in range(across, tile.bits) if n not in slab]
    with sweep(ctx, with_lanes(tile.bits, range(across)), rest, [tile]) as index:
        place = index[: along.start] + index[along.stop :]
        total = totals.vector(place, lanes)
        for row in range(1 << len(slab)):
            here = placed(index, slab, bits_of_value(row, len(slab)))
            (total,) = body([total], [tile.vector(here, lanes)])
            ctx.work += lanes // 8
        totals.put(place, total)
    return totals


def _first_level(ctx: Context, body: Body, tiles: list[Tile], along: range) -> list[Stored]:
    """Combine neighbours into new buffers of half the size."""
    tiles = [
        materialize(ctx, tile) if tile.cost > 2 * CHEAP else row_major(ctx, tile) for tile in tiles
    ]
    bits, across = tiles[0].bits - 1, min(body.widest, tiles[0].bits - 1)
    others = [n for n in range(bits + 1) if n != along.start]
    halves = [ctx.new_tile(tile.element, bits) for tile in tiles]
    with sweep(ctx, with_lanes(bits + 1, others[:across]), others[across:], tiles) as index:
        ctx.streams.offer(index, others[across:], 8 * len(tiles) << across)
        sides = (placed(index, [along.start], [side]) for side in (ZERO, ONE))
        values = body(*([tile.vector(side, 1 << across) for tile in tiles] for side in sides))
        for half, value in zip(halves, values, strict=True):
            half.put(tuple(index[n] for n in others), value)
    return halves


def _pairwise(ctx: Context, body: Body, tiles: list[Stored], along: range) -> list[Stored]:
    """Combine neighbours, in place, until the axis is gone. This keeps the operands' order."""
    if not along:
        return tiles
    b, bits = ctx.b, tiles[0].bits - 1
    across = min(body.widest, bits)

    def halve(tile: Stored, count: int) -> Stored:
        return Stored(tile.pointer, tile.element, tile.strides[:count], tile.buffers)

    if body.widest and tiles[0].bits <= body.widest + 2:  # a few registers hold it all
        values = [tile.vector(lane_bits(tile.bits), 1 << tile.bits) for tile in tiles]
        for _ in along:
            lanes = range(values[0].lanes)
            sides = ([n for n in lanes if n >> along.start & 1 == side] for side in (0, 1))
            values = body(*([value.shuffle(side) for value in values] for side in sides))
        results = [halve(tile, bits + 1 - len(along)) for tile in tiles]
        for result, value in zip(results, values, strict=True):
            result.put(lane_bits(result.bits), value)
        ctx.work += 8 * len(tiles) * len(along)
        return results
    with b.loop(len(along)) as level:
        vectors = (b.i64(1 << bits - across) >> level).intrinsic("smax", 1)
        with b.loop(vectors) as position:
            index = (*lane_bits(across), *bits_of_value(position, bits - across))
            earlier, later = (
                [
                    tile.vector((*index[: along.start], side, *index[along.start :]), 1 << across)
                    for tile in tiles
                ]
                for side in (ZERO, ONE)
            )
            for tile, value in zip(tiles, body(earlier, later), strict=True):
                halve(tile, bits).put(index, value)
    ctx.work += 8 * len(tiles) << bits - across
    return [halve(tile, bits + 1 - len(along)) for tile in tiles]


@lowers("scan")
def _scan(ctx: Context, op: Op) -> None:
    b, body, reverse = ctx.b, Body(ctx, op), op.attrs["reverse"]
    along = axis_bits(op.inputs[0].shape)[op.attrs["dim"]]
    tiles = [row_major(ctx, ctx.tile(value)) for value in op.inputs]
    bits, results = tiles[0].bits, [ctx.home(result) for result in op.results]
    across = min(bits, max(body.widest, min(along.start, body.widest + 2) if body.widest else 0))
    inside, serial = [n for n in along if n < across], [n for n in along if n >= across]
    lanes, axis_mask = 1 << across, sum(1 << n for n in inside)
    others = [n for n in range(across, bits) if n not in serial]
    with sweep(ctx, with_lanes(bits, range(across)), others, [*tiles, *results]) as outer:
        kinds = [register_kind(tile.element) for tile in tiles]
        carries: list[Variable] = [b.variable(b.const(kind, 0, lanes), "carry") for kind in kinds]
        with b.loop(1 << len(serial)) as step:
            position = (1 << len(serial)) - 1 - step if reverse else step
            index = placed(outer, serial, bits_of_value(position, len(serial)))
            ctx.streams.offer(index, [*serial, *others], 4 * (1 + len(inside)) * lanes)
            values = [tile.vector(index, lanes) for tile in tiles]
            for number in inside:
                values = _scan_step(body, values, number, axis_mask, reverse)
            if serial:
                combined = body([carry.get() for carry in carries], values)
                values = [step.eq(0).select(*pair) for pair in zip(values, combined, strict=True)]
            last = [lane & ~axis_mask if reverse else lane | axis_mask for lane in range(lanes)]
            for carry, result, value in zip(carries, results, values, strict=True):
                carry.set(value.shuffle(last))
                result.put(index, value)
        ctx.work += 4 * (1 + len(inside)) << len(serial)
    for name, result in zip(op.results, results, strict=True):
        define(ctx, name, result)


def _scan_step(body: Body, values: list[V], number: int, axis_mask: int, reverse: bool) -> list[V]:
    """In each group of lanes, give the later half the total of the earlier half."""
    lanes, bit = range(values[0].lanes), 1 << number
    lower = axis_mask & bit - 1
    ends = [(lane | bit) & ~lower if reverse else lane & ~bit | lower for lane in lanes]
    is_later = values[0].b.vector("i1", [bool(lane & bit) != reverse for lane in lanes])
    combined = body([value.shuffle(ends) for value in values], values)
    return [is_later.select(*pair) for pair in zip(combined, values, strict=True)]
