"""Steps along K that run as one give, bit for bit, what they give apart."""

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

from tests.support.arrays import normal, random_bytes, saturating_product
from tests.support.imitations import CPUS
from tests.support.launching import bound, facts_of, run_rewritten
from tests.support.machines import as_if_large
from tilejit.ir.shapes import log2
from tilejit.lowering.passes.pipeline import plan_launch
from tilejit.lowering.passes.unroll_k import UnrollK

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
I32 = np.iinfo(np.int32)


@ct.kernel
def product(a, b, out, steps, FIRST: Int, K: Int, FORM: ct.Constant[str]):
    row, column = ct.bid(0), ct.bid(1)
    total = ct.load(out, (row, column), (32, 64))
    for k in range(FIRST, steps):
        left = ct.load(a, (row, k), (32, K), padding_mode=ZERO)
        if FORM == "transposed":
            right = ct.load(b, (column, k), (64, K), padding_mode=ZERO).transpose()
        else:
            right = ct.load(b, (k, column), (K, 64), padding_mode=ZERO)
        if FORM == "shifted":
            left, right = left + 1, right + ct.arange(K, dtype=ct.float32)[:, None]
        if FORM == "counted":
            left += k
        if FORM == "apart":
            total += left @ right
        else:
            total = ct.mma(left, right, total)
        if FORM == "watched":
            total = ct.maximum(total, 0.0)
    ct.store(out, (row, column), total)


def results(monkeypatch, a, b, initial, steps, first, k, form):
    """Unrolled to a depth of 128, and from the interpreter. The loop as written gives the first."""
    as_if_large(monkeypatch)
    found = [initial.copy() for _ in range(3)]
    launches = [bound(product, (2, 2), (a, b, out, steps, first, k, form)) for out in found]
    for (compiled, launch), times in zip(launches, (0, log2(128 // k)), strict=False):
        run_rewritten(compiled, launch, "unroll-k", (times,))
    monkeypatch.setenv("TILEJIT_ENGINE", "interp")
    compiled.run(launches[2][1])
    assert found[0].tobytes() == found[1].tobytes()
    return found[1:]


@pytest.mark.parametrize(
    ("form", "dtype"),
    [(form, np.float32) for form in ("plain", "transposed", "shifted", "apart")]
    + [("plain", np.float16), ("plain", ml_dtypes.bfloat16), ("transposed", ml_dtypes.bfloat16)],
)
@pytest.mark.parametrize("first", [0, 3])
def test_a_loop_may_stop_anywhere(form, dtype, first, monkeypatch):
    a, b, initial = normal(45, 300, dtype=dtype), normal(300, 70, dtype=dtype), normal(45, 70)
    left, right = np.pad(a.astype(float), [(0, 0), (0, 400)]), np.pad(b, [(0, 400), (0, 0)])
    if form == "shifted":
        left, right = left + 1, right + np.arange(700)[:, None] % 16
    for steps in (0, 4, 8, 13, 19, 40):
        part, given = slice(16 * first, 16 * steps), b.T.copy() if form == "transposed" else b
        expected = initial + left[:, part] @ right[part].astype(float)
        for out in results(monkeypatch, a, given, initial, steps, first, 16, form):
            np.testing.assert_allclose(out, expected, rtol=0, atol=2e-6 * abs(expected).max())


def test_only_real_steps_change_the_sign_of_zero(monkeypatch):
    a, b = np.zeros((45, 48), np.float32), np.full((48, 70), -1, np.float32)
    for steps, is_negative in [(3, True), (4, False)]:
        deep, _ = results(monkeypatch, a, b, np.full((45, 70), -0.0, np.float32), steps, 0, 16, "")
        assert (np.signbit(deep) == is_negative).all()


@pytest.mark.parametrize("types", [(np.int8, np.int8), (np.uint8, np.int8), (np.uint8, np.uint8)])
@pytest.mark.parametrize("cpu", CPUS)
def test_bytes_still_saturate_after_each_step(types, cpu, monkeypatch):
    monkeypatch.setenv("TILEJIT_CPU", cpu)
    a, b = random_bytes((45, 500), types[0]), random_bytes((500, 70), types[1])
    for margin, steps in [(I32.max, 13), (5_000_000, 15), (50_000, 10), (50_000, 17)]:
        initial = np.resize([I32.max - margin, I32.min + margin, 0], (45, 70)).astype(np.int32)
        expected = saturating_product(a[:, : 32 * steps], b[: 32 * steps], initial, 32)
        for out in results(monkeypatch, a, b, initial, steps, 0, 32, "plain"):
            np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("cpu", CPUS)
def test_subnormal_numbers_are_kept_and_later_steps_left_out(cpu, monkeypatch):
    monkeypatch.setenv("TILEJIT_CPU", cpu)
    a, b = np.zeros((45, 400)), np.ones((400, 70))
    a[:, 130:] = 2.0**-131
    narrow = (each.astype(ml_dtypes.bfloat16) for each in (a, b))
    for out in results(monkeypatch, *narrow, np.zeros((45, 70), np.float32), 9, 0, 32, "plain"):
        assert (out == (9 * 32 - 130) * 2.0**-131).all()


@pytest.mark.parametrize("form", ["counted", "watched"])
def test_a_loop_that_does_more_is_left_alone(form):
    x = normal(64, 64)
    misses = UnrollK(facts_of(product, (1,), (x, x, x, 4, 0, 16, form)).kernel).misses
    assert len(misses) == 1


@pytest.mark.parametrize(("k", "depth"), [(1024, 256), (1100, 128), (250, 64), (64, 64), (40, 0)])
def test_the_depth_wastes_little_on_padding(k, depth, large):
    args = normal(64, k), normal(k, 64), normal(64, 64), 1, 0, 16, "plain"
    rewrites = dict(plan_launch(facts_of(product, (1,), args)).specialization.rewrites)
    assert rewrites.get("unroll-k") == ((log2(depth // 16),) if depth else None)
