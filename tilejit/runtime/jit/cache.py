"""Machine code on disk. An entry that is stale, damaged or cannot be written is just a miss.

So is one that someone else could have written: its seal shows damage, but not who made it.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import re
from typing import Any

import tilejit
from tilejit import limits, settings
from tilejit.system.private import SharedFolderError, is_private, read_private, write_private

_ENTRY = re.compile(r"[0-9a-f]{64}\.(code|\w+\.tmp)")
_TRIM_ODDS = 16  # listing the folder is slow, so only about one store in this many does


@functools.cache
def build_id() -> str:
    """Tells this version of tilejit from any other, by all the code that decides an object's."""
    import importlib.util

    paths = [limits.__file__]
    for package in ("tilejit.ir", "tilejit.lowering", "tilejit.runtime"):
        spec = importlib.util.find_spec(package)
        assert spec and spec.submodule_search_locations
        for folder, _, names in sorted(os.walk(spec.submodule_search_locations[0])):
            paths += (os.path.join(folder, name) for name in sorted(names) if name.endswith(".py"))
    digest = hashlib.sha256()
    for path in paths:
        with open(path, "rb") as file:
            digest.update(file.read())
    return f"{tilejit.__version__} {digest.hexdigest()}"


def key_for(source: str | bytes, *facts: Any) -> str:
    data = source.encode(errors="replace") if isinstance(source, str) else source
    return hashlib.sha256(repr((build_id(), *facts)).encode() + b"\0" + data).hexdigest()


def _seal(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def refusal() -> str | None:
    """Why the folder is not used, if that is because of who may write it."""
    with contextlib.suppress(OSError, ValueError):
        if not is_private(settings.cache_dir()):
            return "not used, because others can write to it; give it to yourself with mode 700"
    return None


@functools.cache
def _warn_once(folder: str) -> None:
    import logging

    logging.getLogger("tilejit").warning("tilejit: the cache %s is %s", folder, refusal())


def fetch(key: str) -> tuple[Any, bytes] | None:
    """The facts and the code that were stored."""
    try:
        entry = read_private(settings.cache_dir(), f"{key}.code")
    except (OSError, ValueError) as error:
        if isinstance(error, SharedFolderError):
            _warn_once(settings.cache_dir())
        return None
    if entry[:32] != _seal(key, entry[32:]):
        return None
    facts, _, code = entry[32:].partition(b"\n")
    return json.loads(facts), code


def store(key: str, facts: Any, code: bytes) -> None:
    body, draft = json.dumps(facts).encode() + b"\n" + code, f"{key}.{os.urandom(8).hex()}.tmp"
    try:
        write_private(settings.cache_dir(), f"{key}.code", draft, _seal(key, body) + body)
    except (OSError, ValueError):
        _remove(os.path.join(settings.cache_dir(), draft))
        return
    if int(key[:4], 16) % _TRIM_ODDS == 0 or len(body) > limits.DISK_CACHE_BYTES >> 10:
        trim(limits.DISK_CACHE_BYTES)


def _entries() -> list[tuple[float, int, str]]:
    """The age, size and path of our own files, and of no others."""
    found = []
    with contextlib.suppress(OSError, ValueError), os.scandir(settings.cache_dir()) as listing:
        for entry in listing:
            if _ENTRY.fullmatch(entry.name):
                with contextlib.suppress(OSError):
                    found.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    return found


def _remove(path: str) -> bool:
    try:
        os.remove(path)
    except (OSError, ValueError):
        return False
    return True


def trim(size: int) -> None:
    for _, entry_size, path in sorted(_entries(), reverse=True):
        size -= entry_size
        if size < 0:
            _remove(path)


def usage() -> tuple[int, int]:
    """How many entries there are, and their bytes."""
    entries = _entries()
    return len(entries), sum(size for _, size, _ in entries)


def clear() -> int:
    return sum(_remove(path) for _, _, path in _entries())
