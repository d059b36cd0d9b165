"""Forks, command lines, and handing the process over to another program."""

from __future__ import annotations

import errno
import os
import shlex
import signal
import sys
import threading
from collections.abc import Callable
from typing import NoReturn


def after_fork(in_child: Callable[[], None]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=in_child)


def fork_safe_lock() -> threading.RLock:
    """A fork waits for it, so that no child finds the state that it guards half changed."""
    lock = threading.RLock()
    if sys.platform != "win32":
        renew = lock._at_fork_reinit  # type: ignore[attr-defined]
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=renew)
    return lock


def become(command: list[str]) -> NoReturn:
    """Windows cannot replace a process, so there this one waits, and passes the status on."""
    if sys.platform == "win32":
        import subprocess

        signal.signal(signal.SIGINT, lambda *_: None)  # the child gets Ctrl-C as well
        status = subprocess.call(command)
        os._exit(status - (status >> 31 << 32))
    os.execv(command[0], command)


def is_closed_pipe(error: OSError) -> bool:
    is_unnamed = sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename
    return is_unnamed or isinstance(error, BrokenPipeError)


def split_words(text: str) -> list[str]:
    """As a shell would. On Windows a backslash is part of a path."""
    return shlex.split(text.replace("\\", "/") if sys.platform == "win32" else text)


def join_words(words: list[str]) -> str:
    """For the user to paste. PowerShell would take a word with a comma for a list."""
    if sys.platform == "win32":
        return " ".join(
            word if shlex.quote(word) == word and "," not in word else f'"{word}"' for word in words
        )
    return shlex.join(words)
