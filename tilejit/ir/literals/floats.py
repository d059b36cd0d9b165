"""Float formats, and exact conversion of single literals to and from their bits."""

from __future__ import annotations

import math
from typing import NamedTuple

from tilejit.ir import types as t


class Format(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    largest: int  # the bits of the largest finite value
    infinity: int | None
    nan: int | None
    signed: bool = True
    saturates: bool = False  # conversions clamp where others overflow to infinity
    unused_bits: int = 0  # tf32 sits in the top of an f32 word

    @property
    def bias(self) -> int:
        return (1 << (self.exponent_bits - 1)) - 1

    @property
    def sign_bit(self) -> int:
        return 1 << (self.exponent_bits + self.fraction_bits) if self.signed else 0


def _ieee(exponent: int, fraction: int, saturates: bool = False, unused: int = 0) -> Format:
    infinity = ((1 << exponent) - 1) << fraction
    nan = infinity | 1 << (fraction - 1)
    return Format(exponent, fraction, infinity - 1, infinity, nan, True, saturates, unused)


FORMATS: dict[t.Element, Format] = {
    t.F64: _ieee(11, 52),
    t.F32: _ieee(8, 23),
    t.TF32: _ieee(8, 10, unused=13),
    t.BF16: _ieee(8, 7),
    t.F16: _ieee(5, 10),
    t.E5M2: _ieee(5, 2, saturates=True),
    t.E4M3: Format(4, 3, 0x7E, None, 0x7F, saturates=True),
    t.E2M1: Format(2, 1, 0x7, None, None, saturates=True),
    t.E8M0: Format(8, 0, 0xFE, None, 0xFF, signed=False, saturates=True),
    t.E5M3: Format(5, 3, 0xFE, None, 0xFF, signed=False, saturates=True),
}


def decode(bits: int, element: t.Element) -> float:
    form = FORMATS[element]
    bits >>= form.unused_bits
    sign = -1.0 if bits & form.sign_bit else 1.0
    bits &= ~form.sign_bit
    if bits > form.largest:
        return math.copysign(math.inf if bits == form.infinity else math.nan, sign)
    exponent, fraction = divmod(bits, 1 << form.fraction_bits)
    if exponent or element is t.E8M0:
        fraction += 1 << form.fraction_bits
    else:
        exponent = 1
    return sign * math.ldexp(fraction, exponent - form.bias - form.fraction_bits)


def encode(value: float, element: t.Element) -> int | None:
    """The nearest value's bits (ties to even), or None if the format has no such value."""
    form = FORMATS[element]
    sign = form.sign_bit if math.copysign(1, value) < 0 else 0
    bits: int | None
    if math.isnan(value):
        bits = form.nan
    elif value < 0 and not form.signed:
        bits = None
    elif math.isinf(value):
        bits = form.infinity
    else:
        lowest = -form.bias if element is t.E8M0 else 1 - form.bias
        exponent = max(math.frexp(value)[1] - 1, lowest) if value else lowest
        steps = round(math.ldexp(abs(value), form.fraction_bits - exponent))
        bits = max(((exponent + form.bias - 1) << form.fraction_bits) + steps, 0)
        if bits > form.largest:
            bits = None
    return None if bits is None else (bits | sign) << form.unused_bits


def encode_literal(value: float, element: t.Element) -> int | None:
    """As `encode`, but as in MLIR a value that is too large becomes an infinity."""
    bits = encode(value, element)
    return encode(value * math.inf, element) if bits is None and abs(value) > 1 else bits


def padding_bits(padding: str | None, element: t.Scalar) -> int:
    """What a view reads past its edge. A type with no infinity pads with its largest value."""
    if padding in (None, "zero") or not element.is_float:
        return 0
    form = FORMATS[element]
    infinity = form.infinity or form.largest
    bits = {
        "neg_zero": form.sign_bit,
        "nan": form.nan or 0,
        "pos_inf": infinity,
        "neg_inf": form.sign_bit | infinity if form.signed else 0,
    }[padding or ""]
    return bits << form.unused_bits
