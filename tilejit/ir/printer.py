"""Writes a module as Tile IR text that the parser reads back the same."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tilejit.errors import Location
from tilejit.ir import types as t
from tilejit.ir.literals import floats
from tilejit.ir.nodes import Block, Bounded, Dense, DivBy, Function, Global, Op, Value
from tilejit.ir.syntax import syntax_of
from tilejit.ir.table import INTERNAL_ATTRS, OPS, Attr, named


def print_module(
    name: str, producer: str | None, variables: list[Global], functions: list[Function],
    locations: bool,
) -> str:  # fmt: skip
    attributes = f" attributes {{producer = {quoted(producer)}}}" if producer else ""
    lines = [f"cuda_tile.module {_symbol(name)}{attributes} {{"]
    lines += [f"  {_global(variable)}" for variable in variables]
    for function in functions:
        lines += _FunctionPrinter(locations).print(function)
    return "\n".join([*lines, "}\n"])


def _internal(name: str, attrs: dict[str, Any]) -> str:
    found = [
        f"tilejit.{key} = {attrs[key]}" for key in INTERNAL_ATTRS.get(name, ()) if key in attrs
    ]
    return f" {{{_list(found)}}}" if found else ""


def quoted(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return f'"{"".join(plain)}"'


def _name(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][\w$.]*", name, re.ASCII) else quoted(name)


def _symbol(name: str) -> str:
    return "@" + _name(name)


def _list(items: Iterable[Any]) -> str:
    return ", ".join(map(str, items))


def number(bits: int, element: t.Scalar) -> str:
    if element is t.I1:
        return "true" if bits else "false"
    if not element.is_float:
        return str(t.to_signed(bits, element.bits))
    value = floats.decode(bits, element)
    if not math.isfinite(value):
        return f"0x{bits >> floats.FORMATS[element].unused_bits:X}"
    shorter = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    text = repr(next((v for v in shorter if floats.encode(v, element) == bits), value))
    return text if "." in text else text.replace("e", ".0e")


def dense_text(dense: Dense, type: t.Type) -> str:
    items = [number(bits, dense.element) for bits in dense.bits]
    if len(items) > 1:
        for size in reversed(getattr(type, "shape", ())):
            items = [f"[{_list(items[i : i + size])}]" for i in range(0, len(items), size)]
    return f"<{dense.element}: {items[0]}> : {type}"


def _global(variable: Global) -> str:
    words = ["global", *["private"] * variable.private, *["constant"] * variable.constant]
    words.append(_symbol(variable.name))
    if variable.alignment:
        words.append(f"alignment = {variable.alignment}")
    return " ".join([*words, dense_text(variable.value, variable.type)])


def _simple(value: Any) -> str:
    return quoted(value) if isinstance(value, str) else str(value).lower()


def hints_text(hints: dict[str, Any]) -> str:
    groups = (
        f"{_name(arch)} = {{{_list(f'{_name(key)} = {_simple(v)}' for key, v in group.items())}}}"
        for arch, group in hints.items()
    )
    return f"<{_list(groups)}>"


def predicate_text(value: Any) -> str:
    if isinstance(value, DivBy):
        pattern = f", every {value.every} along {value.along}" if value.every is not None else ""
        return f"div_by<{value.divisor}{pattern}>"
    if isinstance(value, Bounded):
        return f"bounded<{_list('?' if bound is None else bound for bound in value)}>"
    return f"same_elements<[{_list(value.sizes)}]>"


def attr_text(attr: Attr, value: Any) -> str:
    match attr.kind:
        case "ints" | "bools":
            return f"[{_list(_simple(bool(v) if attr.kind == 'bools' else v) for v in value)}]"
        case "numbers":
            return f"[{_list(f'{number(v.bits[0], v.element)} : {v.element}' for v in value)}]"
        case "enum":
            return str(value)
        case "symbol":
            return _symbol(value)
        case "hints":
            return hints_text(value)
        case "predicate":
            return predicate_text(value)
    return _simple(value)


def _location(location: Location) -> str:
    here = f"{quoted(location.file)}:{location.line}:{location.column}"
    return f"callsite({here} at {_location(location.caller)})" if location.caller else here


class _FunctionPrinter:
    def __init__(self, locations: bool) -> None:
        self.locations = locations
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.taken: set[str] = set()

    def define(self, value: Value) -> str:
        name, suffix = value.name or str(len(self.names)), len(self.names)
        while name in self.taken:
            name, suffix = f"{value.name or 'v'}_{suffix}", suffix + 1
        self.taken.add(name)
        self.names[value] = f"%{name}"
        return f"%{name}"

    def uses(self, values: Sequence[Value]) -> str:
        return _list(self.names[value] for value in values)

    def arguments(self, block: Block) -> str:
        return f"({_list(f'{self.define(arg)}: {arg.type}' for arg in block.args)})"

    def print(self, function: Function) -> list[str]:
        text = f"  {'entry' if function.is_entry else 'testing$func'} {_symbol(function.name)}"
        text += self.arguments(function.body)
        if function.result_types:
            text += f" -> ({_list(function.result_types)})"
        if function.hints:
            text += f" optimization_hints={hints_text(function.hints)}"
        self.lines.append(text + _internal("entry", function.attrs))
        self.block(function.body, "  ")
        return self.lines

    def block(self, block: Block, indent: str) -> None:
        self.lines[-1] += " {"
        for op in block.ops:
            results = f"{_list(map(self.define, op.results))} = " if op.results else ""
            text = (
                self.regular(op) if OPS[op.name].syntax else getattr(self, f"print_{op.name}")(op)
            )
            self.lines.append(f"{indent}  {results}{op.name}{text}{_internal(op.name, op.attrs)}")
            for position, region in enumerate(op.regions):
                if position and not op.results and region.ops[0].name == "yield":
                    continue
                self.lines[-1] += " else" * position
                self.block(region, indent + "  ")
            origin = op.location.origin if op.location.text is not None else op.location
            if self.locations and origin and origin.line:
                self.lines[-1] += f" loc({_location(origin)})"
        self.lines.append(indent + "}")

    def regular(self, op: Op) -> str:
        spec, syntax = OPS[op.name], syntax_of(op.name)
        text = ""
        for name, comma, brackets, keyword in syntax.head:
            if name in spec.operands:
                field = self.uses(op.operands[name])
            else:
                field = (
                    "" if op.attrs[name] is None else attr_text(spec.attrs[name], op.attrs[name])
                )
            if brackets:
                text += f"[{field}]"
            elif field:
                text += "," * comma + " " + (f"{keyword}=" if keyword else "") + field
        if op.optional("token") and spec.operands["token"].count != "one":
            text += f" token = {self.uses(op.operands['token'])}"
        for name in syntax.modifiers:
            attr, value = spec.attrs[name], op.attrs[name]
            if value == attr.default or (attr.kind == "bools" and not any(value)):
                continue
            if attr.kind == "flag":
                text += f" {name}"
            elif name == "reduction":
                text += f" attributes {{reduction = #cuda_tile.multimem_reduction_kind<{value}>}}"
            elif attr.kind == "enum":
                text += f" {attr.keyword}<{value}>" if attr.keyword else f" {value}"
            else:
                text += f" {name} = {attr_text(attr, value)}"
        for separator, names in ((" : ", syntax.before_arrow), (" -> ", syntax.after_arrow)):
            if types := [type for name in names for type in _written_types(op, name)]:
                text += separator + _list(types)
        return text + (f" {self.arguments(op.regions[0])}" if op.regions else "")

    def print_constant(self, op: Op) -> str:
        return " " + dense_text(op.attrs["value"], op.result.type)

    def print_make_tensor_view(self, op: Op) -> str:
        type, dynamic = op.result.type, iter(op.inputs[1:])
        assert isinstance(type, t.TensorView)
        shape, strides = (
            _list(self.names[next(dynamic)] if size is None else size for size in sizes)
            for sizes in (type.shape, type.strides)
        )
        index = f"{op.inputs[1].type} -> " if op.inputs[1:] else ""
        return (
            f" {self.names[op['base']]}, shape = [{shape}], strides = [{strides}] : {index}{type}"
        )

    def iter_values(self, op: Op, args: list[Value]) -> str:
        pairs = zip(args, op.operands["initValues"], strict=True)
        return f" iter_values({_list(f'{self.define(a)} = {self.names[v]}' for a, v in pairs)})"

    def print_for(self, op: Op) -> str:
        counter, *args = op.regions[0].args
        lower, upper, step = (self.names[value] for value in op.inputs[:3])
        text = " unsigned" * op.attrs["unsignedCmp"]
        text += f" {self.define(counter)} in ({lower} to {upper}, step {step}) : {counter.type}"
        if args:
            text += f"{self.iter_values(op, args)} -> ({_list(arg.type for arg in args)})"
        return text

    def print_loop(self, op: Op) -> str:
        args = op.regions[0].args
        text = f"{self.iter_values(op, args)} : {_list(arg.type for arg in args)}" if args else ""
        if op.results:
            text += f" {'->' if args else ':'} {_list(value.type for value in op.results)}"
        return text

    def print_if(self, op: Op) -> str:
        results = f" -> ({_list(value.type for value in op.results)})" if op.results else ""
        return f" {self.names[op['condition']]}{results}"


def _written_types(op: Op, name: str) -> list[t.Type]:
    types = [value.type for value in named(op, name.strip("*"))]
    if name == "results*" and not types:
        return [t.TileType((), t.I32)]
    return types[:1] if name.endswith("*") and len(set(types)) == 1 else types
