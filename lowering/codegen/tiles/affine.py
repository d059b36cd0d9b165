"""Recognises integer and pointer tiles of the form base + sum of (bit x stride), and box masks.

`//`, `%`, `min`, `max` and `where` are affine piece by piece. Their guard says that all the tile's
elements lie in one piece.
"""

from __future__ import annotations

from typing import NamedTuple

from tilejit.ir import types as t
from tilejit.lowering.codegen.tiles.index import (
    NOTHING,
    Index,
    Linear,
    lane_strides,
    runs,
    scalar_offset,
)
from tilejit.lowering.codegen.tiles.lazy import Iota, Map, Remap, Tile, without_remaps
from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V

_SAME_BITS = ("trunci", "bitcast", "ptr_to_ptr", "ptr_to_int", "int_to_ptr")
_ORDERED = {  # whether the operands swap, and the slack in `lhs < rhs + slack`
    "less_than": (False, 0),
    "less_than_or_equal": (False, 1),
    "greater_than": (True, 0),
    "greater_than_or_equal": (True, 1),
}


_SIGNED = dict(
    zip([*_ORDERED, "equal", "not_equal"], ("slt", "sle", "sgt", "sge", "eq", "ne"), strict=True)
)
_PIECEWISE = ("divi", "remi", "shri", "andi", "maxi", "mini", "absi")
_DEEPEST_CONDITION = 4


class Affine(NamedTuple):
    """Equal to the tile modulo 2^width, where `guard` holds."""

    base: V
    strides: list[Linear]
    guard: V

    def plus(self, other: Affine) -> Affine:
        strides = [a + b for a, b in zip(self.strides, other.strides, strict=True)]
        return Affine(self.base + other.base, strides, self.guard & other.guard)

    def times(self, factor: V | int) -> Affine:
        return Affine(self.base * factor, [stride * factor for stride in self.strides], self.guard)

    @property
    def is_uniform(self) -> bool:
        return all(stride == NOTHING for stride in self.strides)

    def extremes(self) -> tuple[V, V]:
        lowest = highest = self.base
        for group in runs(range(len(self.strides)), self.strides):
            reach = self.strides[group[0]].value(self.base.b) * ((1 << len(group)) - 1)
            lowest += reach.intrinsic("smin", 0)
            highest += reach.intrinsic("smax", 0)
        return lowest, highest


class Limit(NamedTuple):
    """The counter made of these bits is at least `low`, or is below `high`."""

    bits: list[int]
    low: V | None
    high: V | None


class BoxMask(NamedTuple):
    limits: list[Limit]
    uniform: V  # the part of the mask that no lane changes
    guard: V


class Analysis:
    """The lane bits of the indices given to it, `free` of them, are the variables."""

    def __init__(
        self, b: Builder, free: int, may_be_loose: bool = False, in_pieces: bool = False
    ) -> None:
        self.in_pieces, self.has_pieces = (
            in_pieces,
            False,
        )  # whether it may guard any; and if it did
        self.may_be_loose = may_be_loose  # a box may then ignore the rest of its mask
        self.b, self.free = b, free
        self.true = b.const("i1", 1)
        self._found: dict[tuple[Tile, Index], Affine | None] = {}

    def affine(self, tile: Tile, index: Index) -> Affine | None:
        if (tile, index) not in self._found:
            self._found[tile, index] = None if tile.element.is_float else self._affine(tile, index)
        return self._found[tile, index]

    def _affine(self, tile: Tile, index: Index) -> Affine | None:
        if not tile.varies(index):
            return Affine(tile.at(index, 1).resize("i64", True), [NOTHING] * self.free, self.true)
        if isinstance(tile, Remap):
            return self.affine(tile.source, tile.source_index(index))
        if isinstance(tile, Iota):
            counted, fixed = scalar_offset(self.b, index, tile.strides)
            strides = lane_strides(index, tile.strides, self.free)
            return Affine(counted + fixed.value(self.b), strides, self.true)
        if not isinstance(tile, Map) or tile.element is t.I4:
            return None
        if tile.name == "select":
            return self._choice(tile, index) if self.in_pieces else None
        operands = [self.affine(operand, index) for operand in tile.operands]
        found = [operand for operand in operands if operand is not None]
        return self._combine(tile, found) if len(found) == len(operands) else None

    def _combine(self, tile: Map, operands: list[Affine]) -> Affine | None:
        first, last, name = operands[0], operands[-1], tile.name
        if name in _SAME_BITS:
            return first
        if name == "exti":
            return self.exact(first, tile.operands[0].element, tile.attrs["signedness"] == "signed")
        if name in ("addi", "subi"):
            return first.plus(last.times(1 if name == "addi" else -1))
        if name == "negi":
            return first.times(-1)
        if name == "muli" and (first.is_uniform or last.is_uniform):
            scaled, factor = (last, first) if first.is_uniform else (first, last)
            return scaled.times(factor.base)._replace(guard=first.guard & last.guard)
        if name == "shli" and last.is_uniform and last.base.known in range(tile.element.bits):
            return first.times(1 << last.base.known)._replace(guard=first.guard & last.guard)
        if name == "offset" and isinstance(tile.element, t.Pointer):
            count, pointee = (
                self.exact(last, tile.operands[1].element, wrapping=True),
                tile.element.pointee,
            )
            return first.plus(count.times(pointee.bytes)) if count else None
        if name == "remi" and not self.in_pieces:  # Triton wraps rows with %, seldom changing them
            value, divisor = self.exact(first, tile.element), self.exact(last, tile.element)
            if value and divisor and divisor.is_uniform:
                lowest, highest = value.extremes()
                inside = (lowest >= 0) & (highest < divisor.base)
                return value._replace(guard=value.guard & divisor.guard & inside)
        found = self._piece(tile, first, last) if self.in_pieces and name in _PIECEWISE else None
        self.has_pieces |= found is not None
        return found

    def _piece(self, tile: Map, first: Affine, last: Affine) -> Affine | None:
        name, signed = tile.name, tile.attrs.get("signedness") != "unsigned"
        if name == "andi" and first.is_uniform:
            first, last = last, first
        value, other = self.exact(first, tile.element), self.exact(last, tile.element)
        if not (value and other):
            return None
        guard = value.guard & other.guard
        if name == "absi":
            return value._replace(guard=guard & (value.extremes()[0] >= 0))
        if name in ("maxi", "mini"):  # the side that varies is the one that most tiles take
            value, other = (other, value) if value.is_uniform else (value, other)
            lowest, highest = value.plus(other.times(-1)).extremes()
            guard &= lowest >= 0 if name == "maxi" else highest <= 0
            for side in () if signed else (value, other):
                guard &= side.extremes()[0] >= 0
            return value._replace(guard=guard)
        divisor, known = other.base, other.base.known
        if name == "shri" and known in range(31):
            divisor = self.b.i64(1 << known)
        elif name == "andi" and known is not None and known > 0 and known & known + 1 == 0:
            divisor += 1
        elif name not in ("divi", "remi") or tile.attrs.get("rounding") == "positive_inf":
            return None
        parts = _divided(value._replace(guard=guard), divisor) if other.is_uniform else None
        return parts and parts[name in ("remi", "andi")]

    def _choice(self, select: Map, index: Index) -> Affine | None:
        sides = [self.affine(operand, index) for operand in select.operands[1:]]
        if not (sides[0] and sides[1] and (truth := self._truth(select.operands[0], index))):
            return None
        (value, guard), then, otherwise = truth, sides[0], sides[1]
        self.has_pieces = True
        if then.strides == otherwise.strides:
            guard &= value.select(then.guard, otherwise.guard)
            return Affine(value.select(then.base, otherwise.base), then.strides, guard)
        # Most tiles take the side that moves forwards, not the one that is clamped or reflected.
        if sum(x.known or 0 for x in then.strides) > sum(x.known or 0 for x in otherwise.strides):
            return then._replace(guard=guard & value & then.guard)
        return otherwise._replace(guard=guard & ~value & otherwise.guard)

    def _truth(self, mask: Tile, index: Index, depth: int = 0) -> tuple[V, V] | None:
        """The value of every element, and the guard that they all have it."""
        if not mask.varies(index):
            return mask.at(index, 1), self.true
        mask, index = without_remaps(mask, index)
        if not isinstance(mask, Map) or depth > _DEEPEST_CONDITION:
            return None
        if mask.name in ("andi", "ori", "xori"):
            first, second = (self._truth(operand, index, depth + 1) for operand in mask.operands)
            if not (first and second):
                return None
            guard = first[1] & second[1]
            for value, holds in (first, second) if mask.name != "xori" else ():
                guard |= holds & (value if mask.name == "ori" else ~value)  # it decides alone
            return first[0].op(mask.name[:-1], second[0]), guard
        if mask.name != "cmpi" or not (sides := self._sides(mask, index)):
            return None
        difference = sides[0].plus(sides[1].times(-1))
        (lowest, highest), guard = difference.extremes(), difference.guard
        for side in sides if mask.attrs["signedness"] == "unsigned" else ():
            guard &= side.extremes()[0] >= 0
        predicate = mask.attrs["comparison_predicate"]
        ends = [end.compare(_SIGNED[predicate], 0) for end in (lowest, highest)]
        is_alike = ends[0].eq(ends[1]) if predicate in _ORDERED else (lowest > 0) | (highest < 0)
        return ends[0], guard & is_alike

    def _sides(self, comparison: Map, index: Index) -> list[Affine] | None:
        element = comparison.operands[0].element
        found = (self.affine(operand, index) for operand in comparison.operands)
        sides = [side for value in found if (side := value and self.exact(value, element))]
        return sides if len(sides) == 2 else None

    def exact(
        self, value: Affine, element: t.Element, signed: bool = True, wrapping: bool = False
    ) -> Affine | None:
        """The same, guarded so that no element wraps: its sum is then the true integer."""
        width = element.bits
        if width == 64 and wrapping:
            return value
        if width == 4:
            return None
        guard = value.guard
        for stride in value.strides:  # keep the sums in `extremes` far from overflow
            for factor, scale in stride.terms.items():
                if abs(scale) > 1 << (52 if factor is None else 24) or len(stride.terms) > 8:
                    return None
                if factor is not None:
                    guard &= (factor + (1 << 28)).compare("ult", 1 << 29)
        value = value._replace(base=value.base.resize(f"i{width}").resize("i64", signed))
        if width == 64:
            return value._replace(guard=guard & (value.base > -1 << 61) & (value.base < 1 << 61))
        if not value.is_uniform:
            lowest, highest = value.extremes()
            floor = -(1 << width - 1) if signed else 0
            guard &= (lowest >= floor) & (highest < floor + (1 << width))
        return value._replace(guard=guard)

    def box(self, mask: Tile, index: Index) -> BoxMask | None:
        """A mask that is a conjunction of bounds on single counters."""
        if not mask.varies(index):
            return BoxMask([], mask.at(index, 1), self.true)
        if isinstance(mask, Remap):
            return self.box(mask.source, mask.source_index(index))
        if isinstance(mask, Map) and mask.name == "andi":
            first, second = (self.box(operand, index) for operand in mask.operands)
            if first and second:
                both = first.uniform & second.uniform, first.guard & second.guard
                return BoxMask(first.limits + second.limits, *both)
        found = (
            self._comparison(mask, index) if isinstance(mask, Map) and mask.name == "cmpi" else None
        )
        if found is None and self.may_be_loose:
            return BoxMask([], self.true, self.true)
        return found

    def _comparison(self, mask: Map, index: Index) -> BoxMask | None:
        sides = self._sides(mask, index)
        if not sides or mask.attrs["comparison_predicate"] not in _ORDERED:
            return None
        swapped, slack = _ORDERED[mask.attrs["comparison_predicate"]]
        lhs, rhs = reversed(sides) if swapped else sides
        difference = lhs.plus(rhs.times(-1))
        guard, below = difference.guard, [(difference, slack)]
        if mask.attrs["signedness"] == "unsigned":
            # A negative number is a huge one: with rhs known not to be, lhs must not be either.
            guard &= rhs.extremes()[0] >= 0
            below.append((lhs.times(-1), 1))
        limits, uniform = [], self.true
        for value, bound in below:
            if value.is_uniform:
                uniform &= value.base < bound
            elif limit := _limit(value, bound):
                limits.append(limit)
            else:
                return None
        return BoxMask(limits, uniform, guard)


def _limit(value: Affine, bound: int) -> Limit | None:
    """`value < bound`, as a limit on one counter."""
    bits = [n for n, stride in enumerate(value.strides) if stride != NOTHING]
    step = value.strides[bits[0]].known
    if not step or bits != list(range(bits[0], bits[-1] + 1)) or len(runs(bits, value.strides)) > 1:
        return None
    room = bound - value.base if step > 0 else value.base - bound + 1
    count = (room.intrinsic("smax", 0) + (abs(step) - 1)).op("udiv", abs(step))
    return Limit(bits, None, count) if step > 0 else Limit(bits, count, None)


def _divided(value: Affine, divisor: V) -> tuple[Affine, Affine] | None:
    """The quotient and the remainder of elements that are not negative.

    Strides that are multiples of the divisor go to the first. The rest must not carry into it.
    """
    known, b = divisor.known, divisor.b
    if known is not None and known <= 0:
        return None
    whole = [bool(known) and all(n % known == 0 for n in x.terms.values()) for x in value.strides]
    pairs = list(zip(value.strides, whole, strict=True))
    low = [NOTHING if is_whole else stride for stride, is_whole in pairs]
    if known and sum(abs(stride.known or 0) for stride in low) >= known:
        return None
    high = [
        Linear((f, n // known) for f, n in x.terms.items() if is_whole) for x, is_whole in pairs
    ]
    quotient = value.base.op("udiv", divisor.intrinsic("smax", b.i64(1)))
    remainder = Affine(value.base - quotient * divisor, low, value.guard)
    lowest, highest = remainder.extremes()
    guard = value.guard & (value.extremes()[0] >= 0) & (lowest >= 0) & (highest < divisor)
    return Affine(quotient, high, guard), remainder._replace(guard=guard)
