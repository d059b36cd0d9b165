"""What the operating system says about the CPUs that this process may use."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import re
import sys

from tilejit import limits
from tilejit.system.libc import libc

_ARCH_PRCTL, _REQUEST_STATE, _TILE_DATA = 158, 0x1023, 18


def usable_cpus() -> int:
    if sys.platform == "win32":
        from tilejit.system import windows

        allowed = windows.allowed_cpus()
    elif sys.platform == "darwin":
        allowed = _performance_cores()
    else:
        allowed = min(len(os.sched_getaffinity(0)), cpu_quota())
    return min(allowed or os.cpu_count() or 1, limits.THREADS)


@functools.cache
def _performance_cores() -> int:
    """Of a Mac, or 0 if it does not say. A block on an efficiency core would hold up the launch."""
    count, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    name = b"hw.perflevel0.logicalcpu"  # level 0 is the fastest
    libc.sysctlbyname(name, ctypes.byref(count), ctypes.byref(size), None, ctypes.c_size_t(0))
    return count.value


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


def cache_sizes(folder: str = "/sys/devices/system/cpu/cpu0/cache") -> dict[int, int]:
    """The bytes of data in each level, as far as the system tells them."""
    sizes = {}
    for index in range(4):
        match [_words(f"{folder}/index{index}/{name}") for name in ("type", "level", "size")]:
            case [["Data" | "Unified"], [level], [size]] if re.fullmatch(r"[1-9]\d*K", size):
                sizes[int(level)] = int(size[:-1]) << 10
    return sizes


@functools.cache
def may_use_amx() -> bool:
    """Linux must be asked, because signals then need bigger stacks. Children inherit the answer."""
    words = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_STATE, _TILE_DATA))
    return sys.platform == "linux" and libc.syscall(*words) == 0
