"""The body of a `reduce` or a `scan`, which runs on whole vectors where it can."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilejit.ir import floats
from tilejit.ir import types as t
from tilejit.ir.nodes import Block, Op, Value
from tilejit.ir.table import OPS
from tilejit.lowering.analysis.uses import RESHAPING
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.tiles.index import log2
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics import elementwise
from tilejit.lowering.numerics.elements import from_bits


class Body:
    """The combining function. The first of each pair of arguments is the earlier part."""

    def __init__(self, ctx: Context, op: Op) -> None:
        self.ctx, self.block = ctx, op.regions[0]
        self.widest = log2(ctx.b.machine.lanes) if all(map(_is_lanewise, self.block.walk())) else 0

    def __call__(self, earlier: Sequence[V], later: Sequence[V]) -> list[V]:
        args = [value for pair in zip(earlier, later, strict=True) for value in pair]
        values = dict(zip(self.block.args, args, strict=True))
        if self.widest:
            return self._evaluate(self.block, values, args[0].lanes)
        for arg, value in values.items():
            self.ctx.set_scalar(arg, value)
        self.ctx.lower(self.block)
        return [self.ctx.scalar(value) for value in self.block.ops[-1].inputs]

    def _evaluate(self, block: Block, values: dict[Value, V], lanes: int) -> list[V]:
        for op in block.ops:
            if op in self.ctx.plan.dead:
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

    def _only_op(self) -> Op | None:
        ops = [op for op in self.block.ops if op not in self.ctx.plan.dead]
        if len(ops) != 2 or len(self.block.args) != 2 or not self.widest:
            return None
        takes_both = set(ops[0].inputs) == set(self.block.args)
        return ops[0] if takes_both and ops[1].inputs == ops[0].results else None

    def extremum(self) -> bool | None:
        """For a plain maximum or minimum of f32 or f64 that skips NaN: whether it is the first."""
        op = self._only_op()
        if not op or op.name not in ("maxf", "minf") or op.result.element not in (t.F32, t.F64):
            return None
        return None if op.attrs["propagate_nan"] or op.attrs["flush_to_zero"] else op.name == "maxf"

    def neutral(self) -> V | None:
        """The identity of a body that is one commutative op, which lanes may apply in any order."""
        if not (op := self._only_op()):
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
        return None if bits is None else from_bits(self.ctx.b, bits, element)


class Comparison(NamedTuple):
    """Keeps the earlier operand unless the later is beyond it."""

    widest: int
    larger: bool

    def __call__(self, earlier: Sequence[V], later: Sequence[V]) -> list[V]:
        (old,), (new,) = earlier, later
        return [(new > old if self.larger else new < old).select(new, old)]


Combiner = Body | Comparison


def _is_lanewise(op: Op) -> bool:
    known = OPS[op.name].role == "elementwise" or op.name in (
        *RESHAPING,
        "constant",
        "if",
        "yield",
    )
    values = op.inputs + op.results
    return known and all(isinstance(v.type, t.TileType) and v.type.size == 1 for v in values)
