"""Under `pytest --tilejit`, tries the deep checks on the first launches of each kernel."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from typing import Any

import pytest

from tilejit import settings
from tilejit.errors import counted, diagnostic
from tilejit.gpu import graphs

_LAUNCHES = 3  # of one kernel, each of another class of sizes
_SECONDS_FOR_ONE = 0.5
_SECONDS_AT_FIRST, _SHARE = 10, 0.2  # in all: so many, and this share of the run so far
_MOST_BYTES = 1 << 26


def _program_threads() -> set[threading.Thread]:
    """Daemons are those of libraries, as a rule: autograd's, or a progress bar's."""
    return {each for each in threading.enumerate() if not each.daemon}


class Survey:
    """A plugin of pytest."""

    def __init__(self) -> None:
        self.findings: dict[str, str] = {}
        self.skipped, self._threads = 0, _program_threads()
        self._counts = weakref.WeakKeyDictionary[Any, int]()
        self._start, self._spent = time.monotonic(), 0.0

    def __call__(self, kernel: Any, launch: Any) -> None:
        from tilejit.runtime.checking import MODES, identity

        start, count = time.monotonic(), self._counts.get(kernel, 0)
        if count >= _LAUNCHES or graphs.capturing or os.environ.get("TILEJIT_CHECK"):
            return
        if not self._threads.issuperset(_program_threads()):  # undoing a launch would undo theirs
            return
        self._counts[kernel] = count + 1
        size = sum(high - low for low, high in (each.span for each in launch.buffers))
        if self._spent > _SECONDS_AT_FIRST + _SHARE * (start - self._start) or size > _MOST_BYTES:
            self.skipped += 1
            return
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
        with contextlib.suppress(Exception):  # no test may fail for a check that it did not ask for
            for each in kernel.checker.findings(
                launch._replace(timeout=_SECONDS_FOR_ONE), MODES["all"]
            ):
                notes = [*each.notes, *[f"first seen in {test}"] * bool(test)]
                text = diagnostic(each.message, each.location, notes, "warning")
                self.findings.setdefault(repr(identity(each)), text)
        self._spent += time.monotonic() - start

    def pytest_sessionstart(self) -> None:
        settings.survey = self

    def pytest_runtest_call(self) -> None:
        self._threads = _program_threads()

    def pytest_sessionfinish(self, session: Any) -> None:
        settings.survey = None
        getattr(session.config, "workeroutput", {})["tilejit"] = self.findings, self.skipped

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """From a worker of pytest-xdist."""
        findings, skipped = getattr(node, "workeroutput", {}).get("tilejit", ({}, 0))
        self.findings, self.skipped = findings | self.findings, self.skipped + skipped

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.findings:
            terminalreporter.section(
                f"tilejit: {counted(len(self.findings), 'finding')}", yellow=True
            )
            terminalreporter.line("\n\n".join(self.findings.values()))
            terminalreporter.line("\nTILEJIT_CHECK=all makes these errors, in every launch.")
        if self.skipped:
            terminalreporter.line(
                f"tilejit: first launches too large or too many to check: {self.skipped}"
            )
