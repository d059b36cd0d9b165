"""The graph that two kernels are translated into, and the test for equal nodes.

A term says what a value is, and nothing of where it was computed. Memory is a value too: a store
takes one memory and gives the next. The only cycles go through a loop's carried values, so two
terms are equal when no amount of unrolling tells them apart.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tilejit.ir import types as t

Range = tuple[int, int]  # signed and inclusive, of every element
Operands = Iterable[tuple[str, "Term"]]  # each with its role, as the op table names it

_SETS = ("after", "all")
_COMMUTATIVE = frozenset(
    ("addf", "mulf", "maxf", "minf", "fma", "addi", "muli", "mulhii", "maxi", "mini", "andi",
     "ori", "xori")
)  # fmt: skip
_UNKNOWN_AT_LAUNCH = ("memory", "carried", "argument")


class Term:
    __slots__ = ("args", "attrs", "depth", "head", "id", "is_data", "next", "op", "range", "roles",
                 "type")  # fmt: skip

    def __init__(
        self, id: int, head: int, op: str, type: t.Type | None, attrs: Mapping[str, Any],
        roles: tuple[str, ...], args: tuple[Term, ...],
    ) -> None:  # fmt: skip
        self.id = id
        self.head = head  # equal for terms that differ in their operands alone
        self.op = op
        self.type = type
        self.attrs = attrs
        self.roles = roles
        self.args = args
        self.next: Term | None = None  # what a carried value is on the following trip
        self.range: Range | None = None  # for integers
        self.is_data: bool = op in _UNKNOWN_AT_LAUNCH or any(arg.is_data for arg in args)
        # The innermost loop that it may vary with. An `exit` is a value once its loop has ended.
        self.depth: int = max((arg.depth for arg in args), default=0)
        if "loop" in attrs:
            self.depth = attrs["loop"] - (op == "exit")

    @property
    def tile(self) -> t.TileType:
        assert isinstance(self.type, t.TileType)
        return self.type

    @property
    def value(self) -> int | None:
        """The integer that every element is, if that is known."""
        return self.range[0] if self.range and self.range[0] == self.range[1] else None

    @property
    def operands(self) -> list[tuple[str, Term]]:
        pairs = list(zip(self.roles, self.args, strict=True))
        return [*pairs, ("next value", self.next)] if self.next else pairs

    @property
    def commuting(self) -> int:
        return commuting(self.op, self.attrs, len(self.args))


def commuting(op: str, attrs: Mapping[str, Any], count: int) -> int:
    """How many of the first operands may come in any order."""
    if op in _SETS:
        return count
    symmetric = attrs.get("comparison_predicate") in ("equal", "not_equal")
    return 2 if op in _COMMUTATIVE or symmetric else 0


class Graph:
    """Holds each term once, and after its operands."""

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self._heads: dict[Any, int] = {}
        self._known: dict[Any, Term] = {}

    def term(
        self, op: str, type: t.Type | None, attrs: Mapping[str, Any], operands: Operands
    ) -> Term:
        pairs = list(operands)
        roles, args = tuple(role for role, _ in pairs), [arg for _, arg in pairs]
        free = commuting(op, attrs, len(args))
        args[:free] = sorted(args[:free], key=lambda arg: arg.id)
        head = self._heads.setdefault((op, type, frozenset(attrs.items()), roles), len(self._heads))
        # A carried value is not complete until its loop's body is, so it is never shared.
        key = len(self.terms) if op == "carried" else (head, *args)
        if key not in self._known:
            self._known[key] = Term(len(self.terms), head, op, type, attrs, roles, tuple(args))
            self.terms.append(self._known[key])
        return self._known[key]

    def classes(self, ignoring: tuple[str, ...] = ()) -> list[int]:
        """A number for each term, equal where the terms are, leaving out operands in some roles.

        Carried values start out equal if their first values are, and are split until their next
        values agree too. What is left equal is so on every trip, by induction.
        """
        rows = [
            (term, term.commuting, [arg.id for role, arg in zip(term.roles, term.args, strict=True)
                                    if role not in ignoring])
            for term in self.terms
        ]  # fmt: skip
        before, count = [0] * len(rows), 0
        while True:
            numbers: dict[Any, int] = {}
            now: list[int] = []
            for term, free, ids in rows:
                args = [now[id] for id in ids]
                args[:free] = sorted(args[:free])
                following = before[term.next.id] if term.next else None
                key = (term.head, before[term.id], following, *args)
                now.append(numbers.setdefault(key, len(numbers)))
            if len(numbers) == count:
                return now
            before, count = now, len(numbers)
