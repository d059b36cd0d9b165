"""One row times columns that lie whole pages apart gives the general kernel's bits."""

import numpy as np
import pytest

ct = pytest.importorskip("cuda.tile")
from differential.fuzz_launch import between_guard_pages  # noqa: E402
from test_wide_blocks import normal  # noqa: E402

from tilejit.cutile import frontend  # noqa: E402
from tilejit.lowering.codegen.gemm import skinny_transposed  # noqa: E402
from tilejit.lowering.target import tuning  # noqa: E402
from tilejit.runtime.jit.llvm import find_machine  # noqa: E402

pytestmark = pytest.mark.skipif(not find_machine().has("avx2"), reason="needs AVX2")
ZERO = ct.PaddingMode.ZERO


def linear(x, weight, out, skipped):
    total = ct.load(out, (0, ct.bid(0)), (16, 32), padding_mode=ZERO)
    for step in range(ct.cdiv(x.shape[1], 64)):
        k = step + (step >= skipped)
        left = ct.load(x, (0, k), (16, 64), padding_mode=ZERO)
        right = ct.load(weight, (ct.bid(0), k), (32, 64), padding_mode=ZERO)
        total = ct.mma(left, right.transpose(), total)
    ct.store(out, (0, ct.bid(0)), total)


# Columns, K, the columns' stride, a step to leave out, and whether the first block is skewed.
CASES = [
    (64, 1024, 1024, 999, True),
    (16, 2048, 2048, 999, True),
    (32 + 9, 4096, 4096, 999, True),
    (48, 1088, 2048, 999, True),
    (32, 8192, 8192, 999, True),
    (25, 1024, 1024, 999, False),
    (32, 960, 1024, 999, False),
    (32, 1024, 1040, 999, False),
    (32, 2048, 2048, 5, False),
    (32, 8192 + 64, 9216, 999, False),
]


def results(monkeypatch, family):
    monkeypatch.setattr("tilejit.lowering.target.machine.Target.habits", family)
    frontend._read.cache_clear()  # so that it is compiled again
    kernel = ct.kernel(linear)
    for number, (n, k, stride, skipped, _) in enumerate(CASES):
        memory = between_guard_pages((n - 1) * stride + k, np.dtype(np.float32), number % 2 == 0)
        weight = np.lib.stride_tricks.as_strided(memory, (n, k), (4 * stride, 4))
        weight[...], x, out = normal(n, k), normal(1, k), normal(1, n)
        weight[5, -1] = np.inf  # which must stay in its own lane
        expected = out + (x.astype(float) * (np.arange(k) // 64 != skipped)) @ weight.T
        ct.launch(None, (ct.cdiv(n, 32),), kernel, (x, weight, out, skipped))
        yield out, expected


def test_skewed_columns_keep_every_bit(monkeypatch):
    monkeypatch.setattr("tilejit.lowering.passes.block_sizes.FEWEST_BYTES", 0)
    monkeypatch.setattr("tilejit.runtime.jit.cache.fetch", lambda key: None)
    monkeypatch.setattr("tilejit.runtime.jit.cache.store", lambda *entry: None)
    monkeypatch.setattr(
        "tilejit.lowering.passes.block_sizes.Widths.choose", lambda *_, **__: (0, 0, 0)
    )
    skewed, general = (list(results(monkeypatch, each)) for each in (tuning.ZEN3, tuning.OTHERS))
    monkeypatch.setattr(skinny_transposed, "add_skewed", lambda *args: None)
    undone = [out for out, _ in results(monkeypatch, tuning.ZEN3)]
    monkeypatch.setenv("TILEJIT_ENGINE", "interp")
    slow = [out for out, _ in results(monkeypatch, tuning.OTHERS)]
    for number, (out, expected) in enumerate(skewed):
        assert out.tobytes() == general[number][0].tobytes(), CASES[number]
        assert (out.tobytes() != undone[number].tobytes()) == CASES[number][-1], CASES[number]
        np.testing.assert_allclose(out, expected, rtol=0, atol=2e-2)
        np.testing.assert_allclose(out, slow[number], rtol=0, atol=2e-2)
