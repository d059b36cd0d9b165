"""On a CPU that slows down for 512-bit registers, kernels that only wait for memory avoid them."""

import cuda.tile as ct
import numpy as np
import pytest

from tests.support.kernels import add_rows, short_product, softmax
from tests.support.launching import assembly_for_launch
from tilejit.runtime.jit import llvm


def polynomial(x, out):
    values = total = ct.load(x, (ct.bid(0), 0), (1, 256))
    total = ((total * values + 2) * values + 3) * values + 4
    ct.store(out, (ct.bid(0), 0), ((total * values + 5) * values + 6) * values)


def repeated_squares(x, out):
    values = ct.load(x, (ct.bid(0), 0), (1, 256))
    for _ in range(x.shape[0]):
        values *= values
    ct.store(out, (ct.bid(0), 0), values)


def larger(x, y, out):
    """Memory-bound, but its one op is an intrinsic of 512 bits."""
    place, shape = (ct.bid(0), 0), (1, 256)
    ct.store(out, place, ct.maximum(ct.load(x, place, shape), ct.load(y, place, shape)))


X, Y, OUT = np.zeros((3, 512, 512), np.float32)
MEMORY_BOUND = {
    "add": (add_rows, (128, 2, 1), (X, Y, OUT, 4)),
    "one row times a transpose": (short_product, (1, 4, 1), (X[:1], Y.T, OUT[:1])),
}
BUSY = {
    "polynomial": (polynomial, (512, 1, 1), (X, OUT)),
    "loop": (repeated_squares, (512, 1, 1), (X, OUT)),
    "intrinsic": (larger, (512, 1, 1), (X, Y, OUT)),
    "softmax": (softmax, (512, 1, 1), (X, OUT)),
    "product": (short_product, (32, 4, 1), (X, Y.T, OUT)),
    "one row times a matrix": (short_product, (1, 4, 1), (X[:1], Y, OUT[:1])),
}


def assembly(launch, cpu):
    function, grid, args = launch
    target = llvm.find_machine(cpu, "x86_64-linux-gnu")
    return assembly_for_launch(ct.kernel(function), grid, args, target)


@pytest.mark.parametrize("name", MEMORY_BOUND)
def test_a_memory_bound_kernel_takes_half_registers_on_skylake_alone(name):
    text = assembly(MEMORY_BOUND[name], "skylake-avx512")
    assert "%ymm" in text and "%zmm" not in text
    assert "%zmm" in assembly(MEMORY_BOUND[name], "icelake-server")


@pytest.mark.parametrize("name", BUSY)
def test_any_other_kernel_keeps_whole_registers(name):
    assert "%zmm" in assembly(BUSY[name], "skylake-avx512")
