"""Terms in a user's words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilejit.compare.flow.terms import Term
from tilejit.compare.pairing import Side
from tilejit.ir import types as t
from tilejit.ir.nodes import Dense, Op
from tilejit.ir.printer import number

LEAVES = ("constant", "static", "parameter", "block", "grid", "argument")
_INFIX = {"addi": "+", "subi": "-", "muli": "*", "divi": "/", "remi": "%"}
_PHRASES = {
    "counter": "a loop's counter",
    "carried": "a value carried by a loop",
    "exit": "a loop's result",
    "entry": "no loop",
    "trip": "a loop",
    "constants": "a constant",
}
_LONGEST = 80


def describe(term: Term, side: Side, origins: Mapping[Term, Op]) -> str:
    """A leaf by its value or name, and anything else by the op that made it."""
    if term.op == "splat" and term.args[0].op in LEAVES:
        term = term.args[0]
    attrs = term.attrs
    match term.op:
        case "constant":
            element = term.tile.element
            assert isinstance(element, t.Scalar)
            return number(attrs["bits"], element)
        case "static":
            return str(attrs["size"])
        case "parameter":
            parameter = side.in_slot(attrs["slot"])
            return f"%{parameter.name if parameter else '?'}"
        case "block":
            return f"block id {attrs['axis']}"
        case "grid":
            return f"grid size {attrs['axis']}"
        case "argument":
            return f"argument {attrs['position']} of the body"
    return _PHRASES.get(term.op) or f"'{origins[term].name if term in origins else term.op}'"


def in_full(term: Term, side: Side) -> str:
    """For two things that `describe` gives one name."""
    text = describe(term, side, {})
    if term.op == "parameter" and (parameter := side.in_slot(term.attrs["slot"])):
        return f"{text} (parameter {side.parameters.index(parameter) + 1})"
    return f"{text} ({term.attrs['bits']:#x})" if term.op == "constant" else text


def formula(term: Term, side: Side, origins: Mapping[Term, Op], depth: int = 5) -> str:
    """Integer arithmetic written out, to a few levels."""
    if term.op == "splat":
        term = term.args[0]
    if term.op not in (*_INFIX, "mini", "maxi"):
        return describe(term, side, origins)
    if not depth:
        return "..."
    a, b = (formula(arg, side, origins, depth - 1) for arg in term.args)
    if term.attrs.get("rounding") == "positive_inf":
        return f"cdiv({a}, {b})"
    return f"({a} {_INFIX[term.op]} {b})" if term.op in _INFIX else f"{term.op[:3]}({a}, {b})"


def attribute(name: str, value: Any) -> str:
    if value is None or value == ():
        return "not set"
    if isinstance(value, bool):
        return "set" if value else "not set"
    if isinstance(value, Dense):
        return number(value.bits[0], value.element)
    if name == "tile":
        return "x".join(map(str, value))
    if isinstance(value, tuple):
        return f"[{', '.join(attribute('', item) for item in value)}]"
    text = repr(value) if name in ("str", "message") else str(value)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."


def first_change(a: tuple[int, ...], b: tuple[int, ...], elements: list[t.Element]) -> str:
    """Where two lists of constants part. A list of one stands for all."""
    pairs = ((a[n % len(a)], b[n % len(b)]) for n in range(max(len(a), len(b))))
    index, bits = next(((n, p) for n, p in enumerate(pairs) if p[0] != p[1]), (0, (a[0], b[0])))
    x, y = (number(n, e) for n, e in zip(bits, elements, strict=True) if isinstance(e, t.Scalar))
    return f"element {index} is {x} in A, {y} in B"
