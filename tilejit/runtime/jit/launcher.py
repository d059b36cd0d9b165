"""The process's one thread pool, and the builtin functions that launch on it."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import threading
from collections.abc import Callable
from typing import Any

from tilejit import limits
from tilejit.lowering import abi
from tilejit.runtime.jit import cache, llvm

_METH_FASTCALL = 0x80
_lock = threading.Lock()
_pool: Pool | None = None


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _launcher_code() -> bytes:
    machine = llvm.find_machine(triple=llvm.find_machine().triple)
    key = cache.key_for("launcher", machine, llvm.version())
    if found := cache.fetch(key):
        return found[1]
    from tilejit.lowering.llvmir.builder import Unit
    from tilejit.lowering.native.pool import define_pool

    unit = Unit(machine)
    define_pool(unit)
    code = llvm.object_code(str(unit), machine, quickly=True)
    cache.store(key, None, code)
    return code


def _mapping(size: int) -> tuple[mmap.mmap, int]:
    """Zeroed memory that costs nothing until it is touched, and its address."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    return memory, ctypes.addressof(ctypes.c_char.from_buffer(memory))


class Pool:
    def __init__(self) -> None:
        self._library = llvm.Library(_launcher_code(), [abi.LAUNCH])
        self._memory, self.address = _mapping(abi.POOL.size + limits.THREADS * abi.THREAD.size)
        self._method = _MethodDef(b"launch", self._library.addresses[abi.LAUNCH], _METH_FASTCALL)
        prototype = ctypes.PYFUNCTYPE(
            ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )
        self._new_builtin = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
        self._packs: tuple[mmap.mmap, int] | None = None
        self._libc = ctypes.CDLL(None)
        self.forget_workers()
        # Workers run this code until the process ends, so it must outlive the interpreter.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def forget_workers(self) -> None:
        """A forked child has none of its parent's threads."""
        for name in ("busy", "workers", "started", "gate", "sleepers"):
            ctypes.memset(self.address + abi.POOL.fields[name][0], 0, 8)
        ctypes.memset(self.address + abi.POOL.size, 0, limits.THREADS * abi.THREAD.size)
        for name, initialise in (
            ("mutex", "pthread_mutex_init"),
            ("condition", "pthread_cond_init"),
        ):
            self._libc[initialise](ctypes.c_void_p(self.address + abi.POOL.fields[name][0]), None)

    def packs(self) -> tuple[int, int]:
        """The address and size of the cache of packed tiles; zeros if there is no room for it."""
        with _lock, contextlib.suppress(OSError):
            if self._packs is None:
                self._packs = _mapping(limits.PACK_CACHE_BYTES)
                if hasattr(mmap, "MADV_HUGEPAGE"):
                    self._packs[0].madvise(mmap.MADV_HUGEPAGE)
        return (self._packs[1], limits.PACK_CACHE_BYTES) if self._packs else (0, 0)

    def builtin(self, plan: bytes, host: Callable[..., None]) -> Any:
        return self._new_builtin(ctypes.addressof(self._method), (plan, host), None)


def shared_pool() -> Pool:
    global _pool
    if _pool is None:
        with _lock:
            _pool = _pool or Pool()
    return _pool


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    if _pool:
        _pool.forget_workers()


os.register_at_fork(after_in_child=_after_fork)
