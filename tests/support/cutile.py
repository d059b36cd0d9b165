"""cuTile kernels and helpers for the backend's tests. Importing this skips without cuda-tile."""

import importlib.util
import os
import subprocess
import sys
import textwrap

import pytest

pytest.importorskip("tilejit.cpu", exc_type=ImportError)

import cuda.tile as ct

from tilejit.cutile import versions

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


def since(*version):
    return pytest.mark.skipif(versions.version() < version, reason="needs a newer cuda-tile")


def fresh(kernel):
    """The same kernel with nothing compiled yet."""
    return ct.kernel(kernel._pyfunc)


def run_python(directory, source, *args, through=(), **env):
    script = directory / "script.py"
    script.write_text(textwrap.dedent(source))
    command = [sys.executable, *through, str(script), *args]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=directory, env=os.environ | env
    )


@ct.kernel
def copy(x, out):
    ct.store(out, (ct.bid(0),), ct.load(x, (ct.bid(0),), (16,)))


@ct.kernel
def copy_2d(x, out):
    ct.store(out, (0, 0), ct.load(x, (0, 0), (8, 8)))


@ct.kernel
def axpb(x, out, a, b, tile: ct.Constant[int]):
    ct.store(out, (ct.bid(0),), ct.load(x, (ct.bid(0),), (tile,)) * a + b)


@ct.kernel
def put(out, value):
    ct.scatter(out, 0, ct.astype(value, out.dtype))


@ct.kernel
def put_constant(out, value: ct.Constant):
    ct.scatter(out, 0, ct.astype(value, out.dtype))


@ct.kernel
def add_up(xs, out):
    total = ct.zeros((8,), out.dtype)
    for i in range(len(xs)):
        total += ct.load(xs[i], (0,), (8,), padding_mode=ct.PaddingMode.ZERO)
    ct.store(out, (0,), total)
