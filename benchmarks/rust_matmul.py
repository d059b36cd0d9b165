"""One matmul kernel from cuTile Rust and from cuTile Python. It needs cargo and the rust extra."""

import subprocess
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import tilejit.cpu  # noqa: F401
from benchmarks.timing import Effort, Side, race
from examples.gemm import gemm

CARGO = [sys.executable, "-m", "tilejit", "exec", "cargo", "run", "--quiet", "--release"]


def speed_against_python(size: int) -> float:
    places = np.arange(size * size).reshape(size, size)
    a, b = ((places % period - 3).astype(np.float32) for period in (7, 11))
    out, folder, pipe = np.empty_like(a), Path(__file__).with_name("rust"), subprocess.PIPE
    with subprocess.Popen(
        [*CARGO, str(size)], cwd=folder, stdin=pipe, stdout=pipe, text=True
    ) as rust:

        def ask(line: str = "") -> str:
            assert rust.stdin and rust.stdout
            print(line, file=rust.stdin, flush=True)
            return rust.stdout.readline()

        gemm(a, b, out)
        np.testing.assert_array_equal(out, a @ b)
        assert int(ask("sum")) == (places % 13 * out.astype(np.int64)).sum()
        best = race(
            {"rust": Side(ask), "python": Side(lambda: gemm(a, b, out))}, Effort(7, 0.5, 0.02)
        )
    return best["python"] / best["rust"]


if __name__ == "__main__":
    for size in (512, 1024, 2048):
        print(f"{size:5}: Rust runs at {speed_against_python(size):.2f} of Python's speed")
