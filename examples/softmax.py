"""Softmax of each row, with the whole row in one tile."""

from typing import Any

import cuda.tile as ct
import numpy as np


@ct.kernel
def softmax_kernel(x: ct.Array, out: ct.Array, WIDTH: ct.Constant[int]) -> None:
    row = ct.bid(0)
    # Padding of -inf changes neither the maximum nor the sum.
    values = ct.load(x, (row, 0), (1, WIDTH), padding_mode=ct.PaddingMode.NEG_INF)
    weights = ct.exp(values - ct.max(values, axis=1, keepdims=True))
    ct.store(out, (row, 0), weights / ct.sum(weights, axis=1, keepdims=True))


def softmax(x: Any, out: Any, stream: Any = None) -> None:
    rows, columns = x.shape
    width = 1 << (columns - 1).bit_length()  # a tile's sides are powers of two
    ct.launch(stream, (rows,), softmax_kernel, (x, out, width))


if __name__ == "__main__":
    import tilejit.cpu  # noqa: F401

    x = np.array([[1, 2, 3, 4]], np.float32)
    out = np.empty_like(x)
    softmax(x, out)
    np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(), rtol=1e-6)
    print(out)
