"""Finds the integers that wrap, and the floats that become NaN or infinite."""

from __future__ import annotations

import functools

import numpy as np

from tilejit.interp.numbers import Array, Rule, decode, integer
from tilejit.ir import types as t
from tilejit.ir.nodes import Op
from tilejit.ir.table import OPS

_EXACT: dict[str, Rule] = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "shli": lambda a, count: a * 2.0 ** np.clip(count, 0, 64),
    "trunci": lambda a: a,
}
_HASHING = ("andi", "ori", "xori", "remi", "shri", "mulhii", "bitcast", "pack", "unpack")


def may_wrap(op: Op) -> bool:
    """Narrower integers are data, and wrap on purpose."""
    return op.name in _EXACT and op.result.element.bits >= 32


def wrapped_lanes(op: Op, tiles: list[Array], result: Array) -> Array:
    numbers = (integer(tile, op.inputs[0].element, True).astype(float) for tile in tiles)
    error = _EXACT[op.name](*numbers) - integer(result, op.result.element, True)
    return np.abs(error) > 2.0 ** (op.result.element.bits - 1)


def forgives_wrapping(op: Op) -> bool:
    """Whether it takes its operands as bits, as a hash does, or as unsigned numbers."""
    if op.name in _HASHING:
        return op.result.element is not t.I1
    is_unsigned = op.attrs.get("signedness") == "unsigned" and op.name != "cmpi"
    return is_unsigned or op.result.element.is_float


def nonfinite_lanes(op: Op, tiles: list[Array], result: Array) -> tuple[Array, Array, Array]:
    """Where a float result is finite; where this op made a NaN; and where it made an infinity."""
    number, is_product = decode(result, op.result.element), op.name.startswith("mma")
    finite, computes = np.isfinite(number), OPS[op.name].role == "elementwise" or is_product
    if finite.all() or not computes or op.name in ("bitcast", "select"):
        return finite, np.False_, np.False_
    sizes = [
        np.abs(decode(tile, value.element))
        for tile, value in zip(tiles, op.inputs, strict=True)
        if value.element.is_float
    ]
    if is_product:
        axes = zip(sizes, (-1, -2, (), -1, -2), strict=False)
        sizes = [size.max(axis, keepdims=True) for size, axis in axes]
    largest = functools.reduce(np.maximum, sizes, np.float64(0))
    return finite, np.isnan(number) & ~np.isnan(largest), np.isinf(number) & np.isfinite(largest)
