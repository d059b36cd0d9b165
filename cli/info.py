"""`tilejit info`."""

from __future__ import annotations

import click


@click.command()
def command() -> None:
    """Show the versions, the CPU and the settings in use."""
    from tilejit.harness.environment import describe

    for name, value in describe().items():
        click.echo(f"{name:<10} {value}")
