"""Addition, activations and rotary position embedding."""

import math
from functools import partial

import cuda.tile as ct
import numpy as np
import torch

import tilejit
from benchmarks import ROOT
from benchmarks.workload import Case, Workload, bytes_of, outputs
from examples.vector_add import vector_add

Int = ct.Constant[int]
GELU_SCALE = math.sqrt(2 / math.pi)


@ct.kernel
def gelu_kernel(x: ct.Array, out: ct.Array, TILE: Int) -> None:
    v = ct.load(x, (ct.bid(0),), (TILE,))
    ct.store(out, (ct.bid(0),), 0.5 * v * (1 + ct.tanh(GELU_SCALE * (v + 0.044715 * v * v * v))))


@ct.kernel
def relu_kernel(x: ct.Array, out: ct.Array, TILE: Int) -> None:
    offsets = ct.bid(0) * TILE + ct.arange(TILE, dtype=ct.int32)
    ct.scatter(out, offsets, ct.maximum(ct.gather(x, offsets), 0.0))


@ct.kernel
def swiglu_kernel(gate: ct.Array, up: ct.Array, out: ct.Array, TILE: Int) -> None:
    place = (ct.bid(1), ct.bid(0) * TILE + ct.arange(TILE, dtype=ct.int32))
    gates = ct.gather(gate, place).astype(ct.float32)
    result = gates / (1 + ct.exp(-gates)) * ct.gather(up, place).astype(ct.float32)
    ct.scatter(out, place, result.astype(out.dtype))


@ct.kernel
def rope_kernel(
    x: ct.Array, cos: ct.Array, sin: ct.Array, out: ct.Array, HEADS: Int, HALF: Int
) -> None:
    position = ct.bid(0)
    cosine, sine = ct.load(cos, (position, 0), (1, HALF)), ct.load(sin, (position, 0), (1, HALF))
    low = ct.load(x, (position, 0, 0), (1, HEADS, HALF))
    high = ct.load(x, (position, 0, 1), (1, HEADS, HALF))
    ct.store(out, (position, 0, 0), low * cosine - high * sine)
    ct.store(out, (position, 0, 1), high * cosine + low * sine)


def add(n: int, tile: tuple[int], triton_style: bool = False) -> Case:
    a, b = torch.randn(n), torch.randn(n)
    out, theirs = outputs(n)
    ours = partial(vector_add, a, b, out, *tile)
    if triton_style:
        kernel = tilejit.compile(ROOT / "examples" / "triton_add.mlir")
        ours = partial(kernel.launch, ct.cdiv(n, *tile), a.numpy(), b.numpy(), out.numpy(), n)
    peers = {
        "torch": partial(torch.add, a, b, out=theirs),
        "NumPy": partial(np.add, a.numpy(), b.numpy(), out=theirs.numpy()),
    }
    return Case(ours, out, peers, traffic=bytes_of(a, b, out), tolerance=0)


def gelu(n: int, tile: tuple[int]) -> Case:
    x, (out, theirs) = torch.randn(n), outputs(n)
    ours = partial(ct.launch, None, (ct.cdiv(n, *tile),), gelu_kernel, (x, out, *tile))
    peers = {"torch": partial(torch.ops.aten.gelu.out, x, approximate="tanh", out=theirs)}
    return Case(ours, out, peers, traffic=bytes_of(x, out))


def relu(n: int, tile: tuple[int]) -> Case:
    x, (out, theirs) = torch.randn(n), outputs(n)
    ours = partial(ct.launch, None, (ct.cdiv(n, *tile),), relu_kernel, (x, out, *tile))
    peers = {
        "torch": partial(torch.clamp_min, x, 0, out=theirs),
        "NumPy": partial(np.maximum, x.numpy(), 0, out=theirs.numpy()),
    }
    return Case(ours, out, peers, traffic=bytes_of(x, out), tolerance=0)


def swiglu(rows: int, columns: int, dtype: torch.dtype, tile: tuple[int]) -> Case:
    gate, up = torch.randn(2, rows, columns).to(dtype)
    out, theirs = outputs(rows, columns, dtype=dtype)
    grid = (ct.cdiv(columns, *tile), rows)
    ours = partial(ct.launch, None, grid, swiglu_kernel, (gate, up, out, *tile))
    peers = {"torch": lambda: torch.ops.aten.silu.out(gate, out=theirs).mul_(up)}
    tolerance = 8 * torch.finfo(dtype).eps if dtype == torch.float32 else 2**-7
    return Case(ours, out, peers, traffic=bytes_of(gate, up, out), tolerance=tolerance)


def rope(positions: int, heads: int, depth: int) -> Case:
    x, angles = torch.randn(positions, heads, depth), torch.randn(positions, depth // 2)
    cos, sin = angles.cos(), angles.sin()
    out, theirs = outputs(*x.shape)
    (low, high), (their_low, their_high) = x.chunk(2, dim=2), theirs.chunk(2, dim=2)

    def in_place() -> torch.Tensor:
        torch.mul(low, cos[:, None], out=their_low).addcmul_(high, sin[:, None], value=-1)
        torch.mul(high, cos[:, None], out=their_high).addcmul_(low, sin[:, None])
        return theirs

    args = (x, cos, sin, out, heads, depth // 2)
    ours = partial(ct.launch, None, (positions,), rope_kernel, args)
    return Case(ours, out, {"torch": in_place}, traffic=bytes_of(x, cos, sin, out))


WORKLOADS = [
    Workload("add", add, 1 << 24, tile=(1024,)),
    Workload("add", add, 1_000_003, tile=(128,)),
    Workload("add", add, 1 << 24, note="Triton-style", triton_style=True, tile=(1024,)),
    Workload("GELU", gelu, 1 << 23, tile=(1024,)),
    Workload("ReLU", relu, 5_000_011, note="gather", tile=(256,)),
    Workload("SwiGLU", swiglu, 512, 11008, note="gather", dtype=torch.float32, tile=(1024,)),
    Workload("SwiGLU", swiglu, 512, 11008, note="gather bf16", dtype=torch.bfloat16, tile=(1024,)),
    Workload("RoPE", rope, 2048, 32, 128),
    Workload("RoPE", rope, 3001, 8, 64),
]
