"""The TILEJIT_* environment variables, read when they are needed and never at import."""

from __future__ import annotations

import functools
import math
import operator
import os
import sys
from typing import Any

from tilejit import limits
from tilejit.errors import launch_error

_LAUNCH_VARIABLES = ("TILEJIT_NUM_THREADS", "TILEJIT_ENGINE", "TILEJIT_CHECK", "TILEJIT_CPU")
_THREADS, _ENGINE, _CHECK, _CPU = (name.encode() for name in _LAUNCH_VARIABLES)
_chosen_threads: int | None = None
traces: tuple[Any, ...] = ()  # one for each `tilejit.trace` that is open; the last one records


def fingerprint() -> tuple[Any, ...]:
    """Changes whenever a setting that a launch depends on does. Cheap enough for every launch."""
    try:
        get = os.environ._data.get  # type: ignore[attr-defined]  # ten times faster than os.getenv
    except AttributeError:
        return (_chosen_threads, not traces, *map(os.environ.get, _LAUNCH_VARIABLES))
    return _chosen_threads, not traces, get(_THREADS), get(_ENGINE), get(_CHECK), get(_CPU)


def _choice(variable: str, *choices: str) -> str:
    value = os.environ.get(variable, "").strip().lower() or choices[0]
    if value not in choices:
        raise launch_error(ValueError, f"{variable} is {value!r}, expected {' or '.join(choices)}")
    return value


def engine() -> str:
    return _choice("TILEJIT_ENGINE", "jit", "interp")


def check() -> str:
    return _choice("TILEJIT_CHECK", "bounds", "off", "all")


def tune() -> str:
    return _choice("TILEJIT_TUNE", "all", "first")


def cpu() -> str | None:
    return os.environ.get("TILEJIT_CPU", "").strip() or None


def dump_dir() -> str | None:
    return os.environ.get("TILEJIT_DUMP_DIR") or None


def cache_dir() -> str:
    if chosen := os.environ.get("TILEJIT_CACHE_DIR"):
        return os.path.expanduser(chosen)
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(default), "tilejit")


def _thread_count(value: Any, source: str) -> int:
    try:
        count = int(value) if isinstance(value, str) else operator.index(value)
    except (TypeError, ValueError):
        count = 0
    if not 1 <= count <= limits.THREADS:
        problem = f"{source} is {value!r}, expected a whole number from 1 to {limits.THREADS}"
        raise launch_error(ValueError, problem)
    return count


def set_num_threads(n: int | None) -> None:
    """Run later launches on up to `n` threads. None goes back to the default."""
    global _chosen_threads
    _chosen_threads = None if n is None else _thread_count(n, "the thread count")


def num_threads() -> int:
    if _chosen_threads:
        return _chosen_threads
    if text := os.environ.get("TILEJIT_NUM_THREADS", "").strip():
        return _thread_count(text, "TILEJIT_NUM_THREADS")
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, cpu_quota(), limits.THREADS)


def _words(path: str) -> list[str]:
    try:
        with open(path) as file:
            return file.read().split()
    except OSError:
        return []


@functools.cache
def cpu_quota(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int:
    """The CPUs that this process's control groups allow it, rounded up."""
    quotas = [_words(f"{root}/cpu/cpu.cfs_quota_us") + _words(f"{root}/cpu/cpu.cfs_period_us")]
    path = next((line[3:] for line in _words(membership) if line.startswith("0::")), "/")
    parts = path.rstrip("/").split("/")
    quotas += [_words(f"{root}{'/'.join(parts[: n + 1])}/cpu.max") for n in range(len(parts))]
    set_ones = [q for q in quotas if len(q) == 2 and all(w.isdigit() and int(w) for w in q)]
    return min((math.ceil(int(q) / int(p)) for q, p in set_ones), default=limits.THREADS)
