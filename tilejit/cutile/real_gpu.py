"""Hands calls with arrays in GPU memory back to cuda.tile, where there is a driver."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable
from typing import Any

from tilejit.cutile.binding import GpuArrayError
from tilejit.system.libc import has_cuda_driver

originals: dict[str, Any] = {}  # what the backend replaced, by name
_handed_back = contextvars.ContextVar("tilejit_on_gpu", default=False)


def or_original(name: str, ours: Callable[..., Any]) -> Callable[..., Any]:
    """`ours`, except for a call with a GPU array and for whatever that call leads to."""

    @functools.wraps(ours)
    def choose(*args: Any, **kwargs: Any) -> Any:
        if not _handed_back.get():
            try:
                return ours(*args, **kwargs)
            except GpuArrayError:
                if not has_cuda_driver():
                    raise
        token = _handed_back.set(True)
        try:
            return originals[name](*args, **kwargs)
        finally:
            _handed_back.reset(token)

    return choose
