"""Flattens the arguments of `ct.launch` into a signature and the kernel's parameters."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import struct
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilejit import limits
from tilejit.cutile import signature as s
from tilejit.cutile import versions
from tilejit.cutile.versions import ArrayHint, Hint
from tilejit.errors import LaunchError, counted, launch_error
from tilejit.gpu import strictness
from tilejit.launch import Buffer, Grid
from tilejit.runtime.arguments import is_imitated, parse_grid, view_array
from tilejit.runtime.dlpack import CUDA_DEVICES
from tilejit.runtime.size_classes import ALIGNMENT, layout_of


class GpuArrayError(LaunchError, ValueError):
    """An argument is in a GPU's memory."""


def check_grid(grid: Any) -> Grid:
    """As strict as the GPU launcher, so that what passes here passes there."""
    if not isinstance(grid, tuple) or not all(isinstance(size, int) for size in grid):
        raise launch_error(TypeError, f"the grid must be a tuple of Python ints, not {grid!r}")
    if any(not 0 <= size < 1 << 64 for size in grid):
        raise launch_error(OverflowError, f"the grid {grid} has a negative or huge size")
    return parse_grid(grid or 1)


def _is_on_gpu(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return False
    if hasattr(value, "_tilejit_host"):
        return True
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return not value.is_cpu and value.device.type == "cuda"
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in CUDA_DEVICES
    return hasattr(value, "__cuda_array_interface__")


def _unsupported(value: Any, name: str, expected: str) -> LaunchError:
    notes = []
    if isinstance(value, np.generic):
        notes.append("pass a Python number: x.item()")
    elif type(value) is tuple:
        notes.append("tuples need cuda-tile 1.5.0 or later")
    elif isinstance(value, tuple):
        notes.append("pass a plain tuple, not a subclass: tuple(x)")
    elif versions.named_constant(value):
        notes.append("annotate the parameter as ct.Constant")
    return launch_error(
        TypeError, f"{name} is {type(value).__name__}, expected {expected}", None, notes
    )


class Binding:
    """One launch's arguments. `values`, `buffers` and `indirect` are for `Kernel.make_launch`."""

    def __init__(self, hints: dict[str, Hint], args: Sequence[Any], unit_axes: bool) -> None:
        if len(args) != len(hints):
            message = f"the kernel takes {counted(len(hints), 'argument')}, not {len(args)}"
            raise launch_error(TypeError, message, notes=[f"parameters: {', '.join(hints)}"])
        self.values: list[int] = []
        self.buffers: list[Buffer] = []
        self.indirect: list[Buffer] = []
        self.varying: list[int] = []  # where the addresses and the scalars are in `values`
        self.negative_strides = False
        self._unit_axes = unit_axes
        self.specs = tuple(
            self._add(arg, hint, f"argument '{name}'", 0)
            for arg, (name, hint) in zip(args, hints.items(), strict=True)
        )

    def _add(self, value: Any, hint: Hint, name: str, depth: int) -> s.Spec:
        if depth > limits.NESTING:
            raise launch_error(RecursionError, f"{name} is nested over {limits.NESTING} deep")
        if type(value) is tuple and versions.newest_convention() >= 2:
            return self._add_tuple(value, hint, name, depth + 1)
        if hint.each is not None or hint.items is not None:
            raise _unsupported(value, name, "a tuple, as it is annotated")
        if dataclasses.is_dataclass(type(value)) and versions.newest_convention() >= 3:
            members = tuple(
                self._add(getattr(value, field.name), hint, f"{name}.{field.name}", depth + 1)
                for field in dataclasses.fields(value)
            )
            return s.GroupSpec(type(value), members)
        if hint.constant:
            return _constant(value, name)
        if isinstance(value, int | float):
            return self._add_scalar(value, hint.integer_bits, name)
        if isinstance(value, list):
            return self._add_list(value, hint.list_item, name)
        spec, buffer, sizes = self._view(value, hint.array, name, "an array, a list or a number")
        layout = layout_of(buffer.shape, buffer.strides, buffer.itemsize, buffer.itemsize)
        is_static = hint.array.static_shape or hint.array.static_strides
        self._add_pointer(buffer._replace(is_resizable=layout.is_resizable and not is_static))
        self.values += [size % (1 << spec.index_bits) for size in sizes]
        return spec

    def _add_tuple(self, items: tuple[Any, ...], hint: Hint, name: str, depth: int) -> s.Spec:
        hints = (hint.each or hint,) * len(items) if hint.items is None else hint.items
        if len(hints) != len(items):
            message = (
                f"{name} has {counted(len(items), 'item')}, but its annotation has {len(hints)}"
            )
            raise launch_error(TypeError, message)
        members = tuple(
            self._add(item, hints[n], f"{name}[{n}]", depth) for n, item in enumerate(items)
        )
        return s.GroupSpec(tuple, members)

    def _add_scalar(self, value: float, bits: int, name: str) -> s.Spec:
        if isinstance(value, bool):
            dtype, raw = "bool", int(value)
        elif isinstance(value, int):
            if not -(1 << bits - 1) <= value < 1 << bits - 1:
                notes = ["annotate it as ct.ScalarInt64"] if bits == 32 else []
                raise launch_error(OverflowError, f"{name} does not fit int{bits}", None, notes)
            dtype, raw = f"int{bits}", int(value) % (1 << bits)
        else:
            dtype, raw = "float32", ctypes.c_uint32.from_buffer(ctypes.c_float(value)).value
        self.varying.append(len(self.values))
        self.values.append(raw)
        return s.ScalarSpec(dtype)

    def _add_pointer(self, buffer: Buffer) -> None:
        self.varying.append(len(self.values))
        self.values.append(buffer.address)
        self.buffers.append(buffer)

    def _add_list(self, arrays: list[Any], hint: ArrayHint, name: str) -> s.Spec:
        """The kernel gets a table with a row for each array: address, shape and strides."""
        if not arrays:
            raise launch_error(TypeError, f"{name} is an empty list, which has no element type")
        specs, rows = [], []
        for n, array in enumerate(arrays):
            spec, buffer, sizes = self._view(array, hint, f"{name}[{n}]", "an array")
            specs.append(spec)
            rows.append((buffer.address, *sizes))
            self.indirect.append(buffer)
            _check_alike(specs[0], spec, hint, buffer.name)
        table = np.array(rows, np.int64)
        address, label = table.ctypes.data, f"the list in {name}"
        self._add_pointer(Buffer(label, address, table.shape, table.strides, 8, False, table))
        self.values.append(len(rows))
        return s.ListSpec(functools.reduce(s.ArraySpec.common, set(specs)))

    def _view(
        self, array: Any, hint: ArrayHint, name: str, expected: str
    ) -> tuple[s.ArraySpec, Buffer, tuple[int, ...]]:
        """An array's spec, its memory, and its shape followed by its strides."""
        if (is_on_gpu := _is_on_gpu(array)) and not is_imitated(array):
            raise GpuArrayError(
                f"{name} is in GPU memory, but there is no CUDA driver to launch the kernel with",
                notes=["copy it to the CPU first"],
            )
        found = view_array(array, name)
        if found is None:
            raise _unsupported(array, name, expected)
        if strictness.is_strict() and not is_on_gpu:
            raise strictness.refusal(ValueError, f"{name} is not on a CUDA device")
        buffer, dtype = found
        size, aligned = buffer.itemsize or 1, buffer.address % ALIGNMENT == 0
        strides = tuple([stride // size for stride in buffer.strides])
        self.negative_strides |= min(strides, default=0) < 0
        spec = s.array_spec(
            name, dtype, size, buffer.shape, strides, aligned, hint, self._unit_axes
        )
        return spec, buffer, buffer.shape + strides


def _check_alike(first: s.ArraySpec, other: s.ArraySpec, hint: ArrayHint, name: str) -> None:
    if (other.dtype, len(other.shape)) != (first.dtype, len(first.shape)):
        found, wanted = (f"{len(spec.shape)}-d {spec.dtype}" for spec in (other, first))
        raise launch_error(TypeError, f"{name} is {found}, but the list's first array is {wanted}")
    if (hint.static_shape and other.shape != first.shape) or (
        hint.static_strides and other.strides != first.strides
    ):
        message = f"{name} differs from the list's first array in a size or stride marked static"
        raise launch_error(ValueError, message)


def _constant(value: Any, name: str) -> s.Spec:
    if isinstance(value, bool):
        return s.ConstantSpec(bool, value)
    if isinstance(value, int):
        if not -(1 << 63) <= value < 1 << 64:
            raise launch_error(OverflowError, f"{name} is a constant that does not fit 64 bits")
        return s.ConstantSpec(int, int(value))
    if isinstance(value, float):
        return s.ConstantSpec(float, struct.pack("d", value))
    if found := versions.named_constant(value):
        return s.ConstantSpec(type(found[0]), found[0])
    raise _unsupported(value, name, "a constant such as a number, as it is annotated")
