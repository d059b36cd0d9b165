"""`cuda.tile.jax`."""

import cuda.tile as ct
import jax
import jax.numpy as jnp
import pytest
from cuda.tile.jax import InputOutput, OutputPlaceholder, cutile_call

from tests.support.gpu_programs.kernels import increment


@ct.kernel
def scale(x, y, factor, size: ct.Constant[int]):
    ct.store(y, (0,), ct.load(x, (0,), (size,), check_bounds=False) * factor)


def scaled(x, size=4):
    return cutile_call((1,), scale, (x, OutputPlaceholder(x.shape, x.dtype), 3.0, size))


def test_kernels_run_under_jit():
    x = jnp.arange(4.0)
    result = jax.jit(lambda x: cutile_call((1,), increment, (InputOutput(scaled(x + 1)),)))(x)
    assert (result.tolist(), x.tolist()) == ([4, 7, 10, 13], [0, 1, 2, 3])


def test_a_fault_names_its_line():
    with pytest.raises(Exception, match=r"jax_calls.py:\d+.*out of bounds"):
        scaled(jnp.arange(4.0), 8).block_until_ready()
