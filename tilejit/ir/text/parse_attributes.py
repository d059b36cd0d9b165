"""Reads attributes from text: literals, dense constants, predicates, hints and locations."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

from tilejit import limits
from tilejit.errors import Location
from tilejit.ir import types as t
from tilejit.ir.literals import floats
from tilejit.ir.literals.dense import make_dense, unpack_dense
from tilejit.ir.nodes import Bounded, Dense, DivBy, SameElements, called_from
from tilejit.ir.text.parse_types import TypeParser

_LITERAL = re.compile(
    r"[-+]?(?:0x[0-9a-fA-F]+\.?[0-9a-fA-F]*(?:[pP][-+]?[0-9]{1,5})?"
    r"|[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?|(?i:infinity|inf|nan)\b)|true\b|false\b"
)
_WHOLE = re.compile(r"[-+]?(?:0x[0-9a-fA-F]+|[0-9]+)")
_HEX_STRING = re.compile(r'"0x((?:[0-9a-fA-F]{2})++)"')
_BITS = {4: t.I4, 8: t.I8}
_SYMBOL = re.compile(r"[\w$.-]+")
_BUILTIN_INTEGER = re.compile(r"(?:index|[su]i[0-9]+)\b")
_OPAQUE = re.compile(r'"(?:[^"\\\n]|\\.)*+"|->|[^\s<>"]+?(?=[\s<>"]|->)|[<>]')
_ALIAS = re.compile(r"^[ \t]*#([\w$.]+)[ \t]*=", re.MULTILINE)


class Literal(NamedTuple):
    """A number as it was written, before its type is known."""

    text: str
    position: int
    element: t.Scalar | None = None


_Nested = Literal | list[Any]


class AttributeParser(TypeParser):
    def __init__(self, text: str, file: str) -> None:
        super().__init__(text, file)
        # Aliases of locations usually come after their uses, so find them first.
        self._alias_positions = {found[1]: found.end() for found in _ALIAS.finditer(text)}
        self._aliases: dict[str, Any] = {}
        self._implied = 0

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
                bits = floats.encode_literal(value, element)
            except OverflowError:
                bits = None
        if bits is None:
            self.fail(f"{text[:40]} does not fit {element}", start)
        return bits

    def _nested_literals(self) -> _Nested:
        return self.bracketed("[]", self._nested_literals) if self.at("[") else self.literal()

    def _flatten(self, values: _Nested, shape: tuple[int, ...], start: int) -> list[Literal]:
        if isinstance(values, Literal) and len(shape) != 1:
            # cuTile Rust prints a plane of equal values as one.
            self._implied += math.prod(shape) - 1
            if self._implied > limits.TILE_ELEMENTS:
                self.fail(f"implied values are past the limit of {limits.TILE_ELEMENTS:,}", start)
            return [values] * math.prod(shape)
        if isinstance(values, Literal) or shape[:1] != (len(values),):
            found = "a single value" if isinstance(values, Literal) else f"a list of {len(values)}"
            wanted = f"a list of {shape[0]}" if shape else "a single value"
            self.fail(f"the constant has {found} where its type needs {wanted}", start)
        return [literal for item in values for literal in self._flatten(item, shape[1:], start)]

    def dense(self) -> tuple[Dense, t.Type]:
        """`<f32: [1.0, 2.0]> : type`, or MLIR's `dense<[1.0, 2.0]>` or `dense<"0x0000803F">`."""
        start, untyped = self.position, self.accept_word("dense")
        self.expect("<")
        spelling, written = self.peek_word(), None
        if not untyped:
            written = self.scalar_type()
            self.expect(":")
        digits = self.match(_HEX_STRING)
        items = [] if digits else self.separated(self._nested_literals)
        self.expect(">", ":")
        type = self.type()
        if not isinstance(type, t.TileType) or not isinstance(element := type.element, t.Scalar):
            self.fail(f"a constant must be a tile of numbers, not {type}", start)
        if written not in (None, element):
            self.fail(f"the values are {written}, but the type is {type}", start)
        if digits:
            dense = unpack_dense(bytes.fromhex(digits[1]), element, type.size)
            return dense or self.fail(f"{len(digits[1]) // 2} bytes cannot be {type}", start), type
        values = items[0] if len(items) == 1 else items  # cuTile Rust leaves out rank 1's brackets
        literals = self._flatten(values, type.shape if isinstance(values, list) else (), start)
        # It also spells the 8- and 4-bit floats in lower case, and then gives their bits.
        raw = written is not None and spelling != element.name and spelling == element.name.lower()
        known: dict[str, int] = {}
        for literal in literals:
            if literal.text not in known:
                as_bits = raw and literal.text.isdigit()
                known[literal.text] = self.bits_of(
                    literal, _BITS[element.bits] if as_bits else element
                )
        return make_dense(element, [known[literal.text] for literal in literals]), type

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
        if not self.looking_at(_LITERAL) and (self.at("!") or self.peek_word()):
            return self.type()
        literal = self.literal()
        if not self.accept(":") or self.match(_BUILTIN_INTEGER):
            return literal
        return literal._replace(element=self.scalar_type())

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
        elif name == "cuda_tile":  # an enum too: #cuda_tile<signedness signed>
            self.word()
            value = self.peek_word()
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
