"""What `torch.cuda` and `torch.accelerator` would ask of the CUDA runtime."""

from __future__ import annotations

import functools
import itertools
import uuid
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from tilejit import settings
from tilejit.gpu import device, graphs, memory, streams
from tilejit.gpu.device import always, check_index, nothing, refusal
from tilejit.gpu.pytorch.sides import GPU, allocator

_PROPERTIES = {
    "major": "ComputeCapabilityMajor",
    "minor": "ComputeCapabilityMinor",
    "multi_processor_count": "MultiProcessorCount",
    "is_integrated": "Integrated",
    "is_multi_gpu_board": "IsMultiGpuBoard",
    "max_threads_per_block": "MaxThreadsPerBlock",
    "max_threads_per_multi_processor": "MaxThreadsPerMultiProcessor",
    "regs_per_multiprocessor": "MaxRegistersPerMultiprocessor",
    "shared_memory_per_block": "MaxSharedMemoryPerBlock",
    "shared_memory_per_block_optin": "MaxSharedMemoryPerBlockOptin",
    "shared_memory_per_multiprocessor": "MaxSharedMemoryPerMultiprocessor",
    "warp_size": "WarpSize",
    "L2_cache_size": "L2CacheSize",
    "clock_rate": "ClockRate",
    "memory_clock_rate": "MemoryClockRate",
    "memory_bus_width": "GlobalMemoryBusWidth",
    "pci_bus_id": "PciBusId",
    "pci_device_id": "PciDeviceId",
    "pci_domain_id": "PciDomainId",
}
_COUNTS = ("allocation", "segment", "active")
_SIZES = ("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes")
_NONE = ("inactive_split", "inactive_split_bytes")
_EVENTS = ("num_alloc_retries", "num_ooms", "max_split_size", "num_sync_all_streams")


class Event(streams.Event):
    device = GPU

    def __init__(self, enable_timing: bool = False, *args: Any, **kwargs: Any) -> None:
        super().__init__(enable_timing is True)
        self.cuda_event = self.event_id = self.address

    def elapsed_time(self, end_event: Event) -> float:
        return self.milliseconds_to(end_event, ValueError)

    wait = nothing
    ipc_handle = from_ipc_handle = refusal("CUDA IPC")


class Stream(streams.Stream):
    current, device, device_index, device_type = streams.Current(), GPU, 0, 1

    def __init__(
        self, device: Any = None, priority: int = 0, stream_id: int | None = None, **_: Any
    ) -> None:
        _check_device(device)
        super().__init__(stream_id)
        self.cuda_stream = self.stream_id = self.native_handle = self.address
        self.priority = priority

    def record_event(self, event: Event | None = None) -> Event:
        (event := event or Event()).record(self)
        return event

    wait_stream = nothing
    priority_range = staticmethod(always((0, -3)))


class ExternalStream(Stream):
    def __init__(self, stream_ptr: int, device: Any = None) -> None:
        super().__init__(device, stream_id=stream_ptr)


class CUDAGraph:
    def __init__(self, keep_graph: bool = False) -> None:
        self._graph = graphs.Graph()

    def capture_begin(self, *args: Any, **kwargs: Any) -> None:
        if self._graph.is_ready:
            raise RuntimeError(
                "this CUDAGraph already owns a captured graph; make another, or reset it"
            )
        self._graph.begin(current_stream().address)

    def capture_end(self) -> None:
        self._graph.end()

    def replay(self) -> None:
        self._graph.replay()

    def reset(self) -> None:
        self._graph = graphs.Graph()

    def pool(self) -> tuple[int, int]:
        return 0, id(self)

    instantiate = register_generator_state = enable_debug_mode = nothing
    debug_dump = raw_cuda_graph = raw_cuda_graph_exec = refusal("a CUDA graph's own nodes")


def _check_device(given: Any) -> None:
    check_index(given if given is None or isinstance(given, int) else torch.device(given).index)


_default_stream = Stream(stream_id=0)


def current_stream(device: Any = None) -> Stream:
    if device is not None:
        _check_device(device)
    return Stream.current.stack[-1] or _default_stream


def _set_stream(stream: Stream | None) -> None:
    if stream is not None:
        Stream.current.stack[-1] = stream


@functools.lru_cache(maxsize=1)  # TileGym asks at each launch
def _properties(settings_now: Any) -> SimpleNamespace:
    known = device.attributes()
    return SimpleNamespace(
        name=device.NAME,
        gcnArchName=device.NAME,
        total_memory=memory.free_and_total()[1],
        uuid=uuid.UUID(int=0),
        **{name: known[attribute] for name, attribute in _PROPERTIES.items()},
    )


def _usage(current: int = 0, peak: int = 0, freed: int = 0) -> dict[str, int]:
    return {"current": current, "peak": peak, "allocated": current + freed, "freed": freed}


def _statistics(index: int) -> dict[str, Any]:
    """Nothing is cached, so what is reserved is what is allocated."""
    usages = {
        **dict.fromkeys(
            _COUNTS, _usage(allocator.count, allocator.peak_count, allocator.freed_count)
        ),
        **dict.fromkeys(_SIZES, _usage(allocator.current, allocator.peak, allocator.freed)),
        **dict.fromkeys(_NONE, _usage()),
    }
    return {
        **{name: {"all": x, "large_pool": x, "small_pool": _usage()} for name, x in usages.items()},
        **dict.fromkeys(("oversize_allocations", "oversize_segments"), _usage()),
        **dict.fromkeys(_EVENTS, 0),
    }


def _reset_peak(index: int) -> None:
    allocator.peak, allocator.peak_count = allocator.current, allocator.count


def _reset_totals(index: int) -> None:
    allocator.freed = allocator.freed_count = 0


def _exchange(index: int) -> int:
    check_index(index)
    return 0 if index >= 0 else -1


class _Runtime:
    """`torch.cuda.cudart()`."""

    cudaError = SimpleNamespace(success=0)
    cudaProfilerStart = cudaProfilerStop = cudaHostRegister = cudaHostUnregister = always(0)

    def cudaMemGetInfo(self, index: int) -> tuple[int, int]:
        return memory.free_and_total()

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"tilejit cannot imitate cudart().{name} on the CPU")


def _patch_core() -> None:
    answers: dict[str, Callable[..., Any]] = {
        "_cuda_getDeviceCount": always(1),
        "_cuda_getDevice _accelerator_getDeviceIndex": always(0),
        "_cuda_setDevice _accelerator_setDeviceIndex": check_index,
        "_cuda_exchangeDevice _cuda_maybeExchangeDevice": _exchange,
        "_accelerator_exchangeDevice _accelerator_maybeExchangeDevice": _exchange,
        "_accelerator_getStream": current_stream,
        "_accelerator_setStream": _set_stream,
        "_cuda_getCurrentRawStream": lambda index: current_stream().address,
        "_cuda_synchronize _accelerator_synchronizeDevice": streams.synchronize,
        "_cuda_memoryStats _accelerator_getDeviceStats": _statistics,
        "_cuda_resetPeakMemoryStats _accelerator_resetPeakStats": _reset_peak,
        "_cuda_resetAccumulatedMemoryStats _accelerator_resetAccumulatedStats": _reset_totals,
        "_accelerator_getMemoryInfo": lambda index: memory.free_and_total(),
        "_accelerator_isAllocatorInitialized": always(True),
        "_cuda_getArchFlags": always("sm_{}{}".format(*device.CAPABILITY)),
        "_cuda_getAllocatorBackend": always("native"),
        "_cuda_emptyCache _accelerator_emptyCache _accelerator_emptyHostCache": nothing,
        "_host_emptyCache _cuda_clearCublasWorkspaces": nothing,
        "_cuda_sleep _cuda_ipc_collect _cuda_setMemoryFraction": nothing,
        "_cuda_memorySnapshot _cuda_record_memory_history": refusal("the allocator's snapshots"),
        "_cuda_cudaCachingAllocator_raw_alloc": refusal("raw allocations from torch's allocator"),
        "_cuda_getCurrentBlasHandle": refusal("cuBLAS"),
    }
    for names, answer in answers.items():
        for name in names.split():
            setattr(torch._C, name, answer)


def _patch_classes() -> None:
    cuda, pools = torch.cuda, itertools.count(1)
    for home in (cuda, cuda.streams):
        home.Stream, home.ExternalStream, home.Event = Stream, ExternalStream, Event
    torch.Stream, torch.Event = Stream, _AnyEvent
    cuda.CUDAGraph = cuda.graphs.CUDAGraph = CUDAGraph
    cuda.graphs._cuda_isCurrentStreamCapturing = _default_stream.is_capturing
    cuda.graphs._graph_pool_handle = lambda: (0, next(pools))


class _AnyEvent(Event):
    """`torch.Event`, whose first argument is a device."""

    def __init__(self, device: Any = None, *, enable_timing: bool = False, **_: Any) -> None:
        super().__init__(enable_timing)


def install() -> None:
    _patch_core()
    _patch_classes()
    ranges = ("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA")
    vars(torch.cuda).update(
        _initialized=True,
        _is_compiled=always(True),
        _is_in_bad_fork=always(False),
        _cudart=_Runtime(),
        _exchange_device=_exchange,
        _maybe_exchange_device=_exchange,
        _get_device_properties=lambda index: _properties(settings.fingerprint()),
        is_available=always(True),
        device_count=always(1),
        current_stream=current_stream,
        default_stream=always(_default_stream),
        get_stream_from_external=ExternalStream,
        set_stream=_set_stream,
    )
    torch.cuda.nvtx._nvtx = SimpleNamespace(**dict.fromkeys(ranges, always(0)))
    torch.backends.cuda.is_built = always(True)
