"""`tilejit diff`."""

from __future__ import annotations

import json

import click

from tilejit.cli.options import launch_options, read_module, timeout_option


@click.command()
@click.argument("a")
@click.argument("b")
@click.option(
    "--map",
    "maps",
    metavar="B_NAME=A_NAME",
    multiple=True,
    help="Pair a parameter of B with one of A, or with a number.  [default: by position]",
)
@click.option("--no-overlap", is_flag=True, help="Assume that no two array arguments overlap.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--run", is_flag=True, help="Also run both; the verdict then follows the results.")
@launch_options
@click.option("--entry-b", metavar="NAME", help="B's entry, if it has another name.")
@click.option("--grid-b", metavar="X[,Y[,Z]]", help="B's grid, if it is not A's.")
@click.option("--rtol", type=float, help="Relative tolerance for floats.  [default: by type]")
@click.option("--atol", type=float, help="Absolute tolerance.  [default: rtol * a typical result]")
@timeout_option
def command(
    a: str,
    b: str,
    maps: tuple[str, ...],
    no_overlap: bool,
    as_json: bool,
    run: bool,
    grid: str | None,
    entry: str | None,
    args: tuple[str, ...],
    entry_b: str | None,
    grid_b: str | None,
    rtol: float | None,
    atol: float | None,
    timeout: float | None,
) -> None:
    """Compare a port, B, with its reference, A.

    Each is Tile IR text or bytecode, a .cu or .rs file, or - for standard input. The verdict is
    `equivalent` (exit status 0) or `different` (1).
    --grid, --entry and --arg speak of A.
    """
    from tilejit.compare import command_line
    from tilejit.compare.numeric import Tolerance
    from tilejit.compare.subjects import Subject, compare
    from tilejit.porting import align

    if a == b == "-":
        raise click.UsageError("only one of A and B can be standard input")
    if not run and (args or any(o is not None for o in (grid, grid_b, rtol, atol, timeout))):
        raise click.UsageError("--grid, --grid-b, --arg, --rtol, --atol and --timeout need --run")
    mapping = command_line.read_mapping(maps)
    ours, theirs = Subject(read_module(a, entry), entry), Subject(read_module(b, entry_b), entry_b)
    if not mapping:
        align(ours, theirs)
    if run:
        ours, theirs = command_line.ready_to_run(ours, theirs, grid, grid_b, args)
        mapping = mapping or command_line.mapping_by_name(ours, theirs, args)
    report = compare(ours, theirs, mapping, not no_overlap, Tolerance(rtol, atol), timeout)
    click.echo(json.dumps(report.to_json(), indent=2) if as_json else str(report))
    click.get_current_context().exit(int(report.verdict != "equivalent"))
