"""Makes the modules that stand in for a library. What they lack, they say so."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

Lookup = Callable[[str], Any] | None


def define(module: ModuleType, lookup: Lookup = None, /, **names: Any) -> ModuleType:
    """`lookup` gives any other name, or raises AttributeError."""

    def find(name: str) -> Any:
        if lookup and not name.startswith("_"):
            try:
                return vars(module).setdefault(name, lookup(name))
            except AttributeError:
                pass
        raise AttributeError(f"tilejit's imitation of a GPU has no {module.__name__}.{name}")

    vars(module).update(names, __getattr__=find, __path__=[])
    sys.modules[module.__name__] = module
    return module


def submodule(name: str, lookup: Lookup = None, /, **names: Any) -> ModuleType:
    return define(ModuleType(name), lookup, **names)
