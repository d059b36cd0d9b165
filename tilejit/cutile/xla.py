"""`cuda.tile.jax` on JAX's CPU backend.

cuda.tile lowers a call to XLA's foreign function `cutile_launch`, with the cubin as an attribute.
Here that holds the bytecode, and the function is ours. The structures are xla/ffi/api/c_api.h's.
"""

from __future__ import annotations

import ctypes
import functools
import math
import sys
from ctypes import POINTER, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from tilejit.cutile import versions
from tilejit.gpu import strictness
from tilejit.ir.reader import parse
from tilejit.launch import Buffer
from tilejit.runtime.arguments import parse_grid
from tilejit.runtime.kernel import Kernel
from tilejit.system import markers

_METADATA, _EXECUTE, _INTERNAL_ERROR = 1, 3, 13
_ARRAY, _STRING = 1, 4  # types of attribute; any other is a scalar
_ATTRIBUTE_TYPES = {4: np.int32, 6: np.uint8, 9: np.uint64}
_ITEM_BYTES = {3: 2, 7: 2, 10: 2, 16: 2, 4: 4, 8: 4, 11: 4, 5: 8, 9: 8, 12: 8}  # the rest have 1
_BOOL, _INTEGERS = 1, range(2, 10)


def _structure(is_extensible: bool = True, **fields: Any) -> Any:
    head = [("struct_size", c_size_t), ("extension", c_void_p)] * is_extensible
    return type("Structure", (ctypes.Structure,), {"_fields_": [*head, *fields.items()]})


_Version = _structure(major=c_int, minor=c_int)
_Metadata = _structure(False, struct_size=c_size_t, version=_Version, traits=ctypes.c_uint32)
_Extension = _structure(
    False, struct_size=c_size_t, type=c_int, next=c_void_p, metadata=POINTER(_Metadata)
)
_Error = _structure(message=ctypes.c_char_p, code=c_int)
_Api = _structure(
    version=_Version, internal=c_void_p, new_error=ctypes.CFUNCTYPE(c_void_p, POINTER(_Error))
)
_Buffer = _structure(dtype=c_int, data=c_size_t, rank=c_int64, shape=POINTER(c_int64))
_Buffers = _structure(size=c_int64, types=c_void_p, items=POINTER(POINTER(_Buffer)))
_Text = _structure(False, data=c_void_p, size=c_size_t)
_Scalar = _structure(False, dtype=c_int, data=c_void_p)
_Array = _structure(False, dtype=c_int, size=c_size_t, data=c_void_p)
_Attributes = _structure(
    size=c_int64, types=POINTER(c_int), names=POINTER(POINTER(_Text)), items=POINTER(c_void_p)
)
_Frame = _structure(
    api=POINTER(_Api),
    context=c_void_p,
    stage=c_int,
    inputs=_Buffers,
    outputs=_Buffers,
    attributes=_Attributes,
)


def _attribute(kind: int, address: int) -> Any:
    if kind == _STRING:
        text = _Text.from_address(address)
        return ctypes.string_at(text.data, text.size)
    found = (_Array if kind == _ARRAY else _Scalar).from_address(address)
    dtype = np.dtype(_ATTRIBUTE_TYPES[found.dtype])
    values = np.frombuffer(
        ctypes.string_at(found.data, getattr(found, "size", 1) * dtype.itemsize), dtype
    )
    return values.tolist() if kind == _ARRAY else values.item()


@functools.lru_cache(maxsize=256)
def _kernel(bytecode: bytes) -> Kernel:
    return Kernel(parse(bytecode, "cutile_call"), None, None)


def _buffer(given: Any, name: str) -> Buffer:
    shape, size = tuple(given.shape[: given.rank]), _ITEM_BYTES.get(given.dtype, 1)
    strides = tuple(size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return Buffer(name, given.data, shape, strides, size, True)


def _launch(frame: Any) -> None:
    listed = frame.attributes
    names = (
        _attribute(_STRING, ctypes.addressof(each.contents)).decode()
        for each in listed.names[: listed.size]
    )
    attrs = {name: _attribute(listed.types[n], listed.items[n]) for n, name in enumerate(names)}
    inputs, outputs = (
        [each.contents for each in side.items[: side.size]]
        for side in (frame.inputs, frame.outputs)
    )
    arrays = [_buffer(each, f"input {n}") for n, each in enumerate(inputs)]
    arrays += [_buffer(each, f"output {n}") for n, each in enumerate(outputs)]
    values, buffers = [], []
    for number in attrs["buffer_ids"]:
        if number >= len(arrays):
            values.append(attrs["scalar_packed"][number - len(arrays)])
            continue
        buffers.append(array := arrays[number])
        values += [array.address, *array.shape, *(n // array.itemsize for n in array.strides)]
        if number >= len(inputs):
            dtype = outputs[number - len(inputs)].dtype
            kind = "b" if dtype == _BOOL else "i" if dtype in _INTEGERS else "f"
            markers.mark(array.address, array.span[1] - array.address, kind, array.itemsize)
    grid, kernel = (
        parse_grid([attrs[f"grid_{axis}"] for axis in "xyz"]),
        _kernel(attrs["cubin_code"]),
    )
    if strictness.is_strict():
        strictness.check_sizes(grid)
    kernel.run(kernel.make_launch(grid, values, buffers))


@ctypes.CFUNCTYPE(c_void_p, POINTER(_Frame))
def _handler(pointer: Any) -> int | None:
    frame = pointer.contents
    if (
        frame.extension
        and (extension := _Extension.from_address(frame.extension)).type == _METADATA
    ):
        metadata = extension.metadata.contents
        metadata.version, metadata.traits = _Version(ctypes.sizeof(_Version), None, 0, 1), 0
        return None
    try:
        if frame.stage == _EXECUTE:
            _launch(frame)
    except Exception as error:  # it cannot pass through XLA, which raises its own
        details = _Error(ctypes.sizeof(_Error), None, str(error).encode(), _INTERNAL_ERROR)
        return frame.api.contents.new_error(ctypes.byref(details))
    return None


def _export_bytecode(kernel: Any, *, output_format: str, **options: Any) -> None:
    version = versions.newest_bytecode().as_string()
    versions.load().compilation.export_kernel(
        kernel, output_format="tileir_bytecode", bytecode_version=version, **options
    )


def install() -> None:
    bridge: Any = sys.modules["cuda.tile.jax._jax"]
    if bridge.HAS_JAX:
        jax, bridge.export_kernel = bridge.jax, _export_bytecode
        jax.ffi.register_ffi_target("cutile_launch", jax.ffi.pycapsule(_handler), platform="cpu")
        bridge.mlir.register_lowering(
            bridge.cutile_call_ffi_p, bridge._cutile_call_ffi_p_lower, platform="cpu"
        )
