"""Finds the names that a kernel's author gave to its parameters and values."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilejit.debug.stepping.source import FRONT_END, assignments, definition_at, holds
from tilejit.errors import Location
from tilejit.ir import types as t
from tilejit.ir.effects import is_pointer
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.ir.walk import carried_arguments, control_edges, sites
from tilejit.launch import Buffer
from tilejit.rust.translate.syntax import identifier

_SIGNATURE = re.compile(r"_Kt\d+(_.*)?$")  # which cuTile adds to a kernel's name
_FILLS = ("constant", "splat")
_GENERATED = re.compile(r"(arg|cst_?|c|v)?[\d_#.]*")


class Argument(NamedTuple):
    """One of the source's. An array's parameters are its pointer, sizes and strides."""

    name: str
    parameters: list[Value]


def kernel_name(function: Function) -> str:
    return identifier(_SIGNATURE.sub("", function.name))


def _python_parameters(function: Function) -> list[str]:
    place = function.location
    for line in range(
        place.line,
        place.line + len(linecache.getlines(place.file)) if place.file.endswith(".py") else 0,
    ):
        if definition := definition_at(place.file, line):
            is_it = definition.node.name == _SIGNATURE.sub("", function.name)
            return [each.arg for each in definition.node.args.args] if is_it else []
    return []


def _cutile_layout(function: Function) -> list[tuple[str, int]]:
    """Each argument's name and its count of parameters, from the signature in the entry's name."""
    signature = _SIGNATURE.search(function.name)
    parts = re.findall(r"_([A-Z])(\d*)", signature[1] or "") if signature else []
    names = _python_parameters(function)
    if len(names) != len(parts):
        names = [f"{'array' if kind == 'A' else 'scalar'}{n}" for n, (kind, _) in enumerate(parts)]
    counts = (1 + 2 * int(rank or 0) if kind == "A" else int(kind == "S") for kind, rank in parts)
    return [(name, count) for name, count in zip(names, counts, strict=True) if count]


def _layout_of(function: Function, buffers: Sequence[Buffer]) -> Iterator[tuple[str, int]]:
    arrays, parameters, place = iter(buffers), function.body.args, 0
    while place < len(parameters):
        buffer = next(arrays, None) if is_pointer(parameters[place]) else None
        yield parameters[place].name, (count := 1 + 2 * len(buffer.shape if buffer else ()))
        place += count


def arguments(function: Function, buffers: Sequence[Buffer]) -> list[Argument]:
    """It also names the parameters. `buffers` are a launch's, if the kernel is Triton's."""
    parameters = function.body.args
    layout = list(_layout_of(function, buffers)) if buffers else _cutile_layout(function)
    if sum(count for _, count in layout) != len(parameters):
        layout = [(each.name or f"arg{n}", 1) for n, each in enumerate(parameters)]
    found, rest = [], iter(parameters)
    for name, count in layout:
        found.append(Argument(identifier(name), own := [next(rest) for _ in range(count)]))
        roles = [f"_{role}{axis}" for role in ("size", "stride") for axis in range(count // 2)]
        for parameter, role in zip(own, ["", *roles], strict=True):
            parameter.name = name + role
    return found


def _frames(op: Op) -> Iterator[Location]:
    place: Location | None = op.location.origin or op.location
    while place:
        if FRONT_END not in place.file:
            yield place
        place = place.caller


def name_values(function: Function) -> None:
    """A Python name goes to the last tile that its expression makes. Other values have none."""
    last: dict[tuple[Block, ast.stmt, Location | None, str], tuple[int, Value]] = {}
    for op, block, *_ in sites(function.body):
        for value in (*op.results, *(arg for region in op.regions for arg in region.args)):
            value.name = "" if _GENERATED.fullmatch(value.name) else value.name
        for depth, place in enumerate(reversed(list(_frames(op)))):
            definition = definition_at(place.file, place.line)
            if not (statement := definition and definition.statement_at[place.line]):
                continue
            if op.name == "for" and isinstance(statement, ast.For):
                op.regions[0].args[0].name = ast.unparse(statement.target)
            pairs = list(assignments(statement))
            for name, expression in pairs:
                is_tile = (
                    op.results and isinstance(op.result.type, t.TileType) and op.name != "assume"
                )
                if is_tile and (len(pairs) == 1 or holds(expression, place)):
                    if op.name in _FILLS and isinstance(expression, ast.BinOp | ast.Compare):
                        continue  # an operand, which may have been moved out of the loop
                    last[block, statement, place.caller, name] = depth, op.result
    used = {value for op in function.body.walk() for value in op.inputs}
    for (*_, name), (_, value) in sorted(last.items(), key=lambda item: -item[1][0]):
        several = value.op.results if value.op and value.op.name.startswith("get_") else [value]
        next((each for each in several if each in used), value).name = name
    _drop_needless_names(function)
    for site in reversed(list(sites(function.body))):  # a carried value is named in its loop
        for given, taken in control_edges(site):
            for source, target in zip(given, taken, strict=False):
                target.name = target.name or source.name
    for loop in (op for op in function.body.walk() if op.name in ("for", "loop")):
        for argument, first in zip(
            carried_arguments(loop), loop.operands["initValues"], strict=True
        ):
            argument.name = first.name or argument.name


def _drop_needless_names(function: Function) -> None:
    """Of constants that are only steps or paddings, which are written as numbers."""
    ops = list(function.body.walk())
    groups = (
        group
        for op in ops
        for role, group in op.operands.items()
        if role not in ("step", "paddingValue")
    )
    read = {value for group in groups for value in group}
    for op in ops:
        if op.name == "constant" and op.result not in read:
            op.result.name = ""
