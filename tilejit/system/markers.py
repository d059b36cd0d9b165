"""What new device memory holds. A GPU leaves old values there, so no program may count on zeros."""

from __future__ import annotations

import ctypes

from tilejit.system.libc import fill_pairs

# In each pair of bytes. The first is a NaN of every float of 16 bits or more, and one that no
# arithmetic makes by itself, so the checks can tell it from any other.
FLOAT, INTEGER = 0xFFFD, 0x4D4D
_NARROW_FLOAT, _TRUE = 0xFFFF, 0x0101
_LARGEST_MARKED = 1 << 30  # more would take real memory that a program may never touch


def mark(address: int, size: int, kind: str, itemsize: int) -> None:
    """`kind` is that of a NumPy dtype."""
    marker = (
        INTEGER
        if kind in "iu"
        else _TRUE
        if kind == "b"
        else FLOAT
        if itemsize > 1
        else _NARROW_FLOAT
    )
    if size > _LARGEST_MARKED:
        return
    if marker == FLOAT:
        fill_pairs(address, marker, size // 2)
    else:
        ctypes.memset(address, marker & 0xFF, size)
