"""The targets that are not a kernel against a peer: waits, scaling and memory."""

import importlib.util
import itertools
import json
import os
import platform
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cuda.tile as ct
import numpy as np
import torch

import tilejit
from benchmarks import ROOT, machine
from benchmarks.growth import GROWTHS, compiler_of
from benchmarks.targets import Verdict
from benchmarks.timing import Call, Effort, Side, environment, race, seconds
from examples.gemm import gemm
from examples.softmax import softmax
from examples.vector_add import vector_add_kernel
from tilejit import limits

ABOUT_TEN = 12
ARENA_MIB = 8  # a generous allowance for one thread's tiles and stack
AVX2_ONLY = {
    "TILEJIT_CPU": "haswell",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}
_unique = itertools.count(1)


def _run(*command: Any, **settings: str) -> str:
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | settings, stdout=subprocess.PIPE, text=True, check=True
    )
    return done.stdout


def _fresh(*words: Any, **settings: str) -> float:
    """One of benchmarks.fresh, with empty caches."""
    with tempfile.TemporaryDirectory() as cache:
        command = (sys.executable, "-m", "benchmarks.fresh", *map(str, words))
        return json.loads(_run(*command, TILEJIT_CACHE_DIR=cache, **settings))


def _over(first: Call, second: Call, effort: Effort, calls: int = 1) -> dict[str, Any]:
    """The first's time over the second's, as a Verdict's figure and detail."""
    first(), second()
    times = race({"first": Side(first), "second": Side(second)}, effort).values()
    return _quotient(*(time / calls for time in times))


def _quotient(top: float, bottom: float) -> dict[str, Any]:
    scale, unit = (1e6, "µs") if top < 1e-3 else (1e3, "ms") if top < 1 else (1, "s")
    return {"figure": top / bottom, "detail": f"{top * scale:.4g} / {bottom * scale:.4g} {unit}"}


def first_compile(threads: int, effort: Effort) -> Iterator[Verdict]:
    for work in ("softmax", "matmul"):
        pairs = [
            (_fresh("first_numba_call", work), _fresh("first_tilejit_call", work))
            for _ in range(effort.rounds)
        ]
        best = _quotient(*map(min, zip(*pairs, strict=True)))
        yield Verdict(f"first compile of {work}, Numba's over ours", at_least=2, **best)


def warm_launch(threads: int, effort: Effort) -> Iterator[Verdict]:
    # Short batches, or only the quicker side's would fit into a neighbour's lulls.
    calls, tensors = 100, [torch.ones(128) for _ in range(3)]
    effort = effort._replace(rounds=4 * effort.rounds)
    a, b, out = tensors
    theirs = partial(timeit.timeit, lambda: torch.add(a, b, out=out), number=calls)
    for kind, arrays in (("NumPy arrays", [x.numpy() for x in tensors]), ("tensors", tensors)):
        launch = partial(ct.launch, None, (1,), vector_add_kernel, (*arrays, 128))
        times = _over(partial(timeit.timeit, launch, number=calls), theirs, effort, calls)
        yield Verdict(f"warm ct.launch of three {kind} over torch.add", at_most=4, **times)


def changing_shapes(threads: int, effort: Effort) -> Iterator[Verdict]:
    def launch_of(length: int) -> Call:
        args = *(torch.ones(length) for _ in range(3)), 128
        return partial(ct.launch, None, (ct.cdiv(length, 128),), vector_add_kernel, args)

    for length in (1040, 1041):  # cuTile's front end tells multiples of 16 from the rest
        (repeat := launch_of(length))()
    pairs = [(seconds(launch_of(length)), seconds(repeat)) for length in range(1042, 2048)]
    times = _quotient(*map(statistics.median, zip(*pairs, strict=True)))
    yield Verdict("warm ct.launch with a new length over a repeat", at_most=5, **times)
    ratio = min(_fresh("compiles_for_rows") for _ in range(min(3, effort.rounds)))
    yield Verdict("compiling a matmul for 1 to 300 rows over its first", ratio, at_most=4)


def start_up(threads: int, effort: Effort) -> Iterator[Verdict]:
    script = Path(sysconfig.get_path("scripts"), "tilejit")
    ours = partial(_run, script, "run", "examples/softmax.mlir")
    imports = partial(_run, sys.executable, "-c", "import numpy, llvmlite.binding, click")
    times = _over(ours, imports, effort)
    yield Verdict("cached tilejit run over importing its libraries", at_most=2, **times)


def two_threads(threads: int, effort: Effort) -> Iterator[Verdict]:
    a, b, out = torch.rand(3, 2048, 2048)

    def product(count: int) -> None:
        machine.use_threads(count)
        gemm(a, b, out)

    if threads >= 2:
        # A turn is a single call here, and on two threads it needs both cores to be quiet.
        effort = effort._replace(rounds=4 * effort.rounds)
        times = _over(partial(product, 1), partial(product, 2), effort)
        yield Verdict("2048³ matmul, one thread's time over two's", at_least=1.8, **times)


def ten_times_the_data(threads: int, effort: Effort) -> Iterator[Verdict]:
    """Against the mean of its tenths. One tenth, repeated, would catch lulls and stay in caches."""
    x, out = torch.rand(2, 40960, 4096)
    tenths = list(zip(x.chunk(10), out.chunk(10), strict=True))
    sides = {
        "whole": Side(partial(softmax, x, out)),
        "tenths": Side(lambda: [softmax(*tenth) for tenth in tenths]),
    }
    for side in sides.values():
        side.call()
    best = race(sides, effort)
    times = _quotient(best["whole"], best["tenths"] / len(tenths))
    yield Verdict("softmax of ten times the data", at_most=ABOUT_TEN, **times)


def peak_memory(threads: int, effort: Effort) -> Iterator[Verdict]:
    """The larger operand is five times the cap on the panel cache."""
    if platform.system() == "Linux":
        count = {"TILEJIT_NUM_THREADS": str(threads)}
        usual, tenfold = (_fresh("matmul_memory", n, **count) for n in (8192, 81920))
        allowed = (limits.PACK_CACHE_BYTES >> 20) + ARENA_MIB * threads
        what = "peak memory beyond the arrays, matmul with a 1280 MiB operand"
        detail = f"{usual:.0f} MiB with a tenth of the data"
        yield Verdict(what, tenfold, at_most=allowed, unit=" MiB", detail=detail)


def staged_module(side: int, stages: int) -> str:
    """Each stage loads a tile, weighs its rows and stores it. No two modules are the same."""
    tile, column = f"tile<{side}x{side}xf32>", f"tile<{side}x1xf32>"
    tensor = "tensor_view<?x?xf32, strides=[?,1]>"
    view = f"partition_view<tile=({side}x{side}), padding_value = zero, {tensor}>"
    body = "".join(
        f"""
        %at{n} = constant <i32: {n}> : tile<i32>
        %x{n}, %read{n} = load_view_tko weak %view[%at{n}, %block] token=%done{n}
            : {view}, tile<i32> -> {tile}, token
        %scale{n} = constant <f32: {next(_unique)}.0e-6> : {tile}
        %scaled{n} = mulf %x{n}, %scale{n} : {tile}
        %e{n} = exp %scaled{n} : {tile}
        %sum{n} = reduce %e{n} dim=1 identities=[0.0 : f32] : {tile} -> tile<{side}xf32>
            (%a: tile<f32>, %b: tile<f32>) {{ %c = addf %a, %b : tile<f32> yield %c : tile<f32> }}
        %column{n} = reshape %sum{n} : tile<{side}xf32> -> {column}
        %sums{n} = broadcast %column{n} : {column} -> {tile}
        %y{n} = divf %e{n}, %sums{n} : {tile}
        %done{n + 1} = store_view_tko weak %y{n}, %view[%at{n}, %block] token=%read{n}
            : {tile}, {view}, tile<i32> -> token"""
        for n in range(stages)
    )
    return f"""cuda_tile.module @probe {{
      entry @stages(%x: tile<ptr<f32>>, %rows: tile<i32>, %columns: tile<i32>) {{
        %block, %y, %z = get_tile_block_id : tile<i32>
        %tensor = make_tensor_view %x, shape = [%rows, %columns], strides = [%columns, 1]
            : tile<i32> -> {tensor}
        %view = make_partition_view %tensor : {view}
        %done0 = make_token : token{body}
      }}
    }}"""


def _compile_stages(side: int, stages: int) -> None:
    x = np.zeros((side * stages, 8), np.float32)
    tilejit.compile(tilejit.parse(staged_module(side, stages))).launch(1, x, *x.shape)


def compile_time(threads: int, effort: Effort) -> Iterator[Verdict]:
    large_tile, small_tile = partial(_compile_stages, 256, 1), partial(_compile_stages, 16, 1)
    times = _over(large_tile, small_tile, effort)
    yield Verdict("compiling a 256x256 tile over a 16x16 one", at_most=2, **times)
    long, usual = partial(_compile_stages, 64, 50), partial(_compile_stages, 64, 5)
    times = _over(long, usual, effort._replace(rounds=4))
    yield Verdict("reading and compiling a module ten times the size", at_most=ABOUT_TEN, **times)


def compile_growth(threads: int, effort: Effort) -> Iterator[Verdict]:
    """The worst of the kernels that grow in their arrays, and of those that grow in their ops."""
    worst: dict[str, list[tuple[float, str]]] = {"arrays": [], "ops": []}
    for name, growth in GROWTHS.items():
        compilers = [compiler_of(growth, growth.usual * times) for times in (10, 1)]
        rounds = [[run() for run in compilers] for _ in range(min(3, effort.rounds))]
        found = _quotient(*map(min, zip(*rounds, strict=True)))
        worst["arrays" if "{n}" in growth.arrays else "ops"].append(
            (found["figure"], f"{name}, {found['detail']}")
        )
    for what, figures in worst.items():
        figure, detail = max(figures)
        detail = f"highest of {len(figures)}: {detail}"
        yield Verdict(f"compiling ten times the {what}", figure, at_most=15, detail=detail)


def avx2_matmul(threads: int, effort: Effort) -> Iterator[Verdict]:
    if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
        ratio = _fresh("matmul_ratio", threads, effort.rounds, **AVX2_ONLY)
        yield Verdict("2048³ f32 matmul with AVX2 alone on both sides", ratio, at_least=0.8)


def deep_checks(threads: int, effort: Effort) -> Iterator[Verdict]:
    (a, b, c), (x, out) = torch.rand(3, 512, 512), torch.rand(2, 2048, 1000)
    works = {"512³ matmul": partial(gemm, a, b, c), "softmax 2048x1000": partial(softmax, x, out)}
    for name, work in works.items():
        sides = {check: Side(work, {"TILEJIT_CHECK": check}) for check in ("all", "bounds")}
        for side in sides.values():
            with environment(side.settings):
                work()
        times = _quotient(*race(sides, effort).values())
        yield Verdict(f"{name} under TILEJIT_CHECK=all over the default", at_most=30, **times)


def triton_forms(threads: int, effort: Effort) -> Iterator[Verdict]:
    if not importlib.util.find_spec("triton"):
        return
    from benchmarks.triton_forms import FORMS

    module = sys.executable, "-m", "benchmarks.triton_forms"
    interpreted = json.loads(_run(*module, TRITON_INTERPRET="1"))
    for name, build in FORMS.items():
        case = build()
        case.ours()
        case.check("cuTile", port := case.eager["cuTile"])
        theirs, ours = race({"cuTile": Side(port), "Triton": Side(case.ours)}, effort).values()
        what = f"Triton's {name}"
        yield Verdict(f"{what}, cuTile's time over it", at_least=0.9, **_quotient(theirs, ours))
        times = _quotient(interpreted[name], ours)
        yield Verdict(f"{what}, TRITON_INTERPRET's time over it", at_least=100, **times)


Probe = Callable[[int, Effort], Iterator[Verdict]]
PROBES: dict[str, Probe] = {
    "first compile": first_compile,
    "compile time": compile_time,
    "compile growth": compile_growth,
    "warm launch": warm_launch,
    "changing shapes": changing_shapes,
    "start-up": start_up,
    "two threads": two_threads,
    "ten times the data": ten_times_the_data,
    "peak memory": peak_memory,
    "AVX2": avx2_matmul,
    "deep checks": deep_checks,
    "Triton forms": triton_forms,
}


def run_probe(probe: Probe, threads: int, effort: Effort) -> list[Verdict]:
    machine.use_threads(threads)
    with tempfile.TemporaryDirectory() as cache, environment({"TILEJIT_CACHE_DIR": cache}):
        return list(probe(threads, effort))
