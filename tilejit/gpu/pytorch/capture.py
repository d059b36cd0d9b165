"""Adds one of torch's operators to the CUDA graph that is being captured."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from tilejit.gpu import graphs
from tilejit.gpu.pytorch import sides
from tilejit.gpu.pytorch.sides import mapped, on_host, tensors_in

Run = Callable[[tuple[Any, ...], dict[str, Any]], Any]


def _check(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    name, tensors = op._opname, list(tensors_in([*args, *kwargs.values()]))
    has_mask = any(each.dtype is torch.bool for each in tensors[1:])
    is_sized = (name == "index" and not has_mask) or kwargs.get("output_size") is not None
    has_own_size = torch.Tag.dynamic_output_shape in op.tags and not is_sized
    if has_own_size or torch.Tag.data_dependent_output in op.tags:
        graphs.forbid(f"{name} makes the host wait for its result")
    copied = (x for x in tensors if x.is_cpu and (x.ndim or "copy" in name))
    if not all(map(sides.is_pinned, copied)) or (
        name == "_to_copy" and kwargs.get("device") == sides.CPU
    ):
        graphs.forbid("copying between CPU and CUDA tensors, unless the CPU's is pinned")


def _as_captured(x: Any) -> Any:
    """A graph keeps addresses, and the values of the host's scalars."""
    if x.is_cuda:
        return sides.on_device(on_host(x))
    return x if sides.is_pinned(x) else x.clone()


def _replayer(
    op: Any, run: Run, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[[], Any]:
    _check(op, args, kwargs)
    named = {name: mapped(_as_captured, value) for name, value in kwargs.items()}
    return torch.inference_mode()(functools.partial(run, mapped(_as_captured, args), named))


def in_place(op: Any, run: Run, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    graphs.submit(_replayer(op, run, args, kwargs))


def _like(x: Any, device: Any) -> Any:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)


def _without_values(x: Any) -> Any:
    return _like(x, "meta") if x.is_cuda else x


def with_results(op: Any, run: Run, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """They get their memory now, and their values in each replay."""
    compute = _replayer(op, run, args, kwargs)
    named = {
        name: "meta" if name == "device" else mapped(_without_values, x)
        for name, x in kwargs.items()
    }
    results = mapped(lambda x: _like(x, sides.GPU), op(*mapped(_without_values, args), **named))
    targets = [on_host(each) for each in tensors_in([results])]

    @torch.inference_mode()
    def replay() -> None:
        for target, value in zip(targets, tensors_in([compute()]), strict=False):
            if value.numel() == target.numel():  # a kernel may leave a by-product empty
                target.copy_(on_host(value))

    graphs.submit(replay)
    return results
