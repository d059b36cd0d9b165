"""Matrix products. Sizes are M x N x K, and so are tiles."""

import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import cuda.tile as ct
import numpy as np
import torch

import tilejit
from benchmarks import ROOT
from benchmarks import matmul_kernels as kernels
from benchmarks.workload import Call, Case, Workload, bytes_of, outputs
from examples.gemm import gemm

Tile = tuple[int, int, int]
Tensor = torch.Tensor
USUAL = (128, 128, 32)
RESIDENT_BLOCKS = 16  # a persistent grid has one block for each multiprocessor


def grid_of(out: Tensor, tile: Tile) -> tuple[int, int]:
    return ct.cdiv(out.shape[-2], tile[0]), ct.cdiv(out.shape[-1], tile[1])


def blas(a: Tensor, b: Tensor, out: Tensor) -> dict[str, Call]:
    return {
        "torch": partial(torch.matmul, a, b, out=out),
        "NumPy": partial(np.matmul, a.numpy(), b.numpy(), out=out.numpy()),
    }


def product_case(ours: Call, a: Tensor, b: Tensor, out: Tensor, peers: dict[str, Call]) -> Case:
    flops = 2 * out.numel() * a.shape[-1]
    tolerance = {torch.float16: 2**-10, torch.bfloat16: 2**-7, torch.int32: 0}.get(out.dtype, 1e-5)
    return Case(ours, out, peers, flops, bytes_of(a, b, out), tolerance=tolerance)


def plain(a: Tensor, b: Tensor, out: Tensor, tile: Tile) -> Call:
    return partial(gemm, a, b, out, tile)


def swizzled(a: Tensor, b: Tensor, out: Tensor, tile: Tile) -> Call:
    rows, columns = grid_of(out, tile)
    return partial(ct.launch, None, (rows * columns,), kernels.swizzled, (a, b, out, *tile))


def persistent(a: Tensor, b: Tensor, out: Tensor, tile: Tile) -> Call:
    return partial(ct.launch, None, (RESIDENT_BLOCKS,), kernels.persistent, (a, b, out, *tile))


def linear(a: Tensor, b: Tensor, out: Tensor, tile: Tile) -> Call:
    return partial(ct.launch, None, grid_of(out, tile), kernels.linear, (a, b.T, out, *tile))


def triton_style(a: Tensor, b: Tensor, out: Tensor, tile: Tile) -> Call:
    kernel = tilejit.compile(ROOT / "examples" / "triton_matmul.mlir")
    arrays = (a.numpy(), b.numpy(), out.numpy())
    return partial(kernel.launch, grid_of(out, tile), *arrays, *out.shape, a.shape[1])


def f32(
    m: int, n: int, k: int, tile: Tile, form: Callable[..., Call] = plain, transposed: str = ""
) -> Case:
    a = torch.randn(k, m).T if "a" in transposed else torch.randn(m, k)
    b = torch.randn(n, k).T if "b" in transposed else torch.randn(k, n)
    out, theirs = outputs(m, n)
    return product_case(form(a, b, out, tile), a, b, out, blas(a, b, theirs))


def is_hopeless(own: Callable[..., Any], a: Tensor, b: Tensor) -> bool:
    """Without instructions for a narrow type, torch's own product can take minutes a call."""
    a, b = a[:256, :256].contiguous(), b[:256, :256].contiguous()
    calls = (lambda: own(a, b), lambda: a.float() @ b.float())
    direct, widened = (min(timeit.repeat(call, number=1, repeat=3)) for call in calls)
    return direct > 10 * widened


def narrow(m: int, n: int, k: int, dtype: torch.dtype, tile: Tile) -> Case:
    if dtype == torch.int8:  # sums of these stay far below 2**24, so they are exact in f32
        a, b = (torch.randint(-64, 64, shape, dtype=dtype) for shape in ((m, k), (k, n)))
        own, (out, theirs) = torch._int_mm, outputs(m, n, dtype=torch.int32)
    else:
        a, b = torch.randn(m, k).to(dtype), torch.randn(k, n).to(dtype)
        own, (out, theirs) = torch.matmul, outputs(m, n, dtype=dtype)
    wide_a, wide_b, wide_out = a.float(), b.float(), theirs.float()

    def widened(product: Call) -> Tensor:
        wide_a.copy_(a)
        wide_b.copy_(b)
        product()
        return theirs.copy_(wide_out)

    products = blas(wide_a, wide_b, wide_out)
    peers: dict[str, Call] = {f"{name} f32": partial(widened, products[name]) for name in products}
    if not is_hopeless(own, a, b):
        peers["torch"] = partial(own, a, b, out=theirs)
    return product_case(plain(a, b, out, tile), a, b, out, peers)


def batched(batches: int, m: int, n: int, k: int, tile: Tile) -> Case:
    a, b = torch.randn(batches, m, k), torch.randn(batches, k, n)
    out, theirs = outputs(batches, m, n)
    grid = (*grid_of(out, tile), batches)
    ours = partial(ct.launch, None, grid, kernels.batched, (a, b, out, *tile))
    return product_case(ours, a, b, out, blas(a, b, theirs))


def bias_relu(m: int, n: int, k: int, tile: Tile) -> Case:
    a, b, bias = torch.randn(m, k), torch.randn(k, n), torch.randn(n)
    out, theirs = outputs(m, n)
    ours = partial(ct.launch, None, grid_of(out, tile), kernels.bias_relu, (a, b, bias, out, *tile))
    peers = {"torch": lambda: torch.addmm(bias, a, b, out=theirs).relu_()}
    return product_case(ours, a, b, out, peers)


def matvec(n: int, k: int, tile: tuple[int, int]) -> Case:
    weight, x = torch.randn(n, k), torch.randn(k)
    out, theirs = outputs(n)
    ours = partial(ct.launch, None, (ct.cdiv(n, tile[0]),), kernels.matvec, (weight, x, out, *tile))
    return product_case(ours, weight, x, out, blas(weight, x, theirs))


F32, FORMS = "matmul f32", "matmul"
CUBE = (1024, 1024, 1024)
LINEAR: dict[str, Any] = {"transposed": "b", "form": linear}
WORKLOADS = [
    Workload(F32, f32, *CUBE, tile=USUAL),
    Workload(F32, f32, 2048, 2048, 2048, tile=USUAL),
    Workload(F32, f32, 4096, 4096, 4096, tile=(256, 256, 64)),
    Workload(F32, f32, 1500, 1300, 1100, tile=USUAL),
    Workload(F32, f32, *CUBE, tile=(64, 64, 32)),
    Workload(F32, f32, *CUBE, tile=(32, 32, 32)),
    Workload("matmul f16", narrow, 2048, 2048, 1024, dtype=torch.float16, tile=(128, 256, 64)),
    Workload("matmul f16", narrow, 1000, 1100, 900, dtype=torch.float16, tile=(128, 128, 64)),
    Workload("matmul bf16", narrow, 2048, 2048, 1024, dtype=torch.bfloat16, tile=(128, 256, 64)),
    Workload("matmul bf16", narrow, 1000, 1100, 900, dtype=torch.bfloat16, tile=(128, 128, 64)),
    Workload("matmul int8", narrow, *CUBE, dtype=torch.int8, tile=(128, 128, 64)),
    Workload(FORMS, f32, 256, 256, 256, note="small", tile=(16, 16, 16)),
    Workload(FORMS, f32, *CUBE, note="A transposed", transposed="a", tile=USUAL),
    Workload(FORMS, f32, *CUBE, note="B transposed", tile=USUAL, **LINEAR),
    Workload(FORMS, f32, 2048, 2048, 1024, note="swizzled", form=swizzled, tile=(128, 256, 64)),
    Workload(FORMS, f32, 2048, 2048, 1024, note="persistent", form=persistent, tile=USUAL),
    Workload(FORMS, f32, *CUBE, note="Triton-style", form=triton_style, tile=USUAL),
    Workload(FORMS, batched, 16, 384, 384, 250, note="batched", tile=USUAL),
    Workload(FORMS, bias_relu, 1024, 3072, 768, note="bias and ReLU", tile=USUAL),
    Workload(FORMS, f32, 1, 4096, 4096, note="one row", tile=(16, 128, 64)),
    Workload(FORMS, f32, 1, 4096, 4096, note="one row, B transposed", tile=(16, 64, 64), **LINEAR),
    Workload(FORMS, f32, *CUBE, note="swizzled", form=swizzled, tile=(16, 16, 16)),
    Workload("matvec", matvec, 4096, 4096, tile=(16, 256)),
]
