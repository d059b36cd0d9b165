"""Finds the accesses marked `inbounds` that a launch is sure to keep inside their views.

Such an access needs no check of its own, and may then be moved and resized as any other.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tilejit.interp.numbers import Array
from tilejit.ir.nodes import Function, Op
from tilejit.lowering.analysis.independence import tensor_behind
from tilejit.lowering.analysis.scalars import Scalars, has_plain_bounds, is_block_id
from tilejit.lowering.passes.resize_blocks import Rewriter
from tilejit.runtime.specialize.evaluate import Evaluator


class _Claim(NamedTuple):
    """That 0 <= index * step <= length - size."""

    scalars: tuple[int, ...]  # of the index, and of the length unless that is fixed
    fixed_length: int | None
    step: int
    size: int


def without_inbounds(function: Function, serials: Collection[int]) -> Function:
    new = Rewriter([]).function(function)
    for op in new.body.walk():
        if op.serial in serials and "inbounds" in op.attrs:
            op.attrs["inbounds"] = ()
    return new


class Inbounds:
    def __init__(self, function: Function) -> None:
        ops = list(function.body.walk())
        loops = {op for op in ops if op.name == "for" and has_plain_bounds(op)}
        self._formulas = Scalars(function, loops)
        marked = [op for op in ops if any(op.attrs.get("inbounds", ()))]
        self.marked = tuple(op.serial for op in marked)
        self._claims = {op.serial: claims for op in marked if (claims := self._claims_of(op))}
        wanted = (n for claims in self._claims.values() for each in claims for n in each.scalars)
        self._scalars = Evaluator(function, self._formulas, wanted)
        self._proved = functools.lru_cache(maxsize=256)(self._search)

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
                if not self._formulas.numbers.keys() >= set(values):
                    return None
                numbers = tuple(self._formulas.numbers[value] for value in values)
                claims.append(_Claim(numbers, shape[dim], view.steps[axis], view.tile[axis]))
        return claims

    def proved(self, words: Sequence[int]) -> tuple[int, ...]:
        """Their serial numbers, from a launch's grid and values."""
        return self._proved(*words[:3], *[words[3 + place] for place in self._scalars.places])

    def _search(self, *words: int) -> tuple[int, ...]:
        grid, given = [int(side) for side in words[:3]], self._scalars.given(words[3:])
        holds = functools.cache(functools.partial(self._holds, grid, given))
        return tuple(serial for serial, claims in self._claims.items() if all(map(holds, claims)))

    def _holds(self, grid: list[int], given: dict[int, Array], claim: _Claim) -> bool:
        values = (self._formulas.list[n].value for n in self._formulas.behind(claim.scalars))
        axes = {
            value.op.results.index(value) for value in values if value.op and is_block_id(value)
        }
        blocks = [side if axis in axes else 1 for axis, side in enumerate(grid)]
        if not (found := self._scalars.in_every_trip(claim.scalars, grid, blocks, given)):
            return False
        length = claim.fixed_length or found[1].clip(0)
        return bool(((found[0] >= 0) & (found[0] <= (length - claim.size) // claim.step)).all())
