"""The forms in which GPU authors write a matrix product, beyond examples/gemm.py."""

from typing import Any

import cuda.tile as ct

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
GROUP = 8  # rows of tiles that a swizzled grid walks together


def product_tile(a: Any, b: Any, row: Any, column: Any, TM: int, TN: int, TK: int) -> Any:
    total = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(a.shape[1], TK)):
        left = ct.load(a, (row, k), (TM, TK), padding_mode=ZERO)
        total = ct.mma(left, ct.load(b, (k, column), (TK, TN), padding_mode=ZERO), total)
    return total


def store_swizzled_tile(a: Any, b: Any, out: Any, number: Any, TM: int, TN: int, TK: int) -> None:
    per_group = GROUP * ct.cdiv(out.shape[1], TN)
    top = number // per_group * GROUP
    height = min(GROUP, ct.cdiv(out.shape[0], TM) - top)
    row, column = top + number % height, number % per_group // height
    ct.store(out, (row, column), product_tile(a, b, row, column, TM, TN, TK).astype(out.dtype))


@ct.kernel
def swizzled(a: ct.Array, b: ct.Array, out: ct.Array, TM: Int, TN: Int, TK: Int) -> None:
    store_swizzled_tile(a, b, out, ct.bid(0), TM, TN, TK)


@ct.kernel
def persistent(a: ct.Array, b: ct.Array, out: ct.Array, TM: Int, TN: Int, TK: Int) -> None:
    tiles = ct.cdiv(out.shape[0], TM) * ct.cdiv(out.shape[1], TN)
    for number in range(ct.bid(0), tiles, ct.num_blocks(0)):
        store_swizzled_tile(a, b, out, number, TM, TN, TK)


@ct.kernel
def bias_relu(
    a: ct.Array, b: ct.Array, bias: ct.Array, out: ct.Array, TM: Int, TN: Int, TK: Int
) -> None:
    row, column = ct.bid(0), ct.bid(1)
    total = product_tile(a, b, row, column, TM, TN, TK) + ct.load(bias, (column,), (TN,))
    ct.store(out, (row, column), ct.maximum(total, 0.0))


@ct.kernel
def linear(x: ct.Array, weight: ct.Array, out: ct.Array, TM: Int, TN: Int, TK: Int) -> None:
    """x @ weight.T, transposing each tile of the weight."""
    row, column = ct.bid(0), ct.bid(1)
    total = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(x.shape[1], TK)):
        left = ct.load(x, (row, k), (TM, TK), padding_mode=ZERO)
        right = ct.load(weight, (column, k), (TN, TK), padding_mode=ZERO)
        total = ct.mma(left, right.transpose(), total)
    ct.store(out, (row, column), total)


@ct.kernel
def batched(a: ct.Array, b: ct.Array, out: ct.Array, TM: Int, TN: Int, TK: Int) -> None:
    row, column, batch = ct.bid(0), ct.bid(1), ct.bid(2)
    total = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(a.shape[2], TK)):
        left = ct.load(a, (batch, row, k), (1, TM, TK), padding_mode=ZERO)
        right = ct.load(b, (batch, k, column), (1, TK, TN), padding_mode=ZERO)
        total = ct.mma(left.reshape((TM, TK)), right.reshape((TK, TN)), total)
    ct.store(out, (batch, row, column), total.reshape((1, TM, TN)))


@ct.kernel
def matvec(weight: ct.Array, x: ct.Array, out: ct.Array, TN: Int, TK: Int) -> None:
    """weight @ x by multiplying and summing, with no mma."""
    block = ct.bid(0)
    partial = ct.zeros((TN, TK), ct.float32)
    for k in range(ct.cdiv(x.shape[0], TK)):
        rows = ct.load(weight, (block, k), (TN, TK), padding_mode=ZERO)
        partial += rows * ct.load(x, (k,), (TK,), padding_mode=ZERO)
    ct.store(out, (block,), ct.sum(partial, axis=1))
