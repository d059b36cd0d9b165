"""The launch's memory: which buffer an address belongs to, and reading and writing it."""

from __future__ import annotations

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from tilejit import launch, limits
from tilejit.errors import UnsupportedError
from tilejit.interp.numbers import UNKNOWN, Array, storage
from tilejit.interp.views import Lanes
from tilejit.ir import types as t
from tilejit.ir.checks import pointee
from tilejit.ir.effects import writes
from tilejit.ir.nodes import Op
from tilejit.launch import Buffer, Grid

NOWHERE = -1


class Part(NamedTuple):
    """The lanes of an access that fall in one buffer."""

    buffer: int
    chosen: Array  # which of the live lanes, as an index
    offset: Array  # in bytes, from the buffer's lowest address


def is_read_modify_write(op: Op) -> bool:
    return op.name.startswith("atomic") or op.name == "multimem_reduce_view_tko"


def allocate(op: Op) -> Buffer:
    """The memory of an `alloca`. Blocks run one at a time, so they can all use the same."""
    element, alignment = pointee(op.result), op.attrs["alignment"]
    count = (op.attrs["num_elem"] + 1) // 2 if element.bits == 4 else op.attrs["num_elem"]
    if count * element.bytes + alignment > limits.SCRATCH_BYTES:
        limit = f"{limits.SCRATCH_BYTES:,} bytes of scratch memory"
        raise UnsupportedError(f"this 'alloca' is past the limit of {limit}", op.location)
    raw = np.zeros(count * element.bytes + alignment, np.uint8)
    raw = raw[-raw.ctypes.data % alignment :][: count * element.bytes + 1]
    name = f"the alloca of line {op.location.line}" if op.location.line else "an alloca"
    return Buffer(name, raw.ctypes.data, (count,), (element.bytes,), element.bytes, True, raw)


class Memory:
    def __init__(self, buffers: list[Buffer]) -> None:
        self.buffers = buffers
        self.spans = [buffer.span for buffer in buffers]
        self._windows: dict[tuple[int, int], Array] = {}

    def owners(self, lanes: Lanes) -> Array:
        """The buffer that holds each lane, or NOWHERE."""
        owner = np.full(len(lanes.address), NOWHERE)
        origins = distinct(lanes.origin)
        # Where buffers overlap, the last to claim a lane is the first writable one.
        numbers = range(len(self.buffers))[::-1] if UNKNOWN in origins else origins
        for number in sorted(numbers, key=lambda n: self.buffers[n].writable):
            low, high = self.spans[number]
            inside = (lanes.address >= low) & (lanes.address <= high - lanes.element.bytes)
            if len(origins) > 1:
                inside &= (lanes.origin == number) | (lanes.origin == UNKNOWN)
            owner[inside] = number
        return owner

    def check(self, op: Op, block: Grid, lanes: Lanes, owner: Array) -> None:
        """Raise the error of the first lane that may not go ahead."""
        faulty = owner == NOWHERE
        if writes(op):
            faulty |= np.array([not buffer.writable for buffer in self.buffers] + [True])[owner]
        if is_read_modify_write(op) or op.attrs["memory_ordering_semantics"] != "weak":
            faulty |= lanes.address % lanes.element.bytes != 0
        if not np.count_nonzero(faulty):
            return
        lane = faulty.argmax()
        address, origin = int(lanes.address[lane]), np.broadcast_to(lanes.origin, owner.shape)[lane]
        if owner[lane] == NOWHERE:
            buffer = None if origin == UNKNOWN else self.buffers[origin]
            raise launch.out_of_bounds(op, block, address, buffer)
        if writes(op) and not self.buffers[owner[lane]].writable:
            raise launch.read_only(op, block, self.buffers[owner[lane]])
        raise launch.misaligned(op, block, address)

    def reached(self, lanes: Lanes, owner: Array) -> dict[int, Array]:
        """The addresses within each buffer that an access aims at, for a trace to mark."""
        numbers = {*distinct(lanes.origin), *distinct(owner)} - {UNKNOWN, NOWHERE}
        return {number: lanes.address[owner == number] for number in numbers}

    def split(self, lanes: Lanes, owner: Array) -> list[Part]:
        numbers = distinct(owner)
        choices = [owner == n for n in numbers] if len(numbers) > 1 else [slice(None)]
        return [
            Part(n, chosen, (lanes.address[chosen] - self.spans[n][0]).view(np.int64))
            for n, chosen in zip(numbers, choices, strict=False)
            if n != NOWHERE
        ]

    def window(self, number: int, element: t.Scalar) -> Array:
        """A buffer as an array that has an element starting at every byte."""
        key = number, element.bytes
        if key not in self._windows:
            low, high = self.spans[number]
            layout = {
                "version": 3, "data": (low, False), "typestr": storage(element).str,
                "shape": (high - low - element.bytes + 1,), "strides": (1,),
            }  # fmt: skip
            self._windows[key] = np.asarray(SimpleNamespace(__array_interface__=layout))
        return self._windows[key]

    def read(self, lanes: Lanes, owner: Array) -> Array:
        bits = np.empty(len(owner), storage(lanes.element))
        for part in self.split(lanes, owner):
            bits[part.chosen] = self.window(part.buffer, lanes.element)[part.offset]
        if lanes.nibble is not None:
            return bits >> 4 * lanes.nibble & 15
        return np.minimum(bits, 1) if lanes.element is t.I1 else bits

    def write(self, lanes: Lanes, owner: Array, bits: Array) -> None:
        """Of lanes with the same address, the last wins."""
        for part in self.split(lanes, owner):
            window, values = self.window(part.buffer, lanes.element), bits[part.chosen]
            if lanes.nibble is None:
                window[part.offset] = values
                continue
            for nibble, kept in enumerate((0xF0, 0x0F)):
                half = lanes.nibble[part.chosen] == nibble
                offset = part.offset[half]
                window[offset] = window[offset] & kept | values[half] << 4 * nibble


def distinct(numbers: Array) -> list[int]:
    flat = numbers.ravel()
    are_alike = flat.size <= 1 or not np.count_nonzero(flat != flat[0])
    return (flat[:1] if are_alike else np.unique(flat)).tolist()
