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
_LONGEST_TABLE = 64
_IEEE = (t.F16, t.BF16, t.F32, t.F64)


def _named(bits: int, element: t.Element) -> str | None:
    if element not in _IEEE or (element is t.BF16 and bits):  # the crate takes its bits for f16's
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
        words = t.TileType(type.shape, t.I64)
        return f"int_to_ptr({_step(writer, 'addresses', bits, words)})", False
    if element in syntax.PRIMITIVES and (number := plain_literal(bits, element)):
        return f"broadcast_scalar({number.text}, {shape})", True
    if text := syntax.literal(bits, element) or _named(bits, element):
        return f"constant({text}, {shape})", False
    if element in (t.F16, t.BF16) and not math.isnan(value := floats.decode(bits, element)):
        wide = _step(
            writer, "filled", floats.encode(value, t.F32) or 0, t.TileType(type.shape, t.F32)
        )
        return f"ftof({wide}, rounding::NearestEven)", False
    if element.bits not in _WORDS:
        if bits:
            raise Missing(f"constants of {element} but zero")
        return f"constant({syntax.element(element)}::ZERO, {shape})", False
    words = t.TileType(type.shape, _WORDS[element.bits])
    return f"bitcast({_step(writer, 'bits', bits, words)})", False


def _step(writer: Writer, name: str, bits: int, type: t.TileType) -> str:
    return writer.let(name, syntax.tile_type(type), filled(writer, bits, type)[0])


def _table(writer: Writer, bits: tuple[int, ...], element: t.Element) -> str:
    """A row whose elements differ is put together from its halves."""
    half = len(bits) // 2
    if len(set(bits)) == 1:
        return filled(writer, bits[0], t.TileType((len(bits),), element))[0]
    if not element.is_float and bits == tuple(range(len(bits))):
        return f"iota({syntax.shape([len(bits)])})"
    if len(bits) > _LONGEST_TABLE:
        raise Missing(f"constants whose elements differ, and this has over {_LONGEST_TABLE}")
    type = syntax.tile_type(t.TileType((half,), element))
    parts = [
        writer.let("part", type, _table(writer, each, element))
        for each in (bits[:half], bits[half:])
    ]
    return f"cat({syntax.listed(parts)}, 0)"


@rule("constant")
def _constant(writer: Writer, op: Op) -> None:
    bits, type = op.attrs["value"].bits, op.result.tile
    if len(set(bits)) > 1:
        text = _table(writer, bits, type.element)
        if len(type.shape) > 1:
            flat = writer.let(
                "table", syntax.tile_type(t.TileType((type.size,), type.element)), text
            )
            text = f"{flat}.reshape({syntax.shape(type.shape)})"
        writer.define(op.result, text, False)
    elif syntax.is_primitive(type) and (code := plain_literal(bits[0], type.element)):
        writer.define(op.result, code)
    else:
        writer.define_tile(op.result, *filled(writer, bits[0], type))
