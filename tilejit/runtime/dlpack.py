"""Reads the memory layout of any DLPack producer, without a copy."""

from __future__ import annotations

import ctypes
import math
from typing import Any

from tilejit.errors import launch_error
from tilejit.launch import Buffer

_HOST_DEVICES = (1, 3, 11)  # plain memory, and memory pinned by CUDA or ROCm
CUDA_DEVICES = (2, 13)
_READ_ONLY, _COPIED = 1, 2
_SIZED_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NAMED_KINDS = {
    (6, 8, 1): "bool",
    (10, 8, 1): "float8_e4m3fn",
    (12, 8, 1): "float8_e5m2",
    (14, 8, 1): "float8_e8m0fnu",
    (17, 4, 1): "float4_e2m1fn",
    (17, 4, 2): "float4_e2m1fn_x2",
}


class _Tensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


class _VersionedTensor(ctypes.Structure):
    _fields_ = [
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    ]


def _capsule_function(name: str, result: Any) -> Any:
    # A prototype of our own, as other libraries set argtypes on the shared ctypes.pythonapi ones.
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_is_capsule = _capsule_function("PyCapsule_IsValid", ctypes.c_int)
_capsule_address = _capsule_function("PyCapsule_GetPointer", ctypes.c_size_t)


def _export(array: Any, name: str) -> Any:
    try:
        try:
            return array.__dlpack__(max_version=(1, 1), copy=False)
        except TypeError:  # a producer from before DLPack 1.0
            return array.__dlpack__()
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise launch_error(ValueError, f"{name} cannot share its memory: {error}") from error


def _open(capsule: Any, name: str) -> tuple[_Tensor, int]:
    """The tensor in a capsule, and its flags."""
    if _is_capsule(capsule, b"dltensor"):
        return _Tensor.from_address(_capsule_address(capsule, b"dltensor")), 0
    if _is_capsule(capsule, b"dltensor_versioned"):
        managed = _VersionedTensor.from_address(_capsule_address(capsule, b"dltensor_versioned"))
        if managed.major == 1:
            return managed.tensor, managed.flags
    raise launch_error(TypeError, f"__dlpack__ of {name} gave no DLPack 0.x or 1.x capsule")


def _dtype_name(tensor: _Tensor) -> str:
    code = tensor.kind, tensor.bits, tensor.lanes
    if tensor.kind in _SIZED_KINDS and tensor.lanes == 1:
        return f"{_SIZED_KINDS[tensor.kind]}{tensor.bits}"
    return _NAMED_KINDS.get(code, f"DLPack type {code}")


def view_dlpack(array: Any, name: str, gpu_is_host: bool) -> tuple[Buffer, str]:
    """The producer's memory and its dtype's name.

    The capsule is never marked as used, so it frees the export when the Buffer goes.
    """
    capsule = _export(array, name)
    tensor, flags = _open(capsule, name)
    if tensor.device_type not in _HOST_DEVICES + CUDA_DEVICES * gpu_is_host:
        message = f"{name} is on DLPack device type {tensor.device_type}, not the CPU"
        raise launch_error(ValueError, message, notes=["copy it to the CPU first"])
    if flags & _COPIED:
        message = f"{name} exported a copy of itself, so the kernel's writes would be lost"
        raise launch_error(ValueError, message, notes=["pass a NumPy array"])
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    itemsize = (tensor.bits * tensor.lanes + 7) // 8
    strides = tuple(
        itemsize * (tensor.strides[axis] if tensor.strides else math.prod(shape[axis + 1 :]))
        for axis in range(tensor.ndim)
    )
    address, writable = tensor.data + tensor.byte_offset, not flags & _READ_ONLY
    buffer = Buffer(name, address, shape, strides, itemsize, writable, (array, capsule))
    return buffer, _dtype_name(tensor)
