"""Flash attention. Sizes are batch x heads x positions x depth; tiles are queries x keys."""

from functools import partial

import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

from benchmarks.workload import Case, Workload, bytes_of, outputs
from examples.flash_attention import flash_attention

Tile = tuple[int, int]


def prefill(
    batches: int,
    heads: int,
    length: int,
    depth: int,
    tile: Tile,
    causal: bool = False,
    group: int = 1,
) -> Case:
    q = torch.randn(batches, heads, length, depth)
    k, v = torch.randn(2, batches, heads // group, length, depth)
    out, _ = outputs(*q.shape)
    peers = {"torch": partial(sdpa, q, k, v, is_causal=causal, enable_gqa=group > 1)}
    flops = (2 if causal else 4) * q.numel() * length
    ours = partial(flash_attention, q, k, v, out, causal, tile)
    return Case(ours, out, peers, flops, bytes_of(q, k, v, out))


def decode(batches: int, heads: int, length: int, depth: int, tile: Tile, group: int) -> Case:
    """One new token. On both sides, the heads that share keys are the rows of one query tile."""
    q = torch.randn(batches, heads // group, group, depth)
    k, v = torch.randn(2, batches, heads // group, length, depth)
    out, _ = outputs(*q.shape)
    ours = partial(flash_attention, q, k, v, out, False, tile)
    peers = {"torch": partial(sdpa, q, k, v)}
    return Case(ours, out, peers, 4 * q.numel() * length, bytes_of(q, k, v, out))


KIND = "attention"
WORKLOADS = [
    Workload(KIND, prefill, 1, 8, 1024, 64, tile=(128, 128)),
    Workload(KIND, prefill, 2, 4, 1000, 64, tile=(64, 64)),
    Workload(KIND, prefill, 1, 8, 2048, 64, note="causal", causal=True, tile=(128, 128)),
    Workload(
        KIND, prefill, 1, 8, 1024, 128, note="causal grouped", causal=True, group=4, tile=(128, 64)
    ),
    Workload(KIND, decode, 2, 32, 4000, 128, note="decode grouped", group=8, tile=(8, 128)),
    Workload(KIND, decode, 2, 12, 2048, 64, note="decode", group=1, tile=(1, 256)),
]
