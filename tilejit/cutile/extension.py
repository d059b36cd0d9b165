"""Stands in for `cuda.tile._cext` of cuda-tile 1.4.0 where that cannot load, as on a Mac."""

from __future__ import annotations

import dataclasses
import importlib
from typing import Any, NoReturn

from tilejit.errors import UnsupportedError


class TileDispatcher:
    def __new__(cls, *args: Any, **kwargs: Any) -> TileDispatcher:
        return super().__new__(cls)

    def __init__(self, *parameter_masks: Any) -> None:
        pass


@dataclasses.dataclass
class TileContext:
    config: Any
    autotune_cache: Any = None


@dataclasses.dataclass(frozen=True)
class CallingConvention:
    name: str
    code: str

    @staticmethod
    def cutile_python_v1() -> CallingConvention:
        return CallingConvention("cutile_python_v1", "t1")

    @staticmethod
    def from_code(code: str, /) -> CallingConvention:
        known = CallingConvention.cutile_python_v1()
        if code != known.code:
            raise ValueError(f"no calling convention has the code {code!r}")
        return known


def dev_features_enabled() -> bool:
    return False


def _needs_driver(name: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        message = f"cuda.tile's {name} needs its native extension, which is not installed"
        raise UnsupportedError(message, notes=["tilejit.cpu.enable() runs kernels on the CPU"])

    return refuse


# The backend replaces each of these while it is enabled.
launch = _needs_driver("launch")
get_compute_capability = _needs_driver("get_compute_capability")
get_parameter_constraints_from_pyargs = _needs_driver("from_kernel_args")
_benchmark = _needs_driver("tuner")
_synchronize_context = _needs_driver("tuner")


def __getattr__(name: str) -> Any:
    if name != "default_tile_context":
        raise AttributeError(f"tilejit's stand-in for cuda.tile._cext has no {name!r}")
    # Not made at import: its settings come from cuda.tile, which imports this module first.
    config = importlib.import_module("cuda.tile._context").init_context_config_from_env()
    return globals().setdefault(name, TileContext(config))
