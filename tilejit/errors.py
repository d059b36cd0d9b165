"""The error family, and the source places that errors point to."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

_QUOTE_WIDTH = 160
_PROGRAMS = (".py", ".rs", ".cu", ".cuh", ".h", ".hpp")


class Location(NamedTuple):
    """A place in Tile IR text, or in the program that a front end compiled."""

    file: str
    line: int = 0
    column: int = 0
    caller: Location | None = None  # the call that this place was inlined into
    origin: Location | None = None  # what `loc(...)` says, on a line of Tile IR text
    text: str | None = None  # the line itself, when the parser saw it

    def __str__(self) -> str:
        return ":".join([self.file, *(str(n) for n in (self.line, self.column) if n and self.line)])

    def quote(self) -> list[str]:
        """The source line, with a caret under the word at this place."""
        line = self.text if self.text is not None else _read_line(self.file, self.line)
        if not line.strip():
            return []
        column = min(max(self.column - 1, len(line) - len(line.lstrip())), len(line))
        first = max(0, column - _QUOTE_WIDTH // 2) if len(line) > _QUOTE_WIDTH else 0
        shown = "".join(c if c.isprintable() else " " for c in line[first : first + _QUOTE_WIDTH])
        word = re.match(r"[\w%@.$#!]*", shown[column - first :])
        underline = "^" + "~" * (len(word.group()) - 1 if word else 0)
        margin = min(len(shown) - len(shown.lstrip()), column - first)
        return ["  " + shown[margin:].rstrip(), " " * (2 + column - first - margin) + underline]


def _read_line(file: str, line: int) -> str:
    import linecache
    import os

    # The name may come from a bytecode file, so never open a pipe or a device for it.
    known = file in linecache.cache or (file.endswith(_PROGRAMS) and os.path.isfile(file))
    try:
        return linecache.getline(file, line).rstrip("\n") if known else ""
    except (ValueError, SyntaxError):
        return ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def diagnostic(
    message: str, location: Location | None, notes: Iterable[str] = (), kind: str = "error"
) -> str:
    """Format a message as compilers do: place, text, quoted line, notes."""
    if location is None:
        return "\n".join([f"{kind}: {message}", *(f"note: {note}" for note in notes)])
    lines = [f"{location}: {kind}: {message}", *location.quote()]
    place = location
    if location.origin:
        place = location.origin
        lines += [f"{place}: note: compiled from here", *place.quote()]
    while place.caller:
        place = place.caller
        lines += [f"{place}: note: called from here", *place.quote()]
    return "\n".join([*lines, *(f"note: {note}" for note in notes)])


class TileJitError(Exception):
    """The base of every error that tilejit raises."""

    def __init__(
        self, message: str, location: Location | None = None, notes: Iterable[str] = ()
    ) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.notes = list(notes)

    def __str__(self) -> str:
        text = diagnostic(self.message, self.location, self.notes)
        return text if self.location else text.removeprefix("error: ")


class ParseError(TileJitError):
    """The input cannot be read as Tile IR."""


class VerifyError(TileJitError):
    """The input reads as Tile IR but breaks one of its rules."""


class UnsupportedError(TileJitError):
    """The input is valid, but tilejit cannot run it here."""


class LaunchError(TileJitError):
    """The grid, an argument or a setting is wrong. Nothing ran."""


class KernelError(TileJitError):
    """The kernel failed while it ran."""


class KernelWarning(RuntimeWarning):
    """A finding under TILEJIT_CHECK=warn."""


@functools.cache
def _launch_error_class(builtin: type[Exception]) -> type[LaunchError]:
    def reduce(self: LaunchError) -> tuple[Any, ...]:
        return launch_error, (builtin, self.message, self.location, self.notes)

    return type("LaunchError", (LaunchError, builtin), {"__reduce__": reduce})


def launch_error(
    builtin: type[Exception],
    message: str,
    location: Location | None = None,
    notes: Iterable[str] = (),
) -> LaunchError:
    """A LaunchError that `except TypeError`, or whichever `builtin` is, also catches."""
    return _launch_error_class(builtin)(message, location, notes)  # type: ignore[arg-type]
