"""Works out a kernel's scalar formulas before it runs."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, MutableMapping, Sequence

import numpy as np

from tilejit.interp.integers import RULES
from tilejit.interp.numbers import Array, index, wrap
from tilejit.ir import types as t
from tilejit.ir.nodes import Function, Op
from tilejit.lowering.analysis.independence import tensor_behind
from tilejit.lowering.analysis.scalars import SHAPE_QUERIES, Scalars

_MOST_JOBS = 1 << 19  # more would hold up the first launch
_FAR = 1 << 40  # a loop with larger bounds runs as written


class Evaluator:
    def __init__(self, function: Function, formulas: Scalars, wanted: Iterable[int]) -> None:
        self._formulas = formulas
        places = {value: number for number, value in enumerate(function.body.args)}
        # The formula of each parameter that matters, and its place among a launch's values.
        self._parameters = [n for n in formulas.behind(wanted) if formulas.list[n].value in places]
        self.places = [places[formulas.list[number].value] for number in self._parameters]

    def given(self, values: Sequence[int]) -> dict[int, Array]:
        """The parameters' formulas, from the values at their places."""
        return {
            number: wrap(np.array([word], np.uint64), self._formulas.list[number].value.element)
            for number, word in zip(self._parameters, values, strict=True)
        }

    def in_every_trip(
        self,
        wanted: Sequence[int],
        grid: Sequence[int],
        blocks: Sequence[int],
        given: dict[int, Array],
    ) -> list[Array] | None:
        """In each of a box of `blocks`, and each trip of the loops whose counters they follow.

        None if there are no such trips, or too many to work out.
        """
        if min(blocks) <= 0 or math.prod(blocks) > _MOST_JOBS:
            return None
        ids = np.indices(blocks, np.uint32).reshape(3, -1)
        counters: dict[int, Array] = {}
        for number in self._formulas.behind(wanted):
            counter, bounds, *_ = self._formulas.list[number]
            if bounds and not counter.op:
                trips = _trips(*self.evaluate(bounds, grid, ids, ChainMap(counters, given)))
                if not trips:
                    return None
                ids = ids[:, trips[0]]
                counters = {outer: each[trips[0]] for outer, each in counters.items()}
                counters[number] = wrap(trips[1], counter.element)
        return self.evaluate(wanted, grid, ids, ChainMap(counters, given))

    def evaluate(
        self,
        wanted: Sequence[int],
        grid: Sequence[int],
        ids: Array,
        given: MutableMapping[int, Array],
    ) -> list[Array]:
        """For each job, as signed integers."""
        known: MutableMapping[int, Array] = ChainMap({}, given)
        for number in self._formulas.behind(wanted):
            value, inputs, *_ = self._formulas.list[number]
            if number not in known and (op := value.op):
                position, operands = op.results.index(value), [known[each] for each in inputs]
                known[number] = wrap(_result(op, position, operands, grid, ids), value.element)
        numbers = (index(known[each], self._formulas.list[each].value.element) for each in wanted)
        return [np.broadcast_to(each, ids.shape[1]) for each in numbers]


def _trips(lower: Array, upper: Array, step: Array) -> tuple[Array, Array] | None:
    """The job that each trip belongs to, and its counter."""
    bounds = np.array([lower, upper, step])
    if step.min() <= 0 or bounds.min() < -_FAR or bounds.max() > _FAR:
        return None
    counts = np.maximum(-((lower - upper) // step), 0)
    if not 0 < counts.sum() <= _MOST_JOBS:
        return None
    jobs = np.repeat(np.arange(len(counts)), counts)
    turns = np.arange(len(jobs)) - (counts.cumsum() - counts)[jobs]
    return jobs, lower[jobs] + turns * step[jobs]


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
