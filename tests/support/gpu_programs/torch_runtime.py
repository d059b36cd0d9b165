"""The rest of `torch.cuda`, and the tools that GPU programs use."""

import cuda.tile as ct
import numpy as np
import pytest
import torch

from tests.support.gpu_programs.kernels import increment


def test_seeds_and_generators():
    def draw():
        torch.cuda.manual_seed_all(1)
        generator = torch.Generator(device="cuda").manual_seed(2)
        assert isinstance(generator, torch.Generator)
        return torch.rand(3, device="cuda") + torch.rand(3, device="cuda", generator=generator)

    assert torch.equal(draw(), draw())


def test_streams_events_and_properties(monkeypatch):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    with torch.cuda.device(0), torch.cuda.stream(torch.cuda.Stream()), monkeypatch.context() as m:
        m.setattr("time.perf_counter", iter([1.0, 1.25]).__next__)
        start.record()
        end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) == 250
    assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (10, 0)
    assert torch.cuda.get_device_properties("cuda").multi_processor_count >= 8


def test_each_side_has_its_own_generator():
    """`check_generator` in ATen/core/Generator.h."""
    torch.manual_seed(0)
    host, device = torch.rand(4), torch.rand(4, device="cuda")
    torch.manual_seed(0)
    assert torch.equal(torch.rand(4, device="cuda"), device) and torch.equal(torch.rand(4), host)
    assert not torch.equal(device.cpu(), host) and torch.cuda.initial_seed() == 0
    state = torch.get_rng_state()
    torch.nn.functional.dropout(device + torch.randn_like(device))
    assert torch.equal(torch.get_rng_state(), state)
    for side, other in (("cpu", "cuda"), ("cuda", "cpu")):
        with pytest.raises(RuntimeError, match=f"Expected a '{side}' device type for generator"):
            torch.rand(2, device=side, generator=torch.Generator(other))


def test_memory_statistics_count():
    torch.cuda.reset_peak_memory_stats()
    before, view = torch.cuda.memory_allocated(), torch.zeros(1000, device="cuda")[1:]
    assert torch.cuda.memory_allocated() == torch.accelerator.memory_allocated() == before + 4096
    del view
    assert torch.cuda.memory_allocated() == before == torch.cuda.max_memory_allocated() - 4096
    assert "Allocated memory" in torch.cuda.memory_summary()
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 50, device="cuda")


def test_a_custom_op_for_cuda():
    @torch.library.custom_op("checks::increment", mutates_args=["x"], device_types="cuda")
    def op(x: torch.Tensor) -> None:
        ct.launch(torch.cuda.current_stream(), (1,), increment, (x,))

    op(x := torch.zeros(4, device="cuda"))
    assert x.tolist() == [1] * 4
    with pytest.raises(NotImplementedError):
        op(torch.zeros(4))


def test_a_grad_scaler_skips_a_step_that_overflows():
    weight = torch.ones(1, 1, device="cuda", requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], 0.25), torch.amp.GradScaler()
    for expected in (1, 0.75):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = (weight @ torch.ones_like(weight)).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        assert (weight.item(), scaler.get_scale()) == (expected, 32768)


def test_compile_profiler_and_accelerator():
    @torch.compile(fullgraph=True)
    def step(x):
        return x @ x

    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    assert torch.cuda.cudart().cudaProfilerStart() == 0
    with torch.profiler.profile(activities=activities) as profile, torch.cuda.nvtx.range("step"):
        result = step(torch.ones(2, 2, device=torch.accelerator.current_accelerator()))
    torch.accelerator.synchronize()
    assert result.is_cuda and result.tolist() == [[2, 2]] * 2
    assert "aten::mm" in profile.key_averages().table(sort_by="cuda_time_total")


def test_the_profiler_times_kernels_on_the_device():
    x = torch.ones(16, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        ct.launch(torch.cuda.current_stream(), (1,), increment, (x,))
        x.mul_(2)
    times = {event.key: event.device_time_total for event in profile.key_averages()}
    assert times.keys() == {"increment", "cuda::mul_"} and min(times.values()) > 0


def test_a_capture_runs_nothing_and_a_replay_reads_afresh():
    x, graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        ct.launch(torch.cuda.current_stream(), (1,), increment, (x,))
        total = (x.mul_(2) + torch.ones(4, device="cuda")).sum()
    assert x.tolist() == [0] * 4 and total.isnan()
    graph.replay()
    assert total.item() == 12
    x.fill_(10)
    graph.replay()
    assert total.item() == 92


@pytest.mark.parametrize(
    "attempt",
    [
        lambda x: x[0].item(),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: torch.ones(4).cuda(),
        lambda x: torch.cuda.synchronize(),
    ],
)
def test_a_capture_cannot_wait_for_the_device(attempt):
    """CUDA's programming guide, "Prohibited and Unhandled Operations"; and torch's Copy.cu."""
    x, graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        with pytest.raises(RuntimeError, match="capturing"):
            attempt(x)
        with pytest.raises(RuntimeError, match="previous error"):
            graph.capture_end()
    with pytest.raises(RuntimeError, match="non-default stream"):
        graph.capture_begin()


def test_graphed_callables_have_gradients():
    layer = torch.nn.Linear(4, 4).cuda()
    x, sample = (torch.randn(2, 4, device="cuda", requires_grad=True) for _ in range(2))
    expected = layer(x).detach()
    (y := torch.cuda.make_graphed_callables(layer, (sample,))(x)).sum().backward()
    torch.testing.assert_close((y, x.grad[0]), (expected, layer.weight.sum(0)))


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: torch.zeros(1, device="cuda:1"), "no GPU 1"),
        (lambda: torch.cuda.set_device(1), "no GPU 1"),
        (lambda: torch.cuda.memory_snapshot(), "cannot imitate"),
        (lambda: torch.cuda.cudart().cudaStreamCreate, "cannot imitate"),
    ],
)
def test_what_is_not_imitated_says_so(attempt, words):
    with pytest.raises(Exception, match=words):
        attempt()


@pytest.mark.parametrize("host", [torch.zeros(4), torch.zeros(4).pin_memory(), np.zeros(4, "f4")])
def test_a_launch_refuses_the_hosts_arrays_even_after_a_good_one(host):
    """`arrayrepr_dlpack_common` in cuda.tile's cext/tile_kernel.cpp."""
    ct.launch(0, (1,), increment, (torch.zeros(4, device="cuda"),))
    with pytest.raises(ValueError, match="not on a CUDA device"):
        ct.launch(0, (1,), increment, (host,))
