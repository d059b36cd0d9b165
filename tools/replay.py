"""Shows whether a change leaves the generated LLVM IR as it was. Needs the `bench` extra.

    python tools/replay.py record /tmp/replay     # before the change
    python tools/replay.py check /tmp/replay      # after it

`record` keeps the launches of the benchmark, for each family of CPUs, and those of some generated
kernels. Both commands lower them without running them. Names and comments do not count.
"""

import difflib
import itertools
import multiprocessing
import pickle
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import click

import tilejit
from tilejit.launch import Buffer, Launch
from tilejit.lowering.passes.pipeline import plan_launch
from tilejit.runtime.jit.compile import listing
from tilejit.runtime.jit.llvm import find_machine
from tilejit.runtime.kernel import Kernel

sys.path.append(str(Path(__file__).parents[1]))

CPUS = ("znver3", "znver4", "znver5", "haswell", "cascadelake", "icelake-server", "sapphirerapids")
_GENERATED = 400
_NAME = re.compile(r"(?<=[%@])[\w.]+|^[\w.]+(?=:$)", re.MULTILINE)


class Case(NamedTuple):
    name: str
    cpu: str
    threads: int
    source: str | bytes
    entry: str
    launch: tuple[Any, ...]  # grid, values and buffers, as plain tuples


def _plain(kernel: Kernel, launch: Launch) -> tuple[Any, ...]:
    buffers = [tuple(buffer._replace(owner=None)) for buffer in launch.buffers]
    return kernel.module.source, kernel.function.name, (launch.grid, launch.values, buffers)


def _benchmark_cases() -> Iterator[Case]:
    import tilejit.cpu  # noqa: F401
    from benchmarks.workloads import WORKLOADS

    seen: dict[Any, tuple[Any, ...]] = {}

    def keep(kernel: Kernel, launch: Launch, *_: Any) -> None:
        seen.setdefault(kernel.module.source, _plain(kernel, launch))

    for workload in WORKLOADS:
        seen.clear()
        with mock.patch.multiple(Kernel, interprets=lambda *_: True, run=keep):
            workload.build().ours()
        for (number, launch), cpu in itertools.product(enumerate(seen.values()), CPUS):
            yield Case(f"{workload.name} {number} {cpu}", cpu, 2, *launch)


def _generated_cases(folder: Path) -> Iterator[Case]:
    from tests.support.generated.check import arguments_of, load_kernel
    from tests.support.generated.generator import generate
    from tilejit.cutile.launcher import prepare

    for seed in range(_GENERATED):
        program, cpu = generate(seed), (*CPUS, "x86-64")[seed % (len(CPUS) + 1)]
        source = load_kernel(program, folder / f"seed{seed}.py")
        kernel, launch, _ = prepare(program.grids[0], source, arguments_of(program, True)[0])
        yield Case(f"seed {seed} {cpu}", cpu, (1, 2, 8)[seed % 3], *_plain(kernel, launch))


def _lowered(case: Case) -> str:
    variants = tilejit.compile(tilejit.parse(case.source), case.entry).variants
    grid, values, buffers = case.launch
    facts = variants.facts(Launch(grid, values, [Buffer(*each) for each in buffers]))
    plan = plan_launch(facts._replace(machine=find_machine(case.cpu), threads=case.threads))
    return listing(variants.kernel, plan.specialization, "llvm")


def _normalised(case: Case) -> str:
    """Each function numbers its own names, so that a difference stays local."""
    text = re.sub(r"^ *;.*\n", "", _lowered(case), flags=re.MULTILINE)
    functions: dict[str, str] = {}

    def renamed(part: str) -> str:
        names: dict[str, str] = {}

        def new(found: re.Match[str]) -> str:
            if part[found.start() - 1] != "@":
                return names.setdefault(found[0], f"v{len(names)}")
            is_ours = found[0][-1].isdigit() and not found[0].startswith("llvm.")
            return functions.setdefault(found[0], f"f{len(functions)}") if is_ours else found[0]

        return _NAME.sub(new, part)

    return "".join(map(renamed, re.split(r"(?=\ndefine )", text)))


def _file(folder: Path, case: Case, suffix: str) -> Path:
    return folder / (re.sub(r"\W+", "-", case.name) + suffix)


@click.command(help=__doc__)
@click.argument("action", type=click.Choice(["record", "check"]))
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("-k", "pattern", default="", help="Only the names that match this expression.")
def main(action: str, folder: Path, pattern: str) -> None:
    if not (corpus := folder / "launches.pickle").exists():
        folder.mkdir(parents=True, exist_ok=True)
        corpus.write_bytes(
            pickle.dumps([*map(tuple, (*_benchmark_cases(), *_generated_cases(folder)))])
        )
    cases = [
        Case(*each) for each in pickle.loads(corpus.read_bytes()) if re.search(pattern, each[0])
    ]
    changed = 0
    with multiprocessing.Pool() as pool:
        for case, text in zip(cases, pool.imap(_normalised, cases, 4), strict=True):
            if action == "record":
                _file(folder, case, ".ll").write_text(text)
            elif (old := _file(folder, case, ".ll").read_text()) != text:
                changed += 1
                _file(folder, case, ".new.ll").write_text(text)
                shapes = (re.sub(r"\bv\d+", "v", each).splitlines() for each in (old, text))
                lines = itertools.islice(difflib.unified_diff(*shapes, n=0, lineterm=""), 3, 6)
                click.echo(
                    "\n    ".join([f"{case.name}:", *lines] if changed <= 5 else [case.name])
                )
    click.echo(f"{len(cases)} launches" + f", of which {changed} changed" * (action == "check"))
    sys.exit(changed > 0)


if __name__ == "__main__":
    main()
