"""Forks, and handing the process over to another program."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import NoReturn


def after_fork(in_child: Callable[[], None]) -> None:
    os.register_at_fork(after_in_child=in_child)


def fork_safe_lock() -> threading.RLock:
    """A fork waits for it, so that no child finds the state that it guards half changed."""
    lock = threading.RLock()
    renew = lock._at_fork_reinit  # type: ignore[attr-defined]
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=renew)
    return lock


def become(command: list[str]) -> NoReturn:
    os.execv(command[0], command)
