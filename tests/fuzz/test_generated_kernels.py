"""A slice of `make sweep`, and checks that the generator finds and shrinks what it is meant to."""

import pytest

from tilejit.lowering.analysis.independence import DividedAxis

pytest.importorskip("cuda.tile")

from tests.support.generated.check import check, shrink
from tests.support.generated.generator import generate

# The last ones reach padding after a reshape, a scalar %, and an unrolled K loop of one row.
SEEDS = [*range(64), 87, 94, 261, 458, 6182]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_kernel_agrees_with_the_interpreter_and_numpy(seed):
    program = generate(seed)
    verdict = check(program)
    assert not verdict.problem, f"{verdict.problem}: {verdict.detail}\n{program}"


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_turning_an_optimization_off_changes_no_bit(seed):
    verdict = check(program := generate(seed), disabling=True)
    assert not verdict.problem, f"{verdict.problem}: {verdict.detail}\n{program}"


def test_the_slice_catches_a_wrong_rule_for_reading_past_an_edge(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEJIT_CACHE_DIR", str(tmp_path))  # the usual one has the right code
    always = property(lambda self: True, lambda self, value: None)
    monkeypatch.setattr(DividedAxis, "keeps_positions", always, raising=False)
    programs = (each for each in map(generate, SEEDS) if ".reshape(" in each.source)
    problems = (check(program).problem for program in programs)
    assert next(filter(None, problems), None) == "compiled code against the interpreter"


def test_shrinking_keeps_what_makes_a_kernel_fail_and_little_else():
    def fails(program):
        return "ct.cumsum" in program.source

    longest = max(filter(fails, map(generate, range(200))), key=lambda program: len(program.body))
    small = shrink(longest, fails)
    assert fails(small) and len(small.body) < len(longest.body) and small.machine == "host"
