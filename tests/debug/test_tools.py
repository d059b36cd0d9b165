"""pdb, coverage.py, the profile, and the findings in pytest's summary."""

import json
import os
import re
import subprocess
import sys

import pytest

PROGRAM = """\
import cuda.tile as ct
import numpy as np
import tilejit.cpu


def square(tile):
    product = tile * tile
    return product


@ct.kernel
def kernel(x, out, steps):
    size = 4
    row = ct.load(x, (ct.bid(0),), (size,))
    total = ct.zeros((size,), ct.float32)
    for step in range(steps):
        total += square(row)
    if steps > 9:
        total = -total
    ct.store(out, (ct.bid(0),), total)


x, out = np.arange(8, dtype="f4"), np.zeros(8, "f4")
for _ in range(3):
    ct.launch(None, (2,), kernel, (x, out, 2))
print("done", out[-1])
"""


def run(folder, *words, source=PROGRAM, given="", **env):
    (folder / "program.py").write_text(source)
    return subprocess.run(
        [sys.executable, "-m", *words],
        input=given, capture_output=True, text=True, cwd=folder, env=os.environ | env,
    )  # fmt: skip


def test_pdb_stops_steps_and_prints_tiles(tmp_path):
    commands = [
        "break 14", "continue", "p block, size, steps, x[1].item()", "next", "p row.tolist()",
        "next", "next", "step", "step", "step", "p tile.tolist(), product.tolist()",
        "up", "p int(step)", "continue", "tbreak 20", "continue", "p block, total.tolist()",
        "clear 1", "continue", "quit",
    ]  # fmt: skip
    done = run(tmp_path, "tilejit", "exec", "--pdb", "program.py", given="\n".join(commands))
    stops = re.findall(r"> \S*program.py\((\d+)\)(\w+)", done.stdout)
    assert [f"{name}:{line}" for line, name in stops] == [
        "kernel:14", "kernel:15", "kernel:16", "kernel:17", "square:6", "square:7", "square:8",
        "kernel:17", "kernel:14", "kernel:20",
    ], done.stdout + done.stderr  # fmt: skip
    for text in (
        "((0, 0, 0), 4, 2, 1.0)",
        "([0.0, 1.0, 2.0, 3.0], [0.0, 1.0, 4.0, 9.0])",
        "(Pdb) 0\n",
        "((1, 0, 0), [32.0, 50.0, 72.0, 98.0])",
        "done 98.0",
    ):
        assert text in done.stdout


def test_coverage_sees_the_lines_that_ran(tmp_path):
    done = run(
        tmp_path, "coverage", "run", "--include=program.py", "program.py", TILEJIT_ENGINE="interp"
    )
    assert done.stdout == "done 98.0\n", done.stderr
    report = json.loads(run(tmp_path, "coverage", "json", "-q", "-o", "-").stdout)
    assert report["files"]["program.py"]["missing_lines"] == [19]


def test_the_profile_has_a_row_for_each_kernel(tmp_path):
    done = run(tmp_path, "tilejit", "exec", "--profile", "program.py")
    header, row = done.stderr.splitlines()
    assert header.split()[:2] == ["kernel", "launches"] and done.stdout == "done 98.0\n"
    name, _, launches, total, mean, compiling, _ = row.split()
    assert (name, launches) == ("kernel", "3") and float(compiling) > 0
    assert float(mean) == pytest.approx(float(total) / 3, abs=1e-3)


@pytest.mark.parametrize(("options", "check"), [((), ""), (("-n", "1"), ""), ((), "bounds")])
def test_pytest_lists_findings_and_keeps_its_outcomes(options, check, tmp_path):
    source = (
        PROGRAM.partition("\n\n\nx, out")[0]
        + """

def test_too_many_blocks():
    x, out = np.ones(8, "f4"), np.zeros(8, "f4")
    ct.launch(None, (3,), kernel, (x, out, 2))
    assert (out == 2).all()
"""
    )
    done = run(
        tmp_path, "pytest", "--tilejit", "program.py", *options, source=source, TILEJIT_CHECK=check
    )
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout
    for text in "program.py:14:11: warning: out of bounds", "first seen in program.py::test_too":
        assert (text in done.stdout) == (not check)
