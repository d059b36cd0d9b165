"""Compare the engines on a range of random programs, and write a small reproducer of each fault.

python -m tests.support.differential.sweep 0:20000 [--wild] [--lines 50] [--out FOLDER]
python -m tests.support.differential.sweep FILE.mlir...
"""

from __future__ import annotations

import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

import click

from tests.support.differential.launch import Program, Sandbox
from tests.support.differential.programs import generate

_NAME = re.compile(r"%(\w+)")


def _defined(line: str) -> set[str]:
    return set(_NAME.findall(line.partition(" = ")[0])) if line.lstrip()[0] == "%" else set()


def _statement_end(body: list[str], start: int) -> int:
    depth = 0
    for end in range(start, len(body)):
        depth += body[end].endswith("{") - body[end].lstrip().startswith("}")
        if depth <= 0:
            break
    return end + 1


def _without_dead_code(program: Program) -> Program:
    """Drops the ops that have neither a use nor an effect, and the arguments that only they had."""
    used, body = set(), []
    for line in reversed(program.body):
        defined = _defined(line)
        if not defined or defined & used or re.search(r"= (store|atomic|load|print)_|\{$", line):
            used |= set(_NAME.findall(line))
            body.insert(0, line)
    arguments = {name: a for name, a in program.launch["arguments"].items() if name in used}
    needed = {argument.get("memory") for argument in arguments.values()}
    memories = {name: m for name, m in program.launch["memories"].items() if name in needed}
    return Program(program.launch | {"arguments": arguments, "memories": memories}, body)


def _simpler(body: list[str], start: int) -> Iterator[list[str]]:
    """Bodies without the statement at `start`, or with a constant for its result."""
    line, rest = body[start], body[_statement_end(body, start) :]
    if not re.match(r"\s*(%|if )", line):
        return
    if not _defined(line) & set(_NAME.findall(" ".join(rest))):
        yield body[:start] + rest
    elif (found := re.findall(r"tile<(?:\d+x)+(\w+)>", line)) and "constant" not in line:
        type = re.findall(r"tile<(?:\d+x)+\w+>", line)[-1]
        one = "true" if found[-1] == "i1" else "1" if found[-1][0] == "i" else "1.0"
        name = line.partition(" = ")[0].partition(",")[0]
        yield [*body[:start], f"{name} = constant <{found[-1]}: {one}> : {type}", *rest]


def shrink(program: Program, still_fails: Callable[[Program], bool]) -> Program:
    for change in ({"threads": 1}, {"launches": 1}, {"cpu": ""}, {"grid": [1, 1, 1]}):
        if still_fails(candidate := program._replace(launch=program.launch | change)):
            program = candidate
    tried: set[str] = set()
    while untried := [n for n, line in enumerate(program.body) if line not in tried]:
        tried.add(program.body[untried[-1]])
        for body in _simpler(program.body, untried[-1]):
            if still_fails(candidate := _without_dead_code(program._replace(body=body))):
                program = candidate
    return program


def _programs(sources: tuple[str, ...], wild: bool, lines: float) -> Iterator[tuple[str, Program]]:
    for source in sources:
        if found := re.fullmatch(r"(\d+)(?::(\d+))?", source):
            for seed in range(int(found[1]), int(found[2] or int(found[1]) + 1)):
                yield f"{'wild' if wild else 'seed'}-{seed}", generate(Random(seed), wild, lines)
        else:
            yield Path(source).stem, Program.read(Path(source).read_text())


@click.command(help=__doc__)
@click.argument("sources", metavar="SEED[:END]|FILE...", nargs=-1, required=True)
@click.option("--wild", is_flag=True, help="Let indices, sizes and strides go out of bounds.")
@click.option(
    "--out", type=click.Path(path_type=Path), help="Save reproducers here, not print them."
)
@click.option("--lines", type=click.IntRange(20), help="Only programs of at most so many lines.")
@click.option("--shrink", "to_shrink", default=3, help="How many faults of each kind to shrink.")
def main(
    sources: tuple[str, ...], wild: bool, lines: int | None, out: Path | None, to_shrink: int
) -> None:
    sandbox, counts = Sandbox(), Counter()
    for name, program in _programs(sources, wild, lines or math.inf):
        verdict = sandbox.compare(program)
        counts[kind := verdict.kind] += 1
        if not verdict.agreed:
            if counts[kind] <= to_shrink and kind not in ("hang", "invalid program"):
                program = shrink(program, lambda p, kind=kind: sandbox.compare(p).kind == kind)
                verdict = sandbox.compare(program)
            click.echo(f"{name}: {kind}\n{verdict.detail}")
            if out:
                out.mkdir(parents=True, exist_ok=True)
                (out / f"{name}.mlir").write_text(str(program))
            else:
                click.echo(program)
        if counts.total() % 250 == 0:
            click.echo(f"so far: {dict(counts)}")
    sandbox.close()
    click.echo(f"{counts.total()} programs: {dict(counts)}")
    sys.exit(counts.total() != counts["same"] + counts["same error"])


if __name__ == "__main__":
    main()
