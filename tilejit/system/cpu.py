"""Linux lets a process use AMX only once it has asked, because signals then need bigger stacks."""

from __future__ import annotations

import ctypes
import functools
import sys

_ARCH_PRCTL, _REQUEST_STATE, _TILE_DATA = 158, 0x1023, 18


@functools.cache
def may_use_amx() -> bool:
    """The answer holds for every thread, and for a forked child."""
    words = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_STATE, _TILE_DATA))
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(*words) == 0
