"""New sizes, constants and hints cost as little as they can, and change no result."""

import types
from unittest import mock

import cuda.tile as ct
import numpy as np
import pytest

import tilejit
from tests.support.arrays import normal
from tests.support.cutile import copy, fresh
from tests.support.launching import applied
from tests.support.machines import as_if_large
from tilejit import limits
from tilejit.cutile import frontend, launcher
from tilejit.runtime.jit import llvm
from tilejit.runtime.specialize.reporting import collect_remarks

ZERO = ct.PaddingMode.ZERO


@pytest.fixture
def calls(monkeypatch, tmp_path):
    """Counts the runs of the general launch path, of the front end and of LLVM."""
    ct.launch(None, (1,), copy, (np.ones(1), np.ones(1)))  # the launcher is compiled too
    monkeypatch.setenv("TILEJIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TILEJIT_SPECIALIZE")
    found = types.SimpleNamespace()
    watched = [(launcher, "prepare"), (ct._compile, "compile_tile"), (llvm, "object_code")]
    for module, name in watched:
        setattr(found, name, spy := mock.Mock(wraps=getattr(module, name)))
        monkeypatch.setattr(module, name, spy)
    return found


def doubler():
    @ct.kernel
    def double(x, out, unused: ct.Constant[int]):
        at = ct.bid(0), 0
        ct.store(out, at, 2 * ct.load(x, at, (4, 64)))

    return double


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_new_lengths_take_the_quick_path(library, calls):
    kernel, convert = doubler(), pytest.importorskip(library).asarray
    for rows in range(129, 256):
        x, memory = normal(rows, 50), np.zeros((rows + 1, 50), np.float32)
        ct.launch(None, (64,), kernel, (convert(x), convert(memory[:-1]), 0))
        np.testing.assert_array_equal(memory, np.pad(2 * x, ((0, 1), (0, 0))))
    assert calls.prepare.call_count == 2  # for multiples of 16, and for the rest
    assert calls.object_code.call_count <= 1


@ct.kernel
def peek(x, out, at: int):
    ct.scatter(out, 0, ct.gather(x, (0, at), check_bounds=False))


def test_a_new_size_has_its_own_bounds():
    memory, out = np.arange(200.0), np.zeros(1)
    ct.launch(None, (1,), peek, (memory[:150].reshape(3, 50), out, 149))
    ct.launch(None, (1,), peek, (memory[:186].reshape(3, 62), out, 185))
    assert out[0] == 185
    with pytest.raises(tilejit.KernelError, match="valid elements are 0 to 113") as caught:
        ct.launch(None, (1,), peek, (memory[:114].reshape(3, 38), out, 114))
    assert "(3, 38)" in str(caught.value)


@ct.kernel
def copy_1000(x, out):
    at = ct.bid(0) * 64 + ct.arange(64, dtype=ct.int32)
    ct.scatter(out, at, ct.gather(x, at, mask=at < 1000, check_bounds=False))


def test_a_view_that_fits_one_size_may_leave_the_next(monkeypatch):
    as_if_large(monkeypatch)
    x, out = normal(1001), np.zeros(1001, np.float32)
    ct.launch(None, (16,), copy_1000, (x, out))
    with pytest.raises(tilejit.KernelError, match="out of bounds"):
        ct.launch(None, (16,), copy_1000, (x[:999], out))


def test_a_longer_tensor_needs_a_longer_storage():
    torch = pytest.importorskip("torch")
    kernel, short = fresh(copy), torch.ones(60)
    ct.launch(None, (4,), kernel, (torch.ones(50), torch.ones(50)))
    short.untyped_storage().resize_(4 * 55)
    with pytest.raises(tilejit.LaunchError, match="no storage"):
        ct.launch(None, (4,), kernel, (torch.ones(60), short))


def test_a_full_table_loses_only_its_oldest_launch(calls, monkeypatch):
    monkeypatch.setattr(limits, "REPEATS_KEPT", 4)
    kernel, x = doubler(), normal(4, 64)
    for unused in (0, 1, 2, 3, 4, 1, 2, 3, 4):
        ct.launch(None, (1,), kernel, (x, x.copy(), unused))
    assert calls.prepare.call_count == calls.compile_tile.call_count == 5
    assert calls.object_code.call_count <= 1  # the kernel does not use that constant


def multiplier():
    @ct.kernel
    def multiply(a, b, out):
        total = ct.zeros((128, 64), ct.float32)
        for k in range(ct.cdiv(a.shape[1], 32)):
            left = ct.load(a, (ct.bid(0), k), (128, 32), padding_mode=ZERO)
            total = ct.mma(left, ct.load(b, (k, ct.bid(1)), (32, 64), padding_mode=ZERO), total)
        ct.store(out, (ct.bid(0), ct.bid(1)), total)

    def run(a, b):
        out = np.zeros((len(a), b.shape[1]), np.float32)
        ct.launch(None, (ct.cdiv(len(a), 128), 4), multiply, (a, b, out))
        return out

    return run


def test_a_variant_is_compiled_once_launches_repay_it(calls):
    multiply, a, b = multiplier(), normal(300, 256), normal(256, 256)
    whole = multiply(a, b)
    np.testing.assert_allclose(whole, a @ b, atol=1e-3)
    for rows in range(2, 300):
        np.testing.assert_array_equal(multiply(a[:rows], b), whole[:rows])
    assert calls.object_code.call_count == 2
    with collect_remarks() as remarks:
        for _ in range(10):
            np.testing.assert_array_equal(multiply(a[:20], b), whole[:20])
    assert "shrink-tiles" in applied(remarks)
    assert calls.object_code.call_count == 3


@ct.kernel
def scale(x):
    ct.store(x, (0,), 2 * ct.load(x, (0,), (4,)))


def test_other_hints_need_no_front_end(calls):
    kernel, x = fresh(scale), np.ones(4, np.float32)
    for occupancy in (1, 2, 4):
        ct.launch(None, (1,), hinted := kernel.replace_hints(occupancy=occupancy), (x,))
    assert (x[0], calls.compile_tile.call_count) == (8, 1)
    assert "occupancy = 4" in str(frontend.bind_kernel(hinted, (x,))[0].module)
