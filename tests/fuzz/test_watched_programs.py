"""The deep checks and the trace take any program, and change no result of one that they pass."""

import os
from random import Random

import pytest

import tilejit
from optests.op_values import same_numbers
from tests.support.differential.launch import run_launch
from tests.support.differential.programs import generate


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_EXAMPLES", 30))))
def test_watching_a_random_program_adds_only_findings(seed, monkeypatch, tmp_path):
    program = generate(Random(seed), wild=seed % 3 == 0)

    def run():
        module = tilejit.parse(str(program), "program.mlir")
        return run_launch(program.launch, tilejit.compile(module, engine="interp"))

    error, expected = run()
    monkeypatch.setenv("TILEJIT_CHECK", "all")
    with tilejit.trace(tmp_path / "out.html"):
        findings, results = run()
    assert findings or not error
    if not findings:
        for (_, wanted), (_, got) in zip(expected, results, strict=True):
            assert same_numbers(wanted, got).all()
