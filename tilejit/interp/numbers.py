"""Between bit patterns and the numbers that they stand for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tilejit.ir import types as t
from tilejit.ir.literals import floats

Array = Any  # a NumPy array, or the scalar that NumPy makes of one of rank 0
Rule = Callable[..., Array]  # from an op and its operands' tiles to the result's

# A pointer remembers which of the launch's buffers it derives from.
POINTER = np.dtype([("address", np.uint64), ("origin", np.int64)])
UNKNOWN = -1

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_SIGNED = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}
_NATIVE: dict[t.Element, Any] = {t.F16: np.float16, t.F32: np.float32, t.F64: np.float64}


def storage(element: t.Element) -> np.dtype[Any]:
    return POINTER if isinstance(element, t.Pointer) else _UNSIGNED[element.bytes]


def pointers(address: Array, origin: Array) -> Array:
    result = np.empty(np.shape(address), POINTER)
    result["address"], result["origin"] = address, origin
    return result


def integer(bits: Array, element: t.Element, signed: bool) -> Array:
    """As int64 or uint64."""
    if signed and element.bits >= 8:
        return bits.view(_SIGNED[bits.itemsize]).astype(np.int64)
    wide = bits.astype(np.uint64)
    spare = 64 - element.bits
    return (wide << spare).view(np.int64) >> spare if signed else wide


def index(bits: Array, element: t.Element) -> Array:
    """As int64: signed, except that an i1 is 0 or 1."""
    return integer(bits, element, element is not t.I1).view(np.int64)


def wrap(number: Array, element: t.Element) -> Array:
    """The low bits of an integer."""
    bits = np.asarray(number).astype(storage(element))
    return bits & ((1 << element.bits) - 1) if element.bits < 8 else bits


@functools.cache
def _values(element: t.Element) -> Array:
    return np.array([floats.decode(bits, element) for bits in range(1 << element.bits)])


def decode(bits: Array, element: t.Element) -> Array:
    """As float64, which holds every value of every float type."""
    if element.bits <= 8:
        return _values(element)[bits]
    if element is t.BF16:
        bits = bits.astype(np.uint32) << 16
    elif element is t.TF32:
        bits = bits >> 13 << 13
    return bits.view(_NATIVE.get(element, np.float32)).astype(np.float64)


def encode(value: Array, element: t.Element, mode: str = "nearest_even") -> Array:
    """Round float64 values, once."""
    if element is t.F64 or (element in _NATIVE and mode == "nearest_even"):
        return value.astype(_NATIVE[element]).view(storage(element))
    form = floats.FORMATS[element]
    negative = np.signbit(value) & form.signed
    size = np.where(np.isfinite(value), np.abs(value), 0)
    lowest = -form.bias if element is t.E8M0 else 1 - form.bias
    exponent = np.frexp(np.maximum(size, 2.0**lowest))[1] - 1
    steps = np.ldexp(size, form.fraction_bits - exponent)  # in units of the last place
    if mode in ("nearest_even", "nearest_away"):
        outward = np.True_
        tie_goes_up = (mode == "nearest_away") & (steps - np.floor(steps) == 0.5)
        steps = np.where(tie_goes_up, np.ceil(steps), np.rint(steps))
    else:
        outward = {"zero": np.False_, "negative_inf": negative, "positive_inf": ~negative}[mode]
        steps = np.where(outward, np.ceil(steps), np.floor(steps))
    bits = (exponent.astype(np.int64) + form.bias - 1 << form.fraction_bits) + steps.astype(int)
    infinity = form.largest if form.saturates else form.infinity or 0
    bits = np.where(np.isinf(value) | (bits > form.largest) & outward, infinity,
                    np.clip(bits, 0, form.largest))  # fmt: skip
    bits = np.where(np.isnan(value), form.nan or form.largest, bits | negative * form.sign_bit)
    return (bits << form.unused_bits).astype(storage(element))
