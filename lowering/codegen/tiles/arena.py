"""Tile buffers in the thread's arena, sharing space when their lives do not overlap."""

from __future__ import annotations

import heapq

from tilejit.lowering.llvmir.builder import Builder, Extent
from tilejit.lowering.llvmir.values import V

ALIGNMENT = 64
# Whole vectors may be written past a short row's end. The odd number of cache lines also keeps
# buffers from falling on the same cache sets.
_SLACK = 5 * 64


class Buffer:
    def __init__(self, b: Builder, size: int, name: str) -> None:
        self.b = b
        self.size = size + -size % ALIGNMENT + _SLACK
        self.pointer = V(b, "ptr", 1, "%" + b.fresh(name))
        self.first = self._last = len(b.lines)
        self._loop: Extent | None = None

    def touch(self) -> V:
        """Note a use here, and give the buffer's address."""
        self._last = len(self.b.lines)
        self._loop = next(
            (loop for loop in self.b.open_loops if loop.first > self.first), self._loop
        )
        return self.pointer

    def define(self, base: V, offset: int) -> None:
        self.b.prologue.append(f"  {self.pointer.ref} = getelementptr i8, {base}, i64 {offset}")

    @property
    def last(self) -> int:
        return max(self._last, self._loop.last if self._loop else 0)


class Arena:
    def __init__(self, b: Builder) -> None:
        self.b = b
        self.buffers: list[Buffer] = []
        self.reserved: list[Buffer] = []

    def allocate(self, size: int, name: str | None = None) -> Buffer:
        self.buffers.append(Buffer(self.b, size, name or f"{self.b.hint}.buffer"))
        return self.buffers[-1]

    def reserve(self, size: int) -> Buffer:
        """A buffer that shares its space with no other, so its contents outlast a block."""
        self.reserved.append(Buffer(self.b, size, f"{self.b.hint}.buffer"))
        return self.reserved[-1]

    def place(self, base: V, start: int) -> int:
        """Define every buffer's address, from `start` on. Returns the arena's size."""
        end = start + -start % ALIGNMENT
        live: list[tuple[int, int, int]] = []
        free: dict[int, list[int]] = {}
        for buffer in self.buffers:
            while live and live[0][0] < buffer.first:
                _, size, offset = heapq.heappop(live)
                free.setdefault(size, []).append(offset)
            if free.get(buffer.size):
                offset = free[buffer.size].pop()  # the one most likely to be in cache
            else:
                offset, end = end, end + buffer.size
            heapq.heappush(live, (buffer.last, buffer.size, offset))
            buffer.define(base, offset)
        for buffer in self.reserved:
            buffer.define(base, end)
            end += buffer.size
        return end
