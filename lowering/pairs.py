"""Makes the operands of an `mma` into a pair that the register-blocked kernel can take."""

from __future__ import annotations

from collections.abc import Callable

from tilejit.ir import types as t
from tilejit.ir.nodes import Op
from tilejit.lowering import abi
from tilejit.lowering.builder import V
from tilejit.lowering.context import Context
from tilejit.lowering.dots import Caution, Dot, dot_for
from tilejit.lowering.elements import register_kind
from tilejit.lowering.index import log2
from tilejit.lowering.packing import Operand, Place
from tilejit.lowering.products import Crosswise, Shape, shape_for
from tilejit.lowering.tiles import Map, Remap, Tile, Uniform, remap


def is_zero(tile: Tile) -> bool:
    return isinstance(tile, Uniform) and tile.value.is_zero


def dot_of(ctx: Context, op: Op) -> Dot | None:
    return None if op in ctx.without_dots else dot_for(ctx.b.target, op)


def shape_of(ctx: Context, op: Op, element: t.Element, turned: bool = False) -> Shape:
    (m, k), n, dot = op["lhs"].shape[-2:], op["rhs"].shape[-1], dot_of(ctx, op)
    kind, words = (dot.kind, k // dot.group) if dot else (register_kind(element), k)
    m, n = (n, m) if turned else (m, n)
    loop = ctx.plan.loop_of[op]
    parts = loop.attrs.get("steps", 1) if loop else 1
    shape = shape_for(ctx.b.target, kind, m, n, words)._replace(dot=dot, parts=parts)
    # Two instructions for each step need a register more, and any longer loop spills.
    return shape._replace(steps=2) if dot and dot.widens else shape


def operands_of(
    ctx: Context, op: Op, lhs: Tile, rhs: Tile, turned: bool = False
) -> tuple[Shape, Operand, Operand]:
    shape, k = shape_of(ctx, op, lhs.element, turned), op["lhs"].shape[-1]
    if turned:
        lhs, rhs = transposed(rhs, shape.m), transposed(lhs, k)
    a = Operand(ctx, lhs, k, k, 2 * op.serial, shape.dot)
    b = Operand(ctx, rhs, shape.n, shape.strip, 2 * op.serial + 1, shape.dot, k // shape.k)
    ctx.work += shape.m * shape.n * shape.k // (2 * shape.lanes)
    return shape._replace(a_in_place=a.row_stride is not None), a, b


def crosswise_operands(
    ctx: Context, op: Op, lhs: Tile, rhs: Tile
) -> tuple[Shape, Operand, Operand]:
    """B is taken as it lies, transposed and not yet converted."""
    shape, (source, conversions) = shape_of(ctx, op, lhs.element), _unconverted(rhs)
    a = Operand(ctx, lhs, shape.k, shape.k, 2 * op.serial)
    b = Operand(ctx, transposed(source, shape.n), shape.k, shape.k, 2 * op.serial + 1)
    ctx.work += shape.n * shape.k // 2
    crosswise = Crosswise(source.element, conversions, bool(dot_for(ctx.b.target, op)))
    rows = min(shape.m, ctx.options.few_rows)
    shape = shape._replace(crosswise=crosswise, rows=rows, vectors=1, thin=True)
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


def admit(caution: Caution, pair: abi.Record, left: Operand, right: Operand) -> None:
    caution.admit(pair["a"].offset(left.size), pair["b"].offset(right.size), 1 << left.column_bits)


def set_place(pair: abi.Record, side: str, place: Place) -> None:
    pair[side], pair[f"{side}_stride"], pair[f"{side}_strip"] = place
