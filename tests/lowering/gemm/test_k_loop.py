"""Products in a loop along K, of every shape and with every kind of edge."""

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

from tests.support.arrays import whole_numbers
from tests.support.kernels import product
from tests.support.launching import check

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("order", ["C", "F"])
def test_long_products_with_thin_and_ragged_edges(dtype, order, monkeypatch):
    for m, n, k in [(1, 130, 70), (9, 64, 1100), (70, 200, 300), (33, 1, 8300), (5, 5, 0)]:
        a, b = whole_numbers(m, k, dtype=dtype), whole_numbers(k, n, dtype=dtype).copy(order)
        b[:1, -1] = np.inf  # padded rows give NaN here, and the stored tile shows them
        out = np.full((-(-m // 32) * 32, -(-n // 128) * 128), 7, np.float32)
        wide_a = np.pad(a.astype(np.float64), [(0, out.shape[0] - m), (0, 0)])
        wide_b = np.pad(b.astype(np.float64), [(0, 0), (0, out.shape[1] - n)])
        with np.errstate(invalid="ignore"):
            expected = np.einsum("ik,kj->ij", wide_a, wide_b)
        grid = out.shape[0] // 32, out.shape[1] // 128
        taken = ("k-loop", "pack-cache") * bool(k)
        check(product, grid, (a, b, out, 32, 128, 16), out, expected, monkeypatch, taken)


@pytest.mark.parametrize("columns", [1, 16, 17, 32, 33, 64, 65, 96, 97, 128])
def test_a_product_computes_all_that_is_stored(columns, monkeypatch):
    for m, k in [(9, 1), (31, 15), (32, 17), (20, 1030)]:
        a, b = whole_numbers(m, k), whole_numbers(k, columns)
        for spare in (-1, 0, 1):
            out = np.full((m + spare, max(1, columns + spare)), 7, np.float32)
            expected = np.pad(a @ b, (0, 1))[: len(out), : out.shape[1]]
            check(product, (2, 2), (a, b, out, 32, 128, 16), out, expected, monkeypatch)


@pytest.mark.parametrize("rows", [1, 8, 9])
def test_a_few_rows_times_long_ones(rows, monkeypatch):
    a, b = whole_numbers(rows, 100), whole_numbers(100, 1100)
    out = np.full((rows, 1100), 7, np.float32)
    check(product, (1, 3), (a, b, out, 16, 512, 16), out, a @ b, monkeypatch)


def test_padding_along_k_still_gives_a_zero_its_sign():
    a, b = np.full((32, 4), -(2.0**-100), np.float32), np.full((4, 128), 2.0**-100, np.float32)
    out = np.ones((32, 128), np.float32)
    ct.launch(None, (1, 1), product, (a, b, out, 32, 128, 16))
    assert not out.view(np.int32).any()  # -0 from the products, plus the padding's +0


@ct.kernel
def linear(x, weight, out, M: Int):
    total = ct.load(out, (ct.bid(0), ct.bid(1)), (M, 128))
    for k in range(ct.cdiv(x.shape[1], 32)):
        left = ct.load(x, (ct.bid(0), k), (M, 32), padding_mode=ZERO)
        right = ct.load(weight, (ct.bid(1), k), (128, 32), padding_mode=ZERO)
        total = ct.mma(left, right.transpose(), total)
    ct.store(out, (ct.bid(0), ct.bid(1)), total)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("height", [16, 32])
def test_few_rows_times_a_transposed_matrix(dtype, height, monkeypatch):
    for m, n in [(1, 131), (40, 200)]:
        x, weight, out = whole_numbers(m, 300), whole_numbers(n, 300), whole_numbers(m, n)
        args, grid = (x.astype(dtype), weight.astype(dtype), out, height), (ct.cdiv(m, height), 2)
        check(linear, grid, args, out, out + x @ weight.T, monkeypatch)


@ct.kernel
def decaying_products(a, b, decays, out, M: Int, N: Int, AXIS: Int):
    total = ct.load(out, (0, 0), (M, N))
    for k in range(3):
        decay = ct.load(decays, (k, 0), (1, (M, N)[AXIS])).reshape(((M, 1), (1, N))[AXIS])
        left, right = ct.load(a, (0, k), (M, 16)), ct.load(b, (k, 0), (16, N))
        total = ct.mma(left, right, decay * total if N > 32 else total * decay)
    ct.store(out, (0, 0), total)


@pytest.mark.parametrize(("m", "n"), [(64, 64), (32, 128), (16, 4), (8, 32)])
@pytest.mark.parametrize("axis", [0, 1])
def test_sums_that_are_scaled_before_each_product(m, n, axis, monkeypatch):
    a, b, decays = whole_numbers(m, 48), whole_numbers(48, n), whole_numbers(3, (m, n)[axis])
    expected = out = whole_numbers(m, n)
    for k, part in enumerate(np.split(np.arange(48), 3)):
        expected = expected * np.expand_dims(decays[k], 1 - axis) + a[:, part] @ b[part]
    args = a, b, decays, out, m, n, axis
    check(decaying_products, (1,), args, out, expected, monkeypatch)


@ct.kernel
def summed_products(a, b, out, start: ct.Constant[float]):
    total = ct.full((16, 64), start, ct.float32)
    for k in range(ct.cdiv(a.shape[1], 16)):
        total += ct.load(a, (0, k), (16, 16), padding_mode=ZERO) @ ct.load(
            b, (k, 0), (16, 64), padding_mode=ZERO
        )
    ct.store(out, (0, 0), total)


@pytest.mark.parametrize("rows", [1, 13])
@pytest.mark.parametrize("start", [0.0, 2.0**24])
def test_a_sum_of_products_rounds_after_each_one(rows, start, monkeypatch):
    a, b, out = whole_numbers(rows, 1000), whole_numbers(1000, 50), np.zeros((rows, 50), np.float32)
    expected = np.full_like(out, start)
    for k in range(0, 1000, 16):
        expected += a[:, k : k + 16] @ b[k : k + 16]
    check(summed_products, (1,), (a, b, out, start), out, expected, monkeypatch, ["k-loop"])


def test_packed_tiles_do_not_outlive_their_launch():
    a, b, out = whole_numbers(256, 256), whole_numbers(256, 256), np.zeros((256, 256), np.float32)
    for _ in range(3):
        b += 1
        ct.launch(None, (8, 2), product, (a, b, out, 32, 128, 16))
        np.testing.assert_array_equal(out, a @ b)
