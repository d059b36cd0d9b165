"""Each fast path is taken where it should be, and agrees with NumPy and the interpreter."""

import math

import ml_dtypes
import numpy as np
import pytest

ct = pytest.importorskip("cuda.tile")
import tilejit.cpu  # noqa: E402
from tilejit.cutile.frontend import bind_kernel  # noqa: E402

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


def whole_numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def check(kernel, grid, args, out, expected, monkeypatch, taken=(), engines=("interp", "jit")):
    before = out.copy()
    for engine in engines:
        monkeypatch.setenv("TILEJIT_ENGINE", engine)
        out[...] = before
        ct.launch(None, grid, kernel, args)
        np.testing.assert_array_equal(out, expected, engine)
    code = bind_kernel(kernel, args)[0].llvm_ir() if taken else ""
    assert [mark for mark in taken if mark not in code] == []


@ct.kernel
def product(a, b, out, M: Int, N: Int, K: Int):
    total = ct.zeros((M, N), ct.float32)
    for k in range(ct.cdiv(a.shape[1], K)):
        left = ct.load(a, (ct.bid(0), k), (M, K), padding_mode=ZERO)
        total = ct.mma(left, ct.load(b, (k, ct.bid(1)), (K, N), padding_mode=ZERO), total)
    ct.store(out, (ct.bid(0), ct.bid(1)), total)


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
        marks = ("pairs", "@find_panel", "@spread")
        check(product, grid, (a, b, out, 32, 128, 16), out, expected, monkeypatch, marks)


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
    args, marks = (a, b, decays, out, m, n, axis), ["ptr %scales, i64"] * (axis == 0 and m > 8)
    check(decaying_products, (1,), args, out, expected, monkeypatch, marks)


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
    check(summed_products, (1,), (a, b, out, start), out, expected, monkeypatch, ["%pairs"])


def test_packed_tiles_do_not_outlive_their_launch():
    a, b, out = whole_numbers(256, 256), whole_numbers(256, 256), np.zeros((256, 256), np.float32)
    for _ in range(3):
        b += 1
        ct.launch(None, (8, 2), product, (a, b, out, 32, 128, 16))
        np.testing.assert_array_equal(out, a @ b)


@ct.kernel
def row_statistics(x, out, WIDTH: Int):
    lanes = ct.arange(WIDTH, dtype=ct.int32)
    values = ct.gather(x, (ct.bid(0), lanes), padding_value=3.0)
    shifted = (values - ct.max(values)) * (values + 1) * 2 + 1
    inside = ct.where(lanes < x.shape[1] - 1, shifted, 5.0)
    ct.scatter(out, (ct.bid(0), lanes), shifted + ct.sum(shifted) + ct.sum(inside))


@pytest.mark.parametrize("spare", [0, 200])
def test_padded_tails_count_as_if_they_were_computed(spare, monkeypatch):
    for length in (1, 63, 64, 65, 300, 449, 511, 512):
        x, out = whole_numbers(3, length), np.zeros((3, min(512, length + spare)), np.float32)
        values = np.pad(x, [(0, 0), (0, 512 - length)], constant_values=3)
        shifted = (values - values.max(1, keepdims=True)) * (values + 1) * 2 + 1
        inside = np.where(np.arange(512) < length - 1, shifted, 5)
        expected = (shifted + (shifted + inside).sum(1, keepdims=True))[:, : out.shape[1]]
        marks = ("llvm.prefetch", "@copy_in")
        check(row_statistics, (3,), (x, out, 512), out, expected, monkeypatch, marks)


@ct.kernel
def chosen(x, flags, out):
    lanes = ct.bid(0) * 64 + ct.arange(64, dtype=ct.int32)
    ct.scatter(out, lanes, ct.gather(x, lanes, mask=ct.gather(flags, lanes) > 0, padding_value=9))


def test_a_mask_made_of_data_keeps_the_vector_load(monkeypatch):
    x, flags, out = whole_numbers(150), whole_numbers(200), np.zeros(200, np.float32)
    expected = np.where(flags > 0, np.pad(x, (0, 50), constant_values=9), 9)
    check(chosen, (4,), (x, flags, out), out, expected, monkeypatch)


@ct.kernel
def histogram(x, counts):
    ct.atomic_add(counts, ct.load(x, (ct.bid(0),), (256,)), 3)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("bins", [1, 100, 100_000])
def test_histograms_are_tallied_privately(dtype, bins, monkeypatch):
    x = np.random.default_rng(0).integers(-2, bins + 2, 256 * 40, np.int32)
    counts = np.ones(bins, dtype)
    expected = 1 + 3 * np.bincount(x[(x >= 0) & (x < bins)], minlength=bins)
    check(histogram, (40,), (x, counts), counts, expected, monkeypatch, ["%tally"])


@pytest.mark.parametrize("bins", [1 << 18, (1 << 18) + 1])
def test_the_most_bins_that_are_tallied_and_one_more(bins, monkeypatch):
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "1")  # so that a chunk has more updates than bins
    x = np.random.default_rng(0).integers(-2, bins + 2, 256 * 4000, np.int32)
    counts = np.ones(bins, np.int32)
    expected = 1 + 3 * np.bincount(x[(x >= 0) & (x < bins)], minlength=bins)
    check(histogram, (4000,), (x, counts), counts, expected, monkeypatch)


@ct.kernel
def unchecked_histogram(x, counts):
    bins = ct.load(x, (ct.bid(0),), (256,))
    ct.atomic_add(counts, bins, 1, check_bounds=False)


def test_a_tallied_histogram_reports_a_stray_lane():
    x, counts = np.zeros(256 * 40, np.int32), np.zeros(10, np.int32)
    x[256 * 7 + 100] = 10
    with pytest.raises(tilejit.KernelError, match=r"block \(7, 0, 0\) updates element 10 "):
        ct.launch(None, (40,), unchecked_histogram, (x, counts))


def test_a_histogram_that_the_kernel_reads_through_another_argument_is_not_deferred(monkeypatch):
    x = np.zeros(512, np.int32)
    x[:256] = 256  # the first block changes what the second one loads
    expected = x.copy()
    expected[256] += 3 * 256
    expected[0] += 3 * 255
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "1")
    check(histogram, (2,), (x, x), x, expected, monkeypatch)


@ct.kernel
def transpose(x, out, SIDE: Int):
    tile = ct.load(x, (ct.bid(0), ct.bid(1)), (SIDE, SIDE))
    ct.store(out, (ct.bid(1), ct.bid(0)), tile.transpose())


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.float64])
def test_transposes_go_through_registers(dtype, monkeypatch):
    x, out = whole_numbers(70, 100, dtype=dtype), np.zeros((100, 70), dtype)
    check(transpose, (3, 4), (x, out, 32), out, x.T, monkeypatch, ["shufflevector"])


def test_a_tile_may_be_transposed_onto_itself(monkeypatch):
    x = whole_numbers(32, 32)
    check(transpose, (1, 1), (x, x, 32), x, x.T.copy(), monkeypatch)


@ct.kernel
def fibonacci(x, out, steps):
    a = b = ct.load(x, (0, 0), (16, 16))
    for _ in range(steps):
        a, b = b + 1, a + b.transpose()
    ct.store(out, (0, 0), a - b)


@pytest.mark.parametrize("steps", [0, 1, 6])
def test_carried_tiles_change_all_at_once(steps, monkeypatch):
    a = b = x = whole_numbers(16, 16)
    for _ in range(steps):
        a, b = b + 1, a + b.T
    out = np.full_like(x, math.nan)
    check(fibonacci, (1,), (x, out, steps), out, a - b, monkeypatch)


@ct.kernel
def move_rows(table, sources, targets, out, WIDTH: Int):
    columns = ct.arange(WIDTH, dtype=ct.int32)[None, :]
    source = ct.load(sources, (ct.bid(0),), (4,))[:, None]
    target = ct.load(targets, (ct.bid(0),), (4,))[:, None]
    ct.scatter(out, (target, columns), ct.gather(table, (source, columns)))


@pytest.mark.parametrize(("width", "dtype"), [(8, np.int8), (256, np.float32)])
def test_rows_that_a_table_picks_are_copied_whole_or_in_part(width, dtype, monkeypatch):
    sources, targets = np.int32([[5, 0, 9, 5, 2, -1, 1, 3], [7, 2, 0, 4, 8, 1, 6, 3]])
    for columns in (width, width - 3):
        table, out = whole_numbers(6, columns, dtype=dtype), np.full((9, columns), 9, dtype)
        expected = out.copy()
        expected[targets] = np.pad(table, [(0, 4), (0, 0)])[sources]
        check(move_rows, (2,), (table, sources, targets, out, width), out, expected, monkeypatch)
