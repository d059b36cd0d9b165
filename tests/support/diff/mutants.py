"""Mutate programs at random, and run every mutant that `diff` calls equivalent.

python -m tests.support.diff.mutants FIRST_SEED END_SEED
"""

import contextlib
import functools
import io
import sys
from collections import Counter
from random import Random

import numpy as np

import tilejit
from optests.op_cases import load_cases
from optests.op_values import from_memory, same_numbers
from tests.support.diff.edits import mutated
from tests.support.diff.programs import Program
from tests.support.differential.launch import run_launch
from tests.support.differential.programs import generate

MUTANTS_OF_EACH = 10
MOST_LINES = 70


def may_overlap(seed):
    return seed % 8 != 2


def _short(random, overlap):
    def outcome(module):
        kernel, rng, arrays = tilejit.compile(module, engine="interp"), np.random.default_rng(0), []
        for start, n in [(4, -1), (4, 2), (0, 0), (0, 3), (1, 1), (4, -(2**31))]:
            arrays.append(rng.integers(-2, 5, 8, np.int32))
            try:
                kernel.launch(3, arrays[-1][:4], arrays[-1][start if overlap else 4 :][:4], n)
            except tilejit.KernelError:
                return True, "", []
        return False, "", arrays

    return str(Program(random)), outcome


def _generated(random):
    while len((program := generate(random)).body) > MOST_LINES:
        pass

    def outcome(module):
        error, arrays = run_launch(program.launch, tilejit.compile(module, engine="interp"))
        return bool(error), "", [array for _, array in arrays]

    return str(program), outcome


def _op_case(random):
    family = random.choice(["control", "control", "atomics", "pointers", "views", "reductions", ""])
    case = random.choice([case for case in load_cases() if case.name.startswith(family)])

    def outcome(module):
        args, kernel = case.arguments(), tilejit.compile(module, engine="interp")
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                for _ in range(case.launches):
                    kernel.launch(case.grid, *args)
            except tilejit.KernelError:
                return True, "", []
        pairs = zip(args, case.parameters, strict=True)
        arrays = [from_memory(arg, p.element) for arg, p in pairs if isinstance(arg, np.ndarray)]
        return False, printed.getvalue(), arrays

    return case.text, outcome


def program(seed):
    """A module, and a function from it or a mutant to its failure, text and arrays."""
    short = functools.partial(_short, overlap=may_overlap(seed))
    text, outcome = (short, _generated, short, _op_case)[seed % 4](Random(seed))
    return tilejit.parse(text, "original.mlir"), outcome


def judge(module, mutant, expected, outcome, overlap):
    report = tilejit.diff(module, mutant, overlap=overlap)
    if report.verdict == "different":
        assert report.differences
        return "different"
    found = outcome(mutant)
    if found[:2] == expected[:2]:
        arrays = zip(found[2], expected[2], strict=True)
        if all(same_numbers(x, y).all() for x, y in arrays):
            return "equivalent, and runs the same"
    return "WRONG"


def survey(seeds):
    """How many mutants met each fate, and the programs with a wrong verdict."""
    fates, wrong = Counter(), []
    for seed in seeds:
        (module, outcome), random = program(seed), Random(seed)
        expected = outcome(module)
        tries = (mutated(module, random) for _ in range(2 * MUTANTS_OF_EACH))
        for _, mutant in zip(range(MUTANTS_OF_EACH), filter(None, tries), strict=False):
            fate = judge(module, mutant, expected, outcome, may_overlap(seed))
            fates[fate] += 1
            wrong += [f"// seed {seed}\n{module}\n{mutant}"] * (fate == "WRONG")
    return fates, wrong


if __name__ == "__main__":
    fates, wrong = survey(range(*map(int, sys.argv[1:])))
    print(*wrong, *(f"{count:7} {fate}" for fate, count in fates.items()), sep="\n")
    print(f"{fates.total():7} mutants")
    sys.exit(bool(wrong))
