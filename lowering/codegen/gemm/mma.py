"""Rules for `mmaf`, `mmai` and `mmaf_scaled`."""

from __future__ import annotations

import functools

from tilejit.ir import types as t
from tilejit.ir.nodes import Op, Value
from tilejit.ir.shapes import log2
from tilejit.lowering.codegen.core.context import Context, lowers
from tilejit.lowering.codegen.core.loops import define, materialize, write
from tilejit.lowering.codegen.gemm.dots import ExactnessGuard, dot_operands
from tilejit.lowering.codegen.gemm.edges import has_edges, needed_depth, needed_sizes
from tilejit.lowering.codegen.gemm.microkernel import multiply, spread
from tilejit.lowering.codegen.gemm.operands import (
    admit,
    is_zero,
    operands_of,
    set_place,
    transposed,
)
from tilejit.lowering.codegen.gemm.shape import PAIR, Call
from tilejit.lowering.codegen.tiles.index import bits_of_value
from tilejit.lowering.codegen.tiles.lazy import Map, Tile, remap
from tilejit.lowering.codegen.tiles.stored import Stored
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.convert import narrow, widen
from tilejit.lowering.numerics.elements import register_kind
from tilejit.lowering.schedule.gemm import Gemm
from tilejit.lowering.target.products import FEW_ROWS

_EXACT_F32_DEPTH = 256  # so many products of two bytes add up exactly in f32


def _as_float(tile: Tile, wide: t.Scalar) -> Tile:
    element = tile.element
    if element is wide:
        return tile
    return Map(
        lambda value: widen(value, element).cast("fpext", register_kind(wide)), wide, [tile], 2
    )


def _multiply_once(
    ctx: Context, op: Op, gemm: Gemm, lhs: Tile, rhs: Tile, out: Stored, fresh: bool
) -> None:
    b, (shape, left, right) = ctx.b, operands_of(ctx, op, lhs, rhs, gemm)
    height = shape.m if gemm.swapped else min(shape.m, op.attrs.get("kept_rows", shape.m))
    is_skinny = shape.m <= FEW_ROWS and right.row_stride is not None and not shape.transposed_b
    if is_skinny and ctx.takes("skinny-gemm"):
        shape = shape.as_skinny().with_all_registers(height)
    buffers = [ctx.arena.allocate(operand.room) for operand in (left, right)]
    pair = PAIR.new(b)
    set_place(pair, "a", left.place(b.const("i1", 1), False, buffers[0].touch()))
    in_place = b.const("i1", shape.skinny or right.is_packed_already)
    set_place(pair, "b", right.place(in_place, False, buffers[1].touch()))
    pair["depth"] = shape.k
    sizes, nothing = (b.i64(height), b.i64(shape.n)), (b.const("ptr", 0),) * 2
    if has_edges(shape) and not gemm.swapped and ctx.takes("edge-tiles"):
        sizes = needed_sizes(ctx, op, shape, left, right, fresh)
        pair["depth"] = depth = needed_depth(shape, pair, right, sizes[0])
        shape = shape._replace(stops_early=depth.known is None)
    pairs, ending = (pair.pointer, b.i64(1)), (out.touch(), b.i64(0))
    call = Call(out.touch(), *pairs, b.const("i1", fresh), *sizes, *nothing, *ending)
    guard = shape.dot and ExactnessGuard(b, shape.dot, None if fresh else out, gemm.is_slow)
    if guard:
        admit(guard, left, right)
    multiply(b, shape, call, guard.take() if guard else None)
    if (sizes[0].known, sizes[1].known) != (shape.m, shape.n):
        spread(b, shape, out.touch(), *sizes)
    for buffer in buffers:
        buffer.touch()
    for operand in (left, right):
        if isinstance(operand.leaf, Stored):
            operand.leaf.touch()


def _product(ctx: Context, op: Op, lhs: Tile, rhs: Tile, initial: Tile | None, out: Stored) -> Tile:
    """`initial + lhs x rhs`, for each matrix of the batch. It may or may not be left in `out`."""
    gemm, fresh = ctx.schedule.gemms[op], initial is None or is_zero(initial)
    if gemm.swapped:
        out = ctx.new_tile(out.element, out.bits)
    if initial is not None and not fresh:
        write(ctx, transposed(initial, op.result.shape[-1]) if gemm.swapped else initial, out)
    batches = op.result.shape[0] if len(op.result.shape) == 3 else 1
    count, before = log2(batches), ctx.work
    with ctx.b.loop(batches) as batch:
        picked = bits_of_value(batch, count)
        left, right = (
            remap(x, x.bits - count, [*range(x.bits - count), *picked]) for x in (lhs, rhs)
        )
        corner = out.touch().offset(batch * (out.element.bytes << out.bits - count))
        matrix = Stored(corner, out.element, out.strides[: out.bits - count], out.buffers)
        _multiply_once(ctx, op, gemm, left, right, matrix, fresh)
        out.touch()
    ctx.work = before + (ctx.work - before) * batches
    return transposed(out, op.result.shape[-2]) if gemm.swapped else out


def _scratch(ctx: Context, element: t.Scalar, like: Value) -> Stored:
    return ctx.new_tile(element, log2(like.tile.size))


@lowers("mmaf")
def _mmaf(ctx: Context, op: Op) -> None:
    element = op.result.element
    wide = t.F64 if element is t.F64 else t.F32
    lhs, rhs, dot = ctx.tile(op["lhs"]), ctx.tile(op["rhs"]), ctx.schedule.gemms[op].dot
    lhs, rhs = dot_operands(dot, lhs, rhs) if dot else (_as_float(lhs, wide), _as_float(rhs, wide))
    if op in ctx.frames:
        ctx.frames[op].add(lhs, rhs)
        return
    out = ctx.home(op.result) if element is wide else _scratch(ctx, wide, op.result)
    result: Tile = _product(ctx, op, lhs, rhs, _as_float(ctx.tile(op["acc"]), wide), out)
    if element is not wide:
        result = Map(lambda value: narrow(value, element), element, [result], 2)
    define(ctx, op.result, result)


@lowers("mmai")
def _mmai(ctx: Context, op: Op) -> None:
    if not (dot := ctx.schedule.gemms[op].dot):
        _mmai_in_floats(ctx, op)
        return
    lhs, rhs = dot_operands(dot, ctx.tile(op["lhs"]), ctx.tile(op["rhs"]))
    if op in ctx.frames:
        ctx.frames[op].add(lhs, rhs)
    else:
        define(
            ctx, op.result, _product(ctx, op, lhs, rhs, ctx.tile(op["acc"]), ctx.home(op.result))
        )


def _mmai_in_floats(ctx: Context, op: Op) -> None:
    """Floats multiply as fast as integers do without VNNI, and these sums are exact in them."""
    wide = t.F32 if op["lhs"].shape[-1] <= _EXACT_F32_DEPTH else t.F64

    def convert(signed: bool, value: V) -> V:
        return value.resize("i32", signed).cast("sitofp", register_kind(wide))

    def accumulate(acc: V, product: V) -> V:
        if wide is t.F32:
            return acc.intrinsic("sadd.sat", product.cast("fptosi", "i32"))
        total = acc.cast("sitofp", "double") + product
        return (
            total.intrinsic("maxnum", -(2.0**31))
            .intrinsic("minnum", 2.0**31 - 1)
            .cast("fptosi", "i32")
        )

    lhs, rhs = (
        Map(
            functools.partial(convert, op.attrs[f"signedness_{n}"] == "signed"),
            wide,
            [ctx.tile(op[n])],
            2,
        )
        for n in ("lhs", "rhs")
    )
    product = _product(ctx, op, lhs, rhs, None, _scratch(ctx, wide, op.result))
    define(ctx, op.result, Map(accumulate, t.I32, [ctx.tile(op["acc"]), product], 6))


@lowers("mmaf_scaled")
def _mmaf_scaled(ctx: Context, op: Op) -> None:
    """In f64, because one scale alone can take an operand past the range of f32."""
    group = log2(op["lhs"].tile.size // op["lhs_scale"].tile.size)
    factors = []
    for name, low in (("lhs", 0), ("rhs", log2(op["rhs"].shape[-1]))):
        tile, scales = ctx.tile(op[name]), _as_float(ctx.tile(op[f"{name}_scale"]), t.F64)
        picks = [n for n in range(tile.bits) if not low <= n < low + group]
        spread = remap(materialize(ctx, scales), tile.bits, picks)
        factors.append(Map(V.__mul__, t.F64, [_as_float(tile, t.F64), spread]))
    initial = _as_float(ctx.tile(op["acc"]), t.F64)
    total = _product(ctx, op, factors[0], factors[1], initial, _scratch(ctx, t.F64, op.result))
    define(ctx, op.result, Map(lambda value: value.cast("fptrunc", "float"), t.F32, [total]))
