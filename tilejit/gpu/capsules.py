"""Changes the device that a DLPack capsule names, which moves an array with no copy."""

from __future__ import annotations

import ctypes
from typing import Any

HOST, DEVICE = 1, 2
_DEVICE_TYPE, _TENSOR_IN_VERSIONED = 8, 32  # offsets in dlpack.h's structures
_pointer, _is_valid = (
    ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))
    for name, result in (
        ("PyCapsule_GetPointer", ctypes.c_size_t),
        ("PyCapsule_IsValid", ctypes.c_int),
    )
)
_int_at = ctypes.c_int32.from_address


def relabel_unversioned(capsule: Any, side: int) -> Any:
    _int_at(_pointer(capsule, b"dltensor") + _DEVICE_TYPE).value = side
    return capsule


def relabel(capsule: Any, side: int) -> Any:
    if not _is_valid(capsule, b"dltensor_versioned"):
        return relabel_unversioned(capsule, side)
    _int_at(
        _pointer(capsule, b"dltensor_versioned") + _TENSOR_IN_VERSIONED + _DEVICE_TYPE
    ).value = side
    return capsule
