"""The device's memory, and how much of it is in use."""

from __future__ import annotations

from tilejit.system.markers import mark
from tilejit.system.memory import ZeroedMemory, physical_bytes

_BLOCK = 512  # bytes: torch and CuPy both round up to it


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


class Block:
    """Untyped memory, as `cudaMalloc` gives it. With no allocator, it is the host's."""

    def __init__(self, size: int, allocator: Allocator | None) -> None:
        if not 0 <= size <= physical_bytes():
            raise MemoryError(f"out of memory allocating {size:,} bytes")
        self._pages = ZeroedMemory(max(size, 1))
        self.address, self.size = self._pages.address, size
        self._allocation = allocator and Allocation(allocator, size)
        mark(self.address, size, "f", 4)
