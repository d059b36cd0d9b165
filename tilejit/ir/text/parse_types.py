"""Reads types from text."""

from __future__ import annotations

import re

from tilejit.ir import types as t
from tilejit.ir.constraints import type_problem
from tilejit.ir.text.scanner import Scanner

_DIMENSION = re.compile(r"(\?|-?[0-9]+)\s*x")
_SIZE = re.compile(r"-?[0-9]+")
_SIMPLE_TILE = re.compile(r"(?:!cuda_tile\.)?tile<\w*(?:<\w+>)?>")
_STRIDES = re.compile(r",\s*strides\b")
_VIEWS = ("partition_view", "strided_view", "gather_scatter_view")


class TypeParser(Scanner):
    def __init__(self, text: str, file: str) -> None:
        super().__init__(text, file)
        self.type_aliases: dict[str, t.Type] = {}
        self._seen: dict[str, t.Type] = {}

    def type(self) -> t.Type:
        start = self.position
        simple = _SIMPLE_TILE.match(self.text, start)
        if simple and simple.group() in self._seen:
            self.move_to(simple.end())
            return self._seen[simple.group()]
        with self.nested():
            type = self._unchecked_type()
        if problem := type_problem(type):
            self.fail(problem, start)
        if simple:
            self._seen[simple.group()] = type
        return type

    def types(self) -> list[t.Type]:
        """One or more types, or any number in parentheses."""
        return self.bracketed("()", self.type) if self.at("(") else self.separated(self.type)

    def scalar_type(self) -> t.Scalar:
        start, type = self.position, self.type()
        if not isinstance(type, t.Scalar):
            self.fail(f"expected a number type such as f32 or i32, found {type}", start)
        return type

    def _unchecked_type(self) -> t.Type:
        start = self.position
        marked = self.accept("!")
        name = self.word("a type")
        if marked and name in self.type_aliases:
            return self.type_aliases[name]
        name = name.removeprefix("cuda_tile.")
        if name == "token":
            return t.TOKEN
        if name.lower() in _LOWER_CASE:
            return _LOWER_CASE[name.lower()]
        if name not in ("tile", "ptr", "tensor_view", *_VIEWS):
            self.fail(f"unknown type {name!r}", start)
        self.expect("<")
        type: t.Type
        if name == "ptr":
            type = t.Pointer(self.scalar_type(), self._pointer_attr())
        elif name == "tile":
            type = self._tile(start)
        else:
            type = self._tensor_view() if name == "tensor_view" else self._tile_view(name)
        self.expect(">")
        return type

    def _dimensions(self) -> tuple[int | None, ...]:
        sizes = []
        while found := self.match(_DIMENSION):
            sizes.append(None if found[1] == "?" else self.to_integer(found[1], found.start()))
        return tuple(sizes)

    def _tile(self, start: int) -> t.TileType:
        shape, element = self._dimensions(), self.type()
        if None in shape:
            self.fail("the sizes of a tile must be static, not '?'", start)
        if not isinstance(element, t.Scalar | t.Pointer):
            self.fail(f"a tile holds numbers or pointers, not {element}", start)
        return t.TileType(tuple(size or 0 for size in shape), element)

    def _pointer_attr(self) -> str | None:
        if not self.accept(","):
            return None
        self.expect("#", "cuda_tile.ptr_attr", "<")
        attr = self.choice(t.POINTER_ATTRS)
        self.expect(">")
        return attr

    def _tensor_view(self) -> t.TensorView:
        self.accept("x")  # cuTile Rust prints rank 0 as <xf32, strides=[]>
        shape, element = self._dimensions(), self.scalar_type()
        strides = []
        if shape or self.looking_at(_STRIDES):
            self.expect(",", "strides", "=")
            strides = self.bracketed("[]", lambda: None if self.accept("?") else self.integer())
        return t.TensorView(element, shape, tuple(strides), self._pointer_attr())

    def _tile_view(self, kind: str) -> t.TileView:
        self.expect("tile", "=", "(")
        tile = [size or 0 for size in self._dimensions()]
        if last := self.match(_SIZE):
            tile.append(self.to_integer(last.group(), last.start()))
        self.expect(")")
        tensor, padding, sparse_dim = None, None, None
        lists = {"dim_map": tuple(range(len(tile))), "traversal_strides": ()}
        keys = {"strided_view": ("dim_map", "traversal_strides"), "partition_view": ("dim_map",)}
        while self.accept(","):
            start, key = self.position, self.peek_word()
            if key == "padding_value":
                self.expect(key, "=")
                padding = self.choice(t.PADDINGS)
            elif key in keys.get(kind, ()):
                self.expect(key, "=")
                lists[key] = tuple(self.bracketed("[]", self.integer))
            elif key == "sparse_dim" and kind == "gather_scatter_view":
                self.expect(key, "=")
                sparse_dim = self.integer()
            elif not isinstance(found := self.type(), t.TensorView) or tensor:
                self.fail(f"expected one tensor_view in the {kind}, found {found}", start)
            else:
                tensor = found
        if tensor is None or (kind == "gather_scatter_view" and sparse_dim is None):
            self.expected("a tensor_view" if tensor is None else "sparse_dim")
        return t.TileView(
            kind, tuple(tile), tensor, lists["dim_map"], padding, lists["traversal_strides"],
            sparse_dim,
        )  # fmt: skip


# cuTile Rust prints the fp8 and fp4 names in lower case.
_LOWER_CASE = {name.lower(): scalar for name, scalar in t.SCALARS.items()}
