"""The interpreter's bounds, its stopping, and its independence from the caller's state."""

import _thread
import ctypes
import ctypes.util
import platform
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilejit
from tilejit import limits


def kernel(body, element="i32"):
    text = f"entry @k(%x: P, %y: P, %n: tile<i32>) {{\n{body}\n}}"
    text = text.replace("P", "tile<ptr<E>>").replace("E", element)
    return tilejit.compile(tilejit.parse(text), engine="interp")


STORE_AT = """
%p = offset %x, %n : P, tile<i32> -> P
%address = ptr_to_int %p : P -> tile<i64>
%q = int_to_ptr %address : tile<i64> -> P
store_ptr_tko weak {}, %n : P, tile<i32> -> token"""


def test_a_pointer_stays_within_its_own_array_unless_it_was_an_integer():
    whole = np.zeros(12, np.int32)
    x, y = whole[:4], whole[4:8]
    with pytest.raises(tilejit.KernelError, match="element 5 of argument 'x'"):
        kernel(STORE_AT.format("%p")).launch(1, x, y, 5)
    with pytest.raises(tilejit.KernelError, match="none of the launch's arrays"):
        kernel(STORE_AT.format("%q")).launch(1, x, y, 8)
    assert not whole.any()
    kernel(STORE_AT.format("%q")).launch(1, x, y, 5)
    y.flags.writeable = False
    with pytest.raises(tilejit.KernelError, match="argument 'y', which is read-only"):
        kernel(STORE_AT.format("%q")).launch(1, x, y, 6)
    assert y.tolist() == [0, 5, 0, 0]


def test_a_timeout_and_ctrl_c_stop_an_endless_kernel():
    endless, x = kernel("loop { continue }"), np.zeros(1, np.int32)
    with pytest.raises(tilejit.KernelError, match=r"stopped after 0\.05 seconds"):
        endless.run(endless.bind(1, (x, x, 0), timeout=0.05))
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        endless.launch(1, x, x, 0)


def test_atomics_of_launches_on_several_threads_lose_nothing():
    add = kernel(
        "%o, %t = atomic_rmw_tko relaxed sys %x, add, %n : P, tile<i32> -> tile<i32>, token"
    )
    x = np.zeros(1, np.int32)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: add.launch(500, x, x, 1), range(4)))
    assert x[0] == 2000


@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="sets x86's MXCSR"
)
def test_the_callers_float_state_neither_leaks_in_nor_changes():
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    divide = kernel("""
    %a, %s = load_ptr_tko weak %x : P -> tile<E>, token
    %b, %t = load_ptr_tko weak %y : P -> tile<E>, token
    %r = divf %a, %b : tile<E>
    store_ptr_tko weak %x, %r : P, tile<E> -> token""", "f64")  # fmt: skip
    cases = np.array([[1, 10], [5e-323, 2], [1, 0]])
    saved, odd, after = ((ctypes.c_uint32 * 8)() for _ in range(3))
    libm.fegetenv(saved)
    libm.fegetenv(odd)
    odd[7] |= 0x8040 | 0x6000  # flush to zero, denormals are zero, round toward zero
    libm.fesetenv(odd)
    try:
        with np.errstate(all="raise"):
            for row in cases:
                divide.launch(1, row[:1], row[1:], 0)
        libm.fegetenv(after)
    finally:
        libm.fesetenv(saved)
    assert cases[:, 0].tolist() == [0.1, 2.5e-323, np.inf]
    assert after[7] >> 6 == odd[7] >> 6  # the low bits only record exceptions


@pytest.mark.parametrize("check", ["bounds", "all"])
def test_tiles_of_the_highest_rank(check, monkeypatch):
    monkeypatch.setenv("TILEJIT_CHECK", check)
    ones, size = "1x" * (limits.RANK - 1), 1 << 15
    data, pointers = f"tile<{ones}{size}xE>", f"tile<{ones}{size}xptr<E>>"
    running_sum = kernel(f"""
    %flat = iota : tile<{size}xE>
    %lanes = reshape %flat : tile<{size}xE> -> {data}
    %x1 = reshape %x : P -> tile<{ones}1xptr<E>>
    %xs = broadcast %x1 : tile<{ones}1xptr<E>> -> {pointers}
    %p = offset %xs, %lanes : {pointers}, {data} -> {pointers}
    %v, %t = load_ptr_tko weak %p : {pointers} -> {data}, token
    %r = scan %v dim={limits.RANK - 1} reverse=false identities=[0 : E] : {data} -> {data}
        (%a: tile<E>, %b: tile<E>) {{
      %s = addi %a, %b : tile<E>
      yield %s : tile<E>
    }}
    store_ptr_tko weak %p, %r token=%t : {pointers}, {data} -> token""")
    x = np.ones(size, np.int32)
    running_sum.launch(1, x, x, 0)
    np.testing.assert_array_equal(x, np.arange(1, size + 1))
