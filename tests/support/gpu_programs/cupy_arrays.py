"""CuPy, by the rules of its cupy/_core, and launches that need no torch."""

import cuda.tile as ct
import cupy as cp
import numpy as np
import pytest
from cupyx.profiler import benchmark

from tests.support.gpu_programs.kernels import increment


def test_cupy_arrays():
    host = np.arange(4, dtype=np.float32)
    x = cp.asarray(host)
    before = x.get()
    with cp.cuda.Device(0), cp.cuda.Stream(non_blocking=True) as stream:
        ct.launch(stream, (1,), increment, (x,))
    cp.cuda.Stream.null.synchronize()
    assert type(cp.asnumpy(x)) is np.ndarray and before.tolist() == host.tolist() == [0, 1, 2, 3]
    cp.testing.assert_array_equal(x, host + 1)
    assert (x.sum().get(), cp.max(x).get(), x[1].get(), cp.linalg.norm(x[2:]).get()) == (
        10,
        4,
        2,
        5,
    )
    assert cp.asarray(x).data.ptr == x.data.ptr and cp.get_array_module(x * 2) is cp


def test_cupy_random_takes_dtype():
    from cupy.random import default_rng

    for x, dtype in [
        (cp.random.rand(3, 2, dtype=cp.float32), np.float32),
        (cp.random.randn(3, 2, dtype=cp.float32), np.float32),
        (cp.random.uniform(-1, 1, (3, 2), dtype=cp.float32), np.float32),
        (cp.random.randint(0, 5, (3, 2), dtype=cp.int8), np.int8),
        (default_rng(0).random((3, 2), dtype=cp.float32), np.float32),
        (cp.random.RandomState(0).standard_normal((3, 2), dtype=cp.float32), np.float32),
    ]:
        assert isinstance(x, cp.ndarray) and (x.shape, x.dtype) == ((3, 2), dtype)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda host, device: device + host,
        lambda host, device: host @ device,
        lambda host, device: cp.exp(host),
        lambda host, device: cp.concatenate([device, host]),
        lambda host, device: np.asarray(device),
        lambda host, device: np.testing.assert_allclose(device, host),
    ],
)
def test_cupy_and_numpy_do_not_mix(attempt):
    with pytest.raises(TypeError):
        attempt(np.ones(2), cp.ones(2))


def test_what_may_come_from_the_host():
    x = cp.arange(4.0)
    assert (x[np.array([3, 1])] * np.float64(2)).tolist() == [6, 2]
    assert isinstance(np.sum(x), cp.ndarray) and cp.allclose(x, np.arange(4))


def test_empty_memory_is_marked_and_counted():
    before = cp.get_default_memory_pool().used_bytes()
    view = cp.empty(1000, cp.float32)[1:]
    assert cp.get_default_memory_pool().used_bytes() == before + 4096 and cp.isnan(view).all()


def test_its_random_numbers_are_apart_from_numpys():
    np.random.seed(0)
    cp.random.rand(3)
    assert np.random.rand() == np.random.RandomState(0).rand()


def test_a_graph():
    x = cp.zeros(4, cp.float32)
    with cp.cuda.Stream() as stream:
        stream.begin_capture()
        ct.launch(stream, (1,), increment, (x,))
        x *= 2
        total = x.sum()
        graph = stream.end_capture()
    assert x.tolist() == [0] * 4
    for expected in (8, 24):
        graph.launch()
        assert total.item() == expected


def test_benchmark():
    x = cp.zeros(4, cp.float32)
    times = benchmark(ct.launch, (0, (1,), increment, (x,)), n_repeat=5, n_warmup=2)
    assert x[0] == 7 and times.gpu_times.shape == (1, 5) and "GPU-0" in str(times)


def test_arrays_are_shared_with_torch():
    torch = pytest.importorskip("torch")
    x = torch.zeros(4, device="cuda")
    shared = cp.asarray(x), cp.from_dlpack(x)
    for each in (*shared, torch.as_tensor(shared[0], device="cuda"), torch.from_dlpack(shared[0])):
        ct.launch(0, (1,), increment, (each,))
    assert x.tolist() == [4] * 4


@pytest.mark.parametrize(
    ("stream", "grid", "error"),
    [
        (None, (1,), TypeError),
        ("default", (1,), TypeError),
        (0, (1, 65536), ValueError),
        (0, (1, 1, 65536), ValueError),
        (0, (0,), RuntimeError),
    ],
)
def test_a_launch_refuses_what_a_gpus_does(stream, grid, error):
    """`classify_stream` and `try_clarify_invalid_value_error` in cuda.tile's tile_kernel.cpp."""
    ct.launch(0, (1,), increment, (x := cp.zeros(4),))
    with pytest.raises(error):
        ct.launch(stream, grid, increment, (x,))
    assert x.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: cp.RawKernel("", "name"), "cannot imitate CUDA C"),
        (lambda: cp.cuda.Device(1), "no GPU 1"),
        (lambda: cp.cuda.nccl, "has no cupy.cuda.nccl"),
    ],
)
def test_what_is_not_imitated_says_so(attempt, words):
    with pytest.raises(Exception, match=words):
        attempt()
