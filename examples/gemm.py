"""Matrix multiplication: each block accumulates one tile of the product along K."""

from typing import Any

import cuda.tile as ct
import numpy as np

ZERO = ct.PaddingMode.ZERO


@ct.kernel
def gemm_kernel(
    a: ct.Array,
    b: ct.Array,
    out: ct.Array,
    TM: ct.Constant[int],
    TN: ct.Constant[int],
    TK: ct.Constant[int],
) -> None:
    row, column = ct.bid(0), ct.bid(1)
    total = ct.zeros((TM, TN), ct.int32 if a.dtype == ct.int8 else ct.float32)
    for k in range(ct.cdiv(a.shape[1], TK)):
        left = ct.load(a, (row, k), (TM, TK), padding_mode=ZERO)
        right = ct.load(b, (k, column), (TK, TN), padding_mode=ZERO)
        total = ct.mma(left, right, total)
    ct.store(out, (row, column), total.astype(out.dtype))


def gemm(
    a: Any, b: Any, out: Any, tile: tuple[int, int, int] = (128, 128, 32), stream: Any = None
) -> None:
    """out = a @ b, for f32, f16, bf16 or int8 operands with any strides."""
    grid = (ct.cdiv(out.shape[0], tile[0]), ct.cdiv(out.shape[1], tile[1]))
    ct.launch(stream, grid, gemm_kernel, (a, b, out, *tile))


if __name__ == "__main__":
    import tilejit.cpu  # noqa: F401

    rng = np.random.default_rng(0)
    a, b = rng.random((300, 500), np.float32), rng.random((500, 200), np.float32)
    out = np.empty((300, 200), np.float32)
    gemm(a, b, out)
    np.testing.assert_allclose(out, a @ b, rtol=1e-5)
    print(out)
