"""Time tilejit beside NumPy, torch, torch.compile and Numba."""

import os
import re
import sys
from pathlib import Path

import click

from tilejit import settings

# In place of this script's own folder, whose module names are not meant to be top-level.
sys.path[0] = str(Path(__file__).resolve().parents[1])


@click.command(help=__doc__)
@click.option(
    "-k", "pattern", default="", help="Only the names that match this regular expression."
)
@click.option("--threads", type=click.IntRange(min=1), help="For every side.  [default: all]")
@click.option(
    "--passes",
    type=click.IntRange(min=1),
    default=3,
    show_default=True,
    help="Over the workloads. A noisy machine needs more.",
)
@click.option("--quick", is_flag=True, help="Eager peers only, few repeats, no one-thread run.")
@click.option("--publish", is_flag=True, help="Write the docs' table and the README's chart.")
def main(pattern: str, threads: int | None, passes: int, quick: bool, publish: bool) -> None:
    if publish and (pattern or quick):
        raise click.UsageError("--publish needs the whole run: leave out -k and --quick")
    try:
        names = re.compile(pattern, re.IGNORECASE)
    except re.error as error:
        raise click.BadParameter(str(error), param_hint="-k") from None
    # OpenBLAS reads this as NumPy loads; an inherited value can hold it to a slow kernel.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    # Or its idle workers spin for 0.1 s, which slows the peers that use both torch and NumPy.
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "22"
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # no workers starting up during a timing
    # Or each fresh process would compile tilejit's sources, but not its installed peers'.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    from benchmarks import suite

    sys.exit(suite.run(names, threads or settings.num_threads(), passes, quick, publish))


if __name__ == "__main__":
    main()
