"""`tilejit verify`."""

from __future__ import annotations

import click

from tilejit.cli.options import entry_option, read_module, report
from tilejit.errors import TileJitError


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@entry_option
@click.pass_context
def command(ctx: click.Context, files: tuple[str, ...], entry: str | None) -> None:
    """Check that files are valid Tile IR, or compile to it, without running them."""
    status = 0
    for file in files:
        try:
            click.echo(f"{read_module(file, entry).file}: ok")
        except TileJitError as error:
            status = report(error)
    ctx.exit(status)
