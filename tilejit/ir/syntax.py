"""The op table's syntax strings, taken apart for the parser and the printer."""

from __future__ import annotations

import functools
from typing import NamedTuple

from tilejit.ir.table import OPS


class Item(NamedTuple):
    field: str
    comma: bool
    brackets: bool
    keyword: str


class Syntax(NamedTuple):
    head: list[Item]
    modifiers: list[str]  # the attributes that the head leaves out
    before_arrow: list[str]
    after_arrow: list[str]


@functools.cache
def syntax_of(name: str) -> Syntax:
    spec = OPS[name]
    head_text, _, types = (spec.syntax or "").partition(":")
    head = []
    for word in head_text.split():
        keyword, _, field = word.strip(",[]").rpartition("=")
        head.append(Item(field, word[0] == ",", word[0] == "[", keyword))
    written = {item.field for item in head}
    before, _, after = types.partition("->")
    return Syntax(head, [a for a in spec.attrs if a not in written], before.split(), after.split())
