"""`ct.launch` on the CPU: a general path, and a quick one for launches like an earlier one."""

from __future__ import annotations

from operator import lt
from typing import Any

from tilejit.cutile import real_gpu
from tilejit.cutile.binding import Binding, check_grid
from tilejit.cutile.frontend import compilations
from tilejit.cutile.repeats import NOT_A_REPEAT
from tilejit.errors import LaunchError, launch_error
from tilejit.launch import Launch
from tilejit.runtime.kernel import Kernel

_IGNORED_OPTION = "programmatic_dependent_launch"  # launches already run in order


def launch(stream: Any, grid: Any, kernel: Any, kernel_args: Any, /, **options: Any) -> None:
    """Run a cuTile kernel on the CPU and wait for it. The stream is ignored."""
    known = None if options else getattr(kernel, "_tilejit", None)
    for summarise, repeats in (
        known.repeats.profiles if known and known.kind is type(kernel) else ()
    ):
        try:
            if not (summary := summarise(grid, kernel_args)):
                continue
            run, arrange, sizes, needed = repeats[summary[0]]
        except NOT_A_REPEAT:
            break
        if needed and any(map(lt, summary[2], needed)):
            break
        try:
            return run(*arrange(summary[1] + sizes))
        except LaunchError:  # the grid is out of range, and nothing ran
            break
    _launch_anywhere(stream, grid, kernel, kernel_args, **options)


def prepare(grid: Any, kernel: Any, args: Any) -> tuple[Kernel, Launch, Binding]:
    sizes, known = check_grid(grid), compilations(kernel)
    if not isinstance(args, tuple):
        message = f"the kernel's arguments must be a tuple, not {type(args).__name__}"
        raise launch_error(TypeError, message)
    binding = known.bind(args)
    compiled = known.compiled(kernel, binding)
    ready = compiled.make_launch(sizes, binding.values, binding.buffers, binding.indirect)
    return compiled, ready, binding


def _launch(stream: Any, grid: Any, kernel: Any, args: Any, /, **options: Any) -> None:
    for name, value in options.items():
        if name != _IGNORED_OPTION:
            raise launch_error(RuntimeError, f"launch has no option {name!r}")
        if not isinstance(value, bool):
            raise launch_error(TypeError, f"{name} is {value!r}, expected True or False")
    compiled, ready, binding = prepare(grid, kernel, args)
    if run := compiled.repeater(ready):
        kernel._tilejit.repeats.remember(args, binding, run)
        run(*ready.grid, *ready.values)
    else:
        names = compilations(kernel).hints
        compiled.run(ready._replace(arguments=dict(zip(names, args, strict=False))))


_launch_anywhere = real_gpu.or_original("launch", _launch)
