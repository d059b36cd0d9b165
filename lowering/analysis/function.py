"""A function with its analyses, each worked out once and only if it is asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from tilejit.ir.effects import Effects, spin_loops
from tilejit.ir.match import FOLDS, PRODUCTS, RESHAPING, without_assumptions
from tilejit.ir.module import Module
from tilejit.ir.nodes import Function, Op, Value
from tilejit.ir.transform.canonical import fingerprint
from tilejit.ir.walk import backward_slice
from tilejit.lowering.analysis.accumulators import Accumulator, find_accumulators
from tilejit.lowering.analysis.invariance import Invariance
from tilejit.lowering.analysis.uses import Uses

T = TypeVar("T")


class Analyzed:
    def __init__(self, module: Module, function: Function, effects: Effects | None = None) -> None:
        self.module, self.function, self.effects = module, function, effects or Effects(function)
        self.ops = list(function.body.walk())
        self.parameters = {value: number for number, value in enumerate(function.body.args)}
        self.pointers = {value: n for n, value in enumerate(self.effects.pointer_parameters)}
        self.tensors = {
            op: list(map(without_assumptions, op.inputs)) for op in self.named("make_tensor_view")
        }
        self.products, self.for_loops = self.named(*PRODUCTS, "mmaf_scaled"), self.named("for")
        self.has_folds = bool(self.named(*FOLDS))
        self._derived: dict[Any, Any] = {}

    def named(self, *names: str) -> list[Op]:
        return [op for op in self.ops if op.name in names]

    def derived(self, make: Callable[[Analyzed], T]) -> T:
        """`make(self)`, for any other analysis."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return self._derived[make]

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.module, self.function)

    @functools.cached_property
    def uses(self) -> Uses:
        return Uses(self.function)

    @functools.cached_property
    def invariance(self) -> Invariance:
        return Invariance(self.function, self.ops)

    @functools.cached_property
    def accumulators(self) -> dict[Value, Accumulator]:
        return find_accumulators(self.uses, self.for_loops)

    @functools.cached_property
    def spin_loops(self) -> set[Op]:
        return spin_loops(self.function)

    @functools.cached_property
    def stride_parameters(self) -> list[int]:
        """Those that may be strides, and so are worth a variant when they are 1."""
        addresses = self.uses.addresses - self.invariance.uniform
        products = (op for op in self.named("muli") if op.result in addresses)
        strides = [value for op in self.tensors for value in op.operands["dynamicStrides"]]

        def sources(value: Value) -> list[Value]:
            return value.op.inputs if value.op and value.op.name in (*RESHAPING, "exti") else []

        found = backward_slice(
            [*strides, *(each for op in products for each in op.inputs)], sources
        )
        return [number for value, number in self.parameters.items() if value in found]
