"""Replaces the parts of cuda.tile that need a driver or NVIDIA's compiler, and restores them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from tilejit.cutile import frontend, launcher, real_gpu, tuning, versions
from tilejit.gpu import device

_undo: list[Callable[[], None]] = []


def swap(name: str, old: Any, new: Any) -> None:
    """Each module of cuda.tile has its own copy of the names that it imports."""
    for module_name, module in list(sys.modules.items()):
        if f"{module_name}.".startswith("cuda.tile.") and vars(module).get(name) is old:
            setattr(module, name, new)


def _replace_everywhere(home: Any, name: str, new: Any) -> None:
    old = real_gpu.originals[name] = getattr(home, name)
    swap(name, old, new)
    _undo.append(lambda: swap(name, new, old))


def _replace(owner: Any, name: str, new: Any) -> None:
    old = real_gpu.originals[name] = getattr(owner, name)
    setattr(owner, name, new)
    _undo.append(lambda: setattr(owner, name, old))


def _install(tile: Any) -> None:
    extension, tuner = tile._cext, tile.tune._tune
    _replace_everywhere(extension, "launch", launcher.launch)
    _replace_everywhere(tuner, "exhaustive_search", tuning.with_first_mode(tuner.exhaustive_search))
    answers: list[tuple[Any, str, Callable[..., Any]]] = [
        (extension, "get_compute_capability", lambda *_, **__: device.CAPABILITY),
        (extension, "get_parameter_constraints_from_pyargs", frontend.parameter_constraints),
        (extension, "_benchmark", tuning.benchmark),
        (extension, "_synchronize_context", lambda: None),
        (extension, "_export_ipc_benchmark_payload", lambda *_: None),
        (
            tile._compile,
            "_get_max_supported_bytecode_version",
            lambda *_, **__: versions.newest_bytecode(),
        ),
    ]
    for home, name, ours in answers:
        if hasattr(home, name):
            _replace_everywhere(home, name, real_gpu.or_original(name, ours))
    _replace(tile.kernel, "_compile", real_gpu.or_original("_compile", frontend.compile_bytecode))
    if hinted := getattr(tile.kernel, "replace_hints", None):
        _replace(tile.kernel, "replace_hints", frontend.sharing_compilations(hinted))
    timed = real_gpu.or_original("benchmark_with_timeout", tuning.benchmark_with_timeout)
    for name, value in {**tuning.LIMITS, "benchmark_with_timeout": timed}.items():
        if hasattr(tuner, name):
            _replace(tuner, name, value)
    forget_gpu = getattr(tile._compile.get_sm_arch, "cache_clear", lambda: None)
    forget_gpu()
    _undo.append(forget_gpu)


def enable() -> None:
    """Run cuTile kernels on the CPU. Importing `tilejit.cpu` does this."""
    tile = versions.load()
    if not frontend.hooked:
        try:
            with versions.blame_untested():
                _install(tile)
        except BaseException:
            disable()
            raise
        frontend.hooked = True


def disable() -> None:
    """Put cuda.tile back as it was."""
    frontend.hooked = False
    while _undo:
        _undo.pop()()
