"""Checks a module against the op table and the rules of structure."""

from __future__ import annotations

from tilejit.errors import VerifyError
from tilejit.ir import types as t
from tilejit.ir.checks import fail, pointee, types_match
from tilejit.ir.constraints import NUMBER
from tilejit.ir.module import Module
from tilejit.ir.nodes import Block, Function, Global, Op
from tilejit.ir.table import OPS, named


def verify(module: Module) -> None:
    """Raise VerifyError at the first broken rule."""
    names: set[str] = set()
    symbols: list[Global | Function] = [*module.globals, *module.functions]
    for symbol in symbols:
        if symbol.name in names:
            raise VerifyError(f"@{symbol.name} is defined twice", symbol.location)
        names.add(symbol.name)
    for variable in module.globals:
        _verify_global(variable)
    variables = {variable.name: variable for variable in module.globals}
    for function in module.functions:
        verify_function(function, variables)


def verify_function(function: Function, variables: dict[str, Global]) -> None:
    try:
        _FunctionVerifier(function, variables).verify()
    except VerifyError as error:
        if error.location and not error.location.line:  # bytecode with no debug section
            error.notes.append(f"in @{function.name}")
        raise


def _verify_global(variable: Global) -> None:
    type, problem = variable.type, None
    if not (isinstance(type, t.TileType) and NUMBER.accepts(type) and len(type.shape) == 1):
        problem = f"is {type}, expected a rank-1 tile of numbers"
    elif variable.value.element is not type.element:
        problem = f"is {type}, but its value is {variable.value.element}"
    elif not 0 <= variable.alignment <= 1 << 16 or variable.alignment & (variable.alignment - 1):
        problem = f"has alignment {variable.alignment}, expected a power of two up to 65536"
    if problem:
        raise VerifyError(f"global @{variable.name} {problem}", variable.location)


class _FunctionVerifier:
    def __init__(self, function: Function, variables: dict[str, Global]) -> None:
        self.function = function
        self.globals = variables
        self.parents: list[Op] = []

    def verify(self) -> None:
        function = self.function
        if function.is_entry:
            if function.result_types:
                raise VerifyError(f"entry @{function.name} cannot return values", function.location)
            for arg in function.body.args:
                if isinstance(arg.type, t.TileType) and arg.type.shape:
                    message = (
                        f"parameter %{arg.name} is {arg.type}, but an entry takes rank-0 tiles"
                    )
                    raise VerifyError(message, function.location)
        self.block(function.body)

    def block(self, block: Block) -> None:
        for op in block.ops:
            if OPS[op.name].role == "terminator" and op is not block.ops[-1]:
                fail(op, "must be the last op of its block")
            self.op(op)

    def op(self, op: Op) -> None:
        spec = OPS[op.name]
        _verify_fields(op)
        for check in spec.checks:
            check(op)
        if spec.role in ("memory", "effect"):
            for parent in self.parents:
                if parent.name in ("reduce", "scan"):
                    fail(op, f"has an effect, so it cannot be in the body of '{parent.name}'")
        if spec.role == "terminator":
            self.terminator(op)
        if op.name == "get_global":
            variable = self.globals.get(op.attrs["name"])
            if variable is None:
                fail(op, f"names @{op.attrs['name']}, which is not a global of this module")
            if variable.value.element is not pointee(op.result):
                fail(op, f"result is {op.result.type}, but the global is {variable.type}")
        self.parents.append(op)
        for region in op.regions:
            self.block(region)
        self.parents.pop()

    def terminator(self, op: Op) -> None:
        if op.name == "return":
            if any(parent.name not in ("if", "loop") for parent in self.parents):
                fail(op, "can only be nested in 'if' and 'loop'")
            types_match(op, "passes", op.inputs, self.function.result_types)
            return
        owners = {"yield": ("if", "reduce", "scan"), "break": ("loop",)}.get(
            op.name, ("for", "loop")
        )
        parents = [p for p in self.parents if op.name == "yield" or p.name != "if"]
        if not parents or parents[-1].name not in owners:
            fail(op, f"must be in {' or '.join(map(repr, owners))}")
        owner = parents[-1]
        expected = [value.type for value in owner.results]
        if owner.name in ("reduce", "scan"):
            expected = [t.TileType((), value.element) for value in owner.results]
        elif op.name == "continue":
            expected = [value.type for value in owner.operands["initValues"]]
        types_match(op, f"passes to '{owner.name}'", op.inputs, expected)


def _verify_fields(op: Op) -> None:
    spec = OPS[op.name]
    if "results" not in spec.results and len(op.results) != len(spec.results):
        fail(op, f"has {len(op.results)} results, expected {len(spec.results)}")
    if len(op.regions) != spec.regions:
        fail(op, f"has {len(op.regions)} regions, expected {spec.regions}")
    for name, field in (*spec.operands.items(), *spec.results.items()):
        values = named(op, name)
        if field.count != "many" and len(values) not in (1, int(field.count == "one")):
            fail(op, f"needs one '{name}' operand, but has {len(values)}")
        for value in values:
            if not field.constraint.accepts(value.type):
                fail(op, f"{name} is {value.type}, expected {field.constraint.description}")
    for name, attr in spec.attrs.items():
        if name not in op.attrs:
            fail(
                op, f"needs its {name}" + (f": {' or '.join(attr.choices)}" if attr.choices else "")
            )
        if attr.allowed and op.attrs[name] not in attr.allowed:
            fail(op, f"cannot be '{op.attrs[name]}'", f"it takes {', '.join(attr.allowed)}")
