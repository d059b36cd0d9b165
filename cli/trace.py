"""`tilejit trace`."""

from __future__ import annotations

import contextlib
import sys

import click

from tilejit.cli.options import launch_options, read_module, timeout_option


@click.command()
@click.argument("file")
@launch_options
@click.option("-o", "--output", metavar="OUT.html", required=True, help="The page to write.")
@click.option("--check", type=click.Choice(["bounds", "all", "nan"]), help="[default: bounds]")
@timeout_option
def command(
    file: str,
    grid: str | None,
    entry: str | None,
    args: tuple[str, ...],
    output: str,
    check: str | None,
    timeout: float | None,
) -> None:
    """Draw which elements each block reads and writes.

    The kernel runs on the interpreter. The page needs no other file, and is written even if the
    kernel fails, with the fault marked.
    """
    from tilejit.debug.trace import trace
    from tilejit.harness import progress
    from tilejit.harness.invocation import prepare
    from tilejit.system import files

    files.check_output(output, file)
    start = ("tilejit", "trace", file, "-o", output)
    invocation = prepare(read_module(file, entry), grid, entry, args, command=start)
    with progress.meter(sys.stderr) as show_progress:
        launch = invocation.bind(timeout, show_progress)
        prints_to = sys.stderr if output == "-" else sys.stdout
        with trace(output), contextlib.redirect_stdout(prints_to):
            invocation.kernel.run(launch, check)
