"""Finds where two unequal kernels part.

The verdict never depends on this file. It pairs the effects of the two kernels, walks back through
their operands in step, and reports each place once: an op is not blamed for what its operands do.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from tilejit.compare import describe as words
from tilejit.compare.flow import Flow
from tilejit.compare.order import order_differences
from tilejit.compare.report import PERFORMANCE, SEMANTICS, Finding
from tilejit.compare.terms import Graph, Term
from tilejit.ir import types as t
from tilejit.ir.nodes import Op

MOST_DIFFERENCES = 50
_ORDER = ("memory", "token")
_UNSPOKEN = ("regions", "copy", "loop", "level")
_PERFORMANCE_ATTRS = ("tile", "inbounds", "alignment")
_LOOKAHEAD = 8
_LIKENESS_DEPTH = 4
_NOTES = {
    "padding_value": "with no padding value, a load past the edge gives unspecified values",
    "rounding": "the roundings of 'divi' agree only on exact quotients, or for one sign",
}


class _Use(NamedTuple):
    """Two terms that should be equal, and the ops that use them."""

    a: Term
    b: Term
    role: str
    users: tuple[Op, Op]


class Explanation:
    def __init__(self, graph: Graph, classes: list[int], a: Flow, b: Flow) -> None:
        self._flows = a, b
        self._classes = classes
        self._unordered = graph.classes(ignoring=_ORDER)
        self._outlines = _outlines(graph)
        self._found: dict[Any, Finding] = {}
        self._seen: set[tuple[Term, Term]] = set()
        self._memory_ops: dict[Term, Term] = {}

    def differences(self) -> list[Finding]:
        a, b = self._flows
        for ours, theirs in ((a.effects, b.effects), (a.may_hang, b.may_hang)):
            for x, y in self._align(ours, theirs):
                self._walk(_Use(x, y, "", (a.terms.origins[x], b.terms.origins[y])))
        found = list(self._found.values())
        found += order_differences(a, b, self._memory_ops, self._classes, alone=not found)
        return (found or [self._deepest()])[:MOST_DIFFERENCES]

    def _report(
        self, kind: str, message: str, a: Op | None, b: Op | None, *notes: str, key: Any = None
    ) -> None:
        ours, theirs = (
            op.location if op else flow.side.function.location
            for op, flow in zip((a, b), self._flows, strict=True)
        )
        finding = Finding(kind, message, ours, theirs, notes)
        self._found.setdefault(key or finding, finding)

    def _equal(self, a: Term, b: Term) -> bool:
        return self._classes[a.id] == self._classes[b.id]

    def _likeness(self, a: Term, b: Term) -> int:
        if self._unordered[a.id] == self._unordered[b.id]:
            return 4 * _LIKENESS_DEPTH
        return sum(level[a.id] == level[b.id] for level in self._outlines)

    def _align(self, ours: list[Term], theirs: list[Term]) -> Iterator[tuple[Term, Term]]:
        """Pairs ops that are equal but for their order, then the most alike; reports the rest."""
        equal: dict[int, deque[Term]] = defaultdict(deque)
        for term in theirs:
            equal[self._unordered[term.id]].append(term)
        pairs = {x: same.popleft() for x in ours if (same := equal[self._unordered[x.id]])}
        taken = set(pairs.values())
        rest = [term for term in theirs if term not in taken]
        for x in ours:
            if x not in pairs:
                near = [y for y in rest[:_LOOKAHEAD] if _family(x) == _family(y)]
                if not near:
                    self._only(0, x, None)
                    continue
                pairs[x] = max(near, key=lambda y: self._shared(x, y))
                rest.remove(pairs[x])
            self._memory_ops[x] = pairs[x]
            yield x, pairs[x]
        for y in rest:
            self._only(1, y, None)

    def _shared(self, a: Term, b: Term) -> int:
        theirs = dict(b.operands)
        roles = ((role, x) for role, x in a.operands if role in theirs and role not in _ORDER)
        return sum(self._likeness(x, theirs[role]) for role, x in roles)

    def _only(self, side: int, term: Term, other: Op | None) -> None:
        op = self._flows[side].terms.origins[term]
        ops = (op, other) if side == 0 else (other, op)
        self._report(SEMANTICS, f"only {'AB'[side]} has this '{op.name}'", *ops)

    def _walk(self, start: _Use) -> None:
        pending = [start]
        while pending and len(self._found) < MOST_DIFFERENCES:
            use = pending.pop()
            if not self._equal(use.a, use.b) and use[:2] not in self._seen:
                self._seen.add(use[:2])
                pending += reversed(self._compare(use))

    def _source(self, side: int, term: Term, user: Op) -> Op:
        """The op to show for a term. Of many equal constants, the one that `user` takes."""
        flow = self._flows[side]
        for value in user.inputs:
            if value.op and value.op.name == "constant" and flow.values.get(value) is term:
                return value.op
        plain = term.op in (*words.LEAVES, "guard", "entry")
        return user if plain else flow.terms.origins.get(term, user)

    def _describe(self, side: int, term: Term) -> str:
        return words.describe(term, self._flows[side].side, self._flows[side].terms.origins)

    def _compare(self, use: _Use) -> list[_Use]:
        a, b = use.a, use.b
        ops = self._source(0, a, use.users[0]), self._source(1, b, use.users[1])
        if step := self._skip_extra(use, ops):
            return [step]
        if a.op != b.op or a.op in words.LEAVES:
            self._mismatch(use, ops)
            if a.op in words.LEAVES or b.op in words.LEAVES or a.roles != b.roles:
                return []
        else:
            self._attributes(a, b, ops)
            self._types(a, b, ops)
        if "memory" in a.roles:
            self._memory_ops.setdefault(a, b)
        if a.op == b.op == "splat":  # it is the scalar that plays the role
            return [_Use(a.args[0], b.args[0], use.role, use.users if use.role else ops)]
        return self._operands(a, b, ops)

    def _skip_extra(self, use: _Use, ops: tuple[Op, Op]) -> _Use | None:
        """Steps over an op that only one side applies, such as a conversion."""
        a, b = use.a, use.b
        if not use.role or "static" in (a.op, b.op):
            return None
        same = a.op == b.op
        best, found = max(self._likeness(a, b), 4 * _LIKENESS_DEPTH - 1 if same else 0), None
        for side, outer in enumerate((a, b)):
            for _, inner in outer.operands:
                pair = (inner, b) if side == 0 else (a, inner)
                tiles = all(isinstance(term.type, t.TileType) for term in (inner, outer))
                if tiles and (likeness := self._likeness(*pair)) > best:
                    best, found = likeness, (side, outer, pair)
        if found is None:
            return None
        side, outer, pair = found
        self._only(side, outer, ops[1 - side])
        return _Use(*pair, use.role, use.users)

    def _mismatch(self, use: _Use, ops: tuple[Op, Op]) -> None:
        a, b = use.a, use.b
        ours, theirs = self._describe(0, a), self._describe(1, b)
        where = f"{use.role} of '{use.users[0].name}'" if use.role else "the op"
        if use.role in ("condition", "loop") and use.users[0].name != "select":
            where = f"the {use.role} around '{use.users[0].name}'"
        if (a.op == "static") != (b.op == "static"):
            ours, theirs = (
                f"static ({text})" if term.op == "static" else f"dynamic ({text})"
                for term, text in ((a, ours), (b, theirs))
            )
            note = "the results agree only if the dynamic value is the static one"
            self._report(PERFORMANCE, f"{use.role} is {ours} in A, {theirs} in B", *ops, note)
            return
        if ours == theirs and a.op == b.op and a.type != b.type:
            self._types(a, b, ops)
            return
        if ours == theirs:
            ours, theirs = _spell_out(a, ours, "A"), _spell_out(b, theirs, "B")
        self._report(SEMANTICS, f"{where} is {ours} in A, {theirs} in B", *ops)

    def _attributes(self, a: Term, b: Term, ops: tuple[Op, Op]) -> None:
        for name in {**a.attrs, **b.attrs}:
            ours, theirs = a.attrs.get(name), b.attrs.get(name)
            if ours == theirs or name in _UNSPOKEN:
                continue
            kind = PERFORMANCE if name in _PERFORMANCE_ATTRS or " " in name else SEMANTICS
            if name == "value" and ours and theirs:
                elements = [term.attrs.get("storage", term.type).element for term in (a, b)]
                text = words.first_change(ours, theirs, elements)
                self._report(kind, f"'{ops[0].name}': {text}", *ops)
                continue
            if name in ("slot", "position"):
                text = "takes another global" if name == "slot" else "has another result used"
                self._report(kind, f"'{ops[0].name}' {text} in B", *ops)
                continue
            if ops[0].attrs.get(name) != ops[1].attrs.get(name):  # as written, not as rewritten
                ours, theirs = (op.attrs.get(name, ours) for op in ops)
            subject = "the tile shape" if name == "tile" else f"{name} of '{ops[0].name}'"
            ours, theirs = words.attribute(name, ours), words.attribute(name, theirs)
            notes = [_NOTES[name]] if name in _NOTES else []
            self._report(kind, f"{subject} is {ours} in A, {theirs} in B", *ops, *notes)

    def _types(self, a: Term, b: Term, ops: tuple[Op, Op]) -> None:
        """A type is reported where it starts, and once for each pair of types."""
        if not (isinstance(a.type, t.TileType) and isinstance(b.type, t.TileType)):
            return
        if a.type.element != b.type.element:
            what = "accumulator" if a.op.startswith("mma") else "result"
            message = (
                f"the {what} of '{ops[0].name}' is {a.type.element} in A, {b.type.element} in B"
            )
            self._report(SEMANTICS, message, *ops, key=(a.type.element, b.type.element, what))
        if a.type.shape != b.type.shape and a.op in ("iota", "constants", "reshape", "extract"):
            ours, theirs = (words.attribute("tile", term.tile.shape) for term in (a, b))
            moves = a.type.size == b.type.size
            message = f"the tile shape is {ours} in A, {theirs} in B"
            self._report(SEMANTICS if moves else PERFORMANCE, message, *ops, key=message)

    def _operands(self, a: Term, b: Term, ops: tuple[Op, Op]) -> list[_Use]:
        ours, theirs = (
            {role: arg for role, arg in term.operands if role not in _ORDER} for term in (a, b)
        )
        if len(a.args) >= 2 and a.roles == b.roles and not set(a.roles[:2]) & set(_ORDER):
            (x0, x1), (y0, y1) = a.args[:2], b.args[:2]
            straight = self._likeness(x0, y0) + self._likeness(x1, y1)
            crossed = self._likeness(x0, y1) + self._likeness(x1, y0)
            free = a.commuting or b.commuting
            if crossed > straight and (free or crossed == 8 * _LIKENESS_DEPTH):
                theirs |= {a.roles[0]: y1, a.roles[1]: y0}
                if not free and a.attrs == b.attrs:
                    message = f"'{ops[0].name}' has its {a.roles[0]} and {a.roles[1]} swapped in B"
                    self._report(SEMANTICS, message, *ops)
        for role in {**ours, **theirs}:
            if (role in ours) != (role in theirs):
                side = "A" if role in ours else "B"
                self._report(SEMANTICS, f"'{ops[0].name}' has its {role} only in {side}", *ops)
        return [_Use(x, theirs[role], role, ops) for role, x in ours.items() if role in theirs]

    def _deepest(self) -> Finding:
        """The last resort: follow unequal operands for as long as the terms look alike."""
        a, b = (flow.outcome for flow in self._flows)
        places = [flow.side.function.location for flow in self._flows]
        seen = set()
        while True:
            seen.add((a, b))
            for side, term in enumerate((a, b)):
                op = self._flows[side].terms.origins.get(term)
                if op and term.op not in (*words.LEAVES, "outcome", "all"):
                    places[side] = op.location
            pairs = zip(a.operands, b.operands, strict=True) if a.head == b.head else ()
            steps = [
                (x, y) for (_, x), (_, y) in pairs if not self._equal(x, y) and (x, y) not in seen
            ]
            if not steps:
                what = "memory order or control flow" if a.type in (None, t.TOKEN) else "value"
                return Finding(SEMANTICS, f"the {what} differs here", *places[:2])
            a, b = steps[0]


def _family(effect: Term) -> str:
    return effect.op.split("_")[0]


def _spell_out(term: Term, text: str, label: str) -> str:
    """Tells apart two things that have one name."""
    if term.op == "parameter":
        return f"{text} (paired with position {term.attrs['slot']} of A)" if label == "B" else text
    return f"{text} ({term.attrs['bits']:#x})" if term.op == "constant" else f"{text} ({term.op})"


def _outlines(graph: Graph) -> list[list[int]]:
    """For each depth, a number for each term that sees only the names of ops down to that depth."""
    levels: list[list[int]] = []
    for _ in range(_LIKENESS_DEPTH):
        numbers: dict[Any, int] = {}
        level = []
        for term in graph.terms:
            below = (levels[-1][x.id] for role, x in term.operands if levels and role not in _ORDER)
            key = (term.op, term.attrs.get("slot"), term.attrs.get("axis"), *sorted(below))
            level.append(numbers.setdefault(key, len(numbers)))
        levels.append(level)
    return levels
