"""Loop nests over tiles, and the choice of which tiles get a buffer."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from tilejit.ir.nodes import Value
from tilejit.ir.shapes import log2
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.core.splitting import count_along
from tilejit.lowering.codegen.tiles.index import (
    LANE,
    NOTHING,
    ZERO,
    Index,
    Linear,
    lane_bits,
    lane_strides,
    placed,
    runs,
    variants,
)
from tilejit.lowering.codegen.tiles.lazy import Strided, Tile, Uniform, is_computed
from tilejit.lowering.codegen.tiles.padding import tail_of, vectors_before
from tilejit.lowering.codegen.tiles.stored import Stored, Tail
from tilejit.lowering.llvmir.builder import Variable
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import register_kind
from tilejit.lowering.schedule.cost import (
    CHEAP,
    is_too_large_to_fuse,
    is_worth_a_buffer,
    vector_bits,
)

_HALF_VECTOR = 32  # bytes


def with_lanes(bits: int, positions: Sequence[int]) -> Index:
    return placed((ZERO,) * bits, positions, lane_bits(len(positions)))


def leaf_strides(tile: Tile) -> Iterator[tuple[Strided, list[Linear]]]:
    """Each leaf that has strides, and what each bit of `tile` adds to it."""
    for leaf, index in tile.leaves(lane_bits(tile.bits)):
        if isinstance(leaf, Strided):
            yield leaf, lane_strides(index, leaf.strides, tile.bits)


@contextlib.contextmanager
def loop_nest(
    ctx: Context,
    index: Index,
    positions: Sequence[int],
    tiles: Sequence[Tile],
    jam: Sequence[int] = (),
) -> Iterator[Index]:
    """Loop over the bits at `positions`, the first innermost, in as few loops as `tiles` allow."""
    strides = [each for tile in tiles for _, each in leaf_strides(tile)]
    before = ctx.work
    ctx.highest_cost = max([ctx.highest_cost, *(tile.cost for tile in tiles)])
    with contextlib.ExitStack() as loops:
        loops.enter_context(ctx.b.scope())
        for group in reversed(runs(positions, *strides)):
            index = loops.enter_context(
                count_along(ctx.b, index, group, tiles, 1 << len(group), 0, jam)
            )
        yield index
    vectors = max(1, (1 << sum(bit.source is LANE for bit in index)) // ctx.b.machine.lanes)
    ctx.work = before + (ctx.work - before + vectors * sum(t.cost for t in tiles) << len(positions))


def transposed_bits(ctx: Context, tile: Tile, across: Sequence[int]) -> list[int]:
    """The bits that are adjacent in a leaf that lanes on `across` would read with a stride."""
    for leaf, strides in leaf_strides(tile):
        if isinstance(leaf, Stored):
            adjacent = Stored(leaf.pointer, leaf.element, strides, ()).contiguous_bits()
            moving = sum(strides[position] != NOTHING for position in across)
            wanted = [position for position in adjacent[: len(across)] if position not in across]
            if len(wanted) >= 2 and moving >= 2 and adjacent[0] not in across:
                return wanted
    return []


def is_transposed(ctx: Context, tile: Tile) -> bool:
    return bool(transposed_bits(ctx, tile, range(min(tile.bits, log2(ctx.b.machine.lanes)))))


def write(
    ctx: Context,
    tile: Tile,
    destination: Stored,
    wanted: Tail | None = None,
    widest: int = 2,
    also: Sequence[tuple[Tile, Stored]] = (),
) -> Tail | None:
    """Evaluate `tile` into memory, with lanes along the destination's adjacent bits.

    With `wanted`, the tail of each row may be left unwritten. Returns the tile's tail, if known.
    The same loop writes those in `also`, each vector only once it has all their values.
    """
    pairs, adjacent = [(tile, destination), *also], destination.contiguous_bits()
    everything, work = [each for pair in pairs for each in pair], sum(x.cost + 1 for x, _ in pairs)

    def put(here: Index, lanes: int) -> None:
        for (_, memory), value in zip(
            pairs, [x.vector(here, lanes) for x, _ in pairs], strict=True
        ):
            memory.put(here, value)

    order = adjacent + [
        n for n in range(tile.bits) if destination.depends >> n & 1 and n not in adjacent
    ]
    across = order[: log2(ctx.b.machine.lanes)]
    jam = [
        position
        for position in transposed_bits(ctx, tile, across)
        if position in order and not also
    ]
    if jam and tile.cost > 3 * CHEAP and order != sorted(order):
        tile = materialize(ctx, tile)  # too big to unroll, so transpose a copy
        jam = transposed_bits(ctx, tile, across)
    if not jam or tile.cost > 3 * CHEAP:
        jam, across = [], order[: vector_bits(ctx.b.machine, tile, len(adjacent), widest)]
    rest = [position for position in order if position not in across and position not in jam]
    start, lanes, tail = (
        with_lanes(tile.bits, across),
        1 << len(across),
        wanted or (None if also else tail_of(tile)),
    )
    work *= lanes << len(jam)
    if tail and not jam and order[: tail.bits] == list(range(tail.bits)):
        b, row = ctx.b, order[len(across) : tail.bits]
        count = vectors_before(tail, len(across), not wanted)
        if wanted and tile.cost <= CHEAP and b.machine.tuning.halves_vectors:
            half = log2(_HALF_VECTOR // min(4, tile.element.bytes))
            across, jam = across[:half], across[half:]
            start, lanes = with_lanes(tile.bits, across), 1 << len(across)
        last = Variable(b, register_kind(tile.element), lanes)
        with loop_nest(ctx, start, order[tail.bits :], everything) as outer:
            with partial_row(ctx, outer, row, everything, count, 0, jam) as index:
                ctx.prefetcher.offer(index, rest, work)
                for here in variants(index, jam):
                    last.set(tile.vector(here, lanes))
                    put(here, lanes)
            if not wanted:
                with partial_row(ctx, outer, row, [], 1 << len(row), count) as index:
                    destination.put(index, last.get())
        return tail
    with loop_nest(ctx, start, rest, everything, jam) as index:
        ctx.prefetcher.offer(index, rest, work)
        for here in variants(index, jam):
            put(here, lanes)
            ctx.work += bool(jam) * 4
    return None


@contextlib.contextmanager
def partial_row(
    ctx: Context,
    index: Index,
    positions: Sequence[int],
    tiles: Sequence[Tile],
    stop: V | int,
    start: V | int = 0,
    jam: Sequence[int] = (),
) -> Iterator[Index]:
    """Loop over some of the values of the bits at `positions`."""
    with count_along(ctx.b, index, positions, tiles, stop, start, jam) as here:
        yield here
    elements = 1 << sum(bit.source is LANE for bit in index) + len(jam)
    vectors = max(1, elements // ctx.b.machine.lanes)
    ctx.work += vectors * sum(tile.cost for tile in tiles) << len(positions)


def compact_buffer(ctx: Context, tile: Tile) -> Stored:
    """A buffer with no room for the bits that the tile does not depend on."""
    strides, size = [], tile.element.bytes
    for position in range(tile.bits):
        matters = tile.depends >> position & 1
        strides.append(Linear.of(size * matters))
        size <<= matters
    buffer = ctx.arena.allocate(size)
    return Stored(buffer.pointer, tile.element, strides, [buffer])


def materialize(ctx: Context, tile: Tile, destination: Stored | None = None) -> Stored:
    if destination is None:  # only a new buffer is sure to keep what is written here
        destination = compact_buffer(ctx, tile)
        destination.tail = write(ctx, tile, destination)
    else:
        write(ctx, tile, destination)
    return destination


def in_dense_buffer(ctx: Context, tile: Tile) -> Stored:
    if isinstance(tile, Stored) and tile.is_dense:
        return tile
    return materialize(ctx, tile, ctx.new_tile(tile.element, tile.bits))


def row_major(ctx: Context, tile: Tile) -> Tile:
    """The tile, transposed into a buffer first if its memory runs the other way."""
    return materialize(ctx, tile) if not ctx.is_lazy and is_transposed(ctx, tile) else tile


def define(ctx: Context, value: Value, tile: Tile) -> None:
    """Bind a value to a lazy tile, or to a buffer where that is the better choice."""
    repeats, home = tile.depends != (1 << tile.bits) - 1, ctx.destinations.get(value)
    if not tile.depends:
        tile = Uniform(tile.first(), tile.element, tile.bits)
    elif not ctx.is_lazy and (
        is_too_large_to_fuse(tile, value in ctx.uses.addresses)
        or (is_computed(tile) and is_worth_a_buffer(ctx.uses, value, tile, repeats, bool(home)))
    ):
        tile = materialize(ctx, tile, home)
    ctx.values[value] = tile
