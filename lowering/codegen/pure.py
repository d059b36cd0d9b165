"""Rules for the ops that make, combine and rearrange tiles without touching memory."""

from __future__ import annotations

import functools

from tilejit.ir import types as t
from tilejit.ir.nodes import Op
from tilejit.ir.shapes import axis_bits, log2
from tilejit.ir.table import OPS
from tilejit.lowering import abi
from tilejit.lowering.analysis.remainders import floored_remainder_ops
from tilejit.lowering.codegen.core.context import Context, lowers
from tilejit.lowering.codegen.core.loops import (
    define,
    in_dense_buffer,
    loop_nest,
    materialize,
    row_major,
    with_lanes,
    write,
)
from tilejit.lowering.codegen.tiles.index import LANE, ZERO, Bit, Index, bits_of_value, placed
from tilejit.lowering.codegen.tiles.lazy import Iota, Map, Tile, Uniform, remap, unextended
from tilejit.lowering.codegen.tiles.masks import skipped_inside
from tilejit.lowering.codegen.tiles.stored import Stored, dense_strides
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics import elementwise
from tilejit.lowering.numerics.elements import from_bits
from tilejit.lowering.numerics.floats import safe_inverse
from tilejit.lowering.numerics.integers import floored_remainder, prepare_divisor
from tilejit.lowering.schedule.cost import vector_bits

_CASTS = ("ftof", "bitcast", "exti", "trunci")


@lowers(*(name for name, spec in OPS.items() if spec.role == "elementwise"))
def _elementwise(ctx: Context, op: Op) -> None:
    operands = [ctx.tile(value) for value in op.inputs]
    if op.name not in _CASTS and op.result not in ctx.uses.addresses:
        operands = list(map(functools.cache(lambda tile: row_major(ctx, tile)), operands))

    if op.name == "cmpi" and len(narrow := [*filter(None, map(unextended, operands))]) == 2:
        operands = narrow  # cuTile compares its indices in 64 bits
    if op.name in ("divi", "remi") and isinstance(operands[1], Uniform) and operands[0].depends:
        prepare_divisor(operands[1].value, op.attrs["signedness"] == "signed")
    if op.name == "divf" and op.result.element is t.F32 and isinstance(operands[1], Uniform):
        safe_inverse(operands[1].value)  # the loop will reuse it; LLVM would not move it out

    def function(*values: V) -> V:
        return elementwise.apply(op, list(values))

    if (
        op.name == "remi"
        and op.result.tile.size > 1  # a prefetch works scalars out again, op by op
        and (ops := floored_remainder_ops(ctx.uses, op))
        and ctx.takes("floored-remainder")
    ):
        ctx.done.update(ops)
        fused = Map(
            floored_remainder, op.result.element, operands, elementwise.cost(op), op.name, op.attrs
        )
        define(ctx, ops[-1].result, fused)
        return
    tile = Map(function, op.result.element, operands, elementwise.cost(op), op.name, op.attrs)
    if op.name == "select" and not ctx.is_lazy and (bounded := skipped_inside(tile)):
        tile = bounded if ctx.takes("skip-select") else tile
    define(ctx, op.result, tile)


@lowers("constant")
def _constant(ctx: Context, op: Op) -> None:
    element, bits = op.attrs["value"]
    if len(bits) == 1:
        ctx.set_scalar(op.result, from_bits(ctx.b, bits[0], element))
    else:
        data = ctx.b.data(b"".join(value.to_bytes(element.bytes, "little") for value in bits))
        ctx.values[op.result] = Stored(data, element, dense_strides(element, log2(len(bits))), ())


@lowers("iota")
def _iota(ctx: Context, op: Op) -> None:
    define(ctx, op.result, Iota(ctx.b, op.result.element, log2(op.result.tile.size)))


@lowers("get_tile_block_id", "get_num_tile_blocks")
def _grid(ctx: Context, op: Op) -> None:
    source = ctx.block_id if op.name == "get_tile_block_id" else ctx.grid
    for result, value in zip(op.results, source, strict=True):
        ctx.set_scalar(result, value)


@lowers("make_token", "join_tokens", "gdc_wait_tko", "gdc_launch_dependents_tko")
def _token(ctx: Context, op: Op) -> None:
    """Program order satisfies every token, and launches never overlap."""


@lowers("assume", "reshape")
def _unchanged(ctx: Context, op: Op) -> None:
    source = ctx.values.get(op.inputs[0])
    if isinstance(source, Tile):
        define(ctx, op.result, source)
    else:
        ctx.values[op.result] = source


@lowers("broadcast")
def _broadcast(ctx: Context, op: Op) -> None:
    axes = zip(axis_bits(op.result.shape), op["source"].shape, strict=True)
    picks = [n for bits, size in reversed(list(axes)) if size > 1 for n in bits]
    define(ctx, op.result, remap(ctx.tile(op["source"]), log2(op.result.tile.size), picks))


@lowers("permute")
def _permute(ctx: Context, op: Op) -> None:
    """Move no data: result axis i is source axis permutation[i]."""
    by_source_axis = dict(zip(op.attrs["permutation"], axis_bits(op.result.shape), strict=True))
    picks = [n for axis in sorted(by_source_axis, reverse=True) for n in by_source_axis[axis]]
    define(ctx, op.result, remap(ctx.tile(op["source"]), len(picks), picks))


def _piece(ctx: Context, op: Op, part: tuple[int, ...], whole: tuple[int, ...]) -> list[int | Bit]:
    """Each bit of the whole tile: one of the piece's, or one of the piece's number."""
    picks: list[int | Bit] = []
    for axis, bits in enumerate(axis_bits(part)):
        count = whole[axis] // part[axis]
        index = ctx.integer(op.operands["indices"][axis])
        if ctx.schedule.checked:
            outside = (index < 0) | (index >= count)
            ctx.fail_if(outside, op, abi.BAD_PIECE, axis, index)
        picks[:0] = [*bits, *bits_of_value(index & count - 1, log2(count))]
    return picks


def _part_of(whole: Stored, picks: list[int | Bit]) -> Stored:
    start: Index = tuple(ZERO if isinstance(pick, int) else pick for pick in picks)
    strides = [s for s, pick in zip(whole.strides, picks, strict=True) if isinstance(pick, int)]
    return Stored(whole.address(start), whole.element, strides, whole.buffers)


@lowers("extract")
def _extract(ctx: Context, op: Op) -> None:
    picks = _piece(ctx, op, op.result.shape, op["source"].shape)
    define(ctx, op.result, remap(ctx.tile(op["source"]), log2(op.result.tile.size), picks))


@lowers("insert")
def _insert(ctx: Context, op: Op) -> None:
    picks = _piece(ctx, op, op["source"].shape, op.result.shape)
    result = materialize(ctx, ctx.tile(op["destination"]), ctx.home(op.result))
    write(ctx, ctx.tile(op["source"]), _part_of(result, picks))
    define(ctx, op.result, result)


@lowers("cat")
def _cat(ctx: Context, op: Op) -> None:
    lhs, rhs, bits = ctx.tile(op["lhs"]), ctx.tile(op["rhs"]), log2(op.result.tile.size)
    side = axis_bits(op.result.shape)[op.attrs["dim"]][-1]
    others = [n for n in range(bits) if n != side]
    halves, result = (
        [remap(row_major(ctx, half), bits, others) for half in (lhs, rhs)],
        ctx.home(op.result),
    )
    across = min(
        len(others),
        max(log2(ctx.b.machine.lanes), vector_bits(ctx.b.machine, halves[0], len(others)) - 1),
    )
    start, rest = with_lanes(bits, others[:across]), others[across:]
    # One loop for both, which in a butterfly share their loads.
    with loop_nest(ctx, start, rest, [*halves, result]) as index:
        ctx.prefetcher.offer(index, rest, lhs.cost + rhs.cost << across)
        both = ctx.b.concatenate([half.vector(index, 1 << across) for half in halves])
        result.put(placed(index, [side], [Bit(LANE, across)]), both)
    define(ctx, op.result, result)


@lowers("pack", "unpack")
def _repack(ctx: Context, op: Op) -> None:
    source, element, bits = ctx.tile(op["source"]), op.result.element, log2(op.result.tile.size)
    narrow = min(source.element.bits, element.bits)
    spare = log2(8 // min(narrow, 8))  # the bits that number the parts of a byte
    result: Tile
    if not spare:
        dense = in_dense_buffer(ctx, source)
        result = Stored(dense.touch(), element, dense_strides(element, bits), dense.buffers)
    elif op.name == "pack":
        dense = in_dense_buffer(ctx, source)
        parts = [
            remap(dense, bits, [*bits_of_value(n, spare), *range(bits)]) for n in range(1 << spare)
        ]

        def join(*values: V) -> V:
            shifted = (value.resize("i8") << n * narrow for n, value in enumerate(values))
            return functools.reduce(V.__or__, shifted)

        result = Map(join, element, parts, len(parts))
    else:

        def split(byte: V, part: V) -> V:
            value = byte >> part * narrow & (1 << narrow) - 1
            return value.resize("i1") if element is t.I1 else value

        part = remap(Iota(ctx.b, t.I8, spare), bits, range(spare))
        result = Map(split, element, [remap(source, bits, range(spare, bits)), part], 4)
    define(ctx, op.result, result)
