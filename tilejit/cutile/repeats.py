"""Recognises a launch like an earlier one but for its grid, addresses, scalars and sizes."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import operator
import struct
import sys
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilejit import limits
from tilejit.cutile.binding import Binding
from tilejit.cutile.versions import Hint
from tilejit.runtime.size_classes import ALIGNMENT, layout_of
from tilejit.settings import fingerprint

_PROFILES_KEPT = 8  # for each kernel
_RESIZED_LAUNCHES = 32  # then a shape has repaid a plan of its own, and a quicker way to it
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

    shared: tuple[str, ...]  # an array's begin with its dtype, shape and strides
    value: str = ""  # `{v}` in the other two
    room: str = ""  # the bytes from that address on that exist, if they may be too few


_ARRAY = _Reading(
    ("{x}.dtype", "{x}.shape", "{x}.strides", "{x}.flags.num", f"{{v}} % {ALIGNMENT}"),
    f"word_at(id({{x}}) + {_DATA_FIELD}).value",
)
_CUPY_ARRAY = _Reading(
    tuple(each.replace("{x}", "{x}._tilejit_host") for each in _ARRAY.shared),
    _ARRAY.value.replace("{x}", "{x}._tilejit_host"),
)
_TENSOR = _Reading(
    (
        "{x}.dtype",
        "{x}.shape",
        "{x}.stride()",
        "{x}.is_cpu or {x}.is_cuda and 2",
        "{x}.is_neg()",
        f"{{v}} % {ALIGNMENT}",
    ),
    "{x}.data_ptr()",
    # A storage can be shrunk under its views, and some tensors have none.
    "(start := (storage := {x}.untyped_storage()).data_ptr()) and start + storage.nbytes() - {v}",
)


def _reading(arg: Any, hint: Hint) -> _Reading | None:
    kind, torch, bits = type(arg), sys.modules.get("torch"), hint.integer_bits
    if hint.constant:
        if kind is float:
            return _Reading(("double_bytes({x})",))
        return _Reading(("{x}",)) if kind in (int, bool, str, type(None)) else None
    if kind in (int, bool):
        return _Reading((f"-1 <= {{x}} >> {bits - 1} <= 0",), f"{{x}} % {1 << bits}")
    if kind is float:
        return _Reading((), "bits(float_bytes({x}))[0]")
    if isinstance(arg, np.ndarray) and sys.implementation.name == "cpython":
        return _ARRAY
    if hasattr(kind, "__cuda_array_interface__") and hasattr(arg, "_tilejit_host"):
        return _CUPY_ARRAY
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
    shared = [each.format(**name) for r, name in pairs for each in r.shared]
    source = f"""def summarise(grid, args):
        [{", ".join(name["x"] for name in names)}] = args
        if type(args) is tuple{types_match} and int.bit_length(sum(grid)) < 32:
            {"; ".join(values)}
            return (
                (fingerprint(), {", ".join(shared)}),
                grid + padding[len(grid)] + ({"".join(n["v"] + "," for r, n in pairs if r.value)}),
                ({"".join(r.room.format(**name) + "," for r, name in pairs if r.room)}),
            )"""
    scope: dict[str, Any] = _NAMES | {f"kind{n}": kind for n, kind in enumerate(kinds)}
    exec(source, scope)
    summarise: Callable[..., Any] = scope["summarise"]
    return summarise


class Repeat(NamedTuple):
    run: Callable[..., None]
    arrange: Callable[[tuple[int, ...]], Any]  # from the varying values and the sizes to its words
    sizes: tuple[int, ...]  # the arrays' shapes and strides
    needed: list[int]  # the least that each room may be


def _keep(table: OrderedDict[Any, Any], key: Any, value: Any) -> None:
    table[key] = value
    if len(table) > limits.REPEATS_KEPT:
        table.popitem(last=False)


class Profile(OrderedDict[tuple[Any, ...], Repeat]):
    """The launches with one combination of argument types, by their summaries' keys."""

    def __init__(self, readings: Sequence[_Reading]) -> None:
        super().__init__()
        starts = itertools.accumulate((len(r.shared) for r in readings), initial=1)
        pairs = zip(starts, readings, strict=False)
        self._arrays = [
            (start, r is _TENSOR) for start, r in pairs if r in (_ARRAY, _CUPY_ARRAY, _TENSOR)
        ]
        self._by_class = OrderedDict[tuple[Any, ...], Repeat]()
        self._resized = OrderedDict[tuple[int, ...], int]()  # how often each shape was launched

    def _classify(self, key: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[int, ...], list[int]]:
        """The key with classes in place of sizes; those sizes; and the rooms that they need."""
        classes, sizes, needed = list(key), tuple[int, ...](), []
        for at, is_tensor in self._arrays:
            size = key[at].itemsize
            classes[at + 1], _, words, reach = layout_of(
                key[at + 1], key[at + 2], size, 1 if is_tensor else size
            )
            classes[at + 2] = None
            sizes += words
            if is_tensor:
                needed.append(reach)
        return tuple(classes), sizes, needed

    def __missing__(self, key: tuple[Any, ...]) -> tuple[Any, ...]:
        """New sizes run as earlier ones of their class did."""
        classes, sizes, needed = self._classify(key)
        run, arrange, _, _ = self._by_class[classes]
        _keep(self._resized, sizes, count := self._resized.get(sizes, 0) + 1)
        if count >= _RESIZED_LAUNCHES:
            del self._resized[sizes]
            raise KeyError(key)
        return run, arrange, sizes, needed

    def add(self, key: tuple[Any, ...], binding: Binding, run: Callable[..., None]) -> None:
        classes, given, needed = self._classify(key)
        fixed = sorted(set(range(len(binding.values))).difference(binding.varying))
        source_of = {slot: source for source, slot in enumerate([*binding.varying, *fixed], 3)}
        arrange = operator.itemgetter(0, 1, 2, *map(source_of.get, range(len(source_of))))
        repeat = Repeat(run, arrange, tuple(binding.values[slot] for slot in fixed), needed)
        _keep(self, key, repeat)
        # An annotation can make a size static, and a negative stride's word is not the stride.
        pairs = zip(self._arrays, binding.buffers, strict=True)
        agree = all(
            isinstance(classes[at + 1], int) == each.is_resizable for (at, _), each in pairs
        )
        if agree and given == repeat.sizes:
            _keep(self._by_class, classes, repeat)


class Repeats:
    """A kernel's remembered launches."""

    def __init__(self, hints: Sequence[Hint]) -> None:
        self._hints = hints
        # Replaced and never changed in place, so that other threads can loop over it.
        self.profiles: tuple[tuple[Callable[..., Any], Profile], ...] = ()

    def remember(self, args: tuple[Any, ...], binding: Binding, run: Callable[..., None]) -> None:
        readings = tuple(filter(None, map(_reading, args, self._hints)))
        if len(readings) < len(args):
            return
        summarise = _summariser(tuple(map(type, args)), readings)
        profile = dict(self.profiles).get(summarise)
        if profile is None:
            profile = Profile(readings)
            self.profiles = ((summarise, profile), *self.profiles[: _PROFILES_KEPT - 1])
        with contextlib.suppress(*NOT_A_REPEAT):
            profile.add(summarise((), args)[0], binding, run)
