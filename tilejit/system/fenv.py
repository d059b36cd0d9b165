"""Keeps the caller's rounding mode, flush-to-zero and NumPy error settings out of a launch."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Iterator

import numpy as np

_process = ctypes.CDLL(None)
_libm = _process if hasattr(_process, "fesetenv") else ctypes.CDLL("libm.so.6")
_FE_DFL_ENV = (
    ctypes.byref(ctypes.c_char.in_dll(_libm, "_FE_DFL_ENV"))
    if sys.platform == "darwin"
    else ctypes.c_void_p(-1)
)


@contextlib.contextmanager
def default_float_state() -> Iterator[None]:
    saved = (ctypes.c_uint64 * 16)()  # larger than any platform's fenv_t
    _libm.fegetenv(saved)
    try:
        _libm.fesetenv(_FE_DFL_ENV)
        with np.errstate(all="ignore"):
            yield
    finally:
        _libm.fesetenv(saved)
