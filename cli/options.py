"""What several commands share: options, reading their file, and reporting an error."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tilejit.errors import KernelError, TileJitError, diagnostic

if TYPE_CHECKING:
    from tilejit.ir.module import Module

F = TypeVar("F", bound=Callable[..., Any])

entry_option = click.option(
    "--entry",
    metavar="NAME",
    help="The entry, if FILE has several. A template's has its arguments: 'add<float, 64>'.",
)
_grid_option = click.option(
    "--grid", metavar="X[,Y[,Z]]", help="Blocks along each axis.  [default: 1,1,1]"
)
_arg_option = click.option(
    "--arg",
    "args",
    metavar="[NAME=]VALUE",
    multiple=True,
    help="A number, a list (1,2,3), a .npy file, or zeros:, ones:, arange: or rand: with a shape "
    "(128, 64x32). Unnamed values fill the other parameters in order.",
)


def launch_options(function: F) -> F:
    """--grid, --entry and --arg, as `grid`, `entry` and `args` for `invocation.prepare`."""
    return _grid_option(entry_option(_arg_option(function)))


def _positive(ctx: click.Context, param: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise click.BadParameter(f"{value:g} is not a positive number of seconds")
    return value


timeout_option = click.option(
    "--timeout", metavar="SECONDS", type=float, callback=_positive, help="Stop the kernel after it."
)

FAILED, WRONG_INPUT = 1, 2


def read_module(file: str, entry: str | None = None) -> Module:
    """The verified module in FILE, which is standard input if it is `-`."""
    from tilejit.ir.reader import parse, read_stream
    from tilejit.sources import load

    if file != "-":
        return load(file, entry)
    if sys.stdin is None:
        raise click.UsageError("FILE is '-', but standard input is closed")
    return parse(read_stream(sys.stdin.buffer, "<stdin>"), "<stdin>")


def report(error: TileJitError) -> int:
    """Print the error, and return the exit status that goes with it."""
    click.echo(diagnostic(error.message, error.location, error.notes), err=True)
    return FAILED if isinstance(error, KernelError) else WRONG_INPUT
