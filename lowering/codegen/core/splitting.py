"""Index-set splitting: loops along split rows run from cut to cut, so no trip chooses a side."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from tilejit.ir.shapes import log2
from tilejit.lowering.codegen.tiles.index import (
    Bit,
    Index,
    bits_of_value,
    lane_bits,
    placed,
    variants,
)
from tilejit.lowering.codegen.tiles.lazy import Tile
from tilejit.lowering.codegen.tiles.stored import CUT_BITS, SplitRows
from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V


def _split_along(
    index: Index, positions: Sequence[int], tiles: Sequence[Tile]
) -> Iterator[tuple[SplitRows, Index]]:
    """The leaves in which these bits, and no others, count the trips along a row."""
    marks = tuple(Bit("counter", number) for number in range(len(positions)))
    for tile in tiles:
        for leaf, at in tile.leaves(placed(index, positions, marks)):
            if (
                isinstance(leaf, SplitRows)
                and 0 <= (trip := leaf.row_bits - len(marks)) <= CUT_BITS
            ):
                lanes = sum(bit.source is not None for bit in at[:trip])  # the rest are jammed
                is_run = at[:lanes] == lane_bits(lanes) and at[trip : leaf.row_bits] == marks
                if is_run and set(marks).isdisjoint(at[leaf.row_bits :]):
                    yield leaf, at


@contextlib.contextmanager
def count_along(
    b: Builder, index: Index, positions: Sequence[int], tiles: Sequence[Tile],
    stop: V | int, start: V | int = 0, jam: Sequence[int] = (),
) -> Iterator[Index]:  # fmt: skip
    """One loop over the bits at `positions`. Its body takes each value of those at `jam`."""
    width, places = len(positions), variants(index, jam) if positions else []
    rows = [row for place in places for row in _split_along(place, positions, tiles)]
    if not rows:
        with b.loop(stop, start) as counter:
            yield placed(index, positions, bits_of_value(counter, width))
        return
    position = b.variable(b.i64(start), "segment")
    with b.forever() as done:
        first, end, sides = position.get(), b.i64(stop), {}
        for leaf, at in rows:
            cut = leaf.cut >> leaf.row_bits - width + log2(leaf.element.bytes)
            if leaf not in sides:
                sides[leaf] = first < cut
                end = sides[leaf].select(end.intrinsic("smin", cut), end)
            leaf.prepare(at, sides[leaf])
        with b.loop(end, first) as counter:
            for leaf, side in sides.items():
                leaf.settle(bits_of_value(counter, width), side)
            yield placed(index, positions, bits_of_value(counter, width))
        position.set(end)
        b.jump_if(end >= stop, done)
