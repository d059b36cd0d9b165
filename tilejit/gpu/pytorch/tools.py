"""`torch.compile` and the profiler, which would need Triton's GPU compiler and CUPTI."""

from __future__ import annotations

import functools
from typing import Any

import torch


def _compile_eagerly() -> None:
    compile = torch.compile

    @functools.wraps(compile)
    def eagerly(*args: Any, **kwargs: Any) -> Any:
        torch.compiler.set_stance("force_eager")  # not sooner, as it takes seconds to import
        return compile(*args, **kwargs)

    torch.compile = eagerly


def _profile_the_host() -> None:
    profile = torch.autograd.profiler.profile
    start = profile.__init__

    @functools.wraps(start)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        kwargs.pop("use_cuda", None)
        start(self, *args, **kwargs | {"use_device": None, "use_cpu": True})

    profile.__init__ = init


def install() -> None:
    _compile_eagerly()
    _profile_the_host()
