"""Layer normalisation of each row, with the whole row in one tile."""

from typing import Any

import cuda.tile as ct
import numpy as np


@ct.kernel
def layer_norm_kernel(
    x: ct.Array,
    weight: ct.Array,
    bias: ct.Array,
    out: ct.Array,
    epsilon: float,
    WIDTH: ct.Constant[int],
) -> None:
    row, columns = ct.bid(0), x.shape[1]
    values = ct.load(x, (row, 0), (1, WIDTH), padding_mode=ct.PaddingMode.ZERO)
    mean = ct.sum(values) / columns
    centred = ct.where(ct.arange(WIDTH, dtype=ct.int32) < columns, values - mean, 0.0)
    normal = centred * ct.rsqrt(ct.sum(centred * centred) / columns + epsilon)
    ct.store(
        out, (row, 0), normal * ct.load(weight, (0,), (WIDTH,)) + ct.load(bias, (0,), (WIDTH,))
    )


def layer_norm(
    x: Any, weight: Any, bias: Any, out: Any, epsilon: float = 1e-5, stream: Any = None
) -> None:
    rows, columns = x.shape
    width = 1 << (columns - 1).bit_length()  # a tile's sides are powers of two
    ct.launch(stream, (rows,), layer_norm_kernel, (x, weight, bias, out, epsilon, width))


if __name__ == "__main__":
    import tilejit.cpu  # noqa: F401

    x = np.random.default_rng(0).standard_normal((4, 768), np.float32)
    out = np.empty_like(x)
    layer_norm(x, np.ones(768, np.float32), np.zeros(768, np.float32), out)
    expected = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(out, expected, atol=1e-5)
    print(out)
