"""What must be known of a function's values before its loops are translated."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from tilejit.ir import types as t
from tilejit.ir.nodes import Function, Op, Value
from tilejit.ir.table import OPS
from tilejit.ir.walk import backward_slice, control_edges, sites


def is_plain_load(op: Op) -> bool:
    """A load that orders nothing and that no other block can tell from none."""
    weak = op.attrs.get("memory_ordering_semantics") == "weak"
    return weak and op.name in ("load_ptr_tko", "load_view_tko")


def has_effect(op: Op) -> bool:
    return OPS[op.name].role in ("memory", "effect") and op.name != "alloca"


class Uses:
    def __init__(self, function: Function) -> None:
        self._sources: dict[Value, list[Value]] = defaultdict(list)  # it is always one of these
        self._same: dict[Value, Value] = {}
        for site in sites(function.body):
            for sources, targets in control_edges(site):
                self._flow(sources, targets)
            if site.op.name == "assume":
                self._flow(site.op.inputs, site.op.results)
        ops = list(function.body.walk())
        constants: dict[Any, Value] = {}
        for op in ops:
            if op.name == "constant":
                first = constants.setdefault((op.result.type, op.attrs["value"]), op.result)
                self._flow([first], op.results)
        self._merge_copies()
        self.used = {self.root(v) for op in ops if op.name != "assume" for v in op.inputs}
        self.after_writes = self._tokens_after_writes(function, ops)

    def root(self, value: Value) -> Value:
        """The value that this one is a copy of, through any `assume`, `if` or loop, or a repeat."""
        passed = []
        while value in self._same:
            passed.append(value)
            value = self._same[value]
        self._same.update(dict.fromkeys(passed, value))
        return value

    def _flow(self, sources: list[Value], targets: list[Value]) -> None:
        for source, target in zip(sources, targets, strict=True):
            self._sources[target].append(source)

    def _merge_copies(self) -> None:
        count = -1
        while count != len(self._same):
            count = len(self._same)
            for value, sources in self._sources.items():
                if value not in self._same:
                    others = {self.root(source) for source in sources} - {value}
                    if len(others) == 1:
                        self._same[value] = others.pop()

    def _tokens_after_writes(self, function: Function, ops: list[Op]) -> set[Value]:
        """The tokens that may wait for more than plain loads."""
        followers = defaultdict(list)
        for target, sources in self._sources.items():
            for source in sources:
                followers[source].append(target)
        pending = list(function.body.args)
        for op in ops:
            if has_effect(op) and not is_plain_load(op):
                pending += op.results
            elif not op.regions:
                for source in op.inputs:
                    followers[source] += op.results
        reached = backward_slice(pending, lambda v: followers[v] if v.type is t.TOKEN else ())
        return {value for value in reached if value.type is t.TOKEN}
