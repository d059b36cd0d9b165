"""`tilejit verify`."""

from __future__ import annotations

import click

from tilejit.cli.options import read_module, report
from tilejit.errors import TileJitError


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.pass_context
def command(ctx: click.Context, files: tuple[str, ...]) -> None:
    """Check that files are valid Tile IR, without running them."""
    status = 0
    for file in files:
        try:
            click.echo(f"{read_module(file).file}: ok")
        except TileJitError as error:
            status = report(error)
    ctx.exit(status)
