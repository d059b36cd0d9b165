"""Finds the edges of a lone product that need no multiplying, as in attention."""

from __future__ import annotations

from tilejit.ir.nodes import Op
from tilejit.lowering.abi import Record
from tilejit.lowering.analysis.axis_classes import axis_classes
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.gemm.packing import Operand
from tilejit.lowering.codegen.gemm.shape import Shape
from tilejit.lowering.codegen.memory.views import length_from
from tilejit.lowering.llvmir.builder import Builder, largest
from tilejit.lowering.llvmir.values import V

_LEAST_WORK = 1 << 14  # multiply-adds
_MOST_STORES = 8  # each product has code for each of them


def has_edges(shape: Shape) -> bool:
    return not shape.skinny and shape.m * shape.n * shape.k >= _LEAST_WORK


def needed_sizes(
    ctx: Context, op: Op, shape: Shape, left: Operand, right: Operand, fresh: bool
) -> tuple[V, V]:
    """The rows and columns to compute. The rest equal the last of them, or are never stored."""
    last = len(op.result.shape) - 1
    rows, columns = _kept_length(ctx, op, last - 1), _kept_length(ctx, op, last)
    if fresh:
        rows = rows.intrinsic("smin", left.extent(of_rows=True) + 1)
        columns = columns.intrinsic("smin", right.extent(of_rows=False) + 1)
    return rows, shape.rounded_columns(columns)


def _kept_length(ctx: Context, product: Op, axis: int) -> V:
    """How many leading elements along an axis of the result can reach memory in this block."""
    result, lengths = product.result, []
    size = ctx.b.i64(result.shape[axis])
    side = ctx.kernel.derived(axis_classes).get((result, axis))
    if not side or len(side.stores) > _MOST_STORES:
        return size
    for op, along in side.stores:
        index = op.operands["index"][along]
        is_outermost = ctx.uses.block_of[index] is ctx.kernel.function.body
        is_known = index.op in ctx.hoisted or (is_outermost and index in ctx.values)
        if not is_known or op["view"].op not in ctx.hoisted:
            return size
        lengths.append(length_from(ctx, op, along))
    return largest([ctx.b.i64(1), *lengths]).intrinsic("smin", size)


def needed_depth(shape: Shape, pair: Record, right: Operand, rows: V) -> V:
    """Where B's rows are padding, A's columns are often zeros too, as masked weights are.

    One of those zero products stays, for the sum's sign.
    """
    b = rows.b
    if shape.dot or shape.k <= shape.lanes or not right.pads_with_zeros:
        return b.i64(shape.k)
    depth = b.variable(b.i64(shape.k), "depth")
    start = right.extent(of_rows=True) + (shape.lanes - 1) & -shape.lanes
    with b.when(start < shape.k, rarely=True):
        depth.set(_are_zeros(b, shape, pair, rows, start).select(start + 1, shape.k))
    return depth.get()


def _are_zeros(b: Builder, shape: Shape, pair: Record, rows: V, start: V) -> V:
    a, stride = pair["a"], pair["a_stride"]
    bits = b.variable(b.const(shape.kind, 0, shape.lanes).as_int(), "bits")
    with b.loop(rows) as row, b.loop(shape.k, start, shape.lanes) as column:
        place = a.offset(row * stride).offset(column, shape.kind)
        bits.set(bits.get() | place.load(shape.kind, shape.lanes).as_int())
    return ~bits.get().ne(0).any()
