"""Run NVIDIA cuTile GPU kernels on a CPU. Only the names in `__all__` are public."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from tilejit.errors import (
    KernelError,
    KernelWarning,
    LaunchError,
    ParseError,
    TileJitError,
    UnsupportedError,
    VerifyError,
)

if TYPE_CHECKING:
    from tilejit.debug.trace import trace
    from tilejit.ir.reader import parse
    from tilejit.porting import diff, translate
    from tilejit.runtime.kernel import compile
    from tilejit.settings import set_num_threads
    from tilejit.sources import load

__version__ = "0.2.0"
__all__ = [
    "KernelError",
    "KernelWarning",
    "LaunchError",
    "ParseError",
    "TileJitError",
    "UnsupportedError",
    "VerifyError",
    "compile",
    "diff",
    "load",
    "parse",
    "set_num_threads",
    "trace",
    "translate",
]

if os.path.isfile(os.path.join(__path__[0], "cli")):  # Git without symbolic links makes it a file
    __path__.append(os.path.dirname(__path__[0]))

_HOMES = {
    "compile": "tilejit.runtime.kernel",
    "diff": "tilejit.porting",
    "load": "tilejit.sources",
    "parse": "tilejit.ir.reader",
    "set_num_threads": "tilejit.settings",
    "trace": "tilejit.debug.trace",
    "translate": "tilejit.porting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tilejit' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]


def load_ipython_extension(ipython: Any) -> None:
    """`%load_ext tilejit` does for a notebook what `tilejit exec` does for a script."""
    hooks = importlib.import_module("tilejit.gpu.hooks")
    hooks.install()
    hooks.pass_to_children()


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
