"""A long matmul on one thread and on two, to compare one operating system with another."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import tilejit.cpu  # noqa: F401
from benchmarks.timing import Effort, Side, race
from examples.gemm import gemm

SIZE = 2048

if __name__ == "__main__":
    a = np.random.default_rng(0).integers(-4, 5, (SIZE, SIZE)).astype(np.float32)
    out = np.empty_like(a)
    sides = {n: Side(lambda: gemm(a, a, out), {"TILEJIT_NUM_THREADS": n}) for n in "12"}
    best = race(sides, Effort(5, 0.5, 0.02))
    np.testing.assert_array_equal(out, a @ a)
    for threads, seconds in best.items():
        print(f"{threads} threads: {2 * SIZE**3 / seconds / 1e9:.1f} GFLOP/s")
    print(f"two against one: {best['1'] / best['2']:.2f}")
