"""Machine code on disk. An entry that is stale, damaged or cannot be written is just a miss."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import re
from typing import Any

from tilejit import limits, settings

_ENTRY = re.compile(r"[0-9a-f]{64}\.(code|\w+\.tmp)")
_TRIM_ODDS = 16  # listing the folder is slow, so only about one store in this many does


@functools.cache
def _source_hash() -> bytes:
    """Of all the code that decides what an object holds."""
    import importlib.util

    digest = hashlib.sha256()
    for package in ("tilejit.ir", "tilejit.lowering", "tilejit.runtime"):
        spec = importlib.util.find_spec(package)
        assert spec and spec.submodule_search_locations
        for folder, _, names in sorted(os.walk(spec.submodule_search_locations[0])):
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(os.path.join(folder, name), "rb") as file:
                    digest.update(file.read())
    return digest.digest()


def key_for(source: str | bytes, *facts: Any) -> str:
    data = source.encode(errors="replace") if isinstance(source, str) else source
    return hashlib.sha256(_source_hash() + repr(facts).encode() + b"\0" + data).hexdigest()


def _path(key: str) -> str:
    return os.path.join(settings.cache_dir(), f"{key}.code")


def _seal(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def fetch(key: str) -> tuple[Any, bytes] | None:
    """The facts and the code that were stored."""
    try:
        with open(_path(key), "rb") as file:
            seal, body = file.read(32), file.read()
    except (OSError, ValueError):
        return None
    if seal != _seal(key, body):
        return None
    with contextlib.suppress(OSError):
        os.utime(_path(key))  # the least recently used go first
    facts, _, code = body.partition(b"\n")
    return json.loads(facts), code


def store(key: str, facts: Any, code: bytes) -> None:
    body = json.dumps(facts).encode() + b"\n" + code
    draft = os.path.join(settings.cache_dir(), f"{key}.{os.urandom(8).hex()}.tmp")
    try:
        os.makedirs(settings.cache_dir(), mode=0o700, exist_ok=True)
        with open(draft, "wb") as file:
            file.write(_seal(key, body) + body)
        os.replace(draft, _path(key))
    except (OSError, ValueError):
        _remove(draft)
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
