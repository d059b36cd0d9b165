"""Sends torch's `cuda` device to the CPU.

Programs see a GPU, while torch's own code, and ours, sees the machine as it is. A tensor counts as
being on the GPU unless the program put its storage on the host, with a factory or with `.cpu()`.
A move between the two copies, as it would on a GPU.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import torch.utils._device

from tilejit.gpu import device as gpu
from tilejit.gpu.device import always, nothing
from tilejit.gpu.torch_operations import (
    HOST_MARK,
    known_to_torchscript,
    on_host,
    patch_operations,
)
from tilejit.system.memory import physical_bytes

_GPU = torch.device("cuda", 0)
_LIKE_FACTORIES = ("empty", "full", "ones", "rand", "randint", "randn", "zeros")
_NEW_METHODS = ("empty", "empty_strided", "full", "ones", "tensor", "zeros")


def _asked_by_torch() -> bool:
    """Whether the function that called our caller belongs to torch or to tilejit."""
    module = sys._getframe(2).f_globals.get("__name__") or ""
    return module.partition(".")[0] in ("torch", "tilejit")


def _is_gpu(device: Any) -> bool:
    if type(device) is int:
        device = torch.device("cuda", device)
    elif isinstance(device, str) and device.startswith("cuda"):
        device = torch.device(device)
    if isinstance(device, torch.device) and device.type == "cuda":
        gpu.check_index(device.index)
        return True
    return False


def _real(device: Any) -> Any:
    return "cpu" if _is_gpu(device) else device


def _place(tensor: Any, host: bool, source: Any = None) -> Any:
    """Record which side a result is on. It must not share memory with a source on the other."""
    if not isinstance(tensor, torch.Tensor) or not tensor.is_cpu:
        return tensor
    with contextlib.suppress(RuntimeError):
        if isinstance(source, torch.Tensor):
            shared = source.untyped_storage() is tensor.untyped_storage()
            tensor = tensor.clone() if shared and on_host(source) != host else tensor
        elif isinstance(source, np.ndarray) and not host and not _is_cupy(source):
            tensor = tensor.clone() if tensor.data_ptr() == source.ctypes.data else tensor
        if host:
            setattr(tensor.untyped_storage(), HOST_MARK, True)
    return tensor


def _is_cupy(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("cupy"), "ndarray", None)


def _default_device() -> Any:
    """The one that `torch.set_default_device` or `with torch.device(...)` chose, if any."""
    modes = torch.overrides._get_current_function_mode_stack()
    return next((m.device for m in modes if isinstance(m, torch.utils._device.DeviceContext)), None)


def _factory(make: Callable[..., Any], follows_source: bool = False) -> Callable[..., Any]:
    @functools.wraps(make)
    def factory(*args: Any, **kwargs: Any) -> Any:
        device, source = kwargs.get("device"), args[0] if args else None
        if device is None and not follows_source:
            device = _default_device()
        if device is not None:
            kwargs["device"] = _real(device)
        if kwargs.pop("pin_memory", None) and _is_gpu(device):
            raise RuntimeError("only a tensor on the host can be pinned")
        result = make(*args, **kwargs)
        if _asked_by_torch() or kwargs.get("out") is not None:
            return result
        if device is not None:
            return _place(result, not _is_gpu(device), source)
        host = on_host(source) if isinstance(source, torch.Tensor) else not _is_cupy(source)
        return _place(result, host, source)

    return known_to_torchscript(factory, make)


def _patch_factories() -> None:
    # Asking for this set now also fixes it, with the originals that torch compares against.
    constructors = torch.utils._device._device_constructors()
    for owner in (torch, torch.fft):
        for name, make in list(vars(owner).items()):
            if any(make is constructor for constructor in constructors):
                setattr(owner, name, _factory(make))
    default = torch.get_default_device
    _answer(torch, "get_default_device", lambda: _GPU if _is_gpu(_default_device()) else default())
    torch.normal = _factory(torch.normal, follows_source=True)
    torch.from_numpy = _factory(torch.from_numpy, follows_source=True)
    followers = [(torch, f"{name}_like") for name in _LIKE_FACTORIES]
    for owner, name in followers + [(torch.Tensor, f"new_{name}") for name in _NEW_METHODS]:
        setattr(owner, name, _factory(getattr(owner, name), follows_source=True))


def _patch_tensor() -> None:
    tensor = torch.Tensor
    real_to, real_device, real_is_cuda = tensor.to, tensor.device, tensor.is_cuda

    def to(self: Any, *args: Any, **kwargs: Any) -> Any:
        target = kwargs.get("device", args[0] if args else None)
        if isinstance(target, torch.Tensor):
            host = on_host(target)
        elif isinstance(target, str | torch.device) or type(target) is int:
            host = not _is_gpu(target)
            if "device" in kwargs:
                kwargs["device"] = _real(target)
            else:
                args = (_real(target), *args[1:])
        else:
            host = on_host(self)
        result = real_to(self, *args, **kwargs)
        return result if host and _asked_by_torch() else _place(result, host, self)

    def cuda(self: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
        _is_gpu(device)  # refuses a second GPU
        return _place(real_to(self, "cpu", **kwargs), False, self)

    def cpu(self: Any, **kwargs: Any) -> Any:
        result = real_to(self, "cpu", **kwargs)
        return result if _asked_by_torch() else _place(result, True, self)

    def device(self: Any) -> Any:
        truth = _asked_by_torch() or not self.is_cpu or on_host(self)
        return real_device.__get__(self) if truth else _GPU

    def is_cuda(self: Any) -> bool:
        truth = _asked_by_torch() or not self.is_cpu or on_host(self)
        return real_is_cuda.__get__(self) if truth else True

    tensor.to, tensor.cuda, tensor.cpu = to, cuda, cpu
    tensor.device, tensor.is_cuda = property(device), property(is_cuda)
    tensor.pin_memory = lambda self, device=None: self
    tensor.record_stream = nothing
    _answer(tensor, "get_device", lambda self: -1 if on_host(self) else 0)


def _answer(owner: Any, name: str, pretence: Callable[..., Any]) -> None:
    """Give programs the pretence, and torch itself the truth."""
    truth = getattr(owner, name, pretence)

    @functools.wraps(truth)
    def answer(*args: Any, **kwargs: Any) -> Any:
        return (truth if _asked_by_torch() else pretence)(*args, **kwargs)

    setattr(owner, name, answer)


def _properties(device: Any = None) -> SimpleNamespace:
    _is_gpu(device)
    major, minor = gpu.CAPABILITY
    return SimpleNamespace(
        name=gpu.NAME,
        major=major,
        minor=minor,
        multi_processor_count=gpu.processors(),
        total_memory=physical_bytes(),
        L2_cache_size=1 << 20,
        warp_size=32,
        max_threads_per_multi_processor=2048,
        is_integrated=True,
    )


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)


def _patch_cuda_module() -> None:
    statistics = gpu.refusal("the CUDA allocator's statistics")
    answers: dict[tuple[str, ...], Callable[..., Any]] = {
        ("is_available", "is_initialized", "is_bf16_supported"): always(True),
        ("is_current_stream_capturing",): always(False),
        ("device_count",): always(1),
        ("current_device",): always(0),
        ("current_stream", "default_stream"): always(gpu.DEFAULT_STREAM),
        ("stream",): gpu.Scope,
        ("set_device",): lambda device: nothing(_is_gpu(device)),
        ("get_device_capability",): always(gpu.CAPABILITY),
        ("get_device_name",): always(gpu.NAME),
        ("get_device_properties",): _properties,
        ("mem_get_info",): lambda device=None: (physical_bytes(), physical_bytes()),
        ("manual_seed", "manual_seed_all"): _seed,
        ("get_rng_state",): lambda device=None: torch.get_rng_state(),
        ("set_rng_state",): lambda new_state, device=None: torch.set_rng_state(new_state),
        ("init", "synchronize", "set_stream", "empty_cache", "ipc_collect", "_sleep"): nothing,
        ("reset_peak_memory_stats", "reset_max_memory_allocated"): nothing,
        ("memory_allocated", "max_memory_allocated"): always(0),
        ("memory_reserved", "max_memory_reserved"): always(0),
        ("memory_stats", "memory_summary", "memory_snapshot"): statistics,
        ("make_graphed_callables", "graph_pool_handle"): gpu.refusal("CUDA graphs"),
    }
    for names, pretence in answers.items():
        for name in names:
            _answer(torch.cuda, name, pretence)
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, nothing)
    torch.cuda.nvtx.range = contextlib.contextmanager(lambda *args, **kwargs: (yield))
    torch.cuda.Stream = torch.cuda.ExternalStream = gpu.Stream
    torch.cuda.Event = gpu.Event
    gpu.Stream.device = _GPU  # type: ignore[attr-defined]
    torch.cuda.device.__enter__ = torch.cuda.device.__exit__ = nothing
    torch.cuda.device.__init__ = lambda self, device: nothing(_is_gpu(device))
    torch.cuda.graph.__init__ = gpu.refusal("CUDA graphs")
    torch.cuda.CUDAGraph.__new__ = gpu.refusal("CUDA graphs")


def _patch_generator() -> None:
    real = torch.Generator

    class AnyGenerator(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, real)

    class Generator(real, metaclass=AnyGenerator):  # type: ignore[misc,valid-type]
        def __new__(cls, device: Any = "cpu") -> Any:
            return real(_real(device))

    torch.Generator = Generator


def _patch_autocast() -> None:
    start, is_enabled = torch.autocast.__init__, torch.is_autocast_enabled
    get_dtype = torch.get_autocast_dtype

    def init(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or get_dtype("cuda")
        start(self, device_type, dtype, *args, **kwargs)

    def cuda_dtype(device_type: str) -> Any:
        return get_dtype(_real(device_type) if is_enabled("cpu") else device_type)

    torch.autocast.__init__ = init
    torch.is_autocast_enabled = lambda device_type="cuda": is_enabled(_real(device_type))
    torch.get_autocast_dtype = cuda_dtype
    cast = torch.amp.autocast_mode._cast  # behind custom_fwd(cast_inputs=...)
    torch.amp.autocast_mode._cast = lambda value, device, dtype: cast(value, _real(device), dtype)


def _patch_load() -> None:
    load = torch.load

    @functools.wraps(load)
    def load_on_cpu(f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        return load(f, _real(map_location) or "cpu", *args, **kwargs)

    torch.load = load_on_cpu


@functools.cache
def install() -> None:
    _patch_factories()
    _patch_tensor()
    _patch_cuda_module()
    _patch_generator()
    _patch_autocast()
    _patch_load()
    patch_operations()
