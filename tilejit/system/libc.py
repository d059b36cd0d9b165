"""The C library: its formatting, its floating-point state and its locks."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator
from typing import Any

if sys.platform == "win32":
    from tilejit.system import windows

    libc, snprintf = windows.ucrt, windows.snprintf
else:
    libc = ctypes.CDLL(None)
    snprintf = libc.snprintf
    snprintf.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p]  # or Apple's fails
    libc.wmemset.argtypes = [ctypes.c_void_p, ctypes.c_uint32, ctypes.c_size_t]
# LLVM loads ELF on Windows too, and more of it than of COFF.
JIT_TRIPLE_SUFFIX = "-elf" * (sys.platform == "win32")


def c_functions() -> dict[str, int]:
    """The addresses that generated code must be given, rather than find by name."""
    if sys.platform == "win32":
        return windows.c_functions()
    return {}


@contextlib.contextmanager
def default_float_state() -> Iterator[None]:
    """Keeps the caller's rounding mode and flush-to-zero out of the `with`."""
    if sys.platform == "win32":
        with windows.default_float_state():
            yield
        return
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
    if sys.platform == "win32":  # which has no wmemset to call
        import numpy as np

        np.frombuffer((ctypes.c_uint16 * count).from_address(address), np.uint16).fill(pair)
        return
    libc.wmemset(address, pair << 16 | pair, count // 2)
    if count % 2:
        ctypes.c_uint16.from_address(address + 2 * count - 2).value = pair


def initialise_locks(mutex: int, condition: int) -> None:
    """At these addresses, for the native thread pool. Those of Windows start as zeros."""
    if sys.platform != "win32":
        libc.pthread_mutex_init(ctypes.c_void_p(mutex), None)
        libc.pthread_cond_init(ctypes.c_void_p(condition), None)


@functools.cache
def has_cuda_driver() -> bool:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        return not hasattr(driver, "tilejit_stand_in") and driver.cuInit(0) == 0
    except (OSError, AttributeError):
        return False
