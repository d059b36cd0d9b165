"""The kernels that GPT-2 needs beyond the examples' layer norm and flash attention."""

import math
from typing import Any

import cuda.tile as ct
import numpy as np

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
GELU_SCALE = math.sqrt(2 / math.pi)

# What a linear layer does with its result before storing it.
PLAIN, GELU, ADD_TO_OUT = range(3)


@ct.kernel
def embed_kernel(
    tokens: ct.Array, meanings: ct.Array, places: ct.Array, out: ct.Array, past: int, WIDTH: Int
) -> None:
    row = ct.bid(0)
    meaning = ct.load(meanings, (ct.load(tokens, (row,), ()), 0), (1, WIDTH))
    ct.store(out, (row, 0), meaning + ct.load(places, (past + row, 0), (1, WIDTH)))


def finish(product: Any, bias: Any, out: Any, row: Any, column: Any, EPILOGUE: int) -> None:
    y = product + ct.load(bias, (column,), (product.shape[1],))
    if EPILOGUE == GELU:
        y = 0.5 * y * (1 + ct.tanh(GELU_SCALE * (y + 0.044715 * y * y * y)))
    if EPILOGUE == ADD_TO_OUT:
        y += ct.load(out, (row, column), product.shape)
    ct.store(out, (row, column), y)


@ct.kernel
def linear_kernel(
    x: ct.Array,
    weight: ct.Array,
    bias: ct.Array,
    out: ct.Array,
    EPILOGUE: Int,
    TM: Int,
    TN: Int,
    TK: Int,
) -> None:
    row, column = ct.bid(0), ct.bid(1)
    product = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(x.shape[1], TK)):
        inputs = ct.load(x, (row, k), (TM, TK), padding_mode=ZERO)
        weights = ct.load(weight, (column, k), (TN, TK), padding_mode=ZERO)
        # Summing each step apart has a quarter of the rounding error of one running sum.
        product += inputs @ weights.transpose()
    finish(product, bias, out, row, column, EPILOGUE)


@ct.kernel
def linear_row_kernel(
    x: ct.Array, weight: ct.Array, bias: ct.Array, out: ct.Array, EPILOGUE: Int, TN: Int, TK: Int
) -> None:
    """For one token each weight is used once, so stream them through a multiply and a sum."""
    column = ct.bid(0)
    partial = ct.zeros((TN, TK), ct.float32)
    for k in range(ct.cdiv(x.shape[1], TK)):
        inputs = ct.load(x, (0, k), (1, TK), padding_mode=ZERO)
        partial += inputs * ct.load(weight, (column, k), (TN, TK), padding_mode=ZERO)
    finish(ct.sum(partial, axis=1)[None, :], bias, out, 0, column, EPILOGUE)


def embed(
    tokens: np.ndarray, meanings: np.ndarray, places: np.ndarray, out: np.ndarray, past: int
) -> None:
    width = 1 << (out.shape[1] - 1).bit_length()
    ct.launch(None, (len(tokens),), embed_kernel, (tokens, meanings, places, out, past, width))


def rows_per_tile(rows: int) -> int:
    return 1 if rows == 1 else 16 if rows <= 32 else 128


def linear(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, out: np.ndarray, epilogue: int = PLAIN
) -> None:
    """x @ weight.T + bias, then the epilogue."""
    (rows, columns), args = out.shape, (x, weight, bias, out, epilogue)
    if rows == 1:
        ct.launch(None, (ct.cdiv(columns, 8),), linear_row_kernel, (*args, 8, 256))
    else:
        height = rows_per_tile(rows)
        grid = (ct.cdiv(rows, height), ct.cdiv(columns, 128))
        ct.launch(None, grid, linear_kernel, (*args, height, 128, 64))
