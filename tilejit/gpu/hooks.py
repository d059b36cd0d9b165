"""Makes a process look as if it had a GPU. Each library is changed only once it is imported."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import os
import shutil
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NoReturn

from tilejit import settings
from tilejit.system.libc import has_cuda_driver
from tilejit.system.process import become

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
# For each library, the function that changes it once it has been imported.
_ADAPTERS = {
    "cuda.tile": "tilejit.cutile.imitation:install",
    "cuda.tile.jax": "tilejit.cutile.xla:install",
    "torch": "tilejit.gpu.pytorch:install",
    "triton": "tilejit.triton.driver:install",
}
# And for those that cannot work without a driver, the one that fills a module in their place.
_STAND_INS = {
    "cupy": "tilejit.gpu.cupy.functions:fill",
    "cupyx": "tilejit.gpu.cupy.extras:fill",
    "cuda.core": "tilejit.gpu.cuda_python.core:fill",
    "cuda.bindings.driver": "tilejit.gpu.cuda_python.bindings:fill_driver",
    "cuda.bindings.runtime": "tilejit.gpu.cuda_python.bindings:fill_runtime",
}
_PACKAGES = ("cuda", "cuda.bindings")  # which need not be installed


def _call(target: str, *args: Any) -> None:
    module, _, function = target.partition(":")
    getattr(importlib.import_module(module), function)(*args)


class _Finder:
    """An import hook for these modules. It is also the loader of the stand-ins."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self.names:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if name not in _ADAPTERS:
            if spec and (name in _PACKAGES or has_cuda_driver()):
                return spec
            return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if spec and spec.origin and spec.loader:
            spec.loader.exec_module = functools.partial(_run_and_adapt, spec.loader.exec_module)
        return spec

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in _STAND_INS:
            _call(_STAND_INS[module.__name__], module)


def _run_and_adapt(run: Any, module: ModuleType) -> None:
    if module.__name__ == "cuda.tile":
        _call("tilejit.cutile.versions:make_importable")
    run(module)
    if module.__name__ in _ADAPTERS:  # a loader may serve other modules too
        _call(_ADAPTERS[module.__name__])


_finder = _Finder()


def watch(*names: str) -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    new, _finder.names = set(names) - _finder.names, _finder.names.union(names)
    for library, adapter in _ADAPTERS.items():
        if library in new and library in sys.modules:
            _call(adapter)


def install() -> None:
    settings.imitates_gpu = True
    watch(*_ADAPTERS, *_STAND_INS, *_PACKAGES)


def pass_to_children(to_rust: bool = True) -> None:
    if to_rust:
        _call("tilejit.rust.standin.environment:enter_from_python")
    inherited = os.environ.get("PYTHONPATH", "")
    if _STARTUP not in inherited.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, inherited]))


def exec_python(args: Sequence[str]) -> NoReturn:
    """Become `python args`, so that argv, signals and the exit status are the program's."""
    pass_to_children()
    become([sys.executable, *args])


def exec_command(program: str, args: Sequence[str]) -> NoReturn:
    _call("tilejit.rust.standin.environment:enter_for", program)
    pass_to_children(to_rust=False)
    become([shutil.which(program) or program, *args])
