"""Reads MLIR's generic form, where every op has one syntax in every release of Triton."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from tilejit.errors import Location, ParseError
from tilejit.ir.nodes import called_from

_STRING = r'"(?:[^"\\]|\\.)*"'
_TOKEN = re.compile(rf"//.*|{_STRING}|->|[%^#!@]?[-+]?[\w$.]+(?:#\d+|(?<=\de)[-+]\d+)?|\S")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_ALIAS = re.compile(r"^(#loc\d*) = (.*)$", re.MULTILINE)


class Argument(NamedTuple):
    name: str
    type: str


class Block(NamedTuple):
    label: str
    args: list[Argument]
    ops: list[Node]


class Node(NamedTuple):
    """An op. Types, and attributes other than numbers, strings and lists, stay as text."""

    name: str
    results: list[str]
    operands: list[str]
    successors: list[str]
    attrs: dict[str, Any]
    regions: list[list[Block]]
    types: list[str]  # of its results
    location: Location | None


def _unquoted(token: str) -> str:
    def character(match: re.Match[bytes]) -> bytes:
        return match[1] if len(match[1]) == 1 else bytes.fromhex(match[1].decode())

    return re.sub(rb"\\([0-9A-F]{2}|.)", character, token[1:-1].encode()).decode(errors="replace")


def _attribute(tokens: list[str]) -> Any:
    if not tokens or tokens == ["true"] or tokens == ["false"]:
        return tokens != ["false"]
    if tokens[0][0] == '"' or tokens[0] == "@":
        return _unquoted(tokens[-1])
    if tokens[0] == "array":
        return [int(token) for token in tokens[4:-1:2]]
    return (
        int(tokens[0]) if re.fullmatch(r"-?\d+", tokens[0]) else "".join(tokens).removeprefix("@")
    )


class _Parser:
    def __init__(
        self, text: str, aliases: dict[str, str], places: dict[str, Location | None]
    ) -> None:
        self._tokens = [token for token in _TOKEN.findall(text) if token[:2] != "//"][::-1]
        self._aliases, self._places = aliases, places

    def at(self, *tokens: str) -> bool:
        return self._tokens[-1:] != [] and self._tokens[-1] in tokens

    def accept(self, token: str) -> bool:
        return self.at(token) and bool(self._tokens.pop())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise ParseError(f"expected {token!r} in Triton IR, before {self._tokens[:-9:-1]}")

    def until(self, *ends: str) -> list[str]:
        """The tokens before one of these that is outside all brackets."""
        found: list[str] = []
        while not self.at(*ends):
            found.append(token := self._tokens.pop())
            if token in _CLOSERS:
                found += [*self.until(_CLOSERS[token]), self._tokens.pop()]
        return found

    def items(self, opener: str) -> list[list[str]]:
        self.expect(opener)
        found = []
        while not self.accept(_CLOSERS[opener]):
            found.append(self.until(",", _CLOSERS[opener]))
            self.accept(",")
        return found

    def attributes(self) -> dict[str, Any]:
        return {each[0]: _attribute(each[2:]) for each in self.items("{")}

    def place(self) -> Location | None:
        token = self._tokens.pop()
        if token[0] == "#":
            if token not in self._places:
                self._places[token] = _Parser(
                    self._aliases[token], self._aliases, self._places
                ).place()
            return self._places[token]
        if token == "fused":
            places = [
                _Parser(" ".join(each), self._aliases, self._places).place()
                for each in self.items("[")
            ]
            return next(filter(None, places), None)
        if token[0] == '"' and self.accept(":"):
            line, _, column = (self._tokens.pop() for _ in range(3))
            return Location(_unquoted(token), int(line), int(column))
        if not self.accept("("):
            return None
        inner = self.place()
        inner = called_from(inner, self.place()) if self.accept("at") else inner
        self.until(")")
        self.expect(")")
        return inner

    def region(self) -> list[Block]:
        self.expect("{")
        blocks: list[Block] = []
        while not self.accept("}"):
            if self._tokens[-1][0] == "^":
                label, listed = self._tokens.pop(), self.items("(") if self.at("(") else []
                args = [Argument(each[0], "".join(each[2 : each.index("loc")])) for each in listed]
                blocks.append(Block(label, args, []))
                self.expect(":")
            else:
                blocks = blocks or [Block("^bb0", [], [])]
                blocks[-1].ops.append(self.op())
        return blocks

    def op(self) -> Node:
        results: list[str] = []
        while self._tokens[-1][0] == "%":
            name = self._tokens.pop()
            results += (
                [f"{name}#{n}" for n in range(int(self._tokens.pop()))]
                if self.accept(":")
                else [name]
            )
            self._tokens.pop()
        name, operands = _unquoted(self._tokens.pop()), [each[0] for each in self.items("(")]
        successors = [each[0] for each in self.items("[")] if self.at("[") else []
        attrs, regions = {}, []
        if self.accept("<"):
            attrs = self.attributes()
            self.expect(">")
        if self.accept("("):
            while not self.accept(")"):
                regions.append(self.region())
                self.accept(",")
        attrs |= self.attributes() if self.at("{") else {}
        self.until("->")
        self.expect("->")
        types = [
            "".join(each) for each in (self.items("(") if self.at("(") else [self.until("loc")])
        ]
        return Node(name, results, operands, successors, attrs, regions, types, self.place())


def parse_functions(text: str) -> dict[str, Node]:
    module = _Parser(_ALIAS.sub("", text), dict(_ALIAS.findall(text)), {}).op()
    return {op.attrs["sym_name"]: op for op in module.regions[0][0].ops}
