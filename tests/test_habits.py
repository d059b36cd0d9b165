"""The choices that suit one family of CPUs or another change no bit of a result."""

import ml_dtypes
import numpy as np
import pytest

ct = pytest.importorskip("cuda.tile")
from test_wide_blocks import normal  # noqa: E402

from tilejit.cutile import frontend  # noqa: E402
from tilejit.lowering import habits  # noqa: E402
from tilejit.runtime.llvm import find_target  # noqa: E402

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
FAMILIES = habits.OTHERS, habits.ICE_LAKE, habits.ZEN3, habits.ZEN4, habits.ZEN5


@pytest.mark.parametrize(
    ("cpu", "family"),
    [
        ("skylake-avx512", habits.OTHERS),
        ("icelake-server", habits.ICE_LAKE),
        ("sapphirerapids", habits.ICE_LAKE),
        ("haswell", habits.OTHERS),
        ("znver2", habits.ZEN3),
        ("znver4", habits.ZEN4),
        ("znver5", habits.ZEN5),
    ],
)
def test_a_cpu_is_known_by_its_features_alone(cpu, family):
    assert find_target(cpu, "x86_64-linux-gnu")._replace(cpu="x86-64").habits is family


def launched(function, grid, args, out):
    frontend._read.cache_clear()  # so that it is compiled again
    out[...] = 0
    compiled, *bound = frontend.bind_kernel(ct.kernel(function), args)
    compiled.run(compiled.make_launch(grid, *bound))
    return out.copy()


@pytest.fixture
def check_families(monkeypatch):
    for name, value in {
        "lowering.abi.LARGE_LAUNCH": 0,
        "runtime.cache.fetch": lambda key: None,
        "runtime.cache.store": lambda *entry: None,
    }.items():
        monkeypatch.setattr(f"tilejit.{name}", value)

    def check(expected, *launch):
        results = []
        for family in FAMILIES:
            monkeypatch.setattr("tilejit.lowering.target.Target.habits", family)
            results.append(launched(*launch))
        assert len({result.tobytes() for result in results}) == 1
        monkeypatch.setenv("TILEJIT_ENGINE", "interp")
        for result in (results[0], launched(*launch)):
            np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5 * abs(expected).max())

    return check


def softmax(x, out):
    values = ct.load(x, (ct.bid(0), 0), (1, 1024), padding_mode=ct.PaddingMode.NEG_INF)
    weights = ct.exp(values - ct.max(values))
    ct.store(out, (ct.bid(0), 0), weights / ct.sum(weights))


def test_a_softmax(check_families):
    x, out = normal(100, 781), np.zeros((100, 781), np.float32)
    weights = np.exp(x.astype(float))
    check_families(weights / weights.sum(1, keepdims=True), softmax, (100, 1, 1), (x, out), out)


def add_rows(x, y, out, ROWS: Int):
    place, shape = (ct.bid(0), ct.bid(1)), (ROWS, 256)
    ct.store(out, place, ct.load(x, place, shape) + ct.load(y, place, shape))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, np.int8])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1003), (4, 576), (4, 41)])
def test_a_light_store_along_ragged_rows(rows, columns, dtype, check_families, monkeypatch):
    monkeypatch.setattr("tilejit.lowering.bypass._LARGE_RESULT", 0)
    x, y = np.random.default_rng(0).integers(-60, 60, (2, 9, columns)).astype(dtype)
    out, grid = np.zeros_like(x), (ct.cdiv(9, rows), ct.cdiv(columns, 256), 1)
    check_families(x + y, add_rows, grid, (x, y, out, rows), out)


def matvec(x, weight, out, WIDTH: Int):
    sums = ct.zeros((8, WIDTH), ct.float32)
    for k in range(ct.cdiv(x.shape[1], WIDTH)):
        tile = ct.load(x, (ct.bid(0), k), (8, WIDTH), padding_mode=ZERO)
        sums += tile * ct.load(weight, (k,), (WIDTH,), padding_mode=ZERO)
    ct.store(out, (ct.bid(0),), ct.sum(sums, axis=1))


@pytest.mark.parametrize("width", [64, 256, 512])
def test_a_walk_along_long_rows(width, check_families):
    x, weight, out = normal(61, 3301), normal(3301), np.zeros(61, np.float32)
    check_families(x.astype(float) @ weight, matvec, (8, 1, 1), (x, weight, out, width), out)


def product(a, b, out):
    total = ct.zeros((16, 128), ct.float32)
    for k in range(ct.cdiv(a.shape[1], 32)):
        left = ct.load(a, (ct.bid(0), k), (16, 32), padding_mode=ZERO)
        total = ct.mma(left, ct.load(b, (k, ct.bid(1)), (32, 128), padding_mode=ZERO), total)
    ct.store(out, (ct.bid(0), ct.bid(1)), total)


@pytest.mark.parametrize(
    ("rows", "order", "dtype"),
    [
        (1, "C", np.float32),
        (3, "C", np.float16),
        (2, "F", np.float32),
        (40, "C", np.float32),
        (40, "C", ml_dtypes.bfloat16),
    ],
)
def test_a_product(rows, order, dtype, check_families):
    a, b = normal(rows, 1300, dtype=dtype), normal(1300, 3000, dtype=dtype).copy(order)
    out, grid = np.zeros((rows, 3000), np.float32), (ct.cdiv(rows, 16), 24, 1)
    check_families(a.astype(float) @ b.astype(float), product, grid, (a, b, out), out)
