"""Brings together stores to different arrays, so that one loop makes them all, as an optimiser's.

It holds for a launch in which no array that is written overlaps another.
"""

from __future__ import annotations

from tilejit.ir.match import STORES, is_block_invariant, is_plain_access, stored_value
from tilejit.ir.nodes import Function, Op
from tilejit.ir.table import OPS
from tilejit.ir.transform.rewrite import Copier
from tilejit.ir.walk import blocks_of
from tilejit.lowering.analysis.aliasing import Aliasing
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.facts import LaunchFacts
from tilejit.lowering.passes.base import Choice, Pass, guard_that
from tilejit.lowering.remarks import require

_MOST_STORES = 6


class FuseStores(Pass):
    def __init__(self, kernel: Analyzed) -> None:
        super().__init__(kernel)
        self._groups: list[list[Op]] = []
        for block in blocks_of(kernel.function):
            group: list[Op] = []
            for op in block.ops:
                if group and not self._may_pass(group, op):
                    group = []
                if _is_candidate(kernel, op):
                    self._groups += [group] * (not group)
                    group.append(op)
        self._groups = [group for group in self._groups if len(group) > 1]

    def _may_pass(self, group: list[Op], op: Op) -> bool:
        """Whether these stores may come after the op, or with it."""
        kernel, aliasing = self.kernel, self.kernel.derived(Aliasing)
        if any(store.results[-1] in op.inputs for store in group):
            return False
        if OPS[op.name].role != "memory":
            return is_block_invariant(op) or op.name == "join_tokens"
        if aliasing.sole_origin(op) in (None, *map(aliasing.sole_origin, group)):
            return False
        if op.name not in STORES:
            return op.name in ("load_view_tko", "load_ptr_tko") and is_plain_access(op)
        is_alike = stored_value(op).shape == stored_value(group[0]).shape
        return _is_candidate(kernel, op) and is_alike and len(group) < _MOST_STORES

    def choose(self, facts: LaunchFacts) -> Choice:
        require(self._groups, None, "no stores of one shape to different arrays follow each other")
        require(facts.views_in_bounds, None, "a view may leave its array")
        overlap = facts.overlap_test()
        remarks = [(group[0], f"one loop makes {len(group)} stores") for group in self._groups]
        return Choice(None, remarks, guard_that(lambda words: not overlap(words)))

    def apply(self, params: None) -> Function:
        new = (copier := Copier()).function(self.kernel.function)
        groups = [[copier.copies[op.results[-1]].op for op in group] for group in self._groups]
        moved = {op: group if op is group[-1] else [] for group in groups for op in group}
        for block in blocks_of(new):
            block.ops = [each for op in block.ops for each in moved.get(op, [op]) if each]
        for first, *others in groups:
            assert first
            first.attrs["fused"] = len(others)
        return new


def _is_candidate(kernel: Analyzed, op: Op) -> bool:
    if (
        op.name != "store_view_tko"
        or not is_plain_access(op)
        or op["view"].view.sparse_dim is not None
    ):
        return False
    is_known = kernel.derived(Aliasing).sole_origin(op) in kernel.pointers
    return (
        is_known
        and op["tile"].tile.size > 1
        and op["tile"].element.bits >= 8
        and not kernel.products
    )
