"""Kernels for the optimisations that few of the benchmark's workloads take, or need."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cuda.tile as ct
import torch

from benchmarks import matmul_kernels
from benchmarks.workload import Case, Workload
from benchmarks.workloads import attention, matmul, reductions, rows

ZERO = ct.PaddingMode.ZERO


@ct.kernel
def unchecked_copy(x: ct.Array, out: ct.Array) -> None:
    place = ct.bid(0), ct.bid(1)
    ct.store(out, place, ct.load(x, place, (16, 16), check_bounds=False), check_bounds=False)


@ct.kernel
def row_first_copy(x: ct.Array, out: ct.Array) -> None:
    ct.store(out, (ct.bid(0), ct.bid(1)), ct.load(x, (ct.bid(0), ct.bid(1)), (1, 256)) + 1)


@ct.kernel
def flat_grid_copy(x: ct.Array, out: ct.Array) -> None:
    across = ct.cdiv(x.shape[1], 16)
    place = ct.bid(0) // across, ct.bid(0) % across
    ct.store(out, place, ct.load(x, place, (16, 16)) + 1)


@ct.kernel
def negate_in_place(x: ct.Array, out: ct.Array) -> None:
    ct.store(out, (ct.bid(0), 0), -ct.load(out, (ct.bid(0), 0), (1, 1024)))


@ct.kernel
def row_max(x: ct.Array, out: ct.Array) -> None:
    ct.store(out, (ct.bid(0), 0), ct.max(ct.load(x, (ct.bid(0), 0), (1, 1024)), 1, keepdims=True))


@ct.kernel
def row_sums(x: ct.Array, out: ct.Array) -> None:
    total = ct.zeros((4, 1), ct.float32)
    for k in range(ct.cdiv(x.shape[1], 512)):
        total += ct.sum(ct.load(x, (ct.bid(0), k), (4, 512), padding_mode=ZERO), 1, keepdims=True)
    ct.store(out, (ct.bid(0), 0), total)


@ct.kernel
def masked_by_data(x: ct.Array, out: ct.Array) -> None:
    place = ct.bid(0), ct.arange(1024, dtype=ct.int32)
    ct.scatter(out, place, ct.gather(x, place, mask=ct.gather(x, (0, place[1])) > 0))


@ct.kernel
def add_one_number(x: ct.Array, out: ct.Array) -> None:
    ct.atomic_add(out, (0, 0), ct.gather(x, (ct.bid(0), ct.bid(1))))


@ct.kernel
def add_a_row(x: ct.Array, out: ct.Array) -> None:
    columns = ct.arange(1024, dtype=ct.int32)
    ct.atomic_add(out, (ct.bid(0) % 64, columns), ct.gather(x, (ct.bid(0), columns)))


def _case(height: int, width: int, kernel: Any, blocks: Callable[[int, int], Any]) -> Case:
    x, out = torch.randn(height, width), torch.zeros(height, width)
    return Case(partial(ct.launch, None, blocks(height, width), kernel, (x, out)), out, {})


def _workload(kernel: Any, height: int, width: int, blocks: Callable[[int, int], Any]) -> Workload:
    return Workload(kernel._pyfunc.__name__, _case, height, width, kernel=kernel, blocks=blocks)


def _linear(m: int, n: int, k: int, tile: tuple[int, int, int]) -> Case:
    x, weight, out = torch.randn(m, k), torch.randn(n, k), torch.zeros(m, n)
    grid, args = matmul.grid_of(out, tile), (x, weight, out, *tile)
    return Case(partial(ct.launch, None, grid, matmul_kernels.linear, args), out, {})


CASES = [
    _workload(unchecked_copy, 2048, 2048, lambda m, n: (m // 16, n // 16)),
    _workload(row_first_copy, 256, 65536, lambda m, n: (m, n // 256)),
    _workload(flat_grid_copy, 2048, 2048, lambda m, n: (m * n // 256,)),
    _workload(negate_in_place, 256, 1024, lambda m, n: (m,)),
    _workload(row_max, 256, 1024, lambda m, n: (m,)),
    _workload(row_sums, 4096, 4096, lambda m, n: (m // 4,)),
    _workload(masked_by_data, 1024, 1024, lambda m, n: (m,)),
    _workload(add_one_number, 512, 512, lambda m, n: (m, n)),
    _workload(add_a_row, 1024, 1024, lambda m, n: (m,)),
    Workload("linear", _linear, 16, 4096, 1024, tile=(16, 64, 64)),
    Workload("few columns", matmul.f32, 4096, 4, 1024, tile=(64, 4, 64)),
    Workload("attention", attention.prefill, 8, 12, 140, 64, tile=(128, 128)),
    Workload("row sum", reductions.along, 2000, 128, operation="sum", axis=1, tile=(16, 64)),
    Workload("norm", rows.layer_norm, 4096, 300, kernel=rows.layer_norm_gather, tile=(1024,)),
]
