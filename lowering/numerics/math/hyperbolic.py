"""sinh, cosh and tanh."""

from __future__ import annotations

import math

from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.math import avx512
from tilejit.lowering.numerics.math.basics import (
    Pair,
    as_float,
    at_most,
    divide_pairs,
    exponent_bias,
    flip_sign,
    fraction_bits,
    magnitude,
    mul_add,
    odd_polynomial,
    ordered_sum,
    out_of_line,
    polynomial,
    sign_bit,
)
from tilejit.lowering.numerics.math.coefficients import TANH_F32, TANH_TABLES
from tilejit.lowering.numerics.math.exponential import Reduced, exp_in_range, reduce


def _both_exponentials(parts: Reduced, sign: int) -> Pair:
    """exp(x) + sign * exp(-x), over 2**octaves. Like terms are joined first, so none is lost."""
    rest = parts.rest
    # Past this the second exponential is too small to matter.
    octaves = (parts.octaves.exponent < 40).select(parts.octaves.exponent, 40).cast("fptosi", "i32")
    exponent = (exponent_bias(rest) - 2 * octaves).resize(f"i{rest.bits}")
    weight = as_float(exponent << fraction_bits(rest)) * sign
    even, even_lost = ordered_sum(rest.like(1), weight)
    odd, odd_lost = ordered_sum(rest, -weight * rest)
    total, lost = ordered_sum(even, odd)
    tail = mul_add(1 - weight, parts.sinh_tail, even_lost + odd_lost + lost)
    return ordered_sum(total, mul_add(even, parts.cosh_tail, tail))


def _half_sum(x: V, sign: int) -> V:
    parts = reduce(at_most(magnitude(x), (exponent_bias(x) + 3) * math.log(2)))
    return parts.octaves.less_one().scale(_both_exponentials(parts, sign)[0])


def sinh(x: V) -> V:
    return out_of_line("sinh", lambda x: flip_sign(_half_sum(x, -1), sign_bit(x)), x)


def cosh(x: V) -> V:
    return out_of_line("cosh", lambda x: _half_sum(x, 1), x)


def tanh(x: V) -> V:
    if x.bits == 64:
        size = out_of_line("tanh", _tanh_as_quotient, at_most(magnitude(x), 20))
    else:
        compute = _tanh_by_tables if x.b.machine.avx512 else _tanh_by_exp
        size = compute(at_most(magnitude(x), 10))
    return flip_sign(size, sign_bit(x))


def _tanh_as_quotient(x: V) -> V:
    parts = reduce(x)
    head, tail = divide_pairs(_both_exponentials(parts, -1), _both_exponentials(parts, 1))
    return head + tail


def _tanh_by_tables(x: V) -> V:
    key = x.as_int().intrinsic("smax", 0x3D800000) >> 21  # all below 1/16 share its entry
    centre, *terms = (avx512.look_up(table, key) for table in TANH_TABLES)
    return polynomial(x - centre, terms)


def _tanh_by_exp(x: V) -> V:
    return (x < 0.75).select(odd_polynomial(x, TANH_F32), 1 - 2 / (exp_in_range(x + x) + 1))
