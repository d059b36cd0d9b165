"""Finds the carried tiles that one `mma` alone advances, and that nothing else reads."""

from __future__ import annotations

from typing import NamedTuple

from tilejit.ir import types as t
from tilejit.ir.match import PRODUCTS, constant_of, is_one_matrix, rounds_plainly, without_reshaping
from tilejit.ir.nodes import Op, Value
from tilejit.ir.walk import carried_arguments
from tilejit.lowering.analysis.uses import Uses


class Accumulator(NamedTuple):
    """`acc = mma(a, b, acc)`; or, with an `addition`, `acc += mma(a, b, 0)`."""

    product: Op
    addition: Op | None


def find_accumulators(uses: Uses, loops: list[Op]) -> dict[Value, Accumulator]:
    return {
        arg: found
        for loop in loops
        for position, arg in enumerate(carried_arguments(loop))
        if (found := _accumulator(uses, loop, position))
    }


def _accumulator(uses: Uses, loop: Op, position: int) -> Accumulator | None:
    arg, body = carried_arguments(loop)[position], loop.regions[0]
    if uses.exits[loop] != body.ops[-1:] or len(uses.users[arg]) != 1:
        return None
    (step,), end = uses.users[arg], body.ops[-1]
    if not (
        step.name in (*PRODUCTS, "addf")
        and uses.block_of[step] is body
        and step.inputs.count(arg) == 1
        and is_one_matrix(arg)
        and arg.tile.size > 1
        and arg.element in (t.F32, t.F64, t.I32)  # f16 must round at every step
        and uses.users[step.result] == [end]
        and [n for n, v in enumerate(end.inputs) if v is step.result] == [position]
    ):
        return None
    if step.name in PRODUCTS:
        return Accumulator(step, None) if step["acc"] is arg else None
    term = step["rhs" if step["lhs"] is arg else "lhs"]
    if not (term.op and term.op.name == "mmaf" and rounds_plainly(step.attrs)):
        return None
    is_own = uses.block_of[term] is body and uses.users[term] == [step]
    starts_at_zero = constant_of(without_reshaping(term.op["acc"])) == 0
    return Accumulator(term.op, step) if is_own and starts_at_zero else None
