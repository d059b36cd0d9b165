"""Chooses which way round a product is computed, and whether B is packed or turned in registers."""

from __future__ import annotations

from typing import NamedTuple

from tilejit.ir.nodes import Op
from tilejit.lowering.abi import FEW_ROWS
from tilejit.lowering.analysis.axes import load_along_depth, load_behind
from tilejit.lowering.analysis.uses import is_one_matrix
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.gemm.dots import Dot, dot_for

_SWAPPED_ROWS, _SWAPPED_ROWS_ON_AMX = 32, 64  # at most


class Form(NamedTuple):
    swapped: bool = False  # the transpose is computed, so A and B change places
    transposed_rows: int = 0  # if B is read where it lies, transposed: the rows at a time
    dot: Dot | None = None


def form_of(ctx: Context, op: Op, in_k_loop: bool) -> Form:
    (m, n), k, lanes = op.result.shape[-2:], op["lhs"].shape[-1], ctx.b.machine.lanes
    dot, load = dot_for(ctx.b.machine, op), load_along_depth(op, "rhs")
    rows = min(m, (ctx.options.few_rows if in_k_loop else op.attrs.get("kept_rows")) or m)
    if load and rows <= FEW_ROWS and min(n, k) >= lanes:
        return Form(transposed_rows=rows)
    if op.name != "mmaf" or not is_one_matrix(op.result):
        return Form(dot=dot)
    if not dot and n <= FEW_ROWS and m >= 4 * FEW_ROWS:
        return _for_few_columns(op, lanes)
    if not (in_k_loop and load):
        return Form(dot=dot)
    # For few rows, transposing B costs more than multiplying.
    fewest = lanes if _needs_no_conversion(op, "rhs", load) else 2 * lanes
    fewest, most = (lanes, _SWAPPED_ROWS_ON_AMX) if dot and dot.amx else (fewest, _SWAPPED_ROWS)
    return Form(swapped=fewest <= m <= min(most, n // 2), dot=dot)


def _for_few_columns(op: Op, lanes: int) -> Form:
    """Turned, it has a few rows, and the kernels for those read their B just once."""
    n, load = op.result.shape[-1], load_along_depth(op, "lhs")
    if not load:
        return Form(swapped=load_behind(op["lhs"], -2) is not None)
    most = FEW_ROWS if _needs_no_conversion(op, "lhs", load) else FEW_ROWS // 2
    return Form(True, n) if n <= most and op["lhs"].shape[-1] >= lanes else Form()


def _needs_no_conversion(op: Op, factor: str, load: Op) -> bool:
    return load.result.element is op[factor].element is op.result.element
