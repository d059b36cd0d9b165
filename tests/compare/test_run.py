"""`diff` with both kernels run, from Python and from the command line."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import tilejit
from tests.support import ROOT
from tests.support.diff.samples import I32, ints, kernel, load, messages, store
from tilejit.cli.main import commands

EXAMPLES = ROOT / "examples"
SOFTMAX = (EXAMPLES / "softmax.mlir").read_text()


def scaling(factor, element="f32", op="mulf"):
    """x[i] *= factor, for 8 elements."""
    tensor, tile = f"tensor_view<8x{element}, strides=[1]>", f"tile<8x{element}>"
    view = f"partition_view<tile=(8), {tensor}>"
    return kernel(
        f"%t = make_tensor_view %x, shape = [8], strides = [1] : {tensor}",
        f"%v = make_partition_view %t : {view}",
        f"%old, %read = load_view_tko weak %v[%c0] : {view}, {I32} -> {tile}, token",
        f"%by = constant <{element}: {factor}> : {tile}",
        f"%new = {op} %old, %by : {tile}",
        f"%done = store_view_tko weak %new, %v[%c0] token=%read : {tile}, {view}, {I32} -> token",
        parameters=f"%x: tile<ptr<{element}>>",
    )


def run(a, b, *args, **options):
    return tilejit.diff((a, args), b, run=True, **options)


def arrays(size=4):
    return np.zeros(size, np.int32), np.zeros(size, np.int32)


def test_the_first_mismatch_and_the_largest_error_with_the_arrays_left_alone():
    x = np.array([0, 0, 1, 2, 8, 3, np.nan, np.inf], np.float32)
    before = x.copy()
    report = run(scaling(2.0), scaling(3.0), x).to_json()
    np.testing.assert_array_equal(x, before)
    (array,) = report["run"]
    assert (report["verdict"], array["mismatches"]) == ("different", 4)
    assert array["first_mismatch"] == {"index": [2], "a": 2, "b": 3, "error": 1}
    assert array["largest_error"] == {"index": [4], "a": 16, "b": 24, "error": 8}
    assert [each["class"] for each in report["differences"]] == ["semantics", "results"]


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_the_tolerance_follows_the_size_of_the_results(scale):
    x = np.arange(1, 9, dtype=np.float32) * np.float32(scale)
    close = run(scaling(2.0), scaling(2.000001), x)
    assert (close.verdict, len(messages(close))) == ("equivalent", 1)
    assert run(scaling(2.0), scaling(2.001), x).verdict == "different"
    assert run(scaling(2.0), scaling(2.001), x, rtol=1e-2).verdict == "equivalent"
    assert run(scaling(2.0), scaling(2.000001), x, rtol=0).verdict == "different"


def test_nan_and_infinity_agree_only_with_themselves():
    x = np.full(8, 1e38, np.float32)
    for factor in ("0x7FC00000", "0.5"):
        report = run(scaling(8.0), scaling(factor), x, rtol=1e9, atol=1e300).to_json()
        assert report["run"][0]["largest_error"]["error"] == "inf"
        assert report["verdict"] == "different"
        json.dumps(report, allow_nan=False)


def test_integers_must_be_equal_however_large():
    x = np.full(8, 2**62, np.int64)
    report = run(scaling(1, "i64", "addi"), scaling(2, "i64", "addi"), x, rtol=0.5).to_json()
    assert (report["verdict"], report["run"][0]["largest_error"]["error"]) == ("different", 1)


def test_overlapping_arguments_still_overlap_in_the_copies():
    read, write, use = load("%u"), store("%s", "%a", "%q"), store("%t", "%u")
    a, b = kernel(read, write, use), kernel(write, read, use)
    p, q = arrays()
    assert run(a, b, p, q, 7, 0).verdict == "equivalent"
    assert run(a, b, p, p[:2], 7, 0).verdict == "different"
    assert not p.any()


def test_a_write_between_the_elements_of_a_strided_array_counts():
    stray = kernel(
        f"%o = offset %p, %c1 : tile<ptr<i32>>, {I32} -> tile<ptr<i32>>", store("%s", "%a", "%o")
    )
    p, q = arrays()
    assert run(kernel(), stray, p[::2], q, 7, 0).verdict == "different"
    assert not p.any()


def test_globals_start_afresh_and_are_compared():
    def counting(step):
        lines = load("%u", "%g"), *ints(f"%r = addi %u, {step}"), store("%s", "%r", "%g")
        before = "global @g <i32: 0> : tile<1xi32>"
        return kernel("%g = get_global @g : tile<ptr<i32>>", *lines, before=before)

    a = counting("%c1")
    tilejit.compile(a).launch(1, *arrays(), 0, 0)
    assert run(a, counting("%a"), *arrays(), 1, 0).verdict == "equivalent"
    assert (
        messages(run(a, counting("%a"), *arrays(), 2, 0))[-1]
        == "global @g differs at [0]: 1 in A, 2 in B"
    )


def test_printed_text_is_compared_and_not_shown(capsys):
    a, b = (kernel(f'%t = print_tko "%d\\n", {value} : {I32} -> token') for value in ("%a", "%b"))
    assert run(a, b, *arrays(), 3, 3).verdict == "equivalent"
    assert "A prints '3' more often" in messages(run(a, b, *arrays(), 3, 4))
    assert capsys.readouterr().out == ""


def test_a_failure_is_never_equivalent():
    wild = kernel(
        f"%o = offset %p, %c16 : tile<ptr<i32>>, {I32} -> tile<ptr<i32>>", store("%s", "%a", "%o")
    )
    assert messages(run(kernel(), wild, *arrays(), 0, 0))[-1].startswith("B failed: out of bounds")
    assert run(wild, wild, *arrays(), 0, 0).verdict == "different"


def test_a_run_that_changes_nothing_says_so():
    assert "shows little" in str(run(kernel(), kernel(), *arrays(), 0, 0))


def test_arguments_reach_the_other_side_through_the_mapping():
    a = kernel(store("%s", "%a", "%q"))
    b = kernel(
        store("%s", "%n", "%out"), parameters=f"%n: {I32}, %out: tile<ptr<i32>>, %spare: tile<i64>"
    )
    assert run(a, b, *arrays(), 5, 6, mapping={"out": "q", "n": "a"}).verdict == "equivalent"
    assert run(a, b, *arrays(), 5, 6, mapping={"out": "q", "n": 5}).verdict == "equivalent"
    assert run(a, b, *arrays(), 5, 6, mapping={"out": "p", "n": "a"}).verdict == "different"
    with pytest.raises(tilejit.LaunchError, match="cannot run B"):
        run(a, b, *arrays(), 5, 6)


@pytest.mark.parametrize(
    ("side", "options", "problem"),
    [
        (3, {}, "expected a path"),
        ((kernel(), 1), {}, "must be"),
        (kernel(), {"run": True}, "needs arguments"),
        (kernel(), {"rtol": -1}, "from 0 up"),
        ("no such file", {}, "cannot read"),
    ],
)
def test_wrong_input_is_a_clear_error(side, options, problem):
    with pytest.raises(tilejit.TileJitError, match=problem):
        tilejit.diff(kernel(), side, **options)


def test_cutile_kernels_with_other_tile_sizes_and_grids():
    pytest.importorskip("cuda.tile")
    from examples.vector_add import vector_add_kernel

    x, y, out = np.random.default_rng(0).random((3, 100), np.float32)
    a, b = ((vector_add_kernel, (x, y, out, tile)) for tile in (32, 64))
    assert tilejit.diff(a, vector_add_kernel).verdict == "equivalent"
    found = tilejit.diff(a, b).to_json()["differences"]
    assert {each["class"] for each in found} == {"performance"}
    assert "ct.store(out" in found[0]["a"]["text"]
    assert tilejit.diff(a, b, run=True, grid=4, grid_b=2).verdict == "equivalent"
    assert tilejit.diff(a, b, run=True, grid=4, grid_b=1).verdict == "different"


def test_the_arrays_in_a_list_are_copied_and_compared():
    ct = pytest.importorskip("cuda.tile")

    @ct.kernel
    def fill(items, value):
        ct.store(items[ct.bid(0)], (0,), ct.full((4,), value, ct.float32))

    items = [np.zeros(4, np.float32) for _ in range(2)]
    for value, verdict in ((1.000001, "equivalent"), (2.0, "different")):
        report = tilejit.diff((fill, (items, 1.0)), (fill, (items, value)), run=True, grid=2)
        assert report.verdict == verdict
    assert not np.any(items)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.mlir").write_text(SOFTMAX)
    Path("same.mlir").write_text(str(tilejit.parse(SOFTMAX)))
    Path("unshifted.mlir").write_text(SOFTMAX.replace("exp %shifted", "exp %values"))
    Path("wrong.mlir").write_text(SOFTMAX.replace("divf", "mulf"))
    swapped = "%out: tile<ptr<f32>>, %x: tile<ptr<f32>>"
    Path("swapped.mlir").write_text(
        SOFTMAX.replace("%x: tile<ptr<f32>>, %out: tile<ptr<f32>>", swapped)
    )
    return lambda words, **options: CliRunner().invoke(
        commands, ["diff", *words.split()], **options
    )


@pytest.mark.parametrize(
    ("words", "status", "shown"),
    [
        ("same.mlir", 0, "equivalent"),
        ("unshifted.mlir", 1, "different: 1 difference"),
        ("unshifted.mlir --run", 0, "all 4 elements agree"),
        ("unshifted.mlir --run --arg x=100,101,102,103", 1, "nan in B"),
        ("wrong.mlir --run --timeout 60", 1, "first mismatch at [0]"),
        ("swapped.mlir", 1, "is %out (parameter 2) in A, %out (parameter 1) in B"),
        ("swapped.mlir --map out=out,x=x", 0, "parameters, B=A: out=out x=x"),
        ("swapped.mlir --run --arg x=4,3,2,1", 0, "parameters, B=A"),
        ("same.mlir --entry softmax --entry-b other", 2, "there is no entry 'other'"),
        ("same.mlir --map x", 2, "expected B_NAME=A_NAME"),
        ("same.mlir --map x=x --map x=out", 2, "twice"),
        ("same.mlir --grid 2", 2, "need --run"),
        ("same.mlir --run --rtol nan", 2, "from 0 up"),
        ("missing.mlir", 2, "cannot read the file"),
    ],
)
def test_the_command(cli, words, status, shown):
    result = cli(f"a.mlir {words}")
    assert (result.exit_code, shown in result.output) == (status, True), result.output


def test_json_from_standard_input(cli):
    report = json.loads(cli("- wrong.mlir --json", input=SOFTMAX).stdout)
    (found,) = report["differences"]
    assert (report["verdict"], found["class"]) == ("different", "semantics")
    assert found["a"]["text"].startswith("%shares = divf")
    assert found["b"]["text"].startswith("%shares = mulf")


def test_bytecode_against_text(cli):
    pytest.importorskip("cuda.tile")
    from examples.ports.kernels import PORTS
    from tilejit.cutile.frontend import bind_kernel

    port = PORTS["vector_add"]
    Path("add.tileirbc").write_bytes(bind_kernel(port.kernel, port.arguments())[0].module.source)
    text = (EXAMPLES / "ports" / "vector_add_rust.mlir").read_text()
    assert cli("add.tileirbc - --map out_ptr=arg6", input=text).exit_code == 0
    result = cli("add.tileirbc - --map out_ptr=arg6", input=text.replace("addf", "mulf"))
    assert result.exit_code == 1
    assert "ct.store(out, (block,), left + right)" in result.output
