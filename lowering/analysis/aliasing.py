"""Which memory ops of a kernel can see what others do."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict

from tilejit.ir.effects import Origin, synchronises, writes
from tilejit.ir.match import FOLDS, STORES, accessed_tile, atomic_operand, is_lazy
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
        self.readers: dict[Origin, list[Op]] = {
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

    def is_update(self, store: Op) -> bool:
        """Whether it writes the very tile of a view that a load in its block reads."""
        loads, block_of = self.readers.get(self.sole_origin(store), ()), self._kernel.uses.block_of
        some = [op for op in loads[:8] if "view" in op.operands and block_of[op] is block_of[store]]
        return "view" in store.operands and accessed_tile(store) in map(accessed_tile, some)

    @functools.cached_property
    def unobserved(self) -> dict[Origin, list[Op]]:
        """The arguments that only atomic additions of one type touch, whose results go unused."""
        return {
            origin: ops
            for origin, ops in self._users.items()
            if isinstance(origin, Value) and None not in self._users
            if all(self._only_adds(op, origin) for op in ops)
            if len({atomic_operand(op).element for op in ops}) == 1
        }

    def _only_adds(self, op: Op, origin: Origin) -> bool:
        if (
            op.name not in ("atomic_rmw_tko", "atomic_red_view_tko")
            or self.sole_origin(op) is not origin
        ):
            return False
        is_used = len(op.results) > 1 and self._kernel.uses.users[op.result]
        return op.attrs["mode"] in ("add", "addf") and not is_used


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
        if "fused" in op.attrs:
            return _are_last_uses(stores_with(uses, op), pending, derived)
        if op in pending:
            pending.remove(op)
            if is_lazy(op):
                derived.add(op.result)
                pending.update(uses.users[op.result])
            elif op.name in STORES:
                return _are_last_uses([op], pending, derived)
            elif not _is_done_at_once(op):
                return False
        if pending and _is_barrier(op):
            return False
    return not pending


def stores_with(uses: Uses, store: Op) -> list[Op]:
    """It, and those that fuse-stores has put after it."""
    first = uses.position[store]
    return uses.block_of[store].ops[first : first + 1 + store.attrs.get("fused", 0)]


def _are_last_uses(stores: list[Op], pending: set[Op], derived: set[Value]) -> bool:
    groups = (
        group
        for op in stores
        for name, group in op.operands.items()
        if name not in ("tile", "value")
    )
    return pending.issubset(stores) and all(map(derived.isdisjoint, groups))
