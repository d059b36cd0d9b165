"""--grid, --entry, --arg and --save, and the comment that gives defaults for them."""

import json
import os
import pickle
import shlex

import ml_dtypes
import numpy as np
import pytest

from tests.support.cli import copying, invoke, run
from tests.support.platforms import needs_links
from tilejit.harness.storage import from_bits, to_bits, to_numbers
from tilejit.ir import types as t

ELEMENTS = [name for name in t.SCALARS if name not in ("i1", "i4")]


def out(text, *words):
    result = run(text, "--json", *words)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["out"]


def refusal(text, *words):
    result = run(text, *words)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("1,2,3,4", [1, 2, 3, 4]),
        ("x=[1, 2.5, -3e0, 0x10]", [1, 2.5, -3, 16]),
        ("%x = 1 2 3 \u22124", [1, 2, 3, -4]),
        ("-1,2,3,4,", [-1, 2, 3, 4]),
        ("nan,inf,-inf,0x1p-1", ["NaN", "Infinity", "-Infinity", 0.5]),
        ("zeros:4", [0, 0, 0, 0]),
        ("ones:2x2", [1, 1, 1, 1]),
        ("arange:(2, 4)", [0, 1, 2, 3]),
    ],
)
def test_forms_of_a_value(value, expected):
    assert out(copying(), "--arg", value) == expected


def test_rand_is_seeded_and_differs_between_parameters():
    first = out(copying(), "--arg", "rand:4", "--arg", "rand:8")
    assert first == out(copying(), "--arg", "rand:4", "--arg", "rand:8")
    assert len(set(first)) == 8
    assert all(0 <= value <= 1 for value in first)
    assert first[:4] != out(copying(), "--arg", "rand:4", "--arg", "rand:8", "--grid", "0")[:4]


@pytest.mark.parametrize("element", ELEMENTS)
def test_every_element_type_from_a_list_a_generator_and_a_file(element, tmp_path):
    text, path = copying(element), tmp_path / "out.npy"
    assert out(text, "--arg", "1,2,4,2", "--save", f"out={path}") == [1, 2, 4, 2]
    assert np.load(path).tolist() == [1, 2, 4, 2]
    assert out(text, "--arg", path) == [1, 2, 4, 2]
    assert out(text, "--arg", "ones:4") == [1, 1, 1, 1]
    assert out(text, "--arg", "arange:4")[1:3] == [1, 2]


def test_booleans_unsigned_values_and_wide_integers():
    assert out(copying("i1"), "--arg", "true,0,1,false") == [True, False, True, False]
    assert out(copying("i64"), "--arg", f"{2**63 - 1},1,1e3,-1") == [2**63 - 1, 1, 1000, -1]
    assert out(copying("i8"), "--arg", "255,1,1,1", "--arg", "200,0,0,0") == [255, 1, 1, 1]


@pytest.mark.parametrize("element", [t.E4M3, t.E5M2, t.E2M1], ids=str)
def test_small_floats_round_as_ml_dtypes_does(element):
    dtype = getattr(ml_dtypes, element.numpy_name)
    values = np.arange(-384, 384, dtype=np.float32) / 64  # includes ties
    found = to_numbers(from_bits(to_bits(values, element), element), element)
    np.testing.assert_array_equal(found, values.astype(dtype).astype(np.float32))


def test_unnamed_values_fill_the_parameters_that_are_not_named():
    words = "--arg", "1,2,3", "--arg", "2", "--arg", "out=9,9,9"
    assert out(copying(size="?"), *words) == [1, 2, 9]


@pytest.mark.parametrize("grid", ["2", "2,1,1", "2, 1", "(2, 1, 1)", "2x1", " 2 1 1 ", "2,"])
def test_forms_of_a_grid(grid):
    assert out(copying(size="8"), "--arg", "arange:8", "--grid", grid) == list(range(8))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--grid two", "expected whole numbers"),
        ("--grid -1", "expected whole numbers"),
        ("--grid 1,1,1,1", "4 axes"),
        ("--grid 16777216", "limit of 16,777,215"),
        ("--entry other", "no entry 'other'"),
        ("--arg y=1", "no parameter 'y'"),
        ("--arg x=1 --arg x=2", "'x' is given twice"),
        ("--arg 1 --arg 1 --arg 1 --arg 1", "takes 3 arguments, but got 4"),
        ("--arg x=1,,2", "argument 'x': '' is not a number"),
        ("--arg x=1e39", "does not fit f32"),
        ("--arg x=1e999", "does not fit f32"),
        ("--arg x=zero:4", "zeros:, ones:, arange: or rand:"),
        ("--arg x=zeros:-4", "the shape is '-4'"),
        ("--arg x=rand:99999999x99999999", "limit of this machine's memory"),
        (f"--arg x=zeros:0x{'9' * 29}", "limit of this machine's memory"),
        (f"--arg x=zeros:{'1x' * 64}1", "limit of 64 axes"),
        ("--arg x=missing.npy", "cannot read missing.npy: No such file"),
        ("--arg n=1.5", "expected a whole number for i32"),
        ("--arg n=4294967296", "does not fit i32"),
        ("--arg n=1,2", "one i32 number, not an array"),
        ("--save out", "expected NAME=OUT.npy"),
        ("--save n=n.npy", "'n' is a number"),
        ("--save out=no/such/folder.npy", "its folder does not exist"),
        ("--save out=a.npy --save x=./a.npy", "twice"),
        ("--threads 0", "from 1 to"),
        ("--timeout nan", "positive number of seconds"),
    ],
)
def test_a_wrong_option_is_explained(words, message):
    text = "// tilejit: --arg ones:4 --arg zeros:4 --arg 4\n" + copying(size="?")
    assert message in refusal(text, *words.split())


def test_the_command_line_overrides_the_comment_one_parameter_at_a_time():
    text = '// tilejit: --grid "2, 1" --arg x=arange:6\n  // tilejit: --arg=out=ones:6 --arg n=5\n'
    text += copying(size="?")
    assert out(text) == [0, 1, 2, 3, 4, 1]
    assert out(text, "--arg", "n=3") == [0, 1, 2, 1, 1, 1]
    assert out(text, "--grid", "1", "--arg", "6,6,6,6,6") == [6, 6, 6, 6, 1, 1]


def test_each_entry_may_have_its_own_comment():
    text = "".join(
        f"// tilejit: --entry {name}\n// tilejit: --arg x={values}\n{copying(name=name)}"
        for name, values in (("b", "ones:4"), ("a", "arange:4"))
    )
    assert out(text) == [1, 1, 1, 1]
    assert out(text, "--entry", "a") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("comment", "message"),
    [
        ("--arg x=data.npy", "a comment cannot name a file"),
        ("--save out=x.npy", "found '--save'"),
        ("--grid", "--grid needs a value"),
        ("--grid x", "the grid is 'x'"),
        ('--arg "x=1', "no closing quotation"),
    ],
)
def test_a_wrong_comment_is_reported_at_its_line(comment, message):
    error = refusal(f"\n// tilejit: {comment}\n{copying()}")
    assert error.startswith("<stdin>:2:1: error: ")
    assert message in error


GATHER = """entry @k(%out: tile<ptr<i32>>) {
  %lanes = iota : tile<4xi32>
  %two = constant <i32: 2> : tile<4xi32>
  %steps = muli %lanes, %two : tile<4xi32>
  %one = reshape %out : tile<ptr<i32>> -> tile<1xptr<i32>>
  %all = broadcast %one : tile<1xptr<i32>> -> tile<4xptr<i32>>
  %p = offset %all, %steps : tile<4xptr<i32>>, tile<4xi32> -> tile<4xptr<i32>>
  %t = store_ptr_tko weak %p, %lanes : tile<4xptr<i32>>, tile<4xi32> -> token
}"""
MATRIX = """!matrix = tensor_view<2x3xi32, strides=[3,1]>
entry @k(%out: tile<ptr<i32>>) {
  %m = make_tensor_view %out, shape = [2, 3], strides = [3, 1] : !matrix
  %v = make_partition_view %m : partition_view<tile=(2x2), !matrix>
  %i = constant <i32: 0> : tile<i32>
  %x = constant <i32: 7> : tile<2x2xi32>
  %t = store_view_tko weak %x, %v[%i, %i]
      : tile<2x2xi32>, partition_view<tile=(2x2), !matrix>, tile<i32> -> token
}"""


def test_a_pointer_with_a_static_extent_starts_as_zeros():
    assert out(GATHER) == [0, 0, 1, 0, 2, 0, 3]
    assert out(MATRIX) == [[7, 7, 0], [7, 7, 0]]
    assert out(MATRIX.replace("[3,1]", "[1,2]").replace("[3, 1]", "[1, 2]")) == [7, 7, 7, 7, 0, 0]


@pytest.mark.parametrize("given", [[], ["--grid", "1250", "--arg", "n=5000"]])
def test_what_is_missing_comes_with_a_command_that_works(given, tmp_path):
    path = tmp_path / "it's here.mlir"
    path.write_text(copying(size="?"))
    result = invoke("run", path, *given)
    assert result.exit_code == 2
    assert "needs a value for x, out" in result.stderr
    assert "parameters: x: ptr<f32>, out: ptr<f32>, n: i32" in result.stderr
    pasted = invoke(*shlex.split(result.stderr.partition("for example: tilejit")[2]))
    assert (pasted.exit_code, pasted.stdout[:7]) == (0, "out = [")


GRID = np.array([[1, 2], [3, 4]])


@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(GRID, "f4"),
        GRID.astype(">f4"),
        GRID.astype(">f8"),
        GRID,
        GRID.astype("u1"),
    ],
    ids=["fortran", "big-endian", "float64", "int64", "uint8"],
)
def test_any_npy_with_the_same_values_gives_the_same_result(array, tmp_path):
    np.save(tmp_path / "\u00e4=b.npy", array)
    assert out(copying(), "--arg", tmp_path / "\u00e4=b.npy") == [1, 2, 3, 4]


def test_raw_bytes_and_scalars_in_npy_files(tmp_path):
    np.save(tmp_path / "x.npy", np.array([1.5, 2, 3], ml_dtypes.bfloat16))
    np.save(tmp_path / "n.npy", np.int64(2))
    words = "--arg", tmp_path / "x.npy", "--arg", "zeros:3", "--arg", tmp_path / "n.npy"
    assert out(copying("bf16", "?"), *words) == [1.5, 2, 0]


@pytest.mark.parametrize(
    ("array", "element"),
    [
        (np.array([1, 0.1]), "f32"),
        (np.array([1, 1e300]), "f32"),
        (np.array([1, 2**53 + 1]), "f64"),
        (np.array([1, 2**63 - 1]), "f64"),
        (np.array([1, 2.0**63]), "i64"),
        (np.array([1, 2**31]), "i32"),
        (np.array([1, np.nan]), "i32"),
        (np.array([1, 2]), "i1"),
        (np.array([1, 1000], "f4"), "f8E4M3FN"),
        (np.array([1, 1 + 2**-8], "f4"), "bf16"),
    ],
)
def test_a_conversion_that_would_change_a_value_is_refused(array, element, tmp_path):
    np.save(tmp_path / "x.npy", array)
    error = refusal(copying(element), "--arg", tmp_path / "x.npy")
    assert f"holds {array.dtype}, and converting it to {element} would change element [1]" in error


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_files_that_are_not_plain_arrays_are_refused_and_never_unpickled(tmp_path):
    path, sign = tmp_path / "x.npy", tmp_path / "unpickled"
    np.save(path, np.array([MakesFolder(sign)]), allow_pickle=True)
    assert "never loads" in refusal(copying(), "--arg", path)
    path.write_bytes(pickle.dumps(MakesFolder(sign)))
    assert "is not a .npy file" in refusal(copying(), "--arg", path)
    assert not sign.exists()
    np.save(path, np.zeros(4, complex))
    assert "holds complex128" in refusal(copying(), "--arg", path)
    whole, path = path.read_bytes(), tmp_path / "damaged.npy"
    path.write_bytes(whole.replace(b"(4,), }" + b" " * 12, b"(4000000000000,), }"))
    assert "shorter than its header says" in refusal(copying(), "--arg", path)
    (path := tmp_path / "garbled.npy").write_bytes(whole.replace(b"}", b"("))
    assert "cannot read" in refusal(copying(), "--arg", path)


def test_a_failed_run_or_write_leaves_the_old_file_whole(tmp_path, monkeypatch):
    path = tmp_path / "out.npy"
    path.write_bytes(b"old")
    assert run(copying(), "--arg", "1,2", "--save", f"out={path}").exit_code == 1

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    assert "No space left" in refusal(copying(), "--save", f"out={path}")
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("out.npy", b"old")]


@needs_links
def test_saving_over_an_argument_keeps_its_link_and_its_mode(tmp_path):
    real, link = tmp_path / "real.npy", tmp_path / "link.npy"
    np.save(real, np.zeros((2, 2), np.float32))
    real.chmod(0o600)
    link.symlink_to(real)
    out(copying(), "--arg", "arange:4", "--arg", link, "--save", f"out={link}")
    np.testing.assert_array_equal(np.load(real), np.float32([[0, 1], [2, 3]]), strict=True)
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)


def test_saving_over_an_argument_that_another_process_has_open(tmp_path):
    (folder := tmp_path / "my caf\u00e9 \u65e5\u672c").mkdir()
    np.save(path := folder / "out.npy", np.zeros(4, np.float32))
    with open(path, "rb"):
        out(copying(), "--arg", "arange:4", "--arg", f"out={path}", "--save", f"out={path}")
    assert np.load(path).tolist() == [0, 1, 2, 3]
    assert list(folder.iterdir()) == [path]
