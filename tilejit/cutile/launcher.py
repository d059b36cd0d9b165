"""`ct.launch` on the CPU: a general path, and a quick one for launches like an earlier one."""

from __future__ import annotations

import ctypes
import operator
import struct
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tilejit import limits
from tilejit.cutile import gpu
from tilejit.cutile.binding import Binding, check_grid
from tilejit.cutile.frontend import compilations
from tilejit.cutile.signature import ALIGNMENT
from tilejit.errors import launch_error
from tilejit.launch import Launch
from tilejit.runtime.kernel import Kernel
from tilejit.settings import fingerprint

_REPEATS_KEPT = 512  # for each kernel
_IGNORED_OPTION = "programmatic_dependent_launch"  # launches already run in order
_PLAIN_CONSTANTS = frozenset({int, bool, str, type(None)})  # equal only if the same constant
_pack_float, _unpack_bits = struct.Struct("f").pack, struct.Struct("I").unpack
# NumPy's C ABI puts the data pointer first in an array; `.ctypes.data` is ten times slower.
_word_at, _DATA_FIELD = ctypes.c_size_t.from_address, object.__basicsize__
_array_types: set[type] = set()
_tensor_types: set[type] = set()


class _Repeat(NamedTuple):
    run: Callable[..., None]
    arrange: Callable[[list[int]], Any]  # varying values then fixed ones, into `run`'s order
    fixed: list[int]


def _summarise(grid: Any, hints: Any, args: Any) -> tuple[tuple[Any, ...], list[int]] | None:
    """All that a repeat must share with a launch, and the values that it need not.

    None for any argument that is unusual or wrong. This is most of a warm launch's time.
    """
    if type(grid) is not tuple or type(args) is not tuple or len(args) != len(hints):
        return None
    for size in grid:
        if type(size) is not int or not 0 <= size <= limits.GRID_AXIS:
            return None
    varying = [*grid, 1, 1, 1]
    del varying[3:]
    key: list[Any] = [len(grid), fingerprint()]
    for arg, (constant, bits) in zip(args, hints):  # noqa: B905
        kind = type(arg)
        if constant:
            if kind is not float and kind not in _PLAIN_CONSTANTS:
                return None
            key += kind, struct.pack("d", arg) if kind is float else arg
        elif kind in _tensor_types:
            address, storage = arg.data_ptr(), arg.untyped_storage()
            room = storage.nbytes() - address + storage.data_ptr()  # a storage can be shrunk
            key += arg.dtype, arg.shape, arg.stride(), arg.is_cpu, arg.is_neg(), address % ALIGNMENT
            key.append(room)
            varying.append(address)
        elif kind in _array_types:
            address = _word_at(id(arg) + _DATA_FIELD).value
            key += kind, arg.dtype, arg.shape, arg.strides, arg.flags.num, address % ALIGNMENT
            varying.append(address)
        elif kind is bool or (kind is int and -1 <= arg >> bits - 1 <= 0):
            key.append(kind)
            varying.append(arg % (1 << bits))
        elif kind is float:
            key.append(kind)
            varying += _unpack_bits(_pack_float(arg))
        else:
            return None
    return tuple(key), varying


def _try_summary(kernel: Any, grid: Any, args: Any) -> tuple[tuple[Any, ...], list[int]] | None:
    try:
        return _summarise(grid, kernel._tilejit.flat_hints, args)
    except (AttributeError, OverflowError, RuntimeError):  # new kernel, huge float, sparse tensor
        return None


def launch(stream: Any, grid: Any, kernel: Any, kernel_args: Any, /, **options: Any) -> None:
    """Run a cuTile kernel on the CPU and wait for it. The stream is ignored."""
    summary = None if options else _try_summary(kernel, grid, kernel_args)
    repeat = summary and kernel._tilejit.repeats.get(summary[0])
    if summary and repeat:
        run, arrange, fixed = repeat
        run(*arrange(summary[1] + fixed))
    else:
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
    _learn_types(args)
    summary = _try_summary(kernel, grid, args)
    run = compiled.repeater(ready) if summary else None
    if not (summary and run):
        compiled.run(ready)
        return
    repeats = kernel._tilejit.repeats
    if len(repeats) >= _REPEATS_KEPT:
        repeats.clear()
    repeats[summary[0]] = _plan_repeat(run, binding)
    run(*ready.grid, *ready.values)


_launch_anywhere = gpu.or_original("launch", _launch)


def _learn_types(args: tuple[Any, ...]) -> None:
    torch = sys.modules.get("torch")
    for arg in args:
        if isinstance(arg, np.ndarray):
            if type(arg) not in _array_types and _has_known_layout(arg):
                _array_types.add(type(arg))
        elif torch and type(arg) in (torch.Tensor, torch.nn.Parameter):
            _tensor_types.add(type(arg))


def _has_known_layout(array: np.ndarray[Any, Any]) -> bool:
    cpython = sys.implementation.name == "cpython"
    return cpython and _word_at(id(array) + _DATA_FIELD).value == array.ctypes.data


def _plan_repeat(run: Callable[..., None], binding: Binding) -> _Repeat:
    first_fixed = 3 + len(binding.varying)
    sources = list(range(first_fixed, first_fixed + len(binding.values)))
    for source, slot in enumerate(binding.varying, 3):
        sources[slot] = source
    # The old addresses stay in `fixed` as plain numbers, which nothing reads.
    return _Repeat(run, operator.itemgetter(0, 1, 2, *sources), binding.values)
