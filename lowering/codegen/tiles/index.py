"""Positions in a tile, as strings of bits.

Every size of a tile is a power of two, so an element's row-major position is the bits of its
coordinates side by side. `reshape` leaves that string alone, `permute` reorders it and `broadcast`
drops part of it. An address or an affine value is then a sum with one term for each bit.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V

LANE = "lane"


class Bit(NamedTuple):
    """Bit `number` of the lane, or of an i64 with `width` bits. With no source, a constant."""

    source: V | str | None
    number: int
    width: int = 0


Index = tuple[Bit, ...]  # lowest bit first
ZERO, ONE = Bit(None, 0), Bit(None, 1)


def lane_bits(count: int) -> Index:
    return tuple(Bit(LANE, number) for number in range(count))


def bits_of_value(value: V | int, width: int) -> Index:
    known = value if isinstance(value, int) else value.known
    if known is not None:
        return tuple(Bit(None, known >> number & 1) for number in range(width))
    assert isinstance(value, V)
    return tuple(Bit(value, number, width) for number in range(width))


def placed(index: Index, positions: Sequence[int], bits: Sequence[Bit]) -> Index:
    changed = list(index)
    for position, bit in zip(positions, bits, strict=True):
        changed[position] = bit
    return tuple(changed)


def variants(index: Index, positions: Sequence[int]) -> list[Index]:
    """With each value of the bits at `positions`."""
    count = len(positions)
    return [placed(index, positions, bits_of_value(n, count)) for n in range(1 << count)]


class Linear:
    """A sum of whole multiples of i64 values, kept symbolic so that strides can be compared."""

    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[V | None, int]] = ()) -> None:
        sums: dict[V | None, int] = {}
        for factor, scale in terms:
            if factor is not None and factor.known is not None:
                scale *= factor.known
                factor = None
            sums[factor] = (sums.get(factor, 0) + scale + (1 << 63)) % (1 << 64) - (1 << 63)
        self.terms: dict[V | None, int] = {factor: scale for factor, scale in sums.items() if scale}

    @staticmethod
    def of(value: V | int) -> Linear:
        return Linear([(None, value) if isinstance(value, int) else (value, 1)])

    @property
    def known(self) -> int | None:
        return self.terms.get(None, 0) if self.terms.keys() <= {None} else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Linear) and self.terms == other.terms

    def __add__(self, other: Linear) -> Linear:
        return Linear([*self.terms.items(), *other.terms.items()])

    def __mul__(self, by: V | int) -> Linear:
        known = by if isinstance(by, int) else by.known
        if known is not None:
            return Linear((factor, scale * known) for factor, scale in self.terms.items())
        assert isinstance(by, V)
        return Linear((by if f is None else f * by, scale) for f, scale in self.terms.items())

    def value(self, b: Builder) -> V:
        total = b.i64(0)
        for factor, scale in self.terms.items():
            total += scale if factor is None else factor * scale
        return total


NOTHING = Linear()


def doubling(first: Linear, count: int) -> list[Linear]:
    """The strides of the bits of one axis."""
    return [first * (1 << number) for number in range(count)]


def runs(positions: Sequence[int], *strides: Sequence[Linear]) -> list[list[int]]:
    """Split bit positions into groups that each act as one counter in all the given strides."""
    groups: list[list[int]] = []
    for position in positions:
        if groups and all(each[position] == each[groups[-1][-1]] * 2 for each in strides):
            groups[-1].append(position)
        else:
            groups.append([position])
    return groups


def lane_strides(index: Index, strides: Sequence[Linear], count: int) -> list[Linear]:
    """What each of `count` lane bits adds."""
    found = [NOTHING] * count
    for bit, stride in zip(index, strides, strict=True):
        if bit.source is LANE:
            found[bit.number] = stride
    return found


def scalar_offset(b: Builder, index: Index, strides: Sequence[Linear]) -> tuple[V, Linear]:
    """What the bits that are not lanes add: the counters' part, and the constant bits' part."""
    fixed = NOTHING
    counters: dict[V, dict[int, Linear]] = {}
    widths: dict[V, int] = {}
    for bit, stride in zip(index, strides, strict=True):
        if isinstance(bit.source, V) and stride.terms:
            by_number = counters.setdefault(bit.source, {})
            by_number[bit.number] = by_number.get(bit.number, NOTHING) + stride
            widths[bit.source] = max(widths.get(bit.source, 0), bit.width)
        elif bit == ONE:
            fixed += stride
    total = b.i64(0)
    for counter, by_number in reversed(counters.items()):
        while by_number:
            low = high = min(by_number)
            stride = by_number.pop(low)
            while by_number.get(high + 1) == stride * (2 << high - low):
                high += 1
                del by_number[high]
            part = counter >> low
            if high + 1 < widths[counter]:
                part &= (2 << high - low) - 1
            total += part * stride.value(b)
    return total, fixed


def number_of(b: Builder, bits: Index) -> V:
    """The number that these bits spell, lowest first, in a vector's first lane."""
    counted, fixed = scalar_offset(b, bits, doubling(Linear.of(1), len(bits)))
    return counted + fixed.value(b)
