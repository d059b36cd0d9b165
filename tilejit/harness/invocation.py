"""From --grid, --entry and --arg, and the file's own defaults, to a launch that is ready."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tilejit import settings
from tilejit.errors import LaunchError, Location, counted
from tilejit.harness import specs
from tilejit.harness.defaults import read_defaults
from tilejit.harness.extents import extents
from tilejit.ir import types as t
from tilejit.ir.effects import is_pointer
from tilejit.ir.module import Module
from tilejit.ir.nodes import Value
from tilejit.launch import Grid, Launch, Progress
from tilejit.runtime.arguments import describe_parameters
from tilejit.runtime.kernel import Kernel, compile
from tilejit.system.process import join_words

_NAMED = re.compile(r"\s*%?([\w$.#-]+)\s*=(.*)", re.DOTALL)
_SUGGESTED_INTEGER = 16  # front ends often assume that sizes and strides divide by it
_SUGGESTED_LENGTH = 4096

Spec = tuple[str, Location | None]  # a value as written, and the comment that holds it


class Invocation(NamedTuple):
    kernel: Kernel
    grid: Grid
    args: list[Any]  # for each parameter: an array, a number, or None for a token

    def bind(self, timeout: float | None = None, progress: Progress | None = None) -> Launch:
        return self.kernel.bind(self.grid, self.args, timeout, progress)

    def compile(self, launch: Launch, check: str | None) -> None:
        """Do now the compiling that `kernel.run` would otherwise start with."""
        check = check or settings.check()
        if not self.kernel.interprets(check):
            self.kernel.variants.repeater(launch, check)


def element_of(parameter: Value) -> t.Scalar:
    """A scalar parameter's type, or what a pointer parameter points to."""
    element = parameter.element
    return element.pointee if isinstance(element, t.Pointer) else element


def _parameters(kernel: Kernel) -> list[Value]:
    return [arg for arg in kernel.function.body.args if isinstance(arg.type, t.TileType)]


def _error(kernel: Kernel, message: str, place: Location | None, *notes: str) -> LaunchError:
    listed = f"parameters: {describe_parameters(kernel.function)}"
    return LaunchError(message, place or kernel.function.location, [listed, *notes])


def find_parameter(kernel: Kernel, name: str, place: Location | None = None) -> Value:
    for parameter in _parameters(kernel):
        if parameter.name == name.strip().removeprefix("%"):
            return parameter
    raise _error(kernel, f"@{kernel.function.name} has no parameter {name[:40]!r}", place)


def _assign(kernel: Kernel, written: Sequence[Spec]) -> dict[Value, Spec]:
    """Named values go to their parameters, and the others fill the rest in order."""
    assigned: dict[Value, Spec] = {}
    unnamed = []
    for text, place in written:
        if not (named := _NAMED.fullmatch(text)):
            unnamed.append((text, place))
        elif (parameter := find_parameter(kernel, named[1], place)) in assigned:
            raise _error(kernel, f"argument '{parameter.name}' is given twice", place)
        else:
            assigned[parameter] = named[2], place
    rest = [parameter for parameter in _parameters(kernel) if parameter not in assigned]
    if len(unnamed) > len(rest):
        takes = counted(len(_parameters(kernel)), "argument")
        message = f"@{kernel.function.name} takes {takes}, but got {len(written)}"
        raise _error(kernel, message, unnamed[len(rest)][1])
    return assigned | dict(zip(rest, unnamed, strict=False))


@contextlib.contextmanager
def _blaming(place: Location | None, prefix: str = "") -> Iterator[None]:
    try:
        yield
    except LaunchError as error:
        raise LaunchError(prefix + error.message, place, error.notes) from None
    except MemoryError:
        raise LaunchError(f"{prefix}there is not enough memory for it", place) from None


def _build(kernel: Kernel, parameter: Value, spec: Spec) -> Any:
    text, place = spec
    with _blaming(place or kernel.function.location, f"argument '{parameter.name}': "):
        if place and specs.names_file(text):
            raise LaunchError("a comment cannot name a file", notes=["give it on the command line"])
        if not is_pointer(parameter):
            return specs.read_scalar(text, element_of(parameter))
        seed = kernel.function.body.args.index(parameter)
        return specs.read_array(text, element_of(parameter), seed)


def _shaped(kind: str, shape: Sequence[int]) -> str:
    return f"{kind}:{'x'.join(map(str, shape))}"


def _suggestion(kernel: Kernel, grid: Grid, assigned: dict[Value, Spec]) -> list[str]:
    """Options that give every parameter a value, with arrays large enough for the numbers."""
    texts = {parameter: text for parameter, (text, _) in assigned.items()}
    integers = {}
    for parameter in _parameters(kernel):
        if not is_pointer(parameter):
            is_size = not parameter.element.is_float and parameter.element.bits >= 8
            text = texts.setdefault(parameter, str(_SUGGESTED_INTEGER if is_size else 1))
            if is_size:
                integers[parameter] = int(_build(kernel, parameter, (text, None)))
    shapes = extents(kernel.function, kernel.effects, grid, integers)
    words = ["--entry", kernel.function.name] if len(kernel.module.entries) > 1 else []
    words += ["--grid", ",".join(map(str, grid))]
    for parameter in _parameters(kernel):
        is_data = element_of(parameter).is_float and parameter not in kernel.effects.written
        array = _shaped("rand" if is_data else "zeros", shapes.get(parameter, [_SUGGESTED_LENGTH]))
        words += ["--arg", f"{parameter.name}={texts.get(parameter, array)}"]
    return words


def prepare(
    module: Module,
    grid: str | None = None,
    entry: str | None = None,
    args: Sequence[str] = (),
    engine: str | None = None,
    command: Sequence[str] = (),
) -> Invocation:
    """Each parameter takes its value from `args`, the file's comment, or else its static extent.

    `command` is how the command to paste begins, if not with `tilejit run FILE`.
    """
    defaults = read_defaults(module, entry)
    kernel = compile(module, defaults.entry, engine)
    grid_text, place = (grid, None) if grid is not None else defaults.grid or ("1", None)
    with _blaming(place):
        sizes = specs.read_grid(grid_text)
    parameters = _parameters(kernel)
    assigned = _assign(kernel, [(text, None) for text in args])
    if len(assigned) < len(parameters):
        assigned = _assign(kernel, defaults.args) | assigned
    if len(assigned) < len(parameters):
        for parameter, shape in extents(kernel.function, kernel.effects).items():
            assigned.setdefault(parameter, (_shaped("zeros", shape), None))
    if missing := [parameter.name for parameter in parameters if parameter not in assigned]:
        start = command or ["tilejit", "run", "-" if module.file == "<stdin>" else module.file]
        paste = join_words([*start, *_suggestion(kernel, sizes, assigned)])
        message = f"@{kernel.function.name} needs a value for {', '.join(missing)}"
        raise _error(kernel, message, None, f"for example: {paste}")
    values = {parameter: _build(kernel, parameter, assigned[parameter]) for parameter in parameters}
    return Invocation(kernel, sizes, [values.get(arg) for arg in kernel.function.body.args])
