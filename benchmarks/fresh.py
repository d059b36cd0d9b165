"""Measurements that need a process of their own: `python -m benchmarks.fresh NAME WORDS...`."""

import json
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import Effort, seconds


def _small_arrays(work: str) -> list[np.ndarray]:
    return [np.ones((128, 128), np.float32) for _ in range(3 if work == "matmul" else 2)]


def first_tilejit_call(work: str) -> float:
    """Off the clock, like `import numba` on the other side, is only the loading of libraries."""
    import llvmlite.binding  # noqa: F401

    import tilejit.cpu  # noqa: F401
    from examples.gemm import gemm
    from examples.softmax import softmax

    function: Any = gemm if work == "matmul" else softmax
    arrays = _small_arrays(work)
    return seconds(lambda: function(*arrays))


def first_numba_call(work: str) -> float:
    """Without `parallel`, which is Numba's quickest compile."""
    import numba

    from benchmarks import loops

    function, arrays = numba.njit(getattr(loops, work)), _small_arrays(work)
    return seconds(lambda: function(*arrays))


def compiles_for_rows() -> float:
    """A launch's compiling is what it takes more than the next one."""
    import tilejit.cpu  # noqa: F401
    from examples.gemm import gemm
    from examples.softmax import softmax

    softmax(*_small_arrays("softmax"))  # so that the compiler is loaded
    a, b, out = np.ones((3, 512, 512), np.float32)
    calls = [partial(gemm, a[:rows], b, out[:rows]) for rows in range(1, 301)]
    times = [seconds(call) - seconds(call) for call in calls]
    return sum(times) / times[0]


def _peak_mebibytes() -> float:
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) / 1024


def matmul_memory(columns: str) -> float:
    """How far a product raises peak memory, in MiB, once its arrays exist and it is compiled."""
    import tilejit.cpu  # noqa: F401
    from examples.gemm import gemm

    gemm(*_small_arrays("matmul"))
    shapes = (256, 4096), (4096, int(columns)), (256, int(columns))
    arrays = [np.ones(shape, np.float32) for shape in shapes]
    before = _peak_mebibytes()
    gemm(*arrays)
    return _peak_mebibytes() - before


def matmul_ratio(threads: str, rounds: str) -> float:
    import tilejit.cpu  # noqa: F401
    from benchmarks.measure import measure
    from benchmarks.workloads import matmul

    case = matmul.f32(2048, 2048, 2048, matmul.USUAL)
    return measure("", "", case, int(threads), Effort(int(rounds), 0.1, 0.01)).ratio


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
