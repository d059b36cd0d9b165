"""Reads a tile of pointers as 32-bit offsets into its array, which vectors handle quickly.

Front ends build addresses in 64 bits. Here each term of that sum gets a limit, from the mask where
that bounds it and else by a check of each lane, so that the sum in 32 bits is exact.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tilejit.ir import types as t
from tilejit.ir.effects import writes
from tilejit.ir.nodes import Op
from tilejit.ir.shapes import log2
from tilejit.lowering.analysis.aliasing import Aliasing
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.core.loops import materialize
from tilejit.lowering.codegen.tiles.index import LANE, Index, lane_bits
from tilejit.lowering.codegen.tiles.lazy import Map, Remap, Tile, remap, unextended, without_remaps
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.schedule.cost import CHEAP

_REACH = 1 << 30  # elements, for the sum of the terms and for the place that it starts from
_MOST_TERMS, _MOST_NODES = 4, 64
_KNOWN_LENGTHS = 1 << 47  # a C caller that gives none has spans longer than this


class _Term(NamedTuple):
    tile: Tile
    at: Index  # of that tile, in the lane bits of the access
    scale: V  # in elements


class Offsets:
    """Unless it `has_failed`, each live lane is at `origin` plus its offset."""

    def __init__(
        self, ctx: Context, op: Op, base: V, terms: list[_Term], mask: Tile, size: int, hoists: bool
    ) -> None:
        b, self.ctx = ctx.b, ctx
        start, length = ctx.spans.ranges[ctx.kernel.derived(Aliasing).sole_origin(op)]
        before = (base - start).op("ashr", log2(size))
        first = (-before).intrinsic("smax", -_REACH)
        end = (start + length - base).op("ashr", log2(size)).intrinsic("smin", _REACH - 1)
        self.guard = (first < end) & length.compare("ult", _KNOWN_LENGTHS)
        self.origin, self.count = (
            (base + first * size).cast("inttoptr", "ptr"),
            (end - first).resize("i32"),
        )
        self._first, self._terms = first.resize("i32"), []
        bounds, reach = dict(_upper_bounds(mask, lane_bits(mask.bits))), b.i64(0)
        self.is_checked = not all(term[:2] in bounds for term in terms)
        for tile, index, scale in terms:
            magnitude = scale.intrinsic("smax", -scale)
            self.guard &= magnitude.compare("ult", _REACH // _MOST_TERMS)
            if (limit := bounds.get((tile, index))) is None:
                zeros = b.call("llvm.ctlz.i64", "i64", [magnitude | 1, b.const("i1", 0)], pure=True)
                allowed = b.i64(_REACH // _MOST_TERMS) >> 64 - zeros
                reach += _REACH // _MOST_TERMS
            else:
                self.guard &= (limit - 1).compare("ult", _REACH) & ((scale >= 0) | self.is_checked)
                allowed, reach = None, reach + (limit - 1) * magnitude
            tile = remap(
                tile, mask.bits, [bit.number if bit.source is LANE else bit for bit in index]
            )
            self._terms.append(
                (_hoisted(ctx, tile) if hoists else tile, scale.resize("i32"), allowed)
            )
        self.guard &= reach <= _REACH if self.is_checked else (first <= 0) & (reach < end)
        self.mask = _hoisted(ctx, mask) if hoists else mask
        self.tiles = [self.mask, *(tile for tile, *_ in self._terms)]
        self._strays = b.variable(b.const("i1", 0), "strays")

    @staticmethod
    def of(
        ctx: Context, op: Op, addresses: Tile, mask: Tile, size: int, hoists: bool
    ) -> Offsets | None:
        """With `hoists`, what is the same along some axis is computed once, into a buffer."""
        origin = ctx.kernel.derived(Aliasing).sole_origin(op)
        if origin is None or (writes(op) and origin in ctx.spans.constant):
            return None
        found = _linear(addresses, size)
        return found and Offsets(ctx, op, *found, mask, size, hoists)

    def at(self, index: Index, lanes: int) -> tuple[V, V]:
        """The offsets; and, as words, the lanes that are both live and inside the array."""
        live, start = _words(self.mask, index, lanes).splat(lanes), -self._first
        values = [(tile.at(index, lanes), scale, allowed) for tile, scale, allowed in self._terms]
        terms = sorted(
            (value.resize("i32") * scale for value, scale, _ in values), key=lambda x: x.lanes
        )
        offsets = sum(terms, start).splat(lanes)
        if not self.is_checked:
            return offsets, live
        fits = _as_words(offsets.compare("ult", self.count))
        for value, _, allowed in values:
            if allowed is not None:
                fits &= _as_words(
                    (value + allowed.resize(value.kind)).compare(
                        "ult", (allowed * 2).resize(value.kind)
                    )
                )
        self._strays.set(self._strays.get() | ((live & ~fits) < 0).any())
        return offsets, live & fits

    def has_failed(self) -> V:
        return ~self.guard | self._strays.get() if self.is_checked else ~self.guard


def _linear(addresses: Tile, size: int) -> tuple[V, list[_Term]] | None:
    """An address, and the terms that are added to it."""
    b = addresses.b
    terms: list[_Term] = []
    base, pending = b.i64(0), [(addresses, lane_bits(addresses.bits), b.i64(1), 1)]
    for _ in range(_MOST_NODES):
        if not pending:
            return (base, terms) if 0 < len(terms) <= _MOST_TERMS else None
        tile, index, scale, unit = pending.pop()
        tile, index = without_remaps(unextended(tile) or tile, index)
        is_pointer = isinstance(tile.element, t.Pointer)
        name = tile.name if isinstance(tile, Map) and (is_pointer or tile.element is t.I64) else ""
        operands = tile.operands if isinstance(tile, Map) else ()
        fixed = [operand for operand in operands if not operand.varies(index)]
        if not tile.varies(index):
            base += tile.at(index, 1).resize("i64", signed=True) * scale * unit
        elif (
            name == "offset"
            and isinstance(tile.element, t.Pointer)
            and tile.element.pointee.bits == 8 * size
        ):
            pending += [(operands[0], index, scale, unit), (operands[1], index, scale, size)]
        elif name == "addi":
            pending += [(operand, index, scale, unit) for operand in operands]
        elif name == "muli" and fixed:
            other = operands[operands[0] is fixed[0]]
            pending.append((other, index, scale * fixed[0].at(index, 1), unit))
        elif tile.element in (t.I32, t.I64) and unit == size:
            terms.append(_Term(tile, index, scale))
        else:
            break
    return None


def _upper_bounds(
    mask: Tile, index: Index, depth: int = 0
) -> Iterator[tuple[tuple[Tile, Index], V]]:
    """The tiles that are from 0 up to some number in every live lane."""
    mask, index = without_remaps(mask, index)
    if not isinstance(mask, Map) or depth > _MOST_TERMS + 1:
        return
    for operand in mask.operands if mask.name == "andi" else ():
        yield from _upper_bounds(operand, index, depth + 1)
    wanted = {"comparison_predicate": "less_than", "signedness": "unsigned"}
    if mask.name == "cmpi" and mask.attrs == wanted and not mask.operands[1].varies(index):
        yield without_remaps(mask.operands[0], index), mask.operands[1].at(index, 1).resize("i64")


def _hoisted(ctx: Context, tile: Tile) -> Tile:
    def rebuilt() -> Tile:
        source = tile.source if isinstance(tile, Remap) else tile
        if not isinstance(source, Map) or tile.cost <= CHEAP:
            return tile
        if isinstance(tile, Remap) and tile.depends.bit_count() < tile.bits:
            return remap(
                ctx.b.memo((source, "kept"), lambda: materialize(ctx, source)),
                tile.bits,
                tile.picks,
            )
        operands = [_hoisted(ctx, operand) for operand in source.operands]
        new = Map(
            source.function, source.element, operands, source.own_cost, source.name, source.attrs
        )
        return remap(new, tile.bits, tile.picks) if isinstance(tile, Remap) else new

    return ctx.b.memo((tile, "hoisted"), rebuilt)


def _as_words(mask: V) -> V:
    """All ones or all zeros. Frozen, or LLVM would pack them to combine them."""
    return mask.resize("i32", signed=True).frozen()


def _words(mask: Tile, index: Index, lanes: int) -> V:
    mask, index = without_remaps(mask, index)
    if isinstance(mask, Map) and mask.name == "andi" and mask.varies(index):
        first, second = (_words(operand, index, lanes) for operand in mask.operands)
        return first & second
    return _as_words(mask.at(index, lanes))
