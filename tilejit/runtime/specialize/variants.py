"""Specialises a kernel for a launch, and keeps the variants that are compiled."""

from __future__ import annotations

import operator
import time
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from tilejit import settings
from tilejit.ir.module import Module
from tilejit.ir.nodes import Function
from tilejit.ir.transform.canonical import canonical
from tilejit.launch import Launch
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.facts import LaunchFacts, Words
from tilejit.lowering.passes.base import Guard, guard_that
from tilejit.lowering.passes.pipeline import OPTIMIZATIONS, Plan, plan_general, plan_launch
from tilejit.lowering.specialization import Specialization
from tilejit.lowering.target.machine import Machine
from tilejit.runtime import profile
from tilejit.runtime.jit import llvm
from tilejit.runtime.jit.callbacks import moved
from tilejit.runtime.jit.compile import Variant, compile_variant, is_on_disk, listing
from tilejit.runtime.jit.launcher import bind_launcher
from tilejit.runtime.specialize.hotness import Hotness
from tilejit.runtime.specialize.reporting import Reporter
from tilejit.system.cpu import may_use_amx

Run = Callable[..., None]  # takes the words of a launch: its grid, then its values


_PLANS_KEPT = 16  # for one repeated launch, each with guards that the others fail
_shared: weakref.WeakValueDictionary[Hashable, Variants] = weakref.WeakValueDictionary()


class _Guarded(NamedTuple):
    guards: list[Guard]
    launcher: Run


def _admit(guards: list[Guard], words: Words | None) -> Words | None:
    for guard in guards:
        words = words and guard(words)
    return words


def variants_of(module: Module, function: Function) -> Variants:
    """Kernels with the same ops at the same lines share them."""
    kernel = Analyzed(module, canonical(function))
    key = kernel.fingerprint, function.location, *(op.location for op in kernel.ops)
    return _shared.setdefault(key, Variants(kernel, function))


def _evaluate(*args: Any) -> Any:
    from tilejit.runtime.specialize.evaluate import evaluate  # a small launch needs no interpreter

    return evaluate(*args)


def disabled_optimizations() -> tuple[str, ...]:
    return settings.disabled(OPTIMIZATIONS)


def current_machine() -> Machine:
    machine = llvm.runnable_machine(settings.cpu())
    return settings.machine_hook(machine) if settings.machine_hook else machine


class Variants:
    def __init__(self, kernel: Analyzed, named: Function) -> None:
        self.kernel, self._named = kernel, named
        self._compiled: dict[Specialization, Variant] = {}
        self._waiting: dict[Specialization, Hotness] = {}
        self._reporter = Reporter(kernel)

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
        threads = 1 if kernel.effects.prints or launch.is_dry_run else settings.num_threads()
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
        key, start = plan.specialization, time.perf_counter()
        if not (variant := self._compiled.get(key)):  # two threads may both build it, with no harm
            variant = self._compiled[key] = compile_variant(self.kernel, key)
        self._reporter.report(plan, variant.remarks)
        run = bind_launcher(self.kernel, launch, plan.facts, variant)
        if launch.is_dry_run:
            return run
        profile.compiled(self._named, start, plan.remarks + variant.remarks)
        return profile.timed(self._named, run)

    def repeater(self, launch: Launch, check: str, repeats: bool = False) -> Run:
        """With `repeats`, for all the launches that `Kernel.repeater` allows."""
        launch = launch._replace(buffers=[each._replace(owner=None) for each in launch.buffers])
        known = [self._prepare(launch, check, repeats)]
        if not known[0].guards:
            return known[0].launcher

        def run(*words: int) -> None:
            for guards, launcher in known:
                if admitted := _admit(guards, words):
                    return launcher(*admitted)
            new = self._prepare(moved(self.kernel, launch, words), check, repeats)
            known[:] = [new, *known[: _PLANS_KEPT - 1]]
            return new.launcher(*_admit(new.guards, words) or ())

        return run

    def _prepare(self, launch: Launch, check: str, repeats: bool) -> _Guarded:
        plan = plan_launch(facts := self.facts(launch, check, repeats))
        wanted, general = plan.specialization, facts.general_specialization()
        if wanted == general or not (hotness := self._hotness(wanted)):
            return _Guarded(plan.guards, self.launcher(launch, plan))
        stand_in = plan_general(facts)
        launcher = self.launcher(launch, stand_in)
        sizes = operator.itemgetter(0, 1, 2, *self._size_words(launch))

        def timed(*words: int) -> None:
            start = time.perf_counter()
            launcher(*words)
            hotness.add(sizes(words), time.perf_counter() - start)

        return _Guarded([guard_that(lambda _: not hotness.is_hot), *stand_in.guards], timed)

    def _hotness(self, wanted: Specialization) -> Hotness | None:
        """None if the variant is to be used now. So is a kernel's first, which costs no more."""
        setting = operator.attrgetter("machine", "checked", "disabled")
        is_first = setting(wanted) not in map(setting, list(self._compiled))
        if is_first or wanted in self._compiled or settings.specializes() == "always":
            return None
        if wanted not in self._waiting and is_on_disk(self.kernel, wanted):
            return None
        hotness = self._waiting.setdefault(wanted, Hotness())
        return None if hotness.is_hot else hotness

    def _size_words(self, launch: Launch) -> Iterator[int]:
        for pointer, buffer in zip(self.kernel.pointers, launch.buffers, strict=False):
            first = 4 + self.kernel.parameters[pointer]
            yield from range(first, first + len(buffer.shape) * buffer.is_resizable)
