"""Reduces tiles in buffers by combining neighbours, which any body allows."""

from __future__ import annotations

from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.reduce.combiners import Combiner
from tilejit.lowering.codegen.tiles.index import ONE, ZERO, bits_of_value, lane_bits
from tilejit.lowering.codegen.tiles.stored import Stored
from tilejit.lowering.llvmir.values import V


def reduce_tree(ctx: Context, body: Combiner, tiles: list[Stored], along: range) -> list[Stored]:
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
    if along.start == 0 and len(along) <= body.widest <= tiles[0].bits - len(along):
        results = [halve(tile, bits + 1 - len(along)) for tile in tiles]
        _fold_short_rows(ctx, body, tiles, results)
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


def _fold_short_rows(
    ctx: Context, body: Combiner, tiles: list[Stored], results: list[Stored]
) -> None:
    """A register's worth of rows at a time, by the shuffles that take one instruction each."""
    register, levels = body.widest, tiles[0].bits - results[0].bits
    across, outer = lane_bits(register), results[0].bits - register

    def combined(first: list[V], second: list[V], halves: list[list[int]]) -> list[V]:
        pairs = list(zip(first, second, strict=True))
        return body(*([x.shuffle(half, y) for x, y in pairs] for half in halves))

    with ctx.b.loop(1 << outer) as position:
        high, labels = bits_of_value(position, outer), list(range(register))
        places = ((*across, *bits_of_value(n, levels), *high) for n in range(1 << levels))
        vectors = [[tile.vector(place, 1 << register) for tile in tiles] for place in places]
        for bit in range(levels):
            old = [*labels, register + bit]
            new = [register + bit if label == bit else label for label in labels]
            labels = [*new[1::-1], *new[2:]] if labels[0] == bit else new
            halves = [_picks(old, labels, side) for side in (0, 1)]
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [combined(first, second, halves) for first, second in pairs]
        for result, value in zip(results, vectors[0], strict=True):
            result.put((*across, *high), value.shuffle(_picks(labels, sorted(labels))))
    ctx.work += 4 * len(tiles) << outer + levels


def _picks(old: list[int], new: list[int], side: int = 0) -> list[int]:
    """Labels name the bits of the tile's index that a lane's bits are. One that goes is `side`."""
    return [
        sum((lane >> new.index(bit) & 1 if bit in new else side) << n for n, bit in enumerate(old))
        for lane in range(1 << len(new))
    ]
