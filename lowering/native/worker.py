"""What each thread of a launch does, under the JIT and in a compiled library alike."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tilejit import limits
from tilejit.lowering import abi
from tilejit.lowering.codegen.tiles.arena import ALIGNMENT
from tilejit.lowering.llvmir.builder import Builder, Unit
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.native.system import allocate_aligned, free_aligned
from tilejit.lowering.native.work_stealing import take_chunks

WORK = "tilejit_work"
_DEFAULT_MXCSR = 0x1F80


def define_work(unit: Unit) -> None:
    """`tilejit_work(thread)` claims chunks of a job's blocks until none is left.

    The thread's `job`, `index`, `home`, `poll` and `write` must be set. Its arena grows as needed
    and is the caller's to free. The job keeps the fault of the lowest block that failed; for an
    assertion, its `a` is memory that the caller frees.
    """
    b = unit.function(WORK, "void", {"thread": "ptr"}, internal=True)
    thread = abi.THREAD.at(b.args[0])
    job = abi.JOB.at(thread["job"])
    thread["fault"], thread["block"], thread["spun"], thread["budget"] = 0, 0, 0, abi.POLL_WORK
    _grow_arena(b, thread, job["arena_bytes"])

    def run(first: V, last: V) -> None:
        b.call(job["entry"], "void", [thread.pointer, first, last])
        job.update("done", "add", last - first)

    with _default_floating_point(b):
        take_chunks(b, thread, run)
    with b.when(thread["fault"].ne(0)):
        _report(b, thread, job)
    b.ret()


def _grow_arena(b: Builder, thread: abi.Record, size: V) -> None:
    with b.when(thread["arena_bytes"] < size):
        free_arena(b, thread)
        failed = ~allocate_aligned(thread.address("arena"), ALIGNMENT, size)
        thread["arena_bytes"] = failed.select(0, size)
        with b.when(failed):
            thread["fault"], thread["a"], thread["arena"] = abi.OUT_OF_MEMORY, size, 0


def free_arena(b: Builder, thread: abi.Record) -> None:
    free_aligned(thread["arena"])
    thread["arena"], thread["arena_bytes"] = 0, 0


def _report(b: Builder, thread: abi.Record, job: abi.Record) -> None:
    block = thread["block"]
    job.update("limit", "min", block)
    with b.forever() as locked:
        b.jump_if(job.update("lock", "xchg", 1).eq(0), locked)
    with b.when(job["fault"].eq(0) | (block < job["fault_block"])):
        free_fault(b, job)
        for name in ("fault", "serial", "a", "b", "c"):
            job[name] = thread[name]
        job["fault_block"] = block
        with b.when(thread["fault"].eq(abi.ASSERTION)):  # the flags are in an arena that moves on
            copy = b.call("malloc", "i64", [thread["b"]])
            job["a"], job["b"] = copy, copy.eq(0).select(0, thread["b"])
            pointers = [address.cast("inttoptr", "ptr") for address in (copy, thread["a"])]
            b.call("memcpy", "ptr", [*pointers, job["b"]])
    job.update("lock", "xchg", 0)


def free_fault(b: Builder, job: abi.Record) -> None:
    with b.when(job["fault"].eq(abi.ASSERTION)):
        b.call("free", "void", [job["a"].cast("inttoptr", "ptr")])


@contextlib.contextmanager
def _default_floating_point(b: Builder) -> Iterator[None]:
    """Round to nearest and keep subnormals, whatever the caller has set; then put that back."""
    if b.machine.is_x86:
        saved, wanted = b.stack("i32", "mxcsr"), b.stack("i32", "mxcsr")
        wanted.store(b.i32(_DEFAULT_MXCSR))
        b.call("llvm.x86.sse.stmxcsr", "void", [saved])
        b.call("llvm.x86.sse.ldmxcsr", "void", [wanted])
        yield
        b.call("llvm.x86.sse.ldmxcsr", "void", [saved])
    else:
        registers = {
            name: b.call(f"llvm.aarch64.get.{name}", "i64", []) for name in ("fpcr", "fpsr")
        }
        b.call("llvm.aarch64.set.fpcr", "void", [b.i64(0)])
        yield
        for name, value in registers.items():
            b.call(f"llvm.aarch64.set.{name}", "void", [value])


def is_too_big(grid: list[V]) -> V:
    """Also true of a negative size."""
    blocks = (grid[0] * grid[1]).resize("i128") * grid[2].resize("i128")
    longest = grid[0] | grid[1] | grid[2]
    return longest.compare("ugt", limits.GRID_AXIS) | (blocks > limits.GRID_BLOCKS)


def is_null(pointer: V) -> V:
    return pointer.cast("ptrtoint", "i64").eq(0)


def pause(b: Builder) -> None:
    """Tell the core that this is a spin loop."""
    if b.machine.is_x86:
        b.call("llvm.x86.sse2.pause", "void", [])
    else:
        b.call("llvm.aarch64.hint", "void", [b.i32(1)])
