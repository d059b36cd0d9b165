"""A mask that bounds a long row gives the same elements when it is skipped inside its bounds."""

import itertools

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

from tests.support.arrays import whole_numbers
from tests.support.launching import check

Text = ct.Constant[str]
ROWS, WIDTH, FILLING = 4, 512, 9
LARGEST = 2**31 - 1
STARTS = [0, -70, LARGEST - 100]  # from the last, the indices wrap
BOUNDS = [(0, WIDTH), (-5, 600), (0, 0), (1, 511), (31, 33), (64, 128), (200, 100), (-9, LARGEST)]


def mask_of(form, columns, rows, low, high, unsigned):
    """For tiles and arrays alike. An early return would send the mask through memory."""
    if form == "below":
        mask = columns < high
    elif form == "from":
        mask = columns >= low
    elif form == "between":
        mask = (columns > low) & (columns <= high)
    elif form == "every third":
        mask = 3 * columns < high
    elif form == "backwards":
        mask = high - columns > low
    elif form == "unsigned":
        mask = columns.astype(unsigned) < (0 * columns + high).astype(unsigned)
    else:
        mask = (columns < high) & (rows < 3)
    return mask


@ct.kernel
def masked(x, out, start, low, high, FORM: Text, USE: Text):
    row, places = ct.bid(0), ct.arange(WIDTH, dtype=ct.int32)
    mask = mask_of(FORM, places + start, row, low, high, ct.uint32)
    kept = ct.where(mask, ct.load(x, (row, 0), (1, WIDTH)), ct.full((1, 1), FILLING, x.dtype))
    if USE == "stored":
        ct.store(out, (row, 0), kept)
    elif USE == "turned":
        ct.store(out, (row, 0), kept.reshape((16, 32)).transpose().reshape((1, WIDTH)))
    else:
        ct.store(out, (row, 0), ct.sum(kept, axis=1, keepdims=True))


def check_bounds(form, use, dtype, monkeypatch):
    x, rows = whole_numbers(ROWS, WIDTH, dtype=dtype), np.arange(ROWS)[:, None]
    for number, (start, (low, high)) in enumerate(itertools.product(STARTS, BOUNDS)):
        columns = np.arange(WIDTH, dtype=np.int32) + np.int32(start)
        kept = np.where(mask_of(form, columns, rows, low, high, np.uint32), x, dtype(FILLING))
        if use == "turned":
            kept = kept.reshape(ROWS, 16, 32).transpose(0, 2, 1).reshape(ROWS, WIDTH)
        expected = kept.sum(axis=1, keepdims=True) if use == "summed" else kept
        out, taken = np.zeros_like(expected), ["skip-select"] * (number == 0)
        check(
            masked,
            (ROWS,),
            (x, out, start, low, high, form, use),
            out,
            expected,
            monkeypatch,
            taken,
        )


@pytest.mark.parametrize("use", ["stored", "turned", "summed"])
@pytest.mark.parametrize(
    "form", ["below", "from", "between", "every third", "backwards", "unsigned", "some rows"]
)
def test_every_kind_of_bound(form, use, monkeypatch):
    check_bounds(form, use, np.float32, monkeypatch)


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.bfloat16, np.float64])
def test_other_widths_of_element(dtype, monkeypatch):
    check_bounds("between", "stored", dtype, monkeypatch)
