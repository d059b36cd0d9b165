"""`tilejit exec`."""

from __future__ import annotations

import os

import click


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="Run a module, as `python -m` does.")
@click.option("--pdb", "debugs", is_flag=True, help="Run it in Python's debugger, kernels and all.")
@click.option("--profile", is_flag=True, help="At its end, print each kernel's launches and times.")
@click.argument("program", metavar="SCRIPT.py")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def command(
    is_module: bool, debugs: bool, profile: bool, program: str, args: tuple[str, ...]
) -> None:
    """Run a Python script written for a GPU, unmodified.

    cuTile kernels, torch's `cuda` device and CuPy all go to the CPU, in child processes too.
    ARGS are the script's, and so is the exit status.
    """
    from tilejit.gpu.hooks import exec_python

    if not is_module:
        click.Path(exists=True).convert(program, None, click.get_current_context())
    if profile:
        os.environ["TILEJIT_PROFILE"] = "1"
    if debugs:
        os.environ["TILEJIT_ENGINE"] = "interp"
        debugger = "import tilejit.debug.stepping.debugger as debugger; debugger.main()"
        exec_python(["-c", debugger, *["-m"] * is_module, program, *args])
    exec_python(["-m" if is_module else "--", program, *args])
