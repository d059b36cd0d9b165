"""`tilejit exec`."""

from __future__ import annotations

import click


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("script", type=click.Path(exists=True), metavar="SCRIPT.py")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def command(script: str, args: tuple[str, ...]) -> None:
    """Run a Python script written for a GPU, unmodified.

    cuTile kernels, torch's `cuda` device and CuPy all go to the CPU, in child processes too.
    ARGS are the script's, and so is the exit status.
    """
    from tilejit.gpu.hooks import exec_script

    exec_script(script, args)
