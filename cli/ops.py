"""`tilejit ops`."""

from __future__ import annotations

import click


@click.command()
@click.argument("definitions", metavar="[OPS.td]", required=False)
@click.pass_context
def command(ctx: click.Context, definitions: str | None) -> None:
    """List the ops, each with its version, its test cases and the types they use.

    Given the specification's Ops.td, compare with it instead, and exit with 1 if it has an op
    that tilejit lacks.
    """
    from tilejit.harness import coverage

    if definitions is None:
        click.echo(coverage.listing())
        return
    text, complete = coverage.compare_with(definitions)
    click.echo(text)
    ctx.exit(0 if complete else 1)
