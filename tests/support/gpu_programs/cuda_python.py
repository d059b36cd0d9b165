"""Programs with no array library, by the manuals of `cuda.bindings` and `cuda.core`."""

from types import SimpleNamespace

import cuda.tile as ct
import numpy as np
import pytest
from cuda.bindings import driver, runtime
from cuda.core import Device, EventOptions, LegacyPinnedMemoryResource, Program

from tests.support.gpu_programs.kernels import increment


def checked(result):
    assert result[0] == 0, result[0]
    return result[1] if len(result) > 1 else None


def launch_on(stream, pointer):
    interface = {"shape": (4,), "typestr": "<f4", "data": (int(pointer), False), "version": 3}
    ct.launch(int(stream), (1,), increment, (SimpleNamespace(__cuda_array_interface__=interface),))


def test_the_driver():
    host = np.arange(4, dtype=np.float32)
    checked(driver.cuInit(0))
    major = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
    assert checked(driver.cuDeviceGetAttribute(major, checked(driver.cuDeviceGet(0)))) == 10
    pointer, stream = checked(driver.cuMemAlloc(16)), checked(driver.cuStreamCreate(0))
    checked(driver.cuMemcpyHtoDAsync(pointer, host, 16, stream))
    launch_on(stream, pointer)
    checked(driver.cuMemcpyDtoH(host.ctypes.data, pointer, 16))
    assert host.tolist() == [1, 2, 3, 4]
    invalid = driver.CUresult.CUDA_ERROR_INVALID_VALUE
    assert driver.cuMemcpyHtoD(pointer, np.zeros(9), 17) == (invalid,)
    assert [driver.cuMemFree(pointer)[0] for _ in range(2)] == [0, invalid]


def test_the_runtime():
    host, pointer = np.empty(4, np.float32), checked(runtime.cudaMalloc(16))
    start, end = (checked(runtime.cudaEventCreate()) for _ in range(2))
    checked(runtime.cudaMemset(pointer, 0, 16))
    checked(runtime.cudaEventRecord(start, 0))
    launch_on(checked(runtime.cudaStreamCreate()), pointer)
    checked(runtime.cudaEventRecord(end, 0))
    checked(runtime.cudaMemcpy(host, pointer, 16, runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost))
    assert host.tolist() == [1] * 4 and checked(runtime.cudaEventElapsedTime(start, end)) > 0
    assert checked(runtime.cudaGetDeviceProperties(0)).warpSize == 32
    assert runtime.cudaSetDevice(1) == (runtime.cudaError_t.cudaErrorInvalidDevice,)


def test_core():
    (device := Device()).set_current()
    stream, pinned = device.create_stream(), LegacyPinnedMemoryResource().allocate(16)
    host, buffer = np.from_dlpack(pinned).view(np.float32), device.allocate(16, stream=stream)
    host[:] = 5
    start = stream.record(options=EventOptions(enable_timing=True))
    buffer.copy_from(pinned, stream=stream)
    launch_on(stream.handle, buffer.handle)
    buffer.copy_to(pinned, stream=stream)
    assert host.tolist() == [6] * 4 and stream.record(options={"enable_timing": True}) - start > 0
    assert device.properties.multiprocessor_count >= 8 and device.compute_capability == (10, 0)
    with pytest.raises(Exception, match="cannot imitate CUDA C"):
        Program("", "c++")
