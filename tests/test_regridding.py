"""Kernels that work out their own tiles give the same on a plain grid of those tiles."""

import numpy as np
import pytest

ct = pytest.importorskip("cuda.tile")
from test_fast_paths import check, whole_numbers  # noqa: E402
from test_wide_blocks import normal  # noqa: E402

import tilejit  # noqa: E402
from benchmarks import matmul_kernels  # noqa: E402
from tilejit.cutile.frontend import bind_kernel  # noqa: E402
from tilejit.launch import Launch  # noqa: E402
from tilejit.lowering.passes import block_sizes  # noqa: E402
from tilejit.runtime.specialize import variants as jit  # noqa: E402

Int = ct.Constant[int]
Text = ct.Constant[str]
ZERO = ct.PaddingMode.ZERO


@pytest.fixture(autouse=True)
def boxes(monkeypatch):
    """The plain grids that launches were prepared for."""
    monkeypatch.setattr(block_sizes, "FEWEST_BYTES", 0)
    seen, fitted = [], jit.Variants._fitted

    def watched(self, launch, *args):
        seen.extend([launch.grid] * ("normalize-grid" in dict(self.builds.rewrites)))
        return fitted(self, launch, *args)

    monkeypatch.setattr(jit.Variants, "_fitted", watched)
    return seen


def is_regridded(kernel, args):
    compiled = bind_kernel(kernel, args)[0]
    return regridding(compiled.function, compiled.effects) is not None


@pytest.mark.parametrize(("name", "blocks"), [("swizzled", 19 * 7), ("persistent", 6)])
def test_products_keep_every_bit(name, blocks, boxes, monkeypatch):
    a, b, kernel = normal(300, 70), normal(70, 100), getattr(matmul_kernels, name)
    results = np.zeros((2, 300, 100), np.float32)
    for out, fewest in zip(results, (0, 1 << 60), strict=True):
        monkeypatch.setattr(block_sizes, "FEWEST_BYTES", fewest)
        compiled, *bound = bind_kernel(kernel, (a, b, out, 16, 16, 16))
        compiled.run(compiled.make_launch((blocks, 1, 1), *bound))
    assert boxes == [(19, 7, 1)]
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
def test_repeats_whose_jobs_do_and_do_not_cover_a_box(form, boxes, monkeypatch):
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
    assert boxes == ([] if form == "numbered" else [(5, 8, 1)])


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


def test_three_coordinates(boxes, monkeypatch):
    x, weight = whole_numbers(3, 20, 90), whole_numbers(16, dtype=np.float16)
    out, expected = np.zeros_like(x), x * np.resize(weight, 90)
    check(shares, (15, 3), (x, weight, out, 4), out, expected, monkeypatch)
    assert boxes == [(6, 10, 3)]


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
    assert not is_regridded(chain, (x, out, form))


def test_trips_stay_in_order_when_their_arrays_overlap(boxes, monkeypatch):
    memory = np.zeros(4008, np.float32)
    apart = memory[:4000].copy(), memory[8:], "plain"
    check(chain, (1,), apart, memory[8:], np.ones(4000), monkeypatch)
    assert boxes == [(500, 1, 1)]
    expected = np.arange(501).repeat(8)
    check(chain, (1,), (memory[:4000], memory[8:], "plain"), memory, expected, monkeypatch)


def test_progress_counts_the_blocks_as_written():
    reports = []
    launch = Launch((6, 1, 1), (), (), progress=lambda *both: reports.append(both))
    jit._on_grid(launch, (30, 10, 1)).progress(150, 300)
    assert reports == [(3, 6)]
