"""Reads a file's `// tilejit:` comments, which give defaults for --grid, --entry and --arg."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tilejit.errors import LaunchError, Location
from tilejit.ir.module import Module
from tilejit.system.process import split_words

_COMMENT = re.compile(r"^[ \t]*//+[ \t]*tilejit:(.*)$", re.MULTILINE)
_OPTIONS = ("--grid", "--entry", "--arg")
_TYPOGRAPHIC_QUOTES = str.maketrans("\u201c\u201d\u2018\u2019\u00a0", "\"\"'' ")


class Defaults:
    """Values as they were written, with the place of their comment."""

    def __init__(self) -> None:
        self.entry: str | None = None
        self.grid: tuple[str, Location] | None = None
        self.args: list[tuple[str, Location]] = []


def _options(text: str, place: Location) -> Iterator[tuple[str, str]]:
    try:
        words = iter(split_words(text.translate(_TYPOGRAPHIC_QUOTES)))
    except ValueError as error:
        raise LaunchError(f"cannot read this comment: {str(error).lower()}", place) from None
    for word in words:
        option, equals, value = word.partition("=")
        if option not in _OPTIONS:
            raise LaunchError(f"expected --grid, --entry or --arg, found {word[:40]!r}", place)
        if not (value := value if equals else next(words, "")):
            raise LaunchError(f"{option} needs a value", place)
        yield option, value


def read_defaults(module: Module, entry: str | None) -> Defaults:
    """The defaults for `entry`, or else for the first entry that a comment names.

    A comment with --entry speaks for that entry alone, and so do the comments that continue it.
    """
    defaults, subject = Defaults(), None
    defaults.entry = entry and entry.removeprefix("@")
    text = module.program or (module.source if isinstance(module.source, str) else "")
    line, counted_to = 1, 0
    for comment in _COMMENT.finditer(text):
        line, counted_to = line + text.count("\n", counted_to, comment.start()), comment.start()
        place = Location(module.file, line, 1, text=comment.group())
        options = list(_options(comment.group(1), place))
        subject = next((v.removeprefix("@") for o, v in options if o == "--entry"), subject)
        if defaults.entry is None:
            defaults.entry = subject
        if subject in (None, defaults.entry):
            defaults.args += [(value, place) for option, value in options if option == "--arg"]
            grids = [(value, place) for option, value in options if option == "--grid"]
            defaults.grid = grids[-1] if grids else defaults.grid
    return defaults
