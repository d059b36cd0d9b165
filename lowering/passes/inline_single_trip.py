"""Puts a loop's body in its place, for launches in which it runs exactly once.

Kernels loop along their rows so that any length works, but one tile often holds the whole row.
Without the loop, its carried tiles need no memory and their padded tails are computed once.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from tilejit.ir.effects import carried_arguments
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.lowering.analysis.scalars import GRID_QUERIES, Scalars, has_plain_bounds
from tilejit.lowering.analysis.uses import Plan
from tilejit.lowering.passes.resize_blocks import Rewriter, tidy


def counted_loops(function: Function, scalars: Scalars) -> list[Op]:
    """Those whose trips follow from the launch's arguments alone, and always reach their end."""
    plan, ops = Plan(function), list(function.body.walk())
    # A power takes a shortcut, which rounds differently, if its exponent turns out to be constant.
    if _follow_a_loop([op.inputs[1] for op in ops if op.name in ("pow", "fpowi")], function):
        return []

    def is_counted(loop: Op) -> bool:
        if not (has_plain_bounds(loop) and scalars.numbers.keys() >= set(loop.inputs[:3])):
            return False
        behind = scalars.behind(scalars.numbers[bound] for bound in loop.inputs[:3])
        sources = (scalars.list[number].value.op for number in behind)
        return not any(op and op.name in GRID_QUERIES for op in sources)

    loops = (op for op in ops if op.name == "for")
    return [op for op in loops if plan.exits[op] == op.regions[0].ops[-1:] and is_counted(op)]


def _follow_a_loop(values: list[Value], function: Function) -> bool:
    pending, seen = list(values), set(function.body.args)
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
    loops = (op for op in new.body.walk() if op.name == "for" and op.serial in serials)
    inline_loops(new, {loop: loop["lowerBound"] for loop in loops})
    tidy(new)
    return new


def inline_loops(function: Function, counters: dict[Op, Value | None]) -> None:
    """Puts one trip in each loop's place. Its counter becomes the value given, if it is used."""
    values: dict[Value, Value] = {}

    def inlined(block: Block) -> Iterator[Op]:
        for op in block.ops:
            op.operands = {
                name: [values.get(v, v) for v in old] for name, old in op.operands.items()
            }
            if op not in counters:
                for region in op.regions:
                    region.ops = list(inlined(region))
                yield op
                continue
            values.update(zip(carried_arguments(op), op.operands["initValues"], strict=True))
            if counter := counters[op]:
                values[op.regions[0].args[0]] = values.get(counter, counter)
            *ops, last = inlined(op.regions[0])
            values.update(zip(op.results, last.inputs, strict=True))
            yield from ops

    function.body.ops = list(inlined(function.body))
