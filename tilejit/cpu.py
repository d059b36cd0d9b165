"""Importing this module makes `cuda.tile.launch` run kernels on the CPU."""

from tilejit.cutile import strictness
from tilejit.cutile.backend import disable, enable

__all__ = ["disable", "enable"]

strictness.is_waived = True
enable()
