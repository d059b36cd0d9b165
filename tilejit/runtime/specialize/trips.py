"""Finds the loops that a launch runs exactly once."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tilejit.ir.nodes import Function
from tilejit.lowering.analysis.scalars import Scalars
from tilejit.lowering.passes.inline_single_trip import counted_loops
from tilejit.runtime.specialize.evaluate import Evaluator


class Trips:
    def __init__(self, function: Function) -> None:
        scalars = Scalars(function)
        self._loops = counted_loops(function, scalars)
        self._bounds = [scalars.numbers[bound] for op in self._loops for bound in op.inputs[:3]]
        self._scalars = Evaluator(function, scalars, self._bounds)
        self._single = functools.lru_cache(maxsize=256)(self._search)

    def single(self, words: Sequence[int]) -> tuple[int, ...]:
        """Their serial numbers, from a launch's grid and values."""
        return self._single(*[words[3 + place] for place in self._scalars.places])

    def _search(self, *values: int) -> tuple[int, ...]:
        given, block = self._scalars.given(values), np.zeros((3, 1), np.uint32)
        bounds = [int(each[0]) for each in self._scalars.evaluate(self._bounds, (), block, given)]
        ranges = zip(self._loops, bounds[::3], bounds[1::3], bounds[2::3], strict=True)
        return tuple(op.serial for op, lower, upper, step in ranges if 0 < upper - lower <= step)
