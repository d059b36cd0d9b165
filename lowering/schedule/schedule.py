"""The choices of strategy for one kernel, which `codegen` follows.

A few more depend on the form of a fused tile, which exists only while code is emitted. Those ask
`Context.takes` or cost.py.
"""

from __future__ import annotations

from typing import NamedTuple

from tilejit.ir.nodes import Op
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.remarks import Remarks
from tilejit.lowering.schedule.gemm import Gemm, choose_gemms
from tilejit.lowering.schedule.loops import Accumulation, choose_accumulations, choose_carried
from tilejit.lowering.schedule.memory import choose_accesses
from tilejit.lowering.schedule.reduce import Reduction, choose_reduction
from tilejit.lowering.specialization import Specialization
from tilejit.lowering.target.tuning import Prefetching


class Schedule(NamedTuple):
    checked: bool
    views_in_bounds: bool
    unit_strides: tuple[int, ...]
    prefetch: Prefetching
    loops: dict[Op, Accumulation]  # the others run as they are written
    carried: dict[Op, dict[int, str]]  # those of a loop's tiles that need no buffer
    gemms: dict[Op, Gemm]
    reductions: dict[Op, Reduction]
    accesses: dict[Op, str]  # the strategy of each memory op that has one

    def __str__(self) -> str:
        lines = []
        for name, value in self._asdict().items():
            if not isinstance(value, dict):
                lines.append(f"{name}: {value}")
                continue
            lines.append(f"{name}:")
            lines += (f"  {op.name}, line {op.location.line}: {how}" for op, how in value.items())
        return "\n".join(lines) + "\n"


def make_schedule(kernel: Analyzed, spec: Specialization, remarks: Remarks) -> Schedule:
    prefetch = spec.machine.tuning.prefetch
    if not remarks.is_enabled("prefetch", None):
        prefetch = Prefetching._make(each._replace(cache=0) for each in prefetch)
    gemms = choose_gemms(kernel, spec, remarks)
    loops = choose_accumulations(kernel, spec, prefetch, remarks)
    return Schedule(
        spec.checked,
        spec.views_in_bounds,
        spec.unit_strides,
        prefetch,
        loops,
        choose_carried(kernel, spec.machine, remarks),
        gemms,
        {op: choose_reduction(op, kernel, spec.machine, remarks) for op in kernel.named("reduce")},
        choose_accesses(kernel, spec, remarks),
    )
