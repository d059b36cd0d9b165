"""Chooses how many neighbouring blocks of a launch run as one, with wider tiles.

A GPU's small tiles fill neither a CPU's registers nor its prefetchers. No result depends on it.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from typing import NamedTuple

from tilejit.ir import types as t
from tilejit.ir.effects import Effects
from tilejit.ir.nodes import Function, Op, Value
from tilejit.launch import Grid, Launch
from tilejit.lowering.separation import Inseparable, Separation, without_assumptions
from tilejit.lowering.widening import Factors

AS_WRITTEN = (1, 1, 1)
FEWEST_BYTES = 256 << 10  # less takes microseconds, and is not worth a variant of its own
_LARGEST_STORED, _LARGEST, _LARGEST_IN_PRODUCT = 64 << 10, 128 << 10, 256 << 10  # bytes in a tile
# Time for each element is about 1 + overhead / size, and falls no further past the longest size.
_SIDE_OVERHEAD, _LONGEST_SIDE = 4, 128  # elements of a product's side
_ROW_OVERHEAD, _LONGEST_ROW = 256, 4096  # adjacent bytes
_LONG_ENOUGH = 1024
_IDLE_BLOCKS = 0.1  # threads never finish quite together
_LEAST_GAIN = 1.03


class _Axis(NamedTuple):
    separation: Separation
    side: int  # the shortest of a product that it divides, or 0
    row: int  # the fewest adjacent bytes of an access that it divides, or 0


class Widths:
    def __init__(self, function: Function, effects: Effects) -> None:
        self._parameters, self._pointers = function.body.args, effects.pointer_parameters
        ops = list(function.body.walk())
        self._tensors = [op for op in ops if op.name == "make_tensor_view"]
        self._stored = {op["tile"] for op in ops if op.name == "store_view_tko"}
        self._axes: dict[int, _Axis] = {}
        rereads = [
            op
            for op in ops
            if op.name == "load_view_tko" and effects.origins_of(op) & effects.written.keys()
        ]
        for number in range(3):
            with contextlib.suppress(Inseparable):
                found = Separation(function, number)
                if all(op in found.accesses for op in rereads) and not self._clashes(found):
                    rows = [_row_bytes(op, axis) for op, axis in found.accesses.items()]
                    shortest = min(found.sides, default=0), min(filter(None, rows), default=0)
                    self._axes[number] = _Axis(found, *shortest)
        self._best = functools.lru_cache(maxsize=256)(self._search)

    def _clashes(self, new: Separation) -> bool:
        return any(
            old.axes.items() & new.axes.items() or old.operands.items() & new.operands.items()
            for old, _, _ in self._axes.values()
        )

    def choose(self, launch: Launch, threads: int) -> Factors:
        factors = self._best(launch.grid, threads) if self._axes else AS_WRITTEN
        # A fault must name the very block that made it.
        safe = factors != AS_WRITTEN and all(self._lies_inside(op, launch) for op in self._tensors)
        return factors if safe else AS_WRITTEN

    def _search(self, grid: Grid, threads: int) -> Factors:
        options = [self._options(number, grid) for number in range(3)]
        times = {}
        for choice in itertools.product(*options):
            factors = tuple(factor for factor, _ in choice)
            blocks = math.prod(
                -(-size // factor) for size, factor in zip(grid, factors, strict=True)
            )
            turns = -(-blocks // threads) + _IDLE_BLOCKS * (threads > 1)
            times[factors] = turns * math.prod(factors) * (1 + sum(cost for _, cost in choice))
        enough = times[AS_WRITTEN] / _LEAST_GAIN
        ranked = (
            factors for factors in sorted(times, key=times.__getitem__) if times[factors] < enough
        )
        return next(filter(self._fits, ranked), AS_WRITTEN)

    def _options(self, number: int, grid: Grid) -> list[tuple[int, float]]:
        """Each factor for one axis of the grid, with the overhead that it leaves."""
        if number not in self._axes:
            return [(1, 0.0)]
        separation, side, row = self._axes[number]
        # A product that other blocks share reads packed tiles, so its rows do not matter.
        if side and (not row or math.prod(grid) > grid[number]):
            size, overhead, longest = side, _SIDE_OVERHEAD, _LONGEST_SIDE
        elif all(
            op["view"].view.tile_type.size == op["view"].view.tile[axis]
            for op, axis in separation.accesses.items()
        ):
            # Single rows follow one another in memory as it is.
            size, overhead, longest = row or _LONG_ENOUGH, _ROW_OVERHEAD, _LONG_ENOUGH
        else:
            size, overhead, longest = row or _LONGEST_ROW, _ROW_OVERHEAD, _LONGEST_ROW
        factors = (1 << n for n in range(max(1, longest // size).bit_length()))
        return [(factor, overhead / (size * factor)) for factor in factors]

    def _fits(self, factors: Factors) -> bool:
        sizes: dict[Value, int] = {}
        for number, (separation, _, _) in self._axes.items():
            for value in {*separation.axes, *self._stored} if factors[number] > 1 else ():
                size = sizes.get(value, value.tile.size * value.element.bytes)
                sizes[value] = size * factors[number]
        if any(axis.side for axis in self._axes.values()):
            return max(sizes.values(), default=0) <= _LARGEST_IN_PRODUCT
        return all(
            size <= (_LARGEST_STORED if value in self._stored else _LARGEST)
            for value, size in sizes.items()
        )

    def _lies_inside(self, op: Op, launch: Launch) -> bool:
        type, base = op.result.type, without_assumptions(op["base"])
        given = [self._number(without_assumptions(value), launch) for value in op.inputs[1:]]
        if base not in self._pointers or None in given:
            return False
        assert isinstance(type, t.TensorView)
        buffer, numbers = launch.buffers[self._pointers.index(base)], iter(given)
        shape, strides = (
            [next(numbers) or 0 if size is None else size for size in sizes]
            for sizes in (type.shape, type.strides)
        )
        size = type.element.bytes
        view = buffer._replace(
            shape=tuple(shape), strides=tuple(n * size for n in strides), itemsize=size
        )
        (low, high), (start, end) = view.span, buffer.span
        return min(shape, default=1) > 0 and start <= low and high <= end

    def _number(self, value: Value, launch: Launch) -> int | None:
        if value in self._parameters:
            return t.to_signed(launch.values[self._parameters.index(value)], value.element.bits)
        if value.op and value.op.name == "constant":
            return t.to_signed(value.op.attrs["value"].bits[0], value.element.bits)
        return None


def _row_bytes(op: Op, axis: int) -> int:
    """How many adjacent bytes the access has along this axis of its tile; 0 if they lie apart."""
    view = op["view"].view
    along, strides = view.dim_map[axis], view.tensor.strides
    adjacent = strides[along] == 1 or (1 not in strides and along == len(strides) - 1)
    return view.tile[axis] * view.tensor.element.bytes * adjacent
