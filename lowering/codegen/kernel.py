"""Lowers one entry to a function that runs a range of blocks."""

from __future__ import annotations

from tilejit import limits
from tilejit.errors import UnsupportedError
from tilejit.ir import types as t
from tilejit.ir.effects import Effects
from tilejit.ir.nodes import Function, Module
from tilejit.lowering import abi
from tilejit.lowering.analysis.uses import Plan
from tilejit.lowering.codegen import printing as output
from tilejit.lowering.codegen import pure as values
from tilejit.lowering.codegen.control import flow as control
from tilejit.lowering.codegen.core.context import Context, Options
from tilejit.lowering.codegen.gemm import mma as matmul
from tilejit.lowering.codegen.gemm.k_loop import depth_for
from tilejit.lowering.codegen.memory import access as memory
from tilejit.lowering.codegen.memory import atomics
from tilejit.lowering.codegen.memory.backlogs import open_backlogs
from tilejit.lowering.codegen.memory.bounds import Spans
from tilejit.lowering.codegen.memory.privatize import open_tallies
from tilejit.lowering.codegen.memory.views import stored_extents
from tilejit.lowering.codegen.reduce import reduce as reductions
from tilejit.lowering.codegen.reduce import scan as scans
from tilejit.lowering.llvmir.builder import Unit, safe_name
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import register_kind
from tilejit.lowering.passes.resize_blocks import widened
from tilejit.lowering.passes.unroll_k import deepened, product_loops
from tilejit.lowering.schedule.cost import is_memory_bound

# Importing these registers their rules.
_RULE_MODULES = atomics, control, matmul, memory, output, reductions, scans, values


def lower_kernel(
    unit: Unit,
    module: Module,
    function: Function,
    effects: Effects,
    options: Options,
    name: str = abi.ENTRY,
    internal: bool = False,
) -> abi.Needs:
    if (resized := _resized(function, options, unit)) is not function:
        function, effects = resized, Effects(resized)
    b = unit.function(name, "void", {"thread": "ptr", "first": "i64", "last": "i64"}, internal)
    b.align_stack()
    b.comment(f"entry @{function.name}")
    if any(options.log2_factors):
        b.comment(f"blocks are {[2.0**n for n in options.log2_factors]} times as wide as written")
    b.hint = "launch"
    ctx = Context(b, module, effects, Plan(function), options)
    unit.is_mostly_products |= any(ctx.plan.long_products.values())
    _load_parameters(ctx, function)
    ctx.spans = Spans(ctx)
    grid = [ctx.job[axis] for axis in ("gx", "gy", "gz")]
    ctx.grid = [size.resize("i32") for size in grid]
    for op in ctx.plan.hoisted:
        ctx.lower_op(op)
    ctx.spans.find_overlaps()
    ctx.stored_extents = stored_extents(ctx)
    ctx.histograms, ctx.batches = open_tallies(ctx), open_backlogs(ctx)
    _block_loop(ctx, function, grid)
    for histogram in ctx.histograms.values():
        histogram.close()
    for batch in ctx.batches.values():
        batch.close()
    b.ret()
    ctx.prefetcher.emit()
    b.outline_if_long()
    unit.is_memory_bound &= is_memory_bound(ctx)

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
        ctx.plan.spins,
        ctx.uses_pack_cache,
        ctx.spans.alloca_bytes > 0,
    )


def _resized(function: Function, options: Options, unit: Unit) -> Function:
    if any(options.log2_factors):
        unit.optimizations |= {
            "merge-blocks" if n > 0 else "split-blocks" for n in options.log2_factors if n
        }
        function = widened(function, options.log2_factors)
    loops = {}
    for loop, steps in (product_loops(Plan(function)) if options.depth else {}).items():
        depth = min(depth_for(unit.machine, options, op) for op in steps.products)
        if depth and (times := steps.most_doublings(depth)):
            loops[loop] = steps, times
            unit.optimizations.add("unroll-k")
    return deepened(function, loops) if loops else function


def _load_parameters(ctx: Context, function: Function) -> None:
    b, words = ctx.b, ctx.job["values"]
    for number, arg in enumerate(function.body.args):
        if isinstance(arg.type, t.TileType):
            b.hint, kind = safe_name(arg.name), register_kind(arg.element)
            word = (
                b.i64(1) if number in ctx.options.ones else words.offset(number, "i64").load("i64")
            )
            bits = "i1" if kind == "i1" else f"i{8 * arg.element.bytes}"
            ctx.set_scalar(arg, word.resize(bits).bitcast(kind))
    b.hint = "launch"


def _rescaled(ctx: Context, grid: list[V], first: V, last: V) -> tuple[list[V], V, V]:
    """The grid of resized blocks, and the part of it that stands for a chunk of the job.

    The job counts the parts of a block that is cut, so that threads can share them.
    """
    log2_factors = ctx.options.log2_factors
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
    if any(ctx.options.log2_factors):
        grid, first, last = _rescaled(ctx, grid, first, last)
    ctx.blocks = grid
    b.note("reorder-grid", ctx.options.first_axis)
    order = sorted(range(3), key=lambda axis: axis != ctx.options.first_axis)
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
