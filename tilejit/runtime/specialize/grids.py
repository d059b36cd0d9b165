"""Finds the box of tiles that a launch's jobs cover, by working out every job's coordinates."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tilejit.interp.numbers import Array
from tilejit.ir.nodes import Function
from tilejit.launch import Grid
from tilejit.lowering.passes.normalize_grid import Regridding
from tilejit.runtime.specialize.evaluate import Evaluator


class Grids:
    def __init__(self, function: Function, found: Regridding) -> None:
        self._coordinates = found.coordinates
        self.views, self.undoes_a_loop = found.views, found.loop is not None
        self._scalars = Evaluator(function, found.scalars, found.coordinates)
        self._box = functools.lru_cache(maxsize=256)(self._search)

    def covered(self, words: Sequence[int]) -> Grid | None:
        """The grid of the rewritten kernel, from the launch's own and its values."""
        return self._box(*words[:3], *[words[3 + place] for place in self._scalars.places])

    def _search(self, *words: int) -> Grid | None:
        grid = [int(side) for side in words[:3]]
        given = self._scalars.given(words[3:])
        coordinates = self._scalars.in_every_trip(self._coordinates, grid, grid, given)
        return _box_of(coordinates) if coordinates else None


def _box_of(coordinates: list[Array]) -> Grid | None:
    """Its sides, if it starts at the origin and these are all its points, once each."""
    sides = [int(each.max()) + 1 for each in coordinates]
    if min(each.min() for each in coordinates) < 0 or math.prod(sides) != len(coordinates[0]):
        return None
    if not np.bincount(np.ravel_multi_index(coordinates, sides), minlength=math.prod(sides)).all():
        return None
    x, y, z, *_ = *sides, 1, 1
    return x, y, z
