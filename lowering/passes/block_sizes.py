"""The cost model of resize-blocks. No result depends on what it chooses."""

from __future__ import annotations

import itertools
import math

from tilejit.ir.match import without_assumptions
from tilejit.ir.nodes import Op, Value
from tilejit.ir.shapes import doubled, log2
from tilejit.launch import Grid
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.analysis.independence import Independence
from tilejit.lowering.target.machine import Caches

# For each axis of the grid: 2^n blocks become one; or, if n is negative, one becomes 2^-n.
Log2Factors = tuple[int, ...]
AS_WRITTEN = (0, 0, 0)
# Time for each element is about 1 + overhead / size, and falls no further past the longest size.
_SIDE_OVERHEAD, _LONGEST_SIDE = 4, 128  # elements of a product's side
_LONGEST_FOLDED_SIDE = 64  # as in attention, whose softmax skips no padded rows
_ROWS = 1024, 16384  # adjacent bytes
_PRODUCT_ROWS, _SKINNY_ROWS = (256, 1024), (1024, 8192)
# A loop that moves along more rows than this is that much slower. If it takes short pieces of
# each, twice the rows are best.
_STREAMED_ROWS, _MANY_ROWS_OVERHEAD = 4, 0.4
_SHORT_PIECES = range(64, 256)  # bytes
_IDLE_BLOCKS = 0.1  # threads never finish quite together
_BLOCKS_EACH = 3  # for each thread but the first; with more, no block is split for their sake
_LEAST_GAIN = 1.03

Option = tuple[int, float]  # doublings along one axis, and the overhead that more would save


class BlockSizes:
    def __init__(self, kernel: Analyzed, independent: dict[int, Independence]) -> None:
        self.independent = independent
        self._stored = {op["tile"] for op in kernel.named("store_view_tko")}
        self._counters = {loop.regions[0].args[0] for loop in kernel.for_loops}

    def best(
        self, grid: Grid, threads: int, skinny: bool, caches: Caches, may_split: bool
    ) -> Log2Factors:
        times = {}
        for choice in itertools.product(
            *(self._options(number, grid, threads, skinny, may_split) for number in range(3))
        ):
            log2_factors = tuple(count for count, _ in choice)
            sizes = zip(grid, log2_factors, strict=True)
            blocks = math.prod(-doubled(-size, -count) for size, count in sizes)
            turns = -(-blocks // threads) + _IDLE_BLOCKS * (threads > 1)
            times[log2_factors] = turns * 2.0 ** sum(log2_factors) * (1 + sum(c for _, c in choice))
        better = (each for each in times if times[each] < times[AS_WRITTEN] / _LEAST_GAIN)
        fitting = (
            each
            for each in sorted(better, key=times.__getitem__)
            if self._fits(each, skinny, caches.l2)
        )
        return next(fitting, AS_WRITTEN)

    def _options(
        self, number: int, grid: Grid, threads: int, skinny: bool, may_split: bool
    ) -> list[Option]:
        if not (found := self.independent.get(number)):
            return [(0, 0)]
        accesses = found.accesses.items()
        halvings = max(itertools.starmap(self._halvings_for_loop, accesses), default=0)
        multiplies = found.sides or found.divides_batches
        if may_split and not multiplies and 0 < halvings <= found.most_halvings():
            return [(0, _MANY_ROWS_OVERHEAD), (-halvings, 0)]
        row = shortest_row(found)
        counts_rows = not (row or found.sides) and len(self.independent) > 1
        if may_split and (counts_rows or found.divides_batches):
            # A few rows are read in order, and a single matrix can be a K loop.
            halvings = found.most_halvings()
            return [(0, _MANY_ROWS_OVERHEAD * (halvings > 0)), (-halvings, 0)]
        # A product that other blocks share reads packed tiles, so its rows do not matter.
        if found.sides and (not row or found.folds_rows or math.prod(grid) > grid[number]):
            size, overhead = min(found.sides), _SIDE_OVERHEAD
            longest = _LONGEST_FOLDED_SIDE if found.folds_rows else _LONGEST_SIDE
        else:
            loads = (each for each in accesses if each[0].name == "load_view_tko")
            along_b = any(itertools.starmap(_row_bytes, loads))  # not if B is transposed
            product_rows = _SKINNY_ROWS if skinny and along_b else _PRODUCT_ROWS
            overhead, longest = product_rows if found.sides else _ROWS
            size = longest if found.folds_rows else row or longest
        most = log2(max(1, longest // size)) if found.may_widen else 0
        most = min(most, (grid[number] - 1).bit_length())
        # With too few blocks for the threads, some would idle.
        wanted = (_BLOCKS_EACH * (threads - 1) // math.prod(grid)).bit_length()
        counts = range(-min(wanted, found.most_halvings()) if may_split else 0, most + 1)
        return [(count, overhead / size * (2.0**-count - 2.0**-most)) for count in counts]

    def _halvings_for_loop(self, op: Op, across: int) -> int:
        """Of the axis `across`, if a loop moves the access along the rows that it numbers."""
        pieces = [
            _row_bytes(op, axis)
            for axis, index in enumerate(op.operands["index"])
            if axis != across and without_assumptions(index) in self._counters
        ]
        if (piece := max(pieces, default=0)) < _SHORT_PIECES.start:
            return 0
        return log2(_tile(op)[across]) - log2(_STREAMED_ROWS) - (piece in _SHORT_PIECES)

    def _fits(self, log2_factors: Log2Factors, skinny: bool, l2: int) -> bool:
        if max(log2_factors) <= 0:
            return True
        sizes: dict[Value, int] = {}
        for number, found in self.independent.items():
            for value in {*found.axes, *self._stored} if log2_factors[number] else ():
                size = sizes.get(value, value.tile.size * value.element.bytes)
                sizes[value] = doubled(size, log2_factors[number])
        if any(found.sides for found in self.independent.values()):
            # A few rows read B in place.
            return max(sizes.values(), default=0) <= l2 // 2 << skinny
        return all(
            size <= l2 // (8 if value in self._stored else 4) for value, size in sizes.items()
        )


def shortest_row(found: Independence) -> int:
    """The fewest adjacent bytes along this axis, among the accesses that have some."""
    return min(filter(None, itertools.starmap(_row_bytes, found.accesses.items())), default=0)


def _tile(access: Op) -> tuple[int, ...]:
    return access["view"].view.tile


def _row_bytes(op: Op, axis: int) -> int:
    """How many adjacent bytes the access has along this axis of its tile; 0 if they lie apart."""
    view = op["view"].view
    along, strides = view.dim_map[axis], view.tensor.strides
    adjacent = strides[along] == 1 or (1 not in strides and along == len(strides) - 1)
    return view.tile[axis] * view.tensor.element.bytes * adjacent
