"""The benchmark times the right answers, and judges and reports them rightly."""

import itertools
from xml.etree import ElementTree

import pytest

for name in ("cuda.tile", "torch", "numba", "threadpoolctl"):
    pytest.importorskip(name)

import numpy as np
import torch

import tilejit.cpu
from benchmarks import probes, report, timing
from benchmarks.measure import Result
from benchmarks.targets import MODEL, Verdict, judge
from benchmarks.workload import Case, WrongResult
from benchmarks.workloads import WORKLOADS

KERNELS = [workload for workload in WORKLOADS if workload.kind != MODEL]
RESULTS = [
    Result("matmul f32", "large", 2, 1.0, {"torch": 3.0, "NumPy": 2.0}, unchecked=1.0),
    Result("matmul f32", "ragged", 2, 4.0, {"torch": 2.0}, unchecked=4.0),
    Result("softmax", "rows", 2, 1.0, {"torch": 8.0}, {"torch.compile": 1.5}, unchecked=0.125),
    Result(MODEL, "decode", 2, 1.0, {"Hugging Face": 0.25}),
]


@pytest.mark.parametrize("workload", KERNELS, ids=lambda workload: workload.name)
def test_a_workload_agrees_with_each_eager_peer(workload):
    case = workload.build(small=True)
    case.ours()
    assert case.eager
    for name, peer in case.eager.items():
        case.check(name, peer)


@pytest.mark.parametrize("wrong", [1.001, float("nan")])
def test_a_wrong_answer_is_not_timed(wrong):
    case = Case(lambda: None, torch.tensor([1.0, wrong]), {})
    with pytest.raises(WrongResult):
        case.check("peer", lambda: torch.ones(2))


def test_the_generated_module_does_every_stage():
    x = np.zeros((48, 16), np.float32)
    tilejit.compile(tilejit.parse(probes.staged_module(16, 3))).launch(1, x, *x.shape)
    np.testing.assert_array_equal(x, np.full_like(x, 1 / 16))


def test_sides_take_turns_and_only_an_outclassed_peer_sits_out(monkeypatch):
    order, ours = [], itertools.cycle([9.0, 7.0, 8.0])
    times = {"ours": lambda: next(ours), "fast": lambda: 1.0, "slow": lambda: 5.0}
    monkeypatch.setattr(timing, "seconds", lambda name: order.append(name) or times[name]())
    sides = {name: timing.Side(name, league=None if name == "ours" else "eager") for name in times}
    assert timing.race(sides, timing.Effort(3, 0, 0)) == {"ours": 7.0, "fast": 1.0, "slow": 5.0}
    assert order == ["ours", "fast", "slow", "slow", "fast", "ours", "ours", "fast"]


def test_a_turn_waits_until_no_worker_spins(monkeypatch):
    clock, pauses = iter([0, 0.01, 0.01, 0.02, 0.02, 0.0201]), []
    monkeypatch.setattr(timing.time, "process_time", lambda: next(clock))
    monkeypatch.setattr(timing.time, "sleep", pauses.append)
    timing.wait_until_idle(0.01)
    assert pauses == [0.01] * 3


def test_a_target_is_judged_by_its_slowest_workload_against_the_fastest_peer():
    assert {v.what: (round(v.figure, 6), v.status) for v in judge(RESULTS)} == {
        "f32 matmul against the faster BLAS": (0.5, "missed"),
        "softmax and norms against torch eager": (8, "met"),
        "softmax and norms against torch.compile": (1.5, "met"),
        "language models, geometric mean": (2, "met"),
        "language models, lowest": (0.5, "missed"),
        "GPT-2 against Hugging Face": (0.25, "missed"),
        "cost of bounds checks, geometric mean": (100, "missed"),
    }


def test_only_a_type_that_amx_multiplies_has_no_target_of_its_own(monkeypatch):
    monkeypatch.setattr("benchmarks.machine.has_amx", lambda type: type == "bf16")
    times = {"matmul f16": 0.9, "matmul bf16": 0.5}
    results = [Result(kind, kind, 2, 1.0, {"torch": time}) for kind, time in times.items()]
    assert {v.what: (v.figure, v.status) for v in judge(results) if "mean" not in v.what} == {
        "f16 and bf16 matmul but those against AMX": (0.9, "missed"),
        "f16 and bf16 matmul against AMX": (0.5, "reported"),
        "language models, lowest": (0.5, "missed"),
        "the lowest but those against AMX": (0.9, "reported"),
    }


def test_publishing_replaces_only_what_is_between_the_markers(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("before\n<!-- results -->\nstale\n<!-- /results -->\nafter\n")
    table = report.markdown("\\1", [[result] for result in RESULTS], list(judge(RESULTS)), None)
    report.replace_results(page, table)
    assert page.read_text() == f"before\n<!-- results -->\n{table}\n<!-- /results -->\nafter\n"
    assert "| large | 1000.00 | NumPy | 2000.00 | 2.00x |" in table


def test_the_chart_shows_the_mean_of_each_kind(tmp_path):
    pytest.importorskip("matplotlib")
    report.draw_chart(tmp_path / "chart.svg", RESULTS)
    words = set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert {"matmul f32", "1.00x", "softmax", "8.00x", MODEL, "0.25x"} <= words


def test_every_side_keeps_its_best_pass():
    first = Result("add", "add", 2, 4.0, {"torch": 3.0, "NumPy": 9.0}, {"Numba": 5.0}, 6.0)
    second = Result("add", "add", 2, 5.0, {"torch": 7.0, "NumPy": 2.0, "late": 8.0}, {}, 3.0)
    eager = {"torch": 3.0, "NumPy": 2.0, "late": 8.0}
    assert first.best_of(second) == Result("add", "add", 2, 4.0, eager, {"Numba": 5.0}, 3.0)


@pytest.mark.parametrize(
    ("figure", "shown"), [(0.998, "0.998x"), (1.0004, "1.0004x"), (1.0, "1.00x"), (1.234, "1.23x")]
)
def test_a_figure_near_its_target_shows_its_side(figure, shown):
    assert Verdict("", figure, at_least=1.0).measured == shown
    assert Verdict("", figure, at_most=1.0).measured == shown
