"""A cursor over MLIR text that knows its tokens, and where it is."""

from __future__ import annotations

import bisect
import contextlib
import re
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeVar

from tilejit import limits
from tilejit.errors import Location, ParseError

T = TypeVar("T")

_SPACE = re.compile(r"(?:[\s\u200b]+|//[^\n]*)*+")
_WORD = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)
_INTEGER = re.compile(r"[-+]?(?:0x[0-9a-fA-F]+|[0-9]+)")
_STRING = re.compile(r'"((?:[^"\\\n]|\\.)*+)"')
_ESCAPE = re.compile(rb"\\(?:u\{([0-9a-fA-F]{1,6})\}|([0-9a-fA-F]{2})|(.))", re.DOTALL)
_NEXT = re.compile(r"[%@#!^]?[\w$.]+|\S")
_SIMPLE_ESCAPES = {b"n": b"\n", b"t": b"\t", b"r": b"\r", b"0": b"\0", b"\\": b"\\", b'"': b'"',
                   b"'": b"'"}  # fmt: skip
_LONGEST_NUMBER = 400


class Scanner:
    def __init__(self, text: str, file: str) -> None:
        self.text = text
        self.file = file
        self.position = 0
        self.depth = 0
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._lines = text.split("\n")
        self.move_to(0)

    def move_to(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        assert space
        self.position = space.end()

    def location(self, position: int | None = None) -> Location:
        position = self.position if position is None else position
        line = bisect.bisect_right(self._line_starts, position)
        column = position - self._line_starts[line - 1] + 1
        return Location(self.file, line, column, text=self._lines[line - 1])

    def fail(self, message: str, position: int | None = None, *notes: str) -> NoReturn:
        raise ParseError(message, self.location(position), notes)

    def expected(self, what: str) -> NoReturn:
        found = _NEXT.match(self.text, self.position)
        if not found:
            self.fail(f"expected {what}, but the text ends", len(self.text.rstrip()))
        self.fail(f"expected {what}, found {found.group()[:40]!r}")

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > limits.NESTING:
            self.fail(f"nesting is past the limit of {limits.NESTING} levels")
        yield
        self.depth -= 1

    @property
    def at_end(self) -> bool:
        return self.position >= len(self.text)

    def at(self, prefix: str | tuple[str, ...]) -> bool:
        return self.text.startswith(prefix, self.position)

    def looking_at(self, pattern: re.Pattern[str]) -> bool:
        return pattern.match(self.text, self.position) is not None

    def accept(self, punctuation: str) -> bool:
        if not self.text.startswith(punctuation, self.position):
            return False
        self.move_to(self.position + len(punctuation))
        return True

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not (self.accept_word(token) if token[0].isalpha() else self.accept(token)):
                self.expected(repr(token))

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.position)
        if found:
            self.move_to(found.end())
        return found

    def peek_word(self) -> str:
        found = _WORD.match(self.text, self.position)
        return found.group() if found else ""

    def accept_word(self, word: str) -> bool:
        return self.peek_word() == word and self.accept(word)

    def word(self, what: str = "a name") -> str:
        return (self.match(_WORD) or self.expected(what)).group()

    def choice(self, choices: tuple[str, ...]) -> str:
        start = self.position
        word = self.string() if self.at('"') else self.word(" or ".join(choices))
        if word not in choices:
            self.fail(f"expected one of {', '.join(choices)}, found {word!r}", start)
        return word

    def integer(self) -> int:
        start = self.position
        return self.to_integer((self.match(_INTEGER) or self.expected("an integer")).group(), start)

    def to_integer(self, digits: str, position: int) -> int:
        if len(digits) > _LONGEST_NUMBER:
            self.fail("this number is too long", position)
        return int(digits, 16 if "x" in digits else 10)

    def string(self) -> str:
        start = self.position
        raw = (self.match(_STRING) or self.expected("a string in double quotes")).group(1)

        def unescape(match: re.Match[bytes]) -> bytes:
            point, byte, letter = match.groups()
            if byte:
                return bytes([int(byte, 16)])
            if point and int(point, 16) < 0x110000:
                return chr(int(point, 16)).encode(errors="replace")
            if letter not in _SIMPLE_ESCAPES:
                self.fail("this string has an unknown escape", start)
            return _SIMPLE_ESCAPES[letter]

        return _ESCAPE.sub(unescape, raw.encode(errors="replace")).decode(errors="replace")

    def separated(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def bracketed(self, brackets: str, item: Callable[[], T]) -> list[T]:
        """A list, possibly empty, between the two characters of `brackets`."""
        self.expect(brackets[0])
        with self.nested():
            items = [] if self.at(brackets[1]) else self.separated(item)
        self.expect(brackets[1])
        return items
