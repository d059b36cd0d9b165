"""Makes a thread step along the axis of the grid that reads rows from end to end."""

from __future__ import annotations

from tilejit.ir.nodes import Function
from tilejit.ir.shapes import doubled
from tilejit.ir.transform.rewrite import Copier
from tilejit.lowering.facts import LaunchFacts
from tilejit.lowering.passes.base import Choice, Pass
from tilejit.lowering.passes.block_sizes import shortest_row
from tilejit.lowering.passes.resize_blocks import ResizeBlocks
from tilejit.lowering.remarks import require


class ReorderGrid(Pass):
    def choose(self, facts: LaunchFacts) -> Choice:
        resize = self.kernel.derived(ResizeBlocks)
        found = resize.independent
        along = [axis for axis, each in found.items() if shortest_row(each)]
        require(len(along) == 1 and along[0], None, "no later axis of the grid runs along rows")
        require(not any(each.sides for each in found.values()), None, "the blocks share a product")
        require(facts.views_in_bounds, None, "a view may leave its array")
        (axis,) = along
        has_steps = facts.launch.grid[axis] > doubled(1, resize.factors(facts)[axis])
        require(has_steps, None, "one block takes a whole row")
        return Choice(axis, [(None, f"a thread steps along axis {axis} of the grid first")])

    def apply(self, params: int) -> Function:
        new = Copier().function(self.kernel.function)
        new.attrs["first_axis"] = params
        return new
