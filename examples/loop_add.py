"""Add a vector to another many times: a tile carried through a loop."""

from typing import Any

import cuda.tile as ct
import numpy as np


@ct.kernel
def loop_add_kernel(
    a: ct.Array, b: ct.Array, out: ct.Array, times: int, TILE: ct.Constant[int]
) -> None:
    block = ct.bid(0)
    total = ct.load(a, (block,), (TILE,))
    step = ct.load(b, (block,), (TILE,))
    for _ in range(times):
        total += step
    ct.store(out, (block,), total)


def loop_add(a: Any, b: Any, out: Any, times: int, tile: int = 256, stream: Any = None) -> None:
    ct.launch(stream, (ct.cdiv(a.shape[0], tile),), loop_add_kernel, (a, b, out, times, tile))


if __name__ == "__main__":
    import tilejit.cpu  # noqa: F401

    a = np.arange(5000, dtype=np.float32)
    out = np.empty_like(a)
    loop_add(a, np.ones_like(a), out, times=10)
    np.testing.assert_array_equal(out, a + 10)
    print(out)
