"""Flash attention: softmax(q kᵀ / √d) v, without ever holding the matrix of scores."""

import math
from typing import Any

import cuda.tile as ct
import numpy as np

ZERO = ct.PaddingMode.ZERO


@ct.kernel
def flash_attention_kernel(
    q: ct.Array,
    k: ct.Array,
    v: ct.Array,
    out: ct.Array,
    scale: float,
    past: int,
    CAUSAL: ct.Constant[bool],
    TM: ct.Constant[int],
    TN: ct.Constant[int],
    DEPTH: ct.Constant[int],
) -> None:
    block, head, batch = ct.bid(0), ct.bid(1), ct.bid(2)
    shared_head = head // (q.shape[1] // k.shape[1])
    queries = ct.load(q, (batch, head, block, 0), (1, 1, TM, DEPTH), padding_mode=ZERO)
    queries = queries.reshape((TM, DEPTH))
    first = past + block * TM
    positions = first + ct.arange(TM, dtype=ct.int32)[:, None]

    # Every query of this block sees the keys before `seen_by_all`; none sees those from `end` on.
    seen_by_all = end = k.shape[2]
    if CAUSAL:
        seen_by_all, end = min(end, first + 1), min(end, first + TM)

    peak = ct.full((TM, 1), -math.inf, ct.float32)
    total = ct.zeros((TM, 1), ct.float32)
    mixed = ct.zeros((TM, DEPTH), ct.float32)
    for step in range(ct.cdiv(end, TN)):
        place = (batch, shared_head, step, 0)
        keys = ct.load(k, place, (1, 1, TN, DEPTH), padding_mode=ZERO).reshape((TN, DEPTH))
        scores = ct.mma(queries, keys.transpose(), ct.zeros((TM, TN), ct.float32))
        if (step + 1) * TN > seen_by_all:
            key_positions = step * TN + ct.arange(TN, dtype=ct.int32)[None, :]
            visible = key_positions < end
            if CAUSAL:
                visible = visible & (key_positions <= positions)
            scores = ct.where(visible, scores, -math.inf)

        # The online softmax: when the maximum rises, scale down what was summed so far.
        new_peak = ct.maximum(peak, ct.max(scores, axis=1, keepdims=True) * scale)
        weights = ct.exp2(scores * scale - new_peak)
        decay = ct.exp2(peak - new_peak)
        total = total * decay + ct.sum(weights, axis=1, keepdims=True)
        values = ct.load(v, place, (1, 1, TN, DEPTH), padding_mode=ZERO).reshape((TN, DEPTH))
        mixed = ct.mma(weights.astype(v.dtype), values, mixed * decay)
        peak = new_peak

    result = (mixed / total).astype(out.dtype)
    ct.store(out, (batch, head, block, 0), result.reshape((1, 1, TM, DEPTH)))


def flash_attention(
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    causal: bool = False,
    tile: tuple[int, int] = (128, 128),
    past: int = 0,
    stream: Any = None,
) -> None:
    """Arrays are (batch, head, position, depth). Several heads of q may share one of k and v.

    With a cache of keys and values, `past` is the position of the first query.
    """
    batches, heads, length, depth = q.shape
    scale = math.log2(math.e) / math.sqrt(depth)  # for exp2 in place of exp
    constants = (causal, *tile, 1 << (depth - 1).bit_length())
    grid = (ct.cdiv(length, tile[0]), heads, batches)
    ct.launch(stream, grid, flash_attention_kernel, (q, k, v, out, scale, past, *constants))


if __name__ == "__main__":
    import tilejit.cpu  # noqa: F401

    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 200, 64), np.float32)
    out = np.empty_like(q)
    flash_attention(q, k, v, out, causal=True)
    weights = np.tril(np.exp(q @ k.swapaxes(2, 3) / 8))
    np.testing.assert_allclose(out, weights / weights.sum(3, keepdims=True) @ v, atol=1e-5)
    print(out[0, 0])
