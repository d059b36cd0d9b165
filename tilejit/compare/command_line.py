"""From the options of `tilejit diff`, as they were written, to a comparison's inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from tilejit.compare.copies import Arguments
from tilejit.compare.execute import Run
from tilejit.compare.subjects import Subject
from tilejit.errors import LaunchError
from tilejit.harness import specs
from tilejit.harness.defaults import read_defaults
from tilejit.harness.invocation import prepare
from tilejit.runtime.arguments import bind


def _name_or_number(text: str) -> str | int | float:
    if not text[0].isalpha():  # a parameter may be called `inf`
        with contextlib.suppress(ValueError):
            return int(text, 0)
        with contextlib.suppress(ValueError):
            return float(text)
    return text


def read_mapping(options: Sequence[str]) -> dict[str, str | int | float]:
    mapping = {}
    for item in (item for option in options for item in option.split(",")):
        name, _, source = (part.strip() for part in item.partition("="))
        name = name.removeprefix("%")
        if not name or not source:
            raise LaunchError(f"--map has {item[:40]!r}, expected B_NAME=A_NAME or B_NAME=NUMBER")
        if name in mapping:
            raise LaunchError(f"--map names '{name}' twice")
        mapping[name] = _name_or_number(source)
    return mapping


def mapping_by_name(a: Subject, b: Subject, args: Sequence[str]) -> dict[str, str | int | float]:
    """Where every --arg has a name, and both kernels have the same names, it goes to that name."""
    ours, theirs = ([p.name for p in x.function(y).body.args] for x, y in ((a, b), (b, a)))
    named = bool(args) and all("=" in arg for arg in args)
    reordered = ours != theirs and sorted(ours) == sorted(theirs)
    return {name: name for name in theirs} if named and reordered else {}


def ready_to_run(
    a: Subject, b: Subject, grid: str | None, grid_b: str | None, args: Sequence[str]
) -> tuple[Subject, Subject]:
    """A is launched as `tilejit run` would launch it, and B on the same arguments."""
    command = ["tilejit", "diff", a.module.file, b.module.file, "--run"]
    invocation = prepare(a.module, grid, a.entry, args, command=command)
    function = invocation.kernel.function
    run = Run(invocation.grid, Arguments(*bind(function, invocation.args)))
    a = Subject(a.module, function.name, run)
    # Other tile shapes need another grid, which B's own comment may give.
    comment = read_defaults(b.module, b.function(a).name).grid
    if grid_b is None and grid is None and not args and comment:
        grid_b = comment[0]
    return a, b._replace(run=Run(run.grid if grid_b is None else specs.read_grid(grid_b)))
