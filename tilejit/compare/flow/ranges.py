"""The signed range of an integer term, from the ranges of its operands."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilejit import limits
from tilejit.compare.flow.terms import Range, Term
from tilejit.ir import types as t

TRUE, FALSE = -1, 0  # an i1, read as signed
_Binary = Callable[[int, int], int]
_WRAPPING: dict[str, _Binary] = {"addi": operator.add, "subi": operator.sub, "muli": operator.mul}
_BITWISE: dict[str, _Binary] = {"andi": operator.and_, "ori": operator.or_, "xori": operator.xor}
_DIVISIONS: dict[str, _Binary] = {
    "negative_inf": operator.floordiv,
    "positive_inf": lambda a, b: -(-a // b),
    "zero": lambda a, b: a // b if a >= 0 else -(-a // b),
}
_SAME_ELEMENTS = ("splat", "reshape", "broadcast", "permute")


def full_range(type: t.Type | None) -> Range | None:
    element = type.element if isinstance(type, t.TileType) else None
    if not isinstance(element, t.Scalar) or element.is_float:
        return None
    return -(1 << element.bits - 1), (1 << element.bits - 1) - 1


def is_natural(term: Term) -> bool:
    return term.range is not None and term.range[0] >= 0


def range_of(term: Term) -> Range | None:
    full = full_range(term.type)
    if full is None:
        return None
    low, high = _unwrapped(term, full[1]) or full
    if low == high:
        return (t.to_signed(low, term.tile.element.bits),) * 2
    return (low, high) if full[0] <= low < high <= full[1] else full


def _unwrapped(term: Term, largest: int) -> Range | None:
    """The range over true integers, which the caller checks against the type."""
    op, attrs = term.op, term.attrs
    if op == "constant":
        return attrs["bits"], attrs["bits"]
    if op == "iota":
        return 0, term.tile.size - 1
    if op == "block":
        return 0, limits.GRID_AXIS - 1
    if op == "grid":
        return 1, limits.GRID_AXIS
    ranges = [arg.range for arg in term.args if arg.range]
    if not ranges or len(ranges) != len(term.args):
        return None
    a = ranges[0]
    if op in _SAME_ELEMENTS or op == "trunci":
        return a
    if op == "select":
        return min(ranges[1][0], ranges[2][0]), max(ranges[1][1], ranges[2][1])
    if op == "counter":
        signed = not attrs["unsigned"] or min(a[0], ranges[1][0]) >= 0
        return (a[0], ranges[1][1] - 1) if signed else None
    if op == "exti":
        if attrs["signedness"] == "signed":
            return a
        size = 1 << term.args[0].tile.element.bits
        return (a[0] % size, a[1] % size) if a[1] < 0 or a[0] >= 0 else (0, size - 1)
    if len(ranges) == 2 and attrs.get("signedness") != "unsigned":
        return _binary(op, attrs, a, ranges[1], largest.bit_length())
    return None


def _corners(function: _Binary, a: Sequence[int], b: Sequence[int]) -> Range:
    values = [function(x, y) for x in a for y in b]
    return min(values), max(values)


def _binary(op: str, attrs: Mapping[str, Any], a: Range, b: Range, top_bit: int) -> Range | None:
    exact = a[0] == a[1] and b[0] == b[1]
    if op in _WRAPPING:
        return _corners(_WRAPPING[op], a, b)
    if op in _BITWISE and exact:
        return _corners(_BITWISE[op], a, b)
    if op == "andi" and max(a[0], b[0]) >= 0:
        return 0, min(high for low, high in (a, b) if low >= 0)
    if op in ("mini", "maxi"):
        return _corners(min if op == "mini" else max, a, b)
    if op in ("shli", "shri") and b[0] >= 0 and b[1] <= top_bit:
        return _corners(operator.lshift if op == "shli" else operator.rshift, a, b)
    # Division by zero is undefined, so it adds nothing to a range.
    if op == "divi" and b[0] >= 0 and b[1] > 0:
        return _corners(_DIVISIONS[attrs["rounding"]], a, (max(b[0], 1), b[1]))
    if op == "remi" and a[0] >= 0 and b != (0, 0):
        limit = max(-b[0], b[1])
        return (a[0] % limit,) * 2 if exact else (0, min(a[1], limit - 1))
    if op == "cmpi":
        apart = a[1] < b[0] or b[1] < a[0]
        always, never = {
            "less_than": (a[1] < b[0], a[0] >= b[1]),
            "less_than_or_equal": (a[1] <= b[0], a[0] > b[1]),
            "equal": (exact and a == b, apart),
            "not_equal": (apart, exact and a == b),
        }[attrs["comparison_predicate"]]
        return (TRUE, TRUE) if always else (FALSE, FALSE) if never else None
    return None
