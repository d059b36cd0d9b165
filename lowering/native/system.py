"""Every call to the operating system from generated code."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V


def _is_apple(b: Builder) -> bool:
    return "apple" in b.machine.triple


def nanoseconds(b: Builder) -> V:
    """On a clock that never goes back."""
    time = b.stack("[2 x i64]", "time")
    b.call("clock_gettime", "i32", [b.i32(6 if _is_apple(b) else 1), time])
    return time.load("i64") * 1_000_000_000 + time.offset(8).load("i64")


def start_thread(handle: V, function: str, argument: V) -> V:
    """Whether it started. `handle` points to a word, for `join_threads`."""
    b = handle.b
    args = [handle, b.const("ptr", 0), b.address_of(function), argument]
    return b.call("pthread_create", "i32", args).eq(0)


def join_threads(handles: V, count: V) -> None:
    b = handles.b
    with b.loop(count) as number:
        handle = handles.offset(number, "i64").load("i64")
        b.call("pthread_join", "i32", [handle, b.const("ptr", 0)])


@contextlib.contextmanager
def holding(mutex: V) -> Iterator[None]:
    mutex.b.call("pthread_mutex_lock", "i32", [mutex])
    yield
    mutex.b.call("pthread_mutex_unlock", "i32", [mutex])


def wait_for(condition: V, mutex: V) -> None:
    mutex.b.call("pthread_cond_wait", "i32", [condition, mutex])


def wake_all(condition: V) -> None:
    condition.b.call("pthread_cond_broadcast", "i32", [condition])


def yield_cpu(b: Builder) -> None:
    b.call("sched_yield", "i32", [])


def sleep_briefly(b: Builder) -> None:
    b.call("usleep", "i32", [b.i32(100)])


def allocate_aligned(result: V, alignment: int, size: V) -> V:
    """Whether there was room. The address goes to `result`."""
    return result.b.call("posix_memalign", "i32", [result, result.b.i64(alignment), size]).eq(0)


def count_cpus(b: Builder) -> V:
    """Those that the process may use."""
    count = b.variable(b.call("sysconf", "i64", [b.i32(58 if _is_apple(b) else 84)]))  # online
    if not _is_apple(b):
        mask = b.stack("[16 x i64]", "affinity")
        with b.when(b.call("sched_getaffinity", "i32", [b.i32(0), b.i64(128), mask]).eq(0)):
            count.set(0)
            with b.loop(16) as word:
                count.set(count.get() + mask.offset(word, "i64").load("i64").intrinsic("ctpop"))
    return count.get()
