"""Importing the backend: in either order, lightly, and without cuda.tile's native extension."""

import os
import shutil

import cuda.tile as ct
import pytest

from tests.support.cutile import run_python
from tilejit.cutile import versions

PROGRAM = """
import sys
import numpy as np

@ct.kernel
def double(xs, out):
    ct.store(out, (0,), ct.load(xs[1], (0,), (4,)) * 2)

x, out = np.arange(4.0), np.zeros(4)
assert "torch" not in sys.modules or ct.__version__ == "1.4.0"  # which imports it itself
assert not {"cupy", "tilejit.gpu.torch_device"} & set(sys.modules)
ct.launch(None, (1,), double, ([out, x], out))
tuned = ct.tune.exhaustive_search([1], None, lambda n: (n,), double, lambda n: ([x, x], out),
                                  quiet=True)
print(out.tolist(), tuned.best.config, ct._cext.__name__)
"""
RESULT = "[0.0, 2.0, 4.0, 6.0] 1"


@pytest.mark.parametrize("order", ["tilejit.cpu, cuda.tile as ct", "cuda.tile as ct, tilejit.cpu"])
def test_either_import_order_works_and_leaves_torch_alone(tmp_path, order):
    done = run_python(tmp_path, f"import {order}{PROGRAM}")
    assert done.stdout.startswith(RESULT), done.stderr


@pytest.fixture
def mac(tmp_path):
    """cuda-tile as a Mac gets it: the Python files, and no extension that it can load."""
    copy = tmp_path / "cuda" / "tile"
    shutil.copytree(
        os.path.dirname(ct.__file__),
        copy,
        ignore=shutil.ignore_patterns("*.so", "*.pyd"),
        copy_function=shutil.copyfile,
    )
    (tmp_path / "torch.py").write_text("raise ImportError")  # it is optional, and slow to import
    return copy


ON_THE_DEVICE = """
import cuda.tile as ct
import cupy as cp

@ct.kernel
def double(x, out):
    ct.store(out, (0,), ct.load(x, (0,), (4,)) * 2)

out = cp.zeros(4)
ct.launch(cp.cuda.get_current_stream(), (1,), double, (cp.arange(4.0), out))
print(out.tolist(), ct._cext.__name__)
"""
needs_1_4_0 = pytest.mark.skipif(versions.version_name() != "1.4.0", reason="needs cuda-tile 1.4.0")


@needs_1_4_0
def test_1_4_0_runs_without_its_extension(mac, tmp_path):
    done = run_python(tmp_path, f"import tilejit.cpu, cuda.tile as ct{PROGRAM}")
    assert done.stdout == f"{RESULT} tilejit.cutile.extension\n", done.stderr


@needs_1_4_0
def test_and_on_the_imitated_gpu(mac, tmp_path):
    done = run_python(tmp_path, ON_THE_DEVICE, through=("-m", "tilejit", "exec"))
    assert done.stdout == "[0.0, 2.0, 4.0, 6.0] tilejit.cutile.extension\n", done.stderr


@pytest.mark.parametrize(
    ("name", "words"), [("1.7.0", "cuda-tile==1.4.0"), ("1.3.0", "1.4.0 or later")]
)
def test_other_versions_are_refused_by_name(mac, tmp_path, name, words):
    (mac / "VERSION").write_text(name)
    done = run_python(tmp_path, "try: import tilejit.cpu\nexcept ImportError as e: print(e)")
    assert f"cuda-tile {name}" in done.stdout and words in done.stdout, done.stderr
