"""Chooses how each product runs: on which instructions, which way round, and across which loop."""

from __future__ import annotations

from typing import NamedTuple

from tilejit.ir.match import is_one_matrix
from tilejit.ir.nodes import Op
from tilejit.lowering.analysis.axes import load_along_depth, load_behind
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.remarks import Remarks
from tilejit.lowering.specialization import Specialization
from tilejit.lowering.target.products import FEW_ROWS, Dot, dot_for, is_shallow, suits_k_loop

_SWAPPED_ROWS, _SWAPPED_ROWS_ON_AMX = 32, 64  # at most


class Gemm(NamedTuple):
    in_k_loop: bool = False
    adds_apart: bool = (
        False  # the loop has `acc += mma(a, b, 0)`, and the product does the addition
    )
    swapped: bool = False  # the transpose is computed, so A and B change places
    transposed_rows: int = 0  # if B is read where it lies, transposed: the rows at a time
    dot: Dot | None = None
    rounds_as: Dot | None = None  # the instruction whose order of sums it keeps, used or not
    is_slow: bool = False  # the instruction is turned off, so its slow path does all the work
    is_shallow: bool = False  # it takes so little of K at a time that a strip of B stays in L1
    may_have_few_rows: bool = True


def choose_gemms(kernel: Analyzed, spec: Specialization, remarks: Remarks) -> dict[Op, Gemm]:
    machine, chosen = spec.machine, {}
    additions = dict(kernel.accumulators.values())
    for op in kernel.products:
        in_k_loop = kernel.uses.loop_of[op] is not None and remarks.takes(
            "k-loop",
            op,
            (op in additions, "the loop does more with its sums than multiply into them"),
            (suits_k_loop(machine, op, spec.disabled), "its integers are summed as floats"),
        )
        dot = dot_for(machine, op, spec.disabled)
        loop = kernel.uses.loop_of[op]
        # The microkernels for a few rows cannot stop part of the way through an unrolled trip.
        sizes = spec.sizes._replace(few_rows=0) if loop and "steps" in loop.attrs else spec.sizes
        swapped, rows = _orientation(op, spec._replace(sizes=sizes), dot, in_k_loop)
        is_allowed = not swapped or remarks.allows("swap-operands", op)
        if not is_allowed or (rows and not remarks.takes("transposed-b", op)):
            swapped, rows = False, 0
        if swapped:
            remarks.applied("swap-operands", op)
        possible = None if rows else dot_for(machine, op)
        is_slow = bool(possible and not remarks.takes(possible.name, op))
        few = spec.sizes.may_have_few_rows
        chosen[op] = Gemm(
            in_k_loop,
            in_k_loop and additions[op] is not None,
            swapped,
            rows,
            None if rows else dot,
            dot,
            is_slow,
            in_k_loop and not (rows or few) and is_shallow(machine, op),
            few,
        )
    return chosen


def _orientation(
    op: Op, spec: Specialization, dot: Dot | None, in_k_loop: bool
) -> tuple[bool, int]:
    """Whether the operands are swapped, and the rows at a time if B is then read transposed."""
    (m, n), k, lanes = op.result.shape[-2:], op["lhs"].shape[-1], spec.machine.lanes
    load = load_along_depth(op, "rhs")
    rows = min(m, (spec.sizes.few_rows if in_k_loop else op.attrs.get("kept_rows")) or m)
    if load and rows <= FEW_ROWS and min(n, k) >= lanes:
        return False, rows
    if op.name != "mmaf" or not is_one_matrix(op.result):
        return False, 0
    if not dot and n <= FEW_ROWS and m >= 4 * FEW_ROWS:
        return _for_few_columns(op, lanes)
    if not (in_k_loop and load):
        return False, 0
    # For few rows, transposing B costs more than multiplying.
    fewest = lanes if _needs_no_conversion(op, "rhs", load) else 2 * lanes
    fewest, most = (lanes, _SWAPPED_ROWS_ON_AMX) if dot and dot.amx else (fewest, _SWAPPED_ROWS)
    return fewest <= m <= min(most, n // 2), 0


def _for_few_columns(op: Op, lanes: int) -> tuple[bool, int]:
    """Swapped, it has a few rows, and the microkernels for those read their B just once."""
    n, load = op.result.shape[-1], load_along_depth(op, "lhs")
    if not load:
        return load_behind(op["lhs"], -2) is not None, 0
    most = FEW_ROWS if _needs_no_conversion(op, "lhs", load) else FEW_ROWS // 2
    return (True, n) if n <= most and op["lhs"].shape[-1] >= lanes else (False, 0)


def _needs_no_conversion(op: Op, factor: str, load: Op) -> bool:
    return load.result.element is op[factor].element is op.result.element
