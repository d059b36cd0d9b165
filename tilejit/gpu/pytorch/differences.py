"""Where CUDA's kernels differ from the CPU's, in their precision or in what they accept.

Each takes the CPU's kernel and the host's view of the arguments. It leaves the order of a sum to
torch. The rules are those of aten/src/ATen/native/cuda.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

Kernel = Callable[..., Any]
_TF32_DROPPED_BITS = 13
_HALVES = torch.float16, torch.bfloat16
# The products that cuBLAS computes, each with the position of the first of its two factors.
_PRODUCTS = {"mm": 0, "bmm": 0, "addmm": 1, "baddbmm": 1, "addbmm": 1, "_addmm_activation": 1}
_VECTOR_PRODUCTS = {"mv": 0, "addmv": 1, "dot": 0, "vdot": 0}


def _rounded_to_tf32(x: Any) -> Any:
    """To nearest, ties to even."""
    bits, unit = x.resolve_neg().view(torch.int32), 1 << _TF32_DROPPED_BITS
    rounded = (bits + (unit // 2 - 1) + (bits >> _TF32_DROPPED_BITS & 1)) & -unit
    return torch.where(x.isfinite(), rounded.view(torch.float32), x)


def _tensors(args: tuple[Any, ...]) -> list[Any]:
    return [x for x in args if isinstance(x, torch.Tensor)]


def _widened(args: tuple[Any, ...]) -> list[Any]:
    return [x.float() if isinstance(x, torch.Tensor) else x for x in args]


def _require_floats(name: str, first: int, kernel: Kernel, *args: Any, **kwargs: Any) -> Any:
    dtype = args[first].dtype
    if not (dtype.is_floating_point or dtype.is_complex) and dtype == args[first + 1].dtype:
        kind = args[first].type().removeprefix("torch.").removesuffix("Tensor")
        raise NotImplementedError(f"\"{name}_cuda\" not implemented for '{kind}'")
    return kernel(*args, **kwargs)


def _product(name: str, first: int, kernel: Kernel, *args: Any, **kwargs: Any) -> Any:
    """tf32 where the program allows it, and 16-bit floats summed in f32."""
    dtype = args[first].dtype
    is_tf32 = (
        dtype is torch.float32 and torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32"
    )
    is_half = dtype in _HALVES and "out" not in kwargs and name[-1] != "_"
    if is_tf32 and args[first + 1].dtype is dtype:
        args = *args[:first], *map(_rounded_to_tf32, args[first : first + 2]), *args[first + 2 :]
    elif is_half and all(x.dtype is dtype for x in _tensors(args)):
        return kernel(*_widened(args), **kwargs).to(dtype)
    if dtype.is_floating_point:
        return kernel(*args, **kwargs)
    return _require_floats("addmm" if name == "mm" else name, first, kernel, *args, **kwargs)


def _with_out_dtype(
    name: str, first: int, kernel: Kernel, *args: Any, out: Any = None, **kwargs: Any
) -> Any:
    """The CPU has no kernel for it."""
    *given, wanted = args
    lhs, rhs = (x.dtype for x in given[first:])
    if lhs != rhs:
        raise RuntimeError(f"the matrices must have one dtype, but are {lhs} and {rhs}")
    if wanted != lhs and not (lhs in _HALVES and wanted is torch.float32):
        raise RuntimeError(f"out_dtype cannot be {wanted} for matrices of {lhs}")
    if given[0].dtype not in (lhs, wanted):
        raise RuntimeError(f"the term to add is {given[0].dtype}, expected {lhs} or {wanted}")
    return getattr(torch, name)(*(x.to(wanted) for x in given), out=out, **kwargs)


def _layer_norm(kernel: Kernel, x: Any, *args: Any, **kwargs: Any) -> Any:
    """Its means and deviations stay in f32."""
    if other := next((each.dtype for each in _tensors(args) if each.dtype != x.dtype), None):
        raise RuntimeError(f"expected scalar type {x.dtype} but found {other}")
    if x.dtype not in _HALVES or kwargs:
        return kernel(x, *args, **kwargs)
    result, *statistics = kernel(*_widened((x, *args)))
    return result.to(x.dtype), *statistics


def _layer_norm_backward(kernel: Kernel, grad: Any, *args: Any, **kwargs: Any) -> Any:
    """The CPU's kernel would sum the gradients of 16-bit weights in 16 bits."""
    if grad.dtype not in _HALVES or kwargs:
        return kernel(grad, *args, **kwargs)
    return tuple(x if x is None else x.to(grad.dtype) for x in kernel(*_widened((grad, *args))))


def _softmax(kernel: Kernel, x: Any, dim: int, half_to_float: bool, **kwargs: Any) -> Any:
    return kernel(x.float() if half_to_float else x, dim, False, **kwargs)


def _softmax_backward(kernel: Kernel, grad: Any, y: Any, dim: int, dtype: Any) -> Any:
    return kernel(grad, y, dim, grad.dtype).to(dtype)


def _abs(kernel: Kernel, x: Any) -> Any:
    return x.clone() if x.dtype is torch.bool else kernel(x)


# By an operator's name, or by that and an overload's.
DIFFERENCES: dict[str, Kernel] = {
    **{
        n + end: functools.partial(_product, n + end, at)
        for n, at in _PRODUCTS.items()
        for end in ("", "_")
    },
    **{n: functools.partial(_require_floats, n, at) for n, at in _VECTOR_PRODUCTS.items()},
    **{
        f"{name}.{overload}": functools.partial(_with_out_dtype, name, _PRODUCTS[name])
        for name in ("mm", "bmm", "addmm", "baddbmm")
        for overload in ("dtype", "dtype_out")
    },
    "convolution": functools.partial(_require_floats, "convolution", 0),
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "_softmax": _softmax,
    "_log_softmax": _softmax,
    "_softmax_backward_data.default": _softmax_backward,
    "_log_softmax_backward_data.default": _softmax_backward,
    "abs.default": _abs,
}
