"""Runs both kernels on copies of the same arguments, and compares all that they leave."""

from __future__ import annotations

import contextlib
import copy
import io
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tilejit import settings
from tilejit.compare.copies import Arguments, copied, whole_span
from tilejit.compare.numeric import Output, Tolerance, compare_outputs
from tilejit.compare.pairing import Pair, Side
from tilejit.compare.report import RESULTS, ArrayResult, Comparison, Finding
from tilejit.debug.layout import bits_of
from tilejit.errors import KernelError, LaunchError, Location
from tilejit.harness.invocation import element_of
from tilejit.ir import types as t
from tilejit.ir.effects import Origin, is_pointer
from tilejit.ir.literals import floats
from tilejit.ir.nodes import Value
from tilejit.launch import Buffer, Grid
from tilejit.runtime.arguments import describe_parameters, global_buffers, scalar_bits
from tilejit.runtime.kernel import Kernel


class Run(NamedTuple):
    """How to launch one side. With no arguments, it takes them from the other."""

    grid: Grid
    arguments: Arguments | None = None
    engine: str | None = None


class _Memory(NamedTuple):
    name: str
    output: Output
    origin: Origin


def _unfed(side: Side, problem: str, other: Side) -> LaunchError:
    notes = [f"parameters of {s.label}: {describe_parameters(s.function)}" for s in (other, side)]
    notes.append("pair them with --map B_NAME=A_NAME or --map B_NAME=NUMBER, or with mapping=")
    return LaunchError(f"cannot run {side.label}: {problem}", side.function.location, notes)


def _converted(bits: int, source: t.Scalar, target: t.Scalar, name: str) -> int:
    if source is target:
        return bits
    number = floats.decode(bits, source) if source.is_float else t.to_signed(bits, source.bits)
    return scalar_bits(bits if source is t.I1 else number, target, name)


def _derived(side: Side, other: Side, given: Arguments) -> Arguments:
    """The arguments of `side`, from those of its partner."""
    known = dict(zip(other.parameters, given.values, strict=True))
    arrays = dict(zip(other.effects.pointer_parameters, given.buffers, strict=True))
    values, buffers = [], []
    for parameter in side.parameters:
        source, name = other.in_slot(side.slots[parameter]), f"%{parameter.name}"
        if parameter in side.fixed or not isinstance(parameter.type, t.TileType):
            values.append(side.fixed.get(parameter, 0))
        elif source is None:
            if parameter in side.uses.used:
                raise _unfed(side, f"no parameter of {other.label} is paired with {name}", other)
            values.append(0)
            if is_pointer(parameter):
                buffers.append(Buffer(name, 0, (0,), (1,), element_of(parameter).bytes, True))
        elif not _fits(source, parameter):
            problem = f"{name} is {parameter.type}, but its partner is {source.type}"
            raise _unfed(side, problem, other)
        elif is_pointer(parameter):
            values.append(known[source])
            buffers.append(
                arrays[source]._replace(is_resizable=False)
            )  # its sizes may not follow it
        else:
            values.append(
                _converted(known[source], element_of(source), element_of(parameter), name)
            )
    return Arguments(values, buffers, given.indirect)


def _fits(source: Value, target: Value) -> bool:
    if not isinstance(source.type, t.TileType) or is_pointer(source) != is_pointer(target):
        return False
    return not is_pointer(source) or element_of(source) is element_of(target)


def _element_of_list(side: Side, buffer: Buffer) -> t.Scalar:
    """The type of a listed array, by the pointers that the kernel makes; else plain bits."""
    casts = (
        op.result for op in side.function.body.walk() if op.name in ("int_to_ptr", "ptr_to_ptr")
    )
    fitting = {e for e in map(element_of, casts) if e.bytes == buffer.itemsize}
    return fitting.pop() if len(fitting) == 1 else t.SCALARS[f"i{8 * buffer.itemsize}"]


class _Outcome:
    def __init__(
        self, side: Side, run: Run, arguments: Arguments, timeout: float | None
    ) -> None:  # fmt: skip
        module = copy.copy(side.module)
        module.state = None  # fresh globals, and the caller's stay as they are
        kernel = Kernel(module, side.function.name, run.engine)
        own = copied(arguments, [parameter.type for parameter in side.parameters])
        watched: dict[Any, tuple[Buffer, t.Scalar, Origin]] = {}
        for parameter, buffer in zip(side.effects.pointer_parameters, own.buffers, strict=True):
            entry = buffer, element_of(parameter), parameter
            watched["parameter", side.slots[parameter]] = entry
            if math.prod(whole_span(buffer).shape) > math.prod(buffer.shape):
                watched["gaps", side.slots[parameter]] = whole_span(buffer), *entry[1:]
        for variable, buffer in zip(module.globals, global_buffers(module), strict=True):
            slot = side.globals[variable.name][0]
            watched["global", slot] = buffer, variable.value.element, variable.name
        for position, buffer in enumerate(own.indirect):
            watched["listed", position] = buffer, _element_of_list(side, buffer), None
        watched = {key: entry for key, entry in watched.items() if entry[0].writable}
        before = {key: bits_of(entry[0]).copy() for key, entry in watched.items()}

        self.side = side
        self.error: KernelError | None = None
        launch = kernel.make_launch(run.grid, *own)._replace(timeout=timeout)
        # Bounds stay checked, or a stored pointer could lead back to the caller's arrays.
        check = "all" if settings.check() == "all" else "bounds"
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                kernel.run(launch, check)
            except KernelError as error:
                self.error = error
        self.printed = Counter(printed.getvalue().splitlines())  # blocks print in any order
        self.memory = {
            key: _Memory(buffer.name, Output(element, before[key], bits_of(buffer).copy()), origin)
            for key, (buffer, element, origin) in watched.items()
        }

    def place(self, key: Any) -> Location:
        """Where this kernel first writes some memory."""
        op = self.side.effects.written.get(self.memory[key].origin) if key in self.memory else None
        return op.location if op else self.side.function.location


def _failures(a: _Outcome, b: _Outcome) -> Iterator[Finding]:
    for outcome in (a, b):
        if outcome.error:
            ours, theirs = (
                (o.error.location if o.error else None) or o.side.function.location for o in (a, b)
            )
            message = f"{outcome.side.label} failed: {outcome.error.message}"
            yield Finding(RESULTS, message, ours, theirs, tuple(outcome.error.notes))


def _compare_memory(a: _Outcome, b: _Outcome, tolerance: Tolerance, report: Comparison) -> None:
    results: dict[Any, ArrayResult] = {}
    for key, memory in (b.memory | a.memory).items():
        ours, theirs = a.memory.get(key), b.memory.get(key)
        if not any(side and side.output.changed for side in (ours, theirs)):
            continue
        if ours and theirs and _count(ours.output) == _count(theirs.output):
            result = compare_outputs(memory.name, ours.output, theirs.output, tolerance)
            if key[0] == "gaps":  # worth a word only if the array's own elements agree
                own = results.get(("parameter", key[1]))
                if not result.first or (own and own.first):
                    continue
            results[key] = result
            if not result.first:
                continue
            message = f"{memory.name} differs {result.first}"
        elif key[0] == "gaps":
            continue
        elif ours and theirs:
            sizes = _count(ours.output), _count(theirs.output)
            message = f"{memory.name} has {sizes[0]} elements in A, {sizes[1]} in B"
        else:
            message = f"{'A' if ours else 'B'} changes {memory.name}, which the other does not have"
        report.differences.append(Finding(RESULTS, message, a.place(key), b.place(key)))
    report.arrays = list(results.values())


def _count(output: Output) -> int:
    return int(np.size(output.after)) * (2 if output.element.bits == 4 else 1)


def run_both(
    pair: Pair, runs: tuple[Run, Run], tolerance: Tolerance, timeout: float | None,
    report: Comparison,
) -> None:  # fmt: skip
    """Adds the results to `report`. At least one run must have its arguments."""
    ours, theirs = (run.arguments for run in runs)
    if ours is None:
        assert theirs is not None
        ours = _derived(pair.a, pair.b, theirs)
    if theirs is None:
        theirs = _derived(pair.b, pair.a, ours)
    a, b = _Outcome(pair.a, runs[0], ours, timeout), _Outcome(pair.b, runs[1], theirs, timeout)
    report.arrays = []
    if a.error or b.error:
        report.differences += _failures(a, b)
        return
    _compare_memory(a, b, tolerance, report)
    for one, other in ((a, b), (b, a)):
        if extra := one.printed - other.printed:
            message = f"{one.side.label} prints {next(iter(extra))[:200]!r} more often"
            places = a.side.function.location, b.side.function.location
            report.differences.append(Finding(RESULTS, message, *places))
