"""Builds Tile IR with Python's operators. A number beside a tile becomes a constant of its type."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from tilejit.errors import Location, UnsupportedError
from tilejit.ir import types as t
from tilejit.ir.literals import floats
from tilejit.ir.match import constant_of
from tilejit.ir.nodes import Block, Dense, Op, Value
from tilejit.ir.table import OPS, complete

Shape = tuple[int, ...]
_MOST_OPS = 1 << 20
_PREDICATES = {
    "eq": "equal", "ne": "not_equal", "lt": "less_than", "le": "less_than_or_equal",
    "gt": "greater_than", "ge": "greater_than_or_equal",
}  # fmt: skip


def signedness(is_signed: bool) -> str:
    return "signed" if is_signed else "unsigned"


class Builder:
    def __init__(self, location: Location) -> None:
        self.block, self.location, self._count = Block(), location, 0

    def refuse(self, what: str, *notes: str) -> UnsupportedError:
        return UnsupportedError(f"tilejit cannot run {what}", self.location, notes)

    def op(self, name: str, types: Sequence[t.Type], *operands: Any, **attrs: Any) -> list[Tile]:
        """Operands come in the table's order: each a tile, a list of them or None."""
        self._count += 1
        if self._count > _MOST_OPS:
            raise self.refuse(f"a kernel of over {_MOST_OPS:,} ops")
        op = Op(name, self.location)
        for field, given in zip(OPS[name].operands, operands, strict=False):
            group = given if isinstance(given, list) else [] if given is None else [given]
            op.operands[field] = [each.value for each in group]
        op.attrs = attrs
        complete(op)
        op.add_results([*types, *[t.TOKEN] * ("result_token" in OPS[name].results)])
        self.block.ops.append(op)
        return [Tile(self, value) for value in op.results[: len(types)]]

    def one(self, name: str, type: t.Type, *operands: Any, **attrs: Any) -> Tile:
        return self.op(name, [type], *operands, **attrs)[0]

    @contextlib.contextmanager
    def region(self, owner: Op, types: Sequence[t.Type] = ()) -> Iterator[list[Tile]]:
        outer, location, self.block = self.block, self.location, Block(list(map(Value, types)))
        owner.regions.append(self.block)
        yield [Tile(self, value) for value in self.block.args]
        self.block, self.location = outer, location

    @property
    def last(self) -> Op:
        return self.block.ops[-1]

    def bits(self, bits: Sequence[int], type: t.TileType) -> Tile:
        assert isinstance(type.element, t.Scalar)
        return self.one("constant", type, value=Dense(type.element, tuple(bits)))

    def constant(self, number: float, element: t.Element = t.I32, shape: Shape = ()) -> Tile:
        if isinstance(element, t.Pointer):
            return self.constant(number, t.I64, shape).cast("int_to_ptr", element)
        bits = (
            floats.encode(number, element)
            if element.is_float
            else int(number) % (1 << element.bits)
        )
        assert bits is not None
        return self.bits([bits], t.TileType(shape, element))

    def positions(self, shape: Shape, axis: int) -> Tile:
        """Each element's own, along an axis."""
        along = tuple(size if n == axis else 1 for n, size in enumerate(shape))
        return self.one("iota", t.TileType((shape[axis],), t.I32)).reshape(along).broadcast(shape)


class Tile:
    def __init__(self, b: Builder, value: Value) -> None:
        self.b, self.value = b, value

    type = property(lambda self: self.value.tile)
    shape = property(lambda self: self.value.shape)
    element = property(lambda self: self.value.element)

    @property
    def known(self) -> int | None:
        """If it is one integer throughout."""
        return None if self.element.is_float else constant_of(self.value)

    def like(self, other: Tile | float) -> Tile:
        if isinstance(other, Tile):
            return other.broadcast(self.shape)
        return self.b.constant(other, self.element, self.shape)

    def apply(self, name: str, *others: Tile | float, **attrs: Any) -> Tile:
        """An op whose operands and result have one type."""
        return self.b.one(name, self.type, self, *map(self.like, others), **attrs)

    def cast(self, name: str, element: t.Element, **attrs: Any) -> Tile:
        return (
            self
            if element == self.element
            else self.b.one(name, t.TileType(self.shape, element), self, **attrs)
        )

    def to(self, element: t.Element, is_signed: bool = True) -> Tile:
        """The nearest float, or the truncated integer."""
        if self.element.is_float and element.is_float:
            return self.cast("ftof", element)
        if not (self.element.is_float or element.is_float) and element.bits < self.element.bits:
            return self.cast("trunci", element)
        name = "ftoi" if self.element.is_float else "itof" if element.is_float else "exti"
        return self.cast(name, element, signedness=signedness(is_signed))

    def as_int(self) -> Tile:
        return self.cast("bitcast", t.SCALARS[f"i{self.element.bits}"])

    def reshape(self, shape: Shape) -> Tile:
        return (
            self
            if shape == self.shape
            else self.b.one("reshape", t.TileType(shape, self.element), self)
        )

    def broadcast(self, shape: Shape) -> Tile:
        source = self.reshape((1,) * (len(shape) - len(self.shape)) + self.shape)
        return (
            source
            if shape == source.shape
            else self.b.one("broadcast", t.TileType(shape, self.element), source)
        )

    def permute(self, order: Sequence[int]) -> Tile:
        type = t.TileType(tuple(self.shape[axis] for axis in order), self.element)
        return self.b.one("permute", type, self, permutation=tuple(order))

    def deal(self, count: int, axis: int = -1) -> list[Tile]:
        """Every `count`th element along an axis, from each start."""
        axis %= len(self.shape)
        before, size, after = self.shape[:axis], self.shape[axis] // count, self.shape[axis + 1 :]
        whole, piece = (
            self.reshape((*before, size, count, *after)),
            t.TileType((*before, size, 1, *after), self.element),
        )
        indices = [
            [self.b.constant(n * (at == axis + 1)) for at in range(len(whole.shape))]
            for n in range(count)
        ]
        return [
            self.b.one("extract", piece, whole, index).reshape((*before, size, *after))
            for index in indices
        ]

    def cat(self, other: Tile, axis: int) -> Tile:
        shape = tuple(size * (1 + (n == axis)) for n, size in enumerate(self.shape))
        return self.b.one("cat", t.TileType(shape, self.element), self, other, dim=axis)

    def interleave(self, other: Tile, axis: int = -1) -> Tile:
        axis %= len(self.shape)
        before, size, after = self.shape[:axis], self.shape[axis], self.shape[axis + 1 :]
        first, second = (each.reshape((*before, size, 1, *after)) for each in (self, other))
        return first.cat(second, axis + 1).reshape((*before, 2 * size, *after))

    def offset(self, count: Tile) -> Tile:
        pointers = self.broadcast(count.shape)
        return self.b.one("offset", pointers.type, pointers, count)

    def compare(self, predicate: str, other: Tile | float, is_usual: bool = True) -> Tile:
        """Signed or ordered, if it `is_usual`."""
        options = {"signedness": signedness(is_usual)}
        if self.element.is_float:
            options = {"comparison_ordering": "ordered" if is_usual else "unordered"}
        name, type = "cmpf" if self.element.is_float else "cmpi", t.TileType(self.shape, t.I1)
        return self.b.one(
            name,
            type,
            self,
            self.like(other),
            comparison_predicate=_PREDICATES[predicate],
            **options,
        )

    def select(self, chosen: Tile | float, other: Tile | float) -> Tile:
        model = chosen if isinstance(chosen, Tile) else other
        assert isinstance(model, Tile)
        if self.known is not None:
            return model.like(chosen if self.known else other)
        return self.b.one(
            "select", model.type, self.broadcast(model.shape), model.like(chosen), model.like(other)
        )

    def _arithmetic(self, name: str, other: Tile | float) -> Tile:
        return self.apply(name + ("f" if self.element.is_float else "i"), other)

    def __add__(self, other: Tile | float) -> Tile:
        return self._arithmetic("add", other)

    def __sub__(self, other: Tile | float) -> Tile:
        return self._arithmetic("sub", other)

    def __rsub__(self, other: float) -> Tile:
        return self.like(other) - self

    def __mul__(self, other: Tile | float) -> Tile:
        return self._arithmetic("mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Tile | float) -> Tile:
        return self.apply("divf", other)

    def __rtruediv__(self, other: float) -> Tile:
        return self.like(other) / self

    def __neg__(self) -> Tile:
        return self.apply("negf" if self.element.is_float else "negi")

    def __abs__(self) -> Tile:
        return self.apply("absf" if self.element.is_float else "absi")

    def __and__(self, other: Tile | int) -> Tile:
        return self.apply("andi", other)

    def __or__(self, other: Tile | int) -> Tile:
        return self.apply("ori", other)

    def __xor__(self, other: Tile | int) -> Tile:
        return self.apply("xori", other)

    def __invert__(self) -> Tile:
        return self ^ -1

    def __lshift__(self, other: Tile | int) -> Tile:
        return self.apply("shli", other)

    def __rshift__(self, other: Tile | int) -> Tile:
        return self.apply("shri", other, signedness="unsigned")

    def __lt__(self, other: Tile | float) -> Tile:
        return self.compare("lt", other)

    def __gt__(self, other: Tile | float) -> Tile:
        return self.compare("gt", other)

    def eq(self, other: Tile | float) -> Tile:
        return self.compare("eq", other)

    def is_nan(self) -> Tile:
        return self.compare("ne", self, is_usual=False)
