"""What a kernel's Python reads from outside, which the front end turns into constants."""

from __future__ import annotations

import operator
import types
from collections.abc import Iterator
from typing import Any

_LIBRARIES = ("cuda.", "numpy.", "torch.")  # no program changes these


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not yet assigned
        return None


def _is_array(value: Any) -> bool:
    """The front end refuses those, and they must not be kept alive."""
    return hasattr(type(value), "__dlpack__")


def _parts(value: Any, names: set[str]) -> list[Any]:
    if isinstance(value, list | tuple | dict):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, types.FunctionType):
        cells = list(map(_contents, value.__closure__ or ()))
        if f"{value.__globals__.get('__name__')}.".startswith(_LIBRARIES):
            return [cell for cell in cells if isinstance(cell, types.FunctionType)]  # a wrapper's
        names.update(own := list(_names(value.__code__)))
        return [*map(value.__globals__.get, own), *cells, value.__defaults__]
    if isinstance(value, types.ModuleType) and f"{value.__name__}.".startswith(_LIBRARIES):
        return []
    holders = [value, type(value)] if hasattr(value, "__dict__") else []
    return [vars(each)[name] for each in holders for name in sorted(names & vars(each).keys())]


class Captures:
    """Its own and its helpers' globals and closures, with their items and attributes."""

    def __init__(self, function: types.FunctionType) -> None:
        self._objects: list[Any] = [function]
        names, seen = set[str](), set[tuple[int, int]]()
        for value in self._objects:
            if (visit := (id(value), len(names))) not in seen:
                seen.add(visit)
                self._objects += (each for each in _parts(value, names) if not _is_array(each))

    def are_same(self, other: Captures) -> bool:
        ours, theirs = self._objects, other._objects
        return len(ours) == len(theirs) and all(map(operator.is_, ours, theirs))
