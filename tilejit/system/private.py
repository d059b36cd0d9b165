"""Files that nobody can write but this user, and root, who can write anything."""

from __future__ import annotations

import contextlib
import os
import pathlib
import stat
import sys
from collections.abc import Callable, Iterator


class SharedFolderError(PermissionError):
    pass


def user_cache_folder() -> str:
    default = {"darwin": "~/Library/Caches", "win32": "~/AppData/Local"}.get(
        sys.platform, "~/.cache"
    )
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return os.environ.get(variable) or os.path.normpath(os.path.expanduser(default))


def _is_mine(status: os.stat_result) -> bool:
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def is_private(path: str) -> bool:
    if sys.platform == "win32":
        from tilejit.system import windows

        return windows.is_private(path)
    return _is_mine(os.stat(path))


def _check(is_fine: bool, error: type[OSError] = SharedFolderError) -> None:
    if not is_fine:
        raise error


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    """A descriptor, so that nobody can put another folder in its place once it is checked."""
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _check(_is_mine(os.fstat(folder)))
        yield folder
    finally:
        os.close(folder)


def _opener(folder: int) -> Callable[[str, int], int]:
    """It follows no link, and does not wait for a pipe."""
    more = os.O_NOFOLLOW | os.O_NONBLOCK
    return lambda name, flags: os.open(name, flags | more, 0o600, dir_fd=folder)


def read_private(path: str, name: str) -> bytes:
    """A file of the folder at `path`, which is then marked as recently used."""
    if sys.platform == "win32":  # where an open file, and the folders above it, cannot be moved
        _check(is_private(path))  # also when the file is missing, so that the user is told
        with open(whole := os.path.join(path, name), "rb") as file:
            _check(is_private(path))
            _check(is_private(whole), PermissionError)
            with contextlib.suppress(OSError):
                os.utime(whole)
            return file.read()
    with _opened(path) as folder, open(name, "rb", opener=_opener(folder)) as file:
        status = os.fstat(file.fileno())
        _check(stat.S_ISREG(status.st_mode) and _is_mine(status), PermissionError)
        with contextlib.suppress(OSError):
            os.utime(file.fileno())
        return file.read()


def write_private(path: str, name: str, draft: str, data: bytes) -> None:
    """It gets its name only once it is whole."""
    os.makedirs(path, mode=0o700, exist_ok=True)
    if sys.platform == "win32":
        _check(is_private(path))
        pathlib.Path(path, draft).write_bytes(data)
        os.replace(os.path.join(path, draft), os.path.join(path, name))
        return
    with _opened(path) as folder:
        with open(draft, "xb", opener=_opener(folder)) as file:
            file.write(data)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def make_private_folder(path: str) -> str:
    """Its real path, in which nobody else can put another folder in the place of any."""
    missing, above = [], os.path.abspath(path)
    while not os.path.exists(above):
        missing.append(above)
        above = os.path.dirname(above)
    for folder in reversed(missing):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    real = pathlib.Path(path).resolve()
    for status in (each.stat() for each in real.parents if sys.platform != "win32"):
        is_sticky = status.st_mode & stat.S_ISVTX and status.st_uid in (os.geteuid(), 0)
        _check(bool(is_sticky) or _is_mine(status))
    _check(is_private(str(real)))
    return str(real)
