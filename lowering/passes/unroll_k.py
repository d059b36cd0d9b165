"""Rewrites a loop that only multiplies along K so that each trip takes several of its steps.

The products stop where the last real step would, so every sum sees the same terms in order.
"""

from __future__ import annotations

import contextlib
import dataclasses

from tilejit.ir import types as t
from tilejit.ir.effects import carried_arguments
from tilejit.ir.nodes import Function, Op
from tilejit.lowering.analysis.independence import DividedAxis, Missed, constant_of, require
from tilejit.lowering.analysis.uses import Plan, is_movable
from tilejit.lowering.codegen.tiles.index import log2
from tilejit.lowering.passes.resize_blocks import Appender, Rewriter

SHALLOWEST = 16  # a step must be whole trips of the matrix kernel's main loop
_LARGEST = 128 << 10  # bytes in a tile, as it is loaded or packed


class Steps(DividedAxis):
    """The loop's counter divides K. Raises Missed if it does anything else."""

    def __init__(self, plan: Plan, loop: Op) -> None:
        super().__init__()
        body, lower = loop.regions[0], constant_of(loop["lowerBound"])
        require(lower is not None and lower >= 0 and constant_of(loop["step"]) == 1)
        require(not loop.attrs["unsignedCmp"] and body.args[0].element.bits >= 32)
        require(body.ops[-1].name == "continue")
        sums = [arg for arg in carried_arguments(loop) if arg.type is not t.TOKEN]
        self.products = [product for arg in sums if (product := plan.long_products[arg])]
        require(sums and len(self.products) == len(sums))
        self._ids.add(body.args[0])
        for op in body.ops:
            if op in self.products:
                last = len(op.result.shape) - 1
                require([self.axes.get(op[side]) for side in ("lhs", "rhs")] == [last, last - 1])
                require(op["lhs"].shape[-1] >= SHALLOWEST)
            elif op.name == "load_view_tko":
                self._access(op)
            elif not self._passes_id(op) and not self.axes.keys().isdisjoint(op.inputs):
                self._follow(op)
            else:
                require(is_movable(op) or op.name in ("join_tokens", "continue"))

    def most_doublings(self, depth: int) -> int:
        largest = max(value.tile.size * max(4, value.element.bytes) for value in self.axes)
        step = max(op["lhs"].shape[-1] for op in self.products)
        return max(0, log2(min(depth // step, _LARGEST // largest)))


def product_loops(plan: Plan) -> dict[Op, Steps]:
    found = {}
    for loop in (op for op in plan.function.body.walk() if op.name == "for"):
        with contextlib.suppress(Missed):
            found[loop] = Steps(plan, loop)
    return found


def deepened(function: Function, log2_factors: dict[Op, tuple[Steps, int]]) -> Function:
    """Each of these loops gets the attribute `steps`: how many of its own one trip takes."""
    return _Deepener(log2_factors).function(function)


class _Deepener(Rewriter):
    def __init__(self, log2_factors: dict[Op, tuple[Steps, int]]) -> None:
        super().__init__(list(log2_factors.values()))
        self.log2_factors = log2_factors

    def adjust(self, before: Appender, old: Op, new: Op) -> None:
        if old in self.log2_factors:
            new.attrs["steps"] = steps = 1 << self.log2_factors[old][1]
            new.operands["step"] = [before.number(steps, old["step"].element)]
        elif tile := self.resized_tile(old):
            view = old["view"].view
            type = dataclasses.replace(view, kind="strided_view", tile=tile, traversal=view.tile)
            new.operands["view"] = [before.view_like(new["view"], type)]
