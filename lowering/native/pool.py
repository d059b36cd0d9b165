"""The JIT's thread pool and launcher, as LLVM IR. Kernels are compiled apart from this.

`tilejit_launch` is a CPython builtin. Its `self` is the tuple (plan, host): the plan is bytes, a
PLAN and then a TEMPLATE for each span; the host is called, with the GIL, for what only Python can
do. One launch at a time owns the pool. Another that finds it taken runs on its own thread,
unless its blocks wait for one another (residency.py).
"""

from __future__ import annotations

from tilejit.lowering import abi
from tilejit.lowering.llvmir.builder import Builder, Unit
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.native.residency import (
    SPIN_POLL,
    allow_extra_threads,
    define_extra_thread,
    start_extra_threads,
)
from tilejit.lowering.native.system import (
    holding,
    join_threads,
    nanoseconds,
    sleep_briefly,
    start_thread,
    wait_for,
    wake_all,
    yield_cpu,
)
from tilejit.lowering.native.work_stealing import divide_work, unclaimed
from tilejit.lowering.native.worker import (
    WORK,
    define_work,
    free_arena,
    free_fault,
    is_null,
    is_too_big,
    pause,
)

_VACANCIES = (
    0xFFFFFFFF  # the gate's low half: places left. Its high half counts the workers inside.
)
_SPIN_NANOSECONDS = 300_000  # an idle worker spins this long before it sleeps
_TICK_NANOSECONDS = 40_000_000
_KEPT_ARENA_BYTES = 64 << 20
_TEXT_BYTES = 1 << 16

_STATE = abi.Layout(
    "*pool *callback *python_state recruited next_tick failed *text text_length text_size"
)


def define_pool(unit: Unit) -> None:
    define_work(unit)
    define_extra_thread(unit)
    for define in (_worker, _recruit, _tell_host, _caller_poll, _write, _wait, _launch):
        define(unit)


def _thread(pool: abi.Record, number: V | int) -> abi.Record:
    return abi.THREAD.at(pool.pointer.offset(abi.POOL.size), number)


def _trim_arena(b: Builder, thread: abi.Record) -> None:
    with b.when(thread["arena_bytes"] > _KEPT_ARENA_BYTES):
        free_arena(b, thread)


def _worker(unit: Unit) -> None:
    b = unit.function("worker", "ptr", {"pool": "ptr"}, internal=True)
    pool = abi.POOL.at(b.args[0])
    number = pool.update("started", "add", 1) + 1
    thread = _thread(pool, number)
    thread["home"], thread["poll"] = number, b.address_of(SPIN_POLL)
    mutex, condition = pool.address("mutex"), pool.address("condition")
    idle_since = b.variable(nanoseconds(b))
    with b.forever():
        gate = pool.shared("gate")

        def join() -> None:
            with b.when(pool.address("gate").exchange_if(gate, gate + _VACANCIES).eq(gate)):
                thread["job"], thread["index"] = pool["job"], gate & _VACANCIES
                b.call(WORK, "void", [thread.pointer])
                _trim_arena(b, thread)
                pool.update("gate", "sub", _VACANCIES + 1)
                idle_since.set(nanoseconds(b))

        def wait() -> None:
            with b.loop(16):
                pause(b)
            with b.when(nanoseconds(b) - idle_since.get() > _SPIN_NANOSECONDS):
                with holding(mutex):
                    pool.update("sleepers", "add", 1)
                    with b.when((pool.update("gate", "add", 0) & _VACANCIES).eq(0)):
                        wait_for(condition, mutex)
                    pool.update("sleepers", "sub", 1)
                idle_since.set(nanoseconds(b))

        b.either((gate & _VACANCIES).ne(0), join, wait)


def _recruit(unit: Unit) -> None:
    """Open the gate to as many workers as there are blocks for, starting any that are missing."""
    b = unit.function("recruit", "void", {"job": "ptr"}, internal=True)
    job = abi.JOB.at(b.args[0])
    state = _STATE.at(job["host"])
    pool = abi.POOL.at(state["pool"])
    state["recruited"] = 1
    vacancies = (job["threads"] - 1).intrinsic("smin", unclaimed(b, job))
    with b.when(vacancies > 0):
        with b.loop(vacancies, pool["workers"]):
            pool["workers"] += start_thread(b.stack("i64"), "worker", pool.pointer).resize("i64")
        pool["job"] = job.pointer
        pool.update("gate", "add", vacancies)
        with b.when(pool.update("sleepers", "add", 0) > 0), holding(pool.address("mutex")):
            wake_all(pool.address("condition"))
    b.ret()


def _call_host(b: Builder, callback: V, *words: V | int) -> V:
    """Call `host(event, ...)` with the GIL held. True if it raised."""
    args = [callback, b.data(b"L" * len(words) + b"\0"), *map(b.i64, words)]
    result = b.call("PyObject_CallFunction", "ptr", args, fixed=2)
    b.call("Py_DecRef", "void", [result])
    return is_null(result)


def _tell_host(unit: Unit) -> None:
    """Hand over printed text and let signal handlers run. If Python raises, stop the launch."""
    b = unit.function("tell_host", "void", {"job": "ptr"}, internal=True)
    job = abi.JOB.at(b.args[0])
    state = _STATE.at(job["host"])
    printer = job.address("printer").exchange_if(b.i64(0), b.i64(1))
    length = b.variable(b.i64(0))
    with b.when(printer <= 1):  # or another thread is in the middle of a print
        length.set(state["text_length"])
        state["text_length"] = 0
    with b.when(state["failed"].eq(0)):
        b.call("PyEval_RestoreThread", "void", [state["python_state"]])
        text = state["text"].cast("ptrtoint", "i64")
        words = abi.TICK, job.shared("done"), text, length.get()
        state["failed"] = _call_host(b, state["callback"], *words).resize("i64")
        with b.when(state["failed"].eq(0)):
            state["failed"] = b.call("PyErr_CheckSignals", "i32", []).resize("i64")
        state["python_state"] = b.call("PyEval_SaveThread", "ptr", [])
    with b.when(printer.eq(0)):
        job.update("printer", "xchg", 0)
    with b.when(state["failed"].ne(0)):
        job.update("limit", "xchg", -1)
    b.ret()


def _caller_poll(unit: Unit) -> None:
    """A launch stays on the caller's thread until it proves long enough to share."""
    b = unit.function("caller_poll", "void", {"thread": "ptr"}, internal=True)
    job = abi.JOB.at(abi.THREAD.at(b.args[0])["job"])
    state = _STATE.at(job["host"])
    with b.when(state["recruited"].eq(0)):
        b.call("recruit", "void", [job.pointer])
    now = nanoseconds(b)
    with b.when(now > state["next_tick"]):
        with b.when(state["next_tick"].ne(0)):
            b.call("tell_host", "void", [job.pointer])
        state["next_tick"] = nanoseconds(b) + _TICK_NANOSECONDS
    start_extra_threads(b, abi.THREAD.at(b.args[0]))
    b.call(SPIN_POLL, "void", [b.args[0]])
    b.ret()


def _write(unit: Unit) -> None:
    """A kernel that prints runs on the caller's thread alone, or else holds the job's `printer`."""
    b = unit.function("write_text", "void", {"thread": "ptr", "text": "ptr", "length": "i64"}, True)
    thread, (text, length) = abi.THREAD.at(b.args[0]), b.args[1:]
    job = abi.JOB.at(thread["job"])
    state = _STATE.at(job["host"])
    with b.when(thread["index"].eq(0) & (state["text_length"] + length > _TEXT_BYTES)):
        b.call("tell_host", "void", [job.pointer])
    with b.when(state["text_length"] + length > state["text_size"]):
        size = (state["text_length"] * 2 + length).intrinsic("smax", _TEXT_BYTES)
        larger = b.call("realloc", "ptr", [state["text"], size])
        with b.when(is_null(larger)):
            b.ret()
        state["text"], state["text_size"] = larger, size
    b.call("memcpy", "ptr", [state["text"].offset(state["text_length"]), text, length])
    state["text_length"] += length
    b.ret()


def _wait(unit: Unit) -> None:
    """For a word that another thread will soon clear, if it gets a CPU."""
    b = unit.function("wait_for_zero", "void", {"word": "ptr"}, internal=True)
    with b.forever():
        with b.loop(256):
            with b.when(b.args[0].load("i64", ordering="seq_cst").eq(0)):
                b.ret()
            pause(b)
        yield_cpu(b)


def _launch(unit: Unit) -> None:
    b = unit.function(abi.LAUNCH, "ptr", {"self": "ptr", "args": "ptr", "count": "i64"})
    owner, args, count = b.args
    null = b.const("ptr", 0)
    plan_object, callback = (b.call("PyTuple_GetItem", "ptr", [owner, b.i64(n)]) for n in range(2))
    plan = abi.PLAN.at(b.call("PyBytes_AsString", "ptr", [plan_object]))
    job, state, spare = (layout.new(b) for layout in (abi.JOB, _STATE, abi.THREAD))
    with b.when(count.ne(plan["value_count"] + 3)):
        _call_host(b, callback, abi.REFUSED)
        b.ret(null)
    words = b.call("malloc", "ptr", [count * 8 + plan["span_count"] * abi.SPAN.size])
    with b.when(is_null(words)):
        b.ret(b.call("PyErr_NoMemory", "ptr", []))
    overflowed = b.stack("i32", "overflowed")
    for axis in range(3):  # a huge size reads as -1, where a mask could make it a small one
        item = args.offset(axis, "ptr").load("ptr")
        words.offset(axis, "i64").store(
            b.call("PyLong_AsLongLongAndOverflow", "i64", [item, overflowed])
        )
    with b.loop(count, 3) as number:
        item = args.offset(number, "ptr").load("ptr")
        words.offset(number, "i64").store(b.call("PyLong_AsUnsignedLongLongMask", "i64", [item]))
    failed = b.variable(~is_null(b.call("PyErr_Occurred", "ptr", [])))
    grid = [words.offset(axis, "i64").load("i64") for axis in range(3)]
    with b.when(is_too_big(grid) & ~failed.get()):
        failed.set(_call_host(b, callback, abi.REFUSED, *grid))
    with b.when(~failed.get() & (grid[0] * grid[1] * grid[2]).ne(0)):
        _fill_job(b, job, plan, words, grid)
        job["host"], state["callback"], state["pool"] = state.pointer, callback, plan["pool"]
        _run(b, job, plan, state, spare)
        failed.set(state["failed"].ne(0))
        with b.when(job["fault"].ne(0) & ~failed.get()):
            details = [job[name] for name in abi.FAULT.split()]
            failed.set(
                _call_host(b, callback, abi.FAULTED, words.cast("ptrtoint", "i64"), *details)
            )
        free_fault(b, job)
    b.call("free", "void", [words])
    with b.when(failed.get()):
        b.ret(null)
    b.ret(b.call("Py_BuildValue", "ptr", [b.data(b"\0")], fixed=1))


def _fill_job(b: Builder, job: abi.Record, plan: abi.Record, words: V, grid: list[V]) -> None:
    copied = "entry span_count scratch_span threads arena_bytes smallest_chunk largest_chunk spins"
    for name in copied.split():
        job[name] = plan[name]
    job["gx"], job["gy"], job["gz"] = grid
    job["total"], job["limit"] = grid[0] * grid[1] * grid[2] << plan["splits"], abi.NO_LIMIT
    values = words.offset(3, "i64")
    job["values"], job["spans"] = values, values.offset(plan["value_count"], "i64")
    with b.loop(plan["span_count"]) as number:
        template = abi.TEMPLATE.at(plan.pointer.offset(abi.PLAN.size), number)
        span, value = abi.SPAN.at(job["spans"], number), template["value"]
        base = (value < 0).select(0, values.offset(value, "i64").load("i64"))
        span["start"] = base + template["start"]
        elements, rank = b.variable(b.i64(1)), template["rank"]
        with b.loop(rank) as axis:
            size, stride = (
                values.offset(value + 1 + n, "i64").load("i64") for n in (axis, axis + rank)
            )
            elements.set(elements.get() + (size - 1) * stride)
        span["length"], span["writable"] = template["length"] * elements.get(), template["writable"]


def _run(
    b: Builder, job: abi.Record, plan: abi.Record, state: abi.Record, spare: abi.Record
) -> None:
    pool = abi.POOL.at(plan["pool"])
    owns = pool.update("busy", "xchg", 1).eq(0)
    thread = abi.THREAD.at(owns.select(_thread(pool, 0).pointer, spare.pointer))

    job["threads"] = owns.select(job["threads"], 1)
    divide_work(b, job)
    allow_extra_threads(b, job, "write_text")
    with b.when(owns & plan["pack_bytes"].ne(0)):
        epoch = pool["epoch"] + 1
        pool["epoch"], job["epoch"], job["packs"] = epoch, epoch, plan["packs"]
        job["pack_bytes"] = (epoch >> 32).eq(0).select(plan["pack_bytes"], 0)

    thread["job"], thread["index"] = job.pointer, 0
    thread["poll"], thread["write"] = b.address_of("caller_poll"), b.address_of("write_text")
    state["python_state"] = b.call("PyEval_SaveThread", "ptr", [])
    job["census"], job["wait"] = pool.address("launches"), b.address_of("wait_for_zero")
    job["array_locks"] = b.stack(f"[{abi.ARRAY_LOCKS * abi.LOCK_BYTES} x i8], align 128", "locks")
    for number in range(abi.ARRAY_LOCKS):
        job["array_locks"].offset(number * abi.LOCK_BYTES).store(b.i64(0))
    pool.update("launches", "add", 1)
    b.call("wait_for_zero", "void", [pool.address("writers")])
    may_share = owns & (job["total"] > 1) & (job["total"] >= plan["blocks_to_share_awake"])
    with b.when(may_share):
        # In a quick run of launches the workers stay awake, so shorter ones are worth sharing.
        is_soon = nanoseconds(b) - pool["last_end"] < _SPIN_NANOSECONDS
        with b.when(is_soon | (job["total"] >= plan["blocks_to_share"])):
            b.call("recruit", "void", [job.pointer])
    b.call(WORK, "void", [thread.pointer])
    with b.when(owns & state["recruited"].ne(0)):
        pool.update("gate", "and", ~_VACANCIES)
        _wait_until_zero(b, pool.address("gate"), thread)
    with b.when(job["extras"].ne(0)):
        _wait_until_zero(b, job.address("extras_running"), thread)
        join_threads(job["extra_handles"], job["extras"])
        job["printer"] = 0  # one that was stopped may have held it
    pool.update("launches", "sub", 1)
    with b.when(may_share):
        pool["last_end"] = nanoseconds(b)
    with b.when(state["text_length"].ne(0)):
        b.call("tell_host", "void", [job.pointer])
    b.call("free", "void", [state["text"]])
    b.either(owns, lambda: _trim_arena(b, thread), lambda: free_arena(b, thread))
    with b.when(owns):
        pool.address("busy").store(b.i64(0), "release")
    b.call("PyEval_RestoreThread", "void", [state["python_state"]])


def _wait_until_zero(b: Builder, word: V, thread: abi.Record) -> None:
    spins = b.variable(b.i64(0))
    with b.forever() as done:
        b.jump_if(word.load("i64", ordering="acquire").eq(0), done)
        pause(b)
        spins.set(spins.get() + 1)
        with b.when((spins.get() & 1023).eq(0)):
            b.call("caller_poll", "void", [thread.pointer])
            b.either(spins.get() > 1 << 17, lambda: sleep_briefly(b), lambda: yield_cpu(b))
