"""Lazy tiles. A tile is a function from an index to a value; nothing runs until a loop asks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilejit.ir import types as t
from tilejit.ir.shapes import log2
from tilejit.lowering.codegen.tiles.index import (
    LANE,
    ZERO,
    Bit,
    Index,
    Linear,
    doubling,
    lane_strides,
    scalar_offset,
)
from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import register_kind


class Tile:
    """`bits` is the length of its indices, and `depends` a mask of those that matter."""

    cost = 0  # rough instructions to evaluate one vector
    depth = 0

    def __init__(self, b: Builder, element: t.Element, bits: int, depends: int) -> None:
        self.b, self.element, self.bits, self.depends = b, element, bits, depends

    def at(self, index: Index, lanes: int) -> V:
        """The elements at `index`: a vector, or a scalar if all lanes are the same."""
        index = tuple(bit if self.depends >> n & 1 else ZERO for n, bit in enumerate(index))
        lanes = lanes if self.varies(index) else 1
        return self.b.memo((self, index, lanes), lambda: self.evaluate(index, lanes))

    def vector(self, index: Index, lanes: int) -> V:
        return self.at(index, lanes).splat(lanes)

    def first(self) -> V:
        return self.at((ZERO,) * self.bits, 1)

    def varies(self, index: Index) -> bool:
        return any(bit.source is LANE and self.depends >> n & 1 for n, bit in enumerate(index))

    def evaluate(self, index: Index, lanes: int) -> V:
        raise NotImplementedError

    def children(self, index: Index) -> Sequence[tuple[Tile, Index]]:
        return ()

    def leaves(self, index: Index) -> Iterator[tuple[Tile, Index]]:
        """The tiles that this one is computed from, each with the index that it is read at."""
        seen, pending = set(), [(self, index)]
        while pending:
            item = pending.pop()
            if item not in seen:
                seen.add(item)
                if children := item[0].children(item[1]):
                    pending += reversed(children)
                else:
                    yield item


class Uniform(Tile):
    """The same scalar everywhere. Rank-0 tiles are these."""

    def __init__(self, value: V, element: t.Element, bits: int = 0) -> None:
        super().__init__(value.b, element, bits, 0)
        self.value = value

    def at(self, index: Index, lanes: int) -> V:
        return self.value


class Strided(Tile):
    """A leaf with a stride for each bit."""

    def __init__(self, b: Builder, element: t.Element, strides: Sequence[Linear]) -> None:
        depends = sum(bool(stride.terms) << n for n, stride in enumerate(strides))
        super().__init__(b, element, len(strides), depends)
        self.strides = list(strides)


class Iota(Strided):
    cost = 1

    def __init__(self, b: Builder, element: t.Element, bits: int) -> None:
        super().__init__(b, element, doubling(Linear.of(1), bits))

    def evaluate(self, index: Index, lanes: int) -> V:
        kind = register_kind(self.element)
        counted, fixed = scalar_offset(self.b, index, self.strides)
        steps = [stride.known or 0 for stride in lane_strides(index, self.strides, log2(lanes))]
        offsets = [sum(s for n, s in enumerate(steps) if lane >> n & 1) for lane in range(lanes)]
        return (counted + fixed.value(self.b)).resize(kind) + self.b.vector(kind, offsets)


class Map(Tile):
    """An elementwise function of other tiles. `name` and `attrs` are those of its op, if any."""

    def __init__(
        self,
        function: Callable[..., V],
        element: t.Element,
        operands: Sequence[Tile],
        cost: int = 1,
        name: str = "",
        attrs: dict[str, Any] | None = None,
    ) -> None:
        depends = 0
        for operand in operands:
            depends |= operand.depends
        super().__init__(operands[0].b, element, operands[0].bits, depends)
        self.function, self.operands, self.name, self.attrs = function, operands, name, attrs or {}
        self.own_cost, self.cost = cost, cost + sum(operand.cost for operand in set(operands))
        self.depth = 1 + max(operand.depth for operand in operands)
        self.hint = self.b.hint

    def evaluate(self, index: Index, lanes: int) -> V:
        values = [operand.vector(index, lanes) for operand in self.operands]
        with self.b.naming(self.hint):
            return self.function(*values)

    def children(self, index: Index) -> Sequence[tuple[Tile, Index]]:
        return [(operand, index) for operand in self.operands]


class Remap(Tile):
    """Another tile's elements. Each of its bits is one of ours, by position, or is fixed."""

    def __init__(self, source: Tile, bits: int, picks: Sequence[int | Bit]) -> None:
        used = (pick for n, pick in enumerate(picks) if source.depends >> n & 1)
        depends = sum(1 << pick for pick in used if isinstance(pick, int))
        super().__init__(source.b, source.element, bits, depends)
        self.source, self.picks = source, picks
        self.cost, self.depth = source.cost, source.depth + 1

    def source_index(self, index: Index) -> Index:
        return tuple(index[pick] if isinstance(pick, int) else pick for pick in self.picks)

    def evaluate(self, index: Index, lanes: int) -> V:
        return self.source.at(self.source_index(index), lanes)

    def children(self, index: Index) -> Sequence[tuple[Tile, Index]]:
        return [(self.source, self.source_index(index))]


def remap(source: Tile, bits: int, picks: Sequence[int | Bit]) -> Tile:
    if isinstance(source, Uniform):
        return Uniform(source.value, source.element, bits)
    if bits == source.bits and list(picks) == list(range(bits)):
        return source
    if isinstance(source, Remap):
        composed = [picks[pick] if isinstance(pick, int) else pick for pick in source.picks]
        return remap(source.source, bits, composed)
    return Remap(source, bits, picks)


def is_computed(tile: Tile) -> bool:
    return isinstance(tile.source if isinstance(tile, Remap) else tile, Map)


def unextended(tile: Tile) -> Tile | None:
    """The i32 tile that an i64 one is the sign extension of."""
    if tile.element is not t.I64:
        return None
    if isinstance(tile, Uniform):
        known = tile.value.known
        is_small = known is not None and -(1 << 31) <= known < 1 << 31
        value = tile.b.i32(known) if is_small else tile.b.extensions.get(tile.value.ref)
        return None if value is None else Uniform(value, t.I32, tile.bits)
    if isinstance(tile, Remap):
        source = unextended(tile.source)
        return source and remap(source, tile.bits, tile.picks)
    is_signed = (
        isinstance(tile, Map) and tile.name == "exti" and tile.attrs["signedness"] == "signed"
    )
    return (
        tile.operands[0]
        if isinstance(tile, Map) and is_signed and tile.operands[0].element is t.I32
        else None
    )


def without_remaps(tile: Tile, index: Index) -> tuple[Tile, Index]:
    return (tile.source, tile.source_index(index)) if isinstance(tile, Remap) else (tile, index)
