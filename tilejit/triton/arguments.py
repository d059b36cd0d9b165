"""Flattens the arguments of a Triton launch into the parameters of its IR."""

from __future__ import annotations

import ctypes
import gc
import math
import sys
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilejit.launch import Buffer
from tilejit.runtime.arguments import view_array
from tilejit.runtime.size_classes import layout_of

_LONGEST_TABLE = 1 << 16  # of pointers
_LOWEST_ADDRESS = 1 << 22
_storages: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Argument(NamedTuple):
    name: str
    value: Any
    is_fixed: bool = False  # the kernel is compiled for this value


def _descriptor(name: str, given: Any) -> Iterator[Argument]:
    """As Triton passes one to a GPU with no TMA."""
    flags = [
        given.padding == "nan",
        *(getattr(given, each) for each in ["round_f32_to_tf32"] if hasattr(given, each)),
    ]
    sizes = [
        *(Argument(name, n) for n in (*given.shape, *given.strides[:-1])),
        Argument(name, given.strides[-1], True),
    ]
    yield from (
        Argument(name, given.base),
        *sizes,
        *(Argument(name, flag, True) for flag in flags),
        *sizes,
    )


def flattened(name: str, type: Any, value: Any) -> Iterator[Argument]:
    if isinstance(type, tuple):
        for number, pair in enumerate(zip(type, value, strict=True)):
            yield from flattened(f"{name}[{number}]", *pair)
    elif type.startswith("tensordesc"):
        yield from _descriptor(name, value)
    elif type != "constexpr":
        yield Argument(name, value)


def tensor_of(value: Any) -> Any:
    """`triton.reinterpret` wraps a tensor."""
    return value.base if type(value).__name__ == "TensorWrapper" else value


def _whole(name: str, address: int, storage: Any, itemsize: int, owner: Any) -> Buffer:
    before, size = address - storage.data_ptr(), storage.nbytes()
    return Buffer(
        name,
        address,
        ((size - before) // itemsize,),
        (itemsize,),
        itemsize,
        True,
        owner,
        before=before,
    )


def buffer_of(name: str, value: Any, itemsize: int) -> Buffer | None:
    if isinstance(value, int):
        found = next(_storages_at([value]), None)
        return (
            _whole(name, value, found, itemsize, found)
            if found
            else Buffer(name, value, (0,), (itemsize,), itemsize, True)
        )
    if not hasattr(value, "untyped_storage") and hasattr(value, "data_ptr"):
        return buffer_of(name, value.data_ptr(), itemsize)
    viewed = view_array(value, name)
    return viewed and viewed[0]


def as_rows(
    shape: tuple[int, ...], strides: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """With the leading axes as one, if they are evenly spaced: a grid often runs along them all."""
    if len(shape) < 3 or any(
        strides[n] != strides[n + 1] * shape[n + 1] for n in range(len(shape) - 2)
    ):
        return shape, strides
    return (math.prod(shape[:-1]), shape[-1]), strides[-2:]


def with_reach(buffers: list[Buffer]) -> list[Buffer]:
    """A pointer may go anywhere in its tensor's storage, short of another argument's elements."""
    spans, found = [each.span for each in buffers], []
    for buffer, (low, high) in zip(buffers, spans, strict=True):
        start, end, size = low, high, buffer.itemsize
        if hasattr(buffer.owner, "untyped_storage") and high > low:
            first = (storage := buffer.owner.untyped_storage()).data_ptr()
            end = min(
                [
                    first + storage.nbytes(),
                    *(other for other, its_end in spans if its_end > other >= high),
                ]
            )
            start = low if any(first < other <= low for _, other in spans) else first
        if (start, end) != (low, high):
            buffer = buffer._replace(
                shape=((end - buffer.address) // size,),
                strides=(size,),
                before=buffer.address - start,
            )
        shape, strides = as_rows(buffer.shape, buffer.strides)
        is_resizable = layout_of(shape, strides, size, size).is_resizable and not buffer.before
        found.append(buffer._replace(shape=shape, strides=strides, is_resizable=is_resizable))
    return found


def _storages_at(addresses: Sequence[int]) -> Iterator[Any]:
    """torch keeps no list of its storages, so an address that is new sets off a search."""
    torch = sys.modules.get("torch")
    wanted = np.unique([each for each in addresses if each >= _LOWEST_ADDRESS])

    def holds(storage: Any) -> Any:
        return (wanted >= storage.data_ptr()) & (wanted < storage.data_ptr() + storage.nbytes())

    if torch and not np.any([wanted < 0, *map(holds, _storages.values())], axis=0).all():
        tensors = (x for x in gc.get_objects() if type(x) in (torch.Tensor, torch.nn.Parameter))
        for tensor in (x for x in tensors if torch._C._has_storage(x) and not x.is_meta):
            if holds(storage := tensor.untyped_storage()).any():
                _storages[storage._cdata] = storage
    return (storage for storage in list(_storages.values()) if holds(storage).any())


def pointed_to(buffers: Sequence[Buffer], numbers: Sequence[int]) -> list[Buffer]:
    """For a kernel that makes pointers of integers: the storages that its arguments name."""
    tables = (each.span for each in buffers if each.itemsize == 8)
    words = (ctypes.string_at(low, min(high - low, 8 * _LONGEST_TABLE)) for low, high in tables)
    addresses = [*numbers, *(n for each in words for n in memoryview(each).cast("Q"))]
    storages = _storages_at([each for each in addresses if each < 1 << 57])
    return [
        _whole(f"the tensor at {each.data_ptr():#x}", each.data_ptr(), each, 1, each)
        for each in storages
    ]
