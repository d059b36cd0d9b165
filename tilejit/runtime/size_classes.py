"""Classes of array sizes. What the passes find for one array of a class holds for them all."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import NamedTuple

ALIGNMENT = 16  # front ends note which sizes, byte strides and addresses are multiples of this


class Layout(NamedTuple):
    size_class: Hashable
    is_resizable: bool  # or else its class holds nothing but it
    words: tuple[int, ...]  # its shape, and its strides in elements
    reach: int  # bytes, from its first element to past its highest


@functools.lru_cache(maxsize=256)
def layout_of(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int, unit: int) -> Layout:
    """Strides are in bytes if `unit` is `itemsize`, and in elements if it is 1.

    The arrays of a class have under 2^31 elements, none of them twice. They agree in each size's
    next power of two, and in which strides are 1.
    """
    steps = strides if unit == 1 else tuple([stride // unit for stride in strides])
    bits, last, inside, is_nested = 1, 0, 1, True
    for size, step, stride in zip(shape, steps, strides, strict=False):
        bits = bits << 8 | (size - 1).bit_length() << 3 | (size % ALIGNMENT == 0) << 2
        bits |= (step == 1) << 1 | (step * itemsize % ALIGNMENT == 0)
        last += (size - 1) * step if step > 0 else 0
        is_nested &= step * unit == stride
    for step, size in sorted(zip(steps, shape, strict=False)):
        is_nested &= step >= inside > 0
        inside = step * size
    is_nested &= 0 < inside < 1 << 31
    reach = 0 if 0 in shape else (last + 1) * itemsize
    return Layout(bits if is_nested else (shape, strides), is_nested, (*shape, *steps), reach)
