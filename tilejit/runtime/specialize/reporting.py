"""Tells tests which optimisations the launches inside a `with` were prepared with."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

_open: list[set[str]] = []


@contextlib.contextmanager
def optimizations() -> Iterator[set[str]]:
    """Their names are those in docs/optimizations.md. A repeated launch is not prepared again."""
    names: set[str] = set()
    _open.append(names)
    try:
        yield names
    finally:
        _open.pop()


def report(names: Iterable[str]) -> None:
    for found in _open:
        found.update(names)
