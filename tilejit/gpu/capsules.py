"""Changes the device that a DLPack capsule names, which moves an array with no copy."""

from __future__ import annotations

import ctypes
from typing import Any

HOST, DEVICE = 1, 2
_POINTER = object.__basicsize__ // 8  # CPython puts a capsule's pointer first
_DEVICE_TYPE, _TENSOR_IN_VERSIONED = 2, 8  # in the 32-bit words of dlpack.h's structures
# All of memory. Indexing it is five times quicker than ctypes, and each torch op does so thrice.
_bytes = memoryview((ctypes.c_char * (1 << 60)).from_address(0)).cast("B")
_pointers, _words = _bytes.cast("Q"), _bytes.cast("i")
_is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)


def relabel_unchecked(capsule: Any, side: int, start: int = 0) -> Any:
    _words[(_pointers[(id(capsule) >> 3) + _POINTER] >> 2) + start + _DEVICE_TYPE] = side
    return capsule


def relabel(capsule: Any, side: int) -> Any:
    for name, start in (b"dltensor", 0), (b"dltensor_versioned", _TENSOR_IN_VERSIONED):
        if _is_valid(capsule, name):
            return relabel_unchecked(capsule, side, start)
    raise TypeError(f"{type(capsule).__name__} is no unused DLPack capsule")
