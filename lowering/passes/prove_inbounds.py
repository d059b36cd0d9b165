"""Finds the accesses marked `inbounds` that a launch is sure to keep inside their views.

Such an access needs no check of its own, and may then be moved and resized as any other.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from tilejit.ir.match import tensor_behind
from tilejit.ir.nodes import Function, Op
from tilejit.ir.transform.rewrite import Copier
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.analysis.scalars import Scalars, has_plain_bounds
from tilejit.lowering.facts import LaunchFacts
from tilejit.lowering.passes.base import Choice, Pass, guard_that, scalar_query
from tilejit.lowering.remarks import require


class _Claim(NamedTuple):
    """That 0 <= index * step <= length - size."""

    scalars: tuple[int, ...]  # of the index, and of the length unless that is fixed
    fixed_length: int | None
    step: int
    size: int


class ProveInbounds(Pass):
    def __init__(self, kernel: Analyzed) -> None:
        super().__init__(kernel)
        self._marked = [op for op in kernel.ops if any(op.attrs.get("inbounds", ()))]
        if self._marked:
            self._scalars = Scalars(
                kernel.function, {op for op in kernel.for_loops if has_plain_bounds(op)}
            )
            self._claims = {op: claims for op in self._marked if (claims := self._claims_of(op))}
            wanted = (
                n for claims in self._claims.values() for each in claims for n in each.scalars
            )
            self._proved = scalar_query(self._scalars, wanted, self._prove)

    def _claims_of(self, op: Op) -> list[_Claim] | None:
        """None if an index or a length comes from memory."""
        view, tensor, claims = op["view"].view, tensor_behind(op["view"]), []
        if not tensor:
            return None
        for axis, dim in enumerate(view.dim_map):
            if op.attrs["inbounds"][axis]:
                values, shape = [op.operands["index"][axis]], view.tensor.shape
                if shape[dim] is None:
                    values.append(tensor.operands["dynamicShape"][shape[:dim].count(None)])
                if not self._scalars.numbers.keys() >= set(values):
                    return None
                numbers = tuple(self._scalars.numbers[value] for value in values)
                claims.append(_Claim(numbers, shape[dim], view.steps[axis], view.tile[axis]))
        return claims

    def _prove(self, evaluate: Callable[..., Any]) -> list[Op]:
        @functools.cache
        def holds(claim: _Claim) -> bool:
            if not (found := evaluate(claim.scalars, False)):
                return False
            length = claim.fixed_length or found[1].clip(0)
            return bool(((found[0] >= 0) & (found[0] <= (length - claim.size) // claim.step)).all())

        return [op for op, claims in self._claims.items() if all(map(holds, claims))]

    def choose(self, facts: LaunchFacts) -> Choice:
        require(self._marked, None, "no access is marked as in bounds")
        proved = functools.partial(self._proved, facts.evaluate)
        ops = proved(facts.words) if facts.checked else self._marked
        require(ops, self._marked[0], "its tile cannot be shown to stay inside the view")
        guard = guard_that(lambda words: proved(words) == ops) if facts.checked else None
        remarks = [(op, "the access needs no check") for op in ops]
        return Choice(tuple(op.serial for op in ops), remarks, guard)

    def apply(self, params: tuple[int, ...]) -> Function:
        new, serials = Copier().function(self.kernel.function), set(params)
        for op in new.body.walk():
            if op.serial in serials and "inbounds" in op.attrs:
                op.attrs["inbounds"] = (False,) * len(op.attrs["inbounds"])
        return new
