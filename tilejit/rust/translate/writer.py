"""Writes a function's body: its statements, and the variable or expression of each value."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from tilejit.ir import types as t
from tilejit.ir.effects import is_pointer
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.ir.walk import sites
from tilejit.rust.translate import syntax
from tilejit.rust.translate.syntax import Code, Missing

Rule = Callable[["Writer", Op], None]
RULES: dict[str, Rule] = {}
_LONGEST_INLINED = 64  # characters


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def mentions(text: str, name: str) -> bool:
    return bool(re.search(rf"(?<![\w.:]){name}\b", text))


class Writer:
    def __init__(self, function: Function) -> None:
        self.lines: list[str] = []
        # Where a terminator's operands go: by its name, the variables to assign.
        self.targets: dict[str, list[str]] = {}
        self.uses = Counter(value for op in function.body.walk() for value in op.inputs)
        self._users = {value: site for site in sites(function.body) for value in site.op.inputs}
        self._homes = {op: block for op, block, *_ in sites(function.body)}
        self._unwritten = self.uses.copy()
        self._op = Op("entry", function.location)  # the one being written
        self._steps: list[str] = []  # variables that only the op at hand reads
        self._codes: dict[Value, Code] = {}
        # For each name in scope, the values whose code mentions it. None pins it.
        self._readers: dict[str, list[Value | None]] = {}

    def block(self, block: Block) -> None:
        for op in block.ops:
            try:
                if op.name not in RULES:
                    raise Missing("such op")
                self._op = op
                RULES[op.name](self, op)
            except Missing as missing:
                raise syntax.refusal(str(missing), op.location, op) from None
            self._unwritten.subtract(op.inputs)
            self.release([name for name in self._steps if name in self._readers and not op.regions])
            self._steps.clear()

    @contextlib.contextmanager
    def scope(self, header: str, **targets: list[str]) -> Iterator[None]:
        saved = {name: own[:] for name, own in self._readers.items()}, self.targets
        self.lines.append(f"{header} {{")
        self.targets = self.targets | targets
        yield
        self.lines.append("}")
        self._readers, self.targets = saved

    def fresh(self, wanted: str, last_reads: Iterable[Value] = ()) -> str:
        """It hides only a variable that is not read again, once these reads are done."""
        now = Counter(last_reads)

        def is_free(name: str) -> bool:
            return all(v and self._unwritten[v] <= now[v] for v in self._readers.get(name, ()))

        stem = syntax.identifier(wanted)
        numbered = (f"{stem.rstrip('_')}_{n}" for n in itertools.count(2))
        name = next(filter(is_free, itertools.chain([stem], numbered)))
        self._readers[name] = [None]
        return name

    def release(self, names: list[str]) -> None:
        """Each may be hidden once the values that it holds are no longer read."""
        for name in names:
            self._readers[name] = [each for each in self._readers[name] if each]

    def bind(self, value: Value, code: Code | str) -> None:
        """From here on, this code stands for the value."""
        self._codes[value] = code = Code(code) if isinstance(code, str) else code
        for word in set(re.findall(r"\w+", code.text)) & self._readers.keys():
            self._readers[word].append(value)

    def variable(self, value: Value, fallback: str) -> str:
        """For a pattern."""
        if not self.uses[value]:
            return "_"
        name = self.fresh(value.name or fallback, self._op.inputs)
        self._readers[name] = []
        self.bind(value, name)
        return name

    def parameter(self, value: Value) -> str:
        name = self.fresh(value.name)
        self._readers[name] = [] if self.uses[value] else [None]
        self.bind(value, name)
        return name if self.uses[value] else f"_{name}"

    def let(self, wanted: str, type: str, text: str) -> str:
        """A step on the way to a value."""
        self.lines.append(f"let {(name := self.fresh(wanted))}: {type} = {text};")
        self._steps.append(name)
        return name

    def define(self, value: Value, code: Code | str, is_typed: bool = True, noun: str = "") -> None:
        """`is_typed` says that the expression has its type even where none is written."""
        code = Code(code) if isinstance(code, str) else code
        # The crate loses the type of a tile of pointers that has no variable.
        if is_typed and not is_pointer(value) and self._is_inlined(value, code):
            self.bind(value, code)
        else:
            name = self.variable(value, noun or _noun(value))
            self.lines.append(f"let {name}: {syntax.type_of(value.type)} = {code.text};")

    def define_tile(self, value: Value, code: Code | str, is_typed: bool = True) -> None:
        """From an expression that is a tile even if the value is written as a number."""
        if not syntax.is_primitive(value.type):
            return self.define(value, code, is_typed)
        text = code if isinstance(code, str) else code.text
        tile = self.let(f"{value.name or _noun(value)}_tile", syntax.tile_type(value.tile), text)
        self.define(value, f"tile_to_scalar({tile})", False)

    def _is_inlined(self, value: Value, code: Code) -> bool:
        assert value.op
        if not value.op.inputs and not value.name:
            return True
        user = self._users.get(value)
        if self.uses[value] != 1 or not user or user.block is not self._homes[value.op]:
            return False
        if user.op.name in ("continue", "break", "yield") or user.op.operands.get(
            "initValues", []
        ).count(value):
            return True  # straight into a variable
        return not value.name and len(code.text) <= _LONGEST_INLINED

    def code(self, value: Value) -> Code:
        return self._codes[value]

    def text(self, value: Value) -> str:
        return self._codes[value].text

    def tile(self, value: Value) -> str:
        if syntax.is_primitive(value.type):
            return f"scalar_to_tile::<{syntax.element(value.element)}>({self.text(value)})"
        return self.text(value)

    def scalar(self, value: Value) -> str:
        """Of a rank-0 tile of numbers."""
        if syntax.is_primitive(value.type):
            return self.text(value)
        type = syntax.element(value.element)
        return self.let("scalar", type, f"tile_to_scalar({self.text(value)})")

    def option(self, op: Op, name: str) -> str:
        value = op.optional(name)
        return f"Some({self.tile(value)})" if value else "None"


_KEEP_NAME = ("splat", "reshape", "broadcast", "ftof", "exti", "trunci")
_NOUNS = {
    "addf addi fma": "sum", "subf subi": "difference", "mulf muli mmaf mmai": "product",
    "divf divi": "quotient", "remf remi": "remainder", "cmpf cmpi": "mask", "select": "chosen",
    "ftof ftoi itof exti trunci bitcast": "converted", "iota": "lanes", "constant": "filled",
    "reduce": "reduced", "scan": "scanned", "permute": "permuted", "extract": "piece",
    "offset int_to_ptr ptr_to_ptr": "pointers", "reshape broadcast splat": "shaped",
}  # fmt: skip


def _noun(value: Value) -> str:
    if value.type is t.TOKEN:
        return "token"
    name = value.op.name if value.op else ""
    if (
        value.op
        and "source" in value.op.operands
        and name in _KEEP_NAME
        and value.op["source"].name
    ):
        return value.op["source"].name + "_tile" * (name == "splat")
    return next((noun for names, noun in _NOUNS.items() if name in names.split()), "value")
