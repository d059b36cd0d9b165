"""A tour of tilejit: Tile IR from a file, the LLVM IR it becomes, and cuTile kernels on the CPU."""

import importlib.util
import sys
import time
import timeit
from pathlib import Path

import numpy as np

import tilejit

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))


def run_tile_ir() -> None:
    print("1. Tile IR from a file (tilejit run examples/softmax.mlir)\n")
    x = np.array([1, 2, 3, 4], np.float32)
    out = np.empty_like(x)
    kernel = tilejit.compile(HERE / "softmax.mlir")
    kernel.launch((1, 1, 1), x, out)
    print(f"   softmax({x}) = {out}\n")

    print("2. Some of the LLVM IR it becomes (tilejit dump examples/softmax.mlir)\n")
    vector_lines = [line.strip() for line in kernel.llvm_ir().splitlines() if "x float>" in line]
    for line in [line for line in vector_lines if line.startswith("%")][:6]:
        print(f"   {line:.96}")


def run_examples() -> bool:
    from examples.catalogue import EXAMPLES, relative_error

    print("\n3. cuTile Python kernels on NumPy arrays (import tilejit.cpu)\n")
    print(f"   {'kernel':24}{'compile and run':>16}   error against NumPy")
    all_match = True
    for name, example in EXAMPLES.items():
        expected, inputs = example.expected(), example.inputs()
        out = np.zeros_like(expected)
        start = time.perf_counter()
        example.launch(*inputs, out)
        seconds = time.perf_counter() - start
        error = relative_error(out, expected)
        all_match &= error <= example.tolerance
        verdict = "ok" if error <= example.tolerance else "WRONG"
        print(f"   {name:24}{seconds * 1e3:13.0f} ms   {error:.1e} {verdict}")
    return all_match


def race_numpy() -> None:
    from examples.catalogue import numpy_softmax
    from examples.gemm import gemm
    from examples.softmax import softmax

    print("\n4. Speed beside NumPy, best of 5 (make bench measures properly)\n")
    a, b, out = np.random.default_rng(0).random((3, 2048, 2048), np.float32)
    races = {
        "softmax 2048x2048": (lambda: softmax(a, out), lambda: numpy_softmax(a)),
        "matmul 2048x2048x2048": (lambda: gemm(a, b, out), lambda: np.matmul(a, b, out=out)),
    }
    for name, sides in races.items():
        ours, theirs = (min(timeit.repeat(side, number=1, repeat=5)) * 1e3 for side in sides)
        print(f"   {name:24}tilejit {ours:7.1f} ms   NumPy {theirs:7.1f} ms   {theirs / ours:.2f}x")


def main() -> int:
    run_tile_ir()
    if not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.tile")):
        print("\nThe rest of the demo needs the cuda-tile package: see docs/cutile.md.")
        return 0
    import tilejit.cpu  # noqa: F401

    all_match = run_examples()
    race_numpy()
    return 0 if all_match else 1


if __name__ == "__main__":
    sys.exit(main())
