"""Count the positive elements of a vector: every block adds to one counter, atomically."""

from typing import Any

import cuda.tile as ct
import numpy as np


@ct.kernel
def count_positive_kernel(x: ct.Array, counter: ct.Array, TILE: ct.Constant[int]) -> None:
    values = ct.load(x, (ct.bid(0),), (TILE,), padding_mode=ct.PaddingMode.ZERO)
    ct.atomic_add(counter, 0, ct.sum((values > 0).astype(ct.int32)))


def count_positive(x: Any, counter: Any, tile: int = 256, stream: Any = None) -> None:
    """Adds to counter[0]."""
    ct.launch(stream, (ct.cdiv(x.shape[0], tile),), count_positive_kernel, (x, counter, tile))


if __name__ == "__main__":
    import tilejit.cpu  # noqa: F401

    x = np.random.default_rng(0).standard_normal(100_000, np.float32)
    counter = np.zeros(1, np.int32)
    count_positive(x, counter)
    assert counter[0] == np.count_nonzero(x > 0)
    print(counter)
