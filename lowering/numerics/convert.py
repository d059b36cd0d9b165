"""Conversions among the float formats, and between floats and integers.

They are integer code wherever LLVM's own casts would round twice, lose subnormals or call a
compiler-rt routine.
"""

from __future__ import annotations

import math

from tilejit.ir import types as t
from tilejit.ir.literals.floats import FORMATS, decode
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import register_kind
from tilejit.lowering.numerics.math.basics import (
    as_float,
    at_least,
    at_most,
    fraction_bits,
    is_finite,
    is_nan,
    magnitude,
    sign_bit,
)

_F32 = FORMATS[t.F32]
_QUIET_NAN = 0x7FC00000


def widen(value: V, element: t.Element) -> V:
    """The exact value as a float, or as a double for f64."""
    if element in (t.F32, t.F64):
        return value
    form = FORMATS[element]
    if value.known is not None:
        return value.b.const(
            "float", decode(value.known % (1 << element.bits), element), value.lanes
        )
    if element is t.TF32:
        return as_float(value & -1 << form.unused_bits)
    if element is t.BF16:
        return as_float(value.resize("i32") << 16)
    if element is t.E8M0:
        bits = value.resize("i32") << 23
        # The top fraction bit turns the first code into 2**-127 and the last into NaN.
        return as_float(((value + 1).compare("ult", 2)).select(bits | 1 << 22, bits))
    if value.b.machine.converts_f16 and form.signed:
        return _widen_through_f16(value, element)
    return _widen_by_fields(value.resize("i32"), element)


def _widen_through_f16(value: V, element: t.Element) -> V:
    form, half = FORMATS[element], FORMATS[t.F16]
    bits = value.resize("i16") << 16 - element.bits
    if gap := half.exponent_bits - form.exponent_bits:
        bits = bits.op("ashr", gap) & (half.sign_bit | (half.sign_bit - 1) >> gap)
    wide = bits.bitcast("half").cast("fpext", "float")
    if gap:
        wide *= 2.0 ** (half.bias - form.bias)
    if form.nan is not None and form.infinity is None:
        wide = (value & form.nan).eq(form.nan).select(math.nan, wide)
    return wide


def _widen_by_fields(code: V, element: t.Element) -> V:
    form = FORMATS[element]
    size = code & (1 << form.exponent_bits + form.fraction_bits) - 1
    normal = (size << 23 - form.fraction_bits) + (_F32.bias - form.bias << 23)
    subnormal = size.cast("sitofp", "float") * decode(1, element)
    bits = (size < 1 << form.fraction_bits).select(subnormal.as_int(), normal)
    if form.nan is not None:
        bits = (size > form.largest).select(normal | _F32.largest + 1, bits)
    if form.signed:
        bits |= (code & form.sign_bit) << 32 - element.bits
    return as_float(bits)


def narrow(value: V, element: t.Element, mode: str = "nearest_even") -> V:
    """Round a float or a double to `element`, once."""
    if element is t.F64:
        return value.cast("fpext", "double")
    if value.kind == register_kind(element):
        return value
    if element is t.F32:
        nearest = value.cast("fptrunc", "float")
        return as_float(_redirect(nearest.as_int(), nearest.cast("fpext", "double"), value, mode))
    if value.kind == "double":
        value = to_odd_float(value)
    if element is t.TF32:
        return _round_low_bits(value, 13, mode) & -1 << 13
    if element is t.BF16:
        return _high_halves(_round_low_bits(value, 16, mode))
    if element is t.E8M0:
        return _narrow_to_exponent(value, up=mode == "positive_inf")
    if mode == "nearest_away":  # a bit far below the ones that are kept breaks every tie
        value = is_finite(value).select(as_float(value.as_int() | 1), value)
    if element is t.F16 and value.b.machine.converts_f16:
        code = value.cast("fptrunc", "half").as_int()
    else:
        code = _narrow_by_fields(value, element).resize(register_kind(element))
    return (
        code if mode.startswith("nearest") else _redirect(code, widen(code, element), value, mode)
    )


def narrow_result(value: V, element: t.Element) -> V:
    """For the result of one instruction on values of that type.

    A NaN is then an operand's or the default one, so bf16 has all its bits and needs no test.
    """
    return (
        _high_halves(_to_even(value.as_int(), 16)) if element is t.BF16 else narrow(value, element)
    )


def _to_even(bits: V, count: int) -> V:
    half = 1 << count - 1
    return bits + (bits & 2 * half).eq(0).select(bits.like(half - 1), half)


def _high_halves(words: V) -> V:
    """AVX-512 picks them from two vectors in one instruction; shifting and narrowing takes five."""
    if words.lanes > 1 and words.known is None and words.b.machine.avx512:
        return words.bitcast("i16").shuffle(range(1, 2 * words.lanes, 2))
    return (words >> 16).resize("i16")


def _redirect(code: V, nearest: V, exact: V, mode: str) -> V:
    """Step from the nearest value's code to its neighbour, if that is the way `mode` rounds."""
    if mode == "nearest_even":
        return code
    too_large = magnitude(nearest) > magnitude(exact)
    if mode == "zero":
        return code - too_large.resize(code.kind)
    wrong_side = nearest < exact if mode == "positive_inf" else nearest > exact
    return wrong_side.select(too_large.select(code - 1, code + 1), code)


def to_odd_float(value: V) -> V:
    """Truncate and note any loss in the last bit. Rounding that again is as good as once."""
    truncated = narrow(value, t.F32, "zero")
    inexact = truncated.cast("fpext", "double").compare("one", value)
    return as_float(truncated.as_int() | inexact.resize("i32"))


def _round_low_bits(value: V, count: int, mode: str) -> V:
    """The float's bits, ready to lose their lowest `count`."""
    bits, half = value.as_int(), 1 << count - 1
    if mode == "nearest_even":
        rounded = _to_even(bits, count)
    elif mode == "nearest_away":
        rounded = bits + half
    elif mode == "zero":
        rounded = bits
    else:
        outward = bits < 0 if mode == "negative_inf" else bits >= 0
        rounded = outward.select(bits + (2 * half - 1), bits)
    return is_nan(value).select(_QUIET_NAN, rounded)


def _narrow_to_exponent(value: V, up: bool) -> V:
    bits = at_most(magnitude(value), 2.0**127).as_int()
    if up:
        bits = (bits > 1 << 22).select(bits + ((1 << 23) - 1), 0)
    return is_nan(value).select(0xFF, bits >> 23).resize("i8")


def _narrow_by_fields(value: V, element: t.Element) -> V:
    """Round to nearest, for the formats with fewer exponent bits than a float."""
    form = FORMATS[element]
    dropped = 23 - form.fraction_bits
    limit = decode(form.largest, element) if form.saturates else 2.0 ** (form.bias + 1)
    size = (magnitude(value) < limit).select(magnitude(value), limit)
    # Adding a power of two leaves just the bits to keep, and the CPU does the rounding.
    exponent = at_least(size, 2.0 ** (1 - form.bias)).as_int() & _F32.largest + 1
    anchor = exponent + (dropped << 23)
    steps = (size + as_float(anchor)).as_int() - anchor
    code = (exponent >> dropped) + steps - (_F32.bias - form.bias + 1 << form.fraction_bits)
    if form.signed:
        code |= sign_bit(value) >> 32 - element.bits
    return is_nan(value).select(form.nan or form.largest, code)


def float_to_int(value: V, element: t.Element, signed: bool) -> V:
    """Truncate and saturate; NaN gives 0. LLVM's `fptosi.sat` would go lane by lane."""
    if element is t.I1:
        return value.ne(0)
    width = element.bits - signed
    low, end = -(2.0**width) if signed else 0.0, 2.0**width
    gap = max(1, end * 2.0 ** -(fraction_bits(value) + 1))  # to the last integer below `end`
    inside = at_most((value > low).select(value, low), end - gap)
    opcode = "fptosi" if signed or element.bits < 32 else "fptoui"
    result = inside.cast(opcode, f"i{max(element.bits, 32)}")
    if gap > 1:
        result = (value >= end).select((1 << width) - 1, result)
    if signed:
        result = is_nan(value).select(0, result)
    return result.resize(register_kind(element))


def int_to_float(value: V, element: t.Element, signed: bool) -> V:
    opcode = "sitofp" if signed else "uitofp"
    if element in (t.F32, t.F64):
        return value.cast(opcode, register_kind(element))
    if value.bits <= 16 or FORMATS[element].bias < 23:  # a float is exact within their range
        return narrow(value.cast(opcode, "float"), element)
    if value.bits == 64:
        low = (1 << 11) - 1  # the bits that a double may lack, gathered into the next one
        fits = (value + (signed << 52)).compare("ult", 1 << 53)
        value = fits.select(value, (value | (value & low) + low) & ~low)
    return narrow(value.cast(opcode, "double"), element)
