"""Kernels that work out their own tiles give the same on a plain grid of those tiles."""

import cuda.tile as ct
import numpy as np
import pytest

import tilejit
from benchmarks import matmul_kernels
from tests.support.arrays import normal, whole_numbers
from tests.support.launching import applied, bound, check, facts_of, launch_once
from tilejit.lowering.passes.pipeline import plan_launch
from tilejit.runtime.jit.callbacks import Host

Int = ct.Constant[int]
Text = ct.Constant[str]
ZERO = ct.PaddingMode.ZERO


pytestmark = pytest.mark.usefixtures("large")


def box_of(kernel, grid, args):
    """The plain grid that the launch runs on, if any."""
    plan = plan_launch(facts_of(kernel, grid, args))
    return plan.facts.launch.grid if "normalize-grid" in applied(plan.remarks) else None


@pytest.mark.parametrize(("name", "blocks"), [("swizzled", 19 * 7), ("persistent", 6)])
def test_products_keep_every_bit(name, blocks, monkeypatch):
    a, b, kernel = normal(300, 70), normal(70, 100), getattr(matmul_kernels, name)
    results = np.zeros((2, 300, 100), np.float32)
    for out, disabled in zip(results, ("normalize-grid", ""), strict=True):
        monkeypatch.setenv("TILEJIT_DISABLE", disabled)
        launch_once(kernel, (blocks, 1, 1), (a, b, out, 16, 16, 16))
    assert box_of(kernel, (blocks,), (a, b, out, 16, 16, 16)) == (19, 7, 1)
    assert results[0].tobytes() == results[1].tobytes()
    np.testing.assert_allclose(results[0], a.astype(float) @ b, atol=1e-4)


def add_to_tile(x, out, number, across, FORM):
    row, column = number // across, number % across
    if FORM == "gathered":
        place = (
            row * 4 + ct.arange(4, dtype=ct.int32)[:, None],
            column * 8 + ct.arange(8, dtype=ct.int32)[None, :],
        )
        ct.scatter(out, place, ct.gather(out, place) + ct.gather(x, place))
    else:
        term = ct.load(x, (row, column), (4, 8)) + (number if FORM == "numbered" else row * 0)
        ct.store(out, (number // across, column), ct.load(out, (row, column), (4, 8)) + term)


@ct.kernel
def strided(x, out, first, last, stride, across, FORM: Text):
    for number in range(first + ct.bid(0), last, stride):
        add_to_tile(x, out, number, across, FORM)


def visited(x, numbers, across, numbered=False):
    expected = np.zeros_like(x)
    for number in numbers:
        row, column = divmod(number, across)
        if row >= 0:
            tile = np.s_[4 * row : 4 * row + 4, 8 * column : 8 * column + 8]
            expected[tile] += x[tile] + number * numbered
    return expected


@pytest.mark.parametrize("form", ["plain", "gathered", "numbered"])
def test_repeats_whose_work_items_do_and_do_not_cover_a_box(form, monkeypatch):
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "1")  # some tiles are visited twice
    x, out = whole_numbers(30, 37), np.zeros((30, 37), np.float32)
    for blocks, first, last, stride, across in [
        (3, 0, 40, 3, 5), (7, 0, 12, 7, 3), (50, 0, 40, 50, 5), (3, 0, 90, 3, 9), (3, 0, 39, 3, 5),
        (4, 0, 40, 3, 5), (2, 0, 40, 3, 5), (3, 5, 40, 3, 5), (3, -5, 35, 3, 5), (3, 0, 0, 3, 5),
    ]:  # fmt: skip
        numbers = [n for block in range(blocks) for n in range(first + block, last, stride)]
        args = x, out, first, last, stride, across, form
        out[...], expected = 0, visited(x, numbers, across, form == "numbered")
        check(strided, (blocks,), args, out, expected, monkeypatch)
    assert box_of(strided, (3,), (x, out, 0, 40, 3, 5, form)) == (
        None if form == "numbered" else (5, 8, 1)
    )


def test_a_bad_step_or_grid_is_still_reported():
    x, out = whole_numbers(30, 37), np.zeros((30, 37), np.float32)
    ct.launch(None, (3,), strided, (x, out, 0, 40, 3, 5, "plain"))
    with pytest.raises(tilejit.KernelError, match="step 0"):
        ct.launch(None, (3,), strided, (x, out, 0, 40, 0, 5, "plain"))
    with pytest.raises(tilejit.LaunchError, match="negative"):
        ct.launch(None, (-3,), strided, (x, out, 0, 40, 3, 5, "plain"))


@ct.kernel
def shares(x, weight, out, EACH: Int):
    """Each block takes adjacent tiles of one plane, with a factor that it loads once."""
    factors, plane = ct.load(weight, (0,), (16,)).astype(ct.float32), ct.bid(1)
    for turn in range(EACH):
        number = ct.bid(0) * EACH + turn
        across = ct.num_tiles(x, 2, (1, 2, 16))
        place = plane, number // across, number % across
        ct.store(out, place, ct.load(x, place, (1, 2, 16)) * factors)


def test_three_coordinates(monkeypatch):
    x, weight = whole_numbers(3, 20, 90), whole_numbers(16, dtype=np.float16)
    out, expected = np.zeros_like(x), x * np.resize(weight, 90)
    check(shares, (15, 3), (x, weight, out, 4), out, expected, monkeypatch)
    assert box_of(shares, (15, 3), (x, weight, out, 4)) == (6, 10, 3)


@ct.kernel
def chain(x, out, FORM: Text):
    """Each trip may read what the last one wrote."""
    total = ct.zeros((8,), ct.float32)
    for number in range(ct.bid(0), ct.num_tiles(out, 0, (8,)), ct.num_blocks(0)):
        tile = ct.load(x, (number,), (8,), padding_mode=ZERO) + 1
        if FORM == "behind":
            tile += ct.load(out, (number - 1,), (8,), padding_mode=ZERO)
        elif FORM == "carried":
            tile = total = total + tile
        elif FORM == "wider":
            ct.store(out, (number,), ct.zeros((16,), ct.float32))
        ct.store(out, (number,), tile)


@pytest.mark.parametrize("form", ["behind", "carried", "wider"])
def test_trips_that_depend_on_each_other_stay_in_order(form, monkeypatch):
    x, out = whole_numbers(4000), np.zeros(4000, np.float32)
    expected = x + 1 if form == "wider" else (x + 1).reshape(-1, 8).cumsum(0).ravel()
    check(chain, (1,), (x, out, form), out, expected, monkeypatch)
    assert not box_of(chain, (1,), (x, out, form))


def test_trips_stay_in_order_when_their_arrays_overlap(monkeypatch):
    memory = np.zeros(4008, np.float32)
    apart = memory[:4000].copy(), memory[8:], "plain"
    check(chain, (1,), apart, memory[8:], np.ones(4000), monkeypatch)
    assert box_of(chain, (1,), apart) == (500, 1, 1)
    expected = np.arange(501).repeat(8)
    check(chain, (1,), (memory[:4000], memory[8:], "plain"), memory, expected, monkeypatch)


def test_progress_counts_the_blocks_as_written():
    reports, x = [], whole_numbers(8, 8)
    compiled, launch = bound(strided, (6,), (x, x.copy(), 0, 500_000, 6, 500, "plain"))
    host = Host(
        compiled.variants.kernel,
        launch._replace(progress=lambda *both: reports.append(both)),
        500_000,
        None,
    )
    host.tick(250_000, 0, 0)
    assert reports == [(3, 6)]
