"""A module as a library for C: its kernels, and launchers that need only the C library and threads.

Threads last for one launch, so the library can be unloaded and its process can fork.
"""

from __future__ import annotations

from tilejit import limits
from tilejit.errors import UnsupportedError
from tilejit.ir import types as t
from tilejit.ir.module import Module
from tilejit.ir.nodes import Function, Global
from tilejit.ir.shapes import axis_bits
from tilejit.lowering import abi
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.driver import lower
from tilejit.lowering.llvmir.builder import Builder, Unit
from tilejit.lowering.llvmir.stdio import printf
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.native.header import Signature, signature_of
from tilejit.lowering.native.residency import (
    SPIN_POLL,
    allow_extra_threads,
    define_extra_thread,
    start_extra_threads,
)
from tilejit.lowering.native.system import count_cpus, join_threads, start_thread
from tilejit.lowering.native.work_stealing import divide_work, unclaimed
from tilejit.lowering.native.worker import (
    WORK,
    define_work,
    free_arena,
    free_fault,
    is_null,
    is_too_big,
)
from tilejit.lowering.numerics.elements import stored_kind
from tilejit.lowering.specialization import Specialization

_EVERYTHING = 1 << 62  # the length of a span, from address 0, that stands for "not checked"
_TEAM = abi.Layout(f"recruited started {' '.join(f'handle{n}' for n in range(limits.THREADS))}")
_STATIC = abi.Layout("threads busy epoch *packs")
_GRID = dict.fromkeys(("gx", "gy", "gz"), "i32")


def define_library(
    unit: Unit, module: Module, entries: list[Function], disabled: tuple[str, ...]
) -> list[Signature]:
    unit.variable("tilejit.static", bytes(_STATIC.size))
    for number, variable in enumerate(module.globals):
        unit.variable(f"tilejit.global.{number}", _contents(variable), max(variable.alignment, 64))
    define_work(unit)
    for define in (define_extra_thread, _write, _thread_count, _run_thread, _poll, _run_job):
        define(unit)
    signatures: list[Signature] = []
    for function in entries:
        kernel = Analyzed(module, function)
        signature = signature_of(function, kernel.effects)
        if any(signature.name == other.name for other in signatures):
            message = f"two entries would both be called {signature.name}_launch in C"
            raise UnsupportedError(
                message, function.location, ["rename one, or choose with --entry"]
            )
        signatures.append(signature)
        general = Specialization(
            unit.machine, disabled=(*disabled, "defer-atomics")
        )  # it sees no other launch
        needs = lower(unit, kernel, general, f"{signature.name}.blocks").needs
        unit.variable(
            f"{signature.name}_signature", signature.text.encode() + b"\0", 1, public=True
        )
        _packed_launcher(unit, module, function, signature, needs, kernel.effects.prints)
        for checked in (False, True):
            _typed_launcher(unit, signature, checked)
    return signatures


def _contents(variable: Global) -> bytes:
    assert isinstance(variable.type, t.TileType)
    element, bits = variable.value
    bits *= variable.type.size // len(bits)
    if element.bits == 4:
        return bytes(low | high << 4 for low, high in zip(bits[::2], bits[1::2], strict=True))
    return b"".join(value.to_bytes(element.bytes, "little") for value in bits)


def _write(unit: Unit) -> None:
    b = unit.function(
        "tilejit.write", "void", {"thread": "ptr", "text": "ptr", "length": "i64"}, True
    )
    printf(b, "%.*s", b.args[2].resize("i32"), b.args[1])
    b.ret()


def _thread_count(unit: Unit) -> None:
    """TILEJIT_NUM_THREADS, or else the CPUs that the process may use, found once."""
    b = unit.function("tilejit.thread_count", "i64", {}, internal=True)
    static = _STATIC.at(b.address_of("tilejit.static"))
    with b.when(static.shared("threads").eq(0)):
        count = b.variable(count_cpus(b))
        setting = b.call("getenv", "ptr", [b.data(b"TILEJIT_NUM_THREADS\0")])
        with b.when(~is_null(setting)):
            chosen = b.call("atoi", "i32", [setting]).resize("i64", signed=True)
            count.set((chosen > 0).select(chosen, count.get()))
        static.update(
            "threads", "xchg", count.get().intrinsic("smax", 1).intrinsic("smin", limits.THREADS)
        )
    b.ret(static.shared("threads"))


def _run_thread(unit: Unit) -> None:
    b = unit.function("tilejit.run_thread", "ptr", {"job": "ptr"}, internal=True)
    thread, team = abi.THREAD.new(b), _TEAM.at(abi.JOB.at(b.args[0])["host"])
    thread["job"], thread["index"] = b.args[0], team.update("started", "add", 1)
    thread["home"] = thread["index"]
    thread["poll"], thread["write"] = b.address_of("tilejit.poll"), b.address_of("tilejit.write")
    b.call(WORK, "void", [thread.pointer])
    free_arena(b, thread)
    b.ret(b.const("ptr", 0))


def _poll(unit: Unit) -> None:
    """The caller starts the other threads once the launch proves long enough to share."""
    b = unit.function("tilejit.poll", "void", {"thread": "ptr"}, internal=True)
    thread = abi.THREAD.at(b.args[0])
    job = abi.JOB.at(thread["job"])
    team = _TEAM.at(job["host"])
    with b.when(thread["index"].eq(0)), b.when(team["recruited"] < 0):
        team["recruited"] = 0
        with b.loop((job["threads"] - 1).intrinsic("smin", unclaimed(b, job))):
            handle = team.address("handle0").offset(team["recruited"], "i64")
            team["recruited"] += start_thread(handle, "tilejit.run_thread", job.pointer).resize(
                "i64"
            )
    with b.when(thread["index"].eq(0)):
        start_extra_threads(b, thread)
    b.call(SPIN_POLL, "void", [thread.pointer])
    b.ret()


def _run_job(unit: Unit) -> None:
    b = unit.function(
        "tilejit.run_job", "void", {"job": "ptr", "uses_pack_cache": "i1"}, internal=True
    )
    job, static = abi.JOB.at(b.args[0]), _STATIC.at(b.address_of("tilejit.static"))
    team = _TEAM.at(b.stack(f"[{_TEAM.size} x i8], align 8", "team"))
    team["recruited"], team["started"], job["host"] = -1, 0, team.pointer
    divide_work(b, job)
    allow_extra_threads(b, job, "tilejit.write")
    owns_packs = b.variable(b.const("i1", 0))
    with b.when(b.args[1]), b.when(static.update("busy", "xchg", 1).eq(0)):
        owns_packs.set(1)
        with b.when(is_null(static["packs"])):  # kept, since fresh pages are slow to touch
            static["packs"] = b.call(
                "calloc", "ptr", [b.i64(limits.PACK_CACHE_BYTES + 64), b.i64(1)]
            )
        packs, epoch = static["packs"], static["epoch"] + 1
        static["epoch"], job["epoch"] = epoch, epoch
        job["packs"] = packs.offset(-packs.cast("ptrtoint", "i64") & 63)
        job["pack_bytes"] = (is_null(packs) | (epoch >> 32).ne(0)).select(
            b.i64(0), limits.PACK_CACHE_BYTES
        )
    b.call("tilejit.run_thread", "ptr", [job.pointer])
    join_threads(team.address("handle0"), team["recruited"])
    join_threads(job["extra_handles"], job["extras"])
    with b.when(owns_packs.get()):
        static.update("busy", "xchg", 0)
    b.ret()


def _packed_launcher(
    unit: Unit,
    module: Module,
    function: Function,
    signature: Signature,
    needs: abi.Needs,
    prints: bool,
) -> None:
    b = unit.function(
        f"{signature.name}_launch_packed", "i32", {**_GRID, "values": "ptr", "lengths": "ptr"}
    )
    grid, (given, lengths) = [size.resize("i64", signed=True) for size in b.args[:3]], b.args[3:]
    with b.when(is_too_big(grid)):
        b.ret(b.i32(abi.BAD_GRID))
    values = b.stack(f"[{len(function.body.args)} x i64]", "values")
    spans: list[tuple[V, V, bool]] = []
    unchecked = is_null(lengths)
    for number, parameter in enumerate(signature.parameters):
        value = given.offset(number, "i64").load("i64")
        values.offset(parameter.position, "i64").store(value)
        if parameter.access:
            length = unchecked.select(given, lengths.offset(len(spans), "i64")).load("i64")
            size = length.intrinsic("umin", _EVERYTHING >> 4) * parameter.element.bytes
            spans.append(
                (
                    unchecked.select(0, value),
                    unchecked.select(_EVERYTHING, size),
                    parameter.access == "mut",
                )
            )
    for number, variable in enumerate(module.globals):
        address = b.address_of(f"tilejit.global.{number}").cast("ptrtoint", "i64")
        spans.append((address, b.i64(len(_contents(variable))), not variable.constant))
    spans.append((b.i64(0), unchecked.select(b.i64(_EVERYTHING), 0), True))  # for stored pointers

    job, count = abi.JOB.new(b), len(spans) + needs.most_threads(limits.THREADS) * needs.has_allocas
    job["spans"] = table = b.stack(f"[{count * abi.SPAN.size} x i8], align 8", "spans")
    for number, (start, length, writable) in enumerate(spans):
        span = abi.SPAN.at(table, number)
        span["start"], span["length"], span["writable"] = start, length, writable
    with b.loop(count, len(spans)) as empty:
        abi.SPAN.at(table, empty).clear()
    job["entry"], job["values"] = b.address_of(f"{signature.name}.blocks"), values
    job["span_count"], job["scratch_span"] = count, len(spans)
    job["gx"], job["gy"], job["gz"] = grid
    job["total"], job["limit"] = grid[0] * grid[1] * grid[2], abi.NO_LIMIT
    job["threads"] = 1 if prints else b.call("tilejit.thread_count", "i64", [])
    job["arena_bytes"], job["spins"] = needs.arena_bytes, needs.spins
    job["smallest_chunk"], job["largest_chunk"] = needs.smallest_chunk, abi.NO_LIMIT
    b.call("tilejit.run_job", "void", [job.pointer, b.const("i1", needs.uses_pack_cache)])
    _print_assertions(b, function, job, grid)
    free_fault(b, job)
    fault = job["fault"]
    b.ret(fault.eq(abi.OUTSIDE_VIEW).select(abi.OUT_OF_BOUNDS, fault).resize("i32"))


def _print_assertions(b: Builder, function: Function, job: abi.Record, grid: list[V]) -> None:
    """A line for each false element, as under the JIT."""
    for op in (op for op in function.body.walk() if op.name == "assert"):
        with b.when(job["fault"].eq(abi.ASSERTION) & job["serial"].eq(op.serial)):
            number, shape = job["fault_block"], op["condition"].shape
            row = number.op("udiv", grid[0])
            block = [number.op("urem", grid[0]), row.op("urem", grid[1]), row.op("udiv", grid[1])]
            line = f"block (%lld, %lld, %lld), element [{', '.join(['%lld'] * len(shape))}]: %s\n"
            message = b.data((op.attrs["message"] or "assertion failed").encode() + b"\0")
            flags = job["a"].cast("inttoptr", "ptr")
            with b.loop(job["b"]) as position, b.when(flags.offset(position).load("i8").eq(0)):
                index = [position >> bits.start & (1 << len(bits)) - 1 for bits in axis_bits(shape)]
                printf(b, line, *block, *index, message)


def _typed_launcher(unit: Unit, signature: Signature, checked: bool) -> None:
    parameters = dict(_GRID)
    for parameter in signature.parameters:
        kind = "float" if parameter.element is t.TF32 else stored_kind(parameter.element)
        parameters[f"value{parameter.position}"] = "ptr" if parameter.access else kind
        if parameter.access and checked:
            parameters[f"length{parameter.position}"] = "i64"
    b = unit.function(f"{signature.name}_launch{'_checked' * checked}", "i32", parameters)
    args, arrays = dict(zip(parameters, b.args, strict=True)), []
    for prefix in ("value", "length"):
        words = [value for name, value in args.items() if name.startswith(prefix)]
        arrays.append(b.stack(f"[{len(words) + 1} x i64]", prefix))
        for number, word in enumerate(words):
            bits = (
                word.cast("ptrtoint", "i64") if word.kind == "ptr" else word.as_int().resize("i64")
            )
            arrays[-1].offset(number, "i64").store(bits)
    lengths = arrays[1] if checked else b.const("ptr", 0)
    b.ret(b.call(f"{signature.name}_launch_packed", "i32", [*b.args[:3], arrays[0], lengths]))
