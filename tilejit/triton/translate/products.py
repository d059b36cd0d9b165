"""Rules for `tl.dot` and `tl.dot_scaled`."""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.ir.checks import ACCUMULATORS
from tilejit.ir.transform.builder import Tile
from tilejit.triton.translate.mlir import Node
from tilejit.triton.translate.rules import Translator, translates

_TF32, _E2M1 = 0, 4  # in Triton's enums of precisions and of scaled formats


@translates("tt.dot")
def _dot(b: Translator, node: Node, lhs: Tile, rhs: Tile, acc: Tile) -> Tile:
    """The precisions that imitate f32 by several products get f32 itself."""
    if not lhs.element.is_float:
        return b.one(
            "mmai", acc.type, lhs, rhs, acc, signedness_lhs="signed", signedness_rhs="signed"
        )
    if lhs.element is t.F32 and node.attrs["inputPrecision"] == _TF32:
        lhs, rhs = (each.cast("bitcast", t.TF32) for each in (lhs, rhs))  # tensor cores truncate
    elif lhs.element is not rhs.element:
        lhs, rhs = lhs.to(t.F16), rhs.to(t.F16)
    wide = acc if acc.element in ACCUMULATORS[lhs.element] else acc.to(t.F32)
    return b.one("mmaf", wide.type, lhs, rhs, wide).to(acc.element)


def _from_e2m1(codes: Tile) -> Tile:
    """Its bits, placed in an f16, are 2^14 times too small."""
    wide = codes.to(t.I16, is_signed=False)
    return ((wide & 8) << 12 | (wide & 7) << 9).cast("bitcast", t.F16).to(t.F32) * 2.0**14


def _scaled(matrix: Tile, scales: Tile | None, format: int, packs_k: bool) -> Tile:
    """K is the last axis of both."""
    if format == _E2M1:
        matrix = _from_e2m1((matrix & 15).interleave(matrix >> 4, -1 if packs_k else -2))
    matrix = matrix.to(t.F32)
    if scales is None:
        return matrix
    scales = (scales if scales.element.is_float else scales.cast("bitcast", t.E8M0)).to(t.F32)
    groups = (*scales.shape, matrix.shape[-1] // scales.shape[-1])
    return matrix * scales.reshape((*scales.shape, 1)).broadcast(groups).reshape(matrix.shape)


@translates("tt.dot_scaled")
def _dot_scaled(b: Translator, node: Node, lhs: Tile, rhs: Tile, acc: Tile, *scales: Tile) -> Tile:
    attrs, given, rank = node.attrs, iter(scales), len(lhs.shape)
    ours, theirs = (next(given) if count else None for count in attrs["operandSegmentSizes"][3:])
    swap = *range(rank - 2), rank - 1, rank - 2
    lhs = _scaled(lhs, ours, attrs["a_elem_type"], attrs["lhs_k_pack"])
    rhs = _scaled(rhs.permute(swap), theirs, attrs["b_elem_type"], attrs["rhs_k_pack"]).permute(
        swap
    )
    return b.one("mmaf", t.TileType(acc.shape, t.F32), lhs, rhs, acc.to(t.F32)).to(acc.element)
