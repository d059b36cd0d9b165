"""A few rows times a transposed matrix agree with the general kernel, the interpreter and NumPy."""

import ml_dtypes
import numpy as np
import pytest

ct = pytest.importorskip("cuda.tile")
from imitations import IMITATOR, imitated_dots  # noqa: E402, F401
from test_dot_instructions import HOST  # noqa: E402
from test_fast_paths import whole_numbers  # noqa: E402
from test_wide_blocks import normal  # noqa: E402

from tilejit.cutile.frontend import bind_kernel  # noqa: E402
from tilejit.runtime import widths  # noqa: E402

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
    """From the general kernel, the thin one and the interpreter."""
    found = []
    for engine, fewest_bytes in [("jit", 1 << 40), ("jit", 0), ("interp", 0)]:
        monkeypatch.setenv("TILEJIT_ENGINE", engine)
        monkeypatch.setattr(widths, "FEWEST_BYTES", fewest_bytes)
        found.append(initial.copy())
        compiled, *bound = bind_kernel(linear, (x, weight, found[-1], *more))
        compiled.run(compiled.make_launch((ct.cdiv(initial.shape[1], 32), 1, 1), *bound))
    assert any(len(x) <= rows < 2 * len(x) for *_, rows in compiled.variants._compiled)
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
@pytest.mark.parametrize("cpu", ["host", *["x86-64-v2", IMITATOR] * HOST.has("avx2")])
def test_sums_keep_their_order(form, dtype, cpu, monkeypatch):
    monkeypatch.setenv("TILEJIT_CPU", cpu)
    x, weight, initial = normal(2, 500, dtype=dtype), normal(70, 500, dtype=dtype), normal(2, 70)
    general, thin, _ = results(monkeypatch, x, weight, initial, 16, form)
    assert general.tobytes() == thin.tobytes()
    tolerance = 1 if form == "tf32" else 1e-3  # tf32 keeps 11 bits of each factor
    np.testing.assert_allclose(
        thin, initial + x.astype(float) @ weight.T.astype(float), rtol=0, atol=tolerance
    )
