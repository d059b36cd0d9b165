"""Makes a process look as if it had a GPU. Each library is changed only once it is imported."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NoReturn

from tilejit.system.process import become

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
# For each library, the module and the function that change it.
_ADAPTERS = {
    "cuda.tile": ("tilejit.cutile.backend", "enable"),
    "torch": ("tilejit.gpu.torch_device", "install"),
}


def _adapt(library: str) -> None:
    module, function = _ADAPTERS[library]
    getattr(importlib.import_module(module), function)()


class _Finder:
    """An import hook. It is also the loader of the CuPy that NumPy backs."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in _ADAPTERS and name != "cupy":
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if name == "cupy":
            if spec and importlib.import_module("tilejit.cutile.real_gpu").has_driver():
                return spec
            return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if spec and spec.origin and spec.loader:
            spec.loader.exec_module = functools.partial(_run_and_adapt, spec.loader.exec_module)
        return spec

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        importlib.import_module("tilejit.gpu.cupy_on_numpy").fill(module)


def _run_and_adapt(run: Any, module: ModuleType) -> None:
    if module.__name__ == "cuda.tile":
        importlib.import_module("tilejit.cutile.versions").make_importable()
    run(module)
    if module.__name__ in _ADAPTERS:  # a loader may serve other modules too
        _adapt(module.__name__)


@functools.cache
def install() -> None:
    sys.meta_path.insert(0, _Finder())
    for library in _ADAPTERS:
        if library in sys.modules:
            _adapt(library)


def pass_to_children() -> None:
    inherited = os.environ.get("PYTHONPATH", "")
    if _STARTUP not in inherited.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, inherited]))


def exec_script(script: str, args: Sequence[str]) -> NoReturn:
    """Become `python script args`, so that argv, signals and the exit status are the script's."""
    pass_to_children()
    become([sys.executable, "--", script, *args])
