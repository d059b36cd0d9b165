"""Elementwise ops and products: operators where Rust has them, and else functions."""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.ir.effects import is_pointer
from tilejit.ir.match import constant_of, is_block_id, rounds_plainly, without_assumptions
from tilejit.ir.nodes import Op, Value
from tilejit.ir.table import OPS
from tilejit.rust.translate import syntax
from tilejit.rust.translate.constants import filled
from tilejit.rust.translate.syntax import Code, Missing, camel_case, listed
from tilejit.rust.translate.writer import Writer, rule

_COMPARISON = 8
_OPERATORS = {
    **dict.fromkeys(("mulf", "muli"), ("*", 2)), **dict.fromkeys(("divf", "divi"), ("/", 2)),
    **dict.fromkeys(("remf", "remi"), ("%", 2)), **dict.fromkeys(("addf", "addi"), ("+", 3)),
    **dict.fromkeys(("subf", "subi"), ("-", 3)), "shli": ("<<", 4), "shri": (">>", 4),
    "andi": ("&", 5), "xori": ("^", 6), "ori": ("|", 7),
}  # fmt: skip
PREDICATES = {
    "equal": ("==", "eq"), "not_equal": ("!=", "ne"), "less_than": ("<", "lt"),
    "less_than_or_equal": ("<=", "le"), "greater_than": (">", "gt"),
    "greater_than_or_equal": (">=", "ge"),
}  # fmt: skip
_WITH_OPERATORS = (t.I1, t.I8, t.I32, t.I64, t.F16, t.BF16, t.F32, t.F64)
# The crate's module for each attribute that it takes as an argument.
_MODES = {
    "comparison_predicate": "predicate", "comparison_ordering": "cmp_ordering",
    "rounding_mode": "rounding", "rounding": "rounding", "overflow": "overflow",
    "propagate_nan": "nan", "flush_to_zero": "ftz", "fast_acc": "fast_acc",
    "saturating": "saturating", "signedness_lhs": "signedness", "signedness_rhs": "signedness",
}  # fmt: skip


def _is_plain(op: Op) -> bool:
    """Whether it does what Rust's operator does."""
    attrs, element = op.attrs, op.inputs[0].element
    if element is t.I1:
        return op.name in ("andi", "ori", "xori") or attrs.get("comparison_predicate") in (
            "equal",
            "not_equal",
        )
    return (
        element in _WITH_OPERATORS
        and ("rounding_mode" not in attrs or rounds_plainly(attrs))
        and not (attrs.get("propagate_nan") or attrs.get("flush_to_zero"))
        and attrs.get("overflow", "none") == "none"
        and attrs.get("signedness", "signed") == "signed"
        and attrs.get("comparison_ordering", "ordered") == "ordered"
    )


def _is_natural(value: Value) -> bool:
    if value.op and value.op.name == "assume":
        lower = getattr(value.op.attrs["predicate"], "lower", None)
        is_parameter = not without_assumptions(value).op
        return (is_parameter and lower is not None and lower >= 0) or _is_natural(value.op["value"])
    return is_block_id(value)


def _rounds_down_anyway(division: Op) -> bool:
    return _is_natural(division["lhs"]) and (constant_of(division["rhs"]) or 0) > 0


def _briefly(writer: Writer, op: Op) -> Code | None:
    if len(op.inputs) != 2 or not _is_plain(op):
        return None
    (a, b), is_number = map(writer.code, op.inputs), syntax.is_primitive(op.inputs[0].type)
    if not is_number and syntax.is_primitive(op.result.type):
        return None
    if op.name in ("cmpi", "cmpf"):
        symbol, name = PREDICATES[op.attrs["comparison_predicate"]]
        if is_number:
            return Code(f"{a.within(3)} {symbol} {b.within(3)}", _COMPARISON)
        return Code(f"{name}_tile({a.text}, {b.text})")
    if op.name in ("maxi", "mini", "maxf", "minf"):
        return Code(f"{op.name[:3]}{'' if is_number else '_tile'}({a.text}, {b.text})")
    is_floor = op.attrs.get("rounding") == "negative_inf"
    if op.attrs.get("rounding", "zero") != "zero" and not (is_floor and _rounds_down_anyway(op)):
        is_ceiling = is_number and op.attrs["rounding"] == "positive_inf"
        return Code(f"ceil_div({a.text}, {b.text})") if is_ceiling else None
    if op.name not in _OPERATORS:
        return None
    symbol, level = _OPERATORS[op.name]
    left = level if level <= 3 else 1  # few remember how the bitwise operators bind
    return Code(f"{a.within(left)} {symbol} {b.within(min(level - 1, left))}", level)


def _function_and_modes(op: Op) -> tuple[str, list[str]]:
    name, attrs = op.name, {key: op.attrs[key] for key in OPS[op.name].attrs if key in _MODES}
    if name in ("exp", "tanh", "mmaf", "ftoi"):  # each has a second function for its last attribute
        last = next(reversed(attrs))
        if attrs[last] in ("full", False):
            del attrs[last]
        else:
            name += {"mmaf": "_with_fast_acc", "ftoi": "_saturating"}.get(name, "_with_rounding")
            attrs = {last: attrs[last]}
    if name != "negi" and attrs.get("overflow") == "none":
        raise Missing(f"such op on {op.result.element} that may wrap")
    if name == "divf" and attrs["rounding_mode"] == "full":
        raise Missing("`full` rounding for it")
    modes = (
        ("Enabled" if v else "Disabled") if isinstance(v, bool) else camel_case(v)
        for v in attrs.values()
    )
    return name, [f"{_MODES[key]}::{mode}" for key, mode in zip(attrs, modes, strict=True)]


def _takes_sign(op: Op, value: Value) -> bool:
    """The crate goes by the Rust type, and `bool` is unsigned."""
    sign = op.attrs.get("signedness")
    if sign is None or value.element.is_float:
        return False
    if value.element is t.I1:
        is_signless = op.attrs.get("comparison_predicate") in ("equal", "not_equal")
        if sign == "signed" and not is_signless and op.name != "ftoi":
            raise Missing("signed i1")
        return False
    return bool(sign == "unsigned")


def unsigned(writer: Writer, value: Value) -> str:
    type = syntax.tile_type(value.tile, unsigned=True)
    return writer.let("unsigned", type, f"bitcast({writer.tile(value)})")


def define_from_unsigned(writer: Writer, value: Value, text: str) -> None:
    result = writer.let("unsigned", syntax.tile_type(value.tile, unsigned=True), text)
    writer.define_tile(value, f"bitcast({result})", False)


@rule(*(name for name, spec in OPS.items() if spec.role == "elementwise"))
@rule("mmaf", "mmai", "mmaf_scaled", "pack", "unpack")
def _arithmetic(writer: Writer, op: Op) -> None:
    if code := _briefly(writer, op):
        return writer.define(op.result, code)
    if op.name == "select" and is_pointer(op.result):
        raise Missing("choice between pointers")
    if op.name == "select" and syntax.is_primitive(op.result.type):
        condition, a, b = map(writer.text, op.inputs)
        return writer.define(op.result, f"if {condition} {{ {a} }} else {{ {b} }}", False)
    name, modes = _function_and_modes(op)
    operands = [unsigned(writer, v) if _takes_sign(op, v) else writer.tile(v) for v in op.inputs]
    text = f"{name}({listed(operands + modes)})"
    if (
        op.name != "cmpi"
        and op.attrs.get("signedness") == "unsigned"
        and _takes_sign(op, op.result)
    ):
        return define_from_unsigned(writer, op.result, text)
    is_typed = not op.name.startswith("cmp") and any(v.type == op.result.type for v in op.inputs)
    writer.define_tile(op.result, text, is_typed)


@rule("trunci")
def _truncate(writer: Writer, op: Op) -> None:
    """The crate cannot write one that may wrap, so the high bits go first."""
    source, promise = op["source"], op.attrs["overflow"]
    text = writer.tile(source)
    if promise == "none":
        type, promise = syntax.tile_type(source.tile), "no_unsigned_wrap"
        mask = writer.let(
            "low_bits", type, filled(writer, (1 << op.result.element.bits) - 1, source.tile)[0]
        )
        text = writer.let("masked", type, f"andi({text}, {mask})")
    writer.define_tile(op.result, f"trunci({text}, overflow::{camel_case(promise)})", False)


@rule("offset")
def _offset(writer: Writer, op: Op) -> None:
    pointers, offset = writer.code(op["ptr"]).within(0), op["offset"]
    if offset.type == t.TileType((), t.I32):
        writer.define(op.result, f"{pointers}.offset({writer.text(offset)})")
    else:
        writer.define(op.result, f"{pointers}.offset_tile({writer.tile(offset)})")


@rule("ptr_to_ptr", "int_to_ptr")
def _to_pointer(writer: Writer, op: Op) -> None:
    source, element, text = op["source"], op.result.element, writer.tile(op["source"])
    assert isinstance(element, t.Pointer)
    if getattr(source.element, "pointee", None) is not element.pointee or not element.attr:
        text = f"{op.name}({text})"
        if not element.attr:
            return writer.define(op.result, text, False)
        text = writer.let("pointers", syntax.type_of(op.result.type), text)
    writer.define(op.result, f"ptr_with_attr_{element.attr}({text})", False)


@rule("ptr_to_int")
def _to_integer(writer: Writer, op: Op) -> None:
    """The crate's gives the type that the pointer points to."""
    words = syntax.tile_type(t.TileType(op.result.shape, t.Pointer(t.I64)))
    pointers = writer.let("pointers", words, f"ptr_to_ptr({writer.text(op['source'])})")
    writer.define_tile(op.result, f"ptr_to_int({pointers})", False)
