"""`tilejit install`."""

from __future__ import annotations

import click


@click.command()
@click.argument("what", type=click.Choice(["cutile"]))
def command(what: str) -> None:
    """Install cuTile Python into this environment, on a Mac too, where it has no wheel."""
    from tilejit.cutile.installation import install

    install()
