"""The device's memory, and how much of it is in use."""

from __future__ import annotations

from collections.abc import Callable

from tilejit.system.markers import mark
from tilejit.system.memory import Pages, ZeroedMemory, physical_bytes

_BLOCK = 512  # bytes: torch and CuPy both round up to it
new_pages: Callable[[int], Pages] = ZeroedMemory
_sizes: dict[int, int] = {}  # of each allocation, by its address


class Allocator:
    def __init__(self) -> None:
        self.current = self.peak = self.freed = 0  # bytes
        self.count = self.peak_count = self.freed_count = 0  # allocations
        _allocators.append(self)


_allocators: list[Allocator] = []
_pinned = Allocator()
_allocators.remove(_pinned)  # it is the host's memory


class Allocation:
    """It counts for as long as it lives, so the memory's owner keeps it."""

    __slots__ = ("_address", "_allocator", "_size")

    def __init__(self, allocator: Allocator, address: int, size: int) -> None:
        self._allocator, self._address, _sizes[address] = allocator, address, size
        self._size = size = size + _BLOCK - 1 & -_BLOCK
        allocator.current += size
        allocator.count += 1
        if allocator.current > allocator.peak:
            allocator.peak, allocator.peak_count = allocator.current, allocator.count

    def __del__(self, _sizes: dict[int, int] = _sizes) -> None:  # globals go first at exit
        allocator = self._allocator
        _sizes.pop(self._address, None)
        allocator.current -= self._size
        allocator.freed += self._size
        allocator.count -= 1
        allocator.freed_count += 1


def allocations() -> list[tuple[int, int]]:
    """The address and the size of each that a kernel may reach."""
    return list(_sizes.copy().items())


def find(address: int) -> tuple[int, int] | None:
    if size := _sizes.get(address):
        return address, size
    return next((each for each in allocations() if 0 <= address - each[0] < each[1]), None)


def free_and_total() -> tuple[int, int]:
    total = physical_bytes()
    return max(0, total - sum(each.current for each in _allocators)), total


class Block:
    """Untyped memory, as `cudaMalloc` gives it. With no allocator, it is the host's."""

    def __init__(self, size: int, allocator: Allocator | None) -> None:
        if not 0 <= size <= physical_bytes():
            raise MemoryError(f"out of memory allocating {size:,} bytes")
        self._pages = new_pages(max(size, 1))
        self.address, self.size = self._pages.address, size
        self._allocation = Allocation(allocator or _pinned, self.address, size)
        mark(self.address, size, "f", 4)
