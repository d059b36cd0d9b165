"""Which memory each pointer and view may refer to, and which memory a function may write."""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.ir.nodes import Function, Op, Value
from tilejit.ir.table import OPS
from tilejit.ir.walk import Site, control_edges, sites

# A pointer parameter, a global's name, an `alloca`, or None for a pointer made from an integer.
Origin = Value | str | Op | None
_ADDRESS_FIELDS = ("view", "pointers", "destination", "source")
_READS = ("load_ptr_tko", "load_view_tko", "multimem_load_reduce_view_tko")


def is_pointer(value: Value) -> bool:
    return isinstance(value.type, t.TileType) and isinstance(value.type.element, t.Pointer)


def _is_address(value: Value) -> bool:
    return is_pointer(value) or isinstance(value.type, t.TensorView | t.TileView)


def address_of(op: Op) -> Value:
    """The view or the pointers that a memory op goes through."""
    return next(op[name] for name in _ADDRESS_FIELDS if name in op.operands)


def writes(op: Op) -> bool:
    return OPS[op.name].role == "memory" and op.name not in _READS


class Effects:
    def __init__(self, function: Function) -> None:
        self.pointer_parameters = [arg for arg in function.body.args if is_pointer(arg)]
        self.origins: dict[Value, set[Origin]] = {arg: {arg} for arg in self.pointer_parameters}
        self._flows: dict[Value, list[Value]] = {}
        for site in sites(function.body):
            self._connect(site)
        pending = list(self.origins)
        while pending:
            source = pending.pop()
            for target in self._flows.get(source, ()):
                known = self.origins.setdefault(target, set())
                if not self.origins[source] <= known:
                    known |= self.origins[source]
                    pending.append(target)
        self.written: dict[Origin, Op] = {}  # each with the first op that may write it
        self.prints = False
        for op in function.body.walk():
            self.prints |= op.name == "print_tko"
            if writes(op):
                for origin in self.origins_of(op):
                    self.written.setdefault(origin, op)

    def origins_of(self, op: Op) -> set[Origin]:
        """Where the addresses of a memory op may come from."""
        return self.origins.get(address_of(op)) or {None}

    def _flow(self, sources: list[Value], targets: list[Value]) -> None:
        for source, target in zip(sources, targets, strict=True):
            if _is_address(source) and _is_address(target):
                self._flows.setdefault(source, []).append(target)

    def _connect(self, site: Site) -> None:
        op = site.op
        if edges := control_edges(site):
            for sources, targets in edges:
                self._flow(sources, targets)
        elif op.name in ("get_global", "alloca", "int_to_ptr"):
            made: dict[str, Origin] = {"get_global": op.attrs.get("name"), "alloca": op}
            self.origins[op.result] = {made.get(op.name)}
        elif len(op.results) == 1:
            self._flow(op.inputs, op.results * len(op.inputs))


def synchronises(op: Op) -> bool:
    return op.attrs.get("memory_ordering_semantics", "weak") != "weak"


def spin_loops(function: Function) -> set[Op]:
    """The loops in which a block may wait for another: unbounded ones that synchronise."""
    loops = (op for op in function.body.walk() if op.name == "loop")
    return {loop for loop in loops if any(map(synchronises, loop.regions[0].walk()))}
