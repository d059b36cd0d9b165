"""Writes the files that commands produce, so that a failure leaves the old file whole."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import sys
from collections.abc import Iterator
from typing import BinaryIO

from tilejit.errors import LaunchError, Location


def _cannot_write(path: str, reason: str) -> LaunchError:
    return LaunchError(f"cannot write the file: {reason}", Location(path or "''"))


def check_output(path: str, *inputs: str) -> None:
    """Refuse, before any work is done, a path that cannot be written or that names an input."""
    if path == "-":
        return
    folder, exists = os.path.dirname(os.path.realpath(path)), os.path.exists(path)
    if not os.path.basename(path) or os.path.isdir(path):
        raise _cannot_write(path, "it is a folder" if path else "its name is empty")
    if not exists and not os.path.isdir(folder):
        raise _cannot_write(path, "its folder does not exist")
    if not os.access(path if exists else folder, os.W_OK):
        raise _cannot_write(path, os.strerror(errno.EACCES))
    if os.path.isfile(path) and any(
        os.path.exists(i) and os.path.samefile(i, path) for i in inputs
    ):
        raise _cannot_write(path, "it is also the input")


def _replace(new: str, target: str) -> None:
    try:
        os.replace(new, target)
    except PermissionError:
        if sys.platform != "win32":
            raise
        # Another process has it open. Most let others write to a file, but not remove it.
        with open(new, "rb") as source, open(target, "r+b") as file:
            file.truncate(os.path.getsize(new))  # if that is refused, nothing has changed yet
            shutil.copyfileobj(source, file)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the `with` ends without an error."""
    target = os.path.realpath(path)  # write through a link, not over it
    aside = os.path.join(os.path.dirname(target), f".tilejit-{os.urandom(8).hex()}")
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
            with open(path, "wb") as file:
                yield file
            return
        with open(aside, "xb") as file:
            with contextlib.suppress(OSError):
                os.chmod(aside, os.stat(target).st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(aside, target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise _cannot_write(path, error.strerror or str(error)) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(aside)


def write_text(path: str, text: str) -> None:
    """`-` is standard output."""
    if path == "-":
        print(text, end="", file=sys.stdout)
        return
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


@contextlib.contextmanager
def locked(path: str) -> Iterator[None]:
    """One process at a time. Not for Windows."""
    import fcntl

    with open(path, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
