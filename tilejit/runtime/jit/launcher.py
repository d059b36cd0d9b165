"""The process's one thread pool, and the builtin functions that launch on it."""

from __future__ import annotations

import contextlib
import ctypes
import math
import struct
from collections.abc import Callable
from typing import Any

from tilejit import limits
from tilejit.launch import Launch
from tilejit.lowering import abi
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.facts import LaunchFacts
from tilejit.runtime.jit import cache, llvm
from tilejit.runtime.jit.callbacks import Host
from tilejit.runtime.jit.compile import Variant
from tilejit.system.libc import initialise_locks
from tilejit.system.memory import ZeroedMemory
from tilejit.system.process import after_fork, fork_safe_lock

_METH_FASTCALL = 0x80
_lock = fork_safe_lock()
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


class Pool:
    def __init__(self) -> None:
        self._library = llvm.Library(_launcher_code(), [abi.LAUNCH])
        self._memory = ZeroedMemory(abi.POOL.size + limits.THREADS * abi.THREAD.size)
        self.address = self._memory.address
        self._method = _MethodDef(b"launch", self._library.addresses[abi.LAUNCH], _METH_FASTCALL)
        prototype = ctypes.PYFUNCTYPE(
            ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )
        self._new_builtin = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
        self._packs: ZeroedMemory | None = None
        self.forget_workers()
        after_fork(self.forget_workers)
        # Workers run this code until the process ends, so it must outlive the interpreter.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def forget_workers(self) -> None:
        """A forked child has none of its parent's threads."""
        for name in ("busy", "workers", "started", "gate", "sleepers", *abi.CENSUS.fields):
            ctypes.memset(self.address + abi.POOL.fields[name][0], 0, 8)
        ctypes.memset(self.address + abi.POOL.size, 0, limits.THREADS * abi.THREAD.size)
        initialise_locks(*(self.address + abi.POOL.fields[n][0] for n in ("mutex", "condition")))

    def packs(self) -> tuple[int, int]:
        """The address and size of the cache of packed tiles; zeros if there is no room for it."""
        with _lock, contextlib.suppress(OSError):
            self._packs = self._packs or ZeroedMemory(limits.PACK_CACHE_BYTES, huge_pages=True)
        return (self._packs.address, limits.PACK_CACHE_BYTES) if self._packs else (0, 0)

    def builtin(self, plan: bytes, host: Callable[..., None]) -> Any:
        return self._new_builtin(ctypes.addressof(self._method), (plan, host), None)


def shared_pool() -> Pool:
    global _pool
    if _pool is None:
        with _lock:
            _pool = _pool or Pool()
    return _pool


def bind_launcher(source: Analyzed, launch: Launch, facts: LaunchFacts, variant: Variant) -> Any:
    """`source` and `launch` are as the user wrote them, and `facts` as the passes left them."""
    pool, needs, work = shared_pool(), variant.needs, variant.needs.block_work + 1
    factors = facts.kernel.function.attrs.get("log2_factors", ())
    splits, merges = -sum(min(n, 0) for n in factors), sum(max(n, 0) for n in factors)
    places = [source.parameters[pointer] for pointer in source.pointers]
    items, spans = math.prod(facts.launch.grid) << splits, []
    for number, buffer in enumerate(launch.buffers):
        (low, high), relative = buffer.span, number < len(places)
        spans += [places[number] if relative else -1, low - buffer.address * relative]
        spans += [buffer.itemsize, len(buffer.shape)] if buffer.is_resizable else [high - low, 0]
        spans.append(buffer.writable)
    spans += [-1, 0, 0, 0, 0] * (needs.most_threads(facts.threads) if needs.has_allocas else 0)
    packs, pack_bytes = pool.packs() if needs.uses_pack_cache else (0, 0)
    plan = {
        "pool": pool.address,
        "entry": variant.library.addresses[abi.ENTRY],
        "packs": packs,
        "pack_bytes": pack_bytes,
        "value_count": len(launch.values),
        "span_count": len(spans) // len(abi.TEMPLATE.fields),
        "scratch_span": len(launch.buffers),
        "threads": facts.threads,
        "arena_bytes": needs.arena_bytes,
        "smallest_chunk": needs.smallest_chunk << merges,
        "largest_chunk": items // 200 if launch.progress else abi.NO_LIMIT,  # progress is by chunks
        "spins": needs.spins,
        "blocks_to_share": (abi.WORK_TO_SHARE << merges) // work,
        "blocks_to_share_awake": (abi.WORK_TO_SHARE_AWAKE << merges) // work,
        "splits": splits,
    }
    words = [*map(plan.__getitem__, abi.PLAN.fields), *spans]
    host = Host(source, launch, items, variant.library)
    return pool.builtin(struct.pack(f"{len(words)}q", *words), host)
