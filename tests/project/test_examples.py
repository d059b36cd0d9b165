"""The examples give NumPy's answers, at sizes that are not multiples of their tiles."""

import json
import subprocess
import sys

import numpy as np
import pytest

import tilejit
from tests.support import ROOT

pytest.importorskip("cuda.tile")

import tilejit.cpu
from examples.catalogue import EXAMPLES, numpy_attention, relative_error
from examples.flash_attention import flash_attention
from examples.softmax import softmax

FOLDER = ROOT / "examples"
SOFTMAX_OF_1234 = [0.0320586, 0.08714432, 0.23688284, 0.6439143]


@pytest.fixture(params=[1, 3], ids=["one-thread", "three-threads"])
def threads(request):
    tilejit.set_num_threads(request.param)
    yield
    tilejit.set_num_threads(None)


def python(*words):
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, cwd=FOLDER)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_matches_numpy(name, threads):
    example = EXAMPLES[name]
    assert relative_error(example.run(), example.expected()) <= example.tolerance


@pytest.mark.parametrize("name", EXAMPLES)
def test_deep_checks_find_nothing_in_an_example(name, monkeypatch):
    monkeypatch.setenv("TILEJIT_CHECK", "all")
    example = EXAMPLES[name]
    assert relative_error(example.run(), example.expected()) <= example.tolerance


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys", "tile"), [(1, 70, (16, 32)), (70, 33, (32, 16))])
def test_attention_with_unequal_lengths_and_tiles(queries, keys, tile, causal):
    rng = np.random.default_rng(0)
    q = rng.standard_normal((1, 2, queries, 16), np.float32)
    k, v = rng.standard_normal((2, 1, 1, keys, 16), np.float32)
    out = np.empty_like(q)
    flash_attention(q, k, v, out, causal, tile)
    np.testing.assert_allclose(out, numpy_attention(q, k, v, causal), atol=1e-5)


def test_an_error_that_is_not_a_number_is_infinite():
    assert relative_error(np.array([1.0, np.nan]), np.array([1.0, 2.0])) == np.inf
    assert relative_error(np.ones(2), np.ones((2, 1))) == np.inf
    assert relative_error(np.array([1.0, -3.0]), np.array([1.0, -4.0])) == 0.25


def test_softmax_of_1234_from_cuda_tile():
    out = np.empty((1, 4), np.float32)
    softmax(np.array([[1, 2, 3, 4]], np.float32), out)
    np.testing.assert_allclose(out[0], SOFTMAX_OF_1234, rtol=3e-7)


def test_softmax_of_1234_from_tile_ir():
    out = np.empty(4, np.float32)
    tilejit.compile(FOLDER / "softmax.mlir").launch(1, np.array([1, 2, 3, 4], np.float32), out)
    np.testing.assert_allclose(out, SOFTMAX_OF_1234, rtol=3e-7)


@pytest.mark.parametrize("n", [1, 1024, 5003])
def test_triton_style_add(n, threads):
    a, b = np.random.default_rng(0).random((2, n), np.float32)
    out = np.empty_like(a)
    tilejit.compile(FOLDER / "triton_add.mlir").launch(-(-n // 1024), a, b, out, n)
    np.testing.assert_array_equal(out, a + b)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (128, 256, 64), (300, 203, 170)])
def test_triton_style_matmul(m, n, k, threads):
    rng = np.random.default_rng(0)
    a, b = rng.random((m, k), np.float32), rng.random((k, n), np.float32)
    out = np.empty((m, n), np.float32)
    grid = (-(-m // 128), -(-n // 128))
    tilejit.compile(FOLDER / "triton_matmul.mlir").launch(grid, a, b, out, m, n, k)
    np.testing.assert_allclose(out, a.astype(np.float64) @ b, rtol=1e-5)


@pytest.mark.parametrize("name", ["softmax", "triton_add", "triton_matmul"])
def test_a_tile_ir_example_runs_on_the_arguments_in_its_comment(name):
    assert "out" in json.dumps(json.loads(python("-m", "tilejit", "run", f"{name}.mlir", "--json")))


@pytest.mark.parametrize("name", [name for name in EXAMPLES if (FOLDER / f"{name}.py").exists()])
def test_an_example_runs_as_a_script_and_checks_itself(name):
    assert python(f"{name}.py").startswith("[")


def test_the_demo_runs():
    shown = python("demo.py")
    assert "0.643914" in shown
    assert shown.count(" ok\n") == len(EXAMPLES)
