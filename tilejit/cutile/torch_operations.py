"""The torch operations that behave otherwise on CUDA, in ways that reference results show."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.attention

HOST_MARK = "_tilejit_on_host"  # set on the storage of a tensor that is not on the pretend GPU
_TF32_DROPPED_BITS = 13
_FEWEST_SUMS, _MOST_TERMS = 1 << 12, 1 << 30  # outside these, a step for each term is too slow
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


def _sum_in_order(result: Any, a: Any, b: Any) -> None:
    """Redo a product of a test's size with one running sum along K.

    A tile kernel sums that way, and a CPU's BLAS does not. Tests written for a GPU compare the two
    within torch's default f16 tolerance, which near zero is less than the orders differ by.
    """
    if result.numel() >= _FEWEST_SUMS and result.numel() * a.shape[-1] <= _MOST_TERMS:
        with torch.no_grad():
            result.zero_()
            for column, row in zip(a.split(1, -1), b.split(1, -2), strict=True):
                result.addcmul_(column, row)


def _product(
    multiply: Callable[..., Any], matrices: tuple[int, int], is_plain: bool
) -> Callable[..., Any]:
    """As on CUDA: `out_dtype`, tf32 where the program allows it, and f16 summed as f32 is."""

    @functools.wraps(multiply)
    def product(*args: Any, out_dtype: Any = None, **kwargs: Any) -> Any:
        def matrices_are(dtype: Any) -> bool:
            given = len(args) > max(matrices)
            return given and all(_on_gpu_as(args[n], dtype) and args[n].ndim > 1 for n in matrices)

        operands = list(args)
        if out_dtype is not None:
            operands = [x.to(out_dtype) for x in args]
        elif matrices_are(torch.float16) and not kwargs and not torch.is_autocast_enabled("cpu"):
            wide = [x.float() if _on_gpu_as(x, torch.float16) else x for x in args]
            if not any(getattr(x, "dtype", None) is torch.float16 for x in wide):
                result = multiply(*wide)
                if is_plain and wide[0].numel():
                    _sum_in_order(result, *wide)
                return result.half()
        elif matrices_are(torch.float32) and _tf32_allowed():
            for n in matrices:
                operands[n] = _rounded_to_tf32(args[n])
        return multiply(*operands, **kwargs)

    return known_to_torchscript(product, multiply)


def _patch_products() -> None:
    for name, matrices in _PRODUCTS.items():
        for owner in (torch, torch.Tensor):
            setattr(owner, name, _product(getattr(owner, name), matrices, matrices == (0, 1)))
    torch.Tensor.__matmul__ = _product(torch.Tensor.__matmul__, (0, 1), True)
    torch.nn.functional.linear = _product(torch.nn.functional.linear, (0, 1), False)


def _patch_layer_norm() -> None:
    normalise = torch.layer_norm

    @functools.wraps(normalise)
    def layer_norm(input: Any, *args: Any, **kwargs: Any) -> Any:
        """The CPU's kernel sums the gradients of 16-bit weights in 16 bits, and CUDA's in 32."""
        if not _on_gpu_as(input, torch.float16, torch.bfloat16):
            return normalise(input, *args, **kwargs)
        wide = [x.float() if isinstance(x, torch.Tensor) else x for x in (input, *args)]
        named = {k: x.float() if isinstance(x, torch.Tensor) else x for k, x in kwargs.items()}
        return normalise(*wide, **named).to(input.dtype)

    torch.layer_norm = known_to_torchscript(layer_norm, normalise)


def _patch_attention() -> None:
    choose, backend = torch.nn.attention.sdpa_kernel, torch.nn.attention.SDPBackend

    @functools.wraps(choose)
    def sdpa_kernel(backends: Any, *args: Any, **kwargs: Any) -> Any:
        wanted = backends if isinstance(backends, list) else [backends]
        if wanted != [backend.MATH]:
            wanted = list(dict.fromkeys([*wanted, backend.FLASH_ATTENTION, backend.MATH]))
        return choose(wanted, *args, **kwargs)

    torch.nn.attention.sdpa_kernel = sdpa_kernel


def patch_operations() -> None:
    _patch_products()
    _patch_layer_norm()
    _patch_attention()
