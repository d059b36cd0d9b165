"""Times each optimisation on the workloads that take it, against the same with it turned off.

    python -m benchmarks.ablation [-k WORKLOAD] [NAME...]

One that saves under a tenth everywhere does not repay its code.
"""

import re
from collections import defaultdict

import click

import tilejit.cpu  # noqa: F401
from benchmarks.ablation_cases import CASES
from benchmarks.timing import Effort, Side, environment, race
from benchmarks.workload import Case, Unavailable
from benchmarks.workloads import WORKLOADS
from tilejit.lowering.passes.pipeline import OPTIMIZATIONS
from tilejit.runtime.specialize.reporting import collect_remarks

EFFORT = Effort(rounds=4, turn=0.02, pause=0)


def slowdowns(case: Case, names: tuple[str, ...]) -> dict[str, float]:
    # Any change of a setting has the launch specialised again.
    with collect_remarks() as remarks, environment({"TILEJIT_REMARKS": "0"}):
        case.ours()
    sides = {"": Side(case.ours)}
    for name in {remark.name for remark in remarks if remark.applied}.intersection(names):
        sides[name] = Side(case.ours, {"TILEJIT_DISABLE": name})
        with environment(sides[name].settings):
            case.ours()
    times = race(sides, EFFORT)
    return {name: time / times[""] for name, time in times.items() if name}


@click.command(help=__doc__)
@click.option("-k", "pattern", default="", help="Only the workloads that match this expression.")
@click.argument("names", nargs=-1, type=click.Choice(OPTIMIZATIONS), metavar="[NAME]...")
def main(pattern: str, names: tuple[str, ...]) -> None:
    names, found = names or OPTIMIZATIONS, defaultdict(list)
    for workload in (each for each in (*WORKLOADS, *CASES) if re.search(pattern, each.name)):
        try:
            for name, ratio in slowdowns(workload.build(), names).items():
                found[name].append((ratio, workload.name))
        except Unavailable as reason:
            click.echo(f"{workload.name}: skipped: {reason}")
    for name in names:
        highest = sorted(found[name], reverse=True)[:3]
        figures = "; ".join(f"{ratio:.2f}x {workload}" for ratio, workload in highest)
        click.echo(f"{name:20} {len(found[name]):3} workloads  {figures}")


if __name__ == "__main__":
    main()
