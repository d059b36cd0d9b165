"""Arithmetic on the shapes of tiles, whose every size is a power of two."""

from __future__ import annotations

from collections.abc import Sequence


def log2(size: int) -> int:
    return size.bit_length() - 1


def long_axes(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(shape) if size > 1)


def axis_bits(shape: Sequence[int]) -> list[range]:
    """The bits that each axis takes."""
    ranges, low = [], 0
    for size in reversed(shape):
        ranges.append(range(low, low + log2(size)))
        low += log2(size)
    return ranges[::-1]


def doubled(size: int, times: int) -> int:
    """Or halved, if `times` is negative."""
    return size << times if times >= 0 else size >> -times
