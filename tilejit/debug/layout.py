"""Between a buffer's addresses and its elements."""

from __future__ import annotations

import ctypes
import math

import numpy as np

from tilejit.interp.numbers import Array
from tilejit.launch import Buffer


def _axes(buffer: Buffer) -> list[int]:
    """The axes that move through memory, the longest stride first."""
    moving = [axis for axis, size in enumerate(buffer.shape) if size > 1 and buffer.strides[axis]]
    return sorted(moving, key=lambda axis: -abs(buffer.strides[axis]))


def coordinates(buffer: Buffer, address: Array) -> list[Array]:
    """One index for each address. One in a gap gets that of the element before it."""
    rest = (address - np.uint64(buffer.span[0] + buffer.before)).astype(np.int64)
    index = [np.zeros_like(rest)] * len(buffer.shape)
    for axis in _axes(buffer):
        stride, last = buffer.strides[axis], buffer.shape[axis] - 1
        steps = np.minimum(rest // abs(stride), last)
        index[axis], rest = steps if stride > 0 else last - steps, rest - steps * abs(stride)
    return index


def describe(buffer: Buffer, address: Array) -> str:
    return f"element {[int(i) for i in coordinates(buffer, address)]} of {buffer.name}"


def occupancy(buffer: Buffer) -> Array | None:
    """For each item-sized slot of the span, whether it is an element. None if all plainly are."""
    axes, (low, high) = _axes(buffer), buffer.span
    shape = [buffer.shape[axis] for axis in axes]
    steps = [abs(buffer.strides[axis]) // buffer.itemsize for axis in axes]
    if low == high or all(step == math.prod(shape[n + 1 :]) for n, step in enumerate(steps)):
        return None
    slots = np.zeros((high - low) // buffer.itemsize, bool)
    np.lib.stride_tricks.as_strided(slots, shape, steps)[...] = True
    return slots


def bytes_at(low: int, high: int) -> Array:
    if high == low:
        return np.empty(0, np.uint8)
    return np.frombuffer(memoryview((ctypes.c_char * (high - low)).from_address(low)), np.uint8)


def bits_of(buffer: Buffer) -> Array:
    """A view of the elements as unsigned integers. It is valid while the buffer is."""
    low, high = buffer.span
    dtype = np.dtype(f"u{buffer.itemsize}")
    if high == low:
        return np.empty(buffer.shape, dtype)
    memory = bytes_at(low, high)
    return np.ndarray(buffer.shape, dtype, memory, buffer.address - low, buffer.strides)
