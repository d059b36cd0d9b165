"""A product's sums stay in registers. A small change makes LLVM spill them, at half the speed."""

import re

import cuda.tile as ct
import numpy as np
import pytest

from examples.flash_attention import flash_attention_kernel
from examples.gpt2.kernels import GELU, linear_kernel
from tests.support.kernels import product
from tests.support.launching import assembly_for_launch
from tilejit.cutile.frontend import bind_kernel
from tilejit.runtime.jit import llvm

Int = ct.Constant[int]
SPILL = r".*[yz]mm.*\(%rsp\).*|.*\(%rsp\).*[yz]mm.*"


@pytest.fixture(params=["x86-64-v3", "znver3", "x86-64-v4", "icelake-server", "znver5"])
def target(request):
    return llvm.find_machine(request.param, "x86_64-linux-gnu")


def main_loops(assembly):
    blocks = re.split(r"\n\.LBB|\n\tj", assembly[assembly.index("\nproduct.") :])
    return [block for block in blocks if block.count("vfmadd") >= 48]


@pytest.mark.parametrize(("side", "dtype"), [(32, np.float32), (64, np.float32), (128, np.float16)])
def test_a_product_as_written(target, side, dtype):
    x = np.zeros((256, 256), dtype)
    kernel = bind_kernel(product, (x, x, x.astype(np.float32), side, side, 32))[0]
    (loop,) = main_loops(kernel.variants.listing("asm", target))
    assert not re.findall(SPILL, loop)


@pytest.mark.parametrize("tile", [(64, 64, 64), (128, 128, 64), (128, 64, 128)])
def test_attention(target, tile):
    x = np.zeros((2, 2, 256, tile[2]), np.float32)
    kernel = bind_kernel(flash_attention_kernel, (x, x, x, x.copy(), 1.0, 0, True, *tile))[0]
    loops = main_loops(kernel.variants.listing("asm", target))
    assert len(loops) == (1 if tile[1] == tile[2] else 2)  # equal shapes share a microkernel
    assert not re.findall(SPILL, "".join(loops))


@ct.kernel
def summed_steps(a, b, out, SIDE: Int):
    total = ct.zeros((SIDE, SIDE), out.dtype)
    for k in range(ct.cdiv(a.shape[1], 64)):
        total += ct.load(a, (ct.bid(0), k), (SIDE, 64)) @ ct.load(b, (k, ct.bid(1)), (64, SIDE))
    ct.store(out, (ct.bid(0), ct.bid(1)), total)


@pytest.mark.parametrize("form", ["f32", "f64", "linear"])
def test_steps_that_are_summed_apart_in_a_large_launch(target, form, monkeypatch):
    a, b, out = np.zeros((3, 1024, 1024), np.float64 if form == "f64" else np.float32)
    kernel, args = summed_steps, (a, b, out, 128)
    if form == "linear":
        kernel, args = linear_kernel, (a, b, a[0], out, GELU, 128, 128, 64)
    (loop,) = main_loops(assembly_for_launch(kernel, (8, 8, 1), args, target))
    assert not re.findall(SPILL, loop)
