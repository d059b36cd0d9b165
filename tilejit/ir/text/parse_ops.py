"""Reads ops and regions from text: by the op table's syntax, or in MLIR's generic form."""

from __future__ import annotations

import re
from typing import Any, NoReturn

from tilejit.errors import ParseError, UnsupportedError, VerifyError
from tilejit.ir import types as t
from tilejit.ir.literals.formats import modernize
from tilejit.ir.nodes import Block, Bounded, Dense, DivBy, Op, SameElements, Value
from tilejit.ir.syntax import Item, syntax_of
from tilejit.ir.table import OLD_NAMES, OPS, Attr, complete
from tilejit.ir.text.parse_attributes import AttributeParser, Literal

_VALUE = re.compile(r"%([\w$.-]+)(?:#([0-9]{1,9}))?")
_DEFINITION = re.compile(r"%([\w$.-]+)(?:\s*:\s*([0-9]{1,9})\b)?")
_NEXT_OP = re.compile(r"%[\w$.-]+(?:\s*:\s*[0-9]+)?(?:\s*,\s*%[\w$.-]+)*+\s*=")
_LABEL = re.compile(r"\^[\w$.-]+")
_DICTIONARY = re.compile(r'\{\s*"?[\w.]+"?\s*=')
_COMMA_TOKEN = re.compile(r",\s*token\b")
_COMMA_VALUE = re.compile(r",\s*%")
_SHORT_CHOICES = {"nsw": "no_signed_wrap", "nuw": "no_unsigned_wrap", "nw": "no_wrap"}
_UNKNOWN_TYPE = t.TOKEN  # stands in for a loop's arguments until their types are read


class OpParser(AttributeParser):
    def __init__(self, text: str, file: str) -> None:
        super().__init__(text, file)
        self.names: dict[str, list[Value]] = {}

    # Values and blocks.

    def operand(self) -> Value:
        start = self.position
        name, number = (self.match(_VALUE) or self.expected("a value such as %x")).groups()
        if name not in self.names:
            self.fail(f"%{name} is not defined here", start)
        if int(number or 0) >= len(self.names[name]):
            self.fail(f"%{name} has only {len(self.names[name])} results", start)
        return self.names[name][int(number or 0)]

    def define(self, name: str, values: list[Value], position: int | None = None) -> None:
        if name in self.names:
            self.fail(f"%{name} is already defined", position)
        self.names[name] = values
        for number, value in enumerate(values):
            value.name = name if len(values) == 1 else f"{name}_{number}"

    def new_value(self) -> Value:
        return Value(_UNKNOWN_TYPE, (self.match(_VALUE) or self.expected("a name such as %x"))[1])

    def block_argument(self) -> Value:
        value = self.new_value()
        self.expect(":")
        value.type = self.type()
        if self.at("{"):
            self.dictionary()
        self.trailing_location()
        return value

    def block_label(self) -> list[Value]:
        if not self.match(_LABEL):
            return []
        args = self.bracketed("()", self.block_argument) if self.at("(") else []
        self.expect(":")
        return args

    def region(self, args: list[Value], terminator: str) -> Block:
        """A block in braces. `terminator` is added if the text leaves the last op out."""
        start = self.position
        self.expect("{")
        block = Block(args + self.block_label())
        outer = len(self.names)
        for arg in block.args:
            self.define(arg.name, [arg], start)
        with self.nested():
            while not self.at("}"):
                block.ops.append(self.op())
        if not block.ops or OPS[block.ops[-1].name].role != "terminator":
            block.ops.append(Op(terminator, self.location()))
            complete(block.ops[-1])
        self.expect("}")
        while len(self.names) > outer:
            self.names.popitem()
        return block

    # Ops.

    def op(self) -> Op:
        first = self.position
        bound = []
        if self.at("%"):
            bound = self.separated(lambda: self.match(_DEFINITION) or self.expected("a name"))
            self.expect("=")
        start, generic = self.position, self.at('"')
        word = self.string() if generic else self.word("an op or '}'")
        name = word.removeprefix("cuda_tile.")
        name = OLD_NAMES.get(name, name)
        if name not in OPS:
            self.refuse_op(word, start)
        op = Op(name, self.location(start))
        if self.at("<structural-op>"):
            self.left_out(f"the operands and types of '{name}'", start)
        if generic:
            self.generic_op(op)
        elif OPS[name].syntax is None:
            getattr(self, f"parse_{name}")(op)
        else:
            self.regular_op(op)
        self.set_attributes(op, self.trailing_dictionary())
        complete(op)
        if word.endswith("print") and "str" in op.attrs:
            op.attrs["str"] = modernize(op.attrs["str"])
        if origin := self.trailing_location():
            op.location = op.location._replace(origin=origin)
        counts = [int(found[2] or 1) for found in bound]
        if bound and sum(counts) != len(op.results):
            self.fail(f"'{name}' has {len(op.results)} results, but {sum(counts)} are named", first)
        results = iter(op.results)
        for found, count in zip(bound, counts, strict=True):
            self.define(found[1], [next(results) for _ in range(count)], found.start())
        return op

    def trailing_dictionary(self) -> dict[str, Any]:
        return self.dictionary() if self.looking_at(_DICTIONARY) else {}

    def left_out(self, what: str, start: int) -> NoReturn:
        note = "cuTile Rust's printer leaves that out; load the kernel's bytecode instead"
        self.fail(f"the text does not give {what}", start, note)

    def refuse_op(self, word: str, start: int) -> NoReturn:
        import difflib

        name = word.removeprefix("cuda_tile.")
        if name in ("call", "preview$call", "preview.call"):
            message = f"'{name}' calls foreign GPU code, which cannot run on a CPU"
            raise UnsupportedError(message, self.location(start))
        if "." in name:
            raise UnsupportedError(
                f"'{word}' is not in the cuda_tile dialect", self.location(start)
            )
        close = difflib.get_close_matches(name[:40], OPS, n=1)
        self.fail(f"unknown op {name[:40]!r}", start, *(f"did you mean '{c}'?" for c in close))

    def regular_op(self, op: Op) -> None:
        for item in syntax_of(op.name).head:
            self.head_item(op, item)
        while self.modifier(op):
            pass
        self.signature(op)
        if OPS[op.name].regions:
            self.type_identities(op)
            args = self.bracketed("()", self.block_argument) if self.at("(") else []
            op.regions.append(self.region(args, "yield"))

    def head_item(self, op: Op, item: Item) -> None:
        spec, name = OPS[op.name], item.field
        field = spec.operands.get(name)
        may_be_absent = field is not None and field.count != "one"
        if item.brackets:
            op.operands[name] = self.bracketed("[]", self.operand)
            return
        if item.comma:
            if may_be_absent and (not self.at(",") or self.looking_at(_COMMA_TOKEN)):
                return
            if not field and self.looking_at(_COMMA_VALUE):  # cuTile Rust puts a mode in {...}
                return
            self.expect(",")
        elif may_be_absent and (not self.at("%") or self.looking_at(_NEXT_OP)):
            return
        if item.keyword:
            self.expect(item.keyword, "=")
        if field:
            many = field.count == "many"
            op.operands[name] = self.separated(self.operand) if many else [self.operand()]
        elif spec.attrs[name].default is not None or not self.at("%"):
            op.attrs[name] = self.attr_value(spec.attrs[name])

    def attr_value(self, attr: Attr) -> Any:
        match attr.kind:
            case "enum":
                if _SHORT_CHOICES.get(self.peek_word()) in attr.choices:  # as cuTile Rust has them
                    return _SHORT_CHOICES[self.word()]
                return self.choice(attr.choices)
            case "bool":
                return self.choice(("true", "false")) == "true"
            case "bools":
                return tuple(self.bracketed("[]", lambda: self.choice(("true", "false")) == "true"))
            case "ints":
                return tuple(self.bracketed("[]", self.integer))
            case "numbers":
                return self.bracketed("[]", self.attribute)
            case "int":
                return self.integer()
        return getattr(self, attr.kind)()

    def modifier(self, op: Op) -> bool:
        """Read one of the things that may follow the head in any order."""
        spec, word = OPS[op.name], self.peek_word()
        may_take_token = "token" in spec.operands and "token" not in op.operands
        if may_take_token and (self.accept(",") or word == "token"):
            if not self.at("%"):
                self.expect("token", "=")
            op.operands["token"] = [self.operand()]
            return True
        if self.accept_word("attributes") or (self.at("{") and not spec.regions):
            self.set_attributes(op, self.dictionary())
            return True
        for name in syntax_of(op.name).modifiers:
            attr = spec.attrs[name]
            if name in op.attrs:
                continue
            if attr.kind == "enum" and not attr.keyword:
                if word in attr.choices:
                    op.attrs[name] = self.word()
                    return True
            elif self.accept_word(attr.keyword or name):
                if attr.kind == "flag":
                    op.attrs[name] = True
                elif attr.keyword:
                    bracketed = self.accept("<")  # cuTile Rust leaves the brackets out
                    op.attrs[name] = self.attr_value(attr)
                    self.expect(*">" * bracketed)
                else:
                    self.expect("=")
                    op.attrs[name] = self.attr_value(attr)
                return True
        return False

    def signature(self, op: Op) -> None:
        spec, syntax = OPS[op.name], syntax_of(op.name)
        results: dict[str, list[t.Type]] = {}
        before = [
            n for n in syntax.before_arrow if n in spec.results or op.operands.get(n.strip("*"))
        ]
        if before:
            self.expect(":")
            self.operand_types(op, [name for name in before if name not in spec.results], before)
            self.result_types(op, [name for name in before if name in spec.results], results)
        elif op.name == "memory_fence_alias_tko" and self.accept(":"):
            self.check_type(op, op["token"], self.position, self.type())
            if self.accept("->"):
                results["result_token"] = [self.type()]
        if syntax.after_arrow and (op.name != "print_tko" or self.at("->")):
            self.expect("->")
            self.result_types(op, syntax.after_arrow, results)
        # A result whose type is not written is a token, or like the result or operand before it.
        for name in spec.results:
            if name == "result_token":
                results.setdefault(name, [t.TOKEN])
            elif name not in results:
                like = next((n for n in ("acc", "destination") if n in op.operands), None)
                model = op.results or op.operands[like or syntax.before_arrow[0]]
                results[name] = [model[0].type]
            op.add_results(results[name])

    def operand_types(self, op: Op, names: list[str], written_names: list[str]) -> None:
        """Check the types that the text repeats. Printers differ in which of them they give."""
        every = [value for name in names for value in op.operands[name.strip("*")]]
        if names != written_names:  # a result's type follows
            for value in every:
                self.check_type(op, value, self.position, self.type())
                self.expect(",")
            return
        usual = [v for n in names for v in op.operands[n.strip("*")][: 1 if "*" in n else None]]
        token = op.operands.get("token", [])
        start, written = self.position, self.separated(lambda: (self.position, self.type()))
        forms = [usual, every, usual + token, every + token, op.inputs]
        if any([value.type for value in form] == [type for _, type in written] for form in forms):
            return
        values = next((form for form in forms if len(form) == len(written)), usual)
        for value, (position, type) in zip(values, written, strict=False):
            self.check_type(op, value, position, type)
        self.fail(f"expected the types {', '.join(str(value.type) for value in usual)}", start)

    def result_types(self, op: Op, names: list[str], results: dict[str, list[t.Type]]) -> None:
        for position, name in enumerate(names):
            self.expect(*"," * (position > 0))
            if name.endswith("*"):  # one type for every axis
                source = op["src"].type
                rank = len(getattr(source, "tile", getattr(source, "shape", ())))
                results[name.strip("*")] = [self.type()] * rank
            else:
                many = OPS[op.name].results[name].count == "many"
                results[name] = self.separated(self.type) if many else [self.type()]

    def check_type(self, op: Op, value: Value, start: int, written: t.Type) -> None:
        if written != value.type:
            message = f"'{op.name}' says %{value.name} is {written}, but it is {value.type}"
            raise VerifyError(message, self.location(start))

    def type_identities(self, op: Op) -> None:
        """cuTile Rust writes identities with no type, so take it from the operand."""
        elements = [
            getattr(value.type, "element", None) for value in op.operands.get("operands", [])
        ]
        identities = []
        for number, literal in enumerate(op.attrs["identities"]):
            implied = elements[number] if number < len(elements) else None
            element = literal.element or implied if isinstance(literal, Literal) else None
            if not isinstance(element, t.Scalar):
                raise ParseError("an identity is a number such as `0.0 : f32`", op.location)
            identities.append(Dense(element, (self.bits_of(literal, element, lenient=True),)))
        op.attrs["identities"] = tuple(identities)

    # Ops with a syntax of their own.

    def parse_constant(self, op: Op) -> None:
        op.attrs["value"], type = self.dense()
        op.add_results([type])

    def parse_make_tensor_view(self, op: Op) -> None:
        op.operands["base"] = [self.operand()]
        written = []
        for keyword in ("shape", "strides"):
            self.expect(",", keyword, "=")
            written.append(
                self.bracketed("[]", lambda: self.operand() if self.at("%") else self.integer())
            )
        if self.at("{"):
            self.dictionary()
        self.expect(":")
        start, types = self.position, self.separated(self.type)
        type = self.type() if self.accept("->") else types.pop()
        op.add_results([type])
        if not isinstance(type, t.TensorView):
            self.fail(f"expected a tensor_view, found {type}", start)
        for name, items, sizes in zip(
            ("dynamicShape", "dynamicStrides"), written, (type.shape, type.strides), strict=True
        ):
            op.operands[name] = [item for item in items if isinstance(item, Value)]
            if tuple(item if isinstance(item, int) else None for item in items) != sizes:
                note = "each '?' in the type takes a value, and each number itself"
                raise VerifyError(f"the shape and strides do not match {type}", op.location, [note])
        for value in op.inputs[1:]:
            if value.type not in types:
                self.fail(f"expected '{value.type} ->' for %{value.name}", start)

    def iter_values(self, op: Op) -> list[Value]:
        def pair() -> tuple[Value, Value]:
            arg = self.new_value()
            self.expect("=")
            return arg, self.operand()

        pairs = self.bracketed("()", pair) if self.accept_word("iter_values") else []
        op.operands["initValues"] = [initial for _, initial in pairs]
        return [arg for arg, _ in pairs]

    def type_arguments(self, args: list[Value], types: list[t.Type]) -> None:
        if len(args) != len(types):
            self.fail(f"there are {len(args)} iter_values but {len(types)} types")
        for arg, type in zip(args, types, strict=True):
            arg.type = type

    def parse_for(self, op: Op) -> None:
        op.attrs["unsignedCmp"] = self.accept_word("unsigned")
        counter = self.new_value()
        for name, tokens in (("lowerBound", "in ("), ("upperBound", "to"), ("step", ", step")):
            self.expect(*tokens.split())
            op.operands[name] = [self.operand()]
        self.expect(")", ":")
        counter.type = self.type()
        args = self.iter_values(op)
        op.add_results(self.types() if self.accept("->") else [])
        self.type_arguments(args, [value.type for value in op.results])
        op.regions.append(self.region([counter, *args], "continue"))

    def parse_loop(self, op: Op) -> None:
        args = self.iter_values(op)
        if args:
            self.expect(":")
            self.type_arguments(args, self.types())
        if self.accept("->") or (not args and self.accept(":")):
            op.add_results(self.types())
        op.regions.append(self.region(args, "continue"))

    def parse_if(self, op: Op) -> None:
        op.operands["condition"] = [self.operand()]
        op.add_results(self.types() if self.accept("->") else [])
        op.regions.append(self.region([], "yield"))
        if self.accept_word("else"):
            op.regions.append(self.region([], "yield"))
        else:
            op.regions.append(empty_branch(op))

    # MLIR's generic form.

    def properties(self) -> dict[str, Any]:
        if not self.accept("<"):
            return {}
        attrs = self.dictionary()
        self.expect(">")
        return attrs

    def generic_op(self, op: Op) -> None:
        values = self.bracketed("()", self.operand)
        attrs = self.properties()
        last = "continue" if op.name in ("for", "loop") else "yield"
        if self.at("("):
            op.regions = self.bracketed("()", lambda: self.region([], last))
        attrs |= self.dictionary() if self.at("{") else {}
        self.expect(":")
        start, (inputs, outputs) = self.position, self.function_type()
        if inputs != [value.type for value in values]:
            found = ", ".join(str(value.type) for value in values)
            raise VerifyError(f"the operands of '{op.name}' are ({found})", self.location(start))
        op.add_results(outputs)
        self.split_operands(op, values, attrs.get("operandSegmentSizes"))
        self.set_attributes(op, attrs)
        if "identities" in op.attrs:
            self.type_identities(op)

    def split_operands(self, op: Op, values: list[Value], segments: Any) -> None:
        fields = OPS[op.name].operands
        sizes: list[Any] = [int(field.count == "one") for field in fields.values()]
        flexible = [n for n, field in enumerate(fields.values()) if field.count != "one"]
        if isinstance(segments, list):
            sizes = [self.plain(size) for size in segments]
        elif flexible:
            if "token" in fields and values and values[-1].type is t.TOKEN:
                sizes[flexible.pop()] = 1
            if flexible:
                sizes[flexible[0]] = len(values) - sum(sizes)
        whole = all(isinstance(size, int) and size >= 0 for size in sizes)
        if not whole or len(sizes) != len(fields) or sum(sizes) != len(values):
            raise VerifyError(f"'{op.name}' takes the operands ({', '.join(fields)})", op.location)
        remaining = iter(values)
        for name, size in zip(fields, sizes, strict=True):
            op.operands[name] = [next(remaining) for _ in range(size)]

    def set_attributes(self, op: Op, attrs: dict[str, Any]) -> None:
        for name, value in attrs.items():
            if name in OPS[op.name].attrs:  # MLIR lets other tools attach attributes of their own
                op.attrs[name] = self.convert(op, name, value)

    def convert(self, op: Op, name: str, value: Any) -> Any:
        """An attribute that was read without the op table, in the form that the table gives it."""
        attr, plain = OPS[op.name].attrs[name], self.plain(value)
        items = tuple(map(self.plain, value)) if isinstance(value, list) else None
        match attr.kind, value:
            case "enum", _ if plain in attr.choices:
                return plain
            case "enum", Literal() if isinstance(plain, int) and 0 <= plain < len(attr.choices):
                return attr.choices[plain]
            case (("flag" | "bool" | "int"), _) if isinstance(plain, int):
                return plain if attr.kind == "int" else bool(plain)
            case (("ints" | "bools"), list()) if items is not None:
                if all(isinstance(item, int) for item in items):
                    return items
            case "dense", (Dense() as dense, t.TileType()):
                return dense
            case "hints", dict() if all(isinstance(group, dict) for group in value.values()):
                return {a: {k: self.plain(v) for k, v in g.items()} for a, g in value.items()}
            case (("string" | "symbol"), str()) | ("numbers", list()):
                return value
            case "predicate", DivBy() | SameElements() | Bounded():
                return value
        raise ParseError(f"'{op.name}' cannot have this value for '{name}'", op.location)


def empty_branch(op: Op) -> Block:
    """The `else` that an `if` leaves out."""
    block = Block()
    block.ops.append(Op("yield", op.location))
    complete(block.ops[0])
    return block
