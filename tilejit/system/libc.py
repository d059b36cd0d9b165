"""The C library: its formatting, its floating-point state and its locks."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator
from typing import Any

libc = ctypes.CDLL(None)
snprintf = libc.snprintf
snprintf.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p]
libc.wmemset.argtypes = [ctypes.c_void_p, ctypes.c_uint32, ctypes.c_size_t]


@contextlib.contextmanager
def default_float_state() -> Iterator[None]:
    """Keeps the caller's rounding mode and flush-to-zero out of the `with`."""
    libm = libc if hasattr(libc, "fesetenv") else ctypes.CDLL("libm.so.6")
    default: Any = ctypes.c_void_p(-1)
    if sys.platform == "darwin":
        default = ctypes.byref(ctypes.c_char.in_dll(libm, "_FE_DFL_ENV"))
    saved = (ctypes.c_uint64 * 16)()  # larger than any platform's fenv_t
    libm.fegetenv(saved)
    try:
        libm.fesetenv(default)
        yield
    finally:
        libm.fesetenv(saved)


def fill_pairs(address: int, pair: int, count: int) -> None:
    """`memset` for 16 bits at a time."""
    wide, odd = divmod(count, ctypes.sizeof(ctypes.c_wchar) // 2)
    libc.wmemset(address, pair << 16 | pair, wide)
    if odd:
        ctypes.c_uint16.from_address(address + 2 * count - 2).value = pair


def initialise_locks(mutex: int, condition: int) -> None:
    """At these addresses, for the native thread pool."""
    libc.pthread_mutex_init(ctypes.c_void_p(mutex), None)
    libc.pthread_cond_init(ctypes.c_void_p(condition), None)


@functools.cache
def has_cuda_driver() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
        return not hasattr(driver, "tilejit_stand_in") and driver.cuInit(0) == 0
    except (OSError, AttributeError):
        return False
