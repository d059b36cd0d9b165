"""Products of a few rows or columns agree with the general kernel, the interpreter and NumPy."""

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

from tests.support.arrays import between_guard_pages, normal, whole_numbers
from tests.support.imitations import IMITATORS
from tests.support.launching import applied, launch_once
from tests.support.machines import HOST, as_if_large

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def linear(x, weight, out, M: Int, FORM: ct.Constant[str]):
    total = ct.load(out, (0, ct.bid(0)), (M, 32), padding_mode=ZERO)
    for k in range(ct.cdiv(x.shape[1], 16)):
        left = ct.load(x, (0, k), (M, 16), padding_mode=ZERO)
        right = ct.load(weight, (ct.bid(0), k), (32, 16), padding_mode=ZERO).transpose()
        if FORM == "tf32":
            left, right = left.astype(ct.tfloat32), right.astype(ct.tfloat32)
        total = total + left @ right if FORM == "apart" else ct.mma(left, right, total)
    ct.store(out, (0, ct.bid(0)), total)


def results(monkeypatch, x, weight, initial, *more):
    """From the general microkernel, the skinny one and the interpreter."""
    as_if_large(monkeypatch)
    found = []
    for engine, disabled in [("jit", "all"), ("jit", ""), ("interp", "")]:
        monkeypatch.setenv("TILEJIT_ENGINE", engine)
        monkeypatch.setenv("TILEJIT_DISABLE", disabled)
        found.append(initial.copy())
        taken = launch_once(linear, (ct.cdiv(initial.shape[1], 32),), (x, weight, found[-1], *more))
        assert ("transposed-b" in taken) == (engine == "jit" and not disabled)
    return found


@pytest.mark.parametrize(
    ("dtype", "form"),
    [
        *((dtype, "plain") for dtype in (np.float32, np.float64, np.float16, ml_dtypes.bfloat16)),
        (ml_dtypes.float8_e4m3fn, "plain"),
        (np.float32, "tf32"),
        (np.float32, "apart"),
    ],
)
@pytest.mark.parametrize(("rows", "height", "kept"), [(1, 1, 1), (1, 16, 3), (3, 8, 8), (8, 16, 9)])
@pytest.mark.slow
def test_every_element_is_right(dtype, form, rows, height, kept, monkeypatch):
    for n, k in [(64, 64), (75, 8300)]:
        x, weight = whole_numbers(rows, k), whole_numbers(n, k)
        initial = whole_numbers(kept, n + 1, dtype=np.result_type(np.float32, dtype))
        expected = initial + np.pad(x @ weight.T, [(0, kept - rows), (0, 1)])
        narrow = x.astype(dtype), weight.astype(dtype)
        for out in results(monkeypatch, *narrow, initial, height, form):
            np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("form", "dtype"),
    [*((form, np.float32) for form in ("plain", "tf32", "apart")), ("plain", ml_dtypes.bfloat16)],
)
@pytest.mark.parametrize("cpu", ["host", *["x86-64-v2", *IMITATORS] * HOST.has("avx2")])
def test_sums_keep_their_order(form, dtype, cpu, monkeypatch):
    monkeypatch.setenv("TILEJIT_CPU", cpu)
    x, weight, initial = normal(2, 500, dtype=dtype), normal(70, 500, dtype=dtype), normal(2, 70)
    general, skinny, _ = results(monkeypatch, x, weight, initial, 16, form)
    assert general.tobytes() == skinny.tobytes()
    tolerance = 1 if form == "tf32" else 1e-3  # tf32 keeps 11 bits of each factor
    np.testing.assert_allclose(
        skinny, initial + x.astype(float) @ weight.T.astype(float), rtol=0, atol=tolerance
    )


@ct.kernel
def product(a, b, out, M: Int, N: Int, K: Int, IS_LOOP: ct.Constant[bool]):
    row, column = ct.bid(0), ct.bid(1)
    total = ct.load(out, (row, column), (M, N), padding_mode=ZERO)
    if IS_LOOP:
        for k in range(ct.cdiv(a.shape[1], K)):
            left = ct.load(a, (row, k), (M, K), padding_mode=ZERO)
            total = ct.mma(left, ct.load(b, (k, column), (K, N), padding_mode=ZERO), total)
    else:
        left = ct.load(a, (row, 0), (M, K), padding_mode=ZERO)
        total = ct.mma(left, ct.load(b, (0, column), (K, N), padding_mode=ZERO), total)
    ct.store(out, (row, column), total)


def multiplied(monkeypatch, engine, a, b, initial, tile, is_loop):
    monkeypatch.setenv("TILEJIT_ENGINE", engine)
    out = initial.copy()
    launch_once(product, (*map(ct.cdiv, out.shape, tile), 1), (a, b, out, *tile, is_loop))
    return out


# Each tile, and the factor that lies transposed.
SKINNY = [
    ((1, 256, 64), "b"),
    ((2, 16, 16), "b"),
    ((8, 32, 128), "b"),
    ((1, 64, 32), ""),
    ((2, 128, 4), ""),
    ((64, 1, 32), ""),
    ((32, 8, 16), ""),
    ((64, 2, 8), "a"),
    ((128, 8, 32), "ab"),
]


@pytest.mark.parametrize(("tile", "transposed"), SKINNY, ids=str)
@pytest.mark.parametrize("is_loop", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.float8_e5m2])
@pytest.mark.slow
def test_skinny_tiles_give_the_bits_of_square_ones(tile, transposed, is_loop, dtype, monkeypatch):
    m, n, k = 2 * tile[0] + 3, 2 * tile[1] + 3, 1100 if is_loop else tile[2] - 1
    a, b = normal(m, k, dtype=dtype), normal(k, n, dtype=dtype)
    a, b = (
        x.copy("F" if name in transposed else "C") for name, x in zip("ab", (a, b), strict=True)
    )
    initial = normal(m, n, dtype=np.result_type(np.float32, dtype))
    skinny = multiplied(monkeypatch, "jit", a, b, initial, tile, is_loop)
    exact = initial + a.astype(float) @ b.astype(float)
    slow = multiplied(monkeypatch, "interp", a, b, initial, tile, is_loop)
    for expected in (exact, slow):
        np.testing.assert_allclose(skinny, expected, rtol=0, atol=1e-2 if is_loop else 1e-3)
    square_has_a_dot = HOST.multiplies_bf16 or (HOST.has_amx and tile[1] < HOST.lanes)
    if dtype != ml_dtypes.float8_e5m2 or not square_has_a_dot:  # which has an order of its own
        square = multiplied(monkeypatch, "jit", a, b.copy("C"), initial, (16, 16, tile[2]), is_loop)
        assert skinny.tobytes() == square.tobytes()


@ct.kernel
def three_steps(a, b, out):
    total = ct.zeros((64, 4), ct.float32)
    for k in range(3):
        total = ct.mma(ct.load(a, (0, k), (64, 32)), ct.load(b, (k, 0), (32, 4)), total)
    ct.store(out, (0, 0), total)


def test_a_loop_over_few_columns_stops_at_its_last_step(monkeypatch):
    """No array has few rows, so the steps would be merged if the product were not swapped."""
    as_if_large(monkeypatch)
    a, b, out = whole_numbers(64, 256), whole_numbers(256, 16), np.zeros((64, 16), np.float32)
    launch_once(three_steps, (1, 1, 1), (a, b, out))
    np.testing.assert_array_equal(out[:, :4], a[:, :96] @ b[:96, :4])


@pytest.mark.parametrize("form", ["plain", "apart"])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_transposed_matrix_is_read_in_place_up_to_its_very_edge(form, rows, monkeypatch):
    fewest = HOST.lanes // 2 + 1  # or the tile would shrink to less than a vector
    for n in (fewest, 32 + 7, 32 + 8, 32 + 9, 32 + 16, 32 + 21, 32 + 31):
        x, initial = normal(rows, 2048), normal(rows, n)
        for at_end in (False, True):
            weight = between_guard_pages(n * 2048, np.dtype(np.float32), at_end).reshape(n, 2048)
            weight[...] = normal(n, 2048)
            general, skinny, slow = results(monkeypatch, x, weight, initial, 16, form)
            assert general.tobytes() == skinny.tobytes()
            for expected in (slow, initial + x.astype(float) @ weight.T):
                np.testing.assert_allclose(skinny, expected, rtol=0, atol=1e-2)


def test_kept_columns_past_a_transposed_matrix_still_meet_its_padding(monkeypatch):
    x, weight = whole_numbers(1, 2048), whole_numbers(50, 2048)
    x[0, 7], weight[:, 7] = np.inf, 1
    for out in results(monkeypatch, x, weight, np.zeros((1, 53), np.float32), 16, "plain"):
        np.testing.assert_array_equal(out[0], [np.inf] * 50 + [np.nan] * 3)


@ct.kernel
def chosen_steps(x, weight, steps, out):
    total = ct.zeros((16, 32), ct.float32)
    for n in range(steps.shape[1]):
        of_x, of_weight = ct.load(steps, (0, n), ()), ct.load(steps, (1, n), ())
        left = ct.load(x, (0, of_x), (16, 16), padding_mode=ZERO)
        right = ct.load(weight, (ct.bid(0), of_weight), (32, 16), padding_mode=ZERO)
        total = ct.mma(left, right.transpose(), total)
    ct.store(out, (0, ct.bid(0)), total)


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_steps_that_adjoin_only_here_and_there(rows, remarks, monkeypatch):
    as_if_large(monkeypatch)
    x, weight, rng = whole_numbers(rows, 1030), whole_numbers(45, 1030), np.random.default_rng(0)
    wide_x, wide_weight = (np.pad(each, [(0, 0), (0, 10)]) for each in (x, weight))
    for length in (1, 2, 3, 7, 70, 600):
        strides = rng.choice([1, 0, 2, -1], (2, length), p=[0.85, 0.05, 0.05, 0.05])
        steps = (strides.cumsum(axis=1) % 65).astype(np.int32)
        of_x, of_weight = (16 * steps[..., None] + np.arange(16)).reshape(2, -1)
        expected = wide_x[:, of_x] @ wide_weight[:, of_weight].T
        for engine in ("interp", "jit"):
            monkeypatch.setenv("TILEJIT_ENGINE", engine)
            out = np.ones((rows, 45), np.float32)
            launch_once(chosen_steps, (2, 1, 1), (x, weight, steps, out))
            np.testing.assert_array_equal(out, expected, engine)
    assert "transposed-b" in applied(remarks)
