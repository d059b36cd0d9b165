"""The choices that suit one family of CPUs or another change no bit of a result."""

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

from tests.support.arrays import normal
from tests.support.kernels import add_rows, short_product, softmax
from tests.support.launching import assembly_for_launch, launch_once
from tests.support.machines import HOST, resize_caches, retune
from tilejit.lowering.target import tuning
from tilejit.lowering.target.cpus import tuned
from tilejit.lowering.target.machine import Caches
from tilejit.runtime.jit.llvm import find_machine
from tilejit.system.cpu import cache_sizes

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
FAMILIES = [each for each in vars(tuning).values() if isinstance(each, tuning.Tuning)]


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
    assert tuned(find_machine(cpu, "x86_64-linux-gnu")._replace(cpu="x86-64")).tuning is family


def launched(function, grid, args, out):
    out[...] = 0
    launch_once(ct.kernel(function), grid, args)
    return out.copy()


@pytest.fixture
def check_families(monkeypatch):
    resize_caches(monkeypatch, l3=0)

    def check(expected, *launch):
        results = []
        for family in FAMILIES:
            retune(monkeypatch, family)
            results.append(launched(*launch))
        resize_caches(monkeypatch, l1=8 << 10, l2=64 << 10)
        results.append(launched(*launch))
        assert len({result.tobytes() for result in results}) == 1
        monkeypatch.setenv("TILEJIT_ENGINE", "interp")
        for result in (results[0], launched(*launch)):
            np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5 * abs(expected).max())

    return check


def test_a_softmax(check_families):
    x, out = normal(100, 781), np.zeros((100, 781), np.float32)
    weights = np.exp(x.astype(float))
    check_families(weights / weights.sum(1, keepdims=True), softmax, (100, 1, 1), (x, out), out)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, np.int8])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1003), (4, 576), (4, 41)])
def test_a_cheap_store_along_ragged_rows(rows, columns, dtype, check_families):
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
def test_a_loop_along_long_rows(width, check_families):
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
@pytest.mark.slow
def test_a_product(rows, order, dtype, check_families):
    a, b = normal(rows, 1300, dtype=dtype), normal(1300, 3000, dtype=dtype).copy(order)
    out, grid = np.zeros((rows, 3000), np.float32), (ct.cdiv(rows, 16), 24, 1)
    check_families(a.astype(float) @ b.astype(float), short_product, grid, (a, b, out), out)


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
    monkeypatch.setattr(
        "tilejit.lowering.codegen.gemm.k_loop.multiply",
        lambda b, shape, *rest: shapes.append(shape),
    )
    a, out = np.zeros((1024, 1024), dtype), np.zeros((1024, 1024), np.float32)
    target = find_machine(cpu, "x86_64-linux-gnu")
    assembly_for_launch(ct.kernel(short_product), (64, 8, 1), (a, a, out), target)
    assert {shape.k * shape.depth for shape in shapes} == {depth}


def test_cache_sizes_come_from_the_machine():
    assert Caches.of({1: 16 << 10, 2: 1280 << 10, 3: 6 << 20}) == (16 << 10, 512 << 10, 4 << 20)
    assert Caches.of({}) == Caches()
    assert HOST.caches == Caches.of(cache_sizes())
