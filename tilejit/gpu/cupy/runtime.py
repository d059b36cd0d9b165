"""`cupy.cuda`: the device, streams, events, graphs and memory."""

from __future__ import annotations

from types import ModuleType, SimpleNamespace
from typing import Any, Self

from tilejit.gpu import device, graphs, memory, streams
from tilejit.gpu.device import always, nothing, refusal
from tilejit.gpu.modules import submodule

allocator = memory.Allocator()


class CUDARuntimeError(RuntimeError):
    pass


class Device:
    id = 0
    compute_capability = "{}{}".format(*device.CAPABILITY)
    attributes = property(lambda self: device.attributes())
    mem_info = property(lambda self: memory.free_and_total())

    def __init__(self, index: Any = None) -> None:
        device.check_index(None if index is None else int(index))

    def __enter__(self) -> Self:
        return self

    def __int__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "<CUDA Device 0>"

    __exit__ = nothing
    use = __enter__
    synchronize = streams.synchronize


class Event(streams.Event):
    done = True

    def __init__(self, block: bool = False, disable_timing: bool = False, **_: Any) -> None:
        super().__init__(not disable_timing)
        self.ptr = self.address


class Graph(graphs.Graph):
    def launch(self, stream: Any = None) -> None:
        self.replay()

    upload = nothing


class Stream(streams.Stream):
    current, device_id, done = streams.Current(), 0, True
    null: Stream
    ptds: Stream

    def __init__(
        self, null: bool = False, non_blocking: bool = False, ptds: bool = False, **_: Any
    ) -> None:
        super().__init__(0 if null else 2 if ptds else None)
        self.is_non_blocking, self._graph = non_blocking, Graph()

    ptr = property(lambda self: self.address)

    def use(self) -> Self:
        self.current.stack[-1] = self
        return self

    def record(self, event: Event | None = None) -> Event:
        (event := event or Event()).record()
        return event

    def begin_capture(self, mode: Any = None) -> None:
        self._graph = Graph()
        self._graph.begin(self.address)

    def end_capture(self) -> Graph:
        self._graph.end()
        return self._graph

    @staticmethod
    def from_external(stream: Any) -> Stream:
        return ExternalStream(stream.__cuda_stream__()[1])


class ExternalStream(Stream):
    def __init__(self, ptr: int, device_id: int = -1) -> None:
        super().__init__()
        self.address = ptr


Stream.null, Stream.ptds = Stream(null=True), Stream(ptds=True)


class MemoryPointer:
    device, device_id = Device(), 0

    def __init__(self, mem: Any, offset: int) -> None:
        self.mem, self.ptr = mem, mem.ptr + offset

    def __int__(self) -> int:
        return self.ptr


def unowned_memory(ptr: int, size: int, owner: Any, device_id: int = 0) -> SimpleNamespace:
    return SimpleNamespace(ptr=ptr, size=size, owner=owner)


def _allocate(size: int) -> MemoryPointer:
    block = memory.Block(size, allocator)
    return MemoryPointer(unowned_memory(block.address, size, block), 0)


def pool() -> SimpleNamespace:
    def used() -> int:
        return allocator.current

    empty = dict.fromkeys(("free_bytes", "n_free_blocks"), always(0))
    return SimpleNamespace(free_all_blocks=nothing, used_bytes=used, total_bytes=used, **empty)


def cuda_module() -> ModuleType:
    runtime = submodule(
        "cupy.cuda.runtime",
        CUDARuntimeError=CUDARuntimeError,
        getDevice=always(0),
        getDeviceCount=always(1),
        setDevice=device.check_index,
        getDeviceProperties=lambda index: device.properties(),
        memGetInfo=memory.free_and_total,
        **dict.fromkeys(("deviceSynchronize", "streamSynchronize"), streams.synchronize),
        **dict.fromkeys(("runtimeGetVersion", "driverGetVersion"), always(device.CUDA_VERSION)),
        **dict.fromkeys(("profilerStart", "profilerStop"), nothing),
    )
    queues: dict[str, Any] = {
        "Stream": Stream,
        "ExternalStream": ExternalStream,
        "Event": Event,
        "get_current_stream": lambda device_id=-1: Stream.current.stack[-1] or Stream.null,
        "get_elapsed_time": lambda start, end: start.milliseconds_to(end, CUDARuntimeError),
    }
    memories: dict[str, Any] = {
        "alloc": _allocate,
        "MemoryPointer": MemoryPointer,
        "UnownedMemory": unowned_memory,
    }
    return submodule(
        "cupy.cuda",
        runtime=runtime,
        stream=submodule("cupy.cuda.stream", **queues),
        memory=submodule("cupy.cuda.memory", **memories),
        device=submodule("cupy.cuda.device", Device=Device, get_device_id=always(0)),
        nvtx=submodule("cupy.cuda.nvtx", RangePush=nothing, RangePop=nothing, Mark=nothing),
        profiler=submodule("cupy.cuda.profiler", start=nothing, stop=nothing),
        Device=Device,
        Graph=Graph,
        get_device_id=always(0),
        is_available=always(True),
        set_allocator=refusal("another allocator for CuPy"),
        **queues,
        **memories,
    )
