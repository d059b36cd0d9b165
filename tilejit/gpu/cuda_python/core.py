"""The `cuda.core` module."""

from __future__ import annotations

import ctypes
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np

from tilejit.gpu import capsules, device, memory, streams
from tilejit.gpu.cuda_python import calls
from tilejit.gpu.cuda_python.bindings import CUdeviceptr, CUevent, CUstream, snake_case
from tilejit.gpu.device import nothing, refusal
from tilejit.gpu.modules import define, submodule

_PINNED = 3  # DLPack's device type
_CUDA_CODE = ("Program", "Linker", "ObjectCode", "launch")


class ComputeCapability(NamedTuple):
    major: int
    minor: int


class Event:
    is_done = True

    def __init__(self, options: Any = None) -> None:
        given = options if isinstance(options, dict) else vars(options or SimpleNamespace())
        self._event = streams.Event(bool(given.get("enable_timing") or given.get("timing_enabled")))
        self.handle = CUevent(self._event.address)

    def __sub__(self, start: Event) -> float:
        return start._event.milliseconds_to(self._event, RuntimeError)

    sync, close = streams.synchronize, nothing


class Stream:
    """`ct.launch` takes only `int(stream.handle)`, as on a GPU."""

    def __init__(self, handle: int) -> None:
        self.handle, self.device = CUstream(handle), Device()

    from_handle = classmethod(lambda cls, handle: cls(handle))

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self.handle)

    def record(self, event: Event | None = None, options: Any = None) -> Event:
        (event := event or Event(options))._event.record()
        return event

    sync = streams.synchronize
    wait = close = nothing


class Buffer:
    is_device_accessible, device_id = True, 0

    def __init__(self, size: int, resource: DeviceMemoryResource) -> None:
        self._block: memory.Block | None = memory.Block(
            size, calls.allocator if resource.side == capsules.DEVICE else None
        )
        self.handle, self.size, self.memory_resource = (
            CUdeviceptr(self._block.address),
            size,
            resource,
        )
        self.is_host_accessible = resource.is_host_accessible

    def _bytes(self) -> Any:
        if not self._block:
            raise RuntimeError("the buffer is closed")
        data: Any = (ctypes.c_int8 * self.size).from_address(self._block.address)
        data.owner = self._block
        return np.frombuffer(data, np.int8)

    def copy_from(self, src: Buffer, *, stream: Stream) -> None:
        if src.size != self.size:
            raise ValueError(f"buffer sizes mismatch: src={src.size}, dst={self.size}")
        calls.copy(self._bytes(), src._bytes(), self.size)

    def copy_to(self, dst: Buffer | None = None, *, stream: Stream) -> Buffer:
        (dst := dst or self.memory_resource.allocate(self.size)).copy_from(self, stream=stream)
        return dst

    def fill(self, value: Any, *, stream: Stream) -> None:
        pattern = bytes([value]) if isinstance(value, int) else bytes(value)
        if len(pattern) not in (1, 2, 4) or self.size % len(pattern):
            raise ValueError("the value must have 1, 2 or 4 bytes, and divide the buffer's size")
        calls.fill(
            self._bytes(),
            int.from_bytes(pattern, "little"),
            self.size // len(pattern),
            itemsize=len(pattern),
        )

    def close(self, stream: Any = None) -> None:
        self._block = None

    def __dlpack__(self, *, max_version: Any = None, **_: Any) -> Any:
        return capsules.relabel(
            self._bytes().__dlpack__(max_version=max_version), self.memory_resource.side
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.memory_resource.side, 0


class DeviceMemoryResource:
    side, is_host_accessible, is_device_accessible, device_id = capsules.DEVICE, False, True, 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def allocate(self, size: int, stream: Any = None) -> Buffer:
        return Buffer(size, self)

    close = nothing


class PinnedMemoryResource(DeviceMemoryResource):
    side, is_host_accessible = _PINNED, True


class Device:
    name, device_id = device.NAME, 0
    compute_capability, arch = (
        ComputeCapability(*device.CAPABILITY),
        "{}{}".format(*device.CAPABILITY),
    )
    memory_resource = DeviceMemoryResource()

    def __new__(cls, device_id: int | None = None) -> Self:
        device.check_index(device_id)
        return super().__new__(cls)

    @property
    def properties(self) -> SimpleNamespace:
        return SimpleNamespace(**{snake_case(name): n for name, n in device.attributes().items()})

    @property
    def default_stream(self) -> Stream:
        return Stream(1)

    def create_stream(self, obj: Any = None, options: Any = None) -> Stream:
        return Stream(obj.__cuda_stream__()[1] if obj else streams.new_handle())

    def create_event(self, options: Any = None) -> Event:
        return Event(options)

    def allocate(self, size: int, stream: Any = None) -> Buffer:
        return self.memory_resource.allocate(size)

    def __int__(self) -> int:
        return 0

    set_current, sync = nothing, streams.synchronize
    create_graph_builder = refusal("cuda.core's graph builder")


def fill(module: ModuleType) -> None:
    kinds = Device, Stream, Event, Buffer, DeviceMemoryResource, PinnedMemoryResource
    names: dict[str, Any] = {
        **{kind.__name__: kind for kind in kinds},
        **dict.fromkeys(
            ("EventOptions", "StreamOptions", "LaunchConfig", "ProgramOptions"), SimpleNamespace
        ),
        **{name: refusal(f"CUDA C++ code (cuda.core.{name})") for name in _CUDA_CODE},
        "LegacyPinnedMemoryResource": PinnedMemoryResource,
        "system": SimpleNamespace(get_num_devices=device.always(1), num_devices=1),
    }
    define(module, experimental=submodule("cuda.core.experimental", **names), **names)
