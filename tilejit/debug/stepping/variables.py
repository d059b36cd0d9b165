"""Gives a kernel's Python names their values, as NumPy arrays."""

from __future__ import annotations

import ast
import contextlib
from typing import Any

import numpy as np

from tilejit.debug import layout, taint
from tilejit.debug.stepping.source import Definition, assignments, holds
from tilejit.errors import Location
from tilejit.interp.interpreter import Interpreter
from tilejit.interp.numbers import Array, decode, integer
from tilejit.ir import types as t
from tilejit.ir.checks import pointee
from tilejit.ir.nodes import Value

Names = dict[str, Any]
_FLOATS: dict[t.Element, str] = {t.F16: "f2", t.F64: "f8"}


def _numbers(bits: Array, element: t.Element) -> Array:
    if isinstance(element, t.Pointer):
        return bits["address"]
    if element.is_float:
        return decode(bits, element).astype(_FLOATS.get(element, "f4"))
    return integer(bits, element, True).astype(bool if element is t.I1 else f"i{element.bytes}")


def value_of(interpreter: Interpreter, value: Value) -> Any:
    bits = np.asarray(taint.bits_of(interpreter.values[value]))
    return np.asarray(_numbers(bits, value.element))[()]


def arguments(interpreter: Interpreter) -> Names:
    launch, parameters = interpreter.launch, interpreter.effects.pointer_parameters
    names = dict(launch.arguments)
    for parameter, buffer in zip(parameters, launch.buffers, strict=False):
        name, element = buffer.name.rpartition(" ")[2].strip("'"), pointee(parameter)
        if name.isidentifier() and element.bytes == buffer.itemsize:
            bits, kind = layout.bits_of(buffer), "f" if element.is_float else "i"
            is_native = element in (t.F16, t.F32, t.F64, t.I8, t.I16, t.I32, t.I64)
            names[name] = (
                bits.view(f"{kind}{element.bytes}") if is_native else _numbers(bits, element)
            )
    return {"block": interpreter.block} | names


def bind(
    interpreter: Interpreter, statement: ast.stmt, made: list[tuple[Location, Value]], names: Names
) -> None:
    """A name gets the last tile that its expression made."""
    pairs = list(assignments(statement))
    for name, expression in pairs:
        own = [
            value
            for place, value in made
            if isinstance(value.type, t.TileType) and value in interpreter.values
            if len(pairs) == 1 or holds(expression, place)
        ]
        if own:
            names[name] = value_of(interpreter, own[-1])
        else:
            names.pop(name, None)


def bind_folded(statement: ast.stmt, names: Names, space: Names) -> None:
    """A statement with no ops binds a constant or another name. Nothing is called for it."""
    values = {}
    for name, expression in () if isinstance(statement, ast.AugAssign) else assignments(statement):
        if not any(isinstance(node, ast.Call) for node in ast.walk(expression)):
            with contextlib.suppress(Exception):
                code = compile(ast.Expression(expression), "<tilejit>", "eval")
                values[name] = eval(code, space, names)
    names.update(values)


def passed(statement: ast.stmt, callee: Definition, names: Names) -> Names:
    """The arguments of a helper that its caller gives by plain names."""
    function, found = callee.node, {"block": names.get("block")}
    for call in ast.walk(statement):
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(function.name):
            given = [*zip((each.arg for each in function.args.args), call.args, strict=False)]
            for name, value in (*given, *((each.arg, each.value) for each in call.keywords)):
                if name and isinstance(value, ast.Name) and value.id in names:
                    found[name] = names[value.id]
            break
    return found
