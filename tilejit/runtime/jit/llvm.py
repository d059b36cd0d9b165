"""All use of llvmlite: the host, optimisation, machine code, and loading it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

from tilejit.lowering.target.cpus import check_triple, named_machine, runnable_on, tuned
from tilejit.lowering.target.machine import MOSTLY_PRODUCTS, Caches, Machine
from tilejit.system.cpu import cache_sizes
from tilejit.system.libc import JIT_TRIPLE_SUFFIX, c_functions
from tilejit.system.process import fork_safe_lock

_lock = fork_safe_lock()  # LLVM's global context is not thread-safe

_runs = itertools.count()
_RUNS_FOR_A_BUILDER = 64


def _jit_triple() -> str:
    return str(llvm.get_process_triple()) + JIT_TRIPLE_SUFFIX


@functools.cache
def find_machine(cpu: str | None = None, triple: str | None = None) -> Machine:
    """The host, unless a CPU or a triple is named."""
    if triple or cpu not in (None, "host", "native"):
        return named_machine(cpu, triple or _jit_triple())
    check_triple(triple := _jit_triple())
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # not every system can tell
        features = ""
    return tuned(Machine(triple, llvm.get_host_cpu_name(), features, Caches.of(cache_sizes())))


@functools.cache
def runnable_machine(cpu: str | None) -> Machine:
    machine, host = find_machine(cpu), find_machine()
    return machine if machine == host else runnable_on(host, machine)


def version() -> str:
    return ".".join(map(str, llvm.llvm_version_info))


@functools.cache
def _target_machine(machine: Machine, level: int = 2) -> Any:
    if machine.triple == _jit_triple():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    # LLVM would shuffle bytes with SSE4a, which is several times slower than without it.
    features = machine.features.replace("+sse4a", "-sse4a")
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu, features=features, opt=level, reloc="pic", codemodel="small"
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
    return llvm.create_pass_builder(
        _target_machine(machine), llvm.create_pipeline_tuning_options(2)
    )


def _optimized(text: str, machine: Machine, skip_passes: bool = False) -> Any:
    """Loops arrive vectorised and fused, so a few clean-up passes do what -O2 would."""
    module = llvm.parse_assembly(text, llvm.create_context())
    module.data_layout = str(_target_machine(machine).target_data)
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
        return str(_target_machine(machine).emit_assembly(module))


def object_code(text: str, machine: Machine, quickly: bool = False) -> bytes:
    """With `quickly`, for code that is not hot, compile sooner and run slower."""
    if machine.triple.endswith("-elf"):  # that linker reserves no page for its GOT, but shares this
        text += "@tilejit.data = global i64 1\n"
    with _lock, _optimized(text, machine, quickly) as module:
        return bytes(_target_machine(machine, 0 if quickly else 2).emit_object(module))


def _link(code: bytes, symbols: Sequence[str]) -> tuple[Any, list[int]]:
    # The older linker maps code and constants apart, and aborts if they land 2 GiB apart.
    jit = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol in symbols:
        builder.export_symbol(symbol)
    tracker = builder.link(jit, "tilejit")
    return (jit, tracker), [tracker[symbol] for symbol in symbols]


def _link_without_jitlink(code: bytes, symbols: Sequence[str]) -> tuple[Any, list[int]]:
    """llvmlite has none on Windows. Its own memory manager keeps the sections together."""
    for name, address in c_functions().items():
        llvm.add_symbol(name, address)
    empty = llvm.parse_assembly(f'target triple = "{_jit_triple()}"')
    owned = llvm.Target.from_triple(_jit_triple()).create_target_machine()
    engine = llvm.create_mcjit_compiler(empty, owned, use_lmm=True)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine, [engine.get_function_address(symbol) for symbol in symbols]


class Library:
    """Loaded machine code. Each has a JIT of its own, because a shared one never frees it all."""

    def __init__(self, code: bytes, symbols: Sequence[str]) -> None:
        with _lock:
            _target_machine(host := find_machine())
            link = _link_without_jitlink if host.is_windows else _link
            self._owner, addresses = link(code, symbols)
        self.addresses = dict(zip(symbols, addresses, strict=True))
