"""Constants. The crate misreads several that look right, such as `constant(false, ..)`."""

from __future__ import annotations

import math

from tilejit.ir import types as t
from tilejit.ir.literals import floats
from tilejit.ir.nodes import Op
from tilejit.rust.translate import syntax
from tilejit.rust.translate.syntax import Code, Missing
from tilejit.rust.translate.writer import Writer, rule

_WORDS = {8: t.I8, 16: t.I16, 32: t.I32, 64: t.I64}
_IEEE = (t.F16, t.BF16, t.F32, t.F64)


def _named(bits: int, element: t.Element) -> str | None:
    if element not in _IEEE:
        return None
    value = floats.decode(bits, element)
    name = {math.inf: "INFINITY", -math.inf: "NEG_INFINITY"}.get(value)
    if element.bits == 16 and (bits == 0 or value == 1):
        name = "ONE" if bits else "ZERO"
    return name and f"{element}::{name}"


def plain_literal(bits: int, element: t.Element) -> Code | None:
    """One that may stand alone, where the crate reads an integer's digits as an i32."""
    text = syntax.literal(bits, element)
    if text is None or not (element.is_float or abs(t.to_signed(bits, element.bits)) < 1 << 31):
        return None
    return Code(text, int(text.startswith("-")))


def filled(writer: Writer, bits: int, type: t.TileType) -> tuple[str, bool]:
    """A tile of one value, and whether the expression has its type by itself."""
    element, shape = type.element, syntax.shape(type.shape)
    if isinstance(element, t.Pointer):
        return f"int_to_ptr(constant({bits}i64, {shape}))", False
    if element is t.I1:
        return f"broadcast_scalar({syntax.literal(bits, element)}, {shape})", True
    if text := syntax.literal(bits, element) or _named(bits, element):
        return f"constant({text}, {shape})", True
    if element in _IEEE and math.isfinite(value := floats.decode(bits, element)):
        wide = t.TileType(type.shape, t.F32)
        text, _ = filled(writer, floats.encode(value, t.F32) or 0, wide)
        return (
            f"ftof({writer.let('filled', syntax.tile_type(wide), text)}, rounding::NearestEven)",
            False,
        )
    if element.bits not in _WORDS:
        if bits:
            raise Missing(f"constants of {element} but zero")
        return f"constant({syntax.element(element)}::ZERO, {shape})", True
    words = t.TileType(type.shape, _WORDS[element.bits])
    return (
        f"bitcast({writer.let('bits', syntax.tile_type(words), filled(writer, bits, words)[0])})",
        False,
    )


@rule("constant")
def _constant(writer: Writer, op: Op) -> None:
    bits, type = op.attrs["value"].bits, op.result.tile
    if len(set(bits)) > 1:
        if type.element.is_float or len(type.shape) > 1 or bits != tuple(range(len(bits))):
            raise Missing("constants whose elements differ")
        writer.define(op.result, f"iota({syntax.shape(type.shape)})", False)
    elif syntax.is_primitive(type) and (code := plain_literal(bits[0], type.element)):
        writer.define(op.result, code)
    else:
        writer.define_tile(op.result, *filled(writer, bits[0], type))
