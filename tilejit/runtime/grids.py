"""Finds the box of tiles that a launch's jobs cover, by working out every job's coordinates."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tilejit.interp.numbers import Array, wrap
from tilejit.ir.nodes import Function
from tilejit.launch import Grid
from tilejit.lowering.regridding import Regridding
from tilejit.runtime.scalars import Scalars

_MOST_JOBS = 1 << 19  # more would hold up the first launch
_FAR = 1 << 40  # a loop with larger bounds runs as written


class Grids:
    def __init__(self, function: Function, found: Regridding) -> None:
        self._found, self._formulas = found, found.formulas.list
        self.views, self.undoes_a_loop = found.views, found.loop is not None
        self._scalars = Scalars(function, found.formulas, found.coordinates)
        self._box = functools.lru_cache(maxsize=256)(self._search)

    def covered(self, words: Sequence[int]) -> Grid | None:
        """The grid of the rewritten kernel, from the launch's own and its values."""
        return self._box(*words[:3], *[words[3 + place] for place in self._scalars.places])

    def _search(self, *words: int) -> Grid | None:
        grid = [int(side) for side in words[:3]]
        if min(grid) <= 0 or math.prod(grid) > _MOST_JOBS:
            return None
        known, evaluate = self._scalars.given(words[3:]), self._scalars.evaluate
        ids = np.indices(grid, np.uint32).reshape(3, -1)
        if loop := self._found.loop:
            counter = self._found.formulas.numbers[loop.regions[0].args[0]]
            trips = _trips(*evaluate(self._formulas[counter].inputs, grid, ids, known))
            if not trips:
                return None
            ids, known[counter] = ids[:, trips[0]], wrap(trips[1], loop["step"].element)
        return _box_of(evaluate(self._found.coordinates, grid, ids, known))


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
