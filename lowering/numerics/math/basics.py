"""Small steps that the math functions share, for float and double values alike."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from tilejit.lowering.llvmir.values import Operand, V

Pair = tuple[V, V]  # an unevaluated sum, which holds about twice the precision


def fraction_bits(x: V) -> int:
    return 23 if x.bits == 32 else 52


def exponent_bias(x: V) -> int:
    return 127 if x.bits == 32 else 1023


def smallest_normal(x: V) -> float:
    return 2.0 ** (1 - exponent_bias(x))


def as_float(bits: V) -> V:
    return bits.bitcast("float" if bits.bits == 32 else "double")


def magnitude(x: V) -> V:
    return x.intrinsic("fabs")


def sign_bit(x: V) -> V:
    return x.as_int() & 1 << x.bits - 1


def flip_sign(x: V, sign: V) -> V:
    return as_float(x.as_int() ^ sign)


def is_nan(x: V) -> V:
    return x.compare("uno", x)


def is_finite(x: V) -> V:
    return magnitude(x) < math.inf


def at_most(x: V, limit: Operand) -> V:
    """One x86 instruction, which lets NaN through."""
    return (x > limit).select(limit, x)


def at_least(x: V, limit: Operand) -> V:
    return (x < limit).select(limit, x)


def flush_subnormal(x: V) -> V:
    bits = x.as_int()
    return as_float((bits & 0x7F800000).eq(0).select(sign_bit(x), bits))


def mul_add(x: V, y: Operand, z: Operand) -> V:
    """Fused if the CPU can do that, so callers must be accurate either way."""
    return x.intrinsic("fma", y, z) if x.b.machine.fma else x * y + z


def polynomial(x: V, coefficients: Sequence[Operand]) -> V:
    """The lowest power comes first."""
    *lower, highest = coefficients
    return functools.reduce(lambda sum, c: mul_add(sum, x, c), reversed(lower), x.like(highest))


def odd_polynomial(x: V, coefficients: Sequence[float]) -> V:
    """x + x**3 P(x**2)."""
    square = x * x
    return mul_add(x * square, polynomial(square, coefficients), x)


def exact_sum(x: V, y: V) -> Pair:
    total = x + y
    y_part = total - x
    return total, (x - (total - y_part)) + (y - y_part)


def ordered_sum(larger: V, smaller: V) -> Pair:
    total = larger + smaller
    return total, (larger - total) + smaller


def _halves(x: V) -> Pair:
    scaled = x * (2.0 ** (fraction_bits(x) // 2 + 1) + 1)
    high = scaled - (scaled - x)
    return high, x - high


def exact_product(x: V, y: Operand) -> Pair:
    """The rounded product and its error, provided that nothing is close to overflow."""
    product = x * y
    if x.b.machine.fma:
        return product, mul_add(x, y, -product)
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(x.like(y))
    return product, x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low


def remainder_of(target: V, x: V, y: V) -> V:
    """`target - x * y` with one rounding, where the two nearly cancel."""
    if x.b.machine.fma:
        return mul_add(-x, y, target)
    product, error = exact_product(x, y)
    return (target - product) - error


def divide_pairs(numerator: Pair, denominator: Pair) -> Pair:
    inverse = 1 / denominator[0]
    quotient = numerator[0] * inverse
    rest = remainder_of(numerator[0], quotient, denominator[0]) + numerator[1]
    return quotient, mul_add(-quotient, denominator[1], rest) * inverse


def nearest_integer(x: V, factor: float = 1, offset: int = 0) -> tuple[V, V]:
    """An integer next to `x * factor`: as a float, and with `offset` in an integer's low bits."""
    shift = 1.5 * 2.0 ** fraction_bits(x) + offset  # floats of this size are one apart
    shifted = x + shift if factor == 1 else mul_add(x, factor, shift)
    return shifted - shift, shifted.as_int()


def in_double(compute: Callable[..., V], *operands: V) -> V:
    wide = (operand.cast("fpext", "double") for operand in operands)
    return compute(*wide).cast("fptrunc", operands[0].kind)


def out_of_line(name: str, compute: Callable[..., V], *operands: V) -> V:
    """Call one shared copy of `compute`, whose result has the type of its first operand."""
    b, first = operands[0].b, operands[0]
    parameters = {f"x{position}": value.type for position, value in enumerate(operands)}

    def define(symbol: str) -> None:
        helper = b.unit.function(symbol, first.type, parameters, internal=True)
        helper.ret(compute(*helper.args))

    symbol = b.unit.helper(name, tuple(parameters.values()), define)
    return b.call(symbol, first.kind, operands, first.lanes, pure=True)


def unless_rare(usual: V, is_rare: V, rare: Callable[[], V]) -> V:
    """`is_rare.select(rare(), usual)`, which runs `rare` only if some lane needs it."""
    result = usual.b.variable(usual)
    with usual.b.when(is_rare.any(), rarely=True):
        result.set(is_rare.select(rare(), usual))
    return result.get()
