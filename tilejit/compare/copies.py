"""Private copies of a launch's arrays, with the same strides, alignment and overlaps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilejit.debug.layout import bits_of, bytes_at
from tilejit.ir import types as t
from tilejit.launch import Buffer

_ALIGNMENT = 4096


class Arguments(NamedTuple):
    """What `Kernel.make_launch` takes after the grid."""

    values: Sequence[int]
    buffers: Sequence[Buffer]
    indirect: Sequence[Buffer] = ()


def whole_span(buffer: Buffer) -> Buffer:
    """The buffer with the gaps between its elements, which a tile of pointers can reach."""
    low, high = buffer.span
    shape = ((high - low) // buffer.itemsize,)
    name = f"the memory under {buffer.name}"
    return buffer._replace(name=name, address=low, shape=shape, strides=(buffer.itemsize,))


def _copy_all(buffers: Sequence[Buffer]) -> list[Buffer]:
    groups: list[tuple[list[int], list[int]]] = []  # a span, and the buffers that lie in it
    for index in sorted(range(len(buffers)), key=lambda n: buffers[n].span):
        low, high = buffers[index].span
        if not groups or low >= groups[-1][0][1]:
            groups.append(([low, high], []))
        span, members = groups[-1]
        span[1] = max(span[1], high)
        members.append(index)
    copies = list(buffers)
    for (low, high), members in groups:
        storage = np.empty(high - low + _ALIGNMENT, np.uint8)
        start = (low - storage.ctypes.data) % _ALIGNMENT
        storage[start : start + high - low] = bytes_at(low, high)
        shift = storage.ctypes.data + start - low
        for index in members:
            address = buffers[index].address + shift
            copies[index] = buffers[index]._replace(address=address, owner=storage)
    return copies


def copied(arguments: Arguments, types: Sequence[t.Type]) -> Arguments:
    """`types` are the parameters'."""
    values, buffers, indirect = arguments
    copies = _copy_all([*buffers, *indirect])
    direct, listed = copies[: len(buffers)], copies[len(buffers) :]
    addresses = (buffer.address for buffer in direct)
    values = [
        next(addresses) if isinstance(getattr(type, "element", None), t.Pointer) else value
        for value, type in zip(values, types, strict=True)
    ]
    # A list of arrays is a read-only table whose rows start with their addresses.
    moved = {old.address: new.address for old, new in zip(indirect, listed, strict=True)}
    for buffer in direct:
        if moved and not buffer.writable and buffer.itemsize == 8 and len(buffer.shape) == 2:
            for row in bits_of(buffer):
                row[:1] = [moved.get(address, address) for address in row[:1].tolist()]
    return Arguments(values, direct, listed)
