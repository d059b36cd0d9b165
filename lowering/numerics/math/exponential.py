"""exp and exp2: a power of two times a polynomial in what is left over."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.math import avx512
from tilejit.lowering.numerics.math.basics import (
    Pair,
    as_float,
    at_most,
    exponent_bias,
    fraction_bits,
    mul_add,
    nearest_integer,
    ordered_sum,
    polynomial,
)
from tilejit.lowering.numerics.math.coefficients import COSH, EXP, EXP2, LN2, SINH

_NEAREST_QUIETLY = 8  # the control byte of vreduce


class Octaves(NamedTuple):
    """An integer exponent, of at most twice the format's bias."""

    exponent: V
    biased: V  # its low bits hold the exponent plus twice the bias

    @classmethod
    def nearest(cls, x: V, factor: float = 1) -> Octaves:
        return cls(*nearest_integer(x, factor, 2 * exponent_bias(x)))

    def less_one(self) -> Octaves:
        return Octaves(self.exponent - 1, self.biased - 1)

    def scale(self, x: V) -> V:
        """`x * 2**exponent`, in two steps because that power may be out of range."""
        if x.b.machine.avx512:
            return avx512.instruction("scalef", x, self.exponent)
        half = self.biased >> 1 << fraction_bits(x)
        return x * as_float(half) * as_float((self.biased << fraction_bits(x)) - half)


def _zero_below(x: V, lowest: float, compute: Callable[[V], V]) -> V:
    """A result that underflows costs a microcode assist, and masked softmax is full of them."""
    vanishes = x < lowest
    if not x.b.machine.avx512:  # there the choice below becomes a mask on the last instruction
        x = vanishes.select(0, x)
    return vanishes.select(0, compute(x))


def _scaled_to_zero_below(x: V, lowest: int, octave: float, compute: Callable[[V], V]) -> V:
    """The same, with `lowest` in octaves, for a `compute` that ends in `Octaves.scale`.

    Its two steps are exactly zero at the least exponent, so no mask need be kept until the end.
    """
    if x.b.machine.avx512:
        return _zero_below(x, lowest * octave, compute)
    return compute((x < lowest * octave).select(-2 * exponent_bias(x) * octave, x))


def _vanishing_exponent(x: V) -> int:
    return -exponent_bias(x) - fraction_bits(x)


def _overflowing_exponent(x: V) -> int:
    return exponent_bias(x) + 3


def exp2(x: V, flush: bool = False) -> V:
    def compute(x: V) -> V:
        if x.b.machine.avx512:
            rest = avx512.instruction("reduce", x, control=_NEAREST_QUIETLY)
            return avx512.instruction("scalef", polynomial(rest, EXP2[x.bits]), x - rest)
        x = at_most(x, _overflowing_exponent(x))
        octaves = Octaves.nearest(x)
        return octaves.scale(polynomial(x - octaves.exponent, EXP2[x.bits]))

    lowest = 1 - exponent_bias(x) if flush else _vanishing_exponent(x)
    return _scaled_to_zero_below(x, lowest, 1, compute)


def exp_in_range(x: V) -> V:
    octaves = Octaves.nearest(x, 1 / math.log(2))
    for part in LN2[x.bits]:
        x = mul_add(octaves.exponent, -part, x)
    return octaves.scale(polynomial(x, EXP[x.bits]))


def exp(x: V) -> V:
    def compute(x: V) -> V:
        # vscalef makes infinity of any positive value, and a polynomial of degree 6 stays positive.
        if not (x.b.machine.avx512 and x.bits == 32):
            x = at_most(x, _overflowing_exponent(x) * math.log(2))
        return exp_in_range(x)

    return _scaled_to_zero_below(x, _vanishing_exponent(x), math.log(2), compute)


class Reduced(NamedTuple):
    """x = octaves * ln(2) + rest, kept in pieces so that they can be added with little loss."""

    octaves: Octaves
    rest: V
    sinh_tail: V  # sinh(rest) - rest
    cosh_tail: V  # cosh(rest) - 1


def reduce(x: V, x_tail: V | None = None) -> Reduced:
    octaves = Octaves.nearest(x, 1 / math.log(2))
    high, low = (-part for part in LN2[x.bits])
    small = octaves.exponent * low if x_tail is None else mul_add(octaves.exponent, low, x_tail)
    rest, lost = ordered_sum(mul_add(octaves.exponent, high, x), small)
    square = rest * rest
    return Reduced(
        octaves,
        rest,
        mul_add(rest * square, polynomial(square, SINH[x.bits]), lost),
        mul_add(square, polynomial(square, COSH[x.bits]), rest * lost),
    )


def exp_of_pair(x: Pair) -> V:
    """Accurate enough that a result which is a float comes out exactly."""

    def compute(head: V) -> V:
        limit = _overflowing_exponent(head) * math.log(2)
        tail = (head > limit).select(0, x[1])
        parts = reduce(at_most(head, limit), tail)
        total, lost = ordered_sum(head.like(1), parts.rest)
        return parts.octaves.scale(total + (lost + parts.sinh_tail + parts.cosh_tail))

    return _zero_below(x[0], _vanishing_exponent(x[0]) * math.log(2), compute)
