"""The torch operations that behave otherwise on CUDA, in ways that reference results show.

These patches give CUDA's precision and accept CUDA's arguments. Each leaves the order of a sum to
torch, and refuses what CUDA refuses.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.attention

HOST_MARK = "_tilejit_on_host"  # set on the storage of a tensor that is not on the pretend GPU
_TF32_DROPPED_BITS = 13
_HALVES = torch.float16, torch.bfloat16
# The products that cuBLAS computes, each with the positions of its two matrices.
_PRODUCTS = {"matmul": (0, 1), "mm": (0, 1), "bmm": (0, 1), "addmm": (1, 2), "baddbmm": (1, 2)}


def on_host(tensor: Any) -> bool:
    try:
        return getattr(tensor.untyped_storage(), HOST_MARK, False)
    except RuntimeError:  # it has no storage, as sparse tensors do not
        return False


def known_to_torchscript(wrapper: Callable[..., Any], original: Any) -> Callable[..., Any]:
    """TorchScript recognises torch's functions by identity."""
    if builtin := torch.jit._builtins._find_builtin(original):
        torch.jit._builtins._register_builtin(wrapper, builtin)
    return wrapper


def _on_gpu_as(value: Any, *dtypes: Any) -> bool:
    if not isinstance(value, torch.Tensor) or value.dtype not in dtypes:
        return False
    return value.is_cpu and value.layout is torch.strided and not on_host(value)


def _rounded_to_tf32(x: Any) -> Any:
    """To nearest, ties to even. Gradients pass through unchanged."""
    exact = x.detach()
    bits, unit = exact.view(torch.int32), 1 << _TF32_DROPPED_BITS
    rounded = (bits + (unit // 2 - 1) + (bits >> _TF32_DROPPED_BITS & 1)) & -unit
    return x - torch.where(exact.isfinite(), exact - rounded.view(torch.float32), 0)


def _tf32_allowed() -> bool:
    setting = torch.backends.cuda.matmul
    return setting.fp32_precision == "tf32" if torch.__version__ >= "2.9" else setting.allow_tf32


def _tensors(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    return [x for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor)]


def _in_f32(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    def wide(x: Any) -> Any:
        return x.float() if isinstance(x, torch.Tensor) else x

    return function(*map(wide, args), **{name: wide(x) for name, x in kwargs.items()})


def _product(multiply: Callable[..., Any], matrices: tuple[int, int]) -> Callable[..., Any]:
    """As on CUDA: tf32 where the program allows it, and f16 summed in f32."""

    @functools.wraps(multiply)
    def product(*args: Any, **kwargs: Any) -> Any:
        def matrices_are(dtype: Any) -> bool:
            given = len(args) > max(matrices)
            return given and all(_on_gpu_as(args[n], dtype) and args[n].ndim > 1 for n in matrices)

        if "out_dtype" in kwargs:
            return multiply(*args, **kwargs)
        if matrices_are(torch.float16) and not kwargs and not torch.is_autocast_enabled("cpu"):
            if all(x.dtype is torch.float16 for x in _tensors(args, kwargs)):
                return _in_f32(multiply, *args).half()
        elif matrices_are(torch.float32) and _tf32_allowed():
            args = tuple(_rounded_to_tf32(x) if n in matrices else x for n, x in enumerate(args))
        return multiply(*args, **kwargs)

    return product


def _with_out_dtype(multiply: Callable[..., Any], matrices: tuple[int, int]) -> Callable[..., Any]:
    """torch has this argument for CUDA alone."""

    @functools.wraps(multiply)
    def product(*args: Any, out_dtype: Any = None, **kwargs: Any) -> Any:
        if out_dtype is None:
            return multiply(*args, **kwargs)
        if len(args) <= max(matrices) or any(map(on_host, _tensors(args, kwargs))):
            return multiply(*args, out_dtype=out_dtype, **kwargs)
        lhs, rhs = (args[n].dtype for n in matrices)
        if lhs != rhs:
            raise RuntimeError(f"the matrices must have one dtype, but are {lhs} and {rhs}")
        if out_dtype != lhs and not (lhs in _HALVES and out_dtype is torch.float32):
            raise RuntimeError(f"out_dtype cannot be {out_dtype} for matrices of {lhs}")
        if args[0].dtype not in (lhs, out_dtype):
            raise RuntimeError(f"the term to add is {args[0].dtype}, expected {lhs} or {out_dtype}")
        return multiply(*(x.to(out_dtype) for x in args), **kwargs)

    return product


def _patch_products() -> None:
    places = [(owner, name) for name in _PRODUCTS for owner in (torch, torch.Tensor)]
    for owner, name in [*places, (torch.Tensor, "__matmul__"), (torch.nn.functional, "linear")]:
        original, matrices = getattr(owner, name), _PRODUCTS.get(name, (0, 1))
        patched = _product(original, matrices)
        if owner is torch and name != "matmul":
            patched = _with_out_dtype(patched, matrices)
        setattr(owner, name, known_to_torchscript(patched, original))


def _patch_layer_norm() -> None:
    normalise = torch.layer_norm

    @functools.wraps(normalise)
    def layer_norm(input: Any, *args: Any, **kwargs: Any) -> Any:
        """The CPU's kernel sums the gradients of 16-bit weights in 16 bits, and CUDA's in 32."""
        if not _on_gpu_as(input, *_HALVES):
            return normalise(input, *args, **kwargs)
        other = next((x.dtype for x in _tensors(args, kwargs) if x.dtype != input.dtype), None)
        if other and not torch.is_autocast_enabled("cpu"):
            raise RuntimeError(f"expected scalar type {input.dtype} but found {other}")
        return _in_f32(normalise, input, *args, **kwargs).to(input.dtype)

    torch.layer_norm = known_to_torchscript(layer_norm, normalise)


def _has_fused_attention(query: Any, has_mask: bool) -> bool:
    """Whether one of CUDA's fused kernels that are switched on takes this rank, type and mask."""
    cuda = torch.backends.cuda
    is_half = query.dtype in _HALVES or (
        query.dtype is torch.float32 and torch.is_autocast_enabled("cpu")
    )
    return query.ndim == 4 and (
        (cuda.flash_sdp_enabled() and is_half and not has_mask)
        or (cuda.cudnn_sdp_enabled() and is_half)
        or (cuda.mem_efficient_sdp_enabled() and (is_half or query.dtype is torch.float32))
    )


def _patch_attention() -> None:
    attend, backend = (
        torch.nn.functional.scaled_dot_product_attention,
        torch.nn.attention.SDPBackend,
    )

    @functools.wraps(attend)
    def attention(
        query: Any, key: Any, value: Any, attn_mask: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        """The CPU's own kernels stand in for those that only CUDA has."""
        if torch.backends.cuda.math_sdp_enabled() or on_host(query):
            return attend(query, key, value, attn_mask, *args, **kwargs)
        if not _has_fused_attention(query, attn_mask is not None):
            raise RuntimeError(
                f"No available kernel: on a GPU, none that is switched on takes a {query.ndim}-d "
                f"query of {query.dtype} with{'out' * (attn_mask is None)} a mask"
            )
        with torch.nn.attention.sdpa_kernel([backend.FLASH_ATTENTION, backend.MATH]):
            return attend(query, key, value, attn_mask, *args, **kwargs)

    torch.nn.functional.scaled_dot_product_attention = known_to_torchscript(attention, attend)


def patch_operations() -> None:
    _patch_products()
    _patch_layer_norm()
    _patch_attention()
