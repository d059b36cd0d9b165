"""Streams and events. Work is done by the time its call returns, so nothing ever waits."""

from __future__ import annotations

import itertools
import threading
import time
from typing import Any, Self

from tilejit.gpu import graphs
from tilejit.gpu.device import always, nothing

_handles = itertools.count(0x100, 0x10)  # CUDA keeps the lowest for its default streams


def synchronize(*args: Any, **kwargs: Any) -> None:
    graphs.forbid("synchronising")


class Event:
    def __init__(self, is_timed: bool = True) -> None:
        self.address, self.is_timed = next(_handles), is_timed
        self.time: float | None = None

    def record(self, stream: Any = None) -> None:
        graphs.submit(lambda: setattr(self, "time", time.perf_counter()))

    def milliseconds_to(self, end: Event, error: type[Exception]) -> float:
        if not (self.is_timed and end.is_timed):
            raise error("both events must be created with timing enabled")
        if self.time is None or end.time is None:
            raise error("both events must be recorded before calculating elapsed time")
        return (end.time - self.time) * 1e3

    query = always(True)
    synchronize = synchronize


class Current(threading.local):
    """Each library has a current stream of its own in each thread."""

    def __init__(self) -> None:
        self.stack: list[Any] = [None]


class Stream:
    """The kind that `ct.launch` takes."""

    current: Current

    def __init__(self, address: int | None = None) -> None:
        self.address = next(_handles) if address is None else address

    def __enter__(self) -> Self:
        self.current.stack.append(self)
        return self

    def __exit__(self, *error: Any) -> None:
        self.current.stack.pop()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.address == self.address

    def __hash__(self) -> int:
        return self.address

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address

    def is_capturing(self) -> bool:
        return graphs.capturing is not None

    query = always(True)
    wait_event = nothing
    synchronize = synchronize


def new_handle() -> int:
    return next(_handles)
