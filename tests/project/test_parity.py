"""examples/parity.py, with our two engines standing in for a GPU and a CPU."""

import json
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("cuda.tile")

from examples import parity
from examples.catalogue import EXAMPLES


@pytest.fixture(autouse=True)
def engine_is_restored(monkeypatch):
    monkeypatch.setenv("TILEJIT_ENGINE", "jit")


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    path = tmp_path_factory.mktemp("parity") / "interp.npz"
    command = [sys.executable, parity.__file__, "record", path, "--backend", "interp"]
    subprocess.run(command, check=True)
    return path


def check(path):
    return parity.main(["check", str(path), "--backend", "jit"])


def altered(record, folder, change):
    arrays = dict(np.load(record))
    header = json.loads(str(arrays.pop("header")))
    change(header, arrays)
    np.savez(folder / "altered.npz", header=json.dumps(header), **arrays)
    return folder / "altered.npz"


def test_the_jit_agrees_with_the_interpreters_record(record, capsys):
    assert check(record) == 0
    shown = capsys.readouterr().out
    assert "(jit)" in shown and "(interp)" in shown
    assert f"{len(EXAMPLES)} of {len(EXAMPLES)} agree" in shown


def test_a_wrong_value_a_nan_and_other_inputs_each_fail(record, tmp_path, capsys):
    def change(header, arrays):
        arrays["gemm"][-1, -1] += 0.01
        arrays["softmax"][0, 0] = np.nan
        header["inputs"]["row_sum"] = "other"

    assert check(altered(record, tmp_path, change)) == 1
    verdicts = dict(line.split()[:2] for line in capsys.readouterr().out.splitlines())
    failed = {name: verdict for name, verdict in verdicts.items() if verdict.isupper()}
    assert failed == {"gemm": "DIFFERENT", "softmax": "DIFFERENT", "row_sum": "NOT"}


@pytest.mark.slow
def test_the_engines_agree_on_the_corner_cases_and_a_difference_is_listed(tmp_path, capsys):
    record = tmp_path / "corners.npz"
    assert parity.main(["record", str(record), "--backend", "interp", "--corner-cases"]) == 0
    outcomes = parity.read_record(record).corner_cases
    assert [name for name, outcome in outcomes.items() if not outcome.startswith("[")] == []
    assert outcomes["scatter to one address"] == "[15, 13, 14, -1]"

    def change(header, _):
        header["corner cases"]["float to bool"] = "[0]"

    assert check(altered(record, tmp_path, change)) == 0
    shown = capsys.readouterr().out
    assert "float to bool\n    recorded: [0]\n" in shown
    assert f"{len(outcomes) - 1} of {len(outcomes)} corner cases are the same" in shown, shown


def test_a_later_version_is_refused(record, tmp_path, capsys):
    assert check(altered(record, tmp_path, lambda header, _: header.update(version=2))) == 2
    assert "version 2" in capsys.readouterr().err


@pytest.mark.parametrize("length", [0, 3, 1000])
def test_a_truncated_record_is_refused(record, tmp_path, capsys, length):
    (tmp_path / "cut.npz").write_bytes(record.read_bytes()[:length])
    assert check(tmp_path / "cut.npz") == 2
    assert "not a parity record" in capsys.readouterr().err


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_an_imitated_gpu_is_never_recorded_as_a_real_one(library, tmp_path):
    if library == "torch":
        pytest.importorskip("torch")
    script = [parity.__file__, "record", tmp_path / "record.npz", "--backend", library]
    subprocess.run([sys.executable, "-m", "tilejit", "exec", *script], check=True)
    recorder, _, results, _ = parity.read_record(tmp_path / "record.npz")
    assert "tilejit" in recorder
    np.testing.assert_array_equal(results["vector_add"], EXAMPLES["vector_add"].expected())
