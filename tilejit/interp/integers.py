"""Elementwise ops on integers and pointers. Each works in 64 bits and keeps the low ones."""

from __future__ import annotations

import numpy as np

from tilejit.interp.numbers import UNKNOWN, Array, Rule, integer, pointers, wrap
from tilejit.ir.checks import pointee
from tilejit.ir.nodes import Op

COMPARISONS = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less_than": np.less,
    "less_than_or_equal": np.less_equal,
    "greater_than": np.greater,
    "greater_than_or_equal": np.greater_equal,
}


def _rule(function: Rule, signed: bool = False) -> Rule:
    def rule(op: Op, *tiles: Array) -> Array:
        element, is_signed = op.inputs[0].element, signed or op.attrs.get("signedness") == "signed"
        numbers = [integer(tile, element, is_signed) for tile in tiles]
        return wrap(function(op, *numbers), op.result.element)

    return rule


def _quotient(a: Array, b: Array, rounding: str) -> Array:
    b = b + (b == 0)  # x / 0 is undefined; it acts as x / 1
    floor = a // b
    inexact = floor * b != a
    up = {"negative_inf": False, "positive_inf": True, "zero": (a < 0) != (b < 0)}[rounding]
    return floor + (inexact & up)


def _remainder(op: Op, a: Array, b: Array) -> Array:
    return np.where(b == 0, 0, a - _quotient(a, b, "zero") * b)


def _shift_right(op: Op, a: Array, count: Array) -> Array:
    count = np.minimum(wrap(count, op.result.element), 64).astype(a.dtype)
    return a >> count // 2 >> (count + 1) // 2  # in two steps, so that 64 shifts everything out


def _high_product(op: Op, a: Array, b: Array) -> Array:
    width = op.result.element.bits
    if width < 64:
        return a * b >> width
    (a_high, a_low), (b_high, b_low) = divmod(a, 1 << 32), divmod(b, 1 << 32)
    carry, middle = divmod(a_high * b_low + (a_low * b_low >> 32), 1 << 32)
    return a_high * b_high + carry + (a_low * b_high + middle >> 32)


def _offset(op: Op, pointer: Array, offset: Array) -> Array:
    count, element = integer(offset, op["offset"].element, signed=True), pointee(op.result)
    distance = count >> 1 if element.bits == 4 else count * element.bytes
    return pointers(pointer["address"] + distance.view(np.uint64), pointer["origin"])


RULES: dict[str, Rule] = {
    "absi": _rule(lambda op, a: np.abs(a), signed=True),
    "negi": _rule(lambda op, a: np.negative(a)),
    "addi": _rule(lambda op, a, b: a + b),
    "subi": _rule(lambda op, a, b: a - b),
    "muli": _rule(lambda op, a, b: a * b),
    "mulhii": _rule(_high_product),
    "divi": _rule(lambda op, a, b: _quotient(a, b, op.attrs["rounding"])),
    "remi": _rule(_remainder),
    "maxi": _rule(lambda op, a, b: np.maximum(a, b)),
    "mini": _rule(lambda op, a, b: np.minimum(a, b)),
    "andi": lambda op, a, b: a & b,
    "ori": lambda op, a, b: a | b,
    "xori": lambda op, a, b: a ^ b,
    "shli": _rule(lambda op, a, count: np.where(count < 64, a << (count & 63), 0)),
    "shri": _rule(_shift_right),
    "cmpi": _rule(lambda op, a, b: COMPARISONS[op.attrs["comparison_predicate"]](a, b)),
    "exti": _rule(lambda op, a: a),
    "trunci": _rule(lambda op, a: a),
    "bitcast": lambda op, bits: bits,
    "select": lambda op, condition, yes, no: np.where(condition, yes, no),
    "offset": _offset,
    "int_to_ptr": lambda op, address: pointers(address, UNKNOWN),
    "ptr_to_int": lambda op, pointer: pointer["address"],
    "ptr_to_ptr": lambda op, pointer: pointer,
}
