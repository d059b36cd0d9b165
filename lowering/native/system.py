"""Every call to the operating system from generated code. Windows calls them as it does C."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V

_CLOCK_MONOTONIC, _APPLE_CLOCK_MONOTONIC = 1, 6
_SC_NPROCESSORS_ONLN, _APPLE_SC_NPROCESSORS_ONLN = 84, 58
_FOREVER, _STACK_IS_RESERVED, _STACK_BYTES = -1, 0x10000, 8 << 20


def _null(b: Builder) -> V:
    return b.const("ptr", 0)


def nanoseconds(b: Builder) -> V:
    """On a clock that never goes back."""
    time = b.stack("[2 x i64]", "time")
    if b.machine.is_windows:
        b.call("QueryPerformanceCounter", "i32", [time])
        b.call("QueryPerformanceFrequency", "i32", [time.offset(8)])
        ticks, rate = time.load("i64"), time.offset(8).load("i64")
        rest = (ticks.op("urem", rate) * 1_000_000_000).op("udiv", rate)
        return ticks.op("udiv", rate) * 1_000_000_000 + rest
    clock = _APPLE_CLOCK_MONOTONIC if b.machine.is_apple else _CLOCK_MONOTONIC
    b.call("clock_gettime", "i32", [b.i32(clock), time])
    return time.load("i64") * 1_000_000_000 + time.offset(8).load("i64")


def start_thread(handle: V, function: str, argument: V) -> V:
    """Whether it started. `handle` points to a word, for `join_threads`.

    Its stack is as large as Linux's, where a Mac would give 512 KiB and Windows 1 MiB.
    """
    b, start = handle.b, [handle.b.address_of(function), argument]
    if b.machine.is_windows:
        args = [_null(b), b.i64(_STACK_BYTES), *start, b.i32(_STACK_IS_RESERVED), _null(b)]
        handle.store(thread := b.call("CreateThread", "i64", args))
        return thread.ne(0)
    if not b.machine.is_apple:
        return b.call("pthread_create", "i32", [handle, _null(b), *start]).eq(0)
    options = b.stack("[8 x i64]", "pthread_attr")
    b.call("pthread_attr_init", "i32", [options])
    b.call("pthread_attr_setstacksize", "i32", [options, b.i64(_STACK_BYTES)])
    status = b.call("pthread_create", "i32", [handle, options, *start])
    b.call("pthread_attr_destroy", "i32", [options])
    return status.eq(0)


def join_threads(handles: V, count: V) -> None:
    b = handles.b
    with b.loop(count) as number:
        handle = handles.offset(number, "i64").load("i64")
        if b.machine.is_windows:
            b.call("WaitForSingleObject", "i32", [handle, b.i32(_FOREVER)])
            b.call("CloseHandle", "i32", [handle])
        else:
            b.call("pthread_join", "i32", [handle, _null(b)])


def _call(b: Builder, posix: str, windows: str, *args: V) -> None:
    b.call(windows if b.machine.is_windows else posix, "i32", args)


@contextlib.contextmanager
def holding(mutex: V) -> Iterator[None]:
    _call(mutex.b, "pthread_mutex_lock", "AcquireSRWLockExclusive", mutex)
    yield
    _call(mutex.b, "pthread_mutex_unlock", "ReleaseSRWLockExclusive", mutex)


def wait_for(condition: V, mutex: V) -> None:
    b = mutex.b
    options = [b.i32(_FOREVER), b.i32(0)] * b.machine.is_windows
    _call(b, "pthread_cond_wait", "SleepConditionVariableSRW", condition, mutex, *options)


def wake_all(condition: V) -> None:
    _call(condition.b, "pthread_cond_broadcast", "WakeAllConditionVariable", condition)


def yield_cpu(b: Builder) -> None:
    _call(b, "sched_yield", "SwitchToThread")


def sleep_briefly(b: Builder) -> None:
    if b.machine.is_windows:  # whose shortest sleep may last 15 ms
        yield_cpu(b)
    else:
        b.call("usleep", "i32", [b.i32(100)])


def allocate_aligned(result: V, alignment: int, size: V) -> V:
    """Whether there was room. The address goes to `result`."""
    b = result.b
    if b.machine.is_windows:
        result.store(address := b.call("_aligned_malloc", "i64", [size, b.i64(alignment)]))
        return address.ne(0)
    return b.call("posix_memalign", "i32", [result, b.i64(alignment), size]).eq(0)


def free_aligned(address: V) -> None:
    b = address.b
    b.call("_aligned_free" if b.machine.is_windows else "free", "void", [address])


def count_cpus(b: Builder) -> V:
    """Those that the process may use; on a Mac, the performance cores."""
    words = b.stack("[16 x i64]", "cpus")
    words.store(b.i64(0))
    if b.machine.is_windows:
        process = b.call("GetCurrentProcess", "ptr", [])
        b.call("GetProcessAffinityMask", "i32", [process, words, words.offset(8)])
        allowed = words.load("i64").intrinsic("ctpop")  # none, if it spans groups of processors
        everyone = b.call("GetActiveProcessorCount", "i32", [b.i32(0xFFFF)]).resize("i64")
        return allowed.eq(0).select(everyone, allowed)
    online = _APPLE_SC_NPROCESSORS_ONLN if b.machine.is_apple else _SC_NPROCESSORS_ONLN
    count = b.variable(b.call("sysconf", "i64", [b.i32(online)]))
    if b.machine.is_apple:
        words.offset(8).store(b.i64(4))
        args = [b.data(b"hw.perflevel0.logicalcpu\0"), words, words.offset(8), _null(b), b.i64(0)]
        with b.when(b.call("sysctlbyname", "i32", args).eq(0)):
            count.set(words.load("i64"))
        return count.get()
    with b.when(b.call("sched_getaffinity", "i32", [b.i32(0), b.i64(128), words]).eq(0)):
        count.set(0)
        with b.loop(16) as word:
            count.set(count.get() + words.offset(word, "i64").load("i64").intrinsic("ctpop"))
    return count.get()
