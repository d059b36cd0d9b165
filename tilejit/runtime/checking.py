"""Runs a launch under the deep checks: compiled where they can be, and else on the interpreter."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from tilejit import settings
from tilejit.debug import layout, run, unwritten
from tilejit.debug.checks import CheckedInterpreter
from tilejit.debug.instrument import kernel as instrument
from tilejit.debug.instrument.base import NeedsInterpreter
from tilejit.debug.values import Checks
from tilejit.errors import KernelError, KernelWarning, TileJitError, diagnostic
from tilejit.ir.effects import Effects, spin_loops
from tilejit.ir.module import Module
from tilejit.ir.nodes import Function
from tilejit.ir.transform.tokens import in_program_order
from tilejit.launch import Launch
from tilejit.runtime import profile
from tilejit.system.process import fork_safe_lock

MODES = {"all": Checks(undefined=True), "nan": Checks(nonfinite=True), "warn": Checks(True, True)}
# A smaller launch is interpreted sooner than its checks are compiled.
_FEWEST_BLOCKS, _FEWEST_BYTES = 32, 1 << 18
_MOST_BLOCKS = 1 << 29  # that a shadow can tell apart
_lock = fork_safe_lock()
_warned: set[Hashable] = set()


def identity(finding: KernelError) -> Hashable:
    """Findings of one kind at one place are the same finding."""
    return finding.message.partition(":")[0], finding.location


class Checker:
    def __init__(
        self, module: Module, function: Function, is_in_order: bool, engine: str | None
    ) -> None:
        self._module, self._engine = module, engine
        self._function = in_program_order(function) if is_in_order else function
        self._effects = Effects(self._function)
        self._may_wait = bool(spin_loops(function))
        self._instrumented: dict[Hashable, Any] = {}

    def run(self, launch: Launch, mode: str, run_plainly: Callable[[], None]) -> None:
        """One at a time, as undoing a launch would undo another's stores; unless it may wait."""
        with contextlib.nullcontext() if self._may_wait else _lock:
            self._run(launch, mode, run_plainly)

    def _run(self, launch: Launch, mode: str, run_plainly: Callable[[], None]) -> None:
        if mode == "warn":
            findings = self.findings(launch, MODES[mode])
            try:
                run_plainly()
                findings += unwritten.unwritten_tails(self._effects, launch.buffers)
            finally:
                _warn(findings)
        elif self._is_worth_compiling(launch) and self.is_clean(launch, MODES[mode]):
            run_plainly()
        else:
            profile.timed(self._function, run.run)(self._interpreter(launch, MODES[mode]))

    def findings(self, launch: Launch, checks: Checks) -> list[KernelError]:
        """The memory stays as it was. An error that would end the launch ends the search."""
        if self._is_worth_compiling(launch) and self.is_clean(launch, checks):
            return []
        interpreter = self._interpreter(launch._replace(is_dry_run=True, progress=None), checks)
        with self._undone(launch), contextlib.suppress(KernelError):
            run.run(interpreter)
        return interpreter.findings

    def is_clean(self, launch: Launch, checks: Checks) -> bool:
        """Whether the compiled checks show that there is no finding. The memory stays."""
        try:
            groups = (
                instrument.groups_of(self._function, self._effects, launch.buffers)
                if checks.undefined
                else ()
            )
        except NeedsInterpreter:
            return False
        if (key := (checks, groups, settings.imitates_gpu)) not in self._instrumented:
            self._instrumented[key] = self._variants(checks, groups)
        if not (variants := self._instrumented[key]) or math.prod(launch.grid) > _MOST_BLOCKS:
            return False
        shadows, count = (
            instrument.shadows(launch.buffers, groups),
            len(self._effects.pointer_parameters),
        )
        values, buffers = (
            [*launch.values, *(each.address for each in shadows)],
            [*launch.buffers[:count], *shadows],
        )
        dry = Launch(launch.grid, values, buffers, launch.timeout, is_dry_run=True)
        with self._undone(launch), contextlib.suppress(TileJitError):
            variants.repeater(dry, "bounds")(*launch.grid, *values)
            return True
        return False

    def _variants(self, checks: Checks, groups: instrument.Groups) -> Any:
        from tilejit.runtime.specialize.variants import variants_of

        module = Module(self._module.name, self._module.file)
        try:
            module.functions.append(instrument.instrumented(self._function, checks, groups))
        except NeedsInterpreter:
            return None
        return variants_of(module, module.functions[0])

    def _is_worth_compiling(self, launch: Launch) -> bool:
        size = sum(high - low for low, high in (each.span for each in launch.buffers))
        is_large = math.prod(launch.grid) >= _FEWEST_BLOCKS or size >= _FEWEST_BYTES
        return is_large and (self._engine or settings.engine()) == "jit" and not settings.traces

    def _interpreter(self, launch: Launch, checks: Checks) -> CheckedInterpreter:
        return CheckedInterpreter(self._module, self._function, self._effects, launch, checks)

    @contextlib.contextmanager
    def _undone(self, launch: Launch) -> Iterator[None]:
        written, parameters = self._effects.written, self._effects.pointer_parameters
        kept = {
            n for n, each in enumerate(parameters) if each not in written and None not in written
        }
        buffers = (each for n, each in enumerate(launch.buffers) if each.writable and n not in kept)
        saved = [
            (memory, memory.copy()) for memory in (layout.bytes_at(*each.span) for each in buffers)
        ]
        try:
            yield
        finally:
            for memory, old in saved:
                memory[:] = old


def _warn(findings: list[KernelError]) -> None:
    for finding in findings:
        if (place := finding.location) and identity(finding) not in _warned:
            _warned.add(identity(finding))
            text = diagnostic(finding.message, place, finding.notes, "warning").partition(
                ": warning: "
            )[2]
            place = place.origin or place
            warnings.warn_explicit(text, KernelWarning, place.file, place.line)
