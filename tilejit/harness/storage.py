"""Between plain numbers and the arrays that kernels take, for every element type."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tilejit.ir import types as t
from tilejit.ir.literals import floats
from tilejit.runtime.arguments import numpy_dtype

Array = np.ndarray[Any, Any]


def _is_small_float(element: t.Scalar) -> bool:
    return element.is_float and element.bits <= 8


@functools.cache
def _value_table(element: t.Scalar) -> Array:
    return np.array([floats.decode(bits, element) for bits in range(1 << element.bits)], np.float32)


def _nearest_bits(values: Array, element: t.Scalar) -> Array:
    form = floats.FORMATS[element]
    ladder = _value_table(element)[: form.largest + 1].astype(np.float64)
    halfway = (ladder[1:] + ladder[:-1]) / 2
    below, above = (np.searchsorted(halfway, np.abs(values), side) for side in ("left", "right"))
    bits = np.where(below % 2, above, below)  # they differ at a tie, which goes to the even one
    for special, found in ((form.infinity, np.isinf(values)), (form.nan, np.isnan(values))):
        if special is not None:
            bits = np.where(found, special, bits)
    return (bits | np.signbit(values) * form.sign_bit).astype(np.uint8)


def to_bits(values: Array, element: t.Scalar) -> Array:
    """One unsigned bit pattern for each value. Floats round to nearest, and integers wrap."""
    if _is_small_float(element):
        return _nearest_bits(values.astype(np.float64), element)
    with np.errstate(all="ignore"):
        if element is t.I1:
            return (values.astype(np.int64) & 1).astype(np.uint8)
        return values.astype(numpy_dtype(element)).view(f"u{element.bytes}")


def from_bits(bits: Array, element: t.Scalar) -> Array:
    """The array that a kernel takes, from one bit pattern for each element."""
    if element.bits != 4:
        return bits.view(numpy_dtype(element))
    if bits.ndim == 0 or bits.shape[-1] % 2:
        bits = np.append(bits, np.zeros(bits.size % 2, np.uint8))  # rows would share a byte
    return bits[..., ::2] | bits[..., 1::2] << 4


def to_numbers(array: Array, element: t.Scalar) -> Array:
    """A kernel's array in one of NumPy's own types: unpacked, and with odd floats as float32."""
    if element is t.BF16:
        return array.astype(np.float32)
    if not _is_small_float(element):
        return array
    bits = array.view(np.uint8)
    if element.bits == 4:
        bits = np.stack([bits & 15, bits >> 4], -1).reshape(*bits.shape[:-1], bits.shape[-1] * 2)
    return np.asarray(_value_table(element)[bits])
