"""The ways of making a tensor or a storage that go to CUDA's allocators and not to a kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import torch.utils._device

from tilejit.gpu.device import refusal
from tilejit.gpu.pytorch import sides

_FACTORIES = "empty empty_strided zeros ones full rand randn randint randperm arange eye linspace"
_LIKE = "empty zeros ones full rand randn randint"
_CONVERTERS = "tensor as_tensor asarray"


def _borrowed(array: Any) -> Any:
    """torch would ask the driver which GPU has the memory."""
    if isinstance(array, torch.Tensor) or not hasattr(array, "__cuda_array_interface__"):
        return array
    described = SimpleNamespace(__array_interface__=array.__cuda_array_interface__, owner=array)
    return sides.on_device(torch.from_numpy(np.asarray(described)))


def _pinning(make: Callable[..., Any], converts: bool = False) -> Callable[..., Any]:
    @functools.wraps(make)
    def factory(*args: Any, **kwargs: Any) -> Any:
        if converts and args:
            args = _borrowed(args[0]), *args[1:]
        if not kwargs.get("pin_memory"):
            return make(*args, **kwargs)
        result = make(*args, **kwargs | {"pin_memory": False})
        if not result.is_cpu:
            raise RuntimeError("Only dense CPU tensors can be pinned")
        return sides.pinned(result)

    if builtin := torch.jit._builtins._find_builtin(make):  # TorchScript goes by identity
        torch.jit._builtins._register_builtin(factory, builtin)
    return factory


def _patch_storages() -> None:
    storage, make = torch.UntypedStorage, torch.UntypedStorage.__new__

    def new(cls: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.device(kwargs.get("device") or "cpu").type != "cuda":
            return make(cls, *args, **kwargs)
        if args and not isinstance(args[0], int):
            return torch.tensor(args[0], dtype=torch.uint8, device=sides.GPU).untyped_storage()
        return sides.new_storage(args[0] if args else 0)

    storage.__new__ = staticmethod(new)
    storage._share_cuda_ = refusal("CUDA IPC, by which processes share a CUDA tensor,")


def install() -> None:
    torch.utils._device._device_constructors()  # this keeps the originals, which torch compares
    for name in [*_FACTORIES.split(), *(f"{name}_like" for name in _LIKE.split())]:
        setattr(torch, name, _pinning(getattr(torch, name)))
    for name in _CONVERTERS.split():
        setattr(torch, name, _pinning(getattr(torch, name), converts=True))
    _patch_storages()
