"""Gives a function's memory ops the tokens that keep them in the order of the program."""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.ir.table import OPS
from tilejit.ir.transform.rewrite import Appender, Copier


def _takes_token(op: Op) -> bool:
    return "token" in OPS[op.name].operands


def _thread(block: Block, token: Value, ordered: set[Op], owners: dict[str, Op]) -> None:
    """`owners` has, for each terminator, the op that it would pass its values to."""
    for op in block.ops:
        if _takes_token(op):
            op.operands["token"], token = [token], op.results[-1]
        elif owners.get(op.name) in ordered:
            op.operands["operands"].append(token)
        elif op.regions:
            is_loop = op.name in ("for", "loop")
            inner = owners | dict.fromkeys(("continue", "break") if is_loop else ("yield",), op)
            if is_loop and op in ordered:
                op.operands["initValues"].append(token)
                op.regions[0].args.append(token := Value(t.TOKEN))
            for region in op.regions:
                _thread(region, token, ordered, inner)
            if op in ordered:
                op.add_results([t.TOKEN])
                token = op.results[-1]


def in_program_order(function: Function) -> Function:
    """For one that has no tokens."""
    new = Copier().function(function)
    controls = (op for op in new.body.walk() if OPS[op.name].role == "control")
    ordered = {
        op for op in controls if any(any(map(_takes_token, each.walk())) for each in op.regions)
    }
    start = Appender(Block(), new.body.ops[0]).op("make_token", [t.TOKEN], {})
    _thread(new.body, start.result, ordered, {})
    new.body.ops.insert(0, start)
    new.number_ops()
    return new
