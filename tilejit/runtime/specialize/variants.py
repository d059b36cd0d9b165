"""Specialises a kernel for a launch, and keeps the variants that are compiled."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from tilejit import settings
from tilejit.ir.effects import Effects
from tilejit.ir.module import Module
from tilejit.ir.nodes import Function
from tilejit.launch import Launch
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.facts import LaunchFacts, Words
from tilejit.lowering.passes.base import Guard
from tilejit.lowering.passes.pipeline import OPTIMIZATIONS, Plan, plan_launch
from tilejit.lowering.specialization import Specialization
from tilejit.lowering.target.machine import Machine
from tilejit.runtime.jit import llvm
from tilejit.runtime.jit.callbacks import moved
from tilejit.runtime.jit.compile import Variant, compile_variant, listing
from tilejit.runtime.jit.launcher import bind_launcher
from tilejit.runtime.specialize.reporting import Reporter
from tilejit.system.cpu import may_use_amx

Run = Callable[..., None]  # takes the words of a launch: its grid, then its values


def _evaluate(*args: Any) -> Any:
    from tilejit.runtime.specialize.evaluate import evaluate  # a small launch needs no interpreter

    return evaluate(*args)


def disabled_optimizations() -> tuple[str, ...]:
    return settings.disabled(OPTIMIZATIONS)


def current_machine() -> Machine:
    machine = llvm.runnable_machine(settings.cpu())
    return settings.machine_hook(machine) if settings.machine_hook else machine


class Variants:
    def __init__(self, module: Module, function: Function, effects: Effects) -> None:
        self.kernel = Analyzed(module, function, effects)
        self._compiled: dict[Specialization, Variant] = {}
        self._reporter = Reporter(self.kernel)

    def listing(self, stage: str, machine: Machine | None = None) -> str:
        """Of the variant that assumes nothing about a launch."""
        machine = machine or llvm.find_machine(settings.cpu())
        general = Specialization(machine, settings.check() != "off", disabled_optimizations())
        return listing(self.kernel, general, stage)

    def facts(self, launch: Launch, check: str = "bounds", repeats: bool = False) -> LaunchFacts:
        kernel, machine = self.kernel, current_machine()
        is_narrow = any(op["lhs"].element.bytes < 4 for op in kernel.products)
        if is_narrow and machine.has_amx and not may_use_amx():
            machine = machine.without_amx()
        threads = 1 if kernel.effects.prints else settings.num_threads()
        return LaunchFacts(
            kernel,
            launch,
            machine,
            threads,
            _evaluate,
            check != "off",
            disabled_optimizations(),
            repeats,
        )

    def launcher(self, launch: Launch, plan: Plan) -> Run:
        """It takes the words that come out of the plan's guards."""
        key = plan.specialization
        if not (variant := self._compiled.get(key)):  # two threads may both build it, with no harm
            variant = self._compiled[key] = compile_variant(self.kernel, key)
        self._reporter.report(plan, variant.remarks)
        return bind_launcher(self.kernel, launch, plan.facts, variant)

    def repeater(self, launch: Launch, check: str, repeats: bool = False) -> Run:
        """With `repeats`, for any launch that differs only in grid, scalars and addresses."""

        def prepare(launch: Launch) -> tuple[list[Guard], Run]:
            plan = plan_launch(self.facts(launch, check, repeats))
            return plan.guards, self.launcher(launch, plan)

        known = [prepare(launch)]
        if not known[0][0]:
            return known[0][1]
        launch = launch._replace(buffers=[each._replace(owner=None) for each in launch.buffers])

        def run(*words: int) -> None:
            for number in itertools.count():
                if number == len(known):  # no guard admits these words, so specialise for them
                    known.append(prepare(moved(self.kernel, launch, words)))
                guards, launcher = known[number]
                admitted: Words | None = words
                for guard in guards:
                    admitted = admitted and guard(admitted)
                if admitted:
                    return launcher(*admitted)

        return run
