"""TILEJIT_PROFILE=1: each kernel's launches and times, printed as the process ends."""

from __future__ import annotations

import atexit
import functools
import os
import re
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from tilejit import settings
from tilejit.ir.nodes import Function

_SIGNATURE = re.compile(r"_Kt\d+(_.*)?$")  # which cuTile adds to a kernel's name
# The optimisations whose loss is worth a look. Most of the rest are missed by most kernels.
_COSTLY = ("resize-blocks", "k-loop", "affine-pointers", "vector-gather", "defer-atomics")


@dataclass
class _Row:
    launches: int = 0
    seconds: float = 0
    compiling: float = 0
    missed: dict[tuple[str, int], str] = field(default_factory=dict)


@functools.cache
def _rows() -> dict[str, _Row]:
    atexit.register(lambda: print(_table(_rows()), file=sys.stderr))
    return {}


def _row(function: Function) -> _Row:
    """A kernel's specialisations share one."""
    file, name = os.path.basename(function.location.file), _SIGNATURE.sub("", function.name)
    return _rows().setdefault(f"{name} ({file}:{function.location.line})", _Row())


def timed(function: Function, run: Callable[..., None]) -> Callable[..., None]:
    if not settings.profiles():
        return run
    row = _row(function)

    def launch(*args: Any) -> None:
        start = time.perf_counter()
        run(*args)
        row.launches, row.seconds = row.launches + 1, row.seconds + time.perf_counter() - start

    return launch


def compiled(function: Function, start: float, remarks: Iterable[Any] = ()) -> None:
    """`start` is from `time.perf_counter`."""
    if settings.profiles():
        row, lines = _row(function), {op.serial: op.location.line for op in function.body.walk()}
        row.compiling += time.perf_counter() - start
        for name, applied, serial, text in remarks:
            if not applied and name in _COSTLY and serial in lines:
                row.missed.setdefault((name, lines[serial]), text)


def _table(rows: dict[str, _Row]) -> str:
    width = max(map(len, ["kernel", *rows]))
    lines = [f"{'kernel':{width}}  launches   total ms    mean ms  compile ms  missed"]
    notes = []
    for name, row in sorted(rows.items(), key=lambda pair: -pair[1].seconds):
        total, missed = 1e3 * row.seconds, ", ".join(dict.fromkeys(each for each, _ in row.missed))
        mean, compiling = total / max(row.launches, 1), 1e3 * row.compiling
        figures = f"{row.launches:8}{total:11.3f}{mean:11.3f}{compiling:12.1f}"
        lines.append(f"{name:{width}}  {figures}  {missed or '-'}")
        notes += [f"{name}: line {line}: {what}: {why}" for (what, line), why in row.missed.items()]
    return "\n".join([*lines, *[""] * bool(notes), *notes])
