"""The same memory as a tensor of the device and as one of the host."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from tilejit.gpu import memory
from tilejit.gpu.capsules import DEVICE, HOST, relabel_unchecked
from tilejit.system import markers

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
Key = torch._C.DispatchKey
CPU_KERNEL = torch._C.DispatchKeySet(Key.CPU)
allocator = memory.Allocator()
_export, _import, _STRIDED = torch._C._to_dlpack, torch._C._from_dlpack, torch.strided
_SET_STORAGE = torch.ops.aten.set_.source_Storage_storage_offset


def _with_flags(new: Any, old: Any) -> Any:
    if old.is_conj():
        torch._C._set_conj(new, True)
    if old.is_neg():
        torch._C._set_neg(new, True)
    return new


def _sparse(x: Any, move: Callable[[Any], Any], device: Any) -> Any:
    aten, options = torch.ops.aten, {"dtype": x.dtype, "layout": x.layout, "device": device}
    if x.layout is torch.sparse_coo:
        parts = move(x._indices()), move(x._values())
        return aten._sparse_coo_tensor_unsafe(
            *parts, x.shape, is_coalesced=x.is_coalesced(), **options
        )
    by_rows = x.layout in (torch.sparse_csr, torch.sparse_bsr)
    indices = (
        (x.crow_indices(), x.col_indices()) if by_rows else (x.ccol_indices(), x.row_indices())
    )
    return aten._sparse_compressed_tensor_unsafe(
        *map(move, (*indices, x.values())), x.shape, **options
    )


def on_host(x: Any) -> Any:
    if x.layout is not _STRIDED:
        return _sparse(x, on_host, CPU)
    new = _import(relabel_unchecked(_export(x), HOST))
    return _with_flags(new, x) if x.is_conj() or x.is_neg() else new


def on_device(x: Any) -> Any:
    return _with_flags(_import(relabel_unchecked(_export(x), DEVICE)), x)


def adopted(x: Any) -> Any:
    """A new tensor's memory becomes the device's."""
    if x.layout is not _STRIDED:
        return _sparse(x, adopted, GPU)
    storage = x.untyped_storage()
    x._allocation = memory.Allocation(allocator, storage.data_ptr(), storage.nbytes())
    new = _import(relabel_unchecked(_export(x), DEVICE))
    return _with_flags(new, x) if x.is_conj() else new


def on_host_in(storages: dict[int, Any], x: Any) -> Any:
    """Slower, but tensors that share a storage still do, so torch can refuse their overlap."""
    start = (theirs := x.untyped_storage()).data_ptr()
    if (storage := storages.get(start)) is None:
        storage = storages[start] = torch._C._construct_storage_from_data_pointer(
            start, CPU, theirs.nbytes()
        )
    return _with_flags(new_empty(x).set_(storage, x.storage_offset(), x.shape, x.stride()), x)


def new_empty(like: Any) -> Any:
    return torch._C._VariableFunctions.empty(0, dtype=like.dtype, device=CPU)


def set_storage(x: Any, storage: Any, *layout: Any) -> None:
    """The CPU's kernel touches only the tensor's description, if the storage is large enough."""
    _SET_STORAGE.redispatch(CPU_KERNEL, x, storage, *layout)


def marked(x: Any) -> Any:
    """For a new tensor of the host."""
    is_float, storage = x.dtype.is_floating_point or x.dtype.is_complex, x.untyped_storage()
    kind = "f" if is_float else "b" if x.dtype is torch.bool else "i"
    markers.mark(storage.data_ptr(), storage.nbytes(), kind, x.element_size())
    return x


def new_storage(size: int) -> Any:
    return torch.empty(size, dtype=torch.uint8, device=GPU).untyped_storage()


def is_pinned(x: Any, device: Any = None) -> bool:
    return x.layout is _STRIDED and hasattr(x.untyped_storage(), "_is_pinned")


def pinned(x: Any) -> Any:
    x.untyped_storage()._is_pinned = True
    return x


def tensors_in(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    return (
        type(value)([mapped(function, x) for x in value]) if type(value) in (list, tuple) else value
    )
