"""The integer ops that LLVM leaves undefined for some operands, defined for all of them."""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import register_kind

_LOW = (1 << 32) - 1


def _safe_divisor(x: V, y: V, signed: bool) -> V:
    """x86 traps on x/0 and MIN/-1, which padded lanes reach. Those divide by 1 instead."""
    if y.known not in (None, 0, -1):
        return y
    traps = y.eq(0)
    if signed:
        traps |= x.eq(1 << x.bits - 1) & y.eq(-1)
    return traps.select(1, y)


def _reciprocal(y: V) -> tuple[V, V]:
    """A factor and a shift that divide by a scalar's magnitude, after Granlund and Montgomery."""
    if y.known is not None:
        bits = 31 + (abs(y.known) - 1).bit_length()
        return y.b.i32(-(-(1 << bits) // abs(y.known))), y.b.i64(bits)
    size = y.intrinsic("smax", -y).resize("i64").intrinsic("umax", 1)
    shift = 95 - y.b.call("llvm.ctlz.i64", "i64", [size - 1, y.b.const("i1", 0)], pure=True)
    return ((y.b.i64(1) << shift) + size - 1).op("udiv", size).resize("i32"), shift


def prepare_divisor(y: V, signed: bool) -> None:
    """So that a loop that divides by this scalar finds what it needs ready."""
    if signed and y.bits == 32:
        _reciprocal(y.eq(0).select(1, y))


def _times_reciprocal(x: V, y: V) -> V:
    """Exact from 0 up to 2^31."""
    factor, shift = _reciprocal(y)
    pairs, factors = x.bitcast("i64"), factor.splat(x.lanes).bitcast("i64") & _LOW
    even, odd = (half * factors >> shift for half in (pairs & _LOW, pairs >> 32))
    return (even | odd << 32).bitcast("i32")


def _scalar_divisor(x: V, y: V, signed: bool) -> V | None:
    """If a vector of i32 is divided by one. As everywhere, 1 stands in for 0."""
    scalar = y.scalar if signed and x.lanes > 1 and x.bits == 32 else None
    return None if scalar is None else scalar.eq(0).select(1, scalar)


def _divided(x: V, y: V, signed: bool) -> tuple[V, V]:
    """The truncated quotient, and the divisor that was used."""
    if y.known is not None or (scalar := _scalar_divisor(x, y, signed)) is None:
        y = _safe_divisor(x, y, signed)
        return _truncated_quotient(x, y, signed), y
    sign = (x ^ scalar).op("ashr", 31)
    return (_times_reciprocal(x.intrinsic("smax", -x), scalar) ^ sign) - sign, scalar


def _floored(x: V, y: V) -> tuple[V, V]:
    """Likewise, for the signed quotient that is rounded down."""
    if y.known is not None and _is_power_of_two(y.known):
        return x.op("ashr", y.known.bit_length() - 1), y
    if (scalar := _scalar_divisor(x, y, True)) is None:
        quotient, y = _divided(x, y, True)
        return quotient - ((quotient * y).ne(x) & ((x ^ y) < 0)).resize(x.kind), y
    flip = (scalar < 0).resize("i32", signed=True)
    turned = (x ^ flip) - flip  # the least i32 becomes 2^31, which is not negative
    sign = (turned & (x ^ flip)).op("ashr", 31)
    return _times_reciprocal(turned ^ sign, scalar) ^ sign, scalar


def floored_remainder(x: V, y: V) -> V:
    """With the divisor's sign, as in Python."""
    quotient, y = _floored(x, y)
    return x - quotient * y


def _truncated_quotient(x: V, y: V, signed: bool) -> V:
    if x.lanes == 1 or x.bits == 64 or y.known is not None:
        return x.op("sdiv" if signed else "udiv", y)
    # Only floats have a vector division. With bits to spare it never rounds up to an integer.
    kind = "double" if x.bits == 32 else "float"
    to_float, to_int = ("sitofp", "fptosi") if signed else ("uitofp", "fptoui")
    return (x.cast(to_float, kind) / y.cast(to_float, kind)).cast(to_int, x.kind)


def divide(x: V, y: V, signed: bool, rounding: str) -> V:
    if x.bits == 1:
        return x
    if rounding == "negative_inf" and signed:
        return _floored(x, y)[0]
    quotient, y = _divided(x, y, signed)
    if rounding != "positive_inf":
        return quotient
    inexact = (quotient * y).ne(x)
    return quotient + (inexact & ((x ^ y) >= 0) if signed else inexact).resize(x.kind)


def _is_power_of_two(number: int) -> bool:
    return number > 0 and number.bit_count() == 1


def remainder(x: V, y: V, signed: bool) -> V:
    if x.bits == 1:
        return x.like(0)
    quotient, y = _divided(x, y, signed)
    return x - quotient * y


def shift(opcode: str, x: V, count: V) -> V:
    """A count of the width or more shifts everything out."""
    if count.known is not None and 0 <= count.known < x.bits:
        return x.op(opcode, count)
    in_range = count.compare("ult", x.bits)
    if opcode == "ashr":
        return x.op(opcode, in_range.select(count, x.bits - 1))
    return in_range.select(x.op(opcode, count), 0)


def high_product(x: V, y: V) -> V:
    wide = f"i{2 * x.bits}"
    return (x.resize(wide) * y.resize(wide) >> x.bits).resize(x.kind)


def resize(x: V, source: t.Element, result: t.Element, signed: bool) -> V:
    if source is t.I4:
        x = (x << 4).op("ashr", 4) if signed else x & 0xF
    x = x.resize(register_kind(result), signed)
    return x & 0xF if result is t.I4 else x


def offset_pointer(pointer: V, count: V, pointee: t.Scalar) -> V:
    count = count.resize("i64", signed=True)
    return pointer + (count.op("ashr", 1) if pointee.bits == 4 else count * pointee.bytes)
