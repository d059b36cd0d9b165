"""The arrays that a run wrote: as text, as JSON, and as .npy files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

import numpy as np

from tilejit.errors import LaunchError
from tilejit.harness.invocation import Invocation, element_of, find_parameter
from tilejit.harness.storage import Array, to_numbers
from tilejit.ir.effects import is_pointer
from tilejit.ir.nodes import Value
from tilejit.system import files

_LINE_WIDTH = 100
_SHOWN_IN_FULL = 1024


def _numbers(invocation: Invocation, parameter: Value) -> Array:
    position = invocation.kernel.function.body.args.index(parameter)
    return to_numbers(invocation.args[position], element_of(parameter))


def written(invocation: Invocation) -> dict[str, Array]:
    """A store through a pointer made from an integer may reach any array."""
    effects = invocation.kernel.effects
    return {
        parameter.name: _numbers(invocation, parameter)
        for parameter in effects.pointer_parameters
        if parameter in effects.written or None in effects.written
    }


def as_text(invocation: Invocation) -> str:
    lines = []
    for name, array in written(invocation).items():
        start = f"{name} = "
        shown = np.array2string(
            array, _LINE_WIDTH, separator=", ", prefix=start, formatter={"all": str},
            threshold=_SHOWN_IN_FULL,
        )  # fmt: skip
        shape = f"  (shape {'x'.join(map(str, array.shape))})" if "..." in shown else ""
        lines.append(f"{start}{shown}{shape}\n")
    return "".join(lines)


def _json_ready(array: Array) -> object:
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return array.tolist()
    items = array.astype(object)  # JSON has no such numbers, and float() reads these strings
    items[np.isnan(array)] = "NaN"
    items[np.isposinf(array)] = "Infinity"
    items[np.isneginf(array)] = "-Infinity"
    return items.tolist()


def as_json(invocation: Invocation) -> str:
    import json

    arrays = {name: _json_ready(array) for name, array in written(invocation).items()}
    return json.dumps(arrays, allow_nan=False) + "\n"


def save_targets(invocation: Invocation, saves: Sequence[str], source: str) -> dict[str, Value]:
    """The parameter to save at each path, checked before the kernel runs."""
    targets: dict[str, Value] = {}
    for text in saves:
        name, _, path = text.partition("=")
        if path in ("", "-"):
            raise LaunchError(f"--save is {text!r}, expected NAME=OUT.npy")
        parameter, path = find_parameter(invocation.kernel, name), os.path.expanduser(path)
        if not is_pointer(parameter):
            raise LaunchError(f"--save needs an array, but '{parameter.name}' is a number")
        if os.path.realpath(path) in map(os.path.realpath, targets):
            raise LaunchError(f"--save names {path} twice")
        files.check_output(path, source)
        targets[path] = parameter
    return targets


def save(invocation: Invocation, targets: dict[str, Value]) -> None:
    """No old file is replaced until every new one has been written."""
    with contextlib.ExitStack() as stack:
        for path, parameter in targets.items():
            file = stack.enter_context(files.replacing(path))
            array = _numbers(invocation, parameter)
            # Unlike np.save, this needs no seeking, and says why a write failed.
            header = np.lib.format.header_data_from_array_1_0(array)
            np.lib.format.write_array_header_1_0(file, header)
            file.write(array.reshape(-1).view(np.uint8).data)
            file.flush()
