"""Lowers one entry to a function that runs a range of blocks."""

from __future__ import annotations

from tilejit import limits
from tilejit.errors import UnsupportedError
from tilejit.ir import types as t
from tilejit.ir.nodes import Function
from tilejit.lowering import abi
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.codegen import printing, pure
from tilejit.lowering.codegen.control import flow
from tilejit.lowering.codegen.core.bounds import Spans
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.gemm import mma
from tilejit.lowering.codegen.memory import access, atomics
from tilejit.lowering.codegen.memory.privatize import private_additions
from tilejit.lowering.codegen.memory.views import stored_extents
from tilejit.lowering.codegen.reduce import reduce, scan
from tilejit.lowering.llvmir.builder import Unit, safe_name
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import register_kind
from tilejit.lowering.remarks import Remarks
from tilejit.lowering.schedule.cost import is_memory_bound
from tilejit.lowering.schedule.schedule import Schedule

# Importing these registers their rules.
_RULE_MODULES = access, atomics, flow, mma, printing, pure, reduce, scan


def emit_kernel(
    unit: Unit, kernel: Analyzed, schedule: Schedule, remarks: Remarks, name: str
) -> abi.Needs:
    function, parameters = kernel.function, {"thread": "ptr", "first": "i64", "last": "i64"}
    b = unit.function(name, "void", parameters, internal=name != abi.ENTRY)
    b.align_stack()
    b.hoists = remarks.takes("hoist-invariants", None)
    b.comment(f"entry @{function.name}")
    if log2_factors := function.attrs.get("log2_factors"):
        b.comment(f"blocks are {[2.0**n for n in log2_factors]} times as wide as written")
    b.hint = "launch"
    ctx = Context(b, kernel, schedule, remarks)
    unit.is_mostly_products |= any(gemm.in_k_loop for gemm in schedule.gemms.values())
    _load_parameters(ctx, function)
    ctx.spans = Spans(kernel, ctx.thread, ctx.job, schedule.checked)
    grid = [ctx.job[axis] for axis in ("gx", "gy", "gz")]
    ctx.grid = [size.resize("i32") for size in grid]
    for op in ctx.hoisted:
        if op not in ctx.done:
            ctx.lower_op(op)
    ctx.spans.find_overlaps(ctx.arena, ctx.values)
    ctx.stored_extents = stored_extents(ctx)
    with private_additions(ctx):
        _block_loop(ctx, function, grid)
    b.ret()
    ctx.prefetcher.emit(remarks)
    b.is_outlined = len(b.lines) > b.machine.tuning.longest_function and ctx.takes("outline")
    unit.is_memory_bound &= is_memory_bound(kernel, schedule.gemms, ctx.highest_cost)
    arena = V(b, "ptr", 1, "%arena")
    field = f"getelementptr i8, ptr %thread, i64 {abi.THREAD.fields['arena'][0]}"
    b.prologue += [f"  %arena.field = {field}", "  %arena = load ptr, ptr %arena.field"]
    size = ctx.arena.place(arena, ctx.spans.alloca_bytes)
    if size > limits.SCRATCH_BYTES:
        needed, limit = f"{size >> 20:,} MiB", f"{limits.SCRATCH_BYTES >> 20:,} MiB"
        message = f"each thread needs {needed} of scratch memory, past the limit of {limit}"
        raise UnsupportedError(message, function.location, ["use smaller tiles"])
    return abi.Needs(
        size,
        min(ctx.work, 1 << 40),
        bool(kernel.spin_loops),
        ctx.uses_pack_cache,
        ctx.spans.alloca_bytes > 0,
    )


def _load_parameters(ctx: Context, function: Function) -> None:
    b, words = ctx.b, ctx.job["values"]
    for number, arg in enumerate(function.body.args):
        if isinstance(arg.type, t.TileType):
            b.hint, kind = safe_name(arg.name), register_kind(arg.element)
            word = (
                b.i64(1)
                if number in ctx.schedule.unit_strides
                else words.offset(number, "i64").load("i64")
            )
            bits = "i1" if kind == "i1" else f"i{8 * arg.element.bytes}"
            ctx.set_scalar(arg, word.resize(bits).bitcast(kind))
    b.hint = "launch"


def _rescaled(ctx: Context, grid: list[V], first: V, last: V) -> tuple[list[V], V, V]:
    """The grid of resized blocks, and the part of it that stands for a chunk of the job.

    The job counts the parts of a block that is cut, so that threads can share them.
    """
    log2_factors = ctx.kernel.function.attrs["log2_factors"]
    pairs = zip(grid, log2_factors, strict=True)
    grid = [size + ((1 << n) - 1) >> n if n > 0 else size << -n for size, n in pairs]
    total = grid[0] * grid[1] * grid[2]
    ratio = ctx.job["total"].op("udiv", total)
    ends = ((end + ratio - 1).op("udiv", ratio) for end in (first, last))
    first, last = (end.intrinsic("smin", total) for end in ends)
    return grid, first, last


def _block_loop(ctx: Context, function: Function, grid: list[V]) -> None:
    b, (_, first, last) = ctx.b, ctx.b.args
    b.hint = "block"
    if "log2_factors" in function.attrs:
        grid, first, last = _rescaled(ctx, grid, first, last)
    ctx.blocks = grid
    order = sorted(range(3), key=lambda axis: axis != function.attrs.get("first_axis", 0))
    grid = [grid[axis] for axis in order]
    row = first.op("udiv", grid[0])
    starts = first.op("urem", grid[0]), row.op("urem", grid[1]), row.op("udiv", grid[1])
    position = [
        b.variable(start, f"block.{'xyz'[axis]}") for start, axis in zip(starts, order, strict=True)
    ]
    with b.loop(last, first) as number:
        ctx.thread["block"] = number
        coordinates = [variable.get() for variable in position]
        ctx.block_id = [coordinates[order.index(axis)].resize("i32") for axis in range(3)]
        with b.scope():
            ctx.lower(function.body)
        b.start(ctx.next_block)
        b.hint = "block"
        carry = b.const("i1", 1)
        for variable, coordinate, size in zip(position, coordinates, grid, strict=True):
            moved = coordinate + carry.resize("i64")
            carry = moved.eq(size)
            variable.set(carry.select(0, moved))
        ctx.poll(ctx.work)
