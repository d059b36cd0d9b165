"""cuda.tile under `tilejit exec`: a GPU's rules for a launch, graphs, and no need of `tileiras`."""

from __future__ import annotations

import functools
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tilejit.cutile import backend, launcher, versions
from tilejit.cutile.binding import check_grid
from tilejit.errors import launch_error
from tilejit.gpu import graphs, profiling, strictness
from tilejit.gpu.device import LARGEST_GRID, always
from tilejit.gpu.streams import Stream
from tilejit.ir.reader import load

_NO_CUBIN = (
    b"This is no cubin. tilejit verified the kernel, as there was no tileiras to compile it.\n"
)


def launch(stream: Any, grid: Any, kernel: Any, kernel_args: Any, /, **options: Any) -> None:
    """Run a cuTile kernel on the CPU and wait for it; or add it to the graph that is captured."""
    if not strictness.is_waived:
        if not isinstance(stream, Stream):
            strictness.check_stream(stream)
        try:
            is_usual = all(grid) and max(grid[1:], default=0) <= LARGEST_GRID[1]
        except TypeError:
            is_usual = False
        if not is_usual:
            strictness.check_sizes(check_grid(grid))
    if graphs.capturing:
        _capture(grid, kernel, kernel_args)
    elif profiling.record:
        name = getattr(getattr(kernel, "_pyfunc", None), "__name__", "kernel")
        with profiling.record(profiling.PREFIX + name):
            launcher.launch(stream, grid, kernel, kernel_args, **options)
    else:
        launcher.launch(stream, grid, kernel, kernel_args, **options)


def _capture(grid: Any, kernel: Any, args: Any) -> None:
    compiled, ready, binding = launcher.prepare(grid, kernel, args)
    if binding.indirect:
        raise launch_error(RuntimeError, "List argument in CUDAGraph isn't supported yet")
    run = compiled.repeater(ready)
    graphs.submit(lambda: run(*ready.grid, *ready.values) if run else compiled.run(ready))


def _verify(bytecode: str, *args: Any, **kwargs: Any) -> Path:
    load(bytecode)
    (result := Path(bytecode).with_suffix(".cubin")).write_bytes(_NO_CUBIN)
    return result


def _do_without_tileiras(compiler: Any) -> None:
    """Test suites ask for a cubin to learn that a kernel is valid."""
    find = compiler._find_compiler_bin

    @functools.cache
    def is_missing() -> bool:
        try:
            return not find()
        except FileNotFoundError:
            return True

    def unless_found(name: str, ours: Any) -> None:
        theirs = getattr(compiler, name)
        setattr(
            compiler,
            name,
            lambda *args, **kwargs: (ours if is_missing() else theirs)(*args, **kwargs),
        )

    unless_found("_find_compiler_bin", always(SimpleNamespace(path="tilejit")))
    unless_found("_get_compiler_version_string", always(None))  # so that nothing is cached
    unless_found("compile_cubin", _verify)


def install() -> None:
    backend.enable()
    backend.swap("launch", launcher.launch, launch)
    with versions.blame_untested():
        _do_without_tileiras(versions.load()._compile)
