"""`tilejit run`."""

from __future__ import annotations

import contextlib
import sys

import click

from tilejit.cli.options import launch_options, read_module, timeout_option


@click.command()
@click.argument("file")
@launch_options
@click.option("--save", "saves", metavar="NAME=OUT.npy", multiple=True, help="Save an array.")
@click.option("--json", "as_json", is_flag=True, help="Print the arrays in full, as JSON.")
@click.option("--engine", type=click.Choice(["jit", "interp"]), help="[default: jit]")
@click.option("--threads", metavar="N", type=int, help="[default: every CPU allowed]")
@click.option(
    "--check", type=click.Choice(["off", "bounds", "all", "nan", "warn"]), help="[default: bounds]"
)
@timeout_option
@click.option("--emit-llvm", metavar="OUT.ll", help="Also write the kernel's LLVM IR.")
@click.option("--time", "timed", is_flag=True, help="Say how long each step took.")
def command(
    file: str,
    grid: str | None,
    entry: str | None,
    args: tuple[str, ...],
    saves: tuple[str, ...],
    as_json: bool,
    engine: str | None,
    threads: int | None,
    check: str | None,
    timeout: float | None,
    emit_llvm: str | None,
    timed: bool,
) -> None:
    """Run a kernel and print the arrays that it wrote.

    FILE is Tile IR text or bytecode, a .cu or .rs file, or - for standard input.
    A comment in it such as
    `// tilejit: --grid 4 --arg x=arange:128` gives defaults for --grid, --entry and --arg.
    """
    from tilejit import settings
    from tilejit.harness import progress, results
    from tilejit.harness.invocation import prepare
    from tilejit.system import files

    settings.set_num_threads(threads)
    clock = progress.Stopwatch()
    with clock.step("read"):
        invocation = prepare(read_module(file, entry), grid, entry, args, engine)
    targets = results.save_targets(invocation, saves, file)
    if emit_llvm is not None:
        files.check_output(emit_llvm, file)
        files.write_text(emit_llvm, invocation.kernel.llvm_ir())
    # Under --json nothing else may reach standard output, so the kernel prints to standard error.
    with (
        contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout),
        progress.meter(sys.stderr) as show_progress,
    ):
        launch = invocation.bind(timeout, show_progress)
        with clock.step("compile"):
            invocation.compile(launch, check)
        with clock.step("run"):
            invocation.kernel.run(launch, check)
    results.save(invocation, targets)
    click.echo(results.as_json(invocation) if as_json else results.as_text(invocation), nl=False)
    if timed:
        click.echo(str(clock), err=True)
