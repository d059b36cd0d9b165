"""The engines must agree. FUZZ_EXAMPLES=5000 makes a long run, with new programs each time."""

import os
import re
from pathlib import Path
from random import Random

import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

import tilejit
from tests.support.differential.launch import Program, Sandbox
from tests.support.differential.programs import generate
from tests.support.differential.sweep import shrink
from tilejit.ir.table import OPS

LONG_RUN = int(os.environ.get("FUZZ_EXAMPLES", 0))
REGRESSIONS = sorted(Path(__file__).with_name("regressions").glob("*.mlir"))


@pytest.fixture(scope="module")
def sandbox():
    sandbox = Sandbox()
    yield sandbox
    sandbox.close()


def check(sandbox, program, wild):
    verdict = sandbox.compare(program)
    assert verdict.agreed if wild else verdict.kind == "same", f"{verdict.kind}\n{verdict.detail}"


@pytest.mark.timeout(0 if LONG_RUN else 300)
@pytest.mark.parametrize("wild", [False, True], ids=["in-bounds", "wild"])
@settings(
    max_examples=LONG_RUN or 20,
    derandomize=not LONG_RUN,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(random=st.randoms(use_true_random=False, note_method_calls=False))
def test_programs_drawn_by_hypothesis(sandbox, wild, random):
    program = generate(random, wild)
    note(str(program))
    check(sandbox, program, wild)


@pytest.mark.parametrize("wild", [False, True], ids=["in-bounds", "wild"])
@pytest.mark.parametrize("seed", range(25))
def test_seeded_programs(sandbox, seed, wild):
    check(sandbox, generate(Random(seed), wild), wild)


@pytest.mark.parametrize("path", REGRESSIONS, ids=lambda path: path.stem)
def test_programs_that_once_disagreed(sandbox, path):
    check(sandbox, Program.read(path.read_text()), wild=True)


def test_the_generator_reaches_every_op_that_moves_data():
    wanted = {name for name, spec in OPS.items() if spec.role in ("shape", "memory", "control")}
    wanted |= {"reduce", "scan", "mmaf", "mmai", "mmaf_scaled", "pack", "unpack", "alloca"}
    missing = {name for name in wanted if not name.startswith("multimem")}
    for seed in range(1000):
        missing -= set(re.findall(r"\w+", "\n".join(generate(Random(seed)).body)))
        if not missing:
            break
    assert missing == set()


def test_shrinking_keeps_the_fault_and_little_else():
    def has_a_scan(program):
        try:
            return " scan " in str(tilejit.parse(str(program)))
        except tilejit.TileJitError:
            return False

    program = next(filter(has_a_scan, (generate(Random(seed)) for seed in range(100))))
    small = shrink(program, has_a_scan)
    assert has_a_scan(small)
    assert len(small.body) < len(program.body) / 2
