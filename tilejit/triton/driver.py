"""Answers Triton's questions about the GPU, and puts tilejit in its compiler's place."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.runtime.autotuner import Autotuner

from tilejit import settings
from tilejit.errors import launch_error
from tilejit.gpu import device, streams
from tilejit.gpu.device import always, nothing, refusal
from tilejit.system.libc import has_cuda_driver

_CHOSEN = "tilejit chose"  # among the arguments that the tuner keeps for one call
_PROPERTIES = {
    "max_shared_mem": "MaxSharedMemoryPerBlockOptin",
    "max_num_regs": "MaxRegistersPerBlock",
    "multiprocessor_count": "MultiProcessorCount",
    "warpSize": "WarpSize",
    "sm_clock_rate": "ClockRate",
    "mem_clock_rate": "MemoryClockRate",
    "mem_bus_width": "GlobalMemoryBusWidth",
}


class _Event(streams.Event):
    def __init__(self, enable_timing: bool = False) -> None:
        super().__init__(enable_timing)

    def elapsed_time(self, end: _Event) -> float:
        return self.milliseconds_to(end, ValueError)


def _properties(index: Any) -> dict[str, int]:
    known = device.attributes()
    return {name: known[attribute] for name, attribute in _PROPERTIES.items()}


class Driver(DriverBase):
    utils = SimpleNamespace(get_device_properties=_properties, set_printf_fifo_size=nothing)
    launcher_cls = refusal("a launch of a kernel that is not compiled from Triton's Python")
    is_active = always(True)
    get_device_capability = always(device.CAPABILITY)
    get_current_stream = always(0)
    get_empty_cache_for_benchmark = clear_cache = nothing  # a CPU program finds its caches warm
    map_python_to_cpp_type = refusal("Triton's ahead-of-time launchers")

    def __init__(self, index: int) -> None:
        """Triton keeps the kernels of each index apart."""
        self.get_current_device = always(index)

    def set_current_device(self, index: int) -> None:
        device.check_index(index)

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", 10 * device.CAPABILITY[0] + device.CAPABILITY[1], 32)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", 0) if settings.imitates_gpu else torch.device("cpu")

    def get_device_interface(self) -> Any:
        if not settings.imitates_gpu:
            return SimpleNamespace(Event=_Event, synchronize=nothing, current_device=always(0))
        import torch

        return torch.cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return triton.testing.do_bench


def _compile(*args: Any, **kwargs: Any) -> Any:
    from tilejit.triton import compiler  # a program may import Triton and launch nothing

    is_ours = isinstance(triton.runtime.driver.active, Driver)
    return (compiler.compile if is_ours else compiler.compile_for_gpu)(*args, **kwargs)


def _tune_as_set(bench: Callable[..., Any]) -> Callable[..., Any]:
    """Under TILEJIT_TUNE=first, the first configuration that runs wins untimed."""

    def time_one(self: Any, *args: Any, config: Any, **meta: Any) -> Any:
        if settings.tune() != "first":
            return bench(self, *args, config=config, **meta)
        if _CHOSEN in self.nargs:
            return [float("inf")] * 3
        timer, self.do_bench = self.do_bench, lambda call, **_: call() or [0.0] * 3
        try:
            times = bench(self, *args, config=config, **meta)
        finally:
            self.do_bench = timer
        self.nargs.update({} if times[0] else {_CHOSEN: True})
        return times

    return time_one


@contextlib.contextmanager
def _on_the_cpu() -> Iterator[None]:
    theirs = triton.runtime.driver._active
    triton.runtime.driver.set_active(theirs if isinstance(theirs, Driver) else Driver(-1))
    try:
        yield
    finally:
        triton.runtime.driver.set_active(theirs)


def _beside_a_gpu(run: Callable[..., Any]) -> Callable[..., Any]:
    """Only a launch on the CPU's tensors is ours."""

    def choose(self: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = (getattr(each, "base", each) for each in (*args, *kwargs.values()))
        if not any(getattr(each, "is_cpu", False) and not each.is_pinned() for each in tensors):
            return run(self, *args, **kwargs)
        with _on_the_cpu():
            return run(self, *args, **kwargs)

    return choose


@functools.cache
def install() -> None:
    triton.compile = triton.compiler.compile = _compile
    Autotuner._bench = _tune_as_set(Autotuner._bench)
    if settings.imitates_gpu or not has_cuda_driver():
        triton.runtime.driver._default = triton.runtime.driver._active = Driver(0)
    else:
        triton.JITFunction.run = _beside_a_gpu(triton.JITFunction.run)


def bind_kernel(kernel: Any, args: Sequence[Any]) -> Any:
    """Its Tile IR for these arguments, and a launch of one block, which nothing runs."""
    if not isinstance(kernel, triton.JITFunction):
        notes = ["pass its `fn`, with the constants that it would choose among the arguments"]
        raise launch_error(TypeError, f"{type(kernel).__name__} wraps a kernel", notes=notes)
    install()
    try:
        (bound := kernel.signature.bind(*args)).apply_defaults()
    except TypeError as error:
        raise launch_error(TypeError, f"{kernel.__name__}: {error}") from None
    with _on_the_cpu():
        compiled = kernel.run(*args, grid=(1,), warmup=True)
    return compiled.run.bind(1, [*bound.arguments.values()], has_tokens=True)
