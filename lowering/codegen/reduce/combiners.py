"""The body of a `reduce` or a `scan`, which runs on whole vectors where it can."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilejit.ir.nodes import Block, Op, Value
from tilejit.ir.shapes import log2
from tilejit.ir.table import OPS
from tilejit.lowering.analysis.combiners import is_lanewise
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics import elementwise
from tilejit.lowering.numerics.elements import from_bits


class Body:
    """The combining function. The first of each pair of arguments is the earlier part."""

    def __init__(self, ctx: Context, op: Op) -> None:
        self.ctx, self.block = ctx, op.regions[0]
        self.widest = log2(ctx.b.machine.lanes) if is_lanewise(op) else 0

    def __call__(self, earlier: Sequence[V], later: Sequence[V]) -> list[V]:
        args = [value for pair in zip(earlier, later, strict=True) for value in pair]
        values = dict(zip(self.block.args, args, strict=True))
        if self.widest:
            return self._evaluate(self.block, values, args[0].lanes)
        for arg, value in values.items():
            self.ctx.set_scalar(arg, value)
        self.ctx.lower(self.block)
        return [self.ctx.scalar(value) for value in self.block.ops[-1].inputs]

    def settles(self, term: V) -> V | None:
        """Whether combining with this a second time changes nothing. For a body of one op."""
        name = next(op.name for op in self.block.ops if op not in self.ctx.uses.dead)
        if name in ("maxf", "minf", "maxi", "mini", "andi", "ori"):
            return term.b.const("i1", 1)
        return ~term.ne(0).any() if name in ("addf", "addi", "xori") else None

    def _evaluate(self, block: Block, values: dict[Value, V], lanes: int) -> list[V]:
        for op in block.ops:
            if op in self.ctx.uses.dead:
                continue
            operands = [
                values[value] if value in values else self.ctx.scalar(value).splat(lanes)
                for value in op.inputs
            ]
            if op.name == "constant":
                element, bits = op.attrs["value"]
                results = [from_bits(self.ctx.b, bits[0], element).splat(lanes)]
            elif op.name == "if":
                branches = (self._evaluate(region, values, lanes) for region in op.regions)
                results = [operands[0].select(*pair) for pair in zip(*branches, strict=True)]
            elif OPS[op.name].role == "elementwise":
                results = [elementwise.apply(op, operands)]
            else:
                results = operands
            values.update(zip(op.results, results, strict=False))
        return results


class Comparison(NamedTuple):
    """Keeps the earlier operand unless the later is beyond it."""

    widest: int
    larger: bool

    def __call__(self, earlier: Sequence[V], later: Sequence[V]) -> list[V]:
        (old,), (new,) = earlier, later
        return [(new > old if self.larger else new < old).select(new, old)]

    def settles(self, term: V) -> V | None:
        return term.b.const("i1", 1)


Combiner = Body | Comparison
