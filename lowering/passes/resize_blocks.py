"""Merges neighbouring blocks, or splits each into several: a GPU's tiles do not suit a CPU.

It is only for launches whose views lie inside their arrays: a fault must name its very block.
"""

from __future__ import annotations

import functools

from tilejit.ir.match import accessed_tile, grid_axes_among, tensor_behind
from tilejit.ir.nodes import Function, Op
from tilejit.ir.transform.rewrite import Appender
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.analysis.independence import Independence, Share
from tilejit.lowering.facts import LaunchFacts
from tilejit.lowering.passes.base import Choice, Pass, guard_that
from tilejit.lowering.passes.block_sizes import AS_WRITTEN, BlockSizes, Log2Factors
from tilejit.lowering.passes.resizer import Resizer
from tilejit.lowering.remarks import require


class ResizeBlocks(Pass):
    def __init__(self, kernel: Analyzed) -> None:
        super().__init__(kernel)
        effects, self._stores = kernel.effects, kernel.named("store_view_tko")
        loads, written = kernel.named("load_view_tko"), effects.written.keys()
        rereads = [op for op in loads if not written.isdisjoint(effects.origins_of(op))]
        # The parts of a block run in no order, so none may touch what another writes.
        own = set(map(accessed_tile, self._stores)).issuperset(map(accessed_tile, rereads))
        self._may_split = own and len(self._stores) == len(written)
        self.independent: dict[int, Independence] = {}  # by the axis of the grid
        ids = [value for op in kernel.named("get_tile_block_id") for value in op.results]
        used = {value for op in kernel.ops for value in op.inputs}
        for axis in sorted(grid_axes_among(used.intersection(ids))):
            with self.candidate():
                found = Independence(kernel.function, axis)
                for op in rereads:
                    require(op in found.accesses, op, "other blocks may write what {} reads")
                for old in self.independent.values():
                    shared = (
                        old.axes.items() & found.axes.items()
                        or old.operands.items() & found.operands.items()
                    )
                    require(not shared, None, "two block ids divide one axis of a tile")
                self.independent[axis] = found
        self._best = functools.lru_cache(maxsize=256)(BlockSizes(kernel, self.independent).best)

    def factors(self, facts: LaunchFacts) -> Log2Factors:
        if not self.independent or not facts.views_in_bounds:
            return AS_WRITTEN
        grid, caches = facts.launch.grid, facts.machine.caches
        search = functools.partial(self._best, grid, facts.threads, facts.may_have_few_rows, caches)
        best = search(self._may_split)
        tensors = (tensor_behind(op["view"]) for op in self._stores)
        if min(best) < 0 and (
            any(map(facts.may_hold_twice, tensors)) or facts.overlap_test()(facts.words)
        ):
            return search(False)
        return best

    def choose(self, facts: LaunchFacts) -> Choice:
        self.require_any(self.independent, "no block id indexes a view")
        require(facts.views_in_bounds, None, "a view may leave its array")
        factors, remarks = self.factors(facts), []
        for axis, n in ((axis, n) for axis, n in enumerate(factors) if n):
            done = f"{1 << n} blocks merge into one" if n > 0 else f"a block splits into {1 << -n}"
            remarks.append(
                (next(iter(self.independent[axis].accesses)), f"{done} along axis {axis}")
            )
        require(remarks, None, "the tiles suit the CPU as they are")
        # A block that is split loses the order between its loads and its stores.
        overlap = facts.overlap_test()
        guard = guard_that(lambda words: not overlap(words)) if min(factors) < 0 else None
        return Choice(factors, remarks, guard)

    def apply(self, params: Log2Factors) -> Function:
        """Its block ids count the new blocks."""
        parts = [(self.independent[axis], times) for axis, times in enumerate(params) if times]
        new = _BlockResizer(parts).function(self.kernel.function)
        new.attrs["log2_factors"] = params
        return new


class _BlockResizer(Resizer):
    def adjust(self, before: Appender, old: Op, new: Op) -> None:
        super().adjust(before, old, new)
        for each, _ in self.accesses.get(old, ()):
            assert isinstance(each, Independence)
            size = old["view"].view.tile[axis := each.accesses[old]]
            share = Share(axis, each.grid_axis, size, each.keeps_positions)
            new.attrs.setdefault("shares", []).append(share)
