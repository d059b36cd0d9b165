"""Recognises a launch that differs from an earlier one only in grid, addresses and scalars."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import operator
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilejit import limits
from tilejit.cutile.binding import Binding
from tilejit.cutile.signature import ALIGNMENT
from tilejit.cutile.versions import Hint
from tilejit.settings import fingerprint

_PROFILES_KEPT = 8  # for each kernel
# From a summary of something odd: a wrong count, a float past 32 bits, a sparse tensor.
NOT_A_REPEAT = (LookupError, TypeError, ValueError, OverflowError, RuntimeError)
_DATA_FIELD = object.__basicsize__  # NumPy's C ABI puts an array's data pointer first
_NAMES = {
    "fingerprint": fingerprint,
    "padding": ((1, 1, 1), (1, 1), (1,), ()),
    "word_at": ctypes.c_size_t.from_address,  # `.ctypes.data` is five times slower
    "double_bytes": struct.Struct("d").pack,
    "float_bytes": struct.Struct("f").pack,
    "bits": struct.Struct("I").unpack,
}


class _Reading(NamedTuple):
    """Expressions in an argument `{x}`: what a repeat must share, and the value that may vary."""

    shared: str
    value: str = ""  # `{v}` in the other two
    room: str = ""  # the bytes from that address on that exist, if they may be too few


_ARRAY = _Reading(
    f"{{x}}.dtype, {{x}}.shape, {{x}}.strides, {{x}}.flags.num, {{v}} % {ALIGNMENT}",
    f"word_at(id({{x}}) + {_DATA_FIELD}).value",
)
_TENSOR = _Reading(
    f"{{x}}.dtype, {{x}}.shape, {{x}}.stride(), {{x}}.is_cpu, {{x}}.is_neg(), {{v}} % {ALIGNMENT}",
    "{x}.data_ptr()",
    # A storage can be shrunk under its views, and some tensors have none.
    "(start := (storage := {x}.untyped_storage()).data_ptr()) and start + storage.nbytes() - {v}",
)


def _reading(arg: Any, hint: Hint) -> _Reading | None:
    kind, torch, bits = type(arg), sys.modules.get("torch"), hint.integer_bits
    if hint.constant:
        if kind is float:
            return _Reading("double_bytes({x})")
        return _Reading("{x}") if kind in (int, bool, str, type(None)) else None
    if kind in (int, bool):
        return _Reading(f"-1 <= {{x}} >> {bits - 1} <= 0", f"{{x}} % {1 << bits}")
    if kind is float:
        return _Reading("None", "bits(float_bytes({x}))[0]")
    if isinstance(arg, np.ndarray) and sys.implementation.name == "cpython":
        return _ARRAY
    return _TENSOR if torch and kind in (torch.Tensor, torch.nn.Parameter) else None


@functools.lru_cache(maxsize=256)
def _summariser(kinds: tuple[type, ...], readings: tuple[_Reading, ...]) -> Callable[..., Any]:
    """`summarise(grid, args)` gives a key, the varying values and the rooms; None for other types.

    It is generated, as dataclasses generates `__init__`, because a loop over the arguments
    would be a third of a warm launch. Nothing of the user's enters the source.
    """
    names = [{"x": f"x{n}", "v": f"v{n}"} for n in range(len(kinds))]
    pairs = list(zip(readings, names, strict=True))
    types_match = "".join(f" and type(x{n}) is kind{n}" for n in range(len(kinds)))
    values = [("{v}=" + r.value).format(**name) for r, name in pairs if r.value]
    source = f"""def summarise(grid, args):
        [{", ".join(name["x"] for name in names)}] = args
        if type(args) is tuple{types_match} and int.bit_length(sum(grid)) < 32:
            {"; ".join(values)}
            return (
                (fingerprint(), {", ".join(r.shared.format(**name) for r, name in pairs)}),
                grid + padding[len(grid)] + ({"".join(n["v"] + "," for r, n in pairs if r.value)}),
                ({"".join(r.room.format(**name) + "," for r, name in pairs if r.room)}),
            )"""
    scope: dict[str, Any] = _NAMES | {f"kind{n}": kind for n, kind in enumerate(kinds)}
    exec(source, scope)
    summarise: Callable[..., Any] = scope["summarise"]
    return summarise


# The compiled launch; what puts the varying values and the fixed ones in its order; the fixed ones;
# the least that each room may be.
Repeat = tuple[Callable[..., None], Callable[[tuple[int, ...]], Any], tuple[int, ...], list[int]]


class Repeats:
    """A kernel's remembered launches, with a profile for each combination of argument types."""

    def __init__(self, hints: Sequence[Hint]) -> None:
        self._hints = hints
        # Replaced and never changed in place, so that other threads can loop over it.
        self.profiles: tuple[tuple[Callable[..., Any], dict[Any, Repeat]], ...] = ()

    def remember(self, args: tuple[Any, ...], binding: Binding, run: Callable[..., None]) -> None:
        readings = tuple(map(_reading, args, self._hints))
        if None in readings:
            return
        summarise = _summariser(tuple(map(type, args)), readings)
        known = dict(self.profiles).get(summarise)
        if known is None:
            known = {}
            self.profiles = ((summarise, known), *self.profiles[: _PROFILES_KEPT - 1])
        if len(known) >= limits.REPEATS_KEPT:
            known.clear()
        first_fixed = 3 + len(binding.varying)
        sources = list(range(first_fixed, first_fixed + len(binding.values)))
        for source, slot in enumerate(binding.varying, 3):
            sources[slot] = source
        arrange = operator.itemgetter(0, 1, 2, *sources)
        arrays = [reading for reading in readings if reading in (_ARRAY, _TENSOR)]
        needed = [
            buffer.span[1] - buffer.address
            for reading, buffer in zip(arrays, binding.buffers, strict=True)
            if reading is _TENSOR
        ]
        with contextlib.suppress(*NOT_A_REPEAT):
            known[summarise((), args)[0]] = run, arrange, tuple(binding.values), needed
