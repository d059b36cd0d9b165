"""Sparse matrices and graphs."""

import warnings

import cuda.tile as ct
import numpy as np
import torch

from benchmarks.workload import Case, outputs
from benchmarks.workloads.fields.common import ZERO, Int, field, launching, owned

FEATURES = 64


def csr(starts: torch.Tensor, columns: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    with warnings.catch_warnings(action="ignore"):
        shape = (len(starts) - 1,) * 2
        return torch.sparse_csr_tensor(starts, columns, values, shape, check_invariants=False)


def random_indices(limit: int, *shape: int) -> torch.Tensor:
    return torch.randint(limit, shape, dtype=torch.int32)


@ct.kernel
def ell_kernel(columns: ct.Array, values: ct.Array, x: ct.Array, out: ct.Array) -> None:
    total = ct.zeros((1, 128), ct.float32)
    for slot in range(columns.shape[0]):
        where = ct.load(columns, (slot, ct.bid(0)), (1, 128), padding_mode=ZERO)
        total += ct.load(values, (slot, ct.bid(0)), (1, 128)) * ct.gather(x, where)
    ct.store(out, (ct.bid(0),), total.reshape((128,)))


def ell(rows: int, slots: int) -> Case:
    columns = random_indices(rows, slots, rows).sort(0).values
    values, x, (out, _) = torch.randn(slots, rows), torch.randn(rows), outputs(rows)
    starts = torch.arange(rows + 1, dtype=torch.int32) * slots
    matrix = csr(starts, columns.T.flatten(), values.T.flatten())
    ours = launching(ell_kernel, (rows,), (128,), columns, values, x, out)
    return Case(ours, out, {"torch": lambda: matrix @ x})


@ct.kernel
def spmm_kernel(
    starts: ct.Array, columns: ct.Array, values: ct.Array, x: ct.Array, out: ct.Array, WIDTH: Int
) -> None:
    row, total = ct.bid(0), ct.zeros((1, WIDTH), ct.float32)
    for entry in range(ct.gather(starts, row), ct.gather(starts, row + 1)):
        total += ct.gather(values, entry) * ct.load(x, (ct.gather(columns, entry), 0), (1, WIDTH))
    ct.store(out, (row, 0), total)


def spmm(nodes: int) -> Case:
    starts = torch.cat([torch.zeros(1), torch.randint(4, 28, (nodes,)).cumsum(0)]).int()
    columns, values = random_indices(nodes, int(starts[-1])), torch.randn(int(starts[-1]))
    x, (out, _), matrix = (
        torch.randn(nodes, FEATURES),
        outputs(nodes, FEATURES),
        csr(starts, columns, values),
    )
    ours = launching(spmm_kernel, (nodes,), (1,), starts, columns, values, x, out, FEATURES)
    return Case(ours, out, {"torch": lambda: matrix @ x})


@ct.kernel
def messages_kernel(
    sources: ct.Array, targets: ct.Array, x: ct.Array, out: ct.Array, WIDTH: Int
) -> None:
    edge, feature = owned(0, 32)[:, None], ct.arange(WIDTH, dtype=ct.int32)[None, :]
    message = ct.gather(x, (ct.gather(sources, edge), feature))
    ct.atomic_add(out, (ct.gather(targets, edge, padding_value=-1), feature), message)


def messages(nodes: int, edges: int) -> Case:
    (sources, targets), x = random_indices(nodes, 2, edges), torch.randn(nodes, FEATURES)
    (out, theirs), wide = outputs(nodes, FEATURES), targets.long()
    add = launching(messages_kernel, (edges,), (32,), sources, targets, x, out, FEATURES)
    peers = {"torch": lambda: theirs.zero_().index_add_(0, wide, x.index_select(0, sources))}
    return Case(lambda: (out.zero_(), add()), out, peers)


@ct.kernel
def page_rank_kernel(sources: ct.Array, targets: ct.Array, share: ct.Array, out: ct.Array) -> None:
    edge = owned(0, 512)
    target = ct.gather(targets, edge, padding_value=-1)
    ct.atomic_add(out, target, 0.85 * ct.gather(share, ct.gather(sources, edge)))


def page_rank(nodes: int, edges: int) -> Case:
    sources, targets = random_indices(nodes, edges).sort().values, random_indices(nodes, edges)
    share, (out, theirs), wide = torch.rand(nodes), outputs(nodes), targets.long()
    push = launching(page_rank_kernel, (edges,), (512,), sources, targets, share, out)
    peers = {
        "torch": lambda: theirs.zero_().scatter_add_(
            0, wide, (0.85 * share).index_select(0, sources)
        ),
        "NumPy": lambda: np.bincount(wide, (0.85 * share).numpy()[sources.numpy()], nodes),
    }
    return Case(lambda: (out.zero_(), push()), out, peers)


@ct.kernel
def edge_scores_kernel(
    sources: ct.Array, targets: ct.Array, x: ct.Array, out: ct.Array, WIDTH: Int
) -> None:
    edge, feature = owned(0, 16), ct.arange(WIDTH, dtype=ct.int32)[None, :]
    first = ct.gather(x, (ct.gather(sources, edge)[:, None], feature))
    second = ct.gather(x, (ct.gather(targets, edge)[:, None], feature))
    ct.scatter(out, edge, ct.sum(first * second, axis=1))


def edge_scores(nodes: int, edges: int) -> Case:
    (sources, targets), x = random_indices(nodes, 2, edges), torch.randn(nodes, FEATURES)
    peers = {"torch": lambda: x.index_select(0, sources).mul_(x.index_select(0, targets)).sum(1)}
    out, _ = outputs(edges)
    ours = launching(edge_scores_kernel, (edges,), (16,), sources, targets, x, out, FEATURES)
    return Case(ours, out, peers)


WORKLOADS = [
    field("ELL matvec", ell, 100_000, 16),
    field("CSR matmul", spmm, 20_000),
    field("graph messages", messages, 20_000, 100_000, held_out=True),
    field("PageRank push", page_rank, 100_000, 2_000_000),
    field("edge scores", edge_scores, 20_000, 100_000, held_out=True),
]
