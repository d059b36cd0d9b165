"""Which parameter and which global of one kernel stands for which of the other."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping
from typing import Any

from tilejit.compare.uses import Uses
from tilejit.errors import launch_error
from tilejit.ir import types as t
from tilejit.ir.effects import is_pointer
from tilejit.ir.module import Module
from tilejit.ir.nodes import Function, Global, Value
from tilejit.runtime.arguments import describe_parameters, scalar_bits
from tilejit.runtime.kernel import Kernel

# For a parameter of B: the name of A's, or a number.
ParameterMap = Mapping[str, str | int | float]


class Side:
    """One entry. Its parameters and globals share their slots with their partners."""

    def __init__(self, label: str, module: Module, function: Function) -> None:
        self.label = label
        self.module = module
        self.function = function
        self.parameters = function.body.args
        self.effects = Kernel(module, function.name, None).effects  # refuses what cannot launch
        self.uses = Uses(function)
        self.slots: dict[Value, int] = {}
        self.fixed: dict[Value, int] = {}  # the bits of the parameters that are mapped to numbers
        self.globals: dict[str, tuple[int, Global]] = {}

    def parameter(self, name: Any) -> Value:
        for parameter in self.parameters:
            if parameter.name == str(name).removeprefix("%"):
                return parameter
        message = f"the mapping names '{name}', which is not a parameter of {self.label}"
        notes = [f"parameters of {self.label}: {describe_parameters(self.function)}"]
        raise launch_error(ValueError, message, self.function.location, notes)

    def in_slot(self, slot: int) -> Value | None:
        return next((value for value, held in self.slots.items() if held == slot), None)

    def scalars_after(self, pointer: Value) -> list[Value]:
        rest = self.parameters[self.parameters.index(pointer) + 1 :]
        return list(itertools.takewhile(lambda value: not is_pointer(value), rest))


class Pair:
    def __init__(
        self, a: tuple[Module, Function], b: tuple[Module, Function], mapping: ParameterMap | None
    ) -> None:
        self.a, self.b = Side("A", *a), Side("B", *b)
        self.mapping = mapping or {}
        self.partners: dict[Value, Value] = {}  # from B's parameters to A's
        self.numbers: dict[Value, int | float] = {}
        if mapping:
            self._follow(mapping)
        else:
            self.partners.update(zip(self.b.parameters, self.a.parameters, strict=False))
        self.a.slots = {value: slot for slot, value in enumerate(self.a.parameters)}
        for slot, value in enumerate(self.b.parameters, len(self.a.parameters)):
            self.b.slots[value] = (
                self.a.slots[self.partners[value]] if value in self.partners else slot
            )
        self._pair_globals()

    def _follow(self, mapping: ParameterMap) -> None:
        a, b = self.a, self.b
        for name, source in mapping.items():
            parameter = b.parameter(name)
            if isinstance(source, str):
                self.partners[parameter] = a.parameter(source)
                continue
            element = parameter.element if isinstance(parameter.type, t.TileType) else None
            if not isinstance(element, t.Scalar):
                message = f"%{parameter.name} of B is {parameter.type}, so it cannot be a number"
                raise launch_error(TypeError, message, b.function.location)
            b.fixed[parameter] = scalar_bits(source, element, f"%{parameter.name} of B")
            self.numbers[parameter] = source
        by_name = {v.name: v for v in a.parameters if not re.fullmatch(r"(arg)?\d*", v.name)}
        for parameter in b.parameters:
            if parameter.name in by_name:
                self._offer(parameter, by_name[parameter.name])
        self._in_order(lambda side, value: is_pointer(value))
        # Front ends put an array's sizes and strides after its pointer.
        for ours, theirs in list(self.partners.items()):
            if is_pointer(ours):
                for x, y in zip(b.scalars_after(ours), a.scalars_after(theirs), strict=False):
                    if x in b.uses.used and x.type == y.type:
                        self._offer(x, y)
        self._in_order(lambda side, value: value in side.uses.used and not is_pointer(value))

    def _is_free(self, value: Value, side: Side) -> bool:
        if side is self.a:
            return value not in self.partners.values()
        return value not in self.partners and value not in side.fixed

    def _offer(self, ours: Value, theirs: Value) -> None:
        if self._is_free(ours, self.b) and self._is_free(theirs, self.a):
            self.partners[ours] = theirs

    def _in_order(self, wanted: Callable[[Side, Value], bool]) -> None:
        ours, theirs = (
            [v for v in side.parameters if self._is_free(v, side) and wanted(side, v)]
            for side in (self.b, self.a)
        )
        self.partners.update(zip(ours, theirs, strict=False))

    def _pair_globals(self) -> None:
        """Any one-to-one pairing is sound, as the terms hold the contents. Take the likeliest."""
        ours = self.a.module.globals
        self.a.globals = {variable.name: (slot, variable) for slot, variable in enumerate(ours)}
        free = dict(enumerate(ours))
        keys: list[Callable[[Global], Any]] = [
            lambda variable: (variable.name, variable.type, contents(variable)),
            lambda variable: (variable.type, contents(variable), variable.constant),
            lambda variable: variable.name,
            lambda variable: None,
        ]
        for key in keys:
            waiting: dict[Any, list[int]] = {}
            for slot, variable in free.items():
                waiting.setdefault(key(variable), []).append(slot)
            for variable in self.b.module.globals:
                if variable.name not in self.b.globals and (slots := waiting.get(key(variable))):
                    del free[slots[0]]
                    self.b.globals[variable.name] = slots.pop(0), variable
        for slot, variable in enumerate(self.b.module.globals, len(ours)):
            self.b.globals.setdefault(variable.name, (slot, variable))

    def full_mapping(self) -> dict[str, str | int | float]:
        """What each parameter of B was taken for, if that is not simply by position."""
        found = {**{ours: theirs.name for ours, theirs in self.partners.items()}, **self.numbers}
        return {v.name: found[v] for v in self.b.parameters if v in found and self.mapping}


def contents(variable: Global) -> tuple[int, ...]:
    bits = tuple(variable.value.bits)
    return bits[:1] if len(set(bits)) == 1 else bits
