"""One run of the benchmark, printed as it goes."""

import itertools
import re
import subprocess
import sys
import time
from dataclasses import replace

import tilejit.cpu
from benchmarks import ROOT, machine, report
from benchmarks.measure import Result, measure
from benchmarks.probes import PROBES, run_probe
from benchmarks.targets import judge
from benchmarks.timing import Effort
from benchmarks.workload import CORE, Unavailable, Workload, WrongResult
from benchmarks.workloads import WORKLOADS

PASS = Effort(rounds=4, turn=0.03, pause=0.01)  # a neighbour can be busy through all of one
QUICK = Effort(rounds=3, turn=0.03, pause=0.01)
ONE_THREAD = Effort(rounds=1, turn=0.03, pause=0)
PEAKS_EVERY = 6  # workloads; a shared machine's best comes and goes
FAULTS = (WrongResult, tilejit.TileJitError, subprocess.CalledProcessError)


def _measure(workload: Workload, threads: int, quick: bool) -> report.Runs:
    machine.use_threads(threads)
    subject = workload.kind, workload.name  # each run builds anew, as an optimiser changes its case
    effort = QUICK if quick else PASS
    runs = [measure(*subject, workload.build(), threads, effort, thorough=not quick)]
    if threads > 1 and not quick:
        runs.append(measure(*subject, workload.build(), 1, ONE_THREAD))
    return [replace(each, suite=workload.suite) for each in runs]


def run(pattern: re.Pattern[str], threads: int, passes: int, quick: bool, publish: bool) -> int:
    """The exit status: 1 if a kernel failed or was wrong. A missed target is only reported."""
    workloads = [workload for workload in WORKLOADS if pattern.search(workload.name)]
    probes = {name: probe for name, probe in PROBES.items() if pattern.search(name)}
    if not workloads and not probes:
        print(f"nothing matches {pattern.pattern!r}; the names are:", file=sys.stderr)
        print(*(workload.name for workload in WORKLOADS), *PROBES, sep="\n", file=sys.stderr)
        return 2

    start, failed = time.perf_counter(), False
    machine.reuse_freed_memory()
    machine.use_threads(threads)
    peaks = machine.measure_peaks(threads) if workloads else None
    preamble = report.setting(machine.describe(), threads, peaks)
    print(preamble, end="\n\n")
    if workloads:
        print(report.text_row(list(report.COLUMNS)), flush=True)

    best: dict[Workload, report.Runs] = {}
    passes = 1 if quick else passes
    effort = QUICK if quick else PASS._replace(rounds=PASS.rounds * passes)
    turns = itertools.count(1)
    for number in range(1, passes + 1):
        for workload in workloads if number == 1 else list(best):
            if peaks and next(turns) % (PEAKS_EVERY * passes) == 0:
                machine.use_threads(threads)
                peaks = machine.Peaks(*map(max, peaks, machine.measure_peaks(threads)))
            try:
                runs = _measure(workload, threads, quick)
                best[workload] = list(map(Result.best_of, best.get(workload, runs), runs))
                if number == passes:
                    print(report.text_row(report.cells(best[workload], peaks)), flush=True)
            except Unavailable as reason:
                print(f"{workload.name}: skipped: {reason}", flush=True)
            except FAULTS as error:
                failed = True
                best.pop(workload, None)
                print(f"{workload.name}: FAILED: {error}", flush=True)
        if best and number < passes:
            print(f"(pass {number} of {passes} is done)", flush=True)
    table = list(best.values())
    if table:
        print(f"\n{report.means(table)}\n")

    results = [runs[0] for runs in table]
    verdicts = list(judge(results))
    for verdict in verdicts:
        print(report.verdict_line(verdict), flush=True)
    for name, probe in probes.items():
        try:
            for verdict in run_probe(probe, threads, effort):
                verdicts.append(verdict)
                print(report.verdict_line(verdict), flush=True)
        except FAULTS as error:
            failed = True
            print(f"{name}: FAILED: {error}", flush=True)
    print(f"\nTook {time.perf_counter() - start:.0f} s.")

    if publish and not failed:
        page, chart = ROOT / "docs" / "performance.md", ROOT / "docs" / "benchmark.svg"
        preamble = f"{report.setting(machine.describe(), threads, peaks)} {passes} passes."
        report.replace_results(page, report.markdown(preamble, table, verdicts, peaks))
        report.draw_chart(chart, [each for each in results if each.suite == CORE])
        print(f"Wrote {page} and {chart}.")
    return int(failed)
