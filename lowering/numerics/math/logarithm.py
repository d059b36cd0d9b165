"""log and log2: the exponent, plus a series in what is left of the significand."""

from __future__ import annotations

import math
import struct

from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.math import avx512
from tilejit.lowering.numerics.math import coefficients as c
from tilejit.lowering.numerics.math.basics import (
    Pair,
    as_float,
    divide_pairs,
    exact_product,
    fraction_bits,
    mul_add,
    ordered_sum,
    polynomial,
    smallest_normal,
)

_ONE_TO_TWO_OR_NAN = 8  # the control byte of vgetmant: a negative input gives NaN


def log(x: V, base_two: bool) -> V:
    if x.b.machine.avx512 and x.bits == 32:
        return _log_by_tables(x, base_two)
    edge = x.eq(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(log_of_positive(x, base_two), edge)


def _log_by_tables(x: V, base_two: bool) -> V:
    """Away from 1 nearly all the error is that of the last addition."""
    exponent = avx512.instruction("getexp", x)
    significand = avx512.instruction("getmant", x, control=_ONE_TO_TWO_OR_NAN)
    tables = c.LOG2_TABLES if base_two else c.LOG_TABLES
    factor, high, low = (avx512.look_up(table, significand.as_int() >> 18) for table in tables)
    if base_two:
        coarse, lost = ordered_sum(exponent, high)
    else:
        coarse = mul_add(exponent, c.LN2_F32[0], high)
        lost = mul_add(exponent, c.LN2_F32[0], -coarse) + high
        low = mul_add(exponent, c.LN2_F32[1], low)
    rest = mul_add(significand, factor, -1)
    series = polynomial(rest, c.LOG2_NEAR_ONE if base_two else c.LOG_NEAR_ONE)
    return avx512.fix_up(coarse + mul_add(rest, series, lost + low), x, zero="-inf", inf="inf")


def _split(x: V) -> tuple[V, V]:
    """e and f such that x = 2**e * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""
    width = fraction_bits(x)
    is_subnormal = x < smallest_normal(x)
    bits = (x * is_subnormal.select(x.like(2.0**width), 1)).as_int()
    lowest = int.from_bytes(struct.pack("<f" if x.bits == 32 else "<d", math.sqrt(0.5)), "little")
    exponent = (bits - lowest).op("ashr", width)
    significand = as_float(bits - (exponent << width))
    count = exponent.resize("i32").cast("sitofp", x.kind)
    return count - is_subnormal.select(x.like(width), 0), significand - 1


def log_of_positive(x: V, base_two: bool) -> V:
    """log(1 + f) = 2 atanh(s), where s = f / (2 + f), and 2 s = f - s f."""
    exponent, f = _split(x)
    s = f / (f + 2)
    square = s * s
    tail = s * mul_add(square, polynomial(square, [2 * term for term in c.ATANH[x.bits]]), -f)
    if not base_two:
        high, low = c.LN2[x.bits]
        return mul_add(exponent, high, f + mul_add(exponent, low, tail))
    high, low = c.LOG2_E[x.bits]
    head, lost = exact_product(f, high)
    return exponent + (head + mul_add(tail, high, mul_add(f, low, lost)))


def log_as_pair(x: V) -> Pair:
    """The logarithm of a positive double, to about 64 bits."""
    exponent, f = _split(x)
    s, s_tail = divide_pairs((f, f.like(0)), ordered_sum(f.like(2), f))
    square, square_lost = exact_product(s, s)
    cube, cube_lost = exact_product(square, s)
    third, third_lost = exact_product(cube, c.THIRD_F64[0])
    # The rest of the series moves with s_tail too: atanh's slope is 1 + s**2 + s**4 + ...
    tail = mul_add(s_tail, polynomial(square, [1, 1, 1]), third_lost)
    tail = mul_add(mul_add(square_lost, s, cube_lost), c.THIRD_F64[0], tail)
    tail = mul_add(cube, mul_add(square, polynomial(square, c.ATANH_LONG), c.THIRD_F64[1]), tail)
    half, half_lost = ordered_sum(s, third)
    high, low = c.LN2[64]
    total, lost = ordered_sum(exponent * high, half * 2)
    return ordered_sum(total, mul_add(half_lost + tail, 2, mul_add(exponent, low, lost)))
