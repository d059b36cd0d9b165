"""Running sums along each row: a scan, with a carry from one tile to the next."""

from typing import Any

import cuda.tile as ct
import numpy as np


@ct.kernel
def row_cumsum_kernel(
    x: ct.Array, out: ct.Array, ROWS: ct.Constant[int], COLUMNS: ct.Constant[int]
) -> None:
    block = ct.bid(0)
    carry = ct.zeros((ROWS, 1), x.dtype)
    for step in range(ct.cdiv(x.shape[1], COLUMNS)):
        tile = ct.load(x, (block, step), (ROWS, COLUMNS), padding_mode=ct.PaddingMode.ZERO)
        ct.store(out, (block, step), carry + ct.cumsum(tile, axis=1))
        carry += ct.sum(tile, axis=1, keepdims=True)


def row_cumsum(x: Any, out: Any, tile: tuple[int, int] = (4, 256), stream: Any = None) -> None:
    ct.launch(stream, (ct.cdiv(x.shape[0], tile[0]),), row_cumsum_kernel, (x, out, *tile))


if __name__ == "__main__":
    import tilejit.cpu  # noqa: F401

    x = np.arange(3000, dtype=np.int32).reshape(3, 1000)
    out = np.empty_like(x)
    row_cumsum(x, out)
    np.testing.assert_array_equal(out, x.cumsum(axis=1))
    print(out)
