"""Which memory ops of a kernel can see what others do."""

from __future__ import annotations

import itertools
from collections import defaultdict

from tilejit.ir.effects import Origin, synchronises, writes
from tilejit.ir.match import FOLDS, STORES, is_lazy
from tilejit.ir.nodes import Op, Value
from tilejit.ir.table import OPS
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.analysis.uses import Uses

_FURTHEST = 256  # ops after a load


class Aliasing:
    def __init__(self, kernel: Analyzed) -> None:
        self._kernel = kernel
        self.accesses = [op for op in kernel.ops if OPS[op.name].role == "memory"]
        self._users: dict[Origin, list[Op]] = defaultdict(list)
        for op in self.accesses:
            for origin in kernel.effects.origins_of(op):
                self._users[origin].append(op)
        self.readers = {
            origin: loads
            for origin, ops in self._users.items()
            if origin is not None and (loads := [op for op in ops if not writes(op)])
        }
        # All the loads of an array that several loops read, one each.
        self.passes = {
            op: loads
            for loads in self.readers.values()
            if len({kernel.uses.loop_of[op] for op in loads}) == len(loads) > 1
            for op in loads
        }

    def sole_origin(self, op: Op) -> Origin:
        """None unless there is just one."""
        origin, *others = self._kernel.effects.origins_of(op)
        return None if others else origin

    def is_unobserved(self, op: Op) -> bool:
        """Whether it is an atomic addition to an argument that no other op touches or uses."""
        if op.name != "atomic_rmw_tko" or op.attrs["mode"] not in ("add", "addf"):
            return False
        origin, is_used = self.sole_origin(op), self._kernel.uses.users[op.result]
        is_alone = isinstance(origin, Value) and self._users[origin] == [op]
        return is_alone and None not in self._users and not is_used


def _is_barrier(op: Op) -> bool:
    inner = (each for region in op.regions for each in region.walk())
    nested = op.regions and (op.name not in FOLDS or any(map(_is_barrier, inner)))
    return bool(writes(op) or synchronises(op) or nested or OPS[op.name].role == "effect")


def _is_done_at_once(op: Op) -> bool:
    """A reduction along an axis of one element only passes its operand on."""
    return op.inputs[0].shape[op.attrs["dim"]] > 1 if op.name in FOLDS else op.name == "continue"


def may_sink(uses: Uses, load: Op) -> bool:
    """Whether its last use comes no later than the next store, so that it may be read then."""
    pending, derived = set(uses.users[load.result]), {load.result}
    block = uses.block_of[load]
    start = uses.position[load] + 1
    following = block.ops[start : start + _FURTHEST]
    for op in itertools.takewhile(lambda _: pending, following):
        if op in pending:
            pending.remove(op)
            if is_lazy(op):
                derived.add(op.result)
                pending.update(uses.users[op.result])
            elif op.name in STORES:
                data = "tile" if "view" in op.operands else "value"
                place = [v for name, group in op.operands.items() if name != data for v in group]
                return not pending and derived.isdisjoint(place)
            elif not _is_done_at_once(op):
                return False
        if pending and _is_barrier(op):
            return False
    return not pending
