"""The device's memory: how much is in use, and what it holds before it is written."""

from __future__ import annotations

import ctypes

from tilejit.system.memory import ZeroedMemory, physical_bytes

_BLOCK = 512  # bytes: torch and CuPy both round up to it
_LARGEST_MARKED = 1 << 30  # more would take real memory that a program may never touch
FLOAT_MARKER, INTEGER_MARKER = 0xFF, 0x4D  # in each byte. The first is a NaN of every float type


class Allocator:
    def __init__(self) -> None:
        self.current = self.peak = self.freed = 0  # bytes
        self.count = self.peak_count = self.freed_count = 0  # allocations
        _allocators.append(self)


_allocators: list[Allocator] = []


class Allocation:
    """It counts for as long as it lives, so the memory's owner keeps it."""

    __slots__ = ("_allocator", "_size")

    def __init__(self, allocator: Allocator, size: int) -> None:
        self._allocator = allocator
        self._size = size = size + _BLOCK - 1 & -_BLOCK
        allocator.current += size
        allocator.count += 1
        if allocator.current > allocator.peak:
            allocator.peak, allocator.peak_count = allocator.current, allocator.count

    def __del__(self) -> None:
        allocator = self._allocator
        allocator.current -= self._size
        allocator.freed += self._size
        allocator.count -= 1
        allocator.freed_count += 1


def free_and_total() -> tuple[int, int]:
    total = physical_bytes()
    return max(0, total - sum(each.current for each in _allocators)), total


def mark(address: int, size: int, marker: int) -> None:
    """A GPU's new memory holds old values, so no program may count on zeros."""
    if size <= _LARGEST_MARKED:
        ctypes.memset(address, marker, size)


def marker_for(kind: str) -> int:
    """By the `kind` of a NumPy dtype."""
    return {"i": INTEGER_MARKER, "u": INTEGER_MARKER, "b": 1}.get(kind, FLOAT_MARKER)


class Block:
    """Untyped memory, as `cudaMalloc` gives it. With no allocator, it is the host's."""

    def __init__(self, size: int, allocator: Allocator | None) -> None:
        if not 0 <= size <= physical_bytes():
            raise MemoryError(f"out of memory allocating {size:,} bytes")
        self._pages = ZeroedMemory(max(size, 1))
        self.address, self.size = self._pages.address, size
        self._allocation = allocator and Allocation(allocator, size)
        mark(self.address, size, FLOAT_MARKER)
