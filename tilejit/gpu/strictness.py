"""What a GPU's launcher refuses, and a CPU's need not. The rules are those of cuda.tile's `cext`.

They hold under `tilejit exec`, unless the program imports `tilejit.cpu` itself.
"""

from __future__ import annotations

from typing import Any

from tilejit import settings
from tilejit.errors import LaunchError, launch_error
from tilejit.gpu.device import LARGEST_GRID
from tilejit.gpu.streams import Stream

is_waived = False
_LIBRARIES = ("cupy", "numba", "numba_cuda")  # whose real streams it takes too


def is_strict() -> bool:
    return settings.imitates_gpu and not is_waived


def refusal(kind: type[Exception], message: str) -> LaunchError:
    note = "a GPU refuses this; a program that imports tilejit.cpu may do it"
    return launch_error(kind, message, notes=[note])


def check_stream(stream: Any) -> None:
    if stream is None:
        raise refusal(TypeError, "a stream is required, got None")
    if (
        not isinstance(stream, Stream | int)
        and type(stream).__module__.partition(".")[0] not in _LIBRARIES
    ):
        raise refusal(
            TypeError, f"the stream is {type(stream).__name__}, expected torch's, CuPy's or an int"
        )


def check_sizes(grid: tuple[int, ...], kind: type[Exception] = ValueError) -> None:
    for axis, (size, most) in enumerate(zip(grid, LARGEST_GRID, strict=False)):
        if size > most:
            raise refusal(kind, f"Grid[{axis}] is too big: max={most}, got={size}")
    if 0 in grid:
        raise refusal(RuntimeError, f"the grid {grid} has no blocks")
