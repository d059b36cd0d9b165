"""This machine's memory."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import mmap
import os
import sys
import weakref

from tilejit.system.libc import libc


def physical_bytes() -> int:
    if sys.platform == "win32":
        from tilejit.system import windows

        return windows.physical_bytes()
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


class Pages:
    """Memory that lasts as long as this does."""

    def __init__(self, address: int) -> None:
        self.address = address


class ZeroedMemory(Pages):
    """Zeroed memory that costs nothing until it is touched."""

    def __init__(self, size: int, huge_pages: bool = False) -> None:
        if sys.platform == "win32":
            self._memory = mmap.mmap(-1, size)
        else:  # so that a forked child has a copy
            self._memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        if huge_pages and hasattr(mmap, "MADV_HUGEPAGE"):
            with contextlib.suppress(OSError):
                self._memory.madvise(mmap.MADV_HUGEPAGE)


class SharedArena:
    """A file that two processes map at one address, dealt out in powers of two. For Linux."""

    _SHARED_FIXED_NOREPLACE, _LARGEST_KEPT = 0x100001, 256 << 20

    def __init__(self, descriptor: int, address: int, size: int) -> None:
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, self._SHARED_FIXED_NOREPLACE
        libc.mmap.restype = ctypes.c_size_t
        if (
            libc.mmap(*map(ctypes.c_size_t, (address, size, access, flags, descriptor, 0)))
            != address
        ):
            raise MemoryError("cannot map the device's memory")
        self._next, self._end = address, address + size
        self._free = collections.defaultdict[int, list[int]](list)

    def pages(self, size: int) -> Pages:
        """They go back when the result is collected. A gap follows them, so no two touch."""
        room = max(1 << size.bit_length(), 512)
        if not self._free[room]:
            start = self._next + -self._next % min(room, mmap.PAGESIZE)
            if start + room > self._end:
                raise MemoryError
            self._free[room], self._next = [start], start + room
        pages = Pages(self._free[room].pop())
        weakref.finalize(pages, self._give_back, pages.address, room).atexit = False
        return pages

    def _give_back(self, address: int, room: int) -> None:
        if room > self._LARGEST_KEPT:  # smaller ones stay, since fresh pages are slow to touch
            libc.madvise(*map(ctypes.c_size_t, (address, room, mmap.MADV_REMOVE)))
        self._free[room].append(address)
