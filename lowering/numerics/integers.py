"""The integer ops that LLVM leaves undefined for some operands, defined for all of them."""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import register_kind


def _safe_divisor(x: V, y: V, signed: bool) -> V:
    """x86 traps on x/0 and MIN/-1, which padded lanes reach. Those divide by 1 instead."""
    if y.known not in (None, 0, -1):
        return y
    traps = y.eq(0)
    if signed:
        traps |= x.eq(1 << x.bits - 1) & y.eq(-1)
    return traps.select(1, y)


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
    y = _safe_divisor(x, y, signed)
    if rounding == "negative_inf" and y.known is not None and _is_power_of_two(y.known):
        return x.op("ashr", y.known.bit_length() - 1)
    quotient = _truncated_quotient(x, y, signed)
    if rounding == "zero":
        return quotient
    inexact = (quotient * y).ne(x)
    if rounding == "negative_inf":
        return quotient - (inexact & ((x ^ y) < 0)).resize(x.kind)
    return quotient + (inexact & ((x ^ y) >= 0) if signed else inexact).resize(x.kind)


def _is_power_of_two(number: int) -> bool:
    return number > 0 and number.bit_count() == 1


def remainder(x: V, y: V, signed: bool) -> V:
    if x.bits == 1:
        return x.like(0)
    y = _safe_divisor(x, y, signed)
    return x - _truncated_quotient(x, y, signed) * y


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
