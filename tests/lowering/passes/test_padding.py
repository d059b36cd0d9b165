"""Padding stays padding, whatever moves or mixes the elements of an edge tile afterwards."""

import cuda.tile as ct
import numpy as np
import pytest

import tilejit
from tests.support.launching import applied
from tilejit.runtime.specialize.reporting import collect_remarks

Int, ZERO = ct.Constant[int], ct.PaddingMode.ZERO


def interleave(xp, t):
    return xp.permute(t.reshape((t.shape[0], -1, 2, 4)), (0, 1, 3, 2)).reshape(t.shape)


def group_maximum(xp, t):
    groups = t.reshape((t.shape[0], -1, 32))
    return (groups - xp.max(groups, 2, keepdims=True)).reshape(t.shape)


def group_suffix_sums(xp, t):
    return xp.cumsum(t.reshape((t.shape[0], -1, 16)), 2, reverse=True).reshape(t.shape)


def rows_with_groups(xp, t):
    return xp.permute(t.reshape((4, -1, 4)), (2, 1, 0)).reshape(t.shape)


def unmixed(xp, t):
    return t + 1


SHUFFLES, FOLDS = [interleave, rows_with_groups], [group_maximum, group_suffix_sums]


class NumPy:
    permute, max = staticmethod(np.transpose), staticmethod(np.max)

    @staticmethod
    def cumsum(t, axis, reverse):
        return np.flip(np.flip(t, axis).cumsum(axis), axis)


@pytest.fixture(autouse=True)
def default_threads():
    yield
    tilejit.set_num_threads(None)


def check(mix, gathers, threads, shape, width):
    @ct.kernel
    def kernel(x, y):
        i, j = ct.bid(0), ct.bid(1)
        if gathers:
            rows, columns = ct.arange(4, dtype=ct.int32), ct.arange(width, dtype=ct.int32)
            t = ct.gather(x, ((i * 4 + rows)[:, None], (j * width + columns)[None, :]))
        else:
            t = ct.load(x, (i, j), (4, width), padding_mode=ZERO)
        ct.store(y, (i, j), mix(ct, t))

    x = np.random.default_rng(0).integers(1, 999, shape).astype(np.float32)
    y, padded = np.zeros_like(x), np.pad(x, ((0, 0), (0, -shape[1] % width)))
    grid = shape[0] // 4, padded.shape[1] // width
    expected = np.block(
        [[mix(NumPy, t) for t in np.hsplit(band, grid[1])] for band in np.vsplit(padded, grid[0])]
    )
    tilejit.set_num_threads(threads)
    with collect_remarks() as remarks:
        ct.launch(None, grid, kernel, (x, y))
    np.testing.assert_array_equal(y, expected[:, : shape[1]])
    return applied(remarks)


@pytest.mark.parametrize("gathers", [False, True], ids=["load", "gather"])
@pytest.mark.parametrize(
    ("mix", "threads", "shape", "width"),
    [
        *((mix, 2, (128, 1002), 64) for mix in SHUFFLES),
        *((mix, 32, (16, 4070), 4096) for mix in SHUFFLES + FOLDS),
    ],
)
def test_an_edge_tile_never_sees_the_next_row(mix, gathers, threads, shape, width):
    used = check(mix, gathers, threads, shape, width)
    assert "resize-blocks" in used and "read-past-edge" not in used


def test_columns_that_nothing_mixes_need_no_padding():
    assert "read-past-edge" in check(unmixed, False, 2, (128, 1002), 64)
