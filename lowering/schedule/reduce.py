"""Chooses how a `reduce` runs."""

from __future__ import annotations

from typing import Literal, NamedTuple

from tilejit.ir.nodes import Op
from tilejit.ir.shapes import axis_bits, log2
from tilejit.lowering.analysis.argmax import Argmax, argmax_of
from tilejit.lowering.analysis.axes import FOLDED_ROW_BITS
from tilejit.lowering.analysis.combiners import is_lanewise, neutral_bits, plain_extremum
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.remarks import Remarks
from tilejit.lowering.target.machine import Machine

JAM_BITS = 3  # of the rows that a reduction down long rows takes at once
_LONG_ROW_BITS, _ARGMAX_BITS = 8, 3


class Reduction(NamedTuple):
    strategy: Literal["argmax", "down-rows", "lanes", "tree"]
    neutral: int | None = None  # the bits of the identity, if lanes may combine in any order
    larger_wins: bool | None = None  # if a bare comparison could stand in for the body
    argmax: Argmax | None = None


def choose_reduction(op: Op, kernel: Analyzed, machine: Machine, remarks: Remarks) -> Reduction:
    source = op.inputs[0]
    along, register = axis_bits(source.shape)[op.attrs["dim"]], log2(machine.lanes)
    is_long_row = along.start == 0 and len(along) >= register + _ARGMAX_BITS
    argmax = argmax_of(op) if is_lanewise(op) else None
    if argmax and remarks.takes("argmax", op, (is_long_row, "it is not along long rows")):
        return Reduction("argmax", argmax=argmax)
    if (neutral := neutral_bits(op, kernel.uses)) is None:
        return Reduction("tree")
    is_down_rows = along.start >= _LONG_ROW_BITS and len(along) > JAM_BITS
    if is_down_rows and remarks.takes("reduce-down-rows", op):
        return Reduction("down-rows", neutral)
    if along.stop <= register and log2(source.tile.size) - along.stop >= FOLDED_ROW_BITS:
        return Reduction("tree", neutral)  # many short rows
    is_long = len(along) > register + 1
    return Reduction("lanes", neutral, plain_extremum(op, kernel.uses) if is_long else None)
