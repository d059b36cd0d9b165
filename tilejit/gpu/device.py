"""The device, streams and events that the torch and CuPy disguises share.

Work on the CPU is done by the time its call returns, so there is never anything to wait for.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NoReturn, Self

from tilejit import settings
from tilejit.errors import UnsupportedError

NAME = "CPU (tilejit)"
CAPABILITY = (10, 0)  # the oldest GPU that has every dtype


def processors() -> int:
    """Persistent kernels launch a block for each, and some halve the count."""
    return max(settings.num_threads(), 8)


def check_index(index: int | None) -> None:
    if index is not None and index > 0:
        raise UnsupportedError(f"there is no GPU {index}: tilejit imitates one GPU, number 0")


def nothing(*args: Any, **kwargs: Any) -> None:
    return None


def always(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(f"tilejit cannot imitate {what} on the CPU")

    return refuse


class Scope:
    """A `with` block that would choose a device or a stream."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    __exit__ = use = synchronize = nothing


class Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._recorded: float | None = None

    def record(self, stream: Any = None) -> None:
        self._recorded = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        """In milliseconds."""
        if self._recorded is None or end_event._recorded is None:
            raise ValueError("record both events before asking for the time between them")
        return (end_event._recorded - self._recorded) * 1e3

    done = True
    query = always(True)
    synchronize = wait = nothing


class Stream(Scope):
    cuda_stream = ptr = device_index = device_id = priority = 0
    done = True
    query = always(True)
    is_capturing = always(False)
    wait_stream = wait_event = nothing
    begin_capture = refusal("CUDA graphs")

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    record = record_event


DEFAULT_STREAM = Stream()
