"""The format strings of print_tko, taken apart so that no user text reaches printf."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from tilejit import limits
from tilejit.ir import types as t

_LINE_WIDTH = 160
_DIRECTIVE = re.compile(r"%([^diuoxXeEfFgGaAcsSpn%]*)([diuoxXeEfFgGaAcsSpn%]|\Z)")
_PERCENT = re.compile(r"%(%|[-+#0-9.]*+[hlLzjt]*+[diuoxXeEfFgGaAcsSpn])?")
_OPTIONS = re.compile(r"([-+ #0]*)(\d{0,9})(?:\.(\d{0,9}))?[hlLzjt]*")


class Directive(NamedTuple):
    flags: str
    width: int
    precision: int | None
    conversion: str

    def for_element(self, element: t.Element) -> Directive:
        """A directive that does not suit its tile prints the value in the type's own way."""
        if isinstance(element, t.Pointer):
            return self if self.conversion in "diuoxX" else Directive("#", self.width, None, "x")
        if self.conversion in ("eEfFgGaA" if element.is_float else "diuoxXc"):
            return self
        return self._replace(conversion="f" if element.is_float else "d", precision=None)

    def breaks_rows(self, shape: tuple[int, ...]) -> bool:
        """Whether a tile is too wide for one line, even with its shortest numbers."""
        digits = 6 if self.precision is None else self.precision
        shortest = max(self.width, digits + 2 if self.conversion in "eEfF" else 1)
        return len(shape) > 1 and math.prod(shape) * (shortest + len(", ")) > _LINE_WIDTH

    def c_format(self) -> str:
        precision = "" if self.precision is None else f".{self.precision}"
        length = "ll" if self.conversion in "diuoxX" else ""
        return f"%{self.flags}{self.width or ''}{precision}{length}{self.conversion}"


def modernize(text: str) -> str:
    """The format of the older `print`, where a bare % may also end the text or precede a word."""
    return _PERCENT.sub(lambda found: found.group() if found.group(1) else "%s", text)


def split_format(text: str) -> list[str | Directive]:
    """Literal text and directives, in order. Raises ValueError for a format that is not one."""
    pieces: list[str | Directive] = []
    position = 0
    text = text.partition("\0")[0]
    while match := _DIRECTIVE.search(text, position):
        pieces.append(text[position : match.start()])
        position = match.end()
        options, conversion = match.groups()
        if match.group() == "%%":
            pieces.append("%")
        elif not conversion:
            raise ValueError(f"the directive {match.group()!r} has no conversion letter")
        elif conversion != "%" and (parts := _OPTIONS.fullmatch(options)):
            flags, width, digits = parts.groups()
            precision = None if digits is None else int(digits or 0)
            if max(int(width or 0), precision or 0) > limits.PRINT_WIDTH:
                raise ValueError(f"a width is past the limit of {limits.PRINT_WIDTH}")
            flags = "".join(sorted(set(flags)))
            pieces.append(Directive(flags, int(width or 0), precision, conversion))
        else:  # older text has a bare % for "the value"
            pieces.append(Directive("", 0, None, "s"))
            position = match.start() + 1
    return [piece for piece in [*pieces, text[position:]] if piece != ""]
