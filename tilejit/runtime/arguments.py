"""Turns Python arguments into addresses and bits, without copying any array."""

from __future__ import annotations

import functools
import math
import numbers
import operator
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from tilejit import limits, settings
from tilejit.errors import launch_error
from tilejit.ir import types as t
from tilejit.ir.literals import floats
from tilejit.ir.module import Module
from tilejit.ir.nodes import Function, Value
from tilejit.launch import Buffer, Grid
from tilejit.system.libc import has_cuda_driver

_PACKED_F4 = "float4_e2m1fn_x2"
_ALSO_ACCEPTED = {
    t.I1: ("int8", "uint8"),
    t.E2M1: ("uint8", _PACKED_F4),
    t.E5M3: ("float8_e5m3fnu",),
}


def numpy_dtype(element: t.Scalar) -> np.dtype[Any]:
    """The dtype of an array of `element`. f4 values go two to a uint8."""
    if element is t.E2M1:
        return np.dtype(np.uint8)
    if hasattr(np, element.numpy_name):
        return np.dtype(element.numpy_name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, element.numpy_name))


def parse_grid(grid: Any) -> Grid:
    try:
        sizes = [operator.index(n) for n in (grid if isinstance(grid, tuple | list) else (grid,))]
    except TypeError:
        raise launch_error(TypeError, f"the grid must be whole numbers, not {grid!r}") from None
    if not 1 <= len(sizes) <= 3:
        raise launch_error(ValueError, f"the grid has {len(sizes)} axes, expected 1 to 3")
    if min(sizes) < 0:
        raise launch_error(ValueError, f"the grid {tuple(sizes)} has a negative size")
    if max(sizes) > limits.GRID_AXIS or math.prod(sizes) > limits.GRID_BLOCKS:
        limit = f"{limits.GRID_AXIS:,} blocks along an axis and 2^62 in all"
        raise launch_error(ValueError, f"the grid {tuple(sizes)} is past the limit of {limit}")
    x, y, z, *_ = *sizes, 1, 1
    return x, y, z


@functools.lru_cache(maxsize=64)  # NumPy works a name out afresh each time, slowly
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name


def is_imitated(array: Any) -> bool:
    """Whether, if it says that it is on a GPU, that is the one which `tilejit exec` imitates."""
    torch = sys.modules.get("torch")
    is_ours = hasattr(array, "_tilejit_host") or (torch and isinstance(array, torch.Tensor))
    return settings.imitates_gpu and bool(is_ours or not has_cuda_driver())


def _imitated_array(array: Any) -> Any:
    """As one of NumPy's, if it is our CuPy's or has only `__cuda_array_interface__`."""
    if not is_imitated(array):
        return None
    if hasattr(array, "__dlpack__") or not hasattr(array, "__cuda_array_interface__"):
        return getattr(array, "_tilejit_host", None)
    interface = {**array.__cuda_array_interface__, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def view_array(array: Any, name: str) -> tuple[Buffer, str] | None:
    """The memory of a NumPy array, torch tensor or DLPack producer, and its dtype's name."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        buffer, dtype = _view_tensor(array, name), str(array.dtype).removeprefix("torch.")
    else:
        if not isinstance(array, np.ndarray):
            if (host := _imitated_array(array)) is not None:
                return view_array(host, name)
            if not hasattr(array, "__dlpack__") or isinstance(array, np.generic):
                return None  # from NumPy 2.6 a scalar has that method too
            from tilejit.runtime.dlpack import view_dlpack

            return _checked(*view_dlpack(array, name, is_imitated(array)))
        if not array.dtype.isnative:
            fix = "convert it with x.astype(x.dtype.newbyteorder('='))"
            raise launch_error(ValueError, f"{name} is byte-swapped", notes=[fix])
        address, dtype = array.ctypes.data, _dtype_name(array.dtype)
        writable = array.flags.writeable
        buffer = Buffer(name, address, array.shape, array.strides, array.itemsize, writable, array)
    return _checked(buffer, dtype)


def _view_tensor(tensor: Any, name: str) -> Buffer:
    if not (tensor.is_cpu or (settings.imitates_gpu and tensor.is_cuda)):
        message = f"{name} is on the {tensor.device} device, not the CPU"
        raise launch_error(ValueError, message, notes=["move it with .cpu()"])
    if str(tensor.layout) != "torch.strided" or tensor.is_nested or tensor.is_neg():
        fix = "pass .to_dense() or .resolve_neg() of it"
        raise launch_error(ValueError, f"{name} is not plain strided memory", notes=[fix])
    size = tensor.element_size()
    strides = tuple(stride * size for stride in tensor.stride())
    try:
        storage = tensor.untyped_storage()
        address, start = tensor.data_ptr(), storage.data_ptr()
    except RuntimeError:  # torch's stand-ins, as under vmap or tracing, have no address to give
        address = start = 0
    buffer = Buffer(name, address, tuple(tensor.shape), strides, size, True, tensor)
    low, high = buffer.span
    if high > low and (not start or high > start + storage.nbytes()):
        raise launch_error(ValueError, f"{name} has no storage behind its elements")
    return buffer


def _checked(buffer: Buffer, dtype: str) -> tuple[Buffer, str]:
    if dtype in ("float4_e2m1fn", "int4", "uint4"):
        message = f"{buffer.name} holds one 4-bit value in each byte, but kernels expect two"
        fix = "pack them, even element low: b = x.view('uint8'); b[..., ::2] | b[..., 1::2] << 4"
        raise launch_error(TypeError, message, notes=[fix])
    steps = [stride for size, stride in zip(buffer.shape, buffer.strides, strict=True) if size > 1]
    if 0 not in buffer.shape and any(n % max(buffer.itemsize, 1) for n in (buffer.address, *steps)):
        message = f"{buffer.name} is not aligned to its {buffer.itemsize}-byte elements"
        raise launch_error(ValueError, message, notes=["pass a copy of it: x.copy()"])
    return buffer, dtype


def scalar_bits(value: Any, element: t.Scalar, name: str) -> int:
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    accepted: Any = numbers.Real if element.is_float else numbers.Integral
    if not isinstance(value, accepted):
        wanted = "a number" if element.is_float else "a whole number"
        found = repr(value) if isinstance(value, float) else type(value).__name__
        raise launch_error(TypeError, f"{name} is {found}, expected {wanted} for {element}")
    bits = None
    if not element.is_float:
        if -(1 << element.bits - 1) <= int(value) < 1 << element.bits:
            bits = int(value) % (1 << element.bits)
    elif isinstance(value, float) or abs(value) < 1 << 1023:
        bits = floats.encode(float(value), element)
    if bits is None:
        shown = value if abs(value) < 1 << 1023 else "huge"
        raise launch_error(OverflowError, f"{name} is {shown}, which does not fit {element}")
    return bits


def _pointer(array: Any, element: t.Scalar, name: str) -> Buffer:
    found = view_array(array, name)
    wanted = "uint8" if element is t.E2M1 else element.numpy_name
    if found is None:
        raise launch_error(
            TypeError, f"{name} is {type(array).__name__}, expected a {wanted} array"
        )
    buffer, dtype = found
    if wanted not in (dtype, dtype.removeprefix("u")) and dtype not in _ALSO_ACCEPTED.get(
        element, ()
    ):
        message = f"{name} is an array of {dtype}, expected {wanted} for ptr<{element}>"
        raise launch_error(TypeError, message, notes=["convert it with .astype()"])
    return buffer


def describe_parameters(function: Function) -> str:
    return ", ".join(f"{arg.name}: {_element(arg)}" for arg in function.body.args) or "none"


def _element(parameter: Value) -> t.Type:
    return parameter.element if isinstance(parameter.type, t.TileType) else parameter.type


def bind(function: Function, args: Sequence[Any]) -> tuple[list[int], list[Buffer]]:
    """Each parameter's value, and each pointer's buffer."""
    parameters = function.body.args
    if len(args) != len(parameters):
        message = f"@{function.name} takes {len(parameters)} arguments, but {len(args)} were given"
        raise launch_error(
            TypeError, message, notes=[f"parameters: {describe_parameters(function)}"]
        )
    values, buffers = [], []
    for parameter, arg in zip(parameters, args, strict=True):
        element, name = _element(parameter), f"argument '{parameter.name}'"
        if isinstance(element, t.Pointer):
            buffers.append(_pointer(arg, element.pointee, name))
            values.append(buffers[-1].address)
        elif isinstance(element, t.Scalar):
            values.append(scalar_bits(arg, element, name))
        else:
            values.append(0)  # a token has no value
    return values, buffers


def global_buffers(module: Module) -> list[Buffer]:
    """The module's globals: made once, shared by all its kernels, and kept between launches."""
    if module.state is None:
        buffers = []
        for variable in module.globals:
            assert isinstance(variable.type, t.TileType)
            element, alignment = variable.value.element, max(variable.alignment, 64)
            values = np.empty(variable.type.size, f"u{element.bytes}")
            values[:] = np.array(variable.value.bits, values.dtype)
            if element is t.E2M1:
                values = values[::2] | values[1::2] << 4
            storage = np.empty(values.nbytes + alignment, np.uint8)
            start = -storage.ctypes.data % alignment
            storage[start : start + values.nbytes] = values.view(np.uint8)
            buffers.append(Buffer(
                f"global @{variable.name}", storage.ctypes.data + start, values.shape,
                values.strides, values.itemsize, not variable.constant, storage,
            ))  # fmt: skip
        module.state = module.state or buffers  # another thread may have got here first
    return list(module.state)
