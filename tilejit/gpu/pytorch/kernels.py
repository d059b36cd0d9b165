"""Registers a kernel for the device with each of torch's operators that needs one."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

import torch

from tilejit.gpu.device import nothing, refusal
from tilejit.gpu.pytorch import sides
from tilejit.gpu.pytorch.composites import COMPOSITES
from tilejit.gpu.pytorch.differences import DIFFERENCES
from tilejit.gpu.pytorch.operation import Operation, operator_named

library = torch.library.Library("aten", "IMPL")
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_HOST_KEYS = {"CUDA": "CPU", "SparseCUDA": "SparseCPU", "SparseCsrCUDA": "SparseCsrCPU"}
# Their schemas do not show that they read no element, or return an argument's own memory.
_DESCRIPTIVE = frozenset(
    """_unsafe_view unsafe_split unsafe_split_with_sizes lift is_set_to is_same_size is_pinned
    as_strided_copy as_strided_scatter as_strided_ resize_as_ set_ _resize_output_ dense_dim
    sparse_dim _dimI _dimV _nnz is_coalesced _coalesced_ _has_same_storage_numel
    _assert_tensor_metadata _new_zeros_with_same_feature_meta _efficientzerotensor
    _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors sparse_coo_tensor
    _sparse_compressed_tensor_with_dims sparse_compressed_tensor
    squeeze_ unsqueeze_ t_ transpose_ detach_""".split()  # noqa: SIM905
)


def _lazily(make: Callable[..., Any], *details: Any) -> Callable[..., Any]:
    """There are thousands, and a program uses a few."""
    made: Any = None

    def kernel(*args: Any, **kwargs: Any) -> Any:
        nonlocal made
        made = made or make(*details).__call__
        return made(args, kwargs)

    return kernel


def _as_on_the_host(name: str, key: str) -> Callable[..., Any]:
    keys = torch._C.DispatchKeySet(getattr(sides.Key, key))
    run = operator_named(name)._handle.redispatch_boxed
    return lambda args, kwargs: run(keys, *args, **kwargs)


def _resize(x: Any, size: list[int], **options: Any) -> Any:
    old, needed = x.untyped_storage(), (x.storage_offset() + math.prod(size)) * x.element_size()
    if needed > old.nbytes() and min(size, default=1) > 0:
        storage = sides.new_storage(needed)
        storage[: old.nbytes()].copy_(old)
        sides.set_storage(x, storage, x.storage_offset(), (0,))
    return torch.ops.aten.resize_.default.redispatch(sides.CPU_KERNEL, x, size, **options)


def _release(x: Any) -> Any:
    sides.set_storage(x, sides.new_storage(0), 0, (0,))
    return x


_OWN: dict[str, Callable[..., Any]] = {
    "resize_": _resize,
    "set_": _release,
    "record_stream": nothing,
}


def _kernel(name: str, key: str) -> Callable[..., Any] | None:
    """None where torch's own will do."""
    short, host_key = name.removeprefix("aten::"), _HOST_KEYS[key]
    packet, _, overload = short.partition(".")
    has_own = _has_kernel(name, host_key)
    if key == "CUDA" and short in _OWN:
        return _OWN[short]
    is_composite = (key == "CUDA" or short == "_to_copy") and (
        _has_kernel(name, "CompositeExplicitAutograd")
        or _has_kernel(name, "CompositeExplicitAutogradNonFunctional")
    )
    if not (has_own or is_composite or (key == "CUDA" and short in DIFFERENCES and overload)):
        return refusal(f"torch's CUDA kernel for {short}") if _has_kernel(name, key) else None
    results = torch._C._get_schema(f"aten::{packet}", overload).returns
    is_view = any(each.alias_info and not each.alias_info.is_write for each in results)
    if not (is_view or packet in _DESCRIPTIVE or packet.startswith("sym_")):
        return _lazily(Operation, name, key != "CUDA")
    is_native = not has_own or (is_view and _has_kernel(name, key))
    return None if is_native else _lazily(_as_on_the_host, name, host_key)


def install() -> None:
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    with warnings.catch_warnings(action="ignore"):  # that CUDA's own kernels are replaced
        for key in _HOST_KEYS:
            for name in names:
                if name[6:] not in COMPOSITES and (kernel := _kernel(name, key)):
                    library.m.impl(name, key, kernel, False)
        for name, composite in COMPOSITES.items():
            for key in ("CUDA", "AutogradCUDA"):
                library.impl(name, composite, key)
        library.impl("is_pinned", sides.is_pinned, "CPU")
        library.impl("_pin_memory", lambda x, device=None: sides.pinned(x.clone()), "CPU")
