"""Padded tails, masks, transposes and carried tiles agree with NumPy and the interpreter."""

import math

import cuda.tile as ct
import numpy as np
import pytest

from tests.support.arrays import whole_numbers
from tests.support.launching import check

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def row_statistics(x, out, WIDTH: Int):
    lanes = ct.arange(WIDTH, dtype=ct.int32)
    values = ct.gather(x, (ct.bid(0), lanes), padding_value=3.0)
    shifted = (values - ct.max(values)) * (values + 1) * 2 + 1
    inside = ct.where(lanes < x.shape[1] - 1, shifted, 5.0)
    ct.scatter(out, (ct.bid(0), lanes), shifted + ct.sum(shifted) + ct.sum(inside))


@pytest.mark.parametrize("spare", [0, 200])
def test_padded_tails_count_as_if_they_were_computed(spare, monkeypatch):
    for length in (1, 63, 64, 65, 300, 449, 511, 512):
        x, out = whole_numbers(3, length), np.zeros((3, min(512, length + spare)), np.float32)
        values = np.pad(x, [(0, 0), (0, 512 - length)], constant_values=3)
        shifted = (values - values.max(1, keepdims=True)) * (values + 1) * 2 + 1
        inside = np.where(np.arange(512) < length - 1, shifted, 5)
        expected = (shifted + (shifted + inside).sum(1, keepdims=True))[:, : out.shape[1]]
        taken = ("prefetch", "padded-tail")
        check(row_statistics, (3,), (x, out, 512), out, expected, monkeypatch, taken)


@ct.kernel
def chosen(x, flags, out):
    lanes = ct.bid(0) * 64 + ct.arange(64, dtype=ct.int32)
    ct.scatter(out, lanes, ct.gather(x, lanes, mask=ct.gather(flags, lanes) > 0, padding_value=9))


def test_a_mask_made_of_data_keeps_the_vector_load(monkeypatch):
    x, flags, out = whole_numbers(150), whole_numbers(200), np.zeros(200, np.float32)
    expected = np.where(flags > 0, np.pad(x, (0, 50), constant_values=9), 9)
    check(chosen, (4,), (x, flags, out), out, expected, monkeypatch)


@ct.kernel
def transpose(x, out, SIDE: Int):
    tile = ct.load(x, (ct.bid(0), ct.bid(1)), (SIDE, SIDE))
    ct.store(out, (ct.bid(1), ct.bid(0)), tile.transpose())


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.float64])
def test_transposes_go_through_registers(dtype, monkeypatch):
    x, out = whole_numbers(70, 100, dtype=dtype), np.zeros((100, 70), dtype)
    check(transpose, (3, 4), (x, out, 32), out, x.T, monkeypatch)


def test_a_tile_may_be_transposed_onto_itself(monkeypatch):
    x = whole_numbers(32, 32)
    check(transpose, (1, 1), (x, x, 32), x, x.T.copy(), monkeypatch)


@ct.kernel
def fibonacci(x, out, steps):
    a = b = ct.load(x, (0, 0), (16, 16))
    for _ in range(steps):
        a, b = b + 1, a + b.transpose()
    ct.store(out, (0, 0), a - b)


@pytest.mark.parametrize("steps", [0, 1, 6])
def test_carried_tiles_change_all_at_once(steps, monkeypatch):
    a = b = x = whole_numbers(16, 16)
    for _ in range(steps):
        a, b = b + 1, a + b.T
    out = np.full_like(x, math.nan)
    check(fibonacci, (1,), (x, out, steps), out, a - b, monkeypatch)


@ct.kernel
def move_rows(table, sources, targets, out, WIDTH: Int):
    columns = ct.arange(WIDTH, dtype=ct.int32)[None, :]
    source = ct.load(sources, (ct.bid(0),), (4,))[:, None]
    target = ct.load(targets, (ct.bid(0),), (4,))[:, None]
    ct.scatter(out, (target, columns), ct.gather(table, (source, columns)))


@pytest.mark.parametrize(("width", "dtype"), [(8, np.int8), (256, np.float32)])
def test_rows_that_a_table_picks_are_copied_whole_or_in_part(width, dtype, monkeypatch):
    sources, targets = np.int32([[5, 0, 9, 5, 2, -1, 1, 3], [7, 2, 0, 4, 8, 1, 6, 3]])
    for columns in (width, width - 3):
        table, out = whole_numbers(6, columns, dtype=dtype), np.full((9, columns), 9, dtype)
        expected = out.copy()
        expected[targets] = np.pad(table, [(0, 4), (0, 0)])[sources]
        check(move_rows, (2,), (table, sources, targets, out, width), out, expected, monkeypatch)
