"""Recognises the ops that a front end writes for the `%` of Python, whose result has y's sign."""

from __future__ import annotations

from tilejit.ir.match import constant_of, without_reshaping
from tilejit.ir.nodes import Op, Value
from tilejit.lowering.analysis.uses import Uses


def floored_remainder_ops(uses: Uses, remainder: Op) -> list[Op] | None:
    """Those of `r + y if (r < 0) != (y < 0) and r != 0 else r` that use r, with the choice last."""
    r, y, users = remainder.result, remainder["rhs"], uses.users[remainder.result]
    if remainder.attrs["signedness"] != "signed" or r.element.bits < 8 or len(users) != 4:
        return None
    choice = users[-1]
    if (
        choice.name != "select"
        or choice.inputs[2] is not r
        or uses.block_of[choice] is not uses.block_of[r]
    ):
        return None
    both, moved = (value.op for value in choice.inputs[:2])
    if not (both and both.name == "andi" and moved and moved.name == "addi"):
        return None
    differ, is_left = (value.op for value in both.inputs)
    if not (differ and differ.name == "xori" and is_left and moved.inputs == [r, y]):
        return None
    r_sign, y_sign = (value.op for value in differ.inputs)
    tests = (r_sign, "less_than", r), (y_sign, "less_than", y), (is_left, "not_equal", r)
    if not r_sign or not all(_compares_with_zero(*test) for test in tests):
        return None
    ops = [r_sign, differ, is_left, both, moved]
    return [*ops, choice] if all(len(uses.users[op.result]) == 1 for op in ops) else None


def _compares_with_zero(op: Op | None, predicate: str, value: Value) -> bool:
    if not op or op.attrs != {"comparison_predicate": predicate, "signedness": "signed"}:
        return False
    return op["lhs"] is value and constant_of(without_reshaping(op["rhs"])) == 0
