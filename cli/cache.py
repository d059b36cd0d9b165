"""`tilejit cache`."""

from __future__ import annotations

import click


@click.command()
@click.argument("action", type=click.Choice(["clear"]), required=False, metavar="[clear]")
def command(action: str | None) -> None:
    """Show the cache of compiled kernels, or clear it."""
    from tilejit.runtime.environment import clear_cache, describe_cache

    click.echo(clear_cache() if action else describe_cache())
