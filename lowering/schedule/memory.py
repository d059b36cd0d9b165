"""Chooses the strategies of loads, stores and atomics."""

from __future__ import annotations

from tilejit.ir.effects import synchronises
from tilejit.ir.match import STORES, atomic_operand
from tilejit.ir.nodes import Op
from tilejit.lowering.analysis.aliasing import Aliasing, may_sink
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.remarks import Remarks
from tilejit.lowering.specialization import Specialization

_SMALLEST_HISTOGRAM = 16  # elements in a tile
_MAY_WAIT = "another block may be waiting to see it"


def choose_accesses(kernel: Analyzed, spec: Specialization, remarks: Remarks) -> dict[Op, str]:
    aliasing, chosen = kernel.derived(Aliasing), {}
    unobserved = {op for ops in aliasing.unobserved.values() for op in ops}
    ordered = set(filter(synchronises, kernel.ops))
    for op in aliasing.accesses:
        conditions: list[tuple[object, str]]
        if op.name in ("load_view_tko", "load_ptr_tko") and op.result.tile.size > 1:
            name = "sink-loads"
            conditions = [
                (may_sink(kernel.uses, op), "a store or a loop comes before its last use")
            ]
        elif op.name in STORES and spec.sizes.may_outgrow_caches:
            name, origin = "nontemporal", aliasing.sole_origin(op)
            conditions = [
                (spec.machine.tuning.nontemporal_stores, "this CPU gains nothing from it"),
                (origin is not None and origin not in aliasing.readers, "the array may be read"),
                (not ordered, _MAY_WAIT),
            ]
        else:
            if op.name.startswith("atomic_") and op not in unobserved:
                remarks.missed(
                    "defer-atomics", op, "it is no addition, or the kernel may see its effect"
                )
            continue
        if remarks.allows(name, op, *conditions):
            chosen[op] = name
    for ops in aliasing.unobserved.values():
        name = _for_additions(ops)
        may_wait = (
            kernel.spin_loops
            if name == "privatize-atomics"
            else ordered - unobserved or kernel.spin_loops
        )
        if all([remarks.takes(name, op, (not may_wait, _MAY_WAIT)) for op in ops]):
            chosen.update(dict.fromkeys(ops, name))
    return chosen


def _for_additions(ops: list[Op]) -> str:
    """All those to one array."""
    terms = atomic_operand(ops[0])
    if len(ops) == 1 and terms.tile.size == 1:
        return "batch-atomics"
    is_counted = (
        len(ops) == 1 and not terms.element.is_float and terms.tile.size >= _SMALLEST_HISTOGRAM
    )
    return "privatize-atomics" if is_counted else "defer-atomics"
