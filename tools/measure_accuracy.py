"""Print each math function's worst error in ulp, as the table in docs/accuracy.md."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.math_accuracy import FUNCTIONS, UNARY, arguments, compile_function, errors
from tests.support.vector_loop import TARGETS

BATCH = 1 << 14


def batches(name: str, dtype: type, rounds: int, stride: int) -> Iterator[list[np.ndarray]]:
    rng = np.random.default_rng(0)
    for _ in range(rounds):
        yield arguments(name, dtype, BATCH, rng)
    if dtype is np.float32 and name in UNARY:
        hardest = np.float32([0.5, 2]).view(np.uint32).tolist()
        for first, end, step in ((0, 1 << 32, stride), (*hardest, 1)):
            for start in range(first, end, BATCH * step):
                yield [np.arange(start, start + BATCH * step, step).astype(np.uint32).view(dtype)]


def worst_errors(name: str, dtype: type, rounds: int, stride: int) -> list[tuple[float, str]]:
    """For each instruction set, the error and the arguments that gave it."""
    functions = [compile_function(name, dtype, target) for target in TARGETS.values()]
    worst = [(0.0, "")] * len(functions)
    for arrays in batches(name, dtype, rounds, stride):
        for column, error in enumerate(errors(name, arrays, [f(*arrays) for f in functions])):
            at = error.argmax()
            worst[column] = max(worst[column], (error[at], ", ".join(str(a[at]) for a in arrays)))
    return worst


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(FUNCTIONS))
@click.option("--rounds", default=20, help="Batches of about 100,000 random arguments.")
@click.option("--stride", default=509, help="Also try every Nth f32 value; 1 tries them all.")
@click.option("--where", is_flag=True, help="Show the worst arguments.")
def main(names: tuple[str, ...], rounds: int, stride: int, where: bool) -> None:
    columns = [f"{element} {cpu}" for element in ("f32", "f64") for cpu in TARGETS]
    click.echo(f"| Function | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name in names or FUNCTIONS:
        cells = [
            f"{np.ceil(error * 100) / 100:.2f}" + f" at {place}" * where
            for dtype in (np.float32, np.float64)
            for error, place in worst_errors(name, dtype, rounds, stride)
        ]
        click.echo(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
