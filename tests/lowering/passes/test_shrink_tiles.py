"""Tiles that are shortened to fit their arrays give, bit for bit, what they give as written."""

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

import tilejit
from examples.flash_attention import flash_attention_kernel
from tests.support.arrays import normal
from tests.support.imitations import IMITATORS
from tests.support.kernels import biased_product
from tests.support.launching import facts_of, launch_once
from tests.support.machines import HOST, as_if_large
from tilejit.lowering.passes.pipeline import plan_launch

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


def check(monkeypatch, kernel, grid, args, out, expected, lengths, tolerance=0):
    before, results = out.copy(), []
    as_if_large(monkeypatch)
    rewrites = plan_launch(facts_of(kernel, grid, args, repeats=True)).specialization.rewrites
    assert sorted(filter(None, dict(rewrites).get("shrink-tiles", ()))) == lengths
    for engine, disabled in [("jit", "shrink-tiles"), ("jit", ""), ("interp", "")]:
        monkeypatch.setenv("TILEJIT_ENGINE", engine)
        monkeypatch.setenv("TILEJIT_DISABLE", disabled)
        out[...] = before
        launch_once(kernel, grid, args)
        results.append(out.copy())
        np.testing.assert_allclose(out, expected, rtol=0, atol=tolerance)
    assert results[0].tobytes() == results[1].tobytes()
    np.testing.assert_allclose(results[1], results[2], rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("dtype", "sums"),
    [(np.float32, np.float32), (ml_dtypes.bfloat16, np.float32), (np.int8, np.int32)],
)
@pytest.mark.parametrize(("m", "n"), [(1, 200), (3, 200), (20, 33), (200, 1), (200, 7), (1, 1)])
@pytest.mark.parametrize("cpu", ["host", *IMITATORS * HOST.has("avx2")])
@pytest.mark.slow
def test_products(dtype, sums, m, n, cpu, monkeypatch):
    monkeypatch.setenv("TILEJIT_CPU", cpu)
    a, b = normal(m, 70, dtype=dtype), normal(70, n, dtype=dtype)
    bias, out = normal(n, dtype=sums), np.zeros((m, n), sums)
    lengths = sorted(1 << (side - 1).bit_length() for side in (m, n) if side < 64)
    args, expected = (a, b, bias, out, 128, 128, 16), a.astype(float) @ b.astype(float) + bias
    check(monkeypatch, biased_product, (2, 2), args, out, expected, lengths, 1e-3)


@pytest.mark.parametrize(
    ("queries", "lengths"), [(1, [1]), (2, [2]), (7, [8]), (40, [64]), (65, [])]
)
@pytest.mark.parametrize("causal", [False, True])
def test_attention_for_a_few_queries(queries, lengths, causal, monkeypatch):
    q, (k, v) = normal(1, 2, queries, 64) / 3, normal(2, 1, 2, 150, 64) / 3
    out, past = np.zeros_like(q), 150 - queries
    weights = np.exp2(q.astype(float) @ k.swapaxes(2, 3) / 8)
    weights = np.tril(weights, past) if causal else weights
    expected = weights / weights.sum(3, keepdims=True) @ v
    args = q, k, v, out, 0.125, past, causal, 128, 64, 64
    check(monkeypatch, flash_attention_kernel, (1, 2), args, out, expected, lengths, 1e-5)


@ct.kernel
def mixing(x, out, WAY: ct.Constant[str]):
    tile = ct.load(x, (0, 0), (16, 64))
    if WAY == "positions":
        tile = tile + ct.arange(16, dtype=ct.float32)[:, None]
    if WAY == "row sums":
        tile = tile + ct.sum(tile, axis=1, keepdims=True)
    if WAY == "column sums":
        tile = tile + ct.sum(tile, axis=0, keepdims=True)
    if WAY == "a later tile":
        tile = tile + ct.load(x, (1, 0), (16, 64))
    if WAY == "reshaped":
        tile = tile.reshape((64, 16)).transpose()
    if WAY == "depth":
        tile = tile @ (tile.transpose() @ tile)
    if WAY == "a piece":
        tile = tile + ct.extract(tile, (9, 0), (1, 64))
    if WAY == "gathered":
        tile = tile + ct.gather(x, (15 - ct.arange(16, dtype=ct.int32), 0))[:, None]
    ct.store(out, (0, 0), tile)


WAYS = {
    "positions": (lambda x, _: x + np.arange(16)[:, None], [2]),
    "row sums": (lambda x, _: x + x.sum(1, keepdims=True), [2]),
    "column sums": (lambda x, _: x + x.sum(0), []),
    "a later tile": (lambda x, later: x + later, []),
    "reshaped": (lambda x, _: x.reshape(64, 16).T, []),
    "depth": (lambda x, _: x @ x.T @ x, []),
    "a piece": (lambda x, _: x + x[9], []),
    "gathered": (lambda x, _: x + x[::-1, :1], []),
}


@pytest.mark.parametrize("way", WAYS)
def test_rows_that_reach_the_stored_ones_stay(way, monkeypatch):
    x, out = normal(32, 64).round(), np.zeros((2, 64), np.float32)
    formula, lengths = WAYS[way]
    check(monkeypatch, mixing, (1,), (x, out, way), out, formula(x[:16], x[16:])[:2], lengths)


def copier():
    tensor = "tensor_view<?xf32, strides=[1]>"
    view = f"partition_view<tile=(1024), {tensor}>"
    text = f"""entry @k(%x: tile<ptr<f32>>, %m: tile<i32>, %out: tile<ptr<f32>>, %n: tile<i32>) {{
        %zero = constant <i32: 0> : tile<i32>
        %s = make_tensor_view %x, shape = [%m], strides = [1] : tile<i32> -> {tensor}
        %t = make_tensor_view %out, shape = [%n], strides = [1] : tile<i32> -> {tensor}
        %u = make_partition_view %s : {view}
        %v = make_partition_view %t : {view}
        %a, %r = load_view_tko weak %u[%zero] : {view}, tile<i32> -> tile<1024xf32>, token
        %w = store_view_tko weak %a, %v[%zero] : tile<1024xf32>, {view}, tile<i32> -> token
    }}"""
    return tilejit.compile(tilejit.parse(text))


def test_each_launch_gets_its_own_length_and_its_own_fault(remarks, monkeypatch):
    as_if_large(monkeypatch)
    kernel, x = copier(), normal(1000)
    for length in (3, 100, 4, 1000):
        out = np.zeros_like(x)
        kernel.launch(1, x, 1000, out, length)
        np.testing.assert_array_equal(out, np.where(np.arange(1000) < length, x, 0))
    texts = {each.text for each in remarks if each[:2] == ("shrink-tiles", True)}
    assert texts == {f"tiles of 1024 need only {n} elements along an axis" for n in (4, 128)}
    with pytest.raises(tilejit.KernelError, match="out of bounds"):
        kernel.launch(1, x, 1001, out, 3)


@ct.kernel
def fill_the_start(out, length):
    ct.store(out.slice(0, 0, length), (0,), ct.ones((1024,), ct.float32))


def test_a_repeat_may_pass_another_length(monkeypatch):
    as_if_large(monkeypatch)
    for length in (3, 5, 700):
        out = np.zeros(1000, np.float32)
        ct.launch(None, (1,), fill_the_start, (out, length))
        assert out.sum() == length
