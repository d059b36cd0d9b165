"""Softmax and norms, each with load and store and with gather and scatter."""

import math
from functools import partial
from typing import Any

import cuda.tile as ct
import torch
from torch.nn import functional

from benchmarks import loops
from benchmarks.workload import Case, Workload, bytes_of, outputs, power_of_two, torch_compiled
from examples.layer_norm import layer_norm_kernel
from examples.softmax import softmax_kernel

Int = ct.Constant[int]
EPSILON = 1e-5


@ct.kernel
def softmax_gather(x: ct.Array, out: ct.Array, WIDTH: Int) -> None:
    place = (ct.bid(0), ct.arange(WIDTH, dtype=ct.int32))
    values = ct.gather(x, place, padding_value=-math.inf)
    weights = ct.exp(values - ct.max(values))
    ct.scatter(out, place, weights / ct.sum(weights))


@ct.kernel
def softmax_online(x: ct.Array, out: ct.Array, WIDTH: Int) -> None:
    """Two passes over a row that is too long for one tile."""
    row, steps = ct.bid(0), ct.cdiv(x.shape[1], WIDTH)
    peak, total = ct.full((1, 1), -math.inf, ct.float32), ct.zeros((1, 1), ct.float32)
    for step in range(steps):
        values = ct.load(x, (row, step), (1, WIDTH), padding_mode=ct.PaddingMode.NEG_INF)
        new_peak = ct.maximum(peak, ct.max(values))
        total = total * ct.exp(peak - new_peak) + ct.sum(ct.exp(values - new_peak))
        peak = new_peak
    for step in range(steps):
        ct.store(out, (row, step), ct.exp(ct.load(x, (row, step), (1, WIDTH)) - peak) / total)


@ct.kernel
def layer_norm_gather(
    x: ct.Array, weight: ct.Array, bias: ct.Array, out: ct.Array, epsilon: float, WIDTH: Int
) -> None:
    """Three passes along the row, a tile at a time."""
    row, length, lanes = ct.bid(0), x.shape[1], ct.arange(WIDTH, dtype=ct.int32)
    sums = squares = ct.zeros((WIDTH,), ct.float32)
    for start in range(0, length, WIDTH):
        sums += ct.gather(x, (row, start + lanes))
    mean = ct.sum(sums) / length
    for start in range(0, length, WIDTH):
        centred = ct.where(start + lanes < length, ct.gather(x, (row, start + lanes)) - mean, 0.0)
        squares += centred * centred
    scale = ct.rsqrt(ct.sum(squares) / length + epsilon)
    for start in range(0, length, WIDTH):
        columns = start + lanes
        normal = (ct.gather(x, (row, columns)) - mean) * scale
        result = normal * ct.gather(weight, columns) + ct.gather(bias, columns)
        ct.scatter(out, (row, columns), result)


@ct.kernel
def rms_norm_load(x: ct.Array, weight: ct.Array, out: ct.Array, epsilon: float, WIDTH: Int) -> None:
    values = ct.load(x, (ct.bid(0), 0), (1, WIDTH), padding_mode=ct.PaddingMode.ZERO)
    scale = ct.rsqrt(ct.sum(values * values) / x.shape[1] + epsilon)
    ct.store(out, (ct.bid(0), 0), values * scale * ct.load(weight, (0,), (WIDTH,)))


@ct.kernel
def rms_norm_gather(
    x: ct.Array, weight: ct.Array, out: ct.Array, epsilon: float, WIDTH: Int
) -> None:
    columns = ct.arange(WIDTH, dtype=ct.int32)
    values = ct.gather(x, (ct.bid(0), columns))
    scale = ct.rsqrt(ct.sum(values * values) / x.shape[1] + epsilon)
    ct.scatter(out, (ct.bid(0), columns), values * scale * ct.gather(weight, columns))


def row_launch(kernel: Any, tile: tuple[int] | None, x: torch.Tensor, *args: Any) -> partial[None]:
    """A block for each row. Without a `tile`, one tile holds the row."""
    width = tile[0] if tile else power_of_two(x.shape[1])
    return partial(ct.launch, None, (x.shape[0],), kernel, (x, *args, width))


def softmax(
    rows: int, columns: int, kernel: Any = softmax_kernel, tile: tuple[int] | None = None
) -> Case:
    x = torch.randn(rows, columns)
    out, theirs = outputs(rows, columns)
    eager = {"torch": partial(torch.softmax, x, 1, out=theirs)}
    compiled = {
        "torch.compile": torch_compiled(lambda x: torch.softmax(x, 1), x),
        "Numba": partial(loops.fastest(loops.softmax), x.numpy(), theirs.numpy()),
    }
    return Case(row_launch(kernel, tile, x, out), out, eager, 0, bytes_of(x, out), compiled)


def layer_norm(
    rows: int, columns: int, kernel: Any = layer_norm_kernel, tile: tuple[int] | None = None
) -> Case:
    x, (weight, bias) = torch.randn(rows, columns), torch.randn(2, columns)
    out, _ = outputs(rows, columns)
    args = (x, (columns,), weight, bias, EPSILON)
    eager = {"torch": partial(functional.layer_norm, *args)}
    compiled = {"torch.compile": torch_compiled(lambda *a: functional.layer_norm(*a), *args)}
    ours = row_launch(kernel, tile, x, weight, bias, out, EPSILON)
    return Case(ours, out, eager, 0, bytes_of(x, out), compiled)


def rms_norm(rows: int, columns: int, kernel: Any = rms_norm_load) -> Case:
    x, weight = torch.randn(rows, columns), torch.randn(columns)
    out, theirs = outputs(rows, columns)

    def in_place() -> torch.Tensor:
        length = torch.linalg.vector_norm(x, dim=1, keepdim=True)
        scale = length.square_().div_(columns).add_(EPSILON).rsqrt_()
        return torch.mul(x, scale, out=theirs).mul_(weight)

    args = (x, (columns,), weight, EPSILON)
    eager = {"torch": partial(functional.rms_norm, *args), "torch in place": in_place}
    arrays = (x.numpy(), weight.numpy(), theirs.numpy())
    compiled = {
        "torch.compile": torch_compiled(lambda *a: functional.rms_norm(*a), *args),
        "Numba": partial(loops.fastest(loops.rms_norm), *arrays, EPSILON),
    }
    ours = row_launch(kernel, None, x, weight, out, EPSILON)
    return Case(ours, out, eager, 0, bytes_of(x, out), compiled)


WORKLOADS = [
    Workload("softmax", softmax, 4096, 4096),
    Workload("softmax", softmax, 4096, 1024),
    Workload("softmax", softmax, 8192, 781),
    Workload("softmax", softmax, 4096, 4096, note="gather", kernel=softmax_gather),
    Workload("softmax", softmax, 8192, 781, note="gather", kernel=softmax_gather),
    Workload("softmax", softmax, 128, 50257, note="online", kernel=softmax_online, tile=(2048,)),
    Workload("layer norm", layer_norm, 4096, 4096),
    Workload("layer norm", layer_norm, 8192, 768),
    Workload(
        "layer norm", layer_norm, 4096, 4096, note="gather", kernel=layer_norm_gather, tile=(1024,)
    ),
    Workload("RMS norm", rms_norm, 4096, 4096),
    Workload("RMS norm", rms_norm, 2048, 3000, note="gather", kernel=rms_norm_gather),
]
