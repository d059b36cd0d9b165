"""Operators that would pick a fused CUDA kernel, written with others so that autograd follows."""

from __future__ import annotations

import math
from typing import Any

import torch

aten = torch.ops.aten
_HALVES = torch.float16, torch.bfloat16


def _has_fused_attention(query: Any, has_mask: bool) -> bool:
    """Whether one of CUDA's fused kernels that are switched on takes this rank, type and mask."""
    cuda, is_half = torch.backends.cuda, query.dtype in _HALVES
    return query.ndim == 4 and (
        (cuda.flash_sdp_enabled() and is_half and not has_mask)
        or (cuda.cudnn_sdp_enabled() and is_half)
        or (cuda.mem_efficient_sdp_enabled() and (is_half or query.dtype is torch.float32))
    )


def _suits_flash(query: Any, key: Any, value: Any, mask: Any, enable_gqa: bool) -> bool:
    """The CPU's fused kernel, which checks little itself."""
    if not all(x.ndim == 4 and x.stride(-1) == 1 and x.numel() for x in (query, key, value)):
        return False
    (batch, heads, _, width), groups = query.shape, key.shape[1]
    agree = key.shape == value.shape and (key.shape[0], key.shape[3]) == (batch, width)
    shares = heads == groups or (enable_gqa and heads % groups == 0)
    return agree and shares and (mask is None or not mask.requires_grad)


def attention(
    query: Any, key: Any, value: Any, mask: Any = None, dropout: float = 0.0,
    is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False,
) -> Any:  # fmt: skip
    for each in (key, value):
        if (each.dtype, each.device) != (query.dtype, query.device):
            found = ", ".join(f"{x.dtype} on {x.device}" for x in (query, key, value))
            raise RuntimeError(
                f"query, key and value must have one dtype and device, but are {found}"
            )
    if mask is not None and mask.dtype not in (torch.bool, torch.float32, query.dtype):
        raise RuntimeError(f"attn_mask is {mask.dtype}, expected bool, float32 or {query.dtype}")
    is_fused = _has_fused_attention(query, mask is not None)
    if not is_fused and not torch.backends.cuda.math_sdp_enabled():
        raise RuntimeError(
            f"No available kernel: on a GPU, none that is switched on takes a {query.ndim}-d "
            f"query of {query.dtype} with{'out' * (mask is None)} a mask"
        )
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill_(~mask, -math.inf)
    if is_fused and not dropout and _suits_flash(query, key, value, mask, enable_gqa):
        mask = mask if mask is None else mask.expand(*query.shape[:3], key.shape[2])
        flash = aten._scaled_dot_product_flash_attention_for_cpu.default
        return flash(query, key, value, 0.0, is_causal, attn_mask=mask, scale=scale)[0]
    options = {"scale": scale, "enable_gqa": enable_gqa}
    return aten._scaled_dot_product_attention_math(
        query, key, value, mask, dropout, is_causal, **options
    )[0]


def _biased(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


def lstm_cell(given: Any, hidden: Any, cell: Any, bias: Any = None, hidden_bias: Any = None) -> Any:
    gates = _biased(given, bias) + _biased(hidden, hidden_bias)
    take, keep, new, show = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + take.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell, gates


def gru_cell(given: Any, hidden: Any, state: Any, bias: Any = None, hidden_bias: Any = None) -> Any:
    ours, theirs = _biased(given, bias).chunk(3, 1), _biased(hidden, hidden_bias).chunk(3, 1)
    reset, keep = ((ours[n] + theirs[n]).sigmoid() for n in range(2))
    new = (ours[2] + reset * theirs[2]).tanh()
    return new + keep * (state - new), new


COMPOSITES = {
    "scaled_dot_product_attention": attention,
    "_thnn_fused_lstm_cell": lstm_cell,
    "_thnn_fused_gru_cell": gru_cell,
    "_fused_rms_norm": lambda *args: aten._fused_rms_norm.default._op_dk(
        torch._C.DispatchKey.CompositeImplicitAutograd, *args
    ),
}
