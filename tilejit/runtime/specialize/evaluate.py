"""Works out a kernel's scalars before it runs, with the interpreter's rules."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tilejit.interp.integers import RULES
from tilejit.interp.numbers import Array, index, wrap
from tilejit.ir import types as t
from tilejit.ir.match import grid_axes_among, tensor_behind
from tilejit.ir.nodes import Op
from tilejit.lowering.analysis.scalars import SHAPE_QUERIES, Scalars

_MOST_ITEMS = 1 << 19  # more would hold up the first launch
_FAR = 1 << 40  # a loop with larger bounds runs as written


def evaluate(
    scalars: Scalars, words: Mapping[int, int], wanted: Sequence[int], every_block: bool
) -> list[Array] | None:
    """As signed integers, in each block and each trip of the loops whose counters they follow.

    Without `every_block`, only along the axes of the grid that they depend on. None if there are
    no such trips, or too many to work out.
    """
    grid = [int(words.get(axis, 1)) for axis in range(3)]
    axes = range(3) if every_block else grid_axes_among(scalars.values_behind(wanted))
    blocks = [side if axis in axes else 1 for axis, side in enumerate(grid)]
    if min(blocks) <= 0 or math.prod(blocks) > _MOST_ITEMS:
        return None
    ids = np.indices(blocks, np.uint32).reshape(3, -1)
    known: dict[int, Array] = {}

    def signed(numbers: Iterable[int]) -> list[Array]:
        found = (index(known[each], scalars.list[each].value.element) for each in numbers)
        return [np.broadcast_to(each, ids.shape[1]) for each in found]

    for number in scalars.behind(wanted):
        value, inputs, *_ = scalars.list[number]
        if op := value.op:
            bits = _result(op, op.results.index(value), [known[n] for n in inputs], grid, ids)
        elif not inputs:
            bits = np.array([words[scalars.places[value]]], np.uint64)
        elif trips := _trips(*signed(inputs)):
            (owners, bits), ids = trips, ids[:, trips[0]]
            known = {n: each[owners] if len(each) > 1 else each for n, each in known.items()}
        else:
            return None
        known[number] = wrap(bits, value.element)
    return signed(wanted)


def _trips(lower: Array, upper: Array, step: Array) -> tuple[Array, Array] | None:
    """The work item that each trip belongs to, and its counter."""
    bounds = np.array([lower, upper, step])
    if step.min() <= 0 or bounds.min() < -_FAR or bounds.max() > _FAR:
        return None
    counts = np.maximum(-((lower - upper) // step), 0)
    if not 0 < counts.sum() <= _MOST_ITEMS:
        return None
    owners = np.repeat(np.arange(len(counts)), counts)
    turns = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
    return owners, lower[owners] + turns * step[owners]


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
