"""`tilejit compile`."""

from __future__ import annotations

import click

from tilejit.cli.options import entry_option, read_module


@click.command()
@click.argument("file")
@click.option("-o", "--output", metavar="OUT.o|OUT.so", required=True, help="The code to write.")
@click.option("--header", metavar="OUT.h", help="Also write a C header.")
@click.option("--cpu", metavar="NAME", help="For this CPU, such as x86-64-v3.  [default: this one]")
@click.option("--target", metavar="TRIPLE", help="For another system, such as aarch64-linux-gnu.")
@entry_option
def command(
    file: str,
    output: str,
    header: str | None,
    cpu: str | None,
    target: str | None,
    entry: str | None,
) -> None:
    """Compile kernels for C and Rust programs, which then need no Python.

    FILE is Tile IR text or bytecode, a .cu or .rs file, or - for standard input.
    Every entry is compiled unless
    --entry names one.
    """
    from tilejit.runtime.aot import export
    from tilejit.system import files

    for path in (output, *([header] if header else [])):
        files.check_output(path, file)
    export(read_module(file, entry), output, header, cpu, target, entry)
