"""Shows remarks: on standard error under TILEJIT_REMARKS, and to tests and benchmarks."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Hashable, Iterator

from tilejit import settings
from tilejit.errors import Location
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.passes.pipeline import Plan
from tilejit.lowering.remarks import Remark

_collectors: list[list[Remark]] = []


@contextlib.contextmanager
def collect_remarks() -> Iterator[list[Remark]]:
    """Of the launches inside the `with`. A repeated launch is not specialised again."""
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()


class Reporter:
    def __init__(self, kernel: Analyzed) -> None:
        self._kernel = kernel
        self._printed: set[Hashable] = set()

    def report(self, plan: Plan, remarks: list[Remark]) -> None:
        remarks = plan.remarks + remarks
        for collector in _collectors:
            collector += remarks
        if settings.remarks() and (key := (plan.specialization, *remarks)) not in self._printed:
            self._printed.add(key)
            print("\n".join(dict.fromkeys(self._lines(remarks))), file=sys.stderr)

    def _lines(self, remarks: list[Remark]) -> Iterator[str]:
        places: dict[int | None, Location] = {op.serial: op.location for op in self._kernel.ops}
        for name, applied, serial, text in remarks:
            place = places.get(serial)
            place = place if place and place.line else self._kernel.function.location
            verdict = "applied" if applied else "missed"
            yield f"{place._replace(column=0)}: remark: {name}: {verdict}: {text}"
