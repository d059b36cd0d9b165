"""Rules for `print_tko` and `assert`."""

from __future__ import annotations

import math

from tilejit import limits
from tilejit.ir import types as t
from tilejit.ir.literals.formats import Directive, split_format
from tilejit.ir.nodes import Op, Value
from tilejit.ir.shapes import log2
from tilejit.lowering import abi
from tilejit.lowering.codegen.core.context import Context, lowers
from tilejit.lowering.codegen.core.loops import in_dense_buffer, loop_nest, with_lanes
from tilejit.lowering.codegen.tiles.index import bits_of_value
from tilejit.lowering.llvmir.stdio import snprintf
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.convert import widen

_LONGEST_NUMBER = 2 * limits.PRINT_WIDTH + 512
_PRINT_WORK = 400


def _write(ctx: Context, text: V, length: V) -> None:
    ctx.b.call(ctx.thread["write"], "void", [ctx.thread.pointer, text, length])


def _write_text(ctx: Context, text: str, length: V | None = None) -> None:
    data = text.encode()
    _write(ctx, ctx.b.data(data), ctx.b.i64(len(data)) if length is None else length)


def _write_number(ctx: Context, value: V, element: t.Element, directive: Directive) -> None:
    b, directive = ctx.b, directive.for_element(element)
    if element.is_float:
        value = widen(value, element).cast("fpext", "double")
        value = value.ne(value).select(math.nan, value)  # a GPU prints no "-nan"
    else:
        if element is t.I4 and directive.conversion in "di":
            value = (value << 4).op("ashr", 4)
        signed = directive.conversion in "di" and element is not t.I1
        value = value.resize("i32" if directive.conversion == "c" else "i64", signed)
    text = ctx.arena.allocate(_LONGEST_NUMBER).pointer
    # The format is rebuilt from checked parts, so it holds none of the user's text.
    length = snprintf(b, text, _LONGEST_NUMBER, directive.c_format(), value).resize(
        "i64", signed=True
    )
    _write(ctx, text, length.intrinsic("smax", 0))


def _write_tile(ctx: Context, value: Value, directive: Directive) -> None:
    b, tile, rank = ctx.b, ctx.tile(value), len(value.shape)
    row_sizes = [math.prod(value.shape[axis:]) for axis in range(rank)]
    breaks_rows = directive.for_element(tile.element).breaks_rows(value.shape)

    def rows_starting_at(position: V) -> V:
        return sum(((position & size - 1).eq(0).resize("i64") for size in row_sizes), b.i64(0))

    with b.loop(value.tile.size) as position:
        if rank:
            opened, is_later = rows_starting_at(position), position.ne(0).resize("i64")
            breaks = opened.ne(0).resize("i64") * is_later * int(breaks_rows)
            _write_text(ctx, ", ", is_later * 2 - breaks)
            _write_text(ctx, "\n" + " " * rank, breaks * (b.i64(rank + 1) - opened))
            _write_text(ctx, "[" * rank, opened)
        _write_number(ctx, tile.at(bits_of_value(position, tile.bits), 1), tile.element, directive)
        if rank:
            _write_text(ctx, "]" * rank, rows_starting_at(position + 1))
            ctx.poll(_PRINT_WORK)
    ctx.work += _PRINT_WORK


@lowers("print_tko")
def _print(ctx: Context, op: Op) -> None:
    b, args = ctx.b, iter(op.operands["args"])
    if ctx.kernel.spin_loops:  # then its blocks may run at once
        with b.forever() as locked:
            owner = ctx.job.address("printer").exchange_if(b.i64(0), ctx.thread["index"] + 1)
            b.jump_if(owner.eq(0), locked)
            ctx.poll(_PRINT_WORK)
    for piece in split_format(op.attrs["str"]):
        if isinstance(piece, str):
            _write_text(ctx, piece)
        else:
            _write_tile(ctx, next(args), piece)
    if ctx.kernel.spin_loops:
        ctx.job.update("printer", "xchg", 0)


@lowers("assert")
def _assert(ctx: Context, op: Op) -> None:
    b, tile = ctx.b, ctx.tile(op["condition"])
    across = min(tile.bits, log2(b.machine.lanes))
    holds = b.variable(b.const("i1", 1, 1 << across))
    with loop_nest(
        ctx, with_lanes(tile.bits, range(across)), range(across, tile.bits), [tile]
    ) as index:
        holds.set(holds.get() & tile.at(index, 1 << across))
    with b.when((~holds.get()).any(), rarely=True):
        flags = in_dense_buffer(ctx, tile).touch().cast("ptrtoint", "i64")
        ctx.fail(op, abi.ASSERTION, flags, 1 << tile.bits)
