"""The kernel object that `tilejit.compile` returns, over either engine."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tilejit import settings
from tilejit.errors import LaunchError, UnsupportedError, VerifyError, launch_error
from tilejit.ir import types as t
from tilejit.ir.effects import Effects, Origin
from tilejit.ir.module import Module
from tilejit.ir.reader import find_entry, load
from tilejit.launch import Buffer, Grid, Launch, Progress
from tilejit.runtime import profile
from tilejit.runtime.arguments import bind, global_buffers, parse_grid

if TYPE_CHECKING:
    from tilejit.runtime.checking import Checker
    from tilejit.runtime.specialize.variants import Variants

_globals_lock = threading.Lock()


class Kernel:
    """One entry of a module. Only `launch`, `llvm_ir` and `assembly` are public."""

    def __init__(
        self, module: Module, entry: str | None, engine: str | None, is_in_order: bool = False
    ) -> None:
        """`is_in_order` is for a front end with no tokens, whose accesses keep their order."""
        if engine not in (None, "jit", "interp"):
            raise launch_error(ValueError, f"engine is {engine!r}, expected 'jit' or 'interp'")
        self.module = module
        self.function = find_entry(module, entry)
        self.engine, self._is_in_order = engine, is_in_order
        for parameter in self.function.body.args:
            if not isinstance(parameter.type, t.TileType | t.Token):
                message = f"cannot pass %{parameter.name} to a kernel: it is {parameter.type}"
                raise UnsupportedError(message, self.function.location)
        self.effects = Effects(self.function)
        for variable in module.globals:
            if variable.constant and self._only_writes(variable.name):
                message = f"this writes @{variable.name}, which is constant"
                raise VerifyError(message, self.effects.written[variable.name].location)
        self._variants: Variants | None = None
        self._last: tuple[Any, Callable[..., None]] | None = None

    def _only_writes(self, origin: Origin) -> bool:
        op = self.effects.written.get(origin)
        return op is not None and self.effects.origins_of(op) == {origin}

    def launch(self, grid: int | Sequence[int], *args: Any) -> None:
        """Run the grid, with an array for each pointer and a number for each scalar."""
        launch, check = self.bind(grid, args), settings.check()
        if self.interprets(check):
            self.run(launch, check)
            return
        arrays = [buffer._replace(owner=None) for buffer in launch.buffers]
        key = settings.fingerprint(), settings.num_threads(), launch.grid, launch.values, arrays
        last = self._last
        if last is None or last[0] != key:  # choosing a variant takes most of a small launch's time
            if settings.survey:
                settings.survey(self, launch)
            last = self._last = key, self.variants.repeater(launch, check)
        last[1](*launch.grid, *launch.values)

    def llvm_ir(self, optimized: bool = False) -> str:
        """The LLVM IR of the variant that assumes nothing about a launch."""
        return self.variants.listing("llvm-opt" if optimized else "llvm")

    def assembly(self) -> str:
        """The machine code of that variant, as text."""
        return self.variants.listing("asm")

    def __reduce__(self) -> tuple[Any, ...]:
        return compile, (self.module, self.function.name, self.engine)

    def __repr__(self) -> str:
        return f"<tilejit kernel @{self.function.name} from {self.module.file}>"

    @property
    def variants(self) -> Variants:
        if self._variants is None:
            from tilejit.runtime.specialize.variants import variants_of

            self._variants = variants_of(self.module, self.function)
        return self._variants

    def bind(
        self,
        grid: Any,
        args: Sequence[Any],
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> Launch:
        try:
            sizes, (values, buffers) = parse_grid(grid), bind(self.function, args)
        except LaunchError as error:
            error.location = error.location or self.function.location
            raise
        return self.make_launch(sizes, values, buffers)._replace(timeout=timeout, progress=progress)

    def make_launch(
        self,
        grid: Grid,
        values: Sequence[int],
        buffers: Sequence[Buffer],
        indirect: Sequence[Buffer] = (),
    ) -> Launch:
        """`buffers` has one for each pointer parameter; only stored pointers lead to `indirect`."""
        for parameter, buffer in zip(self.effects.pointer_parameters, buffers, strict=True):
            if not buffer.writable and parameter in self.effects.written:
                message = f"{buffer.name} is read-only, but the kernel may write it here"
                location = self.effects.written[parameter].location
                raise launch_error(ValueError, message, location, ["pass a copy of it: x.copy()"])
        if self.module.globals and self.module.state is None:
            with _globals_lock:
                global_buffers(self.module)
        return Launch(grid, values, [*buffers, *global_buffers(self.module), *indirect])

    def interprets(self, check: str) -> bool:
        watched = check in settings.DEEP_CHECKS or bool(settings.traces)
        return watched or (self.engine or settings.engine()) == "interp"

    @functools.cached_property
    def checker(self) -> Checker:
        from tilejit.runtime.checking import Checker

        return Checker(self.module, self.function, self._is_in_order, self.engine)

    def run(self, launch: Launch, check: str | None = None) -> None:
        check = check or settings.check()
        if check in settings.DEEP_CHECKS:
            self.checker.run(launch, check, lambda: self.run(launch, "bounds"))
        elif self.interprets(check):
            from tilejit.debug.run import run
            from tilejit.interp.interpreter import Interpreter

            profile.timed(self.function, run)(
                Interpreter(self.module, self.function, self.effects, launch)
            )
        else:
            self.variants.repeater(launch, check)(*launch.grid, *launch.values)

    def repeater(self, launch: Launch) -> Callable[..., None] | None:
        """A fast `run(gx, gy, gz, *values)` for more launches like this one; None if interpreted.

        Only the grid, the scalars, where each array starts, and a resizable one's sizes within
        their class may differ; and only while `settings.fingerprint()` stays the same. It keeps
        no array alive.
        """
        check = settings.check()
        if self.interprets(check):
            return None
        if settings.survey:
            settings.survey(self, launch)
        return self.variants.repeater(launch, check, True)


def compile(
    module_or_path: Module | str | os.PathLike[str],
    entry: str | None = None,
    engine: str | None = None,
) -> Kernel:
    """A kernel for one entry. `engine` is "jit" or "interp"; by default, TILEJIT_ENGINE."""
    module = module_or_path if isinstance(module_or_path, Module) else load(module_or_path)
    return Kernel(module, entry, engine)


compile.__module__ = "tilejit"  # pickles name it, so they must name it by its public home
