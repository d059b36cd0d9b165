"""Runs cuda.tile's front end, once for each signature of a kernel."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

from tilejit import limits
from tilejit.cutile import versions
from tilejit.cutile.binding import Binding, GpuArrayError
from tilejit.cutile.negative_strides import allow_negative_strides
from tilejit.cutile.repeats import Repeats
from tilejit.cutile.signature import kernel_signature
from tilejit.errors import LaunchError, Location, launch_error
from tilejit.gpu.device import CAPABILITY
from tilejit.ir.reader import parse
from tilejit.launch import Buffer
from tilejit.runtime import profile
from tilejit.runtime.kernel import Kernel
from tilejit.system.process import fork_safe_lock

hooked = False  # whether `ct.kernel._compile` leads to `compile_bytecode`; the backend sets it
_lock = fork_safe_lock()


def compile_bytecode(
    kernel: Any, signature: Any, context: Any, compute_capability: tuple[int, int] | None = None
) -> tuple[bytes, str, None, list[Any]]:
    """`ct.kernel._compile`, with bytecode in place of the cubin."""
    major, minor = compute_capability or CAPABILITY
    result = versions.load()._compile.compile_tile(
        kernel._annotated_function,
        (signature,),
        f"sm_{major}{minor}",
        kernel._compiler_options,
        context,
        bytecode_version=None if hooked else versions.newest_bytecode(),
        return_bytecode=True,
        return_cubin=False,
    )
    return bytes(result.bytecode), result.kernel_signatures[0].symbol, None, []


@functools.lru_cache(maxsize=64)  # programs make the same kernel again and again
def _read(bytecode: bytes, file: str, negative_strides: bool) -> Kernel:
    module = parse(bytecode, file)
    if negative_strides:
        allow_negative_strides(module)
    return Kernel(module, None, None)


class Compilations:
    """What tilejit keeps on a `ct.kernel`, for as long as that lives. It holds no array."""

    def __init__(self, kernel: Any) -> None:
        with versions.blame_untested():
            self.hints = versions.parameter_hints(kernel)
            code = kernel._annotated_function.pyfunc.__code__
        self.is_shared = False  # with kernels that have other hints
        self.kind = type(kernel)  # `functools.wraps` copies this object to what is no kernel
        self.location = Location(code.co_filename, code.co_firstlineno)
        self.by_signature: dict[Any, Kernel] = {}
        self.repeats = Repeats(list(self.hints.values()))

    def bind(self, args: Sequence[Any], convention: Any = None) -> Binding:
        try:
            return Binding(self.hints, args, versions.specialises_unit_axes(convention))
        except LaunchError as error:
            if not isinstance(error, GpuArrayError):
                error.location = error.location or self.location
            raise

    def compiled(self, kernel: Any, binding: Binding) -> Kernel:
        key = binding.specs, binding.negative_strides
        if found := self.by_signature.get(key):
            return found
        with _lock:
            if key not in self.by_signature:
                if len(self.by_signature) >= limits.SIGNATURES_KEPT:
                    del self.by_signature[next(iter(self.by_signature))]
                start = time.perf_counter()
                self.by_signature[key] = self._compile(kernel, binding)
                profile.compiled(self.by_signature[key].function, start)
            return self.by_signature[key]

    def _compile(self, kernel: Any, binding: Binding) -> Kernel:
        run = kernel._compile if hooked else functools.partial(compile_bytecode, kernel)
        with versions.blame_untested():
            signature = kernel_signature(binding.specs)
            context = versions.load()._cext.default_tile_context
            bytecode, *_ = run(signature, context, *versions.capability_arguments(CAPABILITY))
            compiled = _read(bytecode, self.location.file, binding.negative_strides)
            if len(compiled.function.body.args) != len(binding.values):
                raise LaunchError("the kernel's parameters are not laid out as tilejit expects")
        return compiled


def compilations(kernel: Any) -> Compilations:
    if not isinstance(kernel, versions.load().kernel):
        message = f"the kernel is {type(kernel).__name__}, expected a function under @ct.kernel"
        raise launch_error(TypeError, message)
    state = vars(kernel)
    return state.get("_tilejit") or state.setdefault("_tilejit", Compilations(kernel))


def sharing_compilations(replace_hints: Callable[..., Any]) -> Callable[..., Any]:
    """Hints mean nothing on a CPU, and cuTile reads a function's globals only once."""

    @functools.wraps(replace_hints)
    def replace(kernel: Any, /, **hints: Any) -> Any:
        new, known = replace_hints(kernel, **hints), compilations(kernel)
        known.is_shared, vars(new)["_tilejit"] = True, known
        return new

    return replace


def bind_kernel(
    kernel: Any, args: Sequence[Any]
) -> tuple[Kernel, list[int], list[Buffer], list[Buffer]]:
    """The kernel compiled for `args`, and what its `make_launch` takes after the grid."""
    known = compilations(kernel)
    known = Compilations(kernel) if known.is_shared else known  # its IR must show its own hints
    binding = known.bind(args)
    return known.compiled(kernel, binding), binding.values, binding.buffers, binding.indirect


def parameter_constraints(kernel: Any, args: Sequence[Any], convention: Any, /) -> list[Any]:
    """What `KernelSignature.from_kernel_args` asks the native extension for."""
    return [spec.constraint() for spec in compilations(kernel).bind(args, convention).specs]
