"""Rows with a stride reach a tile through a copy, which takes every other element by vectors."""

import cuda.tile as ct
import numpy as np
import pytest

from optests.older_cpus import OLDER_CPUS
from tests.support.arrays import between_guard_pages


@ct.kernel
def shifted_rows(x, out, start):
    rows, columns = ct.arange(2, dtype=ct.int32)[:, None], ct.arange(256, dtype=ct.int32)
    ct.store(out, (0, 0), ct.gather(x, (rows, start + columns), padding_value=99))


@ct.kernel
def every_other(x, out, start):
    rows, columns = ct.arange(2, dtype=ct.int32)[:, None], ct.arange(256, dtype=ct.int32)
    ct.store(out, (0, 0), ct.gather(x, (rows, 2 * (start + columns)), padding_value=99))


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("way", ["interp", "jit", *OLDER_CPUS])
def test_strided_rows_are_read_to_their_ends_and_no_further(dtype, way, monkeypatch):
    monkeypatch.setenv("TILEJIT_CPU" if way in OLDER_CPUS else "TILEJIT_ENGINE", way)
    by_array, by_index = shifted_rows, every_other
    for length in (2, 3, 4, 7, 8, 9, 16, 31, 33, 64, 65, 200, 256):
        for kernel, stride in ((by_array, 2), (by_array, 3), (by_index, 2)):
            width = stride * (length - 1) + 1
            for start, at_end in ((0, True), (-5, False)):
                x = between_guard_pages(2 * width, np.dtype(dtype), at_end).reshape(2, width)
                x[...] = np.random.default_rng(length).integers(-90, 90, x.shape)
                out = np.zeros((2, 256), dtype)
                source = x if kernel is by_index else x[:, ::stride]
                ct.launch(None, (1,), kernel, (source, out, start))
                expected = np.pad(x[:, ::stride], [(0, 0), (-start, 256)], constant_values=99)
                np.testing.assert_array_equal(out, expected[:, :256])
