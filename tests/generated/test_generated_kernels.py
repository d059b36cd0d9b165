"""A slice of `make sweep`, and checks that the generator finds and shrinks what it is meant to."""

import pytest

pytest.importorskip("cuda.tile")
from kernel_check import check, shrink
from kernel_generator import generate
from sweep import ROOT, documented_optimizations

SEEDS = range(72)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_kernel_agrees_with_the_interpreter_and_numpy(seed):
    program = generate(seed)
    verdict = check(program)
    assert not verdict.problem, f"{verdict.problem}: {verdict.detail}\n{program}"
    assert verdict.optimizations <= set(documented_optimizations())


def test_every_documented_optimization_is_in_the_source():
    folders = "lowering", "tilejit/runtime"
    source = "".join(path.read_text() for each in folders for path in (ROOT / each).glob("*.py"))
    assert [name for name in documented_optimizations() if f'"{name}"' not in source] == []


def test_the_slice_catches_a_wrong_rule_for_reading_past_an_edge(monkeypatch):
    always = property(lambda self: True, lambda self, value: None)
    monkeypatch.setattr(Division, "keeps_positions", always, raising=False)
    programs = (each for each in map(generate, SEEDS) if ".reshape(" in each.source)
    problems = (check(program).problem for program in programs)
    assert next(filter(None, problems), None) == "compiled code against the interpreter"


def test_shrinking_keeps_what_makes_a_kernel_fail_and_little_else():
    def fails(program):
        return "ct.cumsum" in program.source

    longest = max(filter(fails, map(generate, range(200))), key=lambda program: len(program.body))
    small = shrink(longest, fails)
    assert fails(small) and len(small.body) < len(longest.body) and small.machine == "host"
