"""Check a range of generated kernels, count the optimisations that they use, and shrink failures.

python -m tests.support.generated.sweep 0:7500 --at-least 100
"""

import faulthandler
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections import Counter
from multiprocessing.connection import wait

import click

from tests.support.generated.check import Verdict, check, shrink
from tests.support.generated.generator import generate
from tilejit import settings
from tilejit.lowering.passes.pipeline import OPTIMIZATIONS

_SECONDS = 120  # for one kernel
_KERNELS_IN_A_PROCESS = 25


def _serve(programs, pipe, disabling):
    for program in programs:
        faulthandler.dump_traceback_later(_SECONDS, exit=True)
        try:
            pipe.send(check(program, disabling))
        except Exception as error:
            pipe.send(Verdict(type(error).__name__, traceback.format_exc()))


def verdicts(programs, jobs, disabling):
    """Each program with its verdict. They run in other processes, which may crash or hang."""
    pending, running, fork = list(programs), {}, multiprocessing.get_context("fork")
    while pending or running:
        while pending and len(running) < jobs:
            count = min(_KERNELS_IN_A_PROCESS, len(pending) // jobs + 1)
            (receiver, sender), batch, pending = fork.Pipe(False), pending[:count], pending[count:]
            fork.Process(target=_serve, args=(batch[:], sender, disabling), daemon=True).start()
            sender.close()
            running[receiver] = batch
        for receiver in wait(list(running)):
            batch = running[receiver]
            try:
                verdict = receiver.recv()
            except EOFError:
                verdict, pending, batch[1:] = Verdict("a crash or a hang"), pending + batch[1:], []
            program = batch.pop(0)
            if not batch:
                del running[receiver]
            yield program, verdict


def _alone(program):
    return next(verdicts([program], 1, True))[1]


@click.command(help=__doc__)
@click.argument("seeds", metavar="SEED[:END]...", nargs=-1, required=True)
@click.option("--at-least", default=0, help="Fail if an optimisation is used by fewer kernels.")
@click.option("--jobs", type=click.IntRange(1), default=settings.num_threads)
@click.option("--shrink", "to_shrink", default=3, help="How many failures to shrink.")
@click.option("--disabling", is_flag=True, help="Also turn off each optimisation in turn.")
def main(seeds, at_least, jobs, to_shrink, disabling):
    ends = [[int(word) for word in each.split(":")] for each in seeds]
    numbers = [n for each in ends for n in (range(*each) if len(each) == 2 else each)]
    counts, failures = Counter(dict.fromkeys(OPTIMIZATIONS, 0)), []
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TILEJIT_CACHE_DIR=cache, TILEJIT_VERIFY="1", TILEJIT_SPECIALIZE="always")
        for done, (program, verdict) in enumerate(
            verdicts(map(generate, numbers), jobs, disabling), 1
        ):
            counts.update(verdict.optimizations)
            if verdict.problem:
                failures.append((program, verdict))
                click.echo(f"seed {program.seed}: {verdict.problem}: {verdict.detail}")
            if done % 250 == 0:
                click.echo(f"{done} kernels so far, of which {len(failures)} failed")
        for program, verdict in failures[:to_shrink]:
            small = shrink(program, lambda each, kind=verdict.problem: _alone(each).problem == kind)
            click.echo(f"\n# {verdict.problem}: {_alone(small).detail}\n{small}")
    click.echo("".join(f"{count:6} {name}\n" for name, count in counts.most_common()))
    click.echo(f"{len(numbers) - len(failures)} of {len(numbers)} kernels agree")
    if rare := [name for name, count in counts.items() if count < at_least]:
        click.echo(f"used by fewer than {at_least}: {', '.join(rare)}")
    sys.exit(bool(failures or rare))


if __name__ == "__main__":
    main()
