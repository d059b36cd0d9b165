"""Work that only moves data: transposes and embedding lookup."""

from functools import partial

import cuda.tile as ct
import numpy as np
import torch

from benchmarks.workload import Case, Workload, bytes_of, outputs, power_of_two

Int = ct.Constant[int]


@ct.kernel
def transpose_kernel(x: ct.Array, out: ct.Array, TM: Int, TN: Int) -> None:
    row, column = ct.bid(0), ct.bid(1)
    ct.store(out, (column, row), ct.load(x, (row, column), (TM, TN)).transpose())


@ct.kernel
def embedding_kernel(table: ct.Array, tokens: ct.Array, out: ct.Array, WIDTH: Int) -> None:
    token = ct.load(tokens, (ct.bid(0),), ())
    ct.store(out, (ct.bid(0), 0), ct.load(table, (token, 0), (1, WIDTH)))


@ct.kernel
def embedding_gather_kernel(
    table: ct.Array, tokens: ct.Array, out: ct.Array, ROWS: Int, WIDTH: Int
) -> None:
    rows = ct.bid(0) * ROWS + ct.arange(ROWS, dtype=ct.int32)[:, None]
    columns = ct.arange(WIDTH, dtype=ct.int32)[None, :]
    ct.scatter(out, (rows, columns), ct.gather(table, (ct.gather(tokens, rows), columns)))


def transpose(rows: int, columns: int, tile: tuple[int, int]) -> Case:
    x, (out, theirs) = torch.randn(rows, columns), outputs(columns, rows)
    grid = (ct.cdiv(rows, tile[0]), ct.cdiv(columns, tile[1]))
    ours = partial(ct.launch, None, grid, transpose_kernel, (x, out, *tile))
    peers = {
        "torch": partial(theirs.copy_, x.T),
        # With a third axis torch leaves its one-thread transpose for its threaded copy.
        "torch threaded": partial(theirs[None].copy_, x.T[None]),
        "NumPy": partial(np.ascontiguousarray, x.numpy().T),
    }
    return Case(ours, out, peers, traffic=bytes_of(x, out), tolerance=0)


def embedding(count: int, width: int, vocabulary: int, rows_per_block: int = 1) -> Case:
    table = torch.randn(vocabulary, width)
    tokens = torch.randint(vocabulary, (count,), dtype=torch.int32)
    out, theirs = outputs(count, width)
    kernel, rows = embedding_kernel, ()
    if rows_per_block > 1:
        kernel, rows = embedding_gather_kernel, (rows_per_block,)
    args = (table, tokens, out, *rows, power_of_two(width))
    ours = partial(ct.launch, None, (ct.cdiv(count, rows_per_block),), kernel, args)
    peers = {
        "torch": partial(torch.index_select, table, 0, tokens, out=theirs),
        "NumPy": partial(np.take, table.numpy(), tokens.numpy(), 0, theirs.numpy(), "clip"),
    }
    return Case(ours, out, peers, traffic=bytes_of(tokens, out, out), tolerance=0)


WORKLOADS = [
    Workload("transpose", transpose, 2048, 2048, tile=(64, 64)),
    Workload("transpose", transpose, 3000, 1500, tile=(16, 16)),
    Workload("transpose", transpose, 3000, 1500, tile=(256, 256)),
    Workload("embedding", embedding, 8192, 768, 32000),
    Workload("embedding", embedding, 50000, 128, 100000, note="gather", rows_per_block=16),
]
