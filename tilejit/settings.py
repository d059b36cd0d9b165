"""The TILEJIT_* environment variables, read when they are needed and never at import."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

from tilejit import limits
from tilejit.errors import launch_error
from tilejit.system.cpu import usable_cpus
from tilejit.system.private import user_cache_folder

_LAUNCH_VARIABLES = [
    f"TILEJIT_{name}" for name in ("NUM_THREADS", "ENGINE", "CHECK", "CPU", "DISABLE", "REMARKS")
]
_THREADS, _ENGINE, _CHECK, _CPU, _DISABLE, _REMARKS = (
    name.encode() if os.supports_bytes_environ else name for name in _LAUNCH_VARIABLES
)
DEEP_CHECKS = "all", "nan", "warn"
_chosen_threads: int | None = None
imitates_gpu = False  # under `tilejit exec`: then memory that is said to be a GPU's is the host's
traces: tuple[Any, ...] = ()  # one for each `tilejit.trace` that is open; the last one records
survey: Callable[[Any, Any], None] | None = None  # sees each kernel and launch that is no repeat
# For tests and benchmarks: a function from the Machine that launches compile for to another.
machine_hook: Callable[[Any], Any] | None = None


def fingerprint() -> tuple[Any, ...]:
    """Changes whenever a setting that a launch depends on does. Cheap enough for every launch."""
    try:
        get = os.environ._data.get  # type: ignore[attr-defined]  # ten times faster than os.getenv
    except AttributeError:
        return (_chosen_threads, not traces, machine_hook, *map(os.environ.get, _LAUNCH_VARIABLES))
    return (
        _chosen_threads, not traces, machine_hook,
        get(_THREADS), get(_ENGINE), get(_CHECK), get(_CPU), get(_DISABLE), get(_REMARKS),
    )  # fmt: skip


def _choice(variable: str, *choices: str) -> str:
    value = os.environ.get(variable, "").strip().lower() or choices[0]
    if value not in choices:
        raise launch_error(ValueError, f"{variable} is {value!r}, expected {' or '.join(choices)}")
    return value


def engine() -> str:
    return _choice("TILEJIT_ENGINE", "jit", "interp")


def check() -> str:
    return _choice("TILEJIT_CHECK", "bounds", "off", *DEEP_CHECKS)


def tune() -> str:
    return _choice("TILEJIT_TUNE", "all", "first")


def specializes() -> str:
    return _choice("TILEJIT_SPECIALIZE", "lazy", "always")


def remarks() -> bool:
    return _choice("TILEJIT_REMARKS", "0", "1") == "1"


def profiles() -> bool:
    return _choice("TILEJIT_PROFILE", "0", "1") == "1"


def verifies_passes() -> bool:
    return _choice("TILEJIT_VERIFY", "0", "1") == "1"


def disabled(known: Sequence[str]) -> tuple[str, ...]:
    """The optimisations that are turned off, among these."""
    names = os.environ.get("TILEJIT_DISABLE", "").lower().replace(",", " ").split()
    if unknown := [name for name in names if name not in (*known, "all")]:
        message = f"TILEJIT_DISABLE has {unknown[0][:40]!r}, which is no optimisation"
        raise launch_error(ValueError, message, notes=[f"the names are all, {', '.join(known)}"])
    return tuple(name for name in known if name in names or "all" in names) if names else ()


def cpu() -> str | None:
    return os.environ.get("TILEJIT_CPU", "").strip() or None


def dump_dir() -> str | None:
    return os.environ.get("TILEJIT_DUMP_DIR") or None


def cache_dir() -> str:
    if chosen := os.environ.get("TILEJIT_CACHE_DIR"):
        return os.path.expanduser(chosen)
    return os.path.join(user_cache_folder(), "tilejit")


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
    return usable_cpus()
