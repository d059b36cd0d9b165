"""The `tilejit` command, where errors become messages and exit statuses."""

from __future__ import annotations

import importlib
import io
import os
import sys
from typing import Any

import click

import tilejit
from tilejit.cli.options import WRONG_INPUT, report
from tilejit.errors import TileJitError
from tilejit.system.process import is_closed_pipe

COMMANDS = (
    "run",
    "dump",
    "verify",
    "exec",
    "diff",
    "translate",
    "trace",
    "compile",
    "ops",
    "info",
    "doctor",
    "install",
    "cache",
)
INTERRUPTED, PIPE_CLOSED = 130, 141  # what a shell reports for SIGINT and SIGPIPE


def _drop_unwritten_output() -> None:
    """Or Python would try to write it again at exit, and complain."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"tilejit.cli.{cmd_name}").command
        command.name = cmd_name
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and os.path.isfile(args[0]):
            verb = "exec" if args[0].endswith(".py") else "run"
            ctx.fail(f"No such command {args[0]!r}. To run that file: tilejit {verb} {args[0]}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            if sys.stdout:
                sys.stdout.flush()
        except TileJitError as error:
            ctx.exit(report(error))
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            ctx.exit(INTERRUPTED)
        except OSError as error:
            _drop_unwritten_output()
            if is_closed_pipe(error):
                ctx.exit(PIPE_CLOSED)
            place = f"{error.filename}: " if error.filename else ""
            click.echo(f"{place}error: {error.strerror or error}", err=True)
            ctx.exit(WRONG_INPUT)
        except MemoryError:
            ctx.exit(report(TileJitError("out of memory")))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(tilejit.__version__, message="tilejit %(version)s")
def commands() -> None:
    """Run NVIDIA cuTile GPU kernels on a CPU.

    Exit status: 0 done, 1 the kernel failed or the verdict is `different`, 2 the input or the
    usage is wrong.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")
    commands(prog_name="tilejit")
