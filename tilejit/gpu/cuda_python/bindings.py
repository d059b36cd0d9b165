"""The `cuda.bindings.driver` and `cuda.bindings.runtime` modules."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from enum import IntEnum
from types import ModuleType, SimpleNamespace
from typing import Any

from tilejit.gpu import device, memory, streams
from tilejit.gpu.cuda_python import calls
from tilejit.gpu.cuda_python.calls import Handle
from tilejit.gpu.device import always, nothing
from tilejit.gpu.modules import define

Calls = Mapping[str, tuple[Callable[..., Any], int]]  # each with the count of its results
# Each status, by the driver's name and the runtime's.
_STATUSES = {
    calls.SUCCESS: ("CUDA_SUCCESS", "cudaSuccess"),
    calls.INVALID_VALUE: ("CUDA_ERROR_INVALID_VALUE", "cudaErrorInvalidValue"),
    calls.OUT_OF_MEMORY: ("CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation"),
    100: ("CUDA_ERROR_NO_DEVICE", "cudaErrorNoDevice"),
    calls.INVALID_DEVICE: ("CUDA_ERROR_INVALID_DEVICE", "cudaErrorInvalidDevice"),
    calls.INVALID_HANDLE: ("CUDA_ERROR_INVALID_HANDLE", "cudaErrorInvalidResourceHandle"),
    600: ("CUDA_ERROR_NOT_READY", "cudaErrorNotReady"),
    calls.NOT_WHILE_CAPTURING: (
        "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
        "cudaErrorStreamCaptureUnsupported",
    ),
}
_COPIES = ("HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice", "Default")


def _handle(name: str) -> Any:
    return type(name, (Handle,), {})


def _enum(name: str, members: Any) -> Any:
    return IntEnum(name, members, start=0)


CUstream, CUevent, CUdeviceptr, CUcontext, CUdevice = map(
    _handle, ("CUstream", "CUevent", "CUdeviceptr", "CUcontext", "CUdevice")
)
CUresult, cudaError_t = (
    _enum(name, {names[side]: code for code, names in _STATUSES.items()})
    for side, name in enumerate(("CUresult", "cudaError_t"))
)


def snake_case(attribute: str) -> str:
    return re.sub(
        r"(?<!^)(?=[A-Z])", "_", attribute.replace("MultiProcessor", "Multiprocessor")
    ).lower()


def _attribute(attribute: int, index: Any) -> int:
    calls.check_device(index)
    return device.attribute(int(attribute))


def _of_the_device(answer: Callable[[], Any]) -> Callable[..., Any]:
    return lambda *args: (calls.check_device(args[-1]), answer())[1]


def _in_both(codes: Any, stream: Any, event: Any) -> Calls:
    """Their names lack the prefix."""
    return {
        "GetErrorName GetErrorString": (lambda code: codes(code).name.encode(), 1),
        "DriverGetVersion": (always(device.CUDA_VERSION), 1),
        "DeviceGetAttribute": (_attribute, 1),
        "MemGetInfo": (memory.free_and_total, 2),
        "Memcpy MemcpyAsync": (calls.copy, 0),
        "StreamCreate StreamCreateWithPriority": (lambda *_: stream(streams.new_handle()), 1),
        "StreamDestroy StreamQuery StreamWaitEvent ProfilerStart ProfilerStop": (nothing, 0),
        "StreamSynchronize EventSynchronize": (streams.synchronize, 0),
        "EventCreate": (lambda *flags: event(calls.new_event(*flags)), 1),
        "EventRecord": (lambda handle, stream: calls.event_of(handle).record(), 0),
        "EventQuery": (calls.event_of, 0),
        "EventDestroy": (calls.destroy_event, 0),
        "EventElapsedTime": (calls.milliseconds, 1),
    }


def _functions(prefix: str, codes: Any, table: Calls) -> dict[str, Any]:
    return {
        prefix + name: calls.with_status(codes, *entry)
        for names, entry in table.items()
        for name in names.split()
    }


def fill_driver(module: ModuleType) -> None:
    context = CUcontext(streams.new_handle())
    copies = " ".join(
        f"Memcpy{way}{end}" for way in ("HtoD", "DtoH", "DtoD") for end in ("", "Async")
    )
    own: Calls = {
        "Init CtxSetCurrent CtxPushCurrent CtxDestroy DevicePrimaryCtxRelease": (nothing, 0),
        "DeviceGet": (lambda index: CUdevice(calls.check_device(index)), 1),
        "CtxGetDevice": (CUdevice, 1),
        "DeviceGetCount": (always(1), 1),
        "DeviceGetName": (_of_the_device(device.NAME.encode), 1),
        "DeviceTotalMem": (_of_the_device(lambda: memory.free_and_total()[1]), 1),
        "CtxCreate CtxGetCurrent CtxPopCurrent DevicePrimaryCtxRetain": (always(context), 1),
        "CtxSynchronize": (streams.synchronize, 0),
        "MemAlloc MemAllocAsync MemAllocManaged": (
            lambda *args: CUdeviceptr(calls.allocate(*args)),
            1,
        ),
        "MemAllocHost MemHostAlloc": (calls.allocate_on_host, 1),
        "MemFree MemFreeAsync MemFreeHost": (calls.free, 0),
        copies: (calls.copy, 0),
        **{
            f"MemsetD{8 * n} MemsetD{8 * n}Async": (functools.partial(calls.fill, itemsize=n), 0)
            for n in (1, 2, 4)
        },
    }
    attributes = {
        f"CU_DEVICE_ATTRIBUTE_{snake_case(name).upper()}": n
        for name, n in device.ATTRIBUTE_NUMBERS.items()
    }
    define(
        module,
        CUresult=CUresult,
        CUdevice_attribute=_enum("CUdevice_attribute", attributes),
        CUstream_flags=_enum("CUstream_flags", ["CU_STREAM_DEFAULT", "CU_STREAM_NON_BLOCKING"]),
        CUevent_flags=_enum(
            "CUevent_flags",
            ["CU_EVENT_DEFAULT", "CU_EVENT_BLOCKING_SYNC", "CU_EVENT_DISABLE_TIMING"],
        ),
        CUmemAttach_flags=_enum(
            "CUmemAttach_flags", {"CU_MEM_ATTACH_GLOBAL": 1, "CU_MEM_ATTACH_HOST": 2}
        ),
        **{kind.__name__: kind for kind in (CUstream, CUevent, CUdeviceptr, CUcontext, CUdevice)},
        **_functions("cu", CUresult, {**_in_both(CUresult, CUstream, CUevent), **own}),
    )


def fill_runtime(module: ModuleType) -> None:
    stream, event = _handle("cudaStream_t"), _handle("cudaEvent_t")
    own: Calls = {
        "GetLastError PeekAtLastError DeviceReset": (nothing, 0),
        "RuntimeGetVersion": (always(device.CUDA_VERSION), 1),
        "GetDeviceCount": (always(1), 1),
        "GetDevice": (always(0), 1),
        "SetDevice": (calls.check_device, 0),
        "GetDeviceProperties": (_of_the_device(lambda: SimpleNamespace(**device.properties())), 1),
        "DeviceSynchronize": (streams.synchronize, 0),
        "Malloc MallocAsync MallocManaged": (calls.allocate, 1),
        "MallocHost HostAlloc": (calls.allocate_on_host, 1),
        "Free FreeAsync FreeHost": (calls.free, 0),
        "Memset MemsetAsync": (calls.fill, 0),
        "StreamCreateWithFlags": (lambda flags: stream(streams.new_handle()), 1),
        "EventCreateWithFlags": (lambda flags: event(calls.new_event(flags)), 1),
    }
    define(
        module,
        cudaError_t=cudaError_t,
        cudaStream_t=stream,
        cudaEvent_t=event,
        cudaDeviceAttr=_enum(
            "cudaDeviceAttr",
            {f"cudaDevAttr{name}": n for name, n in device.ATTRIBUTE_NUMBERS.items()},
        ),
        cudaMemcpyKind=_enum("cudaMemcpyKind", [f"cudaMemcpy{way}" for way in _COPIES]),
        **dict.fromkeys(("cudaStreamDefault", "cudaEventDefault", "cudaHostAllocDefault"), 0),
        **dict.fromkeys(
            ("cudaStreamNonBlocking", "cudaEventBlockingSync", "cudaMemAttachGlobal"), 1
        ),
        cudaEventDisableTiming=2,
        **_functions("cuda", cudaError_t, {**_in_both(cudaError_t, stream, event), **own}),
    )
