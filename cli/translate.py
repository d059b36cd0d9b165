"""`tilejit translate`."""

from __future__ import annotations

import click

from tilejit.cli.options import FAILED, launch_options, read_module


@click.command()
@click.argument("file")
@click.option("--to", "language", type=click.Choice(["rust"]), default="rust", show_default=True)
@click.option("-o", "--output", metavar="OUT.rs", default="-", help="Write to a file.")
@click.option(
    "--check/--no-check",
    default=True,
    help="Build the Rust and compare it with FILE.  [default: check]",
)
@launch_options
def command(
    file: str,
    language: str,
    output: str,
    check: bool,
    grid: str | None,
    entry: str | None,
    args: tuple[str, ...],
) -> None:
    """Port kernels to cuTile Rust, and prove the port equivalent.

    FILE is Tile IR text or bytecode, a .cu file, or - for standard input. Every entry is ported
    unless --entry names one. With --grid or --arg, the check also runs both.
    """
    from tilejit.compare import command_line
    from tilejit.compare.numeric import Tolerance
    from tilejit.compare.subjects import Subject, compare
    from tilejit.porting import read_port, translate_entries
    from tilejit.system import files

    if not check and (grid or args):
        raise click.UsageError("--grid and --arg are for the check, which --no-check leaves out")
    files.check_output(output, file)
    ours = Subject(read_module(file, entry), entry)
    text = translate_entries(ours)
    files.write_text(output, text)
    if check:
        theirs = read_port(text, "<stdout>" if output == "-" else output, ours)
        if grid or args:
            ours, theirs = command_line.ready_to_run(ours, theirs, grid, grid, args)
        report = compare(ours, theirs, None, True, Tolerance(None, None))
        click.echo(str(report), err=True)
        click.get_current_context().exit(FAILED * (report.verdict != "equivalent"))
