"""`tilejit doctor` and `tilejit install`."""

import importlib.util
import sys

import pytest

import tilejit
from tests.support.cli import invoke
from tilejit.cutile import installation


def rows(text):
    return {line[2:16].strip(): line[17:] for line in text.splitlines() if line[2:3].strip()}


def test_it_has_what_a_bug_report_needs():
    found = rows(invoke("doctor").stdout)
    assert found["tilejit"] == tilejit.__version__ and found["executable"] == sys.executable
    assert found["trial"] == "a kernel compiles and runs"
    assert {
        "cpu",
        "features",
        "threads",
        "cache",
        "llvm",
        "Triton",
        "CUDA Tile C++",
    } <= found.keys()


def test_it_gets_to_its_end_and_gives_a_fix_for_each_fault(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "lots")
    monkeypatch.setenv("PATH", str(tmp_path))
    result = invoke("doctor")
    found = rows(result.stdout)
    assert result.exit_code == 0 and "TILEJIT_NUM_THREADS is 'lots'" in found["settings"]
    assert found["cuTile Rust"].startswith("not usable")
    lines = result.stdout.partition("front ends:")[2].splitlines()
    assert all("fix: " in lines[n + 1] for n, line in enumerate(lines) if "not usable" in line)


@pytest.mark.skipif(not importlib.util.find_spec("pip"), reason="needs pip")
def test_only_a_platform_with_no_wheel_takes_another_platforms():
    assert installation.command(True, "site")[-1] == "cuda-tile>=1.4"
    borrowed = installation.command(False, "my site")
    assert borrowed[-3:] == ["--target", "my site", "cuda-tile==1.4.0"]
    assert any(word.endswith("manylinux2014_x86_64") for word in borrowed)
