"""A product that skips its padding, and what no store keeps, gives what the whole one would."""

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

from tests.support.arrays import whole_numbers
from tests.support.imitations import IMITATORS
from tests.support.launching import check
from tests.support.machines import HOST

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


def padded(x, shape):
    return np.pad(x, [(0, -old % new) for old, new in zip(x.shape, shape, strict=True)])


@ct.kernel
def two_products(q, k, v, out, shift: float):
    """As in attention, but the padded keys' weights are `shift`, which need not be zero."""
    queries = ct.load(q, (ct.bid(0), 0), (32, 64), padding_mode=ZERO)
    total = ct.full((32, 64), 3.0, ct.float32)
    for step in range(ct.cdiv(k.shape[0], 64)):
        keys = ct.load(k, (step, 0), (64, 64), padding_mode=ZERO).transpose()
        weights = ct.mma(queries, keys, ct.zeros((32, 64), ct.float32))
        weights = ct.minimum(ct.maximum(weights, -2.0), 2.0) + shift
        values = ct.load(v, (step, 0), (64, 64), padding_mode=ZERO)
        total = ct.mma(weights.astype(v.dtype), values, total + ct.sum(weights, 1, keepdims=True))
    ct.store(out, (ct.bid(0), 0), total)


@pytest.mark.parametrize(
    ("dtype", "cpu"),
    [
        *((dtype, "host") for dtype in (np.float32, np.float16, ml_dtypes.bfloat16)),
        *((ml_dtypes.bfloat16, cpu) for cpu in IMITATORS * HOST.has("avx2")),
    ],
)
@pytest.mark.parametrize("shift", [0.0, 1.0])
@pytest.mark.parametrize(
    ("queries", "keys", "depth", "kept"),
    [(37, 69, 64, (37, 64)), (33, 1, 20, (33, 20)), (5, 120, 33, (64, 50)), (64, 127, 7, (45, 1))],
)
def test_edges(dtype, cpu, shift, queries, keys, depth, kept, monkeypatch):
    monkeypatch.setenv("TILEJIT_CPU", cpu)
    q, (k, v) = whole_numbers(queries, depth), whole_numbers(2, keys, depth)
    weights = np.clip(padded(q, (64, 64)) @ padded(k, (64, 64)).T, -2, 2) + shift
    expected = 3 + weights @ padded(v, (64, 64)) + weights.sum(1, keepdims=True)
    out = np.zeros(kept, np.float32)
    args = *(x.astype(dtype) for x in (q, k, v)), out, shift
    check(
        two_products, (2,), args, out, expected[: kept[0], : kept[1]], monkeypatch, ["edge-tiles"]
    )


@ct.kernel
def one_product(a, b, out):
    left = ct.load(a, (0, 0), (32, 64))
    right = ct.load(b, (0, 0), (64, 32), padding_mode=ZERO)
    ct.store(out, (0, 0), ct.mma(left, right, ct.full((32, 32), -0.0, ct.float32)))


@pytest.mark.parametrize("beyond", [0.0, -0.0, np.inf, np.nan])
def test_what_meets_the_padding_still_counts(beyond, monkeypatch):
    a, b = np.full((32, 64), -0.0, np.float32), np.ones((16, 32), np.float32)
    a[:, 16:], out = 0.0 if beyond else beyond, np.ones((32, 32), np.float32)
    a[31, 63] = beyond
    with np.errstate(invalid="ignore"):
        expected = np.broadcast_to(np.add.reduce(a * 0, 1, initial=-0.0)[:, None], out.shape)
    check(one_product, (1,), (a, b, out), out, expected, monkeypatch)
    assert (np.signbit(out[:31]) == np.signbit(expected[:31])).all()


@ct.kernel
def late_store(a, b, out):
    """Each trip stores what the last one multiplied, so its own index says nothing about it."""
    waiting = ct.zeros((32, 32), ct.float32)
    for step in range(2):
        ct.store(out, (1 - step, 0), waiting)
        waiting = ct.load(a, (0, 0), (32, 32)) @ ct.load(b, (0, 0), (32, 32))


def test_a_store_that_moves_keeps_every_row(monkeypatch):
    (a, b), out = whole_numbers(2, 32, 32), np.ones((34, 32), np.float32)
    check(late_store, (1,), (a, b, out), out, padded(a @ b, (34, 32)), monkeypatch)
