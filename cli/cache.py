"""`tilejit cache`."""

from __future__ import annotations

import click


@click.command()
@click.argument("action", type=click.Choice(["clear", "id"]), required=False, metavar="[clear|id]")
def command(action: str | None) -> None:
    """Show the cache of compiled kernels, clear it, or print the id of the build that fills it."""
    from tilejit.harness.environment import clear_cache, describe_cache
    from tilejit.runtime.jit.cache import build_id

    click.echo(build_id() if action == "id" else clear_cache() if action else describe_cache())
