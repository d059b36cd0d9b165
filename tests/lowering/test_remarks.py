"""TILEJIT_REMARKS, TILEJIT_DISABLE and TILEJIT_DUMP_DIR show and steer the optimisations."""

import cuda.tile as ct
import numpy as np
import pytest

import tilejit
import tilejit.cpu
from tests.support.arrays import normal
from tests.support.kernels import product
from tests.support.launching import applied, assembly_for_launch, bound, launch_once
from tilejit.lowering.passes.pipeline import PIPELINE
from tilejit.runtime.jit.llvm import find_machine

X = normal(512, 500)


def gather_rows(x, out):
    place = ct.bid(0), ct.bid(1) * 64 + ct.arange(64, dtype=ct.int32)
    ct.scatter(out, place, ct.gather(x, place) + 1)


def scan_rows(x, out):
    tile = ct.load(x, (0, ct.bid(0)), (512, 64))
    ct.store(out, (0, ct.bid(0)), ct.cumsum(tile, axis=1))


def remarks_of(function, grid, capsys, monkeypatch):
    monkeypatch.setenv("TILEJIT_REMARKS", "1")
    kernel, out = ct.kernel(function), np.zeros_like(X)
    for _ in range(3):
        ct.launch(None, grid, kernel, (X, out))
    return capsys.readouterr().err.splitlines()


def place(function, offset):
    return f"{__file__}:{function.__code__.co_firstlineno + offset}: remark:"


def test_a_remark_names_the_users_line_once(capsys, monkeypatch):
    lines = remarks_of(gather_rows, (512, 8), capsys, monkeypatch)
    assert any(line.startswith(f"{place(gather_rows, 2)} raise-views: applied:") for line in lines)
    assert len(lines) == len(set(lines))


def test_a_missed_optimization_says_why(capsys, monkeypatch):
    lines = remarks_of(scan_rows, (8,), capsys, monkeypatch)
    reason = "'scan' mixes elements along the axis that the blocks divide"
    assert f"{place(scan_rows, 2)} resize-blocks: missed: {reason}" in lines
    assert [name for name in PIPELINE if f" {name}: " not in "".join(lines)] == []


def test_code_from_the_cache_has_its_remarks(remarks):
    compiled, launch = bound(ct.kernel(gather_rows), (512, 8), (X, X.copy()))
    compiled.run(launch)
    first, remarks[:] = remarks[:], []
    tilejit.compile(compiled.module).run(launch)
    assert remarks == first and "split-rows" in applied(remarks)


@pytest.mark.parametrize("disabled", ["raise-views", "prefetch, RAISE-VIEWS", "all"])
def test_a_disabled_optimization_is_not_taken(disabled, monkeypatch):
    monkeypatch.setenv("TILEJIT_DISABLE", disabled)
    taken = launch_once(ct.kernel(gather_rows), (512, 8), (X, out := np.zeros_like(X)))
    assert "raise-views" not in taken and bool(taken) == (disabled != "all")
    np.testing.assert_array_equal(out, X + 1)


def test_no_prefetch_is_left_when_they_are_disabled(monkeypatch):
    launch = product, (4, 4), (X, X.T, np.zeros((512, 512), np.float32), 128, 128, 32)
    assert "prefetch" in assembly_for_launch(*launch, find_machine("haswell", "x86_64-linux-gnu"))
    monkeypatch.setenv("TILEJIT_DISABLE", "prefetch")
    assert "prefetch" not in assembly_for_launch(
        *launch, find_machine("haswell", "x86_64-linux-gnu")
    )


def test_an_unknown_name_lists_the_known_ones(monkeypatch):
    monkeypatch.setenv("TILEJIT_DISABLE", "unrol-k")
    with pytest.raises(tilejit.LaunchError, match=r"(?s)'unrol-k'.*unroll-k"):
        ct.launch(None, (512, 8), ct.kernel(gather_rows), (X, X.copy()))


def test_the_dump_has_each_pass_and_the_schedule(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEJIT_DUMP_DIR", str(tmp_path))
    compiled, launch = bound(ct.kernel(gather_rows), (512, 8), (X, X.copy()))
    tilejit.compile(tilejit.parse(str(compiled.module))).run(launch)  # not yet compiled
    texts = {path.name.partition(".")[2]: path.read_text() for path in tmp_path.iterdir()}
    assert "load_ptr_tko" in texts["mlir"] and "load_ptr_tko" not in texts["1-raise-views.mlir"]
    assert any(name.endswith("-resize-blocks.mlir") and "share<" in texts[name] for name in texts)
    assert "load_view_tko, line" in texts["schedule"] and {"ll", "s"} <= texts.keys()
