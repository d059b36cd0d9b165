"""The cuTile Python references for the ports in this folder. Run it to check all three."""

from pathlib import Path
from typing import Any, NamedTuple

import cuda.tile as ct
import numpy as np

import tilejit

ZERO = ct.PaddingMode.ZERO
TILE, WIDTH, GROUP = 32, 64, 4


@ct.kernel
def vector_add(a: ct.Array, b: ct.Array, out: ct.Array) -> None:
    block = ct.bid(0)
    left = ct.load(a, (block,), (TILE,), padding_mode=ZERO)
    right = ct.load(b, (block,), (TILE,), padding_mode=ZERO)
    ct.store(out, (block,), left + right)


@ct.kernel
def softmax(x: ct.Array, out: ct.Array) -> None:
    row = ct.bid(0)
    values = ct.load(x, (row, 0), (1, WIDTH), padding_mode=ct.PaddingMode.NEG_INF)
    weights = ct.exp(values - ct.max(values, axis=1, keepdims=True))
    ct.store(out, (row, 0), weights / ct.sum(weights, axis=1, keepdims=True))


@ct.kernel
def matmul(a: ct.Array, b: ct.Array, out: ct.Array) -> None:
    rows, columns = ct.cdiv(a.shape[0], TILE), ct.cdiv(b.shape[1], TILE)
    # Blocks walk down GROUP rows of tiles before they move to the next column.
    block, per_group = ct.bid(0), GROUP * columns
    first = block // per_group * GROUP
    height = min(rows - first, GROUP)
    row, column = first + block % height, block % per_group // height
    total = ct.zeros((TILE, TILE), ct.float32)
    for k in range(ct.num_tiles(a, 1, (TILE, TILE))):
        left = ct.load(a, (row, k), (TILE, TILE), padding_mode=ZERO)
        right = ct.load(b, (k, column), (TILE, TILE), padding_mode=ZERO)
        total = ct.mma(left, right, total)
    ct.store(out, (row, column), total.astype(out.dtype))


class Port(NamedTuple):
    kernel: Any
    shapes: list[tuple[int, ...]]
    dtype: type
    grid: int

    def arguments(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [rng.standard_normal(shape).astype(self.dtype) for shape in self.shapes]


PORTS = {
    "vector_add": Port(vector_add, [(100,)] * 3, np.float32, 4),
    "softmax": Port(softmax, [(5, 50)] * 2, np.float32, 5),
    "matmul": Port(matmul, [(150, 70), (70, 50), (150, 50)], np.float16, 10),
}
MAPPING = {"out_ptr": "out"}  # the ports take their output first; the rest follows from that

if __name__ == "__main__":
    for name, port in PORTS.items():
        sides = (port.kernel, port.arguments()), Path(__file__).with_name(f"{name}_rust.mlir")
        by_flow = tilejit.diff(*sides, mapping=MAPPING)
        by_results = tilejit.diff(*sides, mapping=MAPPING, run=True, grid=port.grid)
        print(f"== {name}: {by_flow.verdict} by data flow\n\n{by_results}\n")
        assert by_flow.verdict == by_results.verdict == "equivalent"
