"""`tilejit exec`."""

from __future__ import annotations

import os
import shutil

import click

_NATIVE = b"\x7fELF", b"MZ\x90", b"\xcf\xfa\xed\xfe"  # how a program starts on each system


def _is_command(program: str) -> bool:
    """A file here is a script, unless it is a program in some other language."""
    if program.endswith(".py"):
        return False
    if not os.path.exists(program):
        return program == "cargo" or bool(shutil.which(program))
    if not (os.path.isfile(program) and os.access(program, os.X_OK)):
        return False
    with open(program, "rb") as file:
        line = file.readline(256)
    return line.startswith(_NATIVE) or (line.startswith(b"#!") and b"python" not in line)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="Run a module, as `python -m` does.")
@click.option("--pdb", "debugs", is_flag=True, help="Run it in Python's debugger, kernels and all.")
@click.option("--profile", is_flag=True, help="At its end, print each kernel's launches and times.")
@click.argument("program", metavar="SCRIPT.py|COMMAND")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def command(
    is_module: bool, debugs: bool, profile: bool, program: str, args: tuple[str, ...]
) -> None:
    """Run a Python script, or a command such as `cargo run`, that was written for a GPU.

    cuTile kernels, torch's `cuda` device and CuPy all go to the CPU, in child processes too.
    ARGS are the program's, and so is the exit status.
    """
    from tilejit.gpu.hooks import exec_command, exec_python

    if profile:
        os.environ["TILEJIT_PROFILE"] = "1"
    if not is_module and _is_command(program):
        if debugs:
            raise click.UsageError(f"--pdb is for Python programs, and {program} is not one")
        exec_command(os.path.abspath(program) if os.path.isfile(program) else program, args)
    if not is_module:
        click.Path(exists=True).convert(program, None, click.get_current_context())
    if debugs:
        os.environ["TILEJIT_ENGINE"] = "interp"
        debugger = "import tilejit.debug.stepping.debugger as debugger; debugger.main()"
        exec_python(["-c", debugger, *["-m"] * is_module, program, *args])
    exec_python(["-m" if is_module else "--", program, *args])
