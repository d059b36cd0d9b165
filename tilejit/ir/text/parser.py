"""Reads modules, functions and ops from Tile IR text."""

from __future__ import annotations

import functools
import re
from typing import Any

from tilejit.errors import Location, ParseError, UnsupportedError
from tilejit.ir import types as t
from tilejit.ir.module import Module
from tilejit.ir.nodes import Block, Dense, Function, Global, Op
from tilejit.ir.table import OPS
from tilejit.ir.text.parse_ops import OpParser

_FUNCTIONS = ("entry", "testing$func")
_ATTRIBUTE_NAME = re.compile(r"([\w.]+)\s*=")
_NO_BLOCK = re.compile(r"\{\s*\}")
_TILE_MODULE = re.compile(r'"?cuda_tile\.module\b')
# What can hide a bracket or the start of a module, and those themselves.
_LANDMARK = re.compile(r'"?cuda_tile\.module\b|"(?:[^"\\\n]|\\.)*+"|//[^\n]*|[(){}\n]')
_OWN_ITEM = re.compile(r'"?(?:builtin\.module\b|cuda_tile\.)')
_HOST_OP = re.compile(r'%|"?\w+\.\w')
_GLOBAL_FLAGS = re.compile(r"(?:(?:public|private|constant)\s+)*")


def parse_text(text: str, file: str) -> Module:
    return _ModuleParser(text, file).parse()


class _ModuleParser(OpParser):
    def __init__(self, text: str, file: str) -> None:
        super().__init__(text, file)
        self.module = Module("kernels", file)
        self.modules_seen = 0
        self.is_in_tile_module = False

    @functools.cached_property
    def has_tile_module(self) -> bool:
        return any(_TILE_MODULE.match(found[0]) for found in _LANDMARK.finditer(self.text))

    def parse(self) -> Module:
        while not self.at_end:
            self.item()
        if not (self.modules_seen or self.module.functions or self.module.globals):
            raise ParseError("there is no Tile IR here", Location(self.file))
        return self.module

    def item(self) -> None:
        start, depth = self.position, self.depth
        if self.is_in_tile_module or not self.has_tile_module:
            self.own_item()
        elif self.looking_at(_TILE_MODULE):
            self.is_in_tile_module = True
            self.own_item()
            self.is_in_tile_module = False
        elif self.at(("#", "!")):
            try:
                self.own_item()
            except (ParseError, UnsupportedError):  # an alias that only host code can use
                self.position, self.depth = start, depth
                self.host_code()
        elif self.looking_at(_HOST_OP) and not self.looking_at(_OWN_ITEM):
            self.host_code()
        else:
            self.own_item()

    def host_code(self) -> None:
        """Passes over an op of another dialect, but reads any Tile IR module nested in it."""
        start, depth = self.position, 0
        while found := _LANDMARK.search(self.text, self.position):
            if _TILE_MODULE.match(found[0]):
                self.position = found.start()
                self.item()
                continue
            if not depth and found[0] in ("}", ")", "\n"):
                self.move_to(found.start())
                if not (found[0] == "\n" and self.at(("{", "->", ":", "attributes", "loc("))):
                    return
                continue
            depth += (found[0] in "({") - (found[0] in ")}")
            self.position = found.end()
        if depth:
            self.fail("this op's brackets are never closed", start)
        self.position = len(self.text)

    def own_item(self) -> None:
        start = self.position
        if self.accept("#"):
            self.word()
            self.expect("=")
            self.attribute()
        elif self.accept("!"):
            name = self.word()
            self.expect("=")
            self.type_aliases[name] = self.type()
        elif self.at('"'):
            self.generic_item(start)
        else:
            word = self.word("'module', 'entry' or 'global'")
            name = word.removeprefix("cuda_tile.").removeprefix("builtin.")
            if name == "module":
                self.module_item()
            elif name in _FUNCTIONS:
                self.function(name == "entry", start)
            elif name == "global":
                self.global_item(start)
            else:
                self.refuse_item(word, start)
            self.trailing_dictionary()
            self.trailing_location()

    def refuse_item(self, word: str, start: int) -> None:
        if word.removeprefix("cuda_tile.") in OPS:
            self.fail(f"'{word}' must be inside an entry", start)
        if "." in word and not word.startswith("cuda_tile."):
            raise UnsupportedError(
                f"'{word}' is not in the cuda_tile dialect", self.location(start)
            )
        self.fail(f"expected 'module', 'entry' or 'global', found {word[:40]!r}", start)

    def items(self) -> None:
        self.modules_seen += 1
        self.expect("{")
        self.block_label()
        with self.nested():
            while not self.accept("}"):
                self.item()

    def module_item(self) -> None:
        if self.at("@"):
            self.module.name = self.symbol()
        if self.accept_word("attributes"):
            self.module_attributes(self.dictionary())
        self.items()

    def module_attributes(self, attrs: dict[str, Any]) -> None:
        if isinstance(attrs.get("producer"), str):
            self.module.producer = attrs["producer"]
        if isinstance(attrs.get("sym_name"), str):
            self.module.name = attrs["sym_name"]

    def function(self, is_entry: bool, start: int) -> None:
        function = Function(self.symbol(), self.location(start), is_entry)
        args = self.bracketed("()", self.block_argument)
        if self.accept("->"):
            function.result_types = self.types()
        while not self.at("{"):
            if self.accept_word("attributes"):
                self.dictionary()
                continue
            key = (self.match(_ATTRIBUTE_NAME) or self.expected("'{'"))[1]
            if key == "optimization_hints":
                function.hints = self.hints()
            else:  # cuTile Rust prints every attribute of an entry in this way
                self.attribute()
        function.body = self.region(args, "return")
        self.module.functions.append(function)

    def global_item(self, start: int) -> None:
        words = (self.match(_GLOBAL_FLAGS) or [""])[0].split()
        name, alignment = self.symbol(), 0
        if self.accept_word("alignment"):
            self.expect("=")
            alignment = self.integer()
        if self.at(":"):
            self.left_out(f"the initial value of @{name}", start)
        value, type = self.dense()
        flags = "constant" in words, "private" in words
        self.module.globals.append(
            Global(name, type, value, alignment, *flags, self.location(start))
        )

    def generic_item(self, start: int) -> None:
        word = self.string()
        name = word.removeprefix("cuda_tile.").removeprefix("builtin.")
        if name not in ("module", "global", *_FUNCTIONS):
            self.refuse_item(word, start)
        self.expect("(", ")")
        attrs = self.properties()
        body = Block()
        if name != "global":
            self.expect("(")
            if name == "module":
                self.items()
            elif self.looking_at(_NO_BLOCK):
                self.fail(f"'{name}' needs a body", start)
            else:
                body = self.region([], "return")
            self.expect(")")
        attrs |= self.dictionary() if self.at("{") else {}
        self.expect(":", "(", ")", "->", "(", ")")
        self.trailing_location()
        if name == "module":
            self.module_attributes(attrs)
        elif not isinstance(attrs.get("sym_name"), str):
            self.fail(f"'{name}' needs a sym_name", start)
        elif name == "global":
            self.generic_global(attrs, start)
        else:
            function = Function(attrs["sym_name"], self.location(start), name == "entry")
            function.body = body
            if "optimization_hints" in attrs:
                holder = Op("load_ptr_tko", function.location)
                function.hints = self.convert(
                    holder, "optimization_hints", attrs["optimization_hints"]
                )
            match attrs.get("function_type"):
                case (list(), list(results)) if type(attrs["function_type"]) is tuple:
                    function.result_types = results
            self.module.functions.append(function)

    def generic_global(self, attrs: dict[str, Any], start: int) -> None:
        alignment = self.plain(attrs.get("alignment", 0))
        match attrs.get("value"):
            case (Dense() as value, t.TileType() as type) if isinstance(alignment, int):
                flags = "constant" in attrs, attrs.get("symbol_visibility") == "private"
                location = self.location(start)
                self.module.globals.append(
                    Global(attrs["sym_name"], type, value, alignment, *flags, location)
                )
            case _:
                self.fail("'global' needs a dense value and a whole alignment", start)
