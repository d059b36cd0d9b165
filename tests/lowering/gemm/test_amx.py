"""Products on AMX, on an imitation of it, and in the vector code that stands in for it."""

import subprocess
import sys
import textwrap

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

from tests.support.arrays import normal, random_bytes, whole_numbers
from tests.support.imitations import AMX_IMITATOR
from tests.support.kernels import k_loop_product
from tests.support.launching import launch_once
from tests.support.machines import HOST, as_if_large
from tilejit.cutile.frontend import bind_kernel
from tilejit.runtime.aot import export
from tilejit.runtime.jit import llvm
from tilejit.system.cpu import may_use_amx

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
BF16 = ml_dtypes.bfloat16
HAS_AMX = HOST.has_amx and may_use_amx()
needs_amx = pytest.mark.skipif(not HAS_AMX, reason="this machine has no AMX")


@pytest.fixture(params=["host"] * HAS_AMX + [AMX_IMITATOR] * HOST.has("avx2"))
def amx(request, monkeypatch):
    monkeypatch.setenv("TILEJIT_CPU", request.param)
    as_if_large(monkeypatch)


@ct.kernel
def product(a, b, out, M: Int, N: Int, K: Int, FORM: ct.Constant[str]):
    row, column = ct.bid(0), ct.bid(1)
    total = ct.zeros((M, N), ct.float32)
    for k in range(ct.cdiv(a.shape[1], K)):
        left = ct.load(a, (row, k), (M, K), padding_mode=ZERO)
        if FORM == "transposed":
            right = ct.load(b, (column, k), (N, K), padding_mode=ZERO).transpose()
        else:
            right = ct.load(b, (k, column), (K, N), padding_mode=ZERO)
        if FORM == "apart":
            total += ct.mma(left, right, ct.zeros((M, N), ct.float32))
        else:
            total = ct.mma(left, right, total)
        if FORM == "watched":
            total = ct.maximum(total, -1e30)
    ct.store(out, (row, column), total.astype(out.dtype))


def multiplied(a, b, tile, form, dtype=np.float32):
    out = np.zeros((len(a), b.shape[1]), dtype)
    args = a, b.T.copy() if form == "transposed" else b, out, *tile, form
    launch_once(product, (*map(ct.cdiv, out.shape, tile), 1), args)
    return out


def as_intel_defines_it(a, b, step):
    """A product of two bf16 numbers is exact in f32, so NumPy rounds each sum as an FMA would."""
    a, b, chunk = a.astype(np.float32), b.astype(np.float32), min(step, 32)
    total = np.zeros((len(a), b.shape[1]), np.float32)
    for start in range(0, len(b), chunk):
        halves = np.zeros((2, *total.shape), np.float32)
        for k in range(start, min(start + chunk, len(b))):
            halves[k % 2] += np.outer(a[:, k], b[k])
        total += halves[0] + halves[1]
    return total


FORMS = [
    (150, (64, 64, 64), "plain"),
    (150, (16, 16, 16), "plain"),
    (150, (32, 128, 32), "transposed"),
    (70, (32, 32, 64), "watched"),
    (70, (32, 64, 64), "apart"),
    (20, (16, 64, 32), "transposed"),
    (60, (64, 128, 64), "transposed"),
    (3, (4, 32, 32), "plain"),
    (1, (16, 64, 64), "transposed"),
    (7, (8, 32, 16), "transposed"),
    (2, (2, 32, 128), "transposed"),
]


@pytest.mark.parametrize(("rows", "tile", "form"), FORMS, ids=str)
@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_every_form_agrees_with_the_interpreter(rows, tile, form, dtype, amx, monkeypatch):
    a, b = whole_numbers(rows, 300, dtype=float), whole_numbers(300, 140, dtype=float)
    for engine in ("jit", "interp"):
        monkeypatch.setenv("TILEJIT_ENGINE", engine)
        out = multiplied(a.astype(BF16), b.astype(BF16), tile, form, dtype)
        np.testing.assert_array_equal(out, (a @ b).astype(dtype), engine)


@pytest.mark.parametrize(("rows", "tile", "form"), FORMS, ids=str)
@pytest.mark.parametrize("has_tiny_element", [False, True])
def test_every_form_rounds_alike(rows, tile, form, has_tiny_element, amx):
    a, b = normal(rows, 1300, dtype=BF16), normal(1300, 140, dtype=BF16)
    if has_tiny_element:
        b[:, 5], b[700, 5], a[:, 700] = 0, 2.0**-130, 3
    step = tile[2]
    parts = [slice(k, k + step) for k in range(0, 1300, step)] if form == "apart" else [slice(None)]
    expected = sum(as_intel_defines_it(a[:, part], b[part], step) for part in parts)
    np.testing.assert_array_equal(multiplied(a, b, tile, form), expected)


@pytest.mark.parametrize("dtype", [BF16, np.float16])
def test_sums_are_rounded_on_their_way_out(dtype, amx):
    a, b = normal(140, 2200, dtype=BF16), normal(2200, 270, dtype=BF16)
    expected = as_intel_defines_it(a, b, 64).astype(dtype)
    assert multiplied(a, b, (128, 128, 64), "plain", dtype).tobytes() == expected.tobytes()


def test_a_sum_of_negative_zeros_keeps_its_sign(amx):
    a, b = np.zeros((32, 64), BF16), np.full((64, 32), -1, BF16)
    out = np.full((32, 32), -0.0, np.float32)
    ct.launch(None, (1, 1), k_loop_product, (a, b, out, 32, 32, 32, False))
    assert np.signbit(out).all()


@needs_amx
def test_a_process_that_is_refused_amx_does_without(monkeypatch, tmp_path):
    monkeypatch.setattr("tilejit.runtime.specialize.variants.may_use_amx", lambda: False)
    monkeypatch.setenv("TILEJIT_DUMP_DIR", str(tmp_path))
    a, b = random_bytes((64, 256), np.int8), random_bytes((256, 32), np.int8)
    out = np.zeros((64, 32), np.int32)
    ct.launch(None, (1, 1), k_loop_product, (a, b, out, 64, 32, 128, True))
    np.testing.assert_array_equal(out, a.astype(int) @ b.astype(int))
    listing = next(tmp_path.glob("*.s")).read_text()
    assert "vpdpbusd" in listing and "tmm" not in listing


@needs_amx
def test_a_new_process_asks_only_for_a_narrow_product_even_a_cached_one(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        textwrap.dedent("""
        import ctypes, cuda.tile as ct, numpy as np, tilejit.cpu

        @ct.kernel
        def square(x, out):
            tile = ct.load(x, (0, 0), (32, 32))
            ct.store(out, (0, 0), ct.mma(tile, tile, ct.zeros((32, 32), out.dtype)))

        for dtype, sums in ((np.float32, np.float32), (np.int8, np.int32)):
            out, granted = np.zeros((32, 32), sums), ctypes.c_uint64()
            ct.launch(None, (1,), square, (np.ones((32, 32), dtype), out))
            ctypes.CDLL(None).syscall(158, 0x1022, ctypes.byref(granted))
            print(int(out.min()), granted.value >> 18 & 1)
        """)
    )
    for _ in range(2):
        done = subprocess.run([sys.executable, script], capture_output=True, text=True)
        assert done.stdout.split() == ["32", "0", "32", "1"], done.stderr


def test_exported_code_needs_no_permission(monkeypatch, tmp_path):
    x, listings = np.zeros((256, 256), np.int8), []
    kernel = bind_kernel(k_loop_product, (x, x, x.astype(np.int32), 128, 128, 64, True))[0]
    cpu = "sapphirerapids", "x86_64-linux-gnu"
    assert kernel.variants.listing("asm", llvm.find_machine(*cpu)).count("tdpbssd") == 4
    monkeypatch.setattr(llvm, "object_code", lambda *a: listings.append(llvm.assembly(*a)) or b"")
    export(kernel.module, str(tmp_path / "product.o"), None, *cpu)
    assert "vpdpbusd" in listings[0] and "tmm" not in listings[0]
