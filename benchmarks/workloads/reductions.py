"""Reductions and scans along each axis, argmax and a histogram."""

from functools import partial

import cuda.tile as ct
import numpy as np
import torch

from benchmarks.workload import Case, Workload, bytes_of, outputs, power_of_two
from examples.row_cumsum import row_cumsum_kernel
from examples.row_sum import row_sum_kernel

Int = ct.Constant[int]
Tile = tuple[int, int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def column_sum_kernel(x: ct.Array, out: ct.Array, ROWS: Int, COLUMNS: Int) -> None:
    total = ct.zeros((COLUMNS,), x.dtype)
    for step in range(ct.cdiv(x.shape[0], ROWS)):
        total += ct.sum(ct.load(x, (step, ct.bid(0)), (ROWS, COLUMNS), padding_mode=ZERO), axis=0)
    ct.store(out, (ct.bid(0),), total)


@ct.kernel
def column_cumsum_kernel(x: ct.Array, out: ct.Array, ROWS: Int, COLUMNS: Int) -> None:
    carry = ct.zeros((1, COLUMNS), x.dtype)
    for step in range(ct.cdiv(x.shape[0], ROWS)):
        tile = ct.load(x, (step, ct.bid(0)), (ROWS, COLUMNS), padding_mode=ZERO)
        ct.store(out, (step, ct.bid(0)), carry + ct.cumsum(tile, axis=0))
        carry += ct.sum(tile, axis=0, keepdims=True)


@ct.kernel
def argmax_kernel(x: ct.Array, out: ct.Array, WIDTH: Int) -> None:
    values = ct.load(x, (ct.bid(0), 0), (1, WIDTH), padding_mode=ct.PaddingMode.NEG_INF)
    ct.store(out, (ct.bid(0),), ct.argmax(values, axis=1))


@ct.kernel
def histogram_kernel(x: ct.Array, counts: ct.Array, TILE: Int) -> None:
    offsets = ct.bid(0) * TILE + ct.arange(TILE, dtype=ct.int32)
    bins = ct.gather(x, offsets, padding_value=-1)  # an atomic outside the array does nothing
    ct.atomic_add(counts, bins, 1, memory_order=ct.MemoryOrder.RELAXED)


def cumsum_by_rows(x: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Far faster than either library's own scan down the columns."""
    out[0] = x[0]
    for above, row, total in zip(out, x[1:], out[1:], strict=False):
        np.add(above, row, out=total)
    return out


def along(rows: int, columns: int, operation: str, axis: int, tile: Tile) -> Case:
    kernel = {
        "sum": (column_sum_kernel, row_sum_kernel),
        "cumsum": (column_cumsum_kernel, row_cumsum_kernel),
    }[operation][axis]
    x, kept = torch.randn(rows, columns), 1 - axis
    out, theirs = outputs(x.shape[kept]) if operation == "sum" else outputs(rows, columns)
    ours = partial(ct.launch, None, (ct.cdiv(x.shape[kept], tile[kept]),), kernel, (x, out, *tile))
    peers = {
        "torch": partial(getattr(torch, operation), x, axis, out=theirs),
        "NumPy": partial(getattr(np, operation), x.numpy(), axis, out=theirs.numpy()),
    }
    if kernel is column_cumsum_kernel:
        peers["NumPy by rows"] = partial(cumsum_by_rows, x.numpy(), theirs.numpy())
    return Case(ours, out, peers, traffic=bytes_of(x, out))


def argmax(rows: int, columns: int) -> Case:
    x, (out, _) = torch.randn(rows, columns), outputs(rows, dtype=torch.int32)
    ours = partial(ct.launch, None, (rows,), argmax_kernel, (x, out, power_of_two(columns)))
    peers = {"torch": partial(torch.argmax, x, 1), "NumPy": partial(np.argmax, x.numpy(), 1)}
    return Case(ours, out, peers, traffic=bytes_of(x, out), tolerance=0)


def histogram(n: int, bins: int, tile: tuple[int]) -> Case:
    x, (counts, _) = torch.randint(bins, (n,), dtype=torch.int32), outputs(bins, dtype=torch.int32)

    def ours() -> None:
        ct.launch(None, (ct.cdiv(n, *tile),), histogram_kernel, (x, counts.zero_(), *tile))

    peers = {
        "torch": partial(torch.bincount, x, minlength=bins),
        "NumPy": partial(np.bincount, x.numpy(), minlength=bins),
    }
    return Case(ours, counts, peers, traffic=bytes_of(x, counts), tolerance=0)


WORKLOADS = [
    Workload("row sum", along, 4096, 4096, operation="sum", axis=1, tile=(4, 256)),
    Workload("row sum", along, 10000, 500, operation="sum", axis=1, tile=(16, 128)),
    Workload("column sum", along, 4096, 4096, operation="sum", axis=0, tile=(32, 128)),
    Workload("column sum", along, 5000, 1000, operation="sum", axis=0, tile=(64, 64)),
    Workload("row cumsum", along, 2048, 3000, operation="cumsum", axis=1, tile=(4, 256)),
    Workload("column cumsum", along, 2048, 3000, operation="cumsum", axis=0, tile=(32, 128)),
    Workload("argmax", argmax, 4096, 4096),
    Workload("argmax", argmax, 8192, 1000),
    Workload("histogram", histogram, 4_000_003, note="256 bins", bins=256, tile=(1024,)),
]
