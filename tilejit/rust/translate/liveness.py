"""Removes the ops, carried values and results that nothing needs."""

from __future__ import annotations

from collections import defaultdict

from tilejit.ir.match import constant_of
from tilejit.ir.nodes import Function, Op, Value
from tilejit.ir.table import OPS
from tilejit.ir.walk import Site, backward_slice, blocks_of, carried_arguments, control_edges, sites

_CONTROL = ("for", "if", "loop")


def _has_effect(op: Op) -> bool:
    """A load or an `extract` may fault, as may a `for` by its step. A `loop` may never end."""
    if op.name == "for":
        return (constant_of(op["step"]) or 0) <= 0
    role = OPS[op.name].role if op.name in OPS else "pure"
    return role in ("memory", "effect") or op.name in ("extract", "insert", "loop", "return")


def _live(everywhere: list[Site]) -> set[Value | Op]:
    needs = defaultdict[Value | Op, list[Value | Op]](list)
    for site in everywhere:
        op, edges = site.op, control_edges(site)
        needs[op] += op.inputs[:3] if op.name == "for" else [] if edges else op.inputs
        if site.parent:
            needs[op].append(site.parent)
        if (
            owner := site.loop
            if op.name in ("break", "continue")
            else op.name == "yield" and site.parent
        ):
            needs[owner].append(op)
        for result in op.results:
            needs[result].append(op)
        for given, taken in edges:
            for source, target in zip(given, taken, strict=False):
                needs[target].append(source)
    roots: list[Value | Op] = [site.op for site in everywhere if _has_effect(site.op)]
    return backward_slice(roots, needs.__getitem__)


def remove_dead_code(function: Function) -> None:
    everywhere = list(sites(function.body))
    live = _live(everywhere)
    for site in everywhere:
        if edges := control_edges(site):
            given, taken = edges[0]
            name = "initValues" if site.op.name in _CONTROL else "operands"
            site.op.operands[name] = [v for v, to in zip(given, taken, strict=False) if to in live]
    for op in (site.op for site in everywhere if site.op.name in _CONTROL):
        if op.name == "for":  # a result for each carried value, used or not
            op.results = [
                v for v, arg in zip(op.results, carried_arguments(op), strict=True) if arg in live
            ]
        else:
            op.results = [value for value in op.results if value in live]
        body = op.regions[0]
        body.args = [v for n, v in enumerate(body.args) if v in live or (op.name, n) == ("for", 0)]
    for block in blocks_of(function):
        block.ops = [op for op in block.ops if op in live]
