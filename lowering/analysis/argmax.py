"""Recognises a reduction that finds the first largest, or smallest, element and its position.

A body that only compares and selects is settled by how its arguments are ordered, so trying each
order shows what it does.
"""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

from tilejit.ir import types as t
from tilejit.ir.match import RESHAPING
from tilejit.ir.nodes import Block, Op, Value
from tilejit.ir.shapes import log2
from tilejit.lowering.analysis.axes import source_axis

_COMPARISONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less_than": operator.lt,
    "less_than_or_equal": operator.le,
    "greater_than": operator.gt,
    "greater_than_or_equal": operator.ge,
}
_LOGIC = {"andi": operator.and_, "ori": operator.or_, "xori": operator.xor}


class Argmax(NamedTuple):
    element: t.Element
    larger_wins: bool
    nan_wins: bool
    is_signed: bool


class _Argument(NamedTuple):
    operand: int  # 0 for an element, and 1 for a position
    owner: int  # 0 for the earlier element, and 1 for the later
    number: float


def _evaluate(op: Op, args: list[Any]) -> Any:
    """None for anything but a comparison of like arguments, logic or a choice."""
    kinds = [type(arg) for arg in args]
    if op.name in ("cmpf", "cmpi") and kinds == [_Argument] * 2:
        lhs, rhs = args
        if lhs.operand != rhs.operand:
            return None
        if math.isnan(lhs.number + rhs.number):
            return op.attrs["comparison_ordering"] == "unordered"
        return _COMPARISONS[op.attrs["comparison_predicate"]](lhs.number, rhs.number)
    if op.name in _LOGIC and kinds == [bool] * 2:
        return _LOGIC[op.name](*args)
    if op.name == "select" and kinds[0] is bool:
        return args[1] if args[0] else args[2]
    if op.name == "constant" and op.result.element is t.I1:
        return bool(op.attrs["value"].bits[0])
    return None


def _winner(body: Block, earlier: float, later: float) -> int | None:
    """Whose element and position the body gives, if that is the same in either order."""
    outcomes = set()
    for first, second in ((0, 1), (1, 0)):
        args = [_Argument(0, n, (earlier, later)[n]) for n in (first, second)]
        args += [_Argument(1, n, n) for n in (first, second)]
        values: dict[Value, Any] = dict(zip(body.args, args, strict=True))
        for op in body.ops[:-1]:
            values.update(dict.fromkeys(op.results, _evaluate(op, [*map(values.get, op.inputs)])))
        for operand, result in enumerate(map(values.get, body.ops[-1].inputs)):
            is_like = isinstance(result, _Argument) and result.operand == operand
            outcomes.add(result.owner if result and is_like else None)
    return outcomes.pop() if len(outcomes) == 1 else None


def _counts(positions: Value, axis: int | None) -> bool:
    """Whether the tile is 0, 1, 2 and so on along this axis, without wrapping."""
    while (op := positions.op) and op.name in RESHAPING and axis is not None:
        positions, axis = op.inputs[0], source_axis(op, axis)
    fits = log2(positions.tile.size) < positions.element.bits
    return bool(op and op.name == "iota" and axis is not None and fits)


def argmax_of(reduce: Op) -> Argmax | None:
    body, element, nan = reduce.regions[0], reduce.inputs[0].element, math.nan
    if len(reduce.inputs) != 2 or element.bits < 8:
        return None
    if not _counts(reduce.inputs[1], reduce.attrs["dim"]):
        return None
    signs = {
        op.attrs["signedness"]
        for op in body.ops
        if op.name == "cmpi" and op.attrs["comparison_predicate"] not in ("equal", "not_equal")
        if not set(op.inputs).issubset(body.args[2:])
    }
    cases = [(0, 0), (0, 1), (1, 0)] + [(nan, nan), (0, nan), (nan, 0)] * element.is_float
    winners = [_winner(body, *case) for case in cases]
    for tie, *sides in (winners[n : n + 3] for n in range(0, len(winners), 3)):
        if tie != 0 or set(sides) != {0, 1} or len(signs) > 1:
            return None
    return Argmax(element, winners[1] == 1, winners[4:5] == [1], "signed" in signs)
