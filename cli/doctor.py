"""`tilejit doctor`."""

from __future__ import annotations

import click


@click.command()
def command() -> None:
    """Show what a bug report needs, and how to make each front end usable."""
    from tilejit.doctor import front_ends, installation

    for title, rows in ("installation", installation()), ("front ends", front_ends()):
        click.echo(f"{title}:")
        for name, value in rows:
            click.echo(f"  {name:<14} " + value.replace("\n", "\n" + " " * 17))
