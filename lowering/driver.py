"""From a kernel and its specialisation to LLVM IR: the passes, the schedule, and the code."""

from __future__ import annotations

from typing import NamedTuple

from tilejit.ir.nodes import Function
from tilejit.lowering import abi
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.codegen.kernel import emit_kernel
from tilejit.lowering.llvmir.builder import Unit
from tilejit.lowering.passes.pipeline import rewritten
from tilejit.lowering.remarks import Remark, Remarks
from tilejit.lowering.schedule.schedule import Schedule, make_schedule
from tilejit.lowering.specialization import Specialization


class Lowered(NamedTuple):
    needs: abi.Needs
    stages: list[tuple[str, Function]]  # after each pass that applies
    schedule: Schedule
    remarks: list[Remark]  # of the strategies. The passes made theirs as they chose


def lower(
    unit: Unit, kernel: Analyzed, specialization: Specialization, name: str = abi.ENTRY
) -> Lowered:
    stages, remarks = [], Remarks(specialization.disabled)
    for rewrite, params in specialization.rewrites:
        kernel = rewritten(kernel, rewrite, params)
        stages.append((rewrite, kernel.function))
    schedule = make_schedule(kernel, specialization, remarks)
    needs = emit_kernel(unit, kernel, schedule, remarks, name)
    return Lowered(needs, stages, schedule, list(remarks.made))
