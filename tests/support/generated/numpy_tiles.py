"""The part of cuda.tile that generated kernels use, in NumPy. It owes nothing to tilejit.

A kernel's own Python runs on it, once for each block. Tiles are arrays.
"""

import inspect
import itertools
import math
from types import SimpleNamespace
from typing import NamedTuple

import ml_dtypes
import numpy as np

float16, float32, float64, bfloat16 = np.float16, np.float32, np.float64, ml_dtypes.bfloat16
int8, int32, int64 = np.int8, np.int32, np.int64
PaddingMode = SimpleNamespace(UNDETERMINED=0, ZERO=0, NEG_INF=-math.inf, POS_INF=math.inf)
abs, floor, sqrt, where, zeros, full = np.abs, np.floor, np.sqrt, np.where, np.zeros, np.full
maximum, minimum, permute, transpose, cat = np.fmax, np.fmin, np.transpose, np.transpose, np.concat
arange, broadcast_to = np.arange, np.broadcast_to
_launch = SimpleNamespace(block=None, grid=None)


class Fault(Exception):
    def __init__(self):
        frames = (each for each in inspect.stack(0) if each.function == "kernel")
        self.line = next(frames).lineno


class Slice(NamedTuple):
    start: int
    length: int


class Array(np.ndarray):
    def slice(self, axis, start, stop):
        return self[(slice(None),) * axis + (slice(start, stop),)]

    def tiled_view(self, shape, padding_mode, traversal_steps):
        def load_window(index):
            starts = (
                slice(at * step, None) for at, step in zip(index, traversal_steps, strict=True)
            )
            return load(self[tuple(starts)], [0] * self.ndim, shape, padding_mode)

        return SimpleNamespace(load=load_window)


def kernel(function):
    return function


def launch(stream, grid, function, args):
    _launch.grid = (*grid, 1, 1)[:3]
    with np.errstate(all="ignore"):
        for block in itertools.product(*map(range, _launch.grid[::-1])):
            _launch.block = block[::-1]
            function(*(array.view(Array) for array in args))


def bid(axis):
    return _launch.block[axis]


def num_blocks(axis):
    return _launch.grid[axis]


def cdiv(a, b):
    return -(-a // b)


def num_tiles(array, axis, shape):
    return cdiv(array.shape[axis], shape[axis])


def _inside(array, index, shape, check_bounds):
    """The part of a tile that lies in the array, as slices of the array and of the tile."""
    starts = [int(at) * size for at, size in zip(index, shape, strict=True)]
    lengths = [
        int(np.clip(extent - start, 0, size)) if start >= 0 else 0
        for extent, start, size in zip(array.shape, starts, shape, strict=True)
    ]
    if not check_bounds and lengths != list(shape):
        raise Fault
    far = (slice(start, start + length) for start, length in zip(starts, lengths, strict=True))
    return tuple(far), tuple(map(slice, lengths))


def load(array, index, shape, padding_mode=0, check_bounds=True, order=None):
    array = array.transpose(order) if order else array
    shape = shape or (1,) * array.ndim
    tile = np.full(shape, padding_mode, array.dtype)
    far, near = _inside(array, index, shape, check_bounds)
    tile[near] = array[far]
    return tile


def store(array, index, tile, check_bounds=True):
    far, near = _inside(array, index, tile.shape, check_bounds)
    array[far] = tile[near]


def _lanes(array, indices, mask=None, check_bounds=True):
    """Which lanes touch the array, and their indices."""
    indices = np.broadcast_arrays(*indices if isinstance(indices, tuple) else [indices])
    pairs = zip(indices, array.shape, strict=True)
    live = np.logical_and.reduce([(index >= 0) & (index < size) for index, size in pairs])
    if not check_bounds and not live.all():
        raise Fault
    live = np.asarray(live if mask is None else live & mask)
    return live, tuple(index[live] for index in indices)


def gather(array, indices, mask=None, padding_value=0):
    live, places = _lanes(array, indices, mask)
    tile = np.full(live.shape, padding_value, array.dtype)
    tile[live] = array[places]
    return tile


def load_advanced_indexing(array, indices, padding_mode):
    rows, (start, length) = indices
    return gather(array, (rows[:, None], start + np.arange(length)), None, padding_mode)


def scatter(array, indices, tile, mask=None, check_bounds=True):
    live, places = _lanes(array, indices, mask, check_bounds)
    array[places] = np.broadcast_to(tile, live.shape)[live]


def atomic_add(array, indices, tile):
    live, places = _lanes(array, indices)
    np.add.at(array, places, np.broadcast_to(tile, live.shape)[live])


def atomic_max(array, indices, tile):
    live, places = _lanes(array, indices)
    np.maximum.at(array, places, np.broadcast_to(tile, live.shape)[live])


def assert_(condition):
    if not np.all(condition):
        raise Fault


def _reduction(function):
    return lambda tile, axis=None, keepdims=False: function.reduce(
        tile, axis, tile.dtype, keepdims=keepdims
    )


sum, max, min = _reduction(np.add), _reduction(np.fmax), _reduction(np.fmin)


def argmax(tile, axis, keepdims):
    return tile.argmax(axis, keepdims=keepdims).astype(int32)


def cumsum(tile, axis, reverse=False):
    flip = (lambda x: np.flip(x, axis)) if reverse else (lambda x: x)
    return flip(flip(tile).cumsum(axis, tile.dtype))


def extract(tile, index, shape):
    return load(tile, index, shape)


def mma(a, b, total):
    """Not by a BLAS in the type itself, so the sums are exact."""
    return total + (a.astype(float64) @ b.astype(float64)).astype(total.dtype)
