"""Gives each usual spelling of a pure value one form.

Every rule holds for all inputs, or asks `assume` first. Integers wrap, and floats are never
regrouped.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from tilejit.compare.flow import ranges
from tilejit.compare.flow.ranges import FALSE, TRUE, is_natural
from tilejit.compare.flow.terms import Graph, Operands, Term
from tilejit.ir import types as t
from tilejit.ir.literals import floats
from tilejit.ir.nodes import Dense, Op
from tilejit.ir.table import OPS

BOOL = t.TileType((), t.I1)
Attrs = Mapping[str, Any]
# Is this statement, with a term for each `{}`, to be taken as true at this op?
Assume = Callable[[Op, str, tuple[Term, ...]], bool]

_PREDICATE = "comparison_predicate"
_EQUALITIES = ("equal", "not_equal")
_MIRRORED = {"greater_than": "less_than", "greater_than_or_equal": "less_than_or_equal"}
_OPPOSITE = {"equal": "not_equal", "not_equal": "equal", "less_than": "greater_than_or_equal",
             "less_than_or_equal": "greater_than"}  # fmt: skip
_NEUTRAL = {"addi": 0, "ori": 0, "xori": 0, "muli": 1, "andi": -1}
_NEUTRAL_ON_THE_RIGHT = {"subi": 0, "shli": 0, "shri": 0, "offset": 0, "divi": 1}
_ABSORBING = {"andi": 0, "ori": -1}
_SUM_DEPTH = 4
_LARGEST_FOLDED = 64  # elements


class Rewriter:
    """Makes one kernel's terms, and remembers the op that each came from."""

    op: Op  # the one being translated

    def __init__(self, graph: Graph, assume: Assume) -> None:
        self.graph = graph
        self.origins: dict[Term, Op] = {}
        self._assume = assume

    def make(self, op: str, type: t.Type | None, operands: Operands = (), /, **attrs: Any) -> Term:
        """A term just as it is given."""
        term = self.graph.term(op, type, attrs, operands)
        term.range = term.range or ranges.range_of(term)
        self.origins.setdefault(term, self.op)
        return term

    def standing_for(self, old: Term, new: Term) -> Term:
        """`new`, which messages are to trace to the op of `old` rather than to the one at hand."""
        if self.origins[new] is self.op:
            self.origins[new] = self.origins[old]
        return new

    def constant(self, bits: int, type: t.TileType) -> Term:
        scalar = t.TileType((), type.element)
        return self.splat(self.make("constant", scalar, bits=bits % (1 << type.element.bits)), type)

    def dense(self, value: Dense, type: t.TileType) -> Term:
        if len(set(value.bits)) == 1:
            return self.constant(value.bits[0], type)
        counts = all(bits == index for index, bits in enumerate(value.bits))
        if counts and len(type.shape) == 1 and not type.element.is_float:
            return self.make("iota", type)
        return self.make("constants", type, value=tuple(value.bits))

    def splat(self, scalar: Term, type: t.TileType) -> Term:
        if scalar.op == "reshape" and scalar.args[0].type == type:
            return scalar.args[0]
        return self.make("splat", type, [("source", scalar)]) if type.shape else scalar

    def rearrange(self, name: str, type: t.TileType, source: Term, attrs: Attrs) -> Term:
        """A reshape, broadcast or permute."""
        if source.op == "splat":
            return self.splat(source.args[0], type)
        if source.tile.size == 1:
            if source.tile.shape:
                source = self.make("reshape", t.TileType((), type.element), [("source", source)])
            return self.splat(source, type)
        if name == "reshape" and (bits := known_bits(source)):
            return self.dense(Dense(type.element, bits), type)  # type: ignore[arg-type]
        if name == "permute":
            order = tuple(attrs["permutation"])
            if source.op == name:
                order, source = tuple(source.attrs["permutation"][n] for n in order), source.args[0]
            if order == tuple(range(len(order))):
                return source
            return self.make(name, type, [("source", source)], permutation=order)
        if source.op == name:
            source = source.args[0]
        return source if source.type == type else self.make(name, type, [("source", source)])

    def negate(self, mask: Term) -> Term:
        return self.apply("xori", mask.tile, mask, self.constant(TRUE, mask.tile))

    def apply(self, name: str, type: t.TileType, /, *args: Term, **attrs: Any) -> Term:
        """An elementwise op."""
        if type.shape and all(arg.op == "splat" or not arg.tile.shape for arg in args):
            scalars = (arg.args[0] if arg.op == "splat" else arg for arg in args)
            element = t.TileType((), type.element)
            return self.splat(self.apply(name, element, *scalars, **attrs), type)
        if name == "select":
            return self.select(*args)
        if attrs.get(_PREDICATE) in _MIRRORED:
            attrs[_PREDICATE], args = _MIRRORED[attrs[_PREDICATE]], args[::-1]
        signless = attrs.get(_PREDICATE) in _EQUALITIES or all(map(is_natural, args))
        if signless and "signedness" in attrs:
            attrs["signedness"] = "signed"
        if simpler := self._simplify(name, type, args, attrs):
            return simpler
        term = self.make(name, type, zip(OPS[name].operands, args, strict=True), **attrs)
        return term if term.value is None else self.constant(term.value, type)

    def _simplify(
        self, name: str, type: t.TileType, args: tuple[Term, ...], attrs: Attrs
    ) -> Term | None:
        if len(args) == 1:
            return self._converted(name, type, args[0], attrs)
        a, b = args[:2]
        if name in _NEUTRAL_ON_THE_RIGHT and b.value == _NEUTRAL_ON_THE_RIGHT[name]:
            return a
        for known, other in ((a, b), (b, a)):
            if known.value is None:
                continue
            if known.value == _NEUTRAL.get(name):
                return other
            if known.value == _ABSORBING.get(name):
                return known
            if name == "cmpi" and other.tile.element is t.I1 and attrs[_PREDICATE] in _EQUALITIES:
                is_same = (known.value == TRUE) == (attrs[_PREDICATE] == "equal")
                return other if is_same else self.negate(other)
            if name == "xori" and known.value == -1:
                if other.op == "cmpi":
                    opposite = {**other.attrs, _PREDICATE: _OPPOSITE[other.attrs[_PREDICATE]]}
                    return self.standing_for(
                        other, self.apply("cmpi", type, *other.args, **opposite)
                    )
                if inverted := _inverted(other):
                    return inverted
        if name in ("mini", "maxi") and attrs["signedness"] == "signed" and a.range and b.range:
            a_is_less, b_is_less = a.range[1] <= b.range[0], b.range[1] <= a.range[0]
            if a_is_less or b_is_less:
                return a if a_is_less == (name == "mini") else b
        if name == "divi" and attrs["rounding"] != "positive_inf":
            return self._ceiling_division(a, b, attrs) or self._floor_division(a, b, attrs)
        return None

    def _converted(self, name: str, type: t.TileType, source: Term, attrs: Attrs) -> Term | None:
        """A cast that changes nothing, or the exact conversion of a constant."""
        if name in ("bitcast", "ptr_to_ptr") and source.type == type:
            return source
        if name == source.op == "bitcast" or (name, source.op) == ("ptr_to_int", "ptr_to_ptr"):
            return self.apply(name, type, source.args[0])
        if name == "trunci" and source.op == "andi" and attrs["overflow"] == "no_unsigned_wrap":
            for mask, rest in source.args, source.args[::-1]:
                if mask.value == (1 << type.element.bits) - 1:  # so the promise always holds
                    return self.apply(name, type, rest, overflow="none")
        if name == "bitcast" and source.op == "constant":
            return self.constant(source.attrs["bits"], type)
        if name == "ftof" and source.op == "constant":
            number: float = floats.decode(source.attrs["bits"], source.tile.element)
        elif name == "itof" and source.value is not None and attrs["signedness"] == "signed":
            number = source.value
        else:
            return None
        if type.element not in (t.F16, t.BF16, t.F32, t.F64):
            return None
        bits = floats.encode(float(number), type.element)
        exact = bits is not None and floats.decode(bits, type.element) == number
        return self.constant(bits, type) if bits is not None and exact else None

    def _granted(self, statement: str, *terms: Term) -> bool:
        """Nothing is assumed of data, since a user cannot tell from the launch whether it holds."""
        return not any(term.is_data for term in terms) and self._assume(self.op, statement, terms)

    def _positive(self, divisor: Term) -> bool:
        may_be = divisor.range is not None and divisor.range[1] > 0
        return is_natural(divisor) or (may_be and self._granted("{} > 0", divisor))

    def _floor_division(self, a: Term, b: Term, attrs: Attrs) -> Term | None:
        if attrs["rounding"] == "negative_inf" and is_natural(a) and self._positive(b):
            return self.apply("divi", a.tile, a, b, **{**attrs, "rounding": "zero"})
        return None

    def _ceiling_division(self, total: Term, b: Term, attrs: Attrs) -> Term | None:
        """(a + b - 1) / b, however the sum is grouped."""
        wanted = _linear(total)
        wanted.subtract(_linear(b))
        wanted[None] += 1
        a = next((part for part in _summands(total) if _linear(part) == wanted), None)
        full = ranges.full_range(total.type)
        if not (a and a.range and b.range and full):
            return None
        signed = attrs["signedness"] == "signed"
        if not signed and not (is_natural(a) and is_natural(b)):
            return None
        largest = full[1] if signed else 2 * full[1] + 1
        conditions = {  # each with whether it always holds, and whether it can
            "{0} >= 0": (is_natural(a) or attrs["rounding"] != "zero", a.range[1] >= 0),
            "{1} > 0": (b.range[0] > 0, b.range[1] > 0),
            f"{{0}} + {{1}} - 1 does not overflow {a.tile.element}": (
                a.range[1] + b.range[1] - 1 <= largest,
                a.range[0] + b.range[0] - 1 <= largest,
            ),
        }
        needed = {text: can for text, (always, can) in conditions.items() if not always}
        if needed and not (all(needed.values()) and self._granted(" and ".join(needed), a, b)):
            return None
        return self.apply("divi", a.tile, a, b, **{**attrs, "rounding": "positive_inf"})

    def select(self, condition: Term, a: Term, b: Term) -> Term:
        """A `select` or the result of an `if`. The choices may be tokens or memories too."""
        if a is b or condition.value is not None:
            return b if condition.value == FALSE else a
        if condition.op == "splat":
            condition = condition.args[0]
        if a.op == b.op == "splat" and not condition.tile.shape:
            return self.splat(self.select(condition, a.args[0], b.args[0]), a.tile)
        if condition.type == a.type and {a.value, b.value} == {TRUE, FALSE}:
            return condition if a.value == TRUE else self.negate(condition)
        predicate = condition.attrs[_PREDICATE] if condition.op == "cmpi" else None
        if _inverted(condition) or predicate in ("not_equal", "less_than_or_equal"):
            return self.select(self.negate(condition), b, a)
        if predicate == "less_than" and condition.args in ((a, b), (b, a)):
            name = "mini" if condition.args[0] is a else "maxi"
            return self.apply(name, a.tile, a, b, signedness=condition.attrs["signedness"])
        if _corrects_remainder(condition, b) and self._positive(b.args[1]):
            return b
        return self.make(
            "select", a.type, zip(OPS["select"].operands, (condition, a, b), strict=True)
        )


def known_bits(term: Term) -> tuple[int, ...] | None:
    """Each element's, if the tile is a small constant."""
    if term.tile.size > _LARGEST_FOLDED:
        return None
    if term.op == "splat" and term.args[0].op == "constant":
        return (term.args[0].attrs["bits"],) * term.tile.size
    if term.op == "iota":
        return tuple(range(term.tile.size))
    return tuple(term.attrs["value"]) if term.op == "constants" else None


def _inverted(term: Term) -> Term | None:
    """The x of `not x`."""
    values = [arg.value for arg in term.args] if term.op == "xori" else []
    return term.args[1 - values.index(-1)] if -1 in values else None


def _corrects_remainder(condition: Term, remainder: Term) -> bool:
    """What is left of Python's `%` for a natural dividend: a fix for a negative divisor."""
    if condition.op != "andi" or remainder.op != "remi":
        return False
    signed_less = {_PREDICATE: "less_than", "signedness": "signed"}
    return any(
        test.attrs == signed_less and test.args[0] is remainder.args[1] and test.args[1].value == 0
        for test in condition.args
    )


def _is_sum(term: Term) -> bool:
    return term.op in ("addi", "subi")


def _summands(term: Term, depth: int = _SUM_DEPTH) -> list[Term]:
    parts = term.args if depth and _is_sum(term) else ()
    return [*parts, *(inner for part in parts for inner in _summands(part, depth - 1))]


def _linear(term: Term, depth: int = _SUM_DEPTH) -> Counter[Term | None]:
    """How many times each term is added in, with the constant under None."""
    if term.value is not None:
        return Counter({None: term.value})
    if not depth or not _is_sum(term):
        return Counter({term: 1})
    total = _linear(term.args[0], depth - 1)
    (total.update if term.op == "addi" else total.subtract)(_linear(term.args[1], depth - 1))
    return total
