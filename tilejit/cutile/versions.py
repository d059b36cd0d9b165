"""Finds and imports cuda.tile, and holds every difference between its versions."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from tilejit.errors import TileJitError, UnsupportedError

OLDEST, NEWEST = (1, 4), (1, 9)
WITHOUT_EXTENSION = "1.4.0"
_NEWEST_BYTECODE = (13, 5)
_EXTENSION = "cuda.tile._cext"
INSTALL = "tilejit install cutile"


class ArrayHint(NamedTuple):
    index_bits: int = 32
    static_shape: tuple[int, ...] = ()  # axes whose size is a compile-time constant
    static_strides: tuple[int, ...] = ()


class Hint(NamedTuple):
    """What a parameter's annotation says. `each` or `items` is set if it says tuple."""

    constant: bool = False
    integer_bits: int = 32
    array: ArrayHint = ArrayHint()
    list_item: ArrayHint = ArrayHint()
    each: Hint | None = None
    items: tuple[Hint, ...] | None = None


class _NotInstalled(UnsupportedError, ImportError):
    """`except ImportError` around `import tilejit.cpu` works as for any optional package."""


def _installation() -> tuple[str, list[str]]:
    """cuda-tile's version and directories, found without importing it."""
    try:
        spec = importlib.util.find_spec("cuda.tile")
    except ModuleNotFoundError:
        spec = None
    if spec is None or spec.origin is None:
        raise _NotInstalled("cuda-tile is not installed", notes=[f"install it with: {INSTALL}"])
    directory = os.path.dirname(spec.origin)
    try:
        with open(os.path.join(directory, "VERSION")) as file:
            return file.read().strip(), [directory]
    except OSError:
        return "of unknown version", [directory]


@functools.cache
def version_name() -> str:
    return _installation()[0]


@functools.cache
def version() -> tuple[int, ...]:
    """A build that has no number counts as newer than any tested."""
    found = re.match(r"(\d+)\.(\d+)", version_name())
    return tuple(map(int, found.groups())) if found else (sys.maxsize,)


def make_importable() -> None:
    """Refuse a version that cannot work, and stand in for a native extension that is missing."""
    name, directories = _installation()
    if version() < OLDEST:
        message = f"cuda-tile {name} is too old: tilejit needs {_dotted(OLDEST)} or later"
        raise _NotInstalled(message, notes=["upgrade it with: pip install --upgrade cuda-tile"])
    if _EXTENSION in sys.modules or importlib.machinery.PathFinder.find_spec("_cext", directories):
        return
    if name != WITHOUT_EXTENSION:
        raise _NotInstalled(
            f"cuda-tile {name} has no native extension for this Python and platform, "
            f"and only cuda-tile {WITHOUT_EXTENSION} can do without it",
            notes=[f"install cuda-tile=={WITHOUT_EXTENSION} with: {INSTALL}"],
        )
    sys.modules[_EXTENSION] = importlib.import_module("tilejit.cutile.extension")


@functools.cache
def load() -> Any:
    """Import cuda.tile, with the modules that it would import only at the first launch."""
    make_importable()
    with blame_untested():
        tile: Any = importlib.import_module("cuda.tile")
        tile._cext = sys.modules[_EXTENSION]
        importlib.import_module("cuda.tile._compile")
    return tile


def _dotted(number: tuple[int, ...]) -> str:
    return ".".join(map(str, (*number, 0)))


@contextlib.contextmanager
def blame_untested() -> Iterator[None]:
    """Name the version when the internals of one that was never tested do not fit."""
    try:
        yield
    except (AttributeError, ImportError, TypeError, TileJitError) as error:
        if version() <= NEWEST:
            raise
        raise UnsupportedError(
            f"cuda-tile {version_name()} does not fit this tilejit: {error}",
            notes=[f"the newest version tested is {_dotted(NEWEST)}"],
        ) from error


def newest_bytecode() -> Any:
    """The newest version that cuda.tile writes and tilejit reads."""
    known = load()._compile._SUPPORTED_VERSIONS
    return max(v for v in known if tuple(map(int, v.as_string().split("."))) <= _NEWEST_BYTECODE)


def _bits(dtype: Any) -> int:
    return 64 if dtype is load().int64 else 32


def _array_hint(annotation: Any) -> ArrayHint:
    if annotation is None:
        return ArrayHint()
    axes = (getattr(annotation, f"static_{part}_dims", ()) for part in ("shape", "stride"))
    return ArrayHint(_bits(annotation.index_dtype), *map(tuple, axes))


def _hint(node: Any) -> Hint:
    if node.KIND == "homogeneous_tuple":
        return Hint(each=_hint(node.each))
    if node.KIND == "heterogeneous_tuple":
        return Hint(items=tuple(map(_hint, node.items)))
    integer_bits = _bits(node.scalar and node.scalar.dtype)
    list_item = _array_hint(node.list and node.list.element)
    return Hint(node.constant, integer_bits, _array_hint(node.array), list_item)


def parameter_hints(kernel: Any) -> dict[str, Hint]:
    function = kernel._annotated_function
    if version() >= (1, 5):
        hints = list(map(_hint, function.parameter_annotations))
    else:
        arrays = [ArrayHint(64 if wide else 32) for wide in function.int64_index_parameter_mask]
        flags = function.constant_parameter_mask, function.int64_parameter_mask, arrays
        hints = [
            Hint(constant, 64 if wide else 32, array, array)
            for constant, wide, array in zip(*flags, strict=True)
        ]
    return dict(zip(function.pysig.parameters, hints, strict=True))


@functools.cache
def newest_convention() -> int:
    """1 passes arrays, lists and numbers; 2 adds tuples; 3 dataclasses and other constants."""
    known = load().compilation.CallingConvention
    return max(n for n in (1, 2, 3) if hasattr(known, f"cutile_python_v{n}"))


def convention(number: int) -> Any:
    return getattr(load().compilation.CallingConvention, f"cutile_python_v{number}")()


def specialises_unit_axes(requested: Any = None) -> bool:
    """Whether an axis of size 1 becomes a constant, under that calling convention if given."""
    return version() >= (1, 6) and (requested is None or requested.version >= 2)


def named_constant(value: Any) -> tuple[Any] | None:
    """A constant other than a number (None, str, enum, dtype) as the front end wants it."""
    if newest_convention() < 3:
        return None
    extension = load()._cext
    kind = extension.classify_constant(value, *((True,) if version() < (1, 9) else ()))
    if kind is None:
        return None
    foreign = kind.name == "ForeignDType"
    return (extension.foreign_dtype_object_to_native(value) if foreign else value,)


def capability_arguments(capability: tuple[int, int]) -> tuple[Any, ...]:
    """What `kernel._compile` takes after the signature and the context."""
    return (capability,) if version() >= (1, 6) else ()


def tuning_failure(config: Any, error: Exception) -> tuple[Any, Any, str]:
    """An entry of `TuningResult.failures`."""
    return config, type(error) if version() >= (1, 6) else type(error).__name__, str(error)
