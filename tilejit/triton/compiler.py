"""Stands in for `triton.compile`. Triton's own front end and first passes give the IR."""

from __future__ import annotations

import functools
import os
import time
from collections import namedtuple
from collections.abc import Callable
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.compiler import compiler
from triton.compiler.compiler import ASTSource, CompiledKernel, make_backend

from tilejit.errors import Location, UnsupportedError
from tilejit.runtime import profile
from tilejit.triton.launcher import Launcher
from tilejit.triton.translate.entry import Source

_WITHOUT_TMA = 80  # for this capability, Triton turns descriptors into pointers and masks
_SHARED_BYTES, _REGISTERS = 4096, 32  # programs divide by these to size a grid
compile_for_gpu = compiler.compile


class _Listings(dict[str, Any]):
    """`asm`. Whoever asks for PTX or the like gets it from Triton's own compiler."""

    def __init__(self, compile: Callable[[], Any], launcher: Launcher) -> None:
        self._theirs, self._launcher = functools.cache(lambda: compile().asm), launcher

    def __missing__(self, stage: str) -> Any:
        return self._launcher.listing() if stage == "tileir" else self._theirs()[stage]

    def __contains__(self, stage: object) -> bool:
        return stage == "tileir" or stage in self._theirs()

    def keys(self) -> Any:
        return self._theirs().keys()


def _source(src: Any, target: Any, backend: Any, options: Any) -> Source:
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    try:
        module = src.make_ir(
            target,
            options,
            backend.get_codegen_implementation(options),
            backend.get_module_map(),
            context,
        )
    except Exception as error:
        compiler.filter_traceback(error)
        raise
    backend.make_ttir(module, {}, options, _WITHOUT_TMA)
    # MLIR prints a module in its generic form if it is not valid, and this makes it so.
    module.set_attr("generic", ir.builder(context).get_bool_attr(True))
    library = os.path.dirname(triton.__file__) + os.sep
    return Source(str(module), module.get_entry_func_name(), library, options.enable_fp_fusion)


class CpuKernel(CompiledKernel):
    module = None
    n_regs, n_spills, n_max_threads = _REGISTERS, 0, 1024

    def __init__(self, src: Any, target: Any, given: dict[str, Any]) -> None:
        backend, start = make_backend(target), time.perf_counter()
        options = backend.parse_options({**given, **src.parse_options()})
        self.src, self.hash = src, src.hash()  # which also finds the globals that it depends on
        source = _source(src, target, backend, options)
        known = {**vars(options), "name": source.name, "hash": self.hash, "target": target}
        known |= {"shared": _SHARED_BYTES, "tmem_size": 0, "global_scratch_size": 0}
        self.metadata = namedtuple("KernelMetadata", sorted(known))(**known)
        self.name, self.function, self.packed_metadata = source.name, None, None
        self._run = Launcher(source, src.signature)
        profile.compiled(self._run.function, start)
        self.asm = _Listings(functools.partial(compile_for_gpu, src, target, given), self._run)

    def _init_handles(self) -> None:
        pass


def compile(
    src: Any, target: Any = None, options: dict[str, Any] | None = None, **others: Any
) -> Any:
    target = target or triton.runtime.driver.active.get_current_target()
    if not isinstance(src, ASTSource) or target.backend != "cuda":
        return compile_for_gpu(src, target, options, **others)  # which cannot then be launched
    if src.language != compiler.Language.TRITON:
        code = src.fn.fn.__code__
        message = f"tilejit cannot run Gluon kernels, such as {src.name}"
        raise UnsupportedError(message, Location(code.co_filename, code.co_firstlineno))
    return CpuKernel(src, target, dict(options or {}))
