"""Decides whether two modules have the same data flow, and under which assumptions."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterator
from typing import Any

from tilejit.compare.flow import describe as words
from tilejit.compare.flow.explain import Explanation
from tilejit.compare.flow.ranges import full_range
from tilejit.compare.flow.terms import Graph, Range, Term
from tilejit.compare.flow.translate import Flow, flat_hints
from tilejit.compare.pairing import Pair, ParameterMap, Side
from tilejit.compare.report import PERFORMANCE, SEMANTICS, Comparison, Finding
from tilejit.errors import Location
from tilejit.ir.effects import is_pointer
from tilejit.ir.module import Module
from tilejit.ir.nodes import Bounded, Function, Op
from tilejit.ir.reader import find_entry
from tilejit.runtime.arguments import describe_parameters

_MOST_RETRIES = 64  # for dropping needless assumptions; any beyond are simply reported
_NO_OVERLAP = "no two array arguments overlap"


def _assumption(message: str, side: Side, location: Location, *notes: str) -> Finding:
    a, b = (location, None) if side.label == "A" else (None, location)
    return Finding("assumption", message, a, b, notes)


def _promises(side: Side) -> dict[int, tuple[Range, Op]]:
    """The bounds that a kernel states for its parameters, wherever every block passes them."""
    found: dict[int, tuple[Range, Op]] = {}
    copies = {value: slot for value, slot in side.slots.items() if value not in side.fixed}
    for op in side.function.body.ops:
        if any(inner.name == "return" for region in op.regions for inner in region.walk()):
            break
        if op.name == "assume" and op["value"] in copies:
            slot = copies[op.result] = copies[op["value"]]
            bounds, full = op.attrs["predicate"], full_range(op.result.type)
            if isinstance(bounds, Bounded) and full:
                low, high = found[slot][0] if slot in found else full
                low = low if bounds.lower is None else max(low, bounds.lower)
                high = high if bounds.upper is None else min(high, bounds.upper)
                if low <= high:
                    found[slot] = (low, high), op
    return found


class _Attempt:
    """Both kernels in one graph, with every assumption but the refused ones, or with none."""

    def __init__(self, pair: Pair, overlap: bool, refused: Container[Any] | None) -> None:
        self.pair = pair
        self._refused = refused
        self.assumed: dict[Any, Finding] = {}
        self.wanted = False  # whether there was any to make
        self._graph = Graph()
        pointers = sorted({side.slots[value] for side in (pair.a, pair.b)
                           for value in side.parameters if is_pointer(value)})  # fmt: skip
        regions = {}
        if not overlap and self._grant(_NO_OVERLAP, Finding("assumption", _NO_OVERLAP, None, None)):
            regions = {slot: region for region, slot in enumerate(pointers, 1)}
        bounds = self._bounds()
        self.a, self.b = (
            Flow(side, self._graph, functools.partial(self._assume, side), bounds, regions)
            for side in (pair.a, pair.b)
        )
        self._classes = self._graph.classes()
        self.equal = self._classes[self.a.outcome.id] == self._classes[self.b.outcome.id]

    def _grant(self, key: Any, finding: Finding) -> bool:
        self.wanted = True
        if self._refused is None or key in self._refused:
            return False
        self.assumed[key] = finding
        return True

    def _assume(self, side: Side, op: Op, statement: str, terms: tuple[Term, ...]) -> bool:
        message = statement.format(*(words.formula(term, side, {}) for term in terms))
        return self._grant((side.label, op, message), _assumption(message, side, op.location))

    def _bounds(self) -> dict[int, Range]:
        """What both kernels promise is a fact. What one alone promises is an assumption."""
        a, b = self.pair.a, self.pair.b
        ours, theirs = _promises(a), _promises(b)
        types: dict[int, set[Any]] = {}
        for side in (a, b):
            for value, slot in side.slots.items():
                types.setdefault(slot, set()).add(value.type)
        bounds = {}
        for slot in ours.keys() & theirs.keys():
            (x, _), (y, _) = ours[slot], theirs[slot]
            bounds[slot] = min(x[0], y[0]), max(x[1], y[1])
        for side, promises in ((a, ours), (b, theirs)):
            for slot, ((low, high), op) in promises.items():
                known = bounds.get(slot) or full_range(op.result.type) or (low, high)
                narrowed = max(low, known[0]), min(high, known[1])
                if narrowed != known and narrowed[0] <= narrowed[1]:
                    name = side.uses.root(op.result).name
                    parts = [f"%{name} >= {low}"] * (low > known[0])
                    parts += [f"%{name} <= {high}"] * (high < known[1])
                    note = f"only {side.label} states this"
                    finding = _assumption(" and ".join(parts), side, op.location, note)
                    if self._grant((side.label, slot), finding):
                        bounds[slot] = narrowed
        return {slot: bound for slot, bound in bounds.items() if len(types[slot]) == 1}

    @functools.cached_property
    def differences(self) -> list[Finding]:
        if self.equal:
            return []
        return Explanation(self._graph, self._classes, self.a, self.b).differences()

    def unused_accesses(self) -> Iterator[Finding]:
        """Dead code is noise only where it cannot fault unless the other kernel does too."""
        for ours, theirs in ((self.a, self.b), (self.b, self.a)):
            shared = {self._classes[reach.id] for reach, _ in theirs.reaches}
            tensors = {self._tensor(reach) for reach, _ in theirs.reaches} - {None}
            for reach, op in ours.reaches:
                if self._classes[reach.id] in shared:
                    continue
                if self._tensor(reach) in tensors:  # a tile never leaves its view
                    message = f"the view of this unused '{op.name}' lies inside its array"
                    yield _assumption(message, ours.side, op.location)
                else:
                    message = f"only {ours.side.label} has this unused '{op.name}', which may fault"
                    yield _assumption(message, ours.side, op.location)._replace(kind=SEMANTICS)

    def _tensor(self, reach: Term) -> int | None:
        place = reach.args[0]
        return self._classes[place.args[0].id] if place.op == "view" else None


def _best_attempt(pair: Pair, overlap: bool) -> _Attempt:
    """The one with the fewest differences, and then with the fewest assumptions."""
    strict = _Attempt(pair, overlap, None)
    if strict.equal or not strict.wanted:
        return strict
    refused: set[Any] = set()
    best = _Attempt(pair, overlap, refused)
    if len(best.differences) >= len(strict.differences):
        return strict
    # Most are needless, so try to do without whole groups, and halve a group that is needed.
    groups = [list(best.assumed)]
    for _ in range(_MOST_RETRIES):
        if not groups:
            break
        group = groups.pop()
        trial = _Attempt(pair, overlap, refused | set(group))
        if trial.equal or (not best.equal and len(trial.differences) <= len(best.differences)):
            best, refused = trial, refused | set(group)
        elif len(group) > 1:
            groups += group[len(group) // 2 :], group[: len(group) // 2]
    return best


def _signature_differences(pair: Pair) -> Iterator[Finding]:
    a, b = pair.a.function, pair.b.function
    notes = (
        f"parameters of A: {describe_parameters(a)}",
        f"parameters of B: {describe_parameters(b)}",
        "if they are in another order, pair them with --map B_NAME=A_NAME, or mapping=",
    )
    if not pair.mapping and len(a.body.args) != len(b.body.args):
        message = f"A takes {len(a.body.args)} parameters, B takes {len(b.body.args)}"
        yield Finding(SEMANTICS, message, a.location, b.location, notes)
        return
    for theirs, ours in pair.partners.items():
        if ours.type != theirs.type:
            message = (
                f"parameter %{ours.name} is {ours.type} in A, %{theirs.name} is {theirs.type} in B"
            )
            yield Finding(SEMANTICS, message, a.location, b.location, notes)
            notes = ()  # type: ignore[assignment]


def _hint_differences(a: Function, b: Function) -> Iterator[Finding]:
    ours, theirs = flat_hints(a.hints), flat_hints(b.hints)
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            x, y = (str(hints.get(name, "not set")).lower() for hints in (ours, theirs))
            yield Finding(PERFORMANCE, f"{name} is {x} in A, {y} in B", a.location, b.location)


def _is_about_order(differences: list[Finding]) -> bool:
    return all("memory order" in finding.message for finding in differences)


def compare_entries(pair: Pair, overlap: bool) -> Comparison:
    attempt = _best_attempt(pair, overlap)
    body = list(attempt.differences)
    assumptions = list(attempt.assumed.values())
    if attempt.equal:
        for finding in dict.fromkeys(attempt.unused_accesses()):
            (body if finding.kind == SEMANTICS else assumptions).append(finding)
    elif overlap and _is_about_order(body) and _Attempt(pair, False, ()).equal:
        note = f"they are the same if {_NO_OVERLAP}; say so with --no-overlap, or overlap=False"
        body[-1] = body[-1]._replace(notes=(*body[-1].notes, note))
    signature = list(_signature_differences(pair))
    hints = _hint_differences(pair.a.function, pair.b.function)
    differences = sorted([*signature, *body, *hints], key=lambda finding: finding.kind != SEMANTICS)
    return Comparison(differences, list(dict.fromkeys(assumptions)), pair.full_mapping())


def compare_modules(
    a: Module, b: Module, mapping: ParameterMap | None, overlap: bool
) -> Comparison:
    """Every entry: with its namesake, or else with its equal, or else with the next one left."""
    for module in (a, b):
        if not module.entries:
            find_entry(module, None)

    @functools.cache
    def compare(x: Function, y: Function) -> Comparison:
        return compare_entries(Pair((a, x), (b, y), mapping), overlap)

    partners: dict[Function, Function] = {}
    free = b.entries
    for fits in (
        lambda x, y: x.name == y.name,
        lambda x, y: not compare(x, y).differences,
        lambda x, y: True,
    ):
        for x in a.entries:
            if x not in partners and (y := next((y for y in free if fits(x, y)), None)):
                partners[x] = y
                free.remove(y)
    total = Comparison()
    for x in a.entries:
        if x not in partners:
            message = f"only A has the entry @{x.name}"
            total.differences.append(Finding(SEMANTICS, message, x.location, Location(b.file)))
            continue
        found = compare(x, partners[x])
        total.differences += found.differences
        total.assumptions += found.assumptions
        total.mapping |= found.mapping
    for y in free:
        message = f"only B has the entry @{y.name}"
        total.differences.append(Finding(SEMANTICS, message, Location(a.file), y.location))
    return total
