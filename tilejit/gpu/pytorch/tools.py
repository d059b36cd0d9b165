"""`torch.compile` and the profiler, which would need Triton's GPU compiler and CUPTI."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from tilejit.gpu import profiling


def _compile_eagerly() -> None:
    compile = torch.compile

    @functools.wraps(compile)
    def eagerly(*args: Any, **kwargs: Any) -> Any:
        torch.compiler.set_stance("force_eager")  # not sooner, as it takes seconds to import
        return compile(*args, **kwargs)

    torch.compile = eagerly


def _launches(events: Iterable[Any]) -> Iterator[Any]:
    """The outermost ops and kernels."""
    for event in events:
        if event.name.startswith(("aten::", profiling.PREFIX)):
            yield event
        else:
            yield from _launches(event.cpu_children)


def _add_device_events(events: Any, keeps_host: bool) -> None:
    """As from CUPTI, each kernel has an event of its own, and counts for the op that ran it."""
    kernels = []
    for op in _launches([each for each in events if not each.cpu_parent and not each.use_device]):
        name, span = (
            op.name.removeprefix(profiling.PREFIX).replace("aten::", "cuda::"),
            op.time_range,
        )
        op.append_kernel(name, 0, span.elapsed_us())
        kernel = type(op)(op.id, name, op.thread, span.start, span.end, trace_name=name, stack=[])
        kernel.device_type = torch.autograd.DeviceType.CUDA
        kernels.append(kernel)
    events[:] = [*events, *kernels] if keeps_host else kernels
    events._use_device = "cuda"
    for event in events:
        event.use_device = "cuda"


def _profile_the_host() -> None:
    profiler = torch.autograd.profiler
    start, parse = profiler.profile.__init__, profiler.profile._ensure_function_events
    announce = profiler._set_is_profiler_enabled

    @functools.wraps(start)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        self._has_device = kwargs.pop("use_cuda", None) or kwargs.get("use_device") == "cuda"
        self._has_host = kwargs.get("use_cpu", True)
        start(self, *args, **kwargs | {"use_device": None, "use_cpu": True})

    def parse_once(self: Any) -> None:
        is_new = self._function_events is None
        parse(self)
        if is_new and self._has_device:
            _add_device_events(self._function_events, self._has_host)

    def switch(is_on: bool) -> None:
        announce(is_on)
        profiling.record = profiler.record_function if is_on else None

    profiler.profile.__init__, profiler.profile._ensure_function_events = init, parse_once
    profiler._set_is_profiler_enabled = switch


def install() -> None:
    _compile_eagerly()
    _profile_the_host()
