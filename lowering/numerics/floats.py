"""The float operations whose results are exactly specified, in every rounding mode."""

from __future__ import annotations

import math
from collections.abc import Callable

from tilejit.ir import types as t
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.convert import to_odd_float
from tilejit.lowering.numerics.math import avx512
from tilejit.lowering.numerics.math.basics import (
    as_float,
    exact_sum,
    magnitude,
    mul_add,
    out_of_line,
    unless_rare,
)

BASIC: dict[str, Callable[..., V]] = {
    "addf": V.__add__,
    "subf": V.__sub__,
    "mulf": V.__mul__,
    "divf": V.__truediv__,
    "fma": lambda x, y, z: x.intrinsic("fma", y, z),
    "sqrt": lambda x: x.intrinsic("sqrt"),
}
_LLVM_MODES = {"zero": 0, "nearest_even": 1, "positive_inf": 2, "negative_inf": 3}


def basic(name: str, operands: list[V], element: t.Element, mode: str) -> V:
    """The result for widened operands, such that narrowing it in `mode` rounds correctly."""
    if mode in ("zero", "positive_inf", "negative_inf"):
        return out_of_line(f"{name}.{mode}", lambda *xs: _directed(name, xs, mode), *operands)
    if name == "divf":
        return _divide(operands[0], operands[1], approximate=mode == "approx")
    if name == "fma" and element.bits == 16:
        return _fma_to_odd(operands, element)
    return BASIC[name](*operands)


def _directed(name: str, operands: tuple[V, ...], mode: str) -> V:
    b = operands[0].b

    def pinned(value: V) -> V:
        """LLVM moves arithmetic across a change of mode, but not volatile accesses."""
        slot = b.stack(value.type)
        b.do(f"store volatile {value}, {slot}")
        return b.emit(value.kind, value.lanes, f"load volatile {value.type}, {slot}")

    b.call("llvm.set.rounding", "void", [b.i32(_LLVM_MODES[mode])])
    result = pinned(BASIC[name](*map(pinned, operands)))
    b.call("llvm.set.rounding", "void", [b.i32(_LLVM_MODES["nearest_even"])])
    return result


def _divide(x: V, y: V, approximate: bool) -> V:
    if y.scalar is not None:
        y = y.scalar
    if approximate and not (y.known is not None and abs(y.known) <= 2.0**126):
        y = (magnitude(y) > 2.0**126).select(y.like(math.inf).intrinsic("copysign", y), y)
    # LLVM itself multiplies for a power of two.
    is_plain = y.known is not None and (y.known < 0 or math.frexp(y.known)[0] == 0.5)
    is_slow = x.b.machine.avx512 and not x.b.machine.tuning.divides_quickly
    if is_slow and x.bits == 32 and x.lanes >= 16 and y.lanes == 1 and not is_plain:
        return _divide_by_scalar(x, y)
    return x / y


def safe_inverse(y: V) -> V:
    return ((y > 2.0**-30) & (y < 2.0**30)).select(1 / y, math.nan)


def _divide_by_scalar(x: V, y: V) -> V:
    """vdivps is slow. One correction to `x * (1 / y)` rounds alike, if nothing leaves the range."""
    inverse = safe_inverse(y)
    guess = x * inverse
    quotient = mul_add(-mul_add(guess, y, -x), inverse, guess)
    size = mul_add(quotient, 0, magnitude(x))  # NaN unless the quotient is finite
    return unless_rare(quotient, size.compare("ult", 2.0**-78) & size.ne(0), lambda: x / y)


def _fma_to_odd(operands: list[V], element: t.Element) -> V:
    """A float that is a 16-bit tie only if the exact result is, as the odd one around it is."""
    x, y, z = operands
    if x.b.machine.avx512:
        down, up = (avx512.fma_rounded(x, y, z, way) for way in ("negative_inf", "positive_inf"))
        return (down.as_int() & 1).eq(0).select(up, down)
    if element is t.F16:
        return _sum_to_odd(x * y, z)

    def in_doubles() -> V:  # bf16's products can leave a float's range
        wide_x, wide_y, wide_z = (value.cast("fpext", "double") for value in operands)
        return to_odd_float(_sum_to_odd(wide_x * wide_y, wide_z))

    if not x.b.machine.fma:
        return in_doubles()
    nearest, product = x.intrinsic("fma", y, z), x * y
    is_tie = (nearest.as_int() & 0xFFFF).eq(0x8000)
    is_inexact = (nearest - z).ne(product) | (nearest - product).ne(z)
    return unless_rare(
        nearest, is_tie & (is_inexact | (magnitude(nearest) < 2.0**-100)), in_doubles
    )


def _sum_to_odd(x: V, y: V) -> V:
    total, error = exact_sum(x, y)
    bits = total.as_int()
    overshot = (bits ^ error.as_int()) >> total.bits - 1
    return error.compare("one", 0).select(as_float(bits - overshot | 1), total)


def extremum(x: V, y: V, larger: bool, propagate_nan: bool) -> V:
    """The maximum or minimum, where -0 is less than +0."""
    if x.known is not None:
        x, y = y, x
    if y.known is not None and not math.isnan(y.known):
        wins_ties = y.known != 0 or (math.copysign(1, y.known) > 0) == larger
        predicate = ("u" if propagate_nan else "o") + ("g" if larger else "l")
        return x.compare(predicate + ("t" if wins_ties else "e"), y).select(x, y)
    if not x.b.machine.avx512:
        return x.intrinsic(("maximum" if larger else "minimum") + "num" * (not propagate_nan), y)

    def pick(first: V, second: V) -> V:
        return avx512.instruction("range", first, second, control=4 + larger)

    if propagate_nan:
        return x.compare("uno", y).select(math.nan, pick(x, y))
    # The instruction skips only quiet NaNs, and it makes a NaN quiet.
    return pick(pick(x, x), pick(y, y))
