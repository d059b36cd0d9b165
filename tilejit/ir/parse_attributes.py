"""Reads attributes from text: literals, dense constants, predicates, hints and locations."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from tilejit import limits
from tilejit.errors import Location
from tilejit.ir import floats
from tilejit.ir import types as t
from tilejit.ir.nodes import Bounded, Dense, DivBy, SameElements
from tilejit.ir.parse_types import TypeParser

_LITERAL = re.compile(
    r"[-+]?(?:0x[0-9a-fA-F]+\.?[0-9a-fA-F]*(?:[pP][-+]?[0-9]{1,5})?"
    r"|[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?|(?i:infinity|inf|nan)\b)|true\b|false\b"
)
_WHOLE = re.compile(r"[-+]?(?:0x[0-9a-fA-F]+|[0-9]+)")
_SYMBOL = re.compile(r"[\w$.-]+")
_OPAQUE = re.compile(r'"(?:[^"\\\n]|\\.)*+"|->|[^\s<>"]+?(?=[\s<>"]|->)|[<>]')
_ALIAS = re.compile(r"^[ \t]*#([\w$.]+)[ \t]*=", re.MULTILINE)


class Literal(NamedTuple):
    """A number as it was written, before its type is known."""

    text: str
    position: int
    element: t.Scalar | None = None


class AttributeParser(TypeParser):
    def __init__(self, text: str, file: str) -> None:
        super().__init__(text, file)
        # Aliases of locations usually come after their uses, so find them first.
        self._alias_positions = {found[1]: found.end() for found in _ALIAS.finditer(text)}
        self._aliases: dict[str, Any] = {}

    def symbol(self) -> str:
        self.expect("@")
        return (
            self.string() if self.at('"') else (self.match(_SYMBOL) or self.expected("a name"))[0]
        )

    def literal(self) -> Literal:
        start = self.position
        return Literal((self.match(_LITERAL) or self.expected("a number")).group(), start)

    def bits_of(self, literal: Literal, element: t.Scalar, lenient: bool = False) -> int:
        """With `lenient`, a whole number may stand for a float."""
        text, start = literal.text, literal.position
        if text in ("true", "false"):
            if element is not t.I1:
                self.fail(f"'{text}' is an i1, not {element}", start)
            return int(text == "true")
        whole = self.to_integer(text, start) if _WHOLE.fullmatch(text) else None
        bits: int | None = None
        if not element.is_float:
            if whole is None:
                self.fail(f"expected an integer for {element}, found {text}", start)
            if -(1 << element.bits - 1) <= whole < 1 << element.bits:
                bits = whole % (1 << element.bits)
        elif whole is not None and "x" in text:
            unused = floats.FORMATS[element].unused_bits
            if 0 <= whole < 1 << element.bits - unused:
                bits = whole << unused
        elif whole is not None and not lenient:
            self.fail(f"{text} is an integer; write {text}.0 for {element}", start)
        else:
            try:
                value = float.fromhex(text) if "x" in text else float(text)
                bits = floats.encode(value, element)
                if bits is None and abs(value) > 1:  # as in MLIR, overflow rounds to infinity
                    bits = floats.encode(value * float("inf"), element)
            except OverflowError:
                bits = None
        if bits is None:
            self.fail(f"{text[:40]} does not fit {element}", start)
        return bits

    def _nested_literals(self, into: list[Literal]) -> tuple[int, ...]:
        """Read a literal or nested lists of them, and return the shape."""
        start = self.position
        if not self.at("["):
            into.append(self.literal())
            return ()
        shapes = self.bracketed("[]", lambda: self._nested_literals(into))
        if len(set(shapes)) > 1:
            self.fail("the rows of this list have different shapes", start)
        return (len(shapes), *(shapes[0] if shapes else ()))

    def dense(self) -> tuple[Dense, t.Type]:
        """`<f32: [1.0, 2.0]> : type`, or MLIR's `dense<[1.0, 2.0]> : type`."""
        start, element = self.position, None
        if self.accept_word("dense"):
            self.expect("<")
        else:
            self.expect("<")
            element = self.scalar_type()
            self.expect(":")
        literals: list[Literal] = []
        shape = self._nested_literals(literals)
        self.expect(">", ":")
        type = self.type()
        if not isinstance(type, t.TileType) or not isinstance(type.element, t.Scalar):
            self.fail(f"a constant must be a tile of numbers, not {type}", start)
        if element not in (None, type.element):
            self.fail(f"the values are {element}, but the type is {type}", start)
        if shape and shape != type.shape:
            self.fail(f"the values have shape {list(shape)}, but the type is {type}", start)
        bits = tuple(self.bits_of(literal, type.element) for literal in literals)
        return Dense(type.element, bits[:1] if len(set(bits)) == 1 else bits), type

    def predicate(self) -> DivBy | SameElements | Bounded:
        self.accept("#cuda_tile.")
        kind = self.choice(("div_by", "same_elements", "bounded"))
        self.expect("<")
        predicate: DivBy | SameElements | Bounded
        if kind == "same_elements":
            predicate = SameElements(tuple(self.bracketed("[]", self.integer)))
        elif kind == "bounded":
            lower = None if self.accept("?") else self.integer()
            self.expect(",")
            predicate = Bounded(lower, None if self.accept("?") else self.integer())
        else:
            predicate = DivBy(self.integer())
            if self.accept(","):
                self.expect("every")
                every = self.integer()
                self.expect("along")
                predicate = predicate._replace(every=every, along=self.integer())
        self.expect(">")
        return predicate

    def _entry(self) -> tuple[str, Any]:
        key = self.string() if self.at('"') else self.word("an attribute's name")
        return key, self.attribute() if self.accept("=") else True

    def dictionary(self, brackets: str = "{}") -> dict[str, Any]:
        return dict(self.bracketed(brackets, self._entry))

    def hints(self) -> dict[str, Any]:
        start = self.position
        self.accept("#cuda_tile.optimization_hints")
        hints = self.dictionary("{}" if self.at("{") else "<>")
        if not all(isinstance(group, dict) for group in hints.values()):
            self.fail("hints are written <sm_100 = {name = value}>", start)
        return {arch: {k: self.plain(v) for k, v in group.items()} for arch, group in hints.items()}

    def plain(self, value: Any) -> int | bool | str:
        """The Python value of a simple attribute."""
        if isinstance(value, Literal):
            if _WHOLE.fullmatch(value.text):
                return self.to_integer(value.text, value.position)
            return {"true": True, "false": False}.get(value.text, value.text)
        return value if isinstance(value, int | str) else ""

    def attribute(self) -> Any:
        """Any attribute, for the places where the op table does not say which."""
        if self.at('"'):
            return self.string()
        if self.at("@"):
            return self.symbol()
        if self.at("["):
            return self.bracketed("[]", self.attribute)
        if self.at("{"):
            return self.dictionary()
        if self.at("#"):
            return self._dialect_attribute()
        if self.at(("dense<", "<")):
            return self.dense()
        if self.accept_word("loc"):
            return self._location_in_parentheses()
        if self.accept_word("unit"):
            return True
        if self.accept("array<"):
            self.scalar_type()
            items = self.separated(self.literal) if self.accept(":") else []
            self.expect(">")
            return items
        if self.at("("):
            return self.function_type()
        literal = self.literal()
        return literal._replace(element=self.scalar_type()) if self.accept(":") else literal

    def function_type(self) -> tuple[list[t.Type], list[t.Type]]:
        inputs = self.bracketed("()", self.type)
        self.expect("->")
        return inputs, self.bracketed("()", self.type) if self.at("(") else [self.type()]

    def _dialect_attribute(self) -> Any:
        start = self.position
        if self.at(("#cuda_tile.div_by", "#cuda_tile.same_elements", "#cuda_tile.bounded")):
            return self.predicate()
        if self.at("#cuda_tile.optimization_hints"):
            return self.hints()
        self.expect("#")
        name = self.word()
        if not self.at("<"):
            return self._alias(name, start)
        self.expect("<")
        value: Any = None
        if name == "cuda_tile.di_loc":
            with self.nested():
                value = self._location()
        elif name.startswith("cuda_tile.") and not name.startswith("cuda_tile.di_"):
            value = self.word()  # an enum
        depth = 1
        while depth:  # the rest is debug information that only a debugger needs
            token = (self.match(_OPAQUE) or self.expected("'>'")).group()
            depth += (token == "<") - (token == ">")
        return value

    def _alias(self, name: str, start: int) -> Any:
        if name not in self._aliases:
            if name not in self._alias_positions:
                self.fail(f"#{name} is not defined", start)
            resume = self.position
            self.move_to(self._alias_positions[name])
            with self.nested():
                self._aliases[name] = self.attribute()
            self.position = resume
        return self._aliases[name]

    def trailing_location(self) -> Location | None:
        return self._location_in_parentheses() if self.accept_word("loc") else None

    def _location_in_parentheses(self) -> Location | None:
        self.expect("(")
        with self.nested():
            location = self._location()
        self.expect(")")
        return location

    def _location(self) -> Location | None:
        if self.accept_word("unknown"):
            return None
        if self.accept_word("callsite"):
            self.expect("(")
            with self.nested():
                callee = self._location()
                self.expect("at")
                caller = self._location()
            self.expect(")")
            return called_from(callee, caller)
        if self.accept_word("fused"):
            if self.at("<"):
                self.bracketed("<>", self.attribute)
            return next(filter(None, self.bracketed("[]", self._location)), None)
        if not self.at('"'):
            found = self.attribute()
            return found if isinstance(found, Location) else None
        file = self.string()
        if not self.accept(":"):  # a name, perhaps around a location
            return self._location_in_parentheses() if self.at("(") else None
        line = self.integer()
        column = self.integer() if self.accept(":") else 0
        if self.accept_word("to"):
            if not self.at(":"):
                self.integer()
            self.expect(":")
            self.integer()
        return Location(file, line, column)


def called_from(callee: Location | None, caller: Location | None) -> Location | None:
    """The callee's chain of calls, continued by the caller's, and cut at the nesting limit."""
    frames: list[Location] = []
    for frame in (callee, caller):
        while frame and len(frames) < limits.NESTING:
            frames.append(frame)
            frame = frame.caller
    chain = None
    for frame in reversed(frames):
        chain = frame._replace(caller=chain)
    return chain
