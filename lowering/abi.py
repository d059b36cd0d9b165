"""The calling convention: the records that a kernel shares with whatever runs it.

A kernel is `void tilejit_blocks(ptr thread, i64 first, i64 last)`. It reaches everything else,
the host's two hooks included, through `thread`, so its code holds no absolute address.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from tilejit import limits

if TYPE_CHECKING:
    from tilejit.lowering.llvmir.builder import Builder
    from tilejit.lowering.llvmir.values import V

ENTRY = "tilejit_blocks"
NO_LIMIT = (1 << 63) - 1
SMALLEST_CHUNK_WORK = 4_000
WORK_TO_SHARE = 60_000  # below this, waking a worker costs more than it saves
WORK_TO_SHARE_AWAKE = 10_000  # and below this, so does calling one that is awake
POLL_WORK = 40_000  # rough cycles between calls of the poll hook

# Why a block failed. The comments say what the fault's `a`, `b` and `c` hold.
OUT_OF_BOUNDS = 1  # the address
MISALIGNED = 2  # the address
BAD_PIECE = 3  # the axis and the index
BAD_STEP = 4  # the step
ASSERTION = 5  # a pointer to one byte for each element, and their number
OUT_OF_MEMORY = 6  # the bytes wanted
BAD_GRID = 7  # only from a compiled library. These numbers are its public error codes.
OUTSIDE_VIEW = 8  # the index, the view's length and the tile's axis. A library says OUT_OF_BOUNDS


class Needs(NamedTuple):
    """What the code that runs a kernel must know about it."""

    arena_bytes: int
    block_work: int  # rough cycles, with each loop counted once
    spins: bool  # a block may wait for another
    uses_pack_cache: bool
    has_allocas: bool  # then each thread needs an empty span, from `scratch_span` on

    def most_threads(self, threads: int) -> int:
        """That may take part in a launch on so many."""
        return threads + limits.THREADS * self.spins

    @property
    def smallest_chunk(self) -> int:
        """Fewer blocks than this are not worth a trip to the shared counter."""
        return SMALLEST_CHUNK_WORK // (self.block_work + 1) + 1


class Layout:
    """A record of 64-bit words. A name that starts with * is a pointer; | starts a cache line."""

    def __init__(self, names: str) -> None:
        self.fields: dict[str, tuple[int, str]] = {}
        self.size = 0
        for name in names.split():
            if name == "|":
                self.size += -self.size % 128
            else:
                self.fields[name.lstrip("*")] = self.size, "ptr" if name[0] == "*" else "i64"
                self.size += 8

    def at(self, pointer: V, position: V | int = 0) -> Record:
        return Record(self, pointer.offset(position * self.size))

    def new(self, b: Builder) -> Record:
        """A record of zeros on the stack."""
        record = Record(self, b.stack(f"[{self.size} x i8], align 128", "record"))
        record.clear()
        return record


class Record:
    def __init__(self, layout: Layout, pointer: V) -> None:
        self.layout, self.pointer = layout, pointer

    def address(self, name: str) -> V:
        return self.pointer.offset(self.layout.fields[name][0])

    def __getitem__(self, name: str) -> V:
        with self.pointer.b.naming(name):
            return self.address(name).load(self.layout.fields[name][1])

    def __setitem__(self, name: str, value: V | int) -> None:
        kind = self.layout.fields[name][1]
        self.address(name).store(
            self.pointer.b.const(kind, value) if isinstance(value, int) else value
        )

    def shared(self, name: str) -> V:
        """Read a field that other threads write."""
        return self.address(name).load("i64", ordering="acquire")

    def update(self, name: str, operation: str, value: V | int) -> V:
        return self.address(name).update(operation, self.pointer.b.i64(value))

    def clear(self) -> None:
        for name in self.layout.fields:
            self[name] = 0


# Memory that the kernel may touch. Spans come in the order of Launch.buffers.
SPAN = Layout("start length writable")

FAULT = "fault serial fault_block a b c"

# One launch, shared by its threads. Blocks from `limit` on must not run, or must stop. In a kernel
# that spins, `printer` is a lock, which holds its owner's index plus one. See also residency.py.
JOB = Layout(f"""
    *entry *values *spans span_count scratch_span gx gy gz total threads arena_bytes smallest_chunk
    largest_chunk spins *packs pack_bytes epoch *host *ranges range_count
    | done | limit reused | packs_used | lock {FAULT}
    | turns *census *array_locks *wait
    | printer done_before extras extra_indices extras_running *extra_handles *write |
""")

# `poll(thread)` is called now and then, and `write(thread, text, length)` prints. `spun` counts
# trips of the loops that may wait.
THREAD = Layout(f"*job *arena arena_bytes index home budget block spun *poll *write {FAULT} |")

# For additions that are deferred: the launches that run in the process, and the threads that make
# plain additions. A job has a lock for each part of an array, and `wait(word)` waits for a 0.
CENSUS = Layout("launches writers")
ARRAY_LOCKS, LOCK_BYTES = 8, 128

# The rest is between the JIT's launcher and Python.
LAUNCH = "tilejit_launch"
PLAN = Layout("""
    *pool *entry *packs pack_bytes value_count span_count scratch_span threads arena_bytes
    smallest_chunk largest_chunk spins blocks_to_share blocks_to_share_awake splits
""")  # each block of the grid is 2^splits of the job's
# A span starts from that parameter's value, or from 0 if `value` is -1. With a `rank`, the array's
# shape and strides follow that value, and `length` is that of one element.
TEMPLATE = Layout("value start length rank writable")
# A THREAD for the caller and one for each worker follow it.
POOL = Layout("""
    mutex | condition | busy epoch workers started last_end | launches writers
    | gate *job sleepers |
""")

# What the launcher tells Python, and with which words.
TICK = 0  # blocks done, and the address and length of printed text
FAULTED = 1  # the address of the grid and the values, then the FAULT
REFUSED = 2  # the grid
