"""What the body of a `reduce` or a `scan` does."""

from __future__ import annotations

import math

from tilejit.ir import types as t
from tilejit.ir.literals import floats
from tilejit.ir.match import is_lazy
from tilejit.ir.nodes import Op
from tilejit.lowering.analysis.uses import Uses


def is_lanewise(fold: Op) -> bool:
    """Whether the body can run on whole vectors."""
    for op in fold.regions[0].walk():
        is_scalar = all(
            isinstance(v.type, t.TileType) and v.type.size == 1 for v in op.inputs + op.results
        )
        if not (is_scalar and (is_lazy(op) or op.name in ("constant", "if", "yield"))):
            return False
    return True


def _only_op(fold: Op, uses: Uses) -> Op | None:
    body = fold.regions[0]
    ops = [op for op in body.ops if op not in uses.dead]
    if len(ops) != 2 or len(body.args) != 2 or not is_lanewise(fold):
        return None
    takes_both = set(ops[0].inputs) == set(body.args)
    return ops[0] if takes_both and ops[1].inputs == ops[0].results else None


def plain_extremum(fold: Op, uses: Uses) -> bool | None:
    """For a plain maximum or minimum of f32 or f64 that skips NaN: whether it is the first."""
    op = _only_op(fold, uses)
    if not op or op.name not in ("maxf", "minf") or op.result.element not in (t.F32, t.F64):
        return None
    return None if op.attrs["propagate_nan"] or op.attrs["flush_to_zero"] else op.name == "maxf"


def neutral_bits(fold: Op, uses: Uses) -> int | None:
    """The identity of a body that is one commutative op, which lanes may apply in any order."""
    if not (op := _only_op(fold, uses)):
        return None
    element = op.result.element
    if element.is_float:
        plain = op.attrs.get("rounding_mode", "nearest_even") == "nearest_even"
        skips_nan = not op.attrs.get("propagate_nan")
        values = {"maxf": math.nan if skips_nan else -math.inf}
        values["minf"] = -values["maxf"]
        if element.bits >= 32 and plain:  # a long 16-bit sum stalls unless it is a tree
            values |= {"addf": -0.0, "mulf": 1.0}
        bits = floats.encode(values[op.name], element) if op.name in values else None
    else:
        lowest = (op.attrs.get("signedness") == "signed") << element.bits - 1
        bits = {"addi": 0, "ori": 0, "xori": 0, "muli": 1, "andi": -1, "maxi": lowest,
                "mini": lowest - 1}.get(op.name)  # fmt: skip
    return bits
