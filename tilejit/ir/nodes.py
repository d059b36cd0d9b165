"""The in-memory form of Tile IR: values, ops, blocks, functions and attributes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from tilejit import limits
from tilejit.errors import Location
from tilejit.ir.types import Element, Scalar, TileType, TileView, Type


class Dense(NamedTuple):
    """A constant's elements as unsigned bit patterns. A single one stands for all."""

    element: Scalar
    bits: tuple[int, ...]


class DivBy(NamedTuple):
    divisor: int
    every: int | None = None
    along: int | None = None


class SameElements(NamedTuple):
    sizes: tuple[int, ...]


class Bounded(NamedTuple):
    lower: int | None
    upper: int | None


class Value:
    __slots__ = ("name", "op", "type")

    def __init__(self, type: Type, name: str = "", op: Op | None = None) -> None:
        self.type = type
        self.name = name
        self.op = op  # None for a block's argument

    @property
    def tile(self) -> TileType:
        assert isinstance(self.type, TileType)
        return self.type

    @property
    def view(self) -> TileView:
        assert isinstance(self.type, TileView)
        return self.type

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tile.shape

    @property
    def element(self) -> Element:
        return self.tile.element


class Op:
    """One operation. Its operands are grouped under the names that the op table gives them."""

    __slots__ = ("attrs", "location", "name", "operands", "regions", "results", "serial")

    def __init__(self, name: str, location: Location) -> None:
        self.name = name
        self.location = location
        self.operands: dict[str, list[Value]] = {}
        self.attrs: dict[str, Any] = {}
        self.results: list[Value] = []
        self.regions: list[Block] = []
        self.serial = 0  # position in its function as that was read; faults are reported by it

    def successor(self, name: str) -> Op:
        """An empty op that stands for this one, or for a part of it, in a rewritten function."""
        op = Op(name, self.location)
        op.serial = self.serial
        return op

    def __getitem__(self, name: str) -> Value:
        return self.operands[name][0]

    def optional(self, name: str) -> Value | None:
        values = self.operands.get(name)
        return values[0] if values else None

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def inputs(self) -> list[Value]:
        return [value for group in self.operands.values() for value in group]

    def add_results(self, types: list[Type]) -> None:
        self.results += [Value(type, op=self) for type in types]


class Block:
    __slots__ = ("args", "ops")

    def __init__(self, args: list[Value] | None = None) -> None:
        self.args = args or []
        self.ops: list[Op] = []

    def walk(self) -> Iterator[Op]:
        """Every op, each before those nested in it."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


class Function:
    def __init__(self, name: str, location: Location, is_entry: bool) -> None:
        self.name = name
        self.location = location
        self.is_entry = is_entry
        self.body = Block()
        self.result_types: list[Type] = []
        self.hints: dict[str, Any] = {}
        self.attrs: dict[str, Any] = {}  # only passes set them; the op table lists them

    def name_parameters(self, names: list[str]) -> None:
        """As its source does, if that has one for each."""
        if len(set(names)) == len(names) == len(self.body.args):
            for parameter, name in zip(self.body.args, names, strict=True):
                parameter.name = name

    def number_ops(self) -> None:
        """For whatever makes a module's source. A rewrite keeps the numbers that it finds."""
        for serial, op in enumerate(self.body.walk()):
            op.serial = serial


class Global(NamedTuple):
    name: str
    type: Type
    value: Dense
    alignment: int
    constant: bool
    private: bool
    location: Location


def called_from(callee: Location | None, caller: Location | None) -> Location | None:
    """The callee's chain of calls, continued by the caller's, and cut at the nesting limit."""
    frames: list[Location] = []
    for frame in (callee, caller):
        while frame and len(frames) < limits.NESTING:
            frames.append(frame)
            frame = frame.caller
    chain = None
    for frame in reversed(frames):
        chain = frame._replace(caller=chain)
    return chain
