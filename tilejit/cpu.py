"""Importing this module makes cuTile's and Triton's launches run kernels on the CPU."""

import importlib.util

from tilejit.cutile.backend import disable, enable
from tilejit.gpu import hooks, strictness

__all__ = ["disable", "enable"]

strictness.is_waived = True
hooks.watch("triton")
_has_cutile = importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.tile")
if _has_cutile or not importlib.util.find_spec("triton"):
    enable()
