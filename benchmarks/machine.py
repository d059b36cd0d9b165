"""The machine: what it is, what it can do at best, and the thread count of every library."""

import ctypes
import importlib.metadata
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm
import threadpoolctl
import torch
from llvmlite import ir

import tilejit
from benchmarks.timing import seconds

CHAINS = 12  # independent sums: enough to fill two FMA units, few enough for 16 registers
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


class Peaks(NamedTuple):
    flops: float  # f32, a second
    bandwidth: float  # bytes read and written, a second


def use_threads(count: int) -> None:
    threadpoolctl.threadpool_limits(count, user_api="blas")
    torch.set_num_threads(count)
    tilejit.set_num_threads(count)


def reuse_freed_memory() -> None:
    """Spare the peers that have no `out=` a page fault for every page of every result."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def _features() -> dict[str, bool]:
    return dict(llvm.get_host_cpu_features())


def has_amx(type: str) -> bool:
    return _features().get("amx-fp16" if type == "f16" else f"amx-{type}", False)


def describe() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    blas = [
        f"{library['internal_api']} {library['version']}, {library.get('architecture')} kernel"
        for library in threadpoolctl.threadpool_info()
        if library["user_api"] == "blas" and "numpy" in library["filepath"]
    ]
    version = importlib.metadata.version
    return (
        f"{model[1] if model else platform.machine()} ({llvm.get_host_cpu_name()}); "
        f"NumPy {version('numpy')} ({', '.join(blas) or 'BLAS unknown'}); "
        f"torch {version('torch')} ({'MKL' if torch.backends.mkl.is_available() else 'no MKL'}); "
        f"Numba {version('numba')}; llvmlite {version('llvmlite')}; "
        f"cuda-tile {version('cuda-tile')}"
    )


def _fma_loop(lanes: int) -> ir.Module:
    """`spin(steps, memory)` does CHAINS vector multiply-adds a step, all in registers."""
    vector, count = ir.VectorType(ir.FloatType(), lanes), ir.IntType(64)
    module = ir.Module()
    fma = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32")
    spin = ir.Function(module, ir.FunctionType(ir.VoidType(), [count, ir.PointerType()]), "spin")
    steps, memory = spin.args
    entry, loop, done = (spin.append_basic_block(name) for name in ("entry", "loop", "done"))

    builder = ir.IRBuilder(entry)
    places = [builder.gep(memory, [count(n)], source_etype=vector) for n in range(CHAINS + 1)]
    factor, *starts = (builder.load(place, typ=vector, align=4) for place in places)
    builder.branch(loop)

    builder.position_at_end(loop)
    left, *sums = builder.phi(count), *(builder.phi(vector) for _ in starts)
    after = [builder.sub(left, count(1)), *(builder.call(fma, [factor, factor, s]) for s in sums)]
    for phi, first, later in zip([left, *sums], [steps, *starts], after, strict=True):
        phi.add_incoming(first, entry)
        phi.add_incoming(later, loop)
    builder.cbranch(builder.icmp_signed(">", after[0], count(0)), loop, done)

    builder.position_at_end(done)
    for total, place in zip(after[1:], places[1:], strict=True):
        builder.store(total, place, align=4)
    builder.ret_void()
    return module


def _peak_flops(threads: int) -> float:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    lanes = 16 if _features().get("avx512f") else 8 if _features().get("avx") else 4
    target = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(_fma_loop(lanes))), target)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)
    spin, steps = signature(engine.get_function_address("spin")), 10_000_000
    memories = [(ctypes.c_float * (lanes * (CHAINS + 1)))() for _ in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        taken = min(
            seconds(lambda: list(pool.map(spin, [steps] * threads, memories))) for _ in range(5)
        )
    return 2 * lanes * CHAINS * steps * threads / taken


def _peak_bandwidth() -> float:
    """Updating an array in place wastes no read on a line that is about to be overwritten."""
    x = torch.ones(1 << 26)
    return 2 * x.nbytes / min(seconds(x.neg_) for _ in range(5))


def measure_peaks(threads: int) -> Peaks:
    return Peaks(_peak_flops(threads), _peak_bandwidth())
