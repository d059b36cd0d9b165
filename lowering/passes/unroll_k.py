"""Rewrites a loop that only multiplies along K so that each trip takes several of its steps.

The products stop where the last real step would, so every sum sees the same terms in order.
"""

from __future__ import annotations

import dataclasses

from tilejit.ir import types as t
from tilejit.ir.match import constant_of, is_movable
from tilejit.ir.nodes import Function, Op
from tilejit.ir.shapes import log2
from tilejit.ir.transform.rewrite import Appender
from tilejit.ir.walk import carried_arguments
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.analysis.independence import DividedAxis
from tilejit.lowering.facts import LaunchFacts
from tilejit.lowering.passes.base import Choice, Pass
from tilejit.lowering.passes.resizer import Resizer
from tilejit.lowering.remarks import require
from tilejit.lowering.target.products import (
    FEW_ROWS,
    SHALLOW_DEPTH,
    SHALLOWEST,
    is_shallow,
    suits_k_loop,
)

_DEPTHS = (256, 128, 64, 32)
_MOST_PACKED = 1.35  # times K. A ragged last tile is copied whole, and then packed whole
_DOES_MORE = "the loop does more than multiply along K"


class _Steps(DividedAxis):
    """The loop's counter divides K."""

    def __init__(self, kernel: Analyzed, loop: Op) -> None:
        super().__init__()
        body, lower = loop.regions[0], constant_of(loop["lowerBound"])
        counts = lower is not None and lower >= 0 and constant_of(loop["step"]) == 1
        is_plain = not loop.attrs["unsignedCmp"] and body.args[0].element.bits >= 32
        require(counts and is_plain, loop, "the loop does not count up by 1 from a constant")
        sums = [arg for arg in carried_arguments(loop) if arg.type is not t.TOKEN]
        require(sums and kernel.accumulators.keys() >= set(sums), loop, _DOES_MORE)
        self.products = [kernel.accumulators[arg].product for arg in sums]
        self._ids.add(body.args[0])
        for op in body.ops:
            if op in self.products:
                last, sides = len(op.result.shape) - 1, (op["lhs"], op["rhs"])
                require([*map(self.axes.get, sides)] == [last, last - 1], op, _DOES_MORE)
                require(op["lhs"].shape[-1] >= SHALLOWEST, op, "a step is too shallow")
            elif op.name == "load_view_tko":
                self._access(op)
            elif not self._passes_id(op) and not self.axes.keys().isdisjoint(op.inputs):
                self._follow(op)
            else:
                require(is_movable(op) or op.name in ("join_tokens", "continue"), op, _DOES_MORE)

    def most_doublings(self, depth: int, facts: LaunchFacts) -> int:
        machine, disabled = facts.machine, facts.disabled
        for op in self.products:
            # The microkernels for a few rows cannot stop part of the way through a tile.
            if min(op.result.shape[-2:]) <= FEW_ROWS or not suits_k_loop(machine, op, disabled):
                return 0
            depth = min(depth, SHALLOW_DEPTH) if is_shallow(machine, op) else depth
        largest = max(value.tile.size * max(4, value.element.bytes) for value in self.axes)
        step = max(op["lhs"].shape[-1] for op in self.products)
        return max(0, log2(min(depth // step, machine.caches.l2 // 4 // largest)))


class UnrollK(Pass):
    def __init__(self, kernel: Analyzed) -> None:
        super().__init__(kernel)
        self._loops: dict[Op, _Steps] = {}
        for loop in kernel.for_loops if kernel.products else ():
            with self.candidate(loop):
                self._loops[loop] = _Steps(kernel, loop)

    def choose(self, facts: LaunchFacts) -> Choice:
        self.require_any(self._loops, "no loop multiplies along K")
        first = next(iter(self._loops))
        require("k-loop" not in facts.disabled, first, "it needs k-loop")
        require(not facts.may_have_few_rows, first, "the product may have only a few rows")
        loads = (access for steps in self._loops.values() for access in steps.accesses.items())
        lengths = [facts.length(load, axis) for load, axis in loads]
        require(all(lengths), first, "a deeper load could leave its array")
        depth = next((depth for depth in _DEPTHS if all(_suits(depth, k) for k in lengths)), 0)
        times = {loop: steps.most_doublings(depth, facts) for loop, steps in self._loops.items()}
        remarks = [(loop, f"each trip takes {1 << n} steps") for loop, n in times.items() if n]
        require(remarks, first, "deeper steps would be mostly padding, or outgrow the cache")
        return Choice(tuple(times.values()), remarks)

    def apply(self, params: tuple[int, ...]) -> Function:
        pairs = zip(self._loops.items(), params, strict=True)
        loops = {loop: (steps, times) for (loop, steps), times in pairs if times}
        return _Unroller(loops).function(self.kernel.function)


def _suits(depth: int, length: int) -> bool:
    tiles = length // depth + 2 * bool(length % depth)
    return tiles * depth <= _MOST_PACKED * length


class _Unroller(Resizer):
    def __init__(self, loops: dict[Op, tuple[_Steps, int]]) -> None:
        super().__init__(list(loops.values()))
        self.loops = loops

    def view_for(self, access: Op, tile: tuple[int, ...]) -> t.TileView:
        view = access["view"].view
        return dataclasses.replace(view, kind="strided_view", tile=tile, traversal=view.tile)

    def adjust(self, before: Appender, old: Op, new: Op) -> None:
        super().adjust(before, old, new)
        if old in self.loops:
            new.attrs["steps"] = steps = 1 << self.loops[old][1]
            new.operands["step"] = [before.number(steps, old["step"].element)]
