"""A loop along rows whose sums outgrow the registers takes a strip of their columns at a time."""

import numpy as np
import pytest

ct = pytest.importorskip("cuda.tile")
from differential.fuzz_launch import between_guard_pages  # noqa: E402
from test_streaming import row_totals, weighted_sums  # noqa: E402
from test_wide_blocks import normal  # noqa: E402

from tilejit.cutile import frontend  # noqa: E402
from tilejit.cutile.frontend import bind_kernel  # noqa: E402
from tilejit.lowering import abi  # noqa: E402
from tilejit.lowering.codegen.control import flow as control  # noqa: E402
from tilejit.runtime.jit.llvm import find_machine  # noqa: E402

pytestmark = pytest.mark.skipif(not find_machine().has("avx2"), reason="needs AVX2")


@pytest.fixture
def walks(monkeypatch):
    """No launch counts as small. The list gets the loops that are turned inside out."""
    loops, lower = [], control.lower_walk
    monkeypatch.setattr(control, "lower_walk", lambda *args: loops.append(args[1]) or lower(*args))
    monkeypatch.setattr("tilejit.lowering.passes.block_sizes.FEWEST_BYTES", 0)
    monkeypatch.setattr("tilejit.runtime.jit.cache.fetch", lambda key: None)
    frontend._read.cache_clear()
    return loops


def result(function, grid, args, out):
    frontend._read.cache_clear()  # so that it is compiled again
    compiled, *bound = bind_kernel(ct.kernel(function), args)
    out[...] = 7
    compiled.run(compiled.make_launch((grid, 1, 1), *bound))
    return out.copy()


def test_two_tiles_with_any_steps(walks):
    def two_sums(x, out, first, last, step):
        sums, peaks = ct.full((2, 512), 1.0, ct.float32), ct.load(out, (0, 0), (2, 512))
        for k in range(first, last, step):
            tile = ct.load(x, (0, k), (2, 512), padding_mode=ct.PaddingMode.ZERO)
            sums, peaks = sums + tile + k, ct.maximum(peaks, sums)
        ct.store(out, (0, 0), sums - peaks)

    x, kernel = np.random.default_rng(0).integers(-4, 5, (2, 1700)), ct.kernel(two_sums)
    for steps in [(0, 4, 1), (0, 6, 1), (1, 6, 2), (3, 3, 1), (1, 3, 1), (4, 2, 1), (-2, 3, 1)]:
        sums, peaks = np.ones((2, 512)), np.arange(1024).reshape(2, 512) % 5
        out = peaks.astype(np.float32)
        for k in range(*steps):  # a negative step is padding, as those at the end are
            tile = np.pad(x, [(0, 0), (0, 8 * 512 - 1700)]).reshape(2, 8, 512)[:, k]
            sums, peaks = sums + tile + k, np.maximum(peaks, sums)
        ct.launch(None, (1,), kernel, (x.astype(np.float32), out, *steps))
        np.testing.assert_array_equal(out, sums - peaks)
    assert walks


@pytest.mark.parametrize("tile", [(1, 1024), (4, 512)])
def test_strips_end_with_their_rows(tile, walks, monkeypatch):
    rows, width = tile
    for columns, weights in [(1024, 1024), (1100, 700), (700, 1100), (577, 576), (63, 64), (1, 1)]:
        x = between_guard_pages(7 * columns, np.dtype(np.float32), True).reshape(7, columns)
        x[...], weight = normal(7, columns), normal(weights)
        outs = np.zeros((2, 7, width), np.float32)
        for engine, out in zip(("jit", "interp"), outs, strict=True):
            monkeypatch.setenv("TILEJIT_ENGINE", engine)
            ct.launch(None, (ct.cdiv(7, rows),), ct.kernel(weighted_sums), (x, weight, out, *tile))
        assert outs[0].tobytes() == outs[1].tobytes()
        terms = np.pad(x, [(0, 0), (0, 2048 - columns)]) * np.pad(weight, (0, 2048 - weights))
        np.testing.assert_allclose(outs[0], terms.reshape(7, -1, width).sum(1), rtol=0, atol=1e-4)
    assert walks


@pytest.mark.parametrize("rows", [1, 16])
@pytest.mark.parametrize(
    ("dtype", "is_sum"), [(np.float32, True), (np.float32, False), (np.float64, True)]
)
def test_strips_are_reduced_in_the_order_of_whole_rows(rows, dtype, is_sum, walks, monkeypatch):
    x, out = normal(37, 1300, dtype=dtype), np.zeros(37, dtype)
    launch = row_totals, ct.cdiv(37, rows), (x, out, rows, 512, is_sum), out
    in_strips = result(*launch)
    monkeypatch.setattr(abi, "STRIP_ROWS", (0, 0))
    assert in_strips.tobytes() == result(*launch).tobytes()
    assert len(walks) == 1
    held = np.pad(x.astype(float), [(0, 0), (0, 236)]).reshape(37, -1, 512).sum(1)
    np.testing.assert_allclose(in_strips, held.sum(1) if is_sum else held.max(1), rtol=0, atol=1e-3)


def test_very_long_rows_are_read_in_order(walks):
    x, out = np.ones((2, 9000), np.float32), np.zeros(2, np.float32)
    assert result(row_totals, 2, (x, out, 1, 512, True), out).tolist() == [9000, 9000]
    assert not walks
