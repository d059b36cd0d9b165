"""Makes the operands of an `mma` into a pair that the register-blocked kernel can take."""

from __future__ import annotations

from collections.abc import Callable

from tilejit.ir import types as t
from tilejit.ir.nodes import Op
from tilejit.ir.shapes import log2
from tilejit.lowering import abi
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.gemm.dots import ExactnessGuard
from tilejit.lowering.codegen.gemm.packing import Operand, Place
from tilejit.lowering.codegen.gemm.shape import Shape, TransposedB, shape_for
from tilejit.lowering.codegen.tiles.lazy import Map, Remap, Tile, Uniform, remap
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import register_kind
from tilejit.lowering.schedule.gemm import Gemm

_TRANSPOSED_COLUMNS = 16  # at a time, to hide the latency of a multiply-add
_TRANSPOSED_CHAIN = 8  # columns that keep in step: the L1 cache may have no more ways


def is_zero(tile: Tile) -> bool:
    return isinstance(tile, Uniform) and tile.value.is_zero


def shape_of(ctx: Context, op: Op, element: t.Element, gemm: Gemm) -> Shape:
    (m, k), n, dot = op["lhs"].shape[-2:], op["rhs"].shape[-1], gemm.dot
    kind, words = (dot.kind, k // dot.group) if dot else (register_kind(element), k)
    m, n = (n, m) if gemm.swapped else (m, n)
    loop = ctx.uses.loop_of[op]
    parts = loop.attrs.get("steps", 1) if loop else 1
    shape = shape_for(ctx.b.machine, ctx.schedule.prefetch, kind, m, n, words)
    shape = shape._replace(dot=dot, parts=parts, is_shallow=gemm.is_shallow)
    if shape.on_amx:
        return shape._replace(vectors=min(shape.vectors, 2))
    takes_bytes = bool(dot and not dot.is_float)
    shape = shape._replace(has_fast_dots=takes_bytes and not ctx.b.machine.tuning.halves_vectors)
    # Two instructions for each step need a register more, and any longer loop spills.
    return shape._replace(steps=2) if dot and dot.widens else shape


def operands_of(
    ctx: Context, op: Op, lhs: Tile, rhs: Tile, gemm: Gemm
) -> tuple[Shape, Operand, Operand]:
    shape, k, site = shape_of(ctx, op, lhs.element, gemm), op["lhs"].shape[-1], 2 * op.serial
    if gemm.swapped:
        lhs, rhs = transposed(rhs, shape.m), transposed(lhs, k)
    may_stay = (
        gemm.in_k_loop and not shape.has_fast_dots
    )  # slower ones have time to read A in place
    a = Operand(ctx, lhs, k, k, site, shape.dot, must_pack=bool(shape.dot) and not may_stay)
    if rows := gemm.transposed_rows:  # B is taken as it lies, and not yet converted
        source, conversions = _unconverted(rhs)
        b = Operand(ctx, transposed(source, shape.n), k, k, site + 1)
        transposed_b = TransposedB(source.element, conversions, gemm.rounds_as)
        if gemm.in_k_loop and shape.lanes > _TRANSPOSED_CHAIN:
            shape = shape._replace(lanes=_TRANSPOSED_CHAIN)
        chains = max(1, min(shape.n, _TRANSPOSED_COLUMNS) // shape.lanes) if rows <= 2 else 1
        shape = shape._replace(transposed_b=transposed_b, rows=rows, vectors=chains, skinny=True)
        ctx.work += shape.n * k // 2
    else:
        interleaved = k // shape.k
        b = Operand(
            ctx, rhs, shape.n, shape.strip, site + 1, shape.dot, interleaved, bool(shape.dot)
        )
        ctx.work += shape.m * shape.n * shape.k // (2 * shape.lanes)
    return shape._replace(a_in_place=a.row_stride is not None), a, b


def _unconverted(tile: Tile) -> tuple[Tile, tuple[Callable[[V], V], ...]]:
    if isinstance(tile, Remap):
        source, conversions = _unconverted(tile.source)
        return remap(source, tile.bits, tile.picks), conversions
    if isinstance(tile, Map) and len(tile.operands) == 1:
        source, conversions = _unconverted(tile.operands[0])
        return source, (*conversions, tile.function)
    return tile, ()


def transposed(matrix: Tile, columns: int) -> Tile:
    row_bits = matrix.bits - log2(columns)
    return remap(matrix, matrix.bits, [*range(row_bits, matrix.bits), *range(row_bits)])


def admit(guard: ExactnessGuard, left: Operand, right: Operand) -> None:
    guard.admit(left.exponent.get(), right.exponent.get(), 1 << left.column_bits)


def set_place(pair: abi.Record, side: str, place: Place) -> None:
    pair[side], pair[f"{side}_stride"], pair[f"{side}_strip"] = place
