"""Elementwise ops on floats. Each works in float64 and rounds once to its own type."""

from __future__ import annotations

import math
import operator
import sys
from fractions import Fraction
from typing import Any

import numpy as np

from tilejit.interp.integers import COMPARISONS
from tilejit.interp.numbers import Array, Rule, decode, encode, integer, wrap
from tilejit.ir import types as t
from tilejit.ir.literals.floats import FORMATS
from tilejit.ir.nodes import Op

_DIRECTED = ("zero", "negative_inf", "positive_inf")


def _mode(op: Op) -> str:
    mode = op.attrs.get("rounding_mode", "nearest_even")
    return "nearest_even" if mode in ("approx", "full") else mode


def _flush(bits: Array) -> Array:
    return np.where(bits & 0x7F800000, bits, bits & 0x80000000)


def _rule(function: Rule) -> Rule:
    def rule(op: Op, *tiles: Array) -> Array:
        flush = _flush if op.attrs.get("flush_to_zero") else np.asarray
        values = [decode(flush(tile), op.inputs[0].element) for tile in tiles]
        return flush(encode(function(op, *values), op.result.element, _mode(op)))

    return rule


def _to_double(exact: Fraction, mode: str) -> float:
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    up = mode == "positive_inf" or (mode == "zero" and exact < 0)
    if mode in _DIRECTED and (nearest < exact if up else nearest > exact):
        return math.nextafter(nearest, math.inf if up else -math.inf)
    return nearest


def _exactly(function: Rule, mode: str, usual: Array, *operands: Array) -> Array:
    """f64 has no wider type to work in, so use fractions. `usual` serves for the special cases."""

    def lane(usual: float, *values: float) -> float:
        if not all(map(math.isfinite, values)) or (function is operator.truediv and not values[1]):
            return usual
        exact = function(*map(Fraction, values))
        return _to_double(exact, mode) if exact else usual

    return np.asarray(np.frompyfunc(lane, 1 + len(operands), 1)(usual, *operands), np.float64)


def _rounded_sum(a: Array, b: Array, mode: str) -> Array:
    """Only the sign of an exact zero depends on the mode."""
    return -(-a - b) if mode == "negative_inf" else a + b


def _odd_sum(a: Array, b: Array, mode: str) -> Array:
    """a + b, made odd where it is inexact, so that rounding it again does no harm."""
    total = _rounded_sum(a, b, mode)
    part = total - a
    error = (a - (total - part)) + (b - part)
    nudge = np.isfinite(total) & (error != 0) & (total.view(np.uint64) & 1 == 0)
    return np.where(nudge, np.nextafter(total, error * np.inf), total)


def _add(op: Op, a: Array, b: Array) -> Array:
    mode = _mode(op)
    if mode not in _DIRECTED:
        return a + b  # float64 has over twice the digits of f32, so rounding twice is harmless
    if op.result.element is t.F64:
        return _exactly(operator.add, mode, _rounded_sum(a, b, mode), a, b)
    return _odd_sum(a, b, mode)


def _fma(op: Op, a: Array, b: Array, c: Array) -> Array:
    mode = _mode(op)
    if op.result.element is not t.F64:
        return _odd_sum(a * b, c, mode)
    finite_product = np.isfinite(a) & np.isfinite(b)  # although it may overflow float64
    usual = np.where(finite_product & np.isinf(c), c, _rounded_sum(a * b, c, mode))
    return _exactly(lambda a, b, c: a * b + c, mode, usual, a, b, c)


def _product(function: Rule, op: Op, a: Array, b: Array) -> Array:
    # For narrower types, float64 lands on one of their values only if the exact result does.
    if op.result.element is t.F64 and _mode(op) in _DIRECTED:
        return _exactly(function, _mode(op), function(a, b), a, b)
    return function(a, b)


def _divide(op: Op, a: Array, b: Array) -> Array:
    if op.attrs["rounding_mode"] == "approx":  # the GPU's reciprocal of a huge divisor is zero
        return np.where(np.abs(b) > 2.0**126, a * np.copysign(0, b), a / b)
    return _product(operator.truediv, op, a, b)


def _near_root(x: Fraction) -> Fraction:
    """A fraction that rounds to a double in every mode as the square root of x does."""
    scale = 1 << 2 * sys.float_info.mant_dig - sys.float_info.min_exp // 2
    square = max(int(x * scale * scale), 0)
    root = math.isqrt(square)
    return Fraction(2 * root + (root * root != square), 2 * scale)


def _sqrt(op: Op, a: Array) -> Array:
    if op.result.element is t.F64 and _mode(op) in _DIRECTED:
        return _exactly(_near_root, _mode(op), np.sqrt(a), a)
    return np.sqrt(a)


def maximum(a: Array, b: Array, propagate_nan: bool = False) -> Array:
    b_wins = (b > a) | (b == a) & np.signbit(a) | np.isnan(b if propagate_nan else a)
    return np.where(b_wins, b, a)


def minimum(a: Array, b: Array, propagate_nan: bool = False) -> Array:
    return -maximum(-a, -b, propagate_nan)


def _wide(element: t.Element) -> Any:
    return np.longdouble if element is t.F64 else np.float64


def _narrowed(value: Array, element: t.Element) -> Array:
    """The 16-bit types take f32's result and round that."""
    return value.astype(np.float64 if element is t.F64 else np.float32).astype(np.float64)


def _transcendental(function: Rule) -> Rule:
    def evaluate(op: Op, *values: Array) -> Array:
        element = op.result.element
        # Multiplying by 1 quiets a signalling NaN, for which C's pow makes an exception.
        return _narrowed(function(*(x.astype(_wide(element)) * 1 for x in values)), element)

    return _rule(evaluate)


def _integer_power(op: Op, base: Array, exponent: Array) -> Array:
    element = op.result.element
    x, n = decode(base, element) * 1, integer(exponent, op["exponent"].element, signed=True)
    size = np.float_power(np.abs(x).astype(_wide(element)), n.astype(_wide(element)))
    return encode(_narrowed(np.where(np.signbit(x) & (n & 1 == 1), -size, size), element), element)


def _compare(op: Op, lhs: Array, rhs: Array) -> Array:
    a, b = decode(lhs, op["lhs"].element), decode(rhs, op["lhs"].element)
    holds = COMPARISONS[op.attrs["comparison_predicate"]](a, b)
    unordered = op.attrs["comparison_ordering"] == "unordered"
    return wrap(np.where(np.isnan(a) | np.isnan(b), unordered, holds), t.I1)


def _to_integer(op: Op, source: Array) -> Array:
    value, element = decode(source, op["source"].element), op.result.element
    if element is t.I1:
        return wrap(value != 0, t.I1)
    signed = op.attrs["signedness"] == "signed"
    kind = np.int64 if signed else np.uint64
    end = 1 << element.bits - signed
    value = np.maximum(np.where(np.isnan(value), 0, value), -float(end) if signed else 0)
    too_large = value >= float(end)
    number = np.where(too_large, 0, value).astype(kind)
    return wrap(np.where(too_large, kind(end - 1), number), element)


def _from_integer(op: Op, source: Array) -> Array:
    number = integer(source, op["source"].element, op.attrs["signedness"] == "signed")
    size = np.abs(number).view(np.uint64)
    if op.result.element is not t.F64:  # keep one sticky bit for those that float64 would drop
        size = np.where(size >> 53, (size | (size & 0x7FF) + 0x7FF) >> 11 << 11, size)
    value = size.astype(np.float64)
    return encode(np.where(number < 0, -value, value), op.result.element)


_TRANSCENDENTALS: dict[str, Rule] = {
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh,
    "exp": np.exp, "exp2": np.exp2, "log": np.log, "log2": np.log2, "atan2": np.arctan2,
    "pow": np.float_power,  # np.power takes shortcuts that miss C's special cases
    "rsqrt": lambda x: 1 / np.sqrt(x),
}  # fmt: skip

RULES: dict[str, Rule] = {
    "absf": lambda op, bits: bits & FORMATS[op.result.element].sign_bit - 1,
    "negf": lambda op, bits: bits ^ FORMATS[op.result.element].sign_bit,
    "ceil": _rule(lambda op, a: np.ceil(a)),
    "floor": _rule(lambda op, a: np.floor(a)),
    "addf": _rule(_add),
    "subf": _rule(lambda op, a, b: _add(op, a, -b)),
    "mulf": _rule(lambda op, a, b: _product(operator.mul, op, a, b)),
    "divf": _rule(_divide),
    "fma": _rule(_fma),
    "sqrt": _rule(_sqrt),
    "remf": _rule(lambda op, a, b: np.fmod(a, b)),
    "maxf": _rule(lambda op, a, b: maximum(a, b, op.attrs["propagate_nan"])),
    "minf": _rule(lambda op, a, b: minimum(a, b, op.attrs["propagate_nan"])),
    "fpowi": _integer_power,
    "cmpf": _compare,
    "ftof": _rule(lambda op, a: a),
    "ftoi": _to_integer,
    "itof": _from_integer,
    **{name: _transcendental(function) for name, function in _TRANSCENDENTALS.items()},
}
