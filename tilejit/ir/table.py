"""Every op, declared once. The parser, printer, bytecode reader and verifier all read this.

Attributes and operands are listed in bytecode order. `syntax` has two halves:

    head : types

The head lists what follows the op's name. `x` is a field, `,x` one after a comma, `[x]` a list in
brackets, and `key=x` a field after a keyword. Attributes that the head leaves out, and the `token`
operand, may follow it in any order. `types` names the fields whose types are written, with `x*`
for a list that shares one. A missing `syntax` means the op has its own parse and print functions.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tilejit.ir import checks as c
from tilejit.ir import constraints as k
from tilejit.ir import types as t
from tilejit.ir.constraints import Constraint
from tilejit.ir.nodes import Op

ROUNDINGS = (
    "nearest_even", "zero", "negative_inf", "positive_inf",
    "approx", "full", "nearest_int_to_zero", "nearest_away",
)  # fmt: skip
IEEE = ROUNDINGS[:4]
ORDERINGS = ("weak", "relaxed", "acquire", "release", "acq_rel")
REQUIRED: Any = object()


class Attr(NamedTuple):
    kind: str
    default: Any = REQUIRED  # None: optional, with a bit in the bytecode's flags
    choices: tuple[str, ...] = ()  # in bytecode order
    allowed: tuple[str, ...] = ()  # the choices that this op accepts, if not all
    keyword: str = ""  # written as keyword<choice>
    since: int = 1  # minor version of the bytecode


class Field(NamedTuple):
    constraint: Constraint
    count: str = "one"  # type: ignore[assignment]  # or "optional", "many"
    since: int = 1


class OpSpec(NamedTuple):
    name: str
    opcode: int
    since: int
    results: dict[str, Field]
    attrs: dict[str, Attr]
    operands: dict[str, Field]
    syntax: str | None
    checks: tuple[Callable[[Op], None], ...]
    regions: int
    role: str  # elementwise, shape, pure, memory, effect, control or terminator


OPS: dict[str, OpSpec] = {}
OLD_NAMES = {"print": "print_tko", "fpowf": "pow", "atomic_cas": "atomic_cas_tko",
             "atomic_rmw": "atomic_rmw_tko"}  # fmt: skip
# Attributes that only passes set. They are printed, and no reader accepts them.
INTERNAL_ATTRS = {
    # Along each axis of the grid, 2^n blocks run as one; and the axis that threads step along.
    "entry": ("log2_factors", "first_axis"),
    # The last resized block must end where the grid's own last block would.
    "load_view_tko": ("shares",),
    "store_view_tko": ("shares", "fused"),  # and so many after it are made by the same loop
    "for": ("steps",),  # each trip stands for so many, and the last stops at the loop's bound
    "mmaf": ("kept_rows",),  # no later row reaches a store
}
Fields = dict[str, Any]


def _fields(fields: Fields | None) -> dict[str, Field]:
    return {name: f if isinstance(f, Field) else Field(f) for name, f in (fields or {}).items()}


def op(
    name: str,
    opcode: int,
    role: str,
    syntax: str | None,
    *checks: Callable[[Op], None],
    results: Fields | None = None,
    attrs: dict[str, Attr] | None = None,
    operands: Fields | None = None,
    regions: int = 0,
    since: int = 1,
) -> None:
    OPS[name] = OpSpec(
        name, opcode, since, _fields(results), attrs or {}, _fields(operands), syntax, checks,
        regions, role,
    )  # fmt: skip


def many(constraint: Constraint) -> Field:
    return Field(constraint, "many")


def optional(constraint: Constraint, since: int = 1) -> Field:
    return Field(constraint, "optional", since)


def rounding(*allowed: str, since: int = 1) -> Attr:
    return Attr("enum", allowed[0], ROUNDINGS, allowed, "rounding", since)


def flag(since: int = 1) -> Attr:
    return Attr("flag", False, since=since)


def ordering(*allowed: str) -> dict[str, Attr]:
    return {"memory_ordering_semantics": Attr("enum", REQUIRED, ORDERINGS, allowed)}


SIGN = Attr("enum", choices=("unsigned", "signed"))
OVERFLOW = Attr(
    "enum", "none", ("none", "no_signed_wrap", "no_unsigned_wrap", "no_wrap"), keyword="overflow"
)
PREDICATE = Attr("enum", choices=(
    "equal", "not_equal", "less_than", "less_than_or_equal", "greater_than",
    "greater_than_or_equal",
))  # fmt: skip
SCOPE = Attr("enum", choices=("tl_blk", "device", "sys"))
MODE = Attr("enum", choices=(
    "and", "or", "xor", "add", "addf", "max", "min", "umax", "umin", "xchg",
))  # fmt: skip
REDUCTION = Attr(
    "enum", "add", ("add", "min", "max", "and", "or", "xor", "umin", "umax"), keyword="reduction"
)
INT = Attr("int")
FTZ = {"flush_to_zero": flag()}
SIGNED = {"signedness": SIGN}
WRAPS = {"overflow": OVERFLOW}
ROUNDED = {"rounding_mode": rounding(*IEEE), **FTZ}


# Elementwise ops whose operands and result have one type.
def arithmetic(
    opcodes: dict[str, int],
    constraint: Constraint,
    names: str,
    attrs: dict[str, Attr] | None = None,
    *checks: Callable[[Op], None],
    since: int = 1,
) -> None:
    for name, opcode in opcodes.items():
        op(name, opcode, "elementwise", f"{names.replace(' ', ' ,')} : result",
           c.same_type(*names.split(), "result"), *checks, results={"result": constraint},
           attrs=attrs, operands=dict.fromkeys(names.split(), constraint), since=since)  # fmt: skip


# fmt: off
arithmetic({"absf": 0, "ceil": 13, "cos": 18, "cosh": 19, "floor": 39, "log": 63, "log2": 64,
            "negf": 79, "sin": 98, "sinh": 99, "tan": 105}, k.FLOAT, "source")
arithmetic({"exp2": 24, "rsqrt": 93}, k.FLOAT, "source", FTZ, c.f32_modifiers)
arithmetic({"exp": 23}, k.FLOAT, "source", {"rounding_mode": rounding("full", "approx", since=3)},
           c.f32_modifiers)
arithmetic({"tanh": 106}, k.FLOAT, "source", {"rounding_mode": rounding("full", "approx", since=2)},
           c.f32_modifiers)
arithmetic({"sqrt": 100}, k.FLOAT, "source", {"rounding_mode": rounding(*IEEE, "approx"), **FTZ},
           c.f32_modifiers)
arithmetic({"addf": 2, "mulf": 76, "subf": 103}, k.FLOAT, "lhs rhs", ROUNDED, c.f32_modifiers)
arithmetic({"divf": 20}, k.FLOAT, "lhs rhs",
           {"rounding_mode": rounding(*IEEE, "approx", "full"), **FTZ}, c.f32_modifiers)
arithmetic({"fma": 40}, k.FLOAT, "lhs rhs acc", ROUNDED, c.f32_modifiers)
arithmetic({"maxf": 69, "minf": 71}, k.FLOAT, "lhs rhs", {"propagate_nan": flag(), **FTZ},
           c.f32_modifiers)
arithmetic({"remf": 89}, k.FLOAT, "lhs rhs")
arithmetic({"pow": 84}, k.FLOAT, "source exponent")
arithmetic({"atan2": 110}, k.FLOAT, "x y", since=2)
arithmetic({"absi": 1}, k.INT, "source")
arithmetic({"negi": 80}, k.INT, "source",
           {"overflow": OVERFLOW._replace(since=2, allowed=("none", "no_signed_wrap", "no_wrap"))})
arithmetic({"addi": 3, "muli": 78, "shli": 96, "subi": 104}, k.INT, "lhs rhs", WRAPS)
arithmetic({"andi": 4, "ori": 82, "xori": 108}, k.INT, "lhs rhs")
arithmetic({"maxi": 70, "mini": 72, "remi": 90, "shri": 97}, k.INT, "lhs rhs", SIGNED)
arithmetic({"divi": 21}, k.INT, "lhs rhs",
           {**SIGNED, "rounding": rounding("zero", "negative_inf", "positive_inf")}, c.divi)
arithmetic({"mulhii": 77}, k.INT, "x y")

op("fpowi", 121, "elementwise", "source ,exponent : source exponent",
   c.same_type("source", "result"), c.same_shape("source", "exponent"), since=4,
   results={"result": k.FLOAT},
   operands={"source": k.FLOAT, "exponent": k.tile_of(t.I1, t.I8, t.I16, t.I32)})
op("cmpf", 14, "elementwise", "comparison_predicate comparison_ordering lhs ,rhs : lhs -> result",
   c.same_type("lhs", "rhs"), c.same_shape("lhs", "result"), results={"result": k.MASK},
   attrs={"comparison_predicate": PREDICATE,
          "comparison_ordering": Attr("enum", choices=("unordered", "ordered"))},
   operands={"lhs": k.FLOAT, "rhs": k.FLOAT})
op("cmpi", 15, "elementwise", "comparison_predicate lhs ,rhs ,signedness : lhs -> result",
   c.same_type("lhs", "rhs"), c.same_shape("lhs", "result"), results={"result": k.MASK},
   attrs={"comparison_predicate": PREDICATE, **SIGNED}, operands={"lhs": k.INT, "rhs": k.INT})
op("select", 95, "elementwise", "cond ,val_if_true ,val_if_false : cond result", c.select,
   c.same_type("val_if_true", "val_if_false", "result"), c.same_shape("cond", "result"),
   results={"result": k.TILE},
   operands={"cond": k.MASK, "val_if_true": k.TILE, "val_if_false": k.TILE})
op("offset", 81, "elementwise", "ptr ,offset : ptr offset -> result",
   c.same_type("ptr", "result"), c.same_shape("ptr", "offset"),
   results={"result": k.POINTERS}, operands={"ptr": k.POINTERS, "offset": k.INT})


def unary(name: str, opcode: int, role: str, source: Constraint, result: Constraint,
          *checks: Callable[[Op], None], attrs: dict[str, Attr] | None = None,
          since: int = 1) -> None:
    if role == "elementwise":
        checks = (c.same_shape("source", "result"), *checks)
    op(name, opcode, role, "source : source -> result", *checks, results={"result": result},
       attrs=attrs, operands={"source": source}, since=since)


unary("bitcast", 9, "elementwise", k.NUMBER, k.NUMBER, c.bitcast)
unary("exti", 37, "elementwise", k.INT_OR_I4, k.INT_OR_I4, c.resizes(wider=True), attrs=SIGNED)
unary("trunci", 107, "elementwise", k.INT_OR_I4, k.INT_OR_I4, c.resizes(wider=False), attrs=WRAPS)
unary("ftof", 42, "elementwise", k.ANY_FLOAT, k.ANY_FLOAT, c.ftof,
      attrs={"rounding_mode": rounding(*IEEE, "nearest_away")})
unary("ftoi", 43, "elementwise", k.ANY_FLOAT, k.INT,
      attrs={**SIGNED, "rounding_mode": rounding("nearest_int_to_zero"), "saturating": flag(4)})
unary("itof", 59, "elementwise", k.INT, k.ANY_FLOAT, c.itof,
      attrs={**SIGNED, "rounding_mode": rounding("nearest_even")})
unary("int_to_ptr", 51, "elementwise", k.tile_of(t.I64), k.POINTERS)
unary("ptr_to_int", 86, "elementwise", k.POINTERS, k.tile_of(t.I64))
unary("ptr_to_ptr", 87, "elementwise", k.POINTERS, k.POINTERS)

# Shapes.
SAME_ELEMENT = c.same_element("source", "result")
unary("broadcast", 11, "shape", k.TILE, k.TILE, SAME_ELEMENT, c.broadcast)
unary("reshape", 91, "shape", k.TILE, k.TILE, SAME_ELEMENT, c.reshape)
unary("pack", 111, "pure", k.NUMBER_OR_I4, k.tile_of(t.I8), c.repack, since=3)
unary("unpack", 112, "pure", k.tile_of(t.I8), k.NUMBER_OR_I4, c.repack, since=3)
op("permute", 83, "shape", "source permutation : source -> result", SAME_ELEMENT, c.permute,
   results={"result": k.TILE}, attrs={"permutation": Attr("ints")}, operands={"source": k.TILE})
op("extract", 38, "shape", "source [indices] : source -> result", SAME_ELEMENT,
   c.slices("result", "source"), results={"result": k.TILE},
   operands={"source": k.TILE, "indices": many(k.scalar_of(t.I32))})
op("insert", 118, "shape", "source ,destination [indices] : source destination", SAME_ELEMENT,
   c.same_type("destination", "result"), c.slices("source", "destination"), since=4,
   results={"result": k.TILE},
   operands={"source": k.TILE, "destination": k.TILE, "indices": many(k.scalar_of(t.I32))})
op("cat", 12, "shape", "lhs ,rhs dim=dim : lhs rhs -> result",
   c.same_element("lhs", "rhs", "result"), c.cat,
   results={"result": k.TILE}, attrs={"dim": INT}, operands={"lhs": k.TILE, "rhs": k.TILE})

# Sources of values.
op("constant", 16, "pure", None, c.constant, results={"result": k.NUMBER},
   attrs={"value": Attr("dense")})
op("iota", 58, "pure", ": result", c.iota, results={"result": k.INT})
op("assume", 6, "pure", "predicate ,value : value", c.same_type("value", "result"), c.assume,
   results={"result": k.ANY}, attrs={"predicate": Attr("predicate")}, operands={"value": k.ANY})
for _name, _opcode in (("get_num_tile_blocks", 46), ("get_tile_block_id", 48)):
    op(_name, _opcode, "pure", ": x", results=dict.fromkeys("xyz", k.scalar_of(t.I32)))
op("get_global", 44, "pure", "name : result", results={"result": k.POINTER},
   attrs={"name": Attr("symbol")})
op("alloca", 113, "effect", "num_elem=num_elem ,alignment=alignment : result", c.alloca, since=3,
   results={"result": k.POINTER}, attrs={"num_elem": INT, "alignment": INT, "global": flag()})

# Reductions and products.
op("reduce", 88, "pure", "operands dim=dim identities=identities : operands -> results",
   c.reduction, results={"results": many(k.TILE)}, regions=1,
   attrs={"dim": INT, "identities": Attr("numbers")}, operands={"operands": many(k.TILE)})
op("scan", 94, "pure",
   "operands dim=dim reverse=reverse identities=identities : operands -> results",
   c.reduction, results={"results": many(k.TILE)}, regions=1,
   attrs={"dim": INT, "reverse": Attr("bool"), "identities": Attr("numbers")},
   operands={"operands": many(k.TILE)})


def product(name: str, opcode: int, factor: Constraint, acc: Constraint,
            *checks: Callable[[Op], None], attrs: dict[str, Attr] | None = None,
            scales: Fields | None = None, since: int = 1) -> None:
    operands = {"lhs": factor, "rhs": factor, "acc": acc, **(scales or {})}
    op(name, opcode, "pure", f"{' ,'.join(operands)} : {' '.join(operands)}",
       c.same_element("lhs", "rhs"), c.same_type("acc", "result"), c.product_shapes, *checks,
       results={"result": acc}, attrs=attrs, operands=operands, since=since)


product("mmaf", 73, k.tile_of(*c.ACCUMULATORS), k.tile_of(t.F16, t.F32, t.F64), c.mmaf,
        attrs={"fast_acc": flag(3)})
product("mmai", 74, k.tile_of(t.I8), k.tile_of(t.I32),
        attrs={"signedness_lhs": SIGN, "signedness_rhs": SIGN})
product("mmaf_scaled", 114, k.tile_of(t.E4M3, t.E5M2, t.E2M1), k.tile_of(t.F32),
        c.same_element("lhs_scale", "rhs_scale"), c.mmaf_scaled, since=3,
        scales=dict.fromkeys(("lhs_scale", "rhs_scale"), k.tile_of(t.E8M0, t.E4M3, t.E5M3)))

# Views.
op("make_tensor_view", 67, "pure", None, c.make_tensor_view, results={"result": k.TENSOR_VIEW},
   operands={"base": k.POINTER, "dynamicShape": many(k.INDEX), "dynamicStrides": many(k.INDEX)})
for _name, _opcode, _since in (("partition_view", 66, 1), ("gather_scatter_view", 115, 3),
                               ("strided_view", 116, 3)):
    op(f"make_{_name}", _opcode, "pure", "tensor_view : result", c.make_view, since=_since,
       results={"result": k.view_of(_name)}, operands={"tensor_view": k.TENSOR_VIEW})
for _name, _opcode, _source in (("get_index_space_shape", 45, k.TILE_VIEW),
                                ("get_tensor_shape", 47, k.TENSOR_VIEW)):
    op(_name, _opcode, "pure", "src : src -> results*", c.one_result_per_axis,
       results={"results": many(k.INDEX)}, operands={"src": _source})

# Memory.
ORDER = "memory_ordering_semantics memory_scope"
DONE = {"result_token": k.TOKEN}
AFTER = {"token": optional(k.TOKEN)}
MASKED = {"mask": optional(k.MASK)}
SCOPED = {"memory_scope": SCOPE._replace(default=None)}
HINTED = {"optimization_hints": Attr("hints", None)}
LOADING = {**ordering("weak", "relaxed", "acquire"), **SCOPED}
STORING = {**ordering("weak", "relaxed", "release"), **SCOPED}
ATOMIC = {**ordering(*ORDERINGS[1:]), "memory_scope": SCOPE}
PLACE = {"view": k.TILE_VIEW, "index": many(k.INT)}


def inbounds(since: int) -> dict[str, Attr]:
    return {"inbounds": Attr("bools", (), since=since)}


op("load_ptr_tko", 61, "memory",
   f"{ORDER} source ,mask ,paddingValue : source mask paddingValue -> result result_token",
   c.scope, c.points_to("source", "result"), c.same_shape("source", "mask"),
   c.same_type("result", "paddingValue"), c.padding_needs_mask,
   results={"result": k.NUMBER, **DONE}, attrs={**LOADING, **HINTED},
   operands={"source": k.POINTERS, **MASKED, "paddingValue": optional(k.NUMBER), **AFTER})
op("store_ptr_tko", 101, "memory",
   f"{ORDER} destination ,value ,mask : destination value mask -> result_token",
   c.scope, c.points_to("destination", "value"), c.same_shape("destination", "mask"),
   results=DONE, attrs={**STORING, **HINTED},
   operands={"destination": k.POINTERS, "value": k.NUMBER, **MASKED, **AFTER})
op("load_view_tko", 62, "memory", f"{ORDER} view [index] : view index* -> tile result_token",
   c.scope, c.view_access("tile"), results={"tile": k.NUMBER, **DONE},
   attrs={**LOADING, **HINTED, **inbounds(4)}, operands={**PLACE, **AFTER})
op("store_view_tko", 102, "memory",
   f"{ORDER} tile ,view [index] : tile view index* -> result_token",
   c.scope, c.view_access("tile"), results=DONE, attrs={**STORING, **HINTED, **inbounds(4)},
   operands={"tile": k.NUMBER, **PLACE, **AFTER})
op("atomic_rmw_tko", 8, "memory",
   f"{ORDER} pointers ,mode ,arg ,mask : pointers arg mask -> result result_token",
   c.points_to("pointers", "arg"), c.same_type("arg", "result"), c.same_shape("arg", "mask"),
   c.atomic_mode("arg"), results={"result": k.NUMBER, **DONE}, attrs={**ATOMIC, "mode": MODE},
   operands={"pointers": k.POINTERS, "arg": k.NUMBER, **MASKED, **AFTER})
WORDS = k.tile_of(t.I32, t.I64, t.F32, t.F64)
op("atomic_cas_tko", 7, "memory",
   f"{ORDER} pointers ,cmp ,val ,mask : pointers val mask -> result result_token",
   c.points_to("pointers", "val"), c.same_type("val", "cmp", "result"), c.same_shape("val", "mask"),
   results={"result": WORDS, **DONE}, attrs=ATOMIC,
   operands={"pointers": k.POINTERS, "cmp": WORDS, "val": WORDS, **MASKED, **AFTER})
op("atomic_red_view_tko", 117, "memory",
   f"{ORDER} view [index] ,mode ,value : value view index* -> result_token",
   c.view_access("value"), c.atomic_mode("value"), c.reducible_view, since=3, results=DONE,
   attrs={**ordering("relaxed"), "memory_scope": SCOPE._replace(allowed=("tl_blk", "device")),
          "mode": MODE._replace(allowed=MODE.choices[:-1]), **inbounds(5)},
   operands={**PLACE, "value": k.NUMBER, **AFTER})
op("multimem_load_reduce_view_tko", 123, "memory",
   f"{ORDER} view [index] : view index* -> tile result_token",
   c.scope, c.view_access("tile"), c.multimem, since=5, results={"tile": k.NUMBER, **DONE},
   attrs={**LOADING, "reduction": REDUCTION, **inbounds(5)}, operands={**PLACE, **AFTER})
op("multimem_reduce_view_tko", 124, "memory",
   f"{ORDER} view ,tile [index] : view tile index* -> result_token",
   c.view_access("tile"), c.multimem, since=5, results=DONE,
   attrs={**ordering("relaxed", "release"), "memory_scope": SCOPE, "reduction": REDUCTION,
          **inbounds(5)},
   operands={"view": k.TILE_VIEW, "tile": k.NUMBER, "index": many(k.INT), **AFTER})
op("multimem_store_view_tko", 125, "memory",
   f"{ORDER} view ,tile [index] : view tile index* -> result_token",
   c.scope, c.view_access("tile"), c.multimem, since=5, results=DONE,
   attrs={**STORING, **inbounds(5)},
   operands={"view": k.TILE_VIEW, "tile": k.NUMBER, "index": many(k.INT), **AFTER})

# Ordering and effects.
op("make_token", 68, "pure", ": result", results={"result": k.TOKEN})
op("join_tokens", 60, "pure", "tokens : result", c.join_tokens, results={"result": k.TOKEN},
   operands={"tokens": many(k.TOKEN)})
for _name, _opcode in (("gdc_launch_dependents_tko", 119), ("gdc_wait_tko", 120)):
    op(_name, _opcode, "effect", ": -> result_token", results=DONE, operands=AFTER, since=4)
op("memory_fence_alias_tko", 122, "effect", "token :", results=DONE, operands={"token": k.TOKEN},
   since=4)
op("assert", 5, "effect", "condition ,message : condition", attrs={"message": Attr("string")},
   operands={"condition": k.MASK})
op("print_tko", 85, "effect", "str ,args : args -> result_token", c.print_format,
   results={"result_token": Field(k.TOKEN, since=2)}, attrs={"str": Attr("string")},
   operands={"args": many(k.TILE), "token": optional(k.TOKEN, since=2)})

# Control flow.
CARRIED = many(k.TILE_OR_TOKEN)
op("for", 41, "control", None, c.same_type("lowerBound", "upperBound", "step"), c.for_loop,
   results={"results": CARRIED}, attrs={"unsignedCmp": flag(2)}, regions=1,
   operands={"lowerBound": k.INDEX, "upperBound": k.INDEX, "step": k.INDEX, "initValues": CARRIED})
op("loop", 65, "control", None, c.loop, results={"results": CARRIED},
   operands={"initValues": CARRIED}, regions=1)
op("if", 50, "control", None, c.conditional, results={"results": CARRIED},
   operands={"condition": k.scalar_of(t.I1)}, regions=2)
for _name, _opcode in (("break", 10), ("continue", 17), ("return", 92), ("yield", 109)):
    op(_name, _opcode, "terminator", "operands : operands", operands={"operands": many(k.ANY)})
# fmt: on

PREVIEW_CALL_OPCODE = 16386
# cuTile Rust gives these ops their token as one more value, where it reads as this operand.
_TOKEN_AMONG = {"print_tko": "args", "atomic_rmw_tko": "mask"}


def named(operation: Op, name: str) -> list[Any]:
    """The operands or results that `name` stands for."""
    spec = OPS[operation.name]
    if name in spec.operands:
        return operation.operands.get(name, [])
    if spec.results[name].count == "many":
        return operation.results
    position = list(spec.results).index(name)
    return operation.results[position : position + 1]


def complete(operation: Op) -> None:
    """Give the op its default attributes, and put its operands in the table's order."""
    spec = OPS[operation.name]
    operation.operands = {name: operation.operands.get(name, []) for name in spec.operands}
    if operation.name in _TOKEN_AMONG and not operation.operands["token"]:
        values = operation.operands[_TOKEN_AMONG[operation.name]]
        if values and values[-1].type is t.TOKEN:
            operation.operands["token"] = [values.pop()]
    for name, attr in spec.attrs.items():
        if name not in operation.attrs and attr.default is not REQUIRED:
            operation.attrs[name] = attr.default
