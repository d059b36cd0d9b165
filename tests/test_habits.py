"""The choices that suit one family of CPUs or another change no bit of a result."""

import ml_dtypes
import numpy as np
import pytest

ct = pytest.importorskip("cuda.tile")
from test_spills import assembly_for_launch  # noqa: E402
from test_wide_blocks import normal  # noqa: E402

from tilejit.cutile import frontend  # noqa: E402
from tilejit.lowering.codegen.gemm import k_loop  # noqa: E402
from tilejit.lowering.target import tuning  # noqa: E402
from tilejit.runtime.jit.llvm import find_machine  # noqa: E402

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
FAMILIES = [each for each in vars(habits).values() if isinstance(each, tuning.Habits)]


@pytest.mark.parametrize(
    ("cpu", "family"),
    [
        ("skylake-avx512", tuning.SKYLAKE),
        ("cascadelake", tuning.SKYLAKE),
        ("icelake-server", tuning.ICE_LAKE),
        ("sapphirerapids", tuning.SAPPHIRE_RAPIDS),
        ("haswell", tuning.OTHERS),
        ("znver2", tuning.ZEN3),
        ("znver4", tuning.ZEN4),
        ("znver5", tuning.ZEN5),
    ],
)
def test_a_cpu_is_known_by_its_features_alone(cpu, family):
    assert find_machine(cpu, "x86_64-linux-gnu")._replace(cpu="x86-64").habits is family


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
            monkeypatch.setattr("tilejit.lowering.target.machine.Target.habits", family)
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
    monkeypatch.setattr("tilejit.lowering.codegen.memory.nontemporal._LARGE_RESULT", 0)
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


def column_sums(x, scales, out):
    sums = ct.zeros((64,), ct.float32)
    for k in range(ct.cdiv(x.shape[0], 32)):
        tile = ct.load(x, (k, ct.bid(0)), (32, 64), padding_mode=ZERO)
        sums += ct.sum(tile * ct.load(scales, (ct.bid(0),), (64,), padding_mode=ZERO), axis=0)
    ct.store(out, (ct.bid(0),), sums)


@pytest.mark.parametrize("columns", [1000, 4096])
def test_sums_down_long_rows(columns, check_families):
    x, scales, out = normal(203, columns), normal(columns), np.zeros(columns, np.float32)
    grid = ct.cdiv(columns, 64), 1, 1
    check_families(x.astype(float).sum(0) * scales, column_sums, grid, (x, scales, out), out)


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
        (40, "F", np.float16),
        (40, "C", ml_dtypes.bfloat16),
    ],
)
def test_a_product(rows, order, dtype, check_families):
    a, b = normal(rows, 1300, dtype=dtype), normal(1300, 3000, dtype=dtype).copy(order)
    out, grid = np.zeros((rows, 3000), np.float32), (ct.cdiv(rows, 16), 24, 1)
    check_families(a.astype(float) @ b.astype(float), product, grid, (a, b, out), out)


@pytest.mark.parametrize(
    ("cpu", "dtype", "depth"),
    [
        ("skylake-avx512", np.float16, 64),
        ("skylake-avx512", np.float32, 512),
        ("icelake-server", np.float16, 512),
    ],
)
def test_how_much_of_k_goes_through_the_registers_at_a_time(cpu, dtype, depth, monkeypatch):
    shapes = []
    monkeypatch.setattr(k_loop, "multiply", lambda b, shape, *rest: shapes.append(shape))
    a, out = np.zeros((1024, 1024), dtype), np.zeros((1024, 1024), np.float32)
    target = find_machine(cpu, "x86_64-linux-gnu")
    assembly_for_launch(ct.kernel(product), (64, 8, 1), (a, a, out), target, monkeypatch)
    assert {shape.k * shape.depth for shape in shapes} == {depth}
