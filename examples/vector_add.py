"""Add two vectors: the smallest useful cuTile kernel."""

from typing import Any

import cuda.tile as ct
import numpy as np


@ct.kernel
def vector_add_kernel(a: ct.Array, b: ct.Array, out: ct.Array, TILE: ct.Constant[int]) -> None:
    block = ct.bid(0)
    # The last tile may hang over the end: loads pad it and the store drops it.
    ct.store(out, (block,), ct.load(a, (block,), (TILE,)) + ct.load(b, (block,), (TILE,)))


def vector_add(a: Any, b: Any, out: Any, tile: int = 1024, stream: Any = None) -> None:
    ct.launch(stream, (ct.cdiv(a.shape[0], tile),), vector_add_kernel, (a, b, out, tile))


if __name__ == "__main__":
    import tilejit.cpu  # noqa: F401

    a = np.arange(5000, dtype=np.float32)
    out = np.empty_like(a)
    vector_add(a, 2 * a, out)
    np.testing.assert_array_equal(out, 3 * a)
    print(out)
