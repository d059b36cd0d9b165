"""The one GPU that every library sees."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from tilejit import settings
from tilejit.errors import UnsupportedError
from tilejit.system.memory import physical_bytes

NAME = "CPU (tilejit)"
CAPABILITY = (10, 0)  # the oldest GPU that has every dtype
CUDA_VERSION = 13010
LARGEST_GRID = (1 << 31) - 1, 65535, 65535
# As CUDA numbers them.
ATTRIBUTE_NUMBERS = {
    "MaxThreadsPerBlock": 1, "MaxBlockDimX": 2, "MaxBlockDimY": 3, "MaxBlockDimZ": 4,
    "MaxGridDimX": 5, "MaxGridDimY": 6, "MaxGridDimZ": 7, "MaxSharedMemoryPerBlock": 8,
    "TotalConstantMemory": 9, "WarpSize": 10, "MaxRegistersPerBlock": 12, "ClockRate": 13,
    "MultiProcessorCount": 16, "Integrated": 18, "CanMapHostMemory": 19, "ComputeMode": 20,
    "ConcurrentKernels": 31, "EccEnabled": 32, "PciBusId": 33, "PciDeviceId": 34,
    "MemoryClockRate": 36, "GlobalMemoryBusWidth": 37, "L2CacheSize": 38,
    "MaxThreadsPerMultiProcessor": 39, "UnifiedAddressing": 41, "PciDomainId": 50,
    "ComputeCapabilityMajor": 75, "ComputeCapabilityMinor": 76,
    "MaxSharedMemoryPerMultiprocessor": 81, "MaxRegistersPerMultiprocessor": 82,
    "ManagedMemory": 83, "IsMultiGpuBoard": 84, "MaxSharedMemoryPerBlockOptin": 97,
    "MaxBlocksPerMultiprocessor": 106, "MemoryPoolsSupported": 115, "ClusterLaunch": 120,
}  # fmt: skip


def processors() -> int:
    """Persistent kernels launch a block for each, and some halve the count."""
    return max(settings.num_threads(), 8)


def attributes() -> dict[str, int]:
    """By the names of CUDA's `cudaDevAttr`. The limits are those of the compute capability."""
    sides = {"Grid": LARGEST_GRID, "Block": (1024, 1024, 64)}
    return {
        **{
            f"Max{what}Dim{axis}": n
            for what in sides
            for axis, n in zip("XYZ", sides[what], strict=True)
        },
        "ComputeCapabilityMajor": CAPABILITY[0],
        "ComputeCapabilityMinor": CAPABILITY[1],
        "MultiProcessorCount": processors(),
        "WarpSize": 32,
        "MaxThreadsPerBlock": 1024,
        "MaxThreadsPerMultiProcessor": 2048,
        "MaxBlocksPerMultiprocessor": 32,
        "MaxRegistersPerBlock": 65536,
        "MaxRegistersPerMultiprocessor": 65536,
        "MaxSharedMemoryPerBlock": 48 << 10,
        "MaxSharedMemoryPerBlockOptin": 227 << 10,
        "MaxSharedMemoryPerMultiprocessor": 228 << 10,
        "TotalConstantMemory": 64 << 10,
        "L2CacheSize": 1 << 20,
        "ClockRate": 2_000_000,  # kHz
        "MemoryClockRate": 2_000_000,
        "GlobalMemoryBusWidth": 128,
        **dict.fromkeys(("ConcurrentKernels", "UnifiedAddressing", "ManagedMemory"), 1),
        **dict.fromkeys(("CanMapHostMemory", "MemoryPoolsSupported", "ClusterLaunch"), 1),
        **dict.fromkeys(("Integrated", "IsMultiGpuBoard", "EccEnabled", "ComputeMode"), 0),
        **dict.fromkeys(("PciBusId", "PciDeviceId", "PciDomainId"), 0),
    }


def attribute(number: int) -> int:
    """The device has none of the features that are not listed."""
    return next((n for name, n in attributes().items() if ATTRIBUTE_NUMBERS[name] == number), 0)


def properties() -> dict[str, Any]:
    """By the names of CUDA's `cudaDeviceProp`."""
    known = attributes()
    renamed = {
        "major": "ComputeCapabilityMajor",
        "minor": "ComputeCapabilityMinor",
        "regsPerBlock": "MaxRegistersPerBlock",
        "regsPerMultiprocessor": "MaxRegistersPerMultiprocessor",
        "sharedMemPerBlock": "MaxSharedMemoryPerBlock",
        "sharedMemPerBlockOptin": "MaxSharedMemoryPerBlockOptin",
        "sharedMemPerMultiprocessor": "MaxSharedMemoryPerMultiprocessor",
        "totalConstMem": "TotalConstantMemory",
        "memoryBusWidth": "GlobalMemoryBusWidth",
    }
    return {
        "name": NAME.encode(),
        "totalGlobalMem": physical_bytes(),
        "maxGridSize": LARGEST_GRID,
        "maxThreadsDim": tuple(known[f"MaxBlockDim{axis}"] for axis in "XYZ"),
        **{name[0].lower() + name[1:]: value for name, value in known.items()},
        **{name: known[attribute] for name, attribute in renamed.items()},
    }


def check_index(index: int | None) -> None:
    if index is not None and index > 0:
        raise UnsupportedError(f"there is no GPU {index}: tilejit imitates one GPU, number 0")


def nothing(*args: Any, **kwargs: Any) -> None:
    return None


def always(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(f"tilejit cannot imitate {what} on the CPU")

    return refuse
