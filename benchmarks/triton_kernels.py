"""Softmax, layer norm, matmul and attention, as Triton's users write them."""

import triton
import triton.language as tl
from triton.language import tensor


@triton.jit
def softmax(
    x: tensor, out: tensor, row_stride: tensor, length: tensor, WIDTH: tl.constexpr
) -> None:
    columns = tl.arange(0, WIDTH)
    places, inside = tl.program_id(0) * row_stride + columns, columns < length
    values = tl.load(x + places, mask=inside, other=-float("inf"))
    weights = tl.exp(values - tl.max(values, axis=0))
    tl.store(out + places, weights / tl.sum(weights, axis=0), mask=inside)


@triton.jit
def layer_norm(
    x: tensor,
    weight: tensor,
    bias: tensor,
    out: tensor,
    row_stride: tensor,
    length: tensor,
    epsilon: tensor,
    WIDTH: tl.constexpr,
) -> None:
    """Three passes along the row, a tile at a time."""
    x += tl.program_id(0) * row_stride
    out += tl.program_id(0) * row_stride
    sums = tl.zeros([WIDTH], tl.float32)
    for start in range(0, length, WIDTH):
        columns = start + tl.arange(0, WIDTH)
        sums += tl.load(x + columns, mask=columns < length, other=0.0)
    mean = tl.sum(sums, axis=0) / length
    squares = tl.zeros([WIDTH], tl.float32)
    for start in range(0, length, WIDTH):
        columns = start + tl.arange(0, WIDTH)
        values = tl.load(x + columns, mask=columns < length, other=0.0)
        centred = tl.where(columns < length, values - mean, 0.0)
        squares += centred * centred
    scale = tl.rsqrt(tl.sum(squares, axis=0) / length + epsilon)
    for start in range(0, length, WIDTH):
        columns = start + tl.arange(0, WIDTH)
        inside = columns < length
        normal = (tl.load(x + columns, mask=inside, other=0.0) - mean) * scale
        scaled = normal * tl.load(weight + columns, mask=inside)
        tl.store(out + columns, scaled + tl.load(bias + columns, mask=inside), mask=inside)


@triton.jit
def matmul(
    a: tensor,
    b: tensor,
    out: tensor,
    M: tensor,
    N: tensor,
    K: tensor,
    a_stride: tensor,
    b_stride: tensor,
    out_stride: tensor,
    TM: tl.constexpr,
    TN: tl.constexpr,
    TK: tl.constexpr,
) -> None:
    """Groups of eight row tiles, pointers carried round the loop, and `%` in place of masks."""
    in_group = 8 * tl.cdiv(N, TN)
    first = tl.program_id(0) // in_group * 8
    height = min(tl.cdiv(M, TM) - first, 8)
    rows = (first + tl.program_id(0) % in_group % height) * TM + tl.arange(0, TM)
    columns = tl.program_id(0) % in_group // height * TN + tl.arange(0, TN)
    depths = tl.arange(0, TK)
    left = a + ((rows % M)[:, None] * a_stride + depths[None, :])
    right = b + (depths[:, None] * b_stride + (columns % N)[None, :])
    total = tl.zeros((TM, TN), tl.float32)
    for step in range(tl.cdiv(K, TK)):
        lhs = tl.load(left, mask=depths[None, :] < K - step * TK, other=0.0)
        rhs = tl.load(right, mask=depths[:, None] < K - step * TK, other=0.0)
        total = tl.dot(lhs, rhs, total, input_precision="ieee")
        left += TK
        right += TK * b_stride
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(out + out_stride * rows[:, None] + columns[None, :], total, mask=inside)


@triton.jit
def attention(
    q: tensor,
    k: tensor,
    v: tensor,
    out: tensor,
    length: tensor,
    scale: tensor,
    DEPTH: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    head, depths = tl.program_id(1) * length * DEPTH, tl.arange(0, DEPTH)[None, :]
    rows = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)[:, None]
    queries = tl.load(q + head + rows * DEPTH + depths, mask=rows < length, other=0.0)
    peak = tl.full([QUERIES], -float("inf"), tl.float32)
    total, result = tl.zeros([QUERIES], tl.float32), tl.zeros([QUERIES, DEPTH], tl.float32)
    for start in range(0, length, KEYS):
        columns = start + tl.arange(0, KEYS)
        places, inside = head + columns[:, None] * DEPTH + depths, columns[:, None] < length
        keys = tl.load(k + places, mask=inside, other=0.0)
        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * scale
        scores = tl.where(columns[None, :] < length, scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, axis=1))
        weights, fade = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        total, peak = total * fade + tl.sum(weights, axis=1), new_peak
        values = tl.load(v + places, mask=inside, other=0.0)
        result = tl.dot(weights, values, result * fade[:, None], input_precision="ieee")
    tl.store(out + head + rows * DEPTH + depths, result / total[:, None], mask=rows < length)
