"""Rules for constants, elementwise ops and shapes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

from tilejit.ir import types as t
from tilejit.ir.literals import floats
from tilejit.ir.transform.builder import Tile
from tilejit.triton.translate import libdevice
from tilejit.triton.translate.mlir import Node
from tilejit.triton.translate.rules import RULES, Translator, translates

_SIGNED, _UNSIGNED = {"signedness": "signed"}, {"signedness": "unsigned"}
_NAMESAKES = "addf subf mulf divf remf negf addi subi andi ori xori shli"
_MATH = "absi ceil floor cos sin exp exp2 log log2 rsqrt sqrt fma"
_ELEMENTWISE: dict[str, tuple[str, dict[str, Any]]] = {
    **{f"arith.{name}": (name, {}) for name in _NAMESAKES.split()},
    **{f"math.{name}": (name, {}) for name in _MATH.split()},
    **{f"arith.{name}si": (f"{name}i", _SIGNED) for name in ("div", "rem", "shr", "max", "min")},
    **{f"arith.{name}ui": (f"{name}i", _UNSIGNED) for name in ("div", "rem", "shr", "max", "min")},
    **{f"arith.{name}numf": (f"{name}f", {}) for name in ("max", "min")},
    **{f"arith.{name}imumf": (f"{name}f", {"propagate_nan": True}) for name in ("max", "min")},
    "tt.precise_sqrt": ("sqrt", {}),
    "tt.precise_divf": ("divf", {}),
    "tt.approx_divf": ("divf", {}),
    "tt.mulhiui": ("mulhii", {}),
}
# In the order of MLIR's enums. A `u` is for unsigned or unordered.
_INTEGER_PREDICATES = ("eq", "ne", "lt", "le", "gt", "ge", "ult", "ule", "ugt", "uge")
_FLOAT_PREDICATES = (
    "no", "eq", "gt", "ge", "lt", "le", "ne", "ord", "ueq", "ugt", "uge", "ult", "ule", "une", "uno"
)  # fmt: skip


def _elementwise(name: str, attrs: dict[str, Any]) -> Callable[..., Tile]:
    return lambda b, node, first, *others: first.apply(name, *others, **attrs)


RULES.update({theirs: _elementwise(*ours) for theirs, ours in _ELEMENTWISE.items()})


def _bits(literal: str, element: t.Element) -> int:
    if literal in ("true", "false"):
        return int(literal == "true")
    if not element.is_float or literal.startswith("0x"):
        return int(literal, 0) % (1 << element.bits)
    return floats.encode(float(literal), element) or 0


@translates("arith.constant")
def _constant(b: Translator, node: Node) -> Tile:
    type, text = b.result(node), str(node.attrs["value"]).lower().partition(":")[0]
    if found := re.fullmatch(r'dense<"0x(\w+)">', text):
        data, size = bytes.fromhex(found[1]), type.element.bytes
        return b.bits(
            [int.from_bytes(data[n : n + size], "little") for n in range(0, len(data), size)], type
        )
    return b.bits(
        [_bits(each, type.element) for each in re.findall(r"[-+.\w]+", text.removeprefix("dense"))],
        type,
    )


@translates("ub.poison")
def _poison(b: Translator, node: Node) -> Tile:
    return b.constant(0, b.result(node).element, b.result(node).shape)


@translates("arith.muli")
def _multiply(b: Translator, node: Node, x: Tile, y: Tile) -> Tile:
    """A descriptor's last stride is 1 only once it is bound, after Triton has simplified."""
    return x if y.known == 1 else x * y


@translates("math.absf")
def _abs(b: Translator, node: Node, x: Tile) -> Tile:
    """Tile IR has no arithmetic on 8-bit floats."""
    return abs(x) if x.element.bits > 8 else (x.as_int() & 127).cast("bitcast", x.element)


@translates("arith.cmpi", "arith.cmpf")
def _compare(b: Translator, node: Node, x: Tile, y: Tile) -> Tile:
    predicate = (_FLOAT_PREDICATES if x.element.is_float else _INTEGER_PREDICATES)[
        node.attrs["predicate"]
    ]
    if predicate in ("ord", "uno"):
        either = x.is_nan() | y.is_nan()
        return either if predicate == "uno" else ~either
    return x.compare(predicate.removeprefix("u"), y, is_usual=predicate[0] != "u")


@translates("arith.select")
def _select(b: Translator, node: Node, condition: Tile, x: Tile, y: Tile) -> Tile:
    return condition.select(x, y)


@translates("tt.clampf")
def _clamp(b: Translator, node: Node, x: Tile, low: Tile, high: Tile) -> Tile:
    options = {"propagate_nan": bool(node.attrs["propagateNan"])}
    return x.apply("maxf", low, **options).apply("minf", high, **options)


@translates(
    *(f"arith.{name}" for name in ("extf", "truncf", "trunci", "extsi", "sitofp", "fptosi"))
)
def _convert(b: Translator, node: Node, x: Tile) -> Tile:
    return x.to(b.result(node).element)


@translates("arith.extui", "arith.uitofp", "arith.fptoui")
def _convert_unsigned(b: Translator, node: Node, x: Tile) -> Tile:
    return x.to(b.result(node).element, is_signed=False)


@translates("tt.fp_to_fp")
def _round(b: Translator, node: Node, x: Tile) -> Tile:
    element = b.result(node).element
    if node.attrs.get("rounding", 1) == 1:
        return x.to(element)
    if element.bits == 8:
        raise b.refuse("a conversion to an 8-bit float that rounds toward zero")
    return x.cast("ftof", element, rounding_mode="zero")


@translates("tt.bitcast", "arith.bitcast", "tt.int_to_ptr", "tt.ptr_to_int")
def _reinterpret(b: Translator, node: Node, x: Tile) -> Tile:
    name, element = node.name.partition(".")[2], b.result(node).element
    return x.cast(
        "ptr_to_ptr" if name == "bitcast" and isinstance(element, t.Pointer) else name, element
    )


@translates("math.erf", "tt.extern_elementwise")
def _call_libdevice(b: Translator, node: Node, *operands: Tile) -> Tile:
    symbol = node.attrs.get("symbol", "__nv_erf")
    if not (function := libdevice.find(symbol)):
        raise b.refuse(f"the external function {symbol}")
    return function(*operands)


@translates("tt.elementwise_inline_asm")
def _inline_assembly(b: Translator, node: Node, *operands: Tile) -> list[Tile]:
    if not node.attrs["asm_string"].startswith("griddepcontrol."):  # launches run in order anyway
        raise b.refuse(f"inline PTX: {' '.join(node.attrs['asm_string'].split())[:60]}")
    return [b.constant(0, b.type(text).element, b.type(text).shape) for text in node.types]


@translates("tt.get_program_id", "tt.get_num_programs")
def _ask_the_grid(b: Translator, node: Node) -> Tile:
    name = "get_tile_block_id" if node.name == "tt.get_program_id" else "get_num_tile_blocks"
    return b.op(name, [t.TileType((), t.I32)] * 3)[node.attrs["axis"]]


@translates("tt.make_range")
def _range(b: Translator, node: Node) -> Tile:
    lanes = b.one("iota", b.result(node))
    return lanes + node.attrs["start"] if node.attrs["start"] else lanes


@translates("tt.splat", "tt.broadcast")
def _broadcast(b: Translator, node: Node, x: Tile) -> Tile:
    shape = b.result(node).shape
    return x.broadcast(shape) if x.known is None else b.constant(x.known, x.element, shape)


@translates("tt.reshape", "tt.expand_dims", "tt.unsplat")
def _reshape(b: Translator, node: Node, x: Tile) -> Tile:
    return x.reshape(b.result(node).shape)


@translates("tt.trans")
def _transpose(b: Translator, node: Node, x: Tile) -> Tile:
    return x.permute(node.attrs["order"])


@translates("tt.cat")
def _cat(b: Translator, node: Node, x: Tile, y: Tile) -> Tile:
    return (
        x.reshape((math.prod(x.shape),))
        .cat(y.reshape((math.prod(y.shape),)), 0)
        .reshape(b.result(node).shape)
    )


@translates("tt.join")
def _join(b: Translator, node: Node, x: Tile, y: Tile) -> Tile:
    return x.reshape((*x.shape, 1)).cat(y.reshape((*y.shape, 1)), len(x.shape))


@translates("tt.split")
def _split(b: Translator, node: Node, x: Tile) -> list[Tile]:
    return [half.reshape(x.shape[:-1]) for half in x.deal(2)]
