"""Puts a loop's body in its place, for launches in which it runs exactly once.

Kernels loop along their rows so that any length works, but one tile often holds the whole row.
Without the loop, its carried tiles need no memory and their padded tails are computed once.
"""

from __future__ import annotations

from collections.abc import Collection

from tilejit.ir.effects import carried_arguments
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.lowering.formulas import GRID_QUERIES, Formulas, has_plain_bounds
from tilejit.lowering.plan import Plan
from tilejit.lowering.widening import Rewriter, blocks_of, tidy


def counted_loops(function: Function, formulas: Formulas) -> list[Op]:
    """Those whose trips follow from the launch's arguments alone, and always reach their end."""
    plan, ops = Plan(function), list(function.body.walk())
    # A power takes a shortcut, which rounds differently, if its exponent turns out to be constant.
    if any(op.name in ("pow", "fpowi") and _follows_a_loop(op.inputs[1], function) for op in ops):
        return []

    def is_counted(loop: Op) -> bool:
        if not (has_plain_bounds(loop) and formulas.numbers.keys() >= set(loop.inputs[:3])):
            return False
        behind = formulas.behind(formulas.numbers[bound] for bound in loop.inputs[:3])
        sources = (formulas.list[number].value.op for number in behind)
        return not any(op and op.name in GRID_QUERIES for op in sources)

    loops = (op for op in ops if op.name == "for")
    return [op for op in loops if plan.exits[op] == op.regions[0].ops[-1:] and is_counted(op)]


def _follows_a_loop(value: Value, function: Function) -> bool:
    pending, seen = [value], set(function.body.args)
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            if value.op is None or value.op.regions:
                return True
            pending += value.op.inputs
    return False


def without_loops(function: Function, serials: Collection[int]) -> Function:
    """The loops with these numbers must each run once."""
    new = Rewriter([]).function(function)
    loops = {op for op in new.body.walk() if op.serial in serials}
    for block in reversed(blocks_of(new)):
        for loop in [op for op in block.ops if op in loops]:
            take_one_trip(new, block, loop, loop["lowerBound"])
    tidy(new)
    return new


def take_one_trip(function: Function, block: Block, loop: Op, counter: Value | None = None) -> None:
    """`counter` takes the place of the loop's own, if that is still used."""
    body, place = loop.regions[0], block.ops.index(loop)
    *ops, last = body.ops
    block.ops[place : place + 1] = ops
    values = dict(zip(carried_arguments(loop), loop.operands["initValues"], strict=True))
    if counter:
        values[body.args[0]] = counter
    for result, passed in zip(loop.results, last.inputs, strict=True):
        values[result] = values.get(passed, passed)
    for op in function.body.walk():
        op.operands = {name: [values.get(v, v) for v in old] for name, old in op.operands.items()}
