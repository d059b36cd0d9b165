"""Tells a person at a terminal how far a launch has come, and how long each step took."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import TextIO

from tilejit.launch import Progress

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.2
_ERASE_LINE = "\r\x1b[K"


def duration(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds * 1e6:.0f} us"


def progress_line(done: int, total: int, elapsed: float) -> str:
    left = f", about {duration(elapsed * (total - done) / done)} left" if 0 < done < total else ""
    return f"{done:,} of {total:,} blocks in {duration(elapsed)}{left}"


@contextlib.contextmanager
def meter(stream: TextIO | None) -> Iterator[Progress | None]:
    """A callback for `Launch.progress` that draws one line on a terminal; None elsewhere."""
    if stream is None or not stream.isatty():
        yield None
        return
    start = time.monotonic()
    first_due = due = start + _QUIET_SECONDS

    def show(done: int, total: int) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + _REDRAW_SECONDS
            line = progress_line(done, total, now - start)
            print(_ERASE_LINE + line, end="", file=stream, flush=True)

    try:
        yield show
    finally:
        if due != first_due:
            print(_ERASE_LINE, end="", file=stream, flush=True)


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = time.perf_counter() - start

    def __str__(self) -> str:
        return ", ".join(f"{name} {duration(spent)}" for name, spent in self.seconds.items())
