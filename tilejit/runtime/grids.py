"""Finds the box of tiles that a launch's jobs cover, by working out every job's coordinates."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tilejit.interp.integers import RULES
from tilejit.interp.numbers import Array, index, wrap
from tilejit.ir import types as t
from tilejit.ir.nodes import Function, Op
from tilejit.launch import Grid
from tilejit.lowering.formulas import SHAPE_QUERIES
from tilejit.lowering.regridding import Regridding
from tilejit.lowering.separation import tensor_behind

_MOST_JOBS = 1 << 19  # more would hold up the first launch
_FAR = 1 << 40  # a loop with larger bounds runs as written


class Grids:
    def __init__(self, function: Function, found: Regridding) -> None:
        self._found, self._formulas = found, found.formulas.list
        self.views, self.undoes_a_loop = found.views, found.loop is not None
        places = {value: number for number, value in enumerate(function.body.args)}
        needed = found.formulas.behind(found.coordinates)
        # The formula of each parameter that matters, and its place among a launch's values.
        self._parameters = {
            number: places[value]
            for number in needed
            if (value := self._formulas[number].value) in places
        }
        self._box = functools.lru_cache(maxsize=256)(self._search)

    def covered(self, words: Sequence[int]) -> Grid | None:
        """The grid of the rewritten kernel, from the launch's own and its values."""
        return self._box(*words[:3], *[words[3 + place] for place in self._parameters.values()])

    def _search(self, *words: int) -> Grid | None:
        grid = [int(side) for side in words[:3]]
        if min(grid) <= 0 or math.prod(grid) > _MOST_JOBS:
            return None
        known = {
            number: wrap(np.array([word], np.uint64), self._formulas[number].value.element)
            for number, word in zip(self._parameters, words[3:], strict=True)
        }
        ids = np.indices(grid, np.uint32).reshape(3, -1)
        if loop := self._found.loop:
            counter = self._found.formulas.numbers[loop.regions[0].args[0]]
            trips = _trips(*self._evaluate(self._formulas[counter].inputs, grid, ids, known))
            if not trips:
                return None
            ids, known[counter] = ids[:, trips[0]], wrap(trips[1], loop["step"].element)
        return _box_of(self._evaluate(self._found.coordinates, grid, ids, known))

    def _evaluate(
        self, wanted: Sequence[int], grid: Sequence[int], ids: Array, given: dict[int, Array]
    ) -> list[Array]:
        """For each job, as signed integers."""
        known = dict(given)
        for number in self._found.formulas.behind(wanted):
            value, inputs, *_ = self._formulas[number]
            if number not in known and (op := value.op):
                position, operands = op.results.index(value), [known[each] for each in inputs]
                known[number] = wrap(_result(op, position, operands, grid, ids), value.element)
        numbers = (index(known[each], self._formulas[each].value.element) for each in wanted)
        return [np.broadcast_to(each, ids.shape[1]) for each in numbers]


def _result(op: Op, position: int, operands: list[Array], grid: Sequence[int], ids: Array) -> Array:
    if op.name == "get_tile_block_id":
        return ids[position]
    if op.name == "get_num_tile_blocks":
        return np.array([grid[position]])
    if op.name == "constant":
        return np.array(op.attrs["value"].bits, np.uint64)
    if op.name in SHAPE_QUERIES:
        return _size(op, position, operands)
    with np.errstate(all="ignore"):
        return RULES[op.name](op, *operands)


def _size(query: Op, axis: int, given: list[Array]) -> Array:
    tensor, type, step = tensor_behind(query["src"]), query["src"].type, 1
    if isinstance(type, t.TileView):
        axis, step, type = type.dim_map[axis], type.steps[axis], type.tensor
    assert tensor and isinstance(type, t.TensorView)
    if (fixed := type.shape[axis]) is not None:
        return np.array([-(-fixed // step)])
    size = index(given[type.shape[:axis].count(None)], tensor["dynamicShape"].element)
    return -(-np.maximum(size, 0) // step)


def _trips(lower: Array, upper: Array, step: Array) -> tuple[Array, Array] | None:
    """The block and the counter of each."""
    bounds = np.array([lower, upper, step])
    if step.min() <= 0 or bounds.min() < -_FAR or bounds.max() > _FAR:
        return None
    counts = np.maximum(-((lower - upper) // step), 0)
    if not 0 < counts.sum() <= _MOST_JOBS:
        return None
    blocks = np.repeat(np.arange(len(counts)), counts)
    turns = np.arange(len(blocks)) - (counts.cumsum() - counts)[blocks]
    return blocks, lower[blocks] + turns * step[blocks]


def _box_of(coordinates: list[Array]) -> Grid | None:
    """Its sides, if it starts at the origin and these are all its points, once each."""
    sides = [int(each.max()) + 1 for each in coordinates]
    if min(each.min() for each in coordinates) < 0 or math.prod(sides) != len(coordinates[0]):
        return None
    if not np.bincount(np.ravel_multi_index(coordinates, sides), minlength=math.prod(sides)).all():
        return None
    x, y, z, *_ = *sides, 1, 1
    return x, y, z
