"""The table of rules, one for each of Triton's ops, and the state of one translation."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tilejit.errors import Location
from tilejit.ir import types as t
from tilejit.ir.nodes import called_from
from tilejit.ir.transform.builder import Builder, Tile
from tilejit.triton.translate.mlir import Block, Node

# It takes the translator, the op and its operands, and gives a tile, several or None.
Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}
_TYPE = re.compile(r"(?:tensor<((?:\d+x)*))?(!tt\.ptr<)?(\w+)(?:,\d+)?>*")


def translates(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


class Translator(Builder):
    def __init__(self, functions: dict[str, Node], location: Location, library: str) -> None:
        """Files under `library` are Triton's own, so an op there counts as its caller's."""
        super().__init__(location)
        self.functions, self._library = functions, library
        self.values: ChainMap[str, Tile] = ChainMap()
        self.calls: list[Location] = []
        self.is_in_combiner = False

    def type(self, text: str) -> t.TileType:
        """From Triton's spelling."""
        if not (found := _TYPE.fullmatch(text)) or found[3] not in t.SCALARS:
            raise self.refuse(f"values of the type {text}")
        scalar, shape = t.SCALARS[found[3]], tuple(map(int, (found[1] or "").split("x")[:-1]))
        return t.TileType(shape, t.Pointer(scalar) if found[2] else scalar)

    def result(self, node: Node) -> t.TileType:
        return self.type(node.types[0])

    def operands(self, node: Node) -> list[Tile]:
        return [self.values[name] for name in node.operands]

    def enter(self, node: Node) -> None:
        place = called_from(node.location, self.calls[-1] if self.calls else None)
        while place and place.caller and place.file.startswith(self._library):
            place = place.caller
        self.location = place or self.location

    def run(self, block: Block, args: Sequence[Tile]) -> Node:
        """All its ops but the last, which it returns."""
        self.values.update(zip((arg.name for arg in block.args), args, strict=True))
        for node in block.ops[:-1]:
            self.enter(node)
            if node.name not in RULES:
                raise self.refuse(f"Triton's op {node.name}")
            found = RULES[node.name](self, node, *self.operands(node))
            self.values.update(
                zip(node.results, [found] if isinstance(found, Tile) else found or (), strict=True)
            )
        self.enter(block.ops[-1])
        return block.ops[-1]
