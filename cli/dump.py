"""`tilejit dump`."""

from __future__ import annotations

import click

from tilejit.cli.options import entry_option, read_module


@click.command()
@click.argument("file")
@click.option(
    "--stage",
    type=click.Choice(["llvm", "llvm-opt", "asm", "tile"]),
    default="llvm",
    show_default=True,
    help="LLVM IR as lowered or as optimised, assembly, or Tile IR text.",
)
@click.option("--cpu", metavar="NAME", help="Generate code for this CPU, such as x86-64-v3.")
@entry_option
@click.option("-o", "--output", metavar="OUT", default="-", help="Write to a file.")
def command(file: str, stage: str, cpu: str | None, entry: str | None, output: str) -> None:
    """Show the code that a kernel compiles to.

    FILE is Tile IR text or bytecode, a .cu or .rs file, or - for standard input.

    """
    from tilejit.harness.listings import listing
    from tilejit.system import files

    files.check_output(output, file)
    files.write_text(output, listing(read_module(file, entry), stage, cpu, entry))
