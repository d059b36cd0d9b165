"""Kernels to translate to Rust. Importing this skips without cuda-tile."""

import pytest

pytest.importorskip("tilejit.cpu", exc_type=ImportError)

import cuda.tile as ct
import numpy as np

from tilejit.cutile.frontend import bind_kernel


@ct.kernel
def row_sums(values, sums, scale, TILE: ct.Constant[int]):
    row = ct.bid(0)
    if row >= values.shape[0]:
        return
    total = ct.zeros((1, TILE), ct.float32)
    never_used = ct.exp(total + scale)  # noqa: F841
    for step in range(ct.cdiv(values.shape[1], TILE)):
        piece = ct.load(values, (row, step), (1, TILE), padding_mode=ct.PaddingMode.ZERO)
        total = total + piece * 0.25
    ct.store(sums, (row,), ct.sum(total, 1) * scale)


@ct.kernel
def collatz(starts, counts):
    """A `while`, values that change places, and branches."""
    n, steps, a, b = ct.gather(starts, ct.bid(0)), 0, 0, 1
    while n != 1:
        if n % 2 == 0:
            n = n // 2
        else:
            n, steps = 3 * n + 1, steps + 1
        a, b = b, a
    ct.scatter(counts, ct.bid(0), 2 * steps + a)


@ct.kernel
def running_gather(table, places, out):
    rows = ct.load(places, (0,), (4,)).astype(ct.int32)
    picked = ct.gather(table, (rows[:, None], ct.arange(8, dtype=ct.int32)), padding_value=-1)
    ct.store(out, (0, 0), ct.cumsum(ct.where(picked > 0, picked, 0), 1))


def arguments(kernel):
    halves = np.arange(40, dtype=np.float16).reshape(5, 8) - 7
    return {
        row_sums: (
            np.arange(300, dtype=np.float32).reshape(3, 100),
            np.zeros(3, np.float32),
            2.0,
            32,
        ),
        collatz: (np.array([1, 6, 27], np.int32), np.zeros(3, np.int32)),
        running_gather: (halves, np.array([4, 0, 9, 2], np.int64), np.zeros((4, 8), np.float16)),
    }[kernel]


def module_of(kernel):
    return bind_kernel(kernel, arguments(kernel))[0].module
