"""Chooses the strategies of loads, stores and atomics."""

from __future__ import annotations

from tilejit.ir.effects import synchronises
from tilejit.ir.match import STORES
from tilejit.ir.nodes import Op
from tilejit.lowering.analysis.aliasing import Aliasing, may_sink
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.remarks import Remarks
from tilejit.lowering.specialization import Specialization

_SMALLEST_HISTOGRAM = 16  # elements in a tile
_MAY_WAIT = "another block may be waiting to see it"


def choose_accesses(kernel: Analyzed, spec: Specialization, remarks: Remarks) -> dict[Op, str]:
    aliasing, chosen = kernel.derived(Aliasing), {}
    unobserved = set(filter(aliasing.is_unobserved, aliasing.accesses))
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
        elif op.name == "atomic_rmw_tko":
            conditions = [(op in unobserved, "it is no addition, or the kernel may see its effect")]
            if op["arg"].tile.size == 1:
                name = "batch-atomics"
                conditions.append((ordered <= unobserved, _MAY_WAIT))
            else:
                name, is_large = "privatize-atomics", op["arg"].tile.size >= _SMALLEST_HISTOGRAM
                conditions.append((op.attrs["mode"] == "add", "floats must be added in order"))
                conditions += [(is_large, "the tile is small"), (not kernel.spin_loops, _MAY_WAIT)]
        else:
            continue
        if remarks.allows(name, op, *conditions):
            chosen[op] = name
    return chosen
