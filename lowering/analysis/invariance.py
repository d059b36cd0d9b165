"""Which values are the same in all lanes, or in all blocks."""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.ir.match import is_lazy, is_movable, is_splat
from tilejit.ir.nodes import Function, Op, Value
from tilejit.ir.walk import blocks_of


class Invariance:
    def __init__(self, function: Function, ops: list[Op]) -> None:
        arguments = (value for block in blocks_of(function) for value in block.args)
        values = (*arguments, *(value for op in ops for value in op.results))
        # Tiles whose elements are all the same.
        self.uniform = {v for v in values if isinstance(v.type, t.TileType) and v.type.size == 1}
        self.launch_invariant = set(function.body.args)
        self.hoisted: dict[Op, None] = {}  # the ops that give such scalars and views, in order
        known = set(function.body.args)
        for op in ops:
            if is_splat(op) or (is_lazy(op) and self.uniform.issuperset(op.inputs)):
                self.uniform.add(op.result)
            if not is_movable(op) or not self.launch_invariant.issuperset(op.inputs):
                continue
            self.launch_invariant.update(op.results)
            small = all(v in self.uniform or not isinstance(v.type, t.TileType) for v in op.results)
            if small and known.issuperset(op.inputs):
                known.update(op.results)
                self.hoisted[op] = None

    def is_induction(self, arg: Value, passed_back: list[Value]) -> bool:
        """Whether each trip adds one amount to all elements, as Triton's pointer tiles do."""
        for value in passed_back:
            while value is not arg:
                if not value.op or value.op.name not in ("offset", "addi", "subi"):
                    return False
                moved, amount = value.op.inputs
                if value.op.name == "addi" and moved in self.uniform:
                    moved, amount = amount, moved
                if amount not in self.uniform:
                    return False
                value = moved
        return True
