"""What each elementwise op does to one vector of elements.

Every rule is a pure function of its operands and is safe on lanes that hold garbage.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tilejit.ir import types as t
from tilejit.ir.nodes import Op
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics import convert, floats, integers
from tilejit.lowering.numerics.elements import register_kind
from tilejit.lowering.numerics.math import exponential, hyperbolic, logarithm, power, trigonometry
from tilejit.lowering.numerics.math.basics import flush_subnormal


class Rule(NamedTuple):
    emit: Callable[..., V]  # takes the op, then its operands
    cost: int


RULES: dict[str, Rule] = {}
_PREDICATES = {
    "equal": "eq", "not_equal": "ne", "less_than": "lt", "less_than_or_equal": "le",
    "greater_than": "gt", "greater_than_or_equal": "ge",
}  # fmt: skip
_DIRECTED = ("zero", "negative_inf", "positive_inf")


def apply(op: Op, operands: list[V]) -> V:
    """Operands come in the order of `op.inputs`, all with the same number of lanes."""
    return RULES[op.name].emit(op, *operands)


def cost(op: Op) -> int:
    """Roughly how many vector instructions `apply` emits."""
    total = RULES[op.name].cost
    if total and op.name not in ("select", "absf", "negf"):
        total += sum(_conversion_cost(value.element, 1) for value in op.inputs)
        total += _conversion_cost(op.result.element, 5)
    if op.name in floats.BASIC and op.attrs["rounding_mode"] in _DIRECTED:
        total += 40
    return total


def _conversion_cost(element: t.Element, by_integer_code: int) -> int:
    if not element.is_float or element in (t.F32, t.F64):
        return 0
    return 1 if element is t.F16 else by_integer_code * (3 if element.bits <= 8 else 1)


def _rule(names: str, cost: int, emit: Callable[..., V]) -> None:
    RULES.update(dict.fromkeys(names.split(), Rule(emit, cost)))


def _float_rule(names: str, cost: int, compute: Callable[..., V], flushes: bool = False) -> None:
    """`compute` sees floats or doubles. It `flushes` if it sees to `flush_to_zero` itself."""

    def emit(op: Op, *operands: V) -> V:
        flush = op.attrs.get("flush_to_zero") and not flushes
        values = [_prepared(x, v.element, flush) for x, v in zip(operands, op.inputs, strict=True)]
        mode = op.attrs.get("rounding_mode")
        result = _flushed(compute(op, *values), flush)
        if op.name in ("addf", "subf", "mulf", "divf") and mode not in _DIRECTED:
            return convert.narrow_result(result, op.result.element)
        return convert.narrow(
            result, op.result.element, mode if mode in _DIRECTED else "nearest_even"
        )

    _rule(names, cost, emit)


def _prepared(value: V, element: t.Element, flush: object) -> V:
    """Widened and flushed. A value that is the same in all lanes stays recognisably so."""
    if not element.is_float:
        return value
    source = value if value.scalar is None else value.scalar
    return _flushed(convert.widen(source, element), flush).splat(value.lanes)


def _flushed(value: V, flush: object) -> V:
    if not flush or (value.known is not None and not 0 < abs(value.known) < 2.0**-126):
        return value
    return flush_subnormal(value)


def _signed(op: Op) -> bool:
    return op.attrs.get("signedness") == "signed"


def _source(op: Op, x: V) -> V:
    return convert.widen(x, op.inputs[0].element)


def _compare_ints(op: Op, x: V, y: V) -> V:
    predicate = _PREDICATES[op.attrs["comparison_predicate"]]
    prefix = "" if predicate in ("eq", "ne") else "s" if _signed(op) else "u"
    return x.compare(prefix + predicate, y)


def _compare_floats(op: Op, x: V, y: V) -> V:
    predicate = op.attrs["comparison_ordering"][0] + _PREDICATES[op.attrs["comparison_predicate"]]
    return _source(op, x).compare(predicate, _source(op, y))


def _offset(op: Op, pointer: V, count: V) -> V:
    element = op.result.element
    assert isinstance(element, t.Pointer)
    return integers.offset_pointer(pointer, count, element.pointee)


def _resize(op: Op, x: V) -> V:
    return integers.resize(x, op["source"].element, op.result.element, _signed(op))


def _basic(op: Op, *operands: V) -> V:
    return floats.basic(op.name, list(operands), op.result.element, op.attrs["rounding_mode"])


def _extremum(op: Op, x: V, y: V) -> V:
    return floats.extremum(x, y, op.name == "maxf", op.attrs["propagate_nan"])


# fmt: off
_rule("addi subi muli andi ori xori", 1, lambda op, x, y: x.op(op.name[:-1], y))
_rule("maxi mini", 1, lambda op, x, y: x.intrinsic("us"[_signed(op)] + op.name[:-1], y))
_rule("negi", 1, lambda op, x: -x)
_rule("absi", 1, lambda op, x: (x < 0).select(-x, x))
_rule("shli", 1, lambda op, x, y: integers.shift("shl", x, y))
_rule("shri", 1, lambda op, x, y: integers.shift("ashr" if _signed(op) else "lshr", x, y))
_rule("mulhii", 5, lambda op, x, y: integers.high_product(x, y))
_rule("divi", 20, lambda op, x, y: integers.divide(x, y, _signed(op), op.attrs["rounding"]))
_rule("remi", 20, lambda op, x, y: integers.remainder(x, y, _signed(op)))
_rule("cmpi", 1, _compare_ints)
_rule("cmpf", 1, _compare_floats)
_rule("select", 1, lambda op, condition, x, y: condition.select(x, y))
_rule("offset", 2, _offset)

_rule("int_to_ptr ptr_to_int ptr_to_ptr", 0, lambda op, x: x)
_rule("bitcast", 0, lambda op, x: x.bitcast(register_kind(op.result.element)))
_rule("exti trunci", 1, _resize)
_rule("ftof", 1, lambda op, x:
      convert.narrow(_source(op, x), op.result.element, op.attrs["rounding_mode"]))
_rule("ftoi", 6, lambda op, x: convert.float_to_int(_source(op, x), op.result.element, _signed(op)))
_rule("itof", 1, lambda op, x: convert.int_to_float(x, op.result.element, _signed(op)))

_rule("absf", 1, lambda op, x: x.intrinsic("fabs") if x.is_float else x & 0x7FFF)
_rule("negf", 1, lambda op, x: -x if x.is_float else x ^ 0x8000)
_float_rule("addf subf mulf fma", 1, _basic)
_float_rule("divf sqrt", 10, _basic)
_float_rule("maxf minf", 3, _extremum)
_float_rule("ceil floor", 2, lambda op, x: x.intrinsic(op.name))
_float_rule("remf", 300, lambda op, x, y: x.op("frem", y))

_float_rule("exp", 12, lambda op, x: exponential.exp(x))
_float_rule("exp2", 10, lambda op, x: exponential.exp2(x, op.attrs["flush_to_zero"]), flushes=True)
_float_rule("log log2", 18, lambda op, x: logarithm.log(x, base_two=op.name == "log2"))
_float_rule("tanh", 18, lambda op, x: hyperbolic.tanh(x))
_float_rule("sinh", 40, lambda op, x: hyperbolic.sinh(x))
_float_rule("cosh", 40, lambda op, x: hyperbolic.cosh(x))
_float_rule("sin cos", 36, lambda op, x: trigonometry.circular(op.name, x))
_float_rule("tan", 130, lambda op, x: trigonometry.circular(op.name, x))
_float_rule("atan2", 50, lambda op, y, x: trigonometry.atan2(y, x))
_float_rule("rsqrt", 6, lambda op, x: power.rsqrt(_flushed(x, op.attrs["flush_to_zero"])),
            flushes=True)
_float_rule("pow", 130, lambda op, x, y: power.float_power(x, y))
_float_rule("fpowi", 130, lambda op, x, n: power.integer_power(x, n))
# fmt: on
