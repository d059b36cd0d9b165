"""The results as text, as Markdown for the docs, and as the README's chart."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.machine import Peaks
from benchmarks.measure import Result
from benchmarks.targets import MODEL, Verdict

COLUMNS = {
    "workload": "<52",
    "ms": ">8",
    "fastest eager peer": "<18",
    "its ms": ">8",
    "ratio": ">6",
    "of peak": ">8",
    "torch.compile": ">13",
    "Numba": ">6",
    "1 thread": ">8",
}
MARKED = re.compile(r"(?<=<!-- results -->).*?(?=<!-- /results -->)", re.DOTALL)

Runs = Sequence[Result]  # one workload: on all the threads, then on one if that was measured


def _share_of_peak(result: Result, peaks: Peaks | None) -> str:
    if peaks is None or not (result.flops or result.traffic):
        return ""
    shares = (result.flops / peaks.flops, "FMA"), (result.traffic / peaks.bandwidth, "mem")
    least_time, limit = max(shares)
    return f"{least_time / result.ours:.0%} {limit}"


def cells(runs: Runs, peaks: Peaks | None) -> list[str]:
    result, *alone = runs
    compiled = [result.compiled.get(peer) for peer in ("torch.compile", "Numba")]
    return [
        result.name,
        f"{result.ours * 1e3:.2f}",
        result.peer,
        f"{result.eager[result.peer] * 1e3:.2f}",
        f"{result.ratio:.2f}x",
        _share_of_peak(result, peaks),
        *(f"{time / result.ours:.2f}x" if time else "" for time in compiled),
        f"{alone[0].ratio:.2f}x" if alone else "",
    ]


def text_row(row: Sequence[str]) -> str:
    return " ".join(map(format, row, COLUMNS.values())).rstrip()


def verdict_line(verdict: Verdict) -> str:
    asides = "; ".join(filter(None, [verdict.target, verdict.detail]))
    return f"{verdict.status:8} {verdict.what}: {verdict.measured} ({asides})"


def means(table: Sequence[Runs]) -> str:
    """Of the single kernels in each suite, on each thread count; and the lowest ratios."""
    suites: dict[str, list[Runs]] = {}
    for runs in (runs for runs in table if runs[0].kind != MODEL):
        suites.setdefault(runs[0].suite, []).append(runs)
    lines = []
    for suite, kernels in suites.items():
        figures = (
            f"{geometric_mean(each.ratio for each in column):.2f}x on {_threads(column[0].threads)}"
            for column in zip(*kernels, strict=True)
        )
        lowest = sorted((runs[0].ratio, runs[0].name) for runs in kernels)[:3]
        lines.append(
            f"- {suite.capitalize()} ({len(kernels)}). Geometric mean: {', '.join(figures)}. "
            f"Lowest: {'; '.join(f'{ratio:.2f}x {name}' for ratio, name in lowest)}."
        )
    return "\n".join(lines)


def _threads(count: int) -> str:
    return f"{count} thread{'s' * (count > 1)}"


def setting(machine: str, threads: int, peaks: Peaks | None) -> str:
    text = f"{machine}. {_threads(threads)}"
    if peaks:
        text += (
            f"; measured peaks {peaks.flops / 1e9:.0f} GFLOP/s, {peaks.bandwidth / 1e9:.1f} GB/s"
        )
    return f"{text}. A ratio is the peer's time over ours."


def _markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def markdown(
    preamble: str, table: Sequence[Runs], verdicts: Sequence[Verdict], peaks: Peaks | None
) -> str:
    judged = [(v.what, v.target, v.measured, v.status, v.detail) for v in verdicts]
    parts = [
        preamble,
        _markdown_table(["measure", "target", "measured", "status", "detail"], judged),
        _markdown_table(list(COLUMNS), [cells(runs, peaks) for runs in table]),
        means(table),
    ]
    return "\n\n".join(parts)


def replace_results(page: Path, results: str) -> None:
    text = page.read_text(encoding="utf-8") if page.exists() else "# Performance\n"
    text, found = MARKED.subn(lambda _: f"\n{results}\n", text, count=1)
    if not found:
        text += f"\n<!-- results -->\n{results}\n<!-- /results -->\n"
    page.write_text(text, encoding="utf-8")


def draw_chart(path: Path, results: Sequence[Result]) -> None:
    """A bar for the geometric mean of each kind of work, and a dot for each of its workloads."""
    import matplotlib
    from matplotlib.figure import Figure

    kinds: dict[str, list[float]] = {}
    for result in results:
        kind = "matmul, other forms" if result.kind == "matmul" else result.kind
        kinds.setdefault(kind, []).append(result.ratio)
    figure = Figure(figsize=(8, 1 + 0.23 * len(kinds)), layout="constrained")
    _draw_bars(figure.subplots(), kinds)
    title = "tilejit's speed over the faster of PyTorch eager and NumPy"
    figure.suptitle(f"{title}, {_threads(results[0].threads)}", fontsize=11, fontweight="bold")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tilejit"}):
        figure.savefig(path, metadata={"Date": None})


def _draw_bars(axes: Any, kinds: Mapping[str, Sequence[float]]) -> None:
    for row, ratios in enumerate(kinds.values()):
        mean = geometric_mean(ratios)
        axes.barh(row, mean - 1, left=1, height=0.7, color="#7fb2e5" if mean >= 1 else "#f2b279")
        axes.plot(ratios, [row] * len(ratios), "o", color="#24292f", markersize=2.5)
        axes.text(1.01, row, f"{mean:.2f}x", va="center", transform=axes.get_yaxis_transform())
    axes.axvline(1, color="#24292f", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(kinds)), list(kinds))
    axes.set_ylim(len(kinds) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="#e4e7eb")
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_xlabel(
        "Right of 1x, tilejit is faster. Dots are workloads; bars, their geometric mean."
    )
