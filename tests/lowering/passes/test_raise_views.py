"""Gathers and scatters that run as accesses to views give what their pointers would."""

import math

import cuda.tile as ct
import numpy as np
import pytest

import tilejit
from tests.support.arrays import whole_numbers
from tests.support.launching import check, facts_of
from tilejit.lowering.passes.raise_views import RaiseViews

Int = ct.Constant[int]
Text = ct.Constant[str]
pytestmark = pytest.mark.usefixtures("large")


def views_in(kernel, args):
    return len(RaiseViews(facts_of(kernel, (1,), args).kernel).views)


@ct.kernel
def shift(x, out, by, FORM: Text, PADDING: ct.Constant[float]):
    here = ct.bid(0) * 64 + ct.arange(64, dtype=ct.int32)
    if FORM == "tiles":
        there = (ct.bid(0) + by) * 64 + ct.arange(64, dtype=ct.int32)
    elif FORM == "elements":
        there = ct.bid(0) * 64 + by + ct.arange(64, dtype=ct.int32)
    elif FORM == "doubled":
        there = here * 2
    else:
        there = here
    ct.scatter(out, here, ct.gather(x, there, padding_value=PADDING) + 1)


@pytest.mark.parametrize(
    ("form", "padding", "views"),
    [
        ("same", 0.0, 2), ("same", -math.inf, 2), ("same", 7.0, 1), ("tiles", math.nan, 2),
        ("elements", 0.0, 1), ("doubled", 0.0, 1),
    ],
)  # fmt: skip
def test_one_axis(form, padding, views, monkeypatch):
    for by, step, blocks in [(1, 1, 40), (-3, 2, 33), (1 << 26, 1, 40), (1 << 25, 1, 3)]:
        x, out = whole_numbers(2000 * step)[::step], np.zeros(2300, np.float32)
        here = np.arange(2300, dtype=np.int32)
        there = {"tiles": here + np.int32(by) * np.int32([64]), "elements": here + by}.get(
            form, here
        )
        there = there * (1 + (form == "doubled"))
        expected = np.where((there >= 0) & (there < 2000), x[there % 2000], padding) + 1
        args = x, out, by, form, padding
        check(shift, (blocks,), args, out, np.where(here < 64 * blocks, expected, 0), monkeypatch)
        assert views_in(shift, args) == views


@ct.kernel
def planes(x, bias, out, plane, TURNED: ct.Constant[bool]):
    rows = (ct.bid(1) * 4 + ct.arange(4, dtype=ct.int32))[:, None]
    for start in range(0, out.shape[1], 32):
        columns = (start + ct.arange(32, dtype=ct.int32))[None, :]
        tile = ct.gather(x, (plane, columns, rows) if TURNED else (plane, rows, columns))
        ct.scatter(out, (rows, columns), tile + ct.gather(bias, columns))


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("order", ["C", "F"])
def test_several_axes_and_a_loop(turned, order, monkeypatch):
    x, bias = whole_numbers(3, 50, 70).copy(order), whole_numbers(66)
    for plane in (2, -1, 3):
        out = np.zeros((61, 75), np.float32, order)
        padded = np.pad(x, [(0, 1), (0, 30), (0, 10)])[plane]
        expected = (padded.T if turned else padded)[:61, :75] + np.pad(bias, (0, 9))
        check(planes, (1, 16), (x, bias, out, plane, turned), out, expected, monkeypatch)
    assert views_in(planes, (x, bias, out, 0, turned)) == 3


def test_the_last_of_two_stores_to_one_place_wins(monkeypatch):
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "1")
    x, memory = whole_numbers(1, 4, 32), np.zeros(35, np.float32)
    out, expected = np.lib.stride_tricks.as_strided(memory, (4, 32), (4, 4)), memory.copy()
    for row in range(4):
        expected[row : row + 32] = x[0, row]
    check(
        planes, (1, 1), (x, np.zeros(32, np.float32), out, 0, False), memory, expected, monkeypatch
    )


@ct.kernel
def count_visits(x):
    here = ct.bid(0) * 65536 + ct.arange(65536, dtype=ct.int32)
    ct.scatter(x, here, ct.gather(x, here) + 1)


def test_a_grid_whose_indices_wrap_runs_as_written(monkeypatch):
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "1")
    x = np.zeros(100, np.int8)
    for blocks, visits in [(1, 1), (65537, 3)]:  # the second launch repeats the first
        ct.launch(None, (blocks,), count_visits, (x,))
        assert (x == visits).all()


def test_a_mask_that_lets_lanes_out_of_the_array_still_faults(request):
    kernel = tilejit.compile(request.config.rootpath / "examples" / "triton_add.mlir")
    a, b, out = whole_numbers(9000), whole_numbers(9001)[1:], np.zeros(9000, np.float32)
    for n in (-5, 0, 8500, 9000):
        kernel.launch(9, a, b, out, n)
        np.testing.assert_array_equal(out, (a + b) * (np.arange(9000) < n))
    assert len(RaiseViews(kernel.variants.kernel).views) == 3
    with pytest.raises(tilejit.KernelError, match=r"block \(8, 0, 0\)"):
        kernel.launch(9, a, b, out, 9001)
