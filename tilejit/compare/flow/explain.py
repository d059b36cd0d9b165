"""Finds where two unequal kernels part.

The verdict never depends on this file. It pairs the effects of the two kernels, walks back through
their operands in step, and reports each place once: an op is not blamed for what its operands do.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from tilejit.compare.flow import describe as words
from tilejit.compare.flow.order import order_differences
from tilejit.compare.flow.terms import Graph, Term
from tilejit.compare.flow.translate import Flow
from tilejit.compare.report import PERFORMANCE, SEMANTICS, Finding
from tilejit.ir import types as t
from tilejit.ir.nodes import Op

MOST_DIFFERENCES = 50
_ORDER = ("memory", "token")
_UNSPOKEN = ("regions", "copy", "loop", "level")
_PERFORMANCE_ATTRS = ("tile", "inbounds", "alignment")
_LOOKAHEAD = 8
_LIKENESS_DEPTH = 4
_SAME = 4 * _LIKENESS_DEPTH  # the likeness of equal terms, which outweighs any other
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
        self._computed = [
            {self._unordered[term.id] for term in flow.values.values()} for flow in self._flows
        ]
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
            return _SAME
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
        if term.op == "for" and self._found:  # most likely its step, which is reported already
            return
        ops = (op, other) if side == 0 else (other, op)
        self._report(SEMANTICS, f"only {'AB'[side]} has this '{op.name}'", *ops)

    def _walk(self, start: _Use) -> None:
        pending = [start]
        while pending and len(self._found) < MOST_DIFFERENCES:
            use = pending.pop()
            if not self._equal(use.a, use.b) and (use.a, use.b) not in self._seen:
                self._seen.add((use.a, use.b))
                pending += reversed(self._compare(use))

    def _source(self, side: int, term: Term, user: Op) -> Op:
        """The op to show for a term. Of many equal constants, the one that `user` takes."""
        flow = self._flows[side]
        for value in user.inputs:
            while value.op and value.op.name in ("assume", "reshape", "broadcast"):
                value = value.op.inputs[0]
            given = flow.values.get(value)
            if value.op and value.op.name == "constant" and given and term in (given, *given.args):
                return value.op
        plain = term.op in (*words.LEAVES, "guard", "entry")
        return user if plain else flow.terms.origins.get(term, user)

    def _describe(self, side: int, term: Term) -> str:
        return words.describe(term, self._flows[side].side, self._flows[side].terms.origins)

    def _compare(self, use: _Use) -> list[_Use]:
        a, b = use.a, use.b
        ops = self._source(0, a, use.users[0]), self._source(1, b, use.users[1])
        rewired = self._is_rewired(use)
        if step := self._skip_extra(use, exactly=rewired or a.op == b.op):
            return [step]
        if rewired:
            ours, theirs = (f"from the '{op.name}' of line {op.location.line}" for op in ops)
            message = f"{use.role} of '{use.users[0].name}' comes {ours} in A, {theirs} in B"
            self._report(SEMANTICS, message, *use.users)
            return []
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

    def _is_rewired(self, use: _Use) -> bool:
        """Whether both kernels compute both values, and only choose differently between them."""
        a, b = (self._unordered[term.id] for term in (use.a, use.b))
        named = any(term.op in (*words.LEAVES, "splat") or not term.type for term in (use.a, use.b))
        return a != b and not named and a in self._computed[1] and b in self._computed[0]

    def _skip_extra(self, use: _Use, exactly: bool) -> _Use | None:
        """Steps over an op that only one side applies, such as a conversion.

        With `exactly`, only if the terms are then equal; otherwise if they are more alike.
        """
        a, b = use.a, use.b
        if not use.role or "static" in (a.op, b.op):
            return None
        best, found = max(self._likeness(a, b), _SAME - 1 if exactly else 0), None
        for side, outer in enumerate((a, b)):
            for _, inner in outer.operands:
                pair = (inner, b) if side == 0 else (a, inner)
                tiles = all(isinstance(term.type, t.TileType) for term in (inner, outer))
                if tiles and (likeness := self._likeness(*pair)) > best:
                    best, found = likeness, (side, outer, pair)
        if found is None:
            return None
        side, outer, pair = found
        self._only(side, outer, use.users[1 - side])
        return _Use(*pair, use.role, use.users)

    def _mismatch(self, use: _Use, ops: tuple[Op, Op]) -> None:
        a, b = use.a, use.b
        ours, theirs = self._describe(0, a), self._describe(1, b)
        where = f"{use.role} of '{use.users[0].name}'" if use.role else "the op"
        if use.role in ("condition", "loop") and use.users[0].name != "select":
            where = f"the {use.role} around '{use.users[0].name}'"
        if use.role.startswith("val_if") and use.users[0].name != "select":
            where = f"a value passed on in '{use.users[0].name}'"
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
            ours, theirs = (
                words.in_full(x, flow.side) for x, flow in zip((a, b), self._flows, strict=True)
            )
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
            if all(name in op.attrs for op in ops):  # as written, not as rewritten
                if ops[0].attrs[name] != ops[1].attrs[name]:
                    ours, theirs = (op.attrs[name] for op in ops)
                elif name == "comparison_predicate":
                    self._report(SEMANTICS, "this condition is inverted in B", *ops)
                    continue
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
        roles = list(ours)[a.op == "select" :][:2]
        if len(roles) == 2 and a.roles == b.roles:
            (x0, x1), (y0, y1) = ([side[role] for role in roles] for side in (ours, theirs))
            straight = self._likeness(x0, y0) + self._likeness(x1, y1)
            crossed = self._likeness(x0, y1) + self._likeness(x1, y0)
            free = a.commuting or b.commuting
            if crossed > straight and (free or crossed == 2 * _SAME):
                theirs |= {roles[0]: y1, roles[1]: y0}
                if not free and a.attrs == b.attrs:
                    what = "choices" if a.op == "select" else " and ".join(roles)
                    message = f"'{ops[0].name}' has its {what} swapped in B"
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
                return Finding(SEMANTICS, f"the {what} differs here", places[0], places[1])
            a, b = steps[0]


def _family(effect: Term) -> str:
    return effect.op.split("_")[0]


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
