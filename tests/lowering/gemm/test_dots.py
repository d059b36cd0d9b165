"""Products on VNNI, AVX512-BF16 and AMX agree with the general kernel, the interpreter and NumPy.

They also run on imitations of those, and on the 16-bit products that AVX2 and AVX-512 have.
"""

import itertools

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

from tests.support.arrays import random_bytes, saturating_product, whole_numbers
from tests.support.imitations import CPUS
from tests.support.kernels import k_loop_product
from tests.support.machines import retune
from tilejit.cutile.frontend import bind_kernel
from tilejit.lowering.target import tuning
from tilejit.runtime.jit.llvm import find_machine

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
BF16 = ml_dtypes.bfloat16
I32 = np.iinfo(np.int32)
MOST_INTERPRETED_STEPS = 10_000  # of a longer launch, the interpreter takes one row of blocks


@ct.kernel
def batch_product(a, b, out, M: Int, N: Int, K: Int):
    left, right = ct.load(a, (0, 0, 0), (2, M, K)), ct.load(b, (0, 0, 0), (2, K, N))
    ct.store(out, (0, 0, 0), ct.mma(left, right, ct.load(out, (0, 0, 0), (2, M, N))))


def check(monkeypatch, kernel, a, b, initial, expected, tile, *more):
    grid = [ct.cdiv(size, side) for size, side in zip(initial.shape[-2:], tile, strict=False)]
    is_long = grid[0] * grid[1] * a.shape[-1] // tile[2] > MOST_INTERPRETED_STEPS
    for engine, cpu in [("interp", "host"), *(("jit", cpu) for cpu in CPUS)]:
        monkeypatch.setenv("TILEJIT_ENGINE", engine)
        monkeypatch.setenv("TILEJIT_CPU", cpu)
        out, rows = initial.copy(), 1 if is_long and engine == "interp" else grid[0]
        ct.launch(None, (rows, grid[1]), kernel, (a, b, out, *tile, *more))
        done = np.s_[..., : rows * tile[0], :]
        np.testing.assert_array_equal(out[done], expected[done], f"{engine} on {cpu}")


@pytest.mark.parametrize("types", list(itertools.product([np.int8, np.uint8], repeat=2)))
def test_bytes_of_each_signedness_saturate_once_for_each_op(types, monkeypatch):
    a, b = random_bytes((45, 2500), types[0]), random_bytes((2500, 70), types[1])
    for margin in (I32.max, 30_000_000, 50_000):  # never near the limit, after a while, at once
        initial = np.resize([I32.max - margin, I32.min + margin, 0], (45, 70)).astype(np.int32)
        expected = saturating_product(a, b, initial, 32)
        check(monkeypatch, k_loop_product, a, b, initial, expected, (32, 64, 32), False)


@pytest.mark.parametrize("tile", [(1, 16, 4), (16, 32, 16), (64, 128, 64)])
def test_bytes_in_small_tiles_and_transposed(tile, monkeypatch):
    a, b = random_bytes((70, 300), np.int8), random_bytes((130, 300), np.int8).T
    initial = np.full((70, 130), 5, np.int32)
    check(monkeypatch, k_loop_product, a, b, initial, a.astype(int) @ b.astype(int), tile, True)


def test_a_sum_of_bytes_that_outgrows_32_bits(monkeypatch):
    a, b = np.full((2, 40_000), 255, np.uint8), np.full((40_000, 16), 255, np.uint8)
    initial = np.zeros((2, 16), np.int32)
    check(monkeypatch, k_loop_product, a, b, initial, initial + I32.max, (2, 16, 256), True)


def test_a_batch_of_bytes(monkeypatch):
    a, b = random_bytes((2, 16, 32), np.int8), random_bytes((2, 32, 32), np.int8)
    initial = np.zeros((2, 16, 32), np.int32)
    initial[1] = I32.max - 1000
    expected = saturating_product(a, b, initial, 32)
    check(monkeypatch, batch_product, a, b, initial, expected, (16, 32, 32))


@pytest.mark.parametrize("dtype", [BF16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
@pytest.mark.parametrize(
    ("tile", "order"), [((32, 64, 32), "C"), ((4, 16, 2), "C"), ((64, 32, 64), "F")]
)
def test_narrow_floats(dtype, tile, order, monkeypatch):
    a, b, initial = (
        whole_numbers(45, 1300, dtype=float),
        whole_numbers(1300, 70, dtype=float),
        np.ones((45, 70), np.float32),
    )
    narrow = a.astype(dtype), b.astype(dtype, order)
    check(monkeypatch, k_loop_product, *narrow, initial, a @ b, tile, True)


@pytest.mark.parametrize(
    ("a_scale", "b_scale", "start"),
    [(-131, 100, 0), (100, -133, 0), (-70, -70, 0), (-60, -67, 0), (0, 0, 2.0**-140)],
)
def test_subnormal_operands_and_sums_are_kept(a_scale, b_scale, start, monkeypatch):
    a, b = np.zeros((32, 320)), whole_numbers(320, 64, dtype=float)
    if not start:  # ordinary tiles come before and after the tiny ones
        a[:, 64:128] = whole_numbers(32, 64, dtype=float) * 2.0**a_scale
        b[64:128] *= 2.0**b_scale
    initial, narrow = np.full((32, 64), start, np.float32), (a.astype(BF16), b.astype(BF16))
    check(monkeypatch, k_loop_product, *narrow, initial, start + a @ b, (32, 64, 32), False)
    halves = [np.stack(np.split(x, 10, axis))[1:3] for x, axis in zip(narrow, (1, 0), strict=True)]
    expected = start + halves[0].astype(np.float64) @ halves[1].astype(np.float64)
    check(monkeypatch, batch_product, *halves, np.stack([initial] * 2), expected, (32, 64, 32))


WIDTHS = [(200, 64), (30, 32)]  # of B and its tiles: with AVX2, only a narrow B leaves A unpacked


def test_a_tiny_element_is_found_anywhere_in_an_unpacked_a(monkeypatch):
    retune(monkeypatch, tuning.ZEN4)  # which reads A where it lies
    places = [(0, 0), (31, 63), (17, 100), (63, 191), (40, 199), (69, 5)]
    for (n, side), place in itertools.product(WIDTHS, places):
        b, initial = whole_numbers(200, n, dtype=float) * 2.0**100, np.zeros((70, n), np.float32)
        a = np.zeros((70, 203), BF16)[:, 1:201]  # rows at odd elements, too
        a[:] = whole_numbers(70, 200, dtype=float)
        a[place[0]], a[place] = 0, 2.0**-130
        args = a, b.astype(BF16), initial, a.astype(float) @ b
        check(monkeypatch, k_loop_product, *args, (32, side, 64), True)


@pytest.mark.parametrize(("n", "side"), WIDTHS)
def test_bytes_of_an_unpacked_a(n, side, monkeypatch):
    retune(monkeypatch, tuning.ZEN4)
    a, b = random_bytes((70, 303), np.uint8)[:, 1:301], random_bytes((300, n), np.int8)
    initial, expected = np.zeros((70, n), np.int32), a.astype(int) @ b.astype(int)
    check(monkeypatch, k_loop_product, a, b, initial, expected, (32, side, 64), True)


def test_one_tiny_element_changes_no_other_row():
    a, b = np.random.default_rng(0).standard_normal((2, 64, 64)).astype(BF16)
    results = np.zeros((2, 64, 64), np.float32)
    for out, corner in zip(results, (1, 2.0**-130), strict=True):
        a[0, 0] = corner
        ct.launch(None, (1, 1), k_loop_product, (a, b, out, 64, 64, 32, True))
    np.testing.assert_array_equal(*results[:, 1:])


@pytest.mark.parametrize(
    ("cpu", "dtype", "sums", "instruction"),
    [
        ("znver5", BF16, np.float32, "vdpbf16ps"),
        ("cascadelake", np.int8, np.int32, "vpdpbusd"),
        ("alderlake", np.uint8, np.int32, "vpdpbusd"),
        ("skylake-avx512", np.int8, np.int32, "vpmaddwd"),
        ("haswell", np.int8, np.int32, "vpmaddwd"),
    ],
)
def test_the_instructions_are_used(cpu, dtype, sums, instruction):
    x = np.zeros((256, 256), dtype)
    kernel = bind_kernel(k_loop_product, (x, x, x.astype(sums), 128, 128, 64, True))[0]
    assert kernel.variants.listing("asm", find_machine(cpu, "x86_64-linux-gnu")).count(
        instruction
    ) >= (24 if cpu == "haswell" else 48)
