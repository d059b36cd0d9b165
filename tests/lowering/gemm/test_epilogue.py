"""Sums that go straight to their array are the ones that a store would have put there."""

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

import tilejit
from tests.support.arrays import whole_numbers
from tests.support.launching import applied, check

Text = ct.Constant[str]
ZERO = ct.PaddingMode.ZERO


def engines_for(k):
    """The longest loop is there to fill the list of pairs, which the interpreter does not have."""
    return ("interp", "jit") if k < 9000 else ("jit",)


def product(a, b, out, other, FORM: Text):
    place = ct.bid(0), ct.bid(1)
    total = ct.load(out, place, (32, 64)) if FORM == "added" else ct.zeros((32, 64), out.dtype)
    for k in range(ct.cdiv(a.shape[1], 16)):
        left = ct.load(a, (place[0], k), (32, 16), padding_mode=ZERO)
        total = ct.mma(left, ct.load(b, (k, place[1]), (16, 64), padding_mode=ZERO), total)
    if FORM == "swapped":
        old = ct.load(out, place, (32, 64))
    ct.store(out, (ct.bid(0), ct.bid(1)), total * 2 if FORM == "doubled" else total)
    if FORM == "swapped":
        ct.store(other, place, old)
    elif FORM == "twice":
        ct.store(other, place, total)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", ["plain", "added", "doubled", "swapped", "twice"])
def test_whole_and_ragged_tiles(form, dtype, remarks, monkeypatch):
    kernel = ct.kernel(product)
    for m, n, k in [(96, 128, 48), (70, 150, 9000), (64, 64, 0), (35, 64, 600)]:
        a, b, start = (whole_numbers(*shape, dtype=dtype) for shape in ((m, k), (k, n), (m, n)))
        for rows in (slice(None), slice(None, None, -2)):
            out, other = np.zeros((2 * m, n + 3), dtype)[rows][:m, 1 : n + 1], np.zeros_like(start)
            out[...], grid = start, (ct.cdiv(m, 32), ct.cdiv(n, 64))
            expected = a @ b * (1 + (form == "doubled")) + start * (form == "added")
            args = a, b, out, other, form
            check(kernel, grid, args, out, expected, monkeypatch, engines=engines_for(k))
            assert np.count_nonzero(out.base) == np.count_nonzero(out)
            np.testing.assert_array_equal(other, {"swapped": start, "twice": out}.get(form, 0))
    assert ("epilogue" in applied(remarks)) == (form in ("plain", "added"))


@pytest.mark.parametrize("types", [(np.int8, np.int32), (ml_dtypes.bfloat16, np.float32)])
def test_the_sums_of_dot_instructions(types, remarks, monkeypatch):
    kernel = ct.kernel(product)
    for m, n, k in [(96, 128, 48), (70, 150, 3000)]:
        a, b, out = whole_numbers(m, k), whole_numbers(k, n), np.zeros((m, n), types[1])
        args = a.astype(types[0]), b.astype(types[0]), out, out.copy(), "plain"
        check(kernel, (ct.cdiv(m, 32), ct.cdiv(n, 64)), args, out, a @ b, monkeypatch)
    assert "epilogue" in applied(remarks)


def rounded_product(a, b, out):
    place, total = (ct.bid(0), ct.bid(1)), ct.zeros((32, 64), ct.float32)
    for k in range(ct.cdiv(a.shape[1], 16)):
        left = ct.load(a, (place[0], k), (32, 16), padding_mode=ZERO)
        total = ct.mma(left, ct.load(b, (k, place[1]), (16, 64), padding_mode=ZERO), total)
    ct.store(out, place, total.astype(out.dtype))


@pytest.mark.parametrize("operands", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("result", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_sums_rounded_on_their_way(operands, result, remarks, monkeypatch):
    kernel = ct.kernel(rounded_product)
    for m, n, k in [(96, 128, 48), (70, 150, 9000), (64, 64, 0), (35, 64, 600)]:
        a, b = whole_numbers(m, k) * 8, whole_numbers(k, n)
        a[3], a[4, :1], b[:1] = 2.0**-133, np.nan, 1  # subnormal in bf16, and a row of NaN
        expected = (a.astype(float) @ b).astype(np.float32).astype(result)
        for rows in (slice(None), slice(None, None, -2)):
            out = np.zeros((2 * m, n + 3), result)[rows][:m, 1 : n + 1]
            args, grid = (
                (a.astype(operands), b.astype(operands), out),
                (ct.cdiv(m, 32), ct.cdiv(n, 64)),
            )
            check(kernel, grid, args, out, expected, monkeypatch, engines=engines_for(k))
            assert np.count_nonzero(out.base) == np.count_nonzero(out)
    assert ("epilogue" in applied(remarks)) == (result is not np.float64)


def test_operands_shorter_than_the_result(monkeypatch):
    a, b, out = whole_numbers(20, 40), whole_numbers(40, 10), np.ones((32, 64), np.float32)
    expected = np.pad(a @ b, [(0, 12), (0, 54)])
    check(ct.kernel(product), (1, 1), (a, b, out, out, "plain"), out, expected, monkeypatch)


def test_a_result_in_its_operands_place(monkeypatch):
    a, b = whole_numbers(32, 64), whole_numbers(64, 64)
    check(ct.kernel(product), (1, 1), (a, b, a, a, "plain"), a, a @ b, monkeypatch)


def test_rows_that_overlap_are_stored_in_order(monkeypatch):
    a, b, memory = whole_numbers(32, 40), whole_numbers(40, 64), np.zeros(95, np.float32)
    out, expected = np.lib.stride_tricks.as_strided(memory, (32, 64), (4, 4)), memory.copy()
    for row, sums in enumerate(a @ b):
        expected[row : row + 64] = sums
    check(ct.kernel(product), (1, 1), (a, b, out, a, "plain"), memory, expected, monkeypatch)


def test_pointers_past_the_array_still_fault(request):
    kernel = tilejit.compile(request.config.rootpath / "examples" / "triton_matmul.mlir")
    a, b, memory = whole_numbers(128, 40), whole_numbers(40, 128), np.zeros((128, 128), np.float32)
    with pytest.raises(tilejit.KernelError, match="writes element 16256 of"):
        kernel.launch((1, 1), a, b, memory[:127], 128, 128, 40)
    assert not memory[127].any()
    kernel.launch((1, 1), a, b, memory, 128, 128, 40)
    np.testing.assert_array_equal(memory, a @ b)
