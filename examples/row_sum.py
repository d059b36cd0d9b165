"""Sum each row of a matrix: a reduction over rows longer than a tile."""

from typing import Any

import cuda.tile as ct
import numpy as np


@ct.kernel
def row_sum_kernel(
    x: ct.Array, out: ct.Array, ROWS: ct.Constant[int], COLUMNS: ct.Constant[int]
) -> None:
    block = ct.bid(0)
    partial = ct.zeros((ROWS, COLUMNS), x.dtype)
    for step in range(ct.cdiv(x.shape[1], COLUMNS)):
        partial += ct.load(x, (block, step), (ROWS, COLUMNS), padding_mode=ct.PaddingMode.ZERO)
    ct.store(out, (block,), ct.sum(partial, axis=1))


def row_sum(x: Any, out: Any, tile: tuple[int, int] = (4, 256), stream: Any = None) -> None:
    ct.launch(stream, (ct.cdiv(x.shape[0], tile[0]),), row_sum_kernel, (x, out, *tile))


if __name__ == "__main__":
    import tilejit.cpu  # noqa: F401

    x = np.arange(6000, dtype=np.float32).reshape(6, 1000)
    out = np.empty(6, np.float32)
    row_sum(x, out)
    np.testing.assert_array_equal(out, x.sum(axis=1))
    print(out)
