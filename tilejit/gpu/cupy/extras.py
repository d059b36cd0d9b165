"""The `cupyx` module: its timer and its pinned arrays."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from tilejit.gpu.modules import define, submodule


class Timings:
    """In seconds. The device's work is done on the CPU, so both sides have the same."""

    def __init__(self, name: str, times: list[float]) -> None:
        self.name, self.cpu_times, self.gpu_times = name, np.array(times), np.array([times])

    def to_str(self, show_gpu: bool = False) -> str:
        us = self.cpu_times * 1e6
        extremes = f"(min: {us.min():9.3f} / max: {us.max():9.3f}) us"
        figures = f"{us.mean():9.3f} us   +/- {us.std():6.3f} {extremes}"
        return f"{self.name:<20}:    CPU: {figures}" + f"     GPU-0: {figures}" * show_gpu

    def __str__(self) -> str:
        return self.to_str(show_gpu=True)


def benchmark(
    func: Callable[..., Any], args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None,
    n_repeat: int = 10000, *, name: str | None = None, n_warmup: int = 10,
    max_duration: float = math.inf, devices: Any = None,
) -> Timings:  # fmt: skip
    if not isinstance(args, tuple):
        raise ValueError("`args` should be of tuple type.")
    for _ in range(n_warmup):
        func(*args, **kwargs or {})
    times: list[float] = []
    while len(times) < n_repeat and max_duration >= 0:
        start = time.perf_counter()
        func(*args, **kwargs or {})
        times.append(time.perf_counter() - start)
        max_duration -= times[-1]
    return Timings(name or func.__name__, times)


@contextlib.contextmanager
def _range(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield


def fill(cupyx: ModuleType) -> None:
    pinned = {
        f"{name}_pinned": getattr(np, name)
        for name in ("empty", "empty_like", "zeros", "zeros_like")
    }
    profiler = submodule("cupyx.profiler", benchmark=benchmark, time_range=_range, profile=_range)
    define(cupyx, profiler=profiler, **pinned)
