"""One comparison from start to end, for the command and for `tilejit.diff`."""

from __future__ import annotations

import math
import numbers
from typing import NamedTuple

from tilejit.compare.execute import Run, run_both
from tilejit.compare.flow.structure import compare_entries, compare_modules
from tilejit.compare.numeric import Tolerance
from tilejit.compare.pairing import Pair, ParameterMap
from tilejit.compare.report import Comparison
from tilejit.errors import launch_error
from tilejit.ir.module import Module
from tilejit.ir.nodes import Function
from tilejit.ir.reader import find_entry, parse


class Subject(NamedTuple):
    """One side. With no entry on either, and nothing to run, whole modules are compared."""

    module: Module
    entry: str | None = None
    run: Run | None = None

    def function(self, other: Subject) -> Function:
        """The entry that it names, or its only one, or the namesake of the other's."""
        name = self.entry
        if name is None and len(self.module.entries) > 1:
            alone = len(other.module.entries) == 1
            name = other.entry or (other.module.entries[0].name if alone else None)
        return find_entry(self.module, name)


def _with_lines(subject: Subject) -> Subject:
    """Bytecode without debug info has no lines to show, so show those of its text."""
    module = subject.module
    ops = (op for function in module.functions for op in function.body.walk())
    if not isinstance(module.source, bytes) or any(op.location.line for op in ops):
        return subject
    return subject._replace(module=parse(str(module), f"{module.file} (as text)"))


def compare(
    a: Subject, b: Subject, mapping: ParameterMap | None, overlap: bool, tolerance: Tolerance,
    timeout: float | None = None,
) -> Comparison:  # fmt: skip
    for name, value in tolerance._asdict().items():
        if value is not None and not (
            isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
        ):
            raise launch_error(ValueError, f"{name} is {value!r}, expected a number from 0 up")
    a, b = _with_lines(a), _with_lines(b)
    if a.entry is None and b.entry is None and not a.run:
        return compare_modules(a.module, b.module, mapping, overlap)
    pair = Pair((a.module, a.function(b)), (b.module, b.function(a)), mapping)
    report = compare_entries(pair, overlap)
    if a.run and b.run:
        run_both(pair, (a.run, b.run), tolerance, timeout, report)
    return report
