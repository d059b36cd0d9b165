"""Modules and kernels travel to other processes, and compile again there."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import tilejit
from tests.support import ROOT

TEXT = """entry @other() {}
entry @negate(%p: tile<ptr<i32>>) {
  %x, %t = load_ptr_tko weak %p : tile<ptr<i32>> -> tile<i32>, token
  %y = negi %x : tile<i32>
  %u = store_ptr_tko weak %p, %y token=%t : tile<ptr<i32>>, tile<i32> -> token
}"""
# What release 0.1.0 wrote for compile(parse(TEXT, "k.mlir"), "negate", "jit"), with protocol 0.
STORED = (
    b"ctilejit\ncompile\np0\n(ctilejit\nparse\np1\n(V"
    + TEXT.replace("\n", "\\u000a").encode()
    + b"\np2\nVk.mlir\np3\ntp4\nRp5\nVnegate\np6\nVjit\np7\ntp8\nRp9\n."
)


def negated(kernel, values):
    array = np.array(values, np.int32)
    kernel.launch(1, array)
    return array.tolist()


@pytest.mark.parametrize("engine", ["jit", "interp"])
def test_a_kernel_that_has_run_pickles(engine):
    kernel = tilejit.compile(tilejit.parse(TEXT), "negate", engine)
    assert negated(kernel, [3]) == [-3]
    for twin in (pickle.loads(pickle.dumps(kernel)), copy.deepcopy(kernel)):
        assert (twin.engine, negated(twin, [5])) == (engine, [-5])


def test_a_module_needs_its_file_no_more(tmp_path):
    (tmp_path / "k.mlir").write_text(TEXT)
    data = pickle.dumps(tilejit.load(tmp_path / "k.mlir"))
    (tmp_path / "k.mlir").unlink()
    assert negated(tilejit.compile(pickle.loads(data), "negate"), [2]) == [-2]


def test_a_module_from_bytecode_pickles():
    pytest.importorskip("cuda.tile")
    from tests.support.wheel_writer import write_bytecode

    module = tilejit.parse(write_bytecode(tilejit.parse(TEXT)))
    assert negated(tilejit.compile(pickle.loads(pickle.dumps(module)), "negate"), [2]) == [-2]


def test_a_stored_pickle_still_loads():
    assert negated(pickle.loads(STORED), [7]) == [-7]


def test_a_pickle_names_only_what_is_public():
    kernel = tilejit.compile(tilejit.parse(TEXT), "negate")
    assert b"tilejit." not in pickle.dumps(kernel)


def test_kernels_and_their_errors_cross_to_a_spawned_process():
    kernel = tilejit.compile(tilejit.parse(TEXT, "k.mlir"), "negate")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(negated, kernel, [4]).result() == [-4]
        with pytest.raises(tilejit.KernelError, match=r"k\.mlir:3:12: error: out of bounds"):
            pool.submit(negated, kernel, []).result()
        with pytest.raises(TypeError, match="takes 1 argument") as caught:
            pool.submit(kernel.launch, 1).result()
    assert isinstance(caught.value, tilejit.LaunchError)


def test_the_dask_example_on_a_cluster_of_two_processes():
    pytest.importorskip("dask.distributed")
    command = [sys.executable, ROOT / "examples/dask_blocks.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rounds, rest = divmod(150_000_001, 16)
    total = rounds * sum(n * n for n in range(16)) + sum(n * n for n in range(rest))
    assert done.stdout.splitlines() == [
        "572 MiB through two workers of 512 MiB each",
        f"sum of squares: {total}",
    ]
