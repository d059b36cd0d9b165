"""All use of llvmlite: targets, optimisation, machine code, and loading it."""

from __future__ import annotations

import functools
import itertools
import os
import re
import threading
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

from tilejit.errors import UnsupportedError
from tilejit.lowering.target.machine import MOSTLY_PRODUCTS, Machine

_lock = threading.RLock()  # LLVM's global context is not thread-safe
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)

_runs = itertools.count()
_RUNS_FOR_A_BUILDER = 64

_V2 = "sse3 ssse3 sse4.1 sse4.2 popcnt"
_V3 = f"{_V2} avx avx2 fma f16c bmi bmi2"
_V4 = f"{_V3} avx512f avx512dq avx512bw avx512vl"
# LLVM cannot be asked what a named CPU has, and it aborts on some names that it does not know.
X86_CPUS = {
    "x86-64": "",
    **dict.fromkeys(("x86-64-v2", "nehalem", "westmere"), _V2),
    **dict.fromkeys(("x86-64-v3", "haswell", "broadwell", "skylake", "alderlake"), _V3),
    **dict.fromkeys(("znver1", "znver2", "znver3"), _V3),
    **dict.fromkeys(("x86-64-v4", "skylake-avx512", "cascadelake", "icelake-server"), _V4),
    **dict.fromkeys(("sapphirerapids", "znver4", "znver5"), _V4),
}
# What a model has beyond its level. The JIT leaves out those that the host lacks.
_EXTRAS = {
    "alderlake": "avxvnni",
    "cascadelake": "avx512vnni",
    "icelake-server": "avx512vnni avx512vbmi2",
    "sapphirerapids": "avx512vnni avx512vbmi2 avx512fp16 amx-tile amx-int8 amx-bf16",
    **dict.fromkeys(("znver1", "znver2", "znver3"), "sse4a"),
    "znver4": "avx512vnni avx512bf16 sse4a",
    "znver5": "avx512vnni avx512bf16 sse4a avx512vp2intersect",
}
ARM_CPUS = (
    "generic", "cortex-a53", "cortex-a72", "cortex-a76", "neoverse-n1", "neoverse-n2",
    "neoverse-v1", "neoverse-v2", "apple-m1", "apple-m2", "apple-m3", "apple-m4",
)  # fmt: skip
_TRIPLE = re.compile(
    r"(x86_64|aarch64|arm64)(-(unknown|pc|apple))?-(linux(-gnu|-musl)?|(darwin|macosx?)[\d.]*)"
)


@functools.cache
def find_machine(cpu: str | None = None, triple: str | None = None) -> Machine:
    """The host, unless a CPU or a triple is named."""
    host = llvm.get_process_triple()
    if not _TRIPLE.fullmatch(triple or host):
        raise UnsupportedError(
            f"cannot generate code for {triple or host!r}",
            notes=[
                "tilejit supports x86_64 and aarch64, on Linux and macOS: aarch64-linux-gnu, say"
            ],
        )
    if triple is None and cpu in (None, "host", "native"):
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # not every system can tell
            features = ""
        return Machine(host, llvm.get_host_cpu_name(), features)
    triple = (triple or host).replace(
        "-linux", "-unknown-linux", (triple or host).split("-")[1] == "linux"
    )
    known = list(X86_CPUS if triple.startswith("x86_64") else ARM_CPUS)
    cpu = cpu or known[0]
    if cpu not in known:
        raise UnsupportedError(
            f"unknown CPU {cpu!r} for {triple}", notes=[f"known: {', '.join(known)}"]
        )
    features = f"{X86_CPUS.get(cpu, 'neon')} {_EXTRAS.get(cpu, '')}"
    return Machine(triple, cpu, ",".join(f"+{name}" for name in features.split()))


def runnable_machine(cpu: str | None) -> Machine:
    """As `find_machine`, but refuses a CPU whose instructions this one lacks."""
    machine, host = find_machine(cpu), find_machine()
    if machine == host:
        return machine
    if not machine.is_x86:
        return machine._replace(cpu="generic")
    missing = [name for name in X86_CPUS[machine.cpu].split() if not host.has(name)]
    if missing:
        raise UnsupportedError(f"this CPU cannot run code for {cpu}: it lacks {', '.join(missing)}")
    # The name alone would also switch on whatever else that model has.
    level = next(name for name, features in X86_CPUS.items() if features == X86_CPUS[machine.cpu])
    present = (name for name in machine.features.split(",") if host.has(name[1:]))
    return Machine(machine.triple, level, ",".join(present))


def version() -> str:
    return ".".join(map(str, llvm.llvm_version_info))


@functools.cache
def _machine(machine: Machine, level: int = 2) -> Any:
    if machine.triple == llvm.get_process_triple():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu, features=machine.features, opt=level, reloc="pic", codemodel="small"
    )


@functools.cache
def _passes(combines: bool) -> Any:
    """Made once, because making one for each kernel leaks about 9 KB."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    if combines:
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
    else:
        passes.add_aggressive_dce_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    return passes


@functools.lru_cache(maxsize=4)
def _pass_builder(machine: Machine, generation: int) -> Any:
    """Each new builder leaks 1.5 KB, and each run leaves a builder one more callback.

    That callback only skips `optnone` functions, and we have none. Check this for a new llvmlite.
    """
    return llvm.create_pass_builder(_machine(machine), llvm.create_pipeline_tuning_options(2))


def _optimized(text: str, machine: Machine, skip_passes: bool = False) -> Any:
    """Loops arrive vectorised and fused, so a few clean-up passes do what -O2 would."""
    machine = _machine(machine)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.data_layout = str(machine.target_data)
    module.verify()
    if skip_passes:
        return module
    passes = _passes(combines=not text.startswith(MOSTLY_PRODUCTS))
    passes.run(module, _pass_builder(machine, next(_runs) // _RUNS_FOR_A_BUILDER))
    return module


def optimized_ir(text: str, machine: Machine) -> str:
    with _lock, _optimized(text, machine) as module:
        return str(module)


def assembly(text: str, machine: Machine) -> str:
    with _lock, _optimized(text, machine) as module:
        return str(_machine(machine).emit_assembly(module))


def object_code(text: str, machine: Machine, quickly: bool = False) -> bytes:
    """With `quickly`, for code that is not hot, compile sooner and run slower."""
    with _lock, _optimized(text, machine, quickly) as module:
        return bytes(_machine(machine, 0 if quickly else 2).emit_object(module))


class Library:
    """Loaded machine code. Each has a JIT of its own, because a shared one never frees it all."""

    def __init__(self, code: bytes, symbols: Sequence[str]) -> None:
        with _lock:
            _machine(find_machine())
            # The older linker maps code and constants apart, and aborts if they land 2 GiB apart.
            self._jit = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
            builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            for symbol in symbols:
                builder.export_symbol(symbol)
            self._tracker = builder.link(self._jit, "tilejit")
            self.addresses: dict[str, int] = {symbol: self._tracker[symbol] for symbol in symbols}
