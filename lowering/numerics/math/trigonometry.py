"""sin, cos, tan and atan2."""

from __future__ import annotations

import functools
import math

from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.math import coefficients as c
from tilejit.lowering.numerics.math.basics import (
    Pair,
    divide_pairs,
    exact_sum,
    flip_sign,
    in_double,
    magnitude,
    mul_add,
    nearest_integer,
    odd_polynomial,
    ordered_sum,
    out_of_line,
    polynomial,
    sign_bit,
    unless_rare,
)

_LIMIT = 2.0**24  # up to here, the parts of pi that we keep are enough to reduce an argument


def circular(name: str, x: V) -> V:
    """sin, cos or tan."""

    def general() -> V:
        return out_of_line(name, lambda x: in_double(functools.partial(_of_double, name), x), x)

    if name == "tan" or x.bits == 64:
        return general()
    usual = in_double(functools.partial(_to_float_precision, name), magnitude(x))
    if name == "sin":
        usual = flip_sign(usual, sign_bit(x))
    return unless_rare(usual, magnitude(x) > _LIMIT, general)


def _to_float_precision(name: str, x: V) -> V:
    """Either function is a sine around its nearest zero.

    Working in floats would be twice as fast, but it often misses the correctly rounded result,
    and kernels' tests often compare exactly.
    """
    if name == "sin":
        half_turns, count = nearest_integer(x, 1 / math.pi)
    else:
        half_turns, count = nearest_integer(mul_add(x, 1 / math.pi, 0.5))
        half_turns -= 0.5
    for part in c.PI_F64:
        x = mul_add(half_turns, -part, x)
    return flip_sign(odd_polynomial(x, c.SIN_SHORT), count << 63)


def _of_double(name: str, x: V) -> V:
    quarter_turns, count = nearest_integer(magnitude(x), 2 / math.pi)
    sine, cosine = _sine_and_cosine(*_less_quarter_turns(magnitude(x), quarter_turns))
    if name == "cos":
        count += 1
    swaps = count.resize("i1")

    def choose(even: Pair, odd: Pair) -> Pair:
        return swaps.select(odd[0], even[0]), swaps.select(odd[1], even[1])

    if name == "tan":
        head, tail = divide_pairs(choose(sine, cosine), choose(cosine, sine))
        result = flip_sign(head + tail, count << 63)
    else:
        result = flip_sign(choose(sine, cosine)[0], count >> 1 << 63)
    if name != "cos":
        result = flip_sign(result, sign_bit(x))
    return unless_rare(result, magnitude(x) > _LIMIT, lambda: _by_libm(name, x))


def _by_libm(name: str, x: V) -> V:
    """One lane at a time, because huge arguments need a thousand bits of pi."""
    result = x.b.variable(x)
    with x.b.loop(x.lanes) as lane:
        answer = x.b.call(name, "double", [x.lane(lane)])
        result.set(result.get().with_lane(lane, answer))
    return result.get()


def _less_quarter_turns(x: V, count: V) -> Pair:
    first, second, third, last = (-part for part in c.HALF_PI_F64)
    rest, lost = exact_sum(mul_add(count, first, x), count * second)
    rest, more_lost = exact_sum(rest, count * third)
    return ordered_sum(rest, mul_add(count, last, lost + more_lost))


def _sine_and_cosine(x: V, x_tail: V) -> tuple[Pair, Pair]:
    square = x * x
    parabola, lost = ordered_sum(x.like(1), square * -0.5)
    sine_tail = mul_add(x * square, polynomial(square, c.SIN_F64), x_tail * parabola)
    cosine_tail = mul_add(square * square, polynomial(square, c.COS_F64), mul_add(-x, x_tail, lost))
    return ordered_sum(x, sine_tail), ordered_sum(parabola, cosine_tail)


def atan2(y: V, x: V) -> V:
    return out_of_line("atan2", _atan2, y, x)


def _atan2(y: V, x: V) -> V:
    """A whole number of eighth turns, plus or minus the arctangent of at most 1/2."""
    is_steep = magnitude(y) > magnitude(x)
    small = is_steep.select(magnitude(x), magnitude(y))
    large = is_steep.select(magnitude(y), magnitude(x))
    is_diagonal = small + small > large
    is_diagonal |= small.eq(math.inf)
    shrink = (large > 1).select(x.like(0.5), 1)  # so that the sum cannot overflow
    rise = is_diagonal.select((small - large) * shrink, small)
    run = is_diagonal.select(mul_add(small, shrink, large * shrink), large)
    slope = small.eq(large).select(0, rise / run)
    eighths = is_diagonal.select(x.like(1), 0)
    for mirrored, about in ((is_steep, 2), (x.as_int() < 0, 4)):
        eighths, slope = mirrored.select(about - eighths, eighths), mirrored.select(-slope, slope)
    high, low = c.QUARTER_PI[x.bits]
    square = slope * slope
    head, lost = ordered_sum(eighths * high, slope)
    tail = mul_add(slope * square, polynomial(square, c.ATAN[x.bits]), mul_add(eighths, low, lost))
    return (head + tail).intrinsic("copysign", y)
