"""What CUDA's driver and runtime calls do, whichever of the two names them."""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tilejit.gpu import graphs, memory, streams

# CUDA's numbers, which the driver and the runtime share.
SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE, INVALID_HANDLE = 0, 1, 2, 101, 400
NOT_WHILE_CAPTURING = 900
_DISABLE_TIMING = 2
allocator = memory.Allocator()
_blocks: dict[int, memory.Block] = {}
_events: dict[int, streams.Event] = {}


class Refusal(Exception):
    """Its argument is CUDA's number for it."""


class Handle:
    """A pointer in a class of its own, which only `int` turns into a number."""

    def __init__(self, value: Any = 0) -> None:
        self._value = int(value)

    def __int__(self) -> int:
        return self._value

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._value == int(other)

    def __hash__(self) -> int:
        return self._value

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._value:#x}>"


def with_status(codes: Any, function: Callable[..., Any], results: int = 0) -> Callable[..., Any]:
    """Each call gives a tuple: its status, and then its results."""

    def call(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        try:
            found = function(*args, *kwargs.values())
        except (Refusal, graphs.CaptureError) as error:
            code = error.args[0] if isinstance(error, Refusal) else NOT_WHILE_CAPTURING
            return codes(code), *[None] * results
        return codes(SUCCESS), *(found if results > 1 else [found] * results)

    return call


def check_device(index: Any) -> int:
    if int(index) != 0:
        raise Refusal(INVALID_DEVICE)
    return 0


def allocate(size: int, *_: Any, on_device: bool = True) -> int:
    try:
        block = memory.Block(operator.index(size), allocator if on_device else None)
    except MemoryError:
        raise Refusal(OUT_OF_MEMORY) from None
    _blocks[block.address] = block
    return block.address


allocate_on_host = functools.partial(allocate, on_device=False)


def free(address: Any, *_: Any) -> None:
    if int(address) and not _blocks.pop(int(address), None):
        raise Refusal(INVALID_VALUE)


def _reach(given: Any, size: int) -> tuple[int, Any]:
    """The address of a pointer or a buffer, and what keeps it valid."""
    if isinstance(given, int | Handle | ctypes.c_void_p):
        address = given.value or 0 if isinstance(given, ctypes.c_void_p) else int(given)
        blocks = (
            each for each in list(_blocks.values()) if 0 <= address - each.address < each.size
        )
        owner = next(blocks, None)  # or it is another library's
        room = owner.address + owner.size - address if owner else size * bool(address)
    else:
        array = given if isinstance(given, np.ndarray) else np.frombuffer(given, np.uint8)
        address, room, owner = array.ctypes.data, array.nbytes * array.flags.forc, array  # type: ignore[assignment]
    if size > room:
        raise Refusal(INVALID_VALUE)
    return address, owner


def copy(target: Any, source: Any, size: int, *_: Any) -> None:
    ends = _reach(target, size), _reach(source, size)
    graphs.submit(lambda: ctypes.memmove(ends[0][0], ends[1][0], size))


def fill(target: Any, value: int, count: int, *_: Any, itemsize: int = 1) -> None:
    pattern = (value % (1 << 8 * itemsize)).to_bytes(itemsize, "little")
    _reach(target, count * itemsize)
    copy(target, pattern * count, count * itemsize)


def new_event(flags: int = 0) -> int:
    event = streams.Event(not flags & _DISABLE_TIMING)
    _events[event.address] = event
    return event.address


def event_of(handle: Any) -> streams.Event:
    if int(handle) not in _events:
        raise Refusal(INVALID_HANDLE)
    return _events[int(handle)]


def destroy_event(handle: Any) -> None:
    del _events[event_of(handle).address]


def milliseconds(start: Any, end: Any) -> float:
    try:
        return event_of(start).milliseconds_to(event_of(end), ValueError)
    except ValueError:
        raise Refusal(INVALID_HANDLE) from None
