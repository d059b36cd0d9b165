"""A fault names the user's own op, line and block, however the kernel was rewritten."""

import cuda.tile as ct
import numpy as np
import pytest

import tilejit
from tests.support.cutile import since
from tests.support.launching import applied
from tilejit.runtime.specialize.reporting import collect_remarks

ZERO = ct.PaddingMode.ZERO


def k_loop(x):
    total = ct.zeros((32, 32), ct.float32)
    for k in range(ct.num_tiles(x, 1, (32, 32))):
        total = ct.mma(ct.load(x, (ct.bid(0), k), (32, 32)), ct.load(x, (k, 0), (32, 32)), total)
    return total


def single_trip(x):
    total = ct.zeros((32, 32), ct.float32)
    for k in range(ct.cdiv(x.shape[1], 999)):
        total += ct.load(x, (ct.bid(0), k), (32, 32))
    return total


def gathered(x):
    lanes = ct.arange(32, dtype=ct.int32)
    return ct.gather(x, ((ct.bid(0) * 32 + lanes)[:, None], lanes[None, :]))


def long_tiles(x):
    ct.store(x, (ct.bid(0), 0), ct.load(x, (ct.bid(0), 0), (1, 1024), padding_mode=ZERO))
    return ct.ones((32, 32), ct.float32)


def assertion(t, y):
    ct.assert_(ct.min(t) > 0, "holds")
    ct.assert_((ct.max(t) < 0) | (ct.bid(0) < 2), "fails")  # here
    ct.assert_(ct.max(t) > 0, "holds too")


def scatter(t, y):
    ct.scatter(y, (0, ct.bid(0) * 40000), ct.max(t), check_bounds=False)  # here


def piece(t, y):
    ct.store(y, (ct.bid(0), 0), ct.extract(t, (0, ct.bid(0)), (32, 16)))  # here


def step(t, y):
    for _ in range(0, 1, 2 - ct.bid(0)):  # here
        ct.store(y, (ct.bid(0), 0), t)


REWRITES = {
    "unroll-k": k_loop,
    "inline-single-trip": single_trip,
    "raise-views": gathered,
    "shrink-tiles": long_tiles,
}


def failure(kernel, grid, *args):
    with pytest.raises(tilejit.KernelError) as caught, collect_remarks() as remarks:
        ct.launch(None, grid, kernel, args)
    return caught.value, applied(remarks)


@pytest.mark.parametrize("fail", [assertion, scatter, piece, step])
@pytest.mark.parametrize("rewrite", REWRITES)
def test_the_fault_is_the_interpreters(rewrite, fail, monkeypatch):
    start = REWRITES[rewrite]

    @ct.kernel
    def kernel(x, y):
        fail(start(x), y)

    arrays = np.ones((2, 256, 256), np.float32)
    error, used = failure(kernel, (8,), *arrays)
    assert rewrite in used and "block (2, 0, 0)" in error.message
    assert error.location.quote()[0].endswith("# here")
    monkeypatch.setenv("TILEJIT_ENGINE", "interp")
    assert str(error) == str(failure(kernel, (8,), *arrays)[0])


def copy_unchecked(x, y):
    place = ct.bid(0), ct.bid(1)
    tile = ct.load(x, place, (16, 64), check_bounds=False)
    ct.store(y, place, tile, check_bounds=False)


def sum_unchecked(x, y):
    total = ct.zeros((16, 64), ct.float32)
    for k in range(ct.num_blocks(1)):
        total += ct.load(x, (ct.bid(0), k), (16, 64), check_bounds=False)
    ct.store(y, (ct.bid(0), ct.bid(1)), total)


@since(1, 9)
@pytest.mark.parametrize("engine", ["jit", "interp"])
@pytest.mark.parametrize("rows", [16, 512], ids=["small", "large"])
@pytest.mark.parametrize(
    ("function", "short", "words"),
    [
        (copy_unchecked, "x", "block (0, 3, 0) reads index 250 along axis 1 of argument 'x'"),
        (copy_unchecked, "y", "block (0, 3, 0) writes index 250 along axis 1 of argument 'y'"),
        (sum_unchecked, "x", "block (0, 0, 0) reads index 250 along axis 1 of argument 'x'"),
    ],
)
def test_an_unchecked_tile_may_not_leave_its_array(
    function, short, words, rows, engine, monkeypatch
):
    monkeypatch.setenv("TILEJIT_ENGINE", engine)
    memory = {name: np.full((rows, 256), value, np.float32) for name, value in (("x", 1), ("y", 0))}
    arrays = [array[:, : 250 if name == short else None] for name, array in memory.items()]
    error, _ = failure(ct.kernel(function), (rows // 16, 4), *arrays)
    assert words in error.message and "check_bounds=False" in error.location.quote()[0]
    assert not memory["y"][:, 250:].any()


@since(1, 9)
@pytest.mark.parametrize(
    ("function", "factor", "fast_path"),
    [(copy_unchecked, 1, "resize-blocks"), (sum_unchecked, 4, "prefetch")],
)
def test_unchecked_tiles_that_fit_are_optimised_until_a_repeat_does_not(
    function, factor, fast_path
):
    kernel, x = ct.kernel(function), np.ones((512, 256), np.float32)
    y = np.zeros_like(x)
    with collect_remarks() as remarks:
        ct.launch(None, (32, 4), kernel, (x, y))
    assert applied(remarks) >= {"prove-inbounds", fast_path} and (y == factor).all()
    error, _ = failure(kernel, (33, 4), x, y)
    assert "block (32, 0, 0) reads index 512 along axis 0" in error.message


@since(1, 9)
def test_without_checks_an_unchecked_tile_is_clipped(monkeypatch):
    monkeypatch.setenv("TILEJIT_CHECK", "off")
    x, y = np.ones((16, 256), np.float32), np.zeros((16, 256), np.float32)
    ct.launch(None, (1, 4), ct.kernel(copy_unchecked), (x, y[:, :250]))
    assert y.sum(axis=0).tolist() == [16] * 250 + [0] * 6
