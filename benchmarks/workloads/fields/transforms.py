"""Transforms, searching, top-k and quantisation."""

import math
from functools import partial

import cuda.tile as ct
import numpy as np
import torch

from benchmarks.workload import Case, bytes_of, outputs
from benchmarks.workloads.fields.common import ZERO, Int, field, launching, owned

GROUP = 128  # elements that share a scale


def halves(tile: ct.Tile, size: int) -> tuple[ct.Tile, ct.Tile]:
    """The first and the second half of each run of `2 * size` elements of each row."""
    rows, runs = tile.shape[0], tile.shape[1] // (2 * size)
    pairs, shape = tile.reshape((rows, runs, 2, size)), (rows, runs, 1, size)
    return ct.extract(pairs, (0, 0, 0, 0), shape), ct.extract(pairs, (0, 0, 1, 0), shape)


@ct.kernel
def fft_kernel(x: ct.Array, twiddles: ct.Array, out: ct.Array, BITS: Int) -> None:
    """Stockham's radix-2 form, on planes of real and imaginary parts."""
    n = 1 << BITS
    real = ct.load(x, (0, ct.bid(0), 0), (1, 4, n)).reshape((4, n))
    imag = ct.load(x, (1, ct.bid(0), 0), (1, 4, n)).reshape((4, n))
    for stage in ct.static_iter(range(BITS)):
        shape = 4, n >> stage + 1, 1, 1 << stage
        cos = ct.load(twiddles, (0, stage, 0), (1, 1, n // 2)).reshape((1, *shape[1:]))
        sin = ct.load(twiddles, (1, stage, 0), (1, 1, n // 2)).reshape((1, *shape[1:]))
        (a, b), (c, d) = halves(real, n // 2), halves(imag, n // 2)
        a, b, c, d = a.reshape(shape), b.reshape(shape), c.reshape(shape), d.reshape(shape)
        real = ct.cat((a + b, (a - b) * cos - (c - d) * sin), 2).reshape((4, n))
        imag = ct.cat((c + d, (a - b) * sin + (c - d) * cos), 2).reshape((4, n))
    ct.store(out, (0, ct.bid(0), 0), real[None])
    ct.store(out, (1, ct.bid(0), 0), imag[None])


def fft(rows: int) -> Case:
    bits, n = 8, 256
    x, (out, _) = torch.randn(2, rows, n), outputs(2, rows, n)
    turns = torch.stack([torch.arange(n // 2) >> stage << stage for stage in range(bits)])
    angles = turns.double() * (-2 * math.pi / n)
    twiddles, signal = torch.stack([angles.cos(), angles.sin()]).float(), torch.complex(*x)
    peers = {"torch": lambda: torch.view_as_real(torch.fft.fft(signal)).permute(2, 0, 1)}
    ours = launching(fft_kernel, (rows,), (4,), x, twiddles, out, bits)
    return Case(ours, out, peers, traffic=bytes_of(x, out))


@ct.kernel
def hadamard_kernel(x: ct.Array, out: ct.Array, BITS: Int) -> None:
    values = ct.load(x, (ct.bid(0), 0), (8, 1 << BITS))
    for stage in ct.static_iter(range(BITS)):
        first, second = halves(values, 1 << stage)
        values = ct.cat((first + second, first - second), 2).reshape(values.shape)
    ct.store(out, (ct.bid(0), 0), values)


def hadamard(rows: int) -> Case:
    x, (out, theirs), matrix = torch.randn(rows, 128), outputs(rows, 128), torch.ones(1, 1)
    for _ in range(7):
        matrix = torch.kron(torch.tensor([[1.0, 1], [1, -1]]), matrix)
    ours = launching(hadamard_kernel, (rows,), (8,), x, out, 7)
    peers = {"torch": partial(torch.mm, x, matrix, out=theirs)}
    return Case(ours, out, peers, traffic=bytes_of(x, out))


@ct.kernel
def top_k_kernel(scores: ct.Array, out: ct.Array, K: Int, WIDTH: Int) -> None:
    left = ct.load(scores, (ct.bid(0), 0), (4, WIDTH), padding_mode=ct.PaddingMode.NEG_INF)
    columns = ct.arange(WIDTH, dtype=ct.int32)[None, :]
    for rank in range(K):
        best = ct.argmax(left, axis=1, keepdims=True)
        ct.store(out, (ct.bid(0), rank), best)
        left = ct.where(columns == best, -math.inf, left)


def top_k(rows: int) -> Case:
    scores = torch.rand(rows, 128).argsort().float()  # with no ties
    out, _ = outputs(rows, 8, dtype=torch.int32)
    ours = launching(top_k_kernel, (rows,), (4,), scores, out, 8, 128)
    return Case(ours, out, {"torch": lambda: scores.topk(8).indices}, tolerance=0)


@ct.kernel
def search_kernel(edges: ct.Array, x: ct.Array, out: ct.Array, STEPS: Int) -> None:
    wanted = ct.load(x, (ct.bid(0),), (256,), padding_mode=ZERO)
    low, high = ct.zeros((256,), ct.int32), ct.full((256,), edges.shape[0], ct.int32)
    for _ in range(STEPS):
        middle = (low + high) // 2
        is_after = ct.gather(edges, middle, padding_value=math.inf) < wanted
        low, high = ct.where(is_after, middle + 1, low), ct.where(is_after, high, middle)
    ct.store(out, (ct.bid(0),), low)


def search(count: int, bins: int) -> Case:
    edges, x, (out, _) = (
        torch.randn(bins).sort().values,
        torch.randn(count),
        outputs(count, dtype=torch.int32),
    )
    peers = {
        "torch": partial(torch.searchsorted, edges, x, out_int32=True),
        "NumPy": partial(np.searchsorted, edges.numpy(), x.numpy()),
    }
    ours = launching(search_kernel, (count,), (256,), edges, x, out, bins.bit_length())
    return Case(ours, out, peers, tolerance=0)


@ct.kernel
def quantise_kernel(x: ct.Array, out: ct.Array, scales: ct.Array) -> None:
    values = ct.load(x, (ct.bid(0), ct.bid(1)), (1, GROUP))
    scale = ct.max(ct.abs(values), axis=1, keepdims=True) / 127
    ct.store(out, (ct.bid(0), ct.bid(1)), ct.floor(values / scale + 0.5).astype(ct.int8))
    ct.store(scales, (ct.bid(0), ct.bid(1)), scale)


def quantise(rows: int, groups: int) -> Case:
    x, scales = torch.randn(rows, groups, GROUP), torch.empty(rows, groups)
    (out, theirs), wide = outputs(rows, groups, GROUP, dtype=torch.int8), torch.empty_like(x)

    def in_place() -> torch.Tensor:
        scale = torch.abs(x, out=wide).amax(2, keepdim=True).div_(127)
        return theirs.copy_(torch.div(x, scale, out=wide).add_(0.5).floor_())

    ours = launching(quantise_kernel, (rows, groups), (1, 1), x.flatten(1), out.flatten(1), scales)
    return Case(ours, out, {"torch": in_place}, traffic=bytes_of(x, out), tolerance=1 / 127)


@ct.kernel
def dequantise_kernel(packed: ct.Array, scales: ct.Array, out: ct.Array) -> None:
    row, column = owned(1, 4)[:, None], owned(0, 256)[None, :]
    byte = ct.gather(packed, (row, column // 2)).astype(ct.int32)
    level = ((byte >> column % 2 * 4) & 15) - 8
    ct.scatter(out, (row, column), level * ct.gather(scales, (row, column // GROUP)))


def dequantise(rows: int, groups: int) -> Case:
    packed = torch.randint(256, (rows, groups * GROUP // 2), dtype=torch.uint8)
    scales, (out, theirs) = torch.rand(rows, groups), outputs(rows, groups * GROUP)

    def by_nibbles() -> torch.Tensor:
        theirs[:, ::2], theirs[:, 1::2] = packed & 15, packed >> 4
        return theirs.view(rows, groups, GROUP).sub_(8).mul_(scales[..., None])

    ours = launching(dequantise_kernel, out.shape[::-1], (256, 4), packed, scales, out)
    return Case(ours, out, {"torch": by_nibbles}, traffic=bytes_of(packed, out))


WORKLOADS = [
    field("FFT of 256", fft, 4096),
    field("Hadamard of 128", hadamard, 16384, held_out=True),
    field("top 8 of 128", top_k, 8192),
    field("binary search", search, 500_000, 1000, held_out=True),
    field("int8 quantisation", quantise, 1024, 32),
    field("int4 dequantisation", dequantise, 1024, 32),
]
