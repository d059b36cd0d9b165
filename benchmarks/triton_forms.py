"""The same work in Triton and in cuTile. Run as a module, it times the Triton forms once."""

import json
import math
from collections.abc import Callable
from functools import partial

import cuda.tile as ct
import torch
from triton import cdiv

import tilejit.cpu  # noqa: F401
from benchmarks import triton_kernels as kernels
from benchmarks.timing import seconds
from benchmarks.workload import Call, Case, outputs, power_of_two
from benchmarks.workloads.rows import layer_norm_gather
from examples.flash_attention import flash_attention
from examples.gemm import gemm
from examples.softmax import softmax


def _case(in_triton: Call, out: torch.Tensor, in_cutile: Call, theirs: torch.Tensor) -> Case:
    return Case(in_triton, out, {"cuTile": lambda: (in_cutile(), theirs)[1]})


def _softmax(rows: int, length: int) -> Case:
    x, (out, theirs) = torch.randn(rows, length), outputs(rows, length)
    ours = partial(kernels.softmax[rows,], x, out, length, length, power_of_two(length))
    return _case(ours, out, partial(softmax, x, theirs), theirs)


def _layer_norm(rows: int, length: int) -> Case:
    inputs, (out, theirs) = (
        (torch.randn(rows, length), *torch.randn(2, length)),
        outputs(rows, length),
    )
    args = *inputs, out, length, length, 1e-5, power_of_two(length)
    ours = partial(kernels.layer_norm[rows,], *args)
    port = partial(ct.launch, None, (rows,), layer_norm_gather, (*inputs, theirs, *args[-2:]))
    return _case(ours, out, port, theirs)


def _matmul(m: int, n: int, k: int) -> Case:
    a, b, (out, theirs), tile = torch.randn(m, k), torch.randn(k, n), outputs(m, n), (128, 128, 32)
    launch = kernels.matmul[cdiv(m, tile[0]) * cdiv(n, tile[1]),]
    ours = partial(launch, a, b, out, m, n, k, k, n, n, *tile)
    return _case(ours, out, partial(gemm, a, b, theirs, tile), theirs)


def _attention(heads: int, length: int, depth: int) -> Case:
    q, k, v = (torch.randn(1, heads, length, depth) for _ in range(3))
    (out, theirs), tile, scale = outputs(*q.shape), (64, 64), math.log2(math.e) / math.sqrt(depth)
    launch = kernels.attention[cdiv(length, tile[0]), heads]
    ours = partial(launch, q, k, v, out, length, scale, depth, *tile)
    return _case(ours, out, partial(flash_attention, q, k, v, theirs, False, tile), theirs)


FORMS: dict[str, Callable[[], Case]] = {
    "softmax 2048x1000": partial(_softmax, 2048, 1000),
    "layer norm 2048x768": partial(_layer_norm, 2048, 768),
    "matmul 1024x1024x1024": partial(_matmul, 1024, 1024, 1024),
    "matmul 1000x1000x1000": partial(_matmul, 1000, 1000, 1000),
    "attention 4x1000x64": partial(_attention, 4, 1000, 64),
}

if __name__ == "__main__":
    print(json.dumps({name: seconds(build().ours) for name, build in FORMS.items()}))
