"""Chooses which neighbouring blocks of a launch run as one, and which are cut into several.

A GPU's tiles suit neither a CPU's registers nor its prefetchers. No result depends on the choice,
which is only for launches whose views lie inside their arrays: a fault must name its very block.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Hashable

from tilejit.ir.effects import Effects
from tilejit.ir.nodes import Function, Op, Value
from tilejit.launch import Grid, Launch
from tilejit.lowering.abi import FEW_ROWS
from tilejit.lowering.analysis.independence import (
    Independence,
    Missed,
    tensor_behind,
    without_assumptions,
)
from tilejit.lowering.codegen.tiles.index import log2
from tilejit.lowering.facts import Tensors
from tilejit.lowering.passes.resize_blocks import Log2Factors, doubled

AS_WRITTEN = (0, 0, 0)
FEWEST_BYTES = 256 << 10  # less takes microseconds, and is not worth a variant of its own
_LARGEST_STORED, _LARGEST, _LARGEST_IN_PRODUCT = 64 << 10, 128 << 10, 256 << 10  # bytes in a tile
# Time for each element is about 1 + overhead / size, and falls no further past the longest size.
_SIDE_OVERHEAD, _LONGEST_SIDE = 4, 128  # elements of a product's side
_LONGEST_FOLDED_SIDE = 64  # as in attention, whose softmax skips no padded rows
_ROWS = 1024, 16384  # adjacent bytes
_PRODUCT_ROWS, _SKINNY_ROWS = (256, 1024), (1024, 8192)
# A loop that walks along more rows than this is that much slower. If it takes short pieces of
# each, twice the rows are best.
_WALKED_ROWS, _MANY_ROWS_OVERHEAD = 4, 0.4
_SHORT_PIECES = range(64, 256)  # bytes
_IDLE_BLOCKS = 0.1  # threads never finish quite together
_BLOCKS_EACH = 3  # for each thread but the first; with more, no block is cut for their sake
_LEAST_GAIN = 1.03

Option = tuple[int, float]  # log2_factors along one axis, and the overhead that more would save


def may_have_few_rows(launch: Launch) -> bool:
    heights = [buffer.shape[-2] for buffer in launch.buffers if len(buffer.shape) > 1]
    return min(heights, default=0) <= FEW_ROWS


class Widths:
    def __init__(self, function: Function, effects: Effects) -> None:
        ops, self._tensors = list(function.body.walk()), Tensors(function, effects)
        stores = [op for op in ops if op.name == "store_view_tko"]
        self._stored = {op["tile"] for op in stores}
        self._counters = {op.regions[0].args[0] for op in ops if op.name == "for"}
        loads = (op for op in ops if op.name == "load_view_tko")
        rereads = [
            op for op in loads if not effects.written.keys().isdisjoint(effects.origins_of(op))
        ]
        # The parts of a block run in no order, so none may touch what another writes.
        own = set(map(_tile_of, stores)).issuperset(map(_tile_of, rereads))
        self._may_cut, self._stores = own and len(stores) == len(effects.written), stores
        self.independent: dict[int, Independence] = {}
        for number in range(3):
            with contextlib.suppress(Missed):
                found = Independence(function, number)
                if all(op in found.accesses for op in rereads) and not self._clashes(found):
                    self.independent[number] = found
        self._best = functools.lru_cache(maxsize=256)(self._search)

    def _clashes(self, new: Independence) -> bool:
        return any(
            old.axes.items() & new.axes.items() or old.operands.items() & new.operands.items()
            for old in self.independent.values()
        )

    def choose(self, launch: Launch, threads: int, may_cut: bool = True) -> Log2Factors:
        if not self.independent:
            return AS_WRITTEN
        search = functools.partial(self._best, launch.grid, threads, may_have_few_rows(launch))
        best = search(may_cut and self._may_cut)
        if min(best) < 0 and any(self._tensors.may_repeat(op, launch) for op in self._stores):
            best = search(False)
        return best

    def first_axis(self, launch: Launch, log2_factors: Log2Factors) -> int:
        """The axis of the grid to step along first, so that rows are read from end to end."""
        along = [number for number, found in self.independent.items() if _shortest_row(found)]
        if len(along) != 1 or any(found.sides for found in self.independent.values()):
            return 0
        (number,) = along
        has_steps = launch.grid[number] > doubled(1, log2_factors[number])
        return number if has_steps else 0

    def _search(self, grid: Grid, threads: int, skinny: bool, may_cut: bool) -> Log2Factors:
        times = {}
        for choice in itertools.product(
            *(self._options(number, grid, threads, skinny, may_cut) for number in range(3))
        ):
            log2_factors = tuple(count for count, _ in choice)
            sizes = zip(grid, log2_factors, strict=True)
            blocks = math.prod(-doubled(-size, -count) for size, count in sizes)
            turns = -(-blocks // threads) + _IDLE_BLOCKS * (threads > 1)
            times[log2_factors] = turns * 2.0 ** sum(log2_factors) * (1 + sum(c for _, c in choice))
        better = (each for each in times if times[each] < times[AS_WRITTEN] / _LEAST_GAIN)
        fitting = (
            each for each in sorted(better, key=times.__getitem__) if self._fits(each, skinny)
        )
        return next(fitting, AS_WRITTEN)

    def _options(
        self, number: int, grid: Grid, threads: int, skinny: bool, may_cut: bool
    ) -> list[Option]:
        if not (found := self.independent.get(number)):
            return [(0, 0)]
        accesses = found.accesses.items()
        halvings = max(itertools.starmap(self._halvings_for_walk, accesses), default=0)
        multiplies = found.sides or found.divides_batches
        if may_cut and not multiplies and 0 < halvings <= found.most_halvings():
            return [(0, _MANY_ROWS_OVERHEAD), (-halvings, 0)]
        row = _shortest_row(found)
        counts_rows = not (row or found.sides) and len(self.independent) > 1
        if may_cut and (counts_rows or found.divides_batches):
            # A few rows are read in order, and a single matrix can be a long product.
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
        counts = range(-min(wanted, found.most_halvings()) if may_cut else 0, most + 1)
        return [(count, overhead / size * (2.0**-count - 2.0**-most)) for count in counts]

    def _halvings_for_walk(self, op: Op, across: int) -> int:
        """Of the axis `across`, if a loop moves the access along the rows that it numbers."""
        pieces = [
            _row_bytes(op, axis)
            for axis, index in enumerate(op.operands["index"])
            if axis != across and without_assumptions(index) in self._counters
        ]
        if (piece := max(pieces, default=0)) < _SHORT_PIECES.start:
            return 0
        return log2(_tile(op)[across]) - log2(_WALKED_ROWS) - (piece in _SHORT_PIECES)

    def _fits(self, log2_factors: Log2Factors, skinny: bool) -> bool:
        if max(log2_factors) <= 0:
            return True
        sizes: dict[Value, int] = {}
        for number, found in self.independent.items():
            for value in {*found.axes, *self._stored} if log2_factors[number] else ():
                size = sizes.get(value, value.tile.size * value.element.bytes)
                sizes[value] = doubled(size, log2_factors[number])
        if any(found.sides for found in self.independent.values()):
            # A few rows read B in place.
            return max(sizes.values(), default=0) <= _LARGEST_IN_PRODUCT << skinny
        return all(
            size <= (_LARGEST_STORED if value in self._stored else _LARGEST)
            for value, size in sizes.items()
        )


def _tile_of(access: Op) -> Hashable:
    """The same for the load and the store of an update in place."""
    tensor, view = tensor_behind(access["view"]), access["view"].view
    index = tuple(map(without_assumptions, access.operands["index"]))
    return tuple(tensor.inputs) if tensor else access, view.tensor, view.tile, view.dim_map, index


def _shortest_row(found: Independence) -> int:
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
