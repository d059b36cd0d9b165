"""Tests written as for a GPU. test_cutile_exec.py runs them under `pytest --tilejit`."""

import io

import cuda.tile as ct
import cupy as cp
import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


@ct.kernel
def increment(x):
    ct.store(x, (0,), ct.load(x, (0,), (4,)) + 1)


@pytest.mark.parametrize("device", ["cuda", "cuda:0", 0, torch.device("cuda")])
def test_factories_and_moves(device):
    host = torch.zeros(4)
    made = torch.zeros(4, device=device), torch.zeros_like(host, device=device)
    moved = host.to(device), host.to(device=device, dtype=torch.half), host.cuda(device)
    for x in (*made, *moved, host.to(made[0]), made[0].new_zeros(4), made[0] * 2):
        ct.launch(torch.cuda.current_stream(), (1,), increment, (x,))
        assert x.is_cuda and x.device == torch.device("cuda:0") and x.tolist() == [1] * 4
        assert x.cuda() is x and x.to(x.device) is x and x.get_device() == 0
    assert not host.is_cuda and host.device.type == "cpu" and host.tolist() == [0] * 4


def test_a_copy_on_the_host_does_not_change_with_the_original():
    array = np.zeros(4, np.float32)
    for x in (torch.as_tensor(array, device="cuda"), torch.from_numpy(array).cuda()):
        before = x.cpu()
        ct.launch(0, (1,), increment, (x,))
        assert not before.is_cuda and before.cpu() is before
        assert (before.tolist(), array.tolist(), x.tolist()) == ([0] * 4, [0] * 4, [1] * 4)


def test_a_tensor_made_from_an_array_is_a_leaf():
    assert torch.tensor(np.ones(2), device="cuda", requires_grad=True).is_leaf


def test_default_device():
    with torch.device("cuda"):
        assert torch.ones(2).is_cuda
    torch.set_default_device("cuda")
    try:
        assert torch.arange(3).is_cuda and torch.get_default_device().type == "cuda"
    finally:
        torch.set_default_device(None)
    assert not torch.ones(2).is_cuda


def test_a_model_trains_saves_and_loads():
    model = torch.nn.Linear(4, 1, device="cuda")
    model.extra = torch.nn.Parameter(torch.ones(1))
    model.to("cuda").cuda()
    assert model.extra.is_cuda
    optimizer, before = torch.optim.Adam(model.parameters()), model.bias.item()
    model(torch.ones(4, pin_memory=True).to("cuda", non_blocking=True)).backward()
    optimizer.step()
    assert model.bias.item() == pytest.approx(before - 1e-3, abs=1e-6)
    torch.save(model.state_dict(), file := io.BytesIO())
    file.seek(0)
    assert torch.equal(torch.load(file, map_location="cuda")["bias"], model.bias)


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


def test_autocast_and_cuda_only_ops():
    x = torch.ones(1, 1, 8, 8, device="cuda")
    with torch.autocast("cuda"):
        assert (x @ x).dtype == torch.float16 and torch.is_autocast_enabled()
    with torch.autocast("cuda", dtype=torch.bfloat16):
        assert (x @ x).dtype == torch.get_autocast_dtype("cuda") == torch.bfloat16
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        assert torch.equal(functional.scaled_dot_product_attention(*[x.half()] * 3), x.half())
    big = torch.full((1, 1), 300.0, device="cuda", dtype=torch.half)
    assert torch.mm(big, big, out_dtype=torch.float32).item() == 90_000


def test_matmul_rounds_to_tf32_where_the_program_allows_it():
    values = [1 + 2**-11, 1 + 3 * 2**-11, -1 - 2**-11 - 2**-20, float("inf")]
    x = torch.tensor(values, device="cuda").reshape(4, 1).requires_grad_()
    one = torch.ones(1, 1, device="cuda")
    assert (x @ one).flatten().tolist() == values
    torch.set_float32_matmul_precision("high")
    try:
        for y in (x @ one, torch.mm(x, one), torch.nn.functional.linear(x, one)):
            assert y.flatten().tolist() == [1, 1 + 2**-9, -1 - 2**-10, float("inf")]
        assert torch.autograd.grad(y.sum(), x)[0].flatten().tolist() == [1] * 4
        assert (x.cpu() @ one.cpu()).flatten().tolist() == values
    finally:
        torch.set_float32_matmul_precision("highest")


def ones(*shape, dtype=torch.float16):
    return torch.ones(shape, device="cuda", dtype=dtype)


def attend(backend, x, **options):
    with sdpa_kernel(backend):
        return functional.scaled_dot_product_attention(x, x, x, **options)


F32, BF16 = torch.float32, torch.bfloat16
REFUSED_ON_CUDA = [
    lambda: functional.linear(ones(4, 4), ones(4, 4), ones(4, dtype=F32)),
    lambda: torch.addmm(ones(4, 4, dtype=F32), ones(4, 4), ones(4, 4)),
    lambda: torch.baddbmm(ones(1, 4, 4, dtype=F32), ones(1, 4, 4), ones(1, 4, 4)),
    lambda: torch.mm(ones(4, 4), ones(4, 4, dtype=BF16), out_dtype=F32),
    lambda: torch.mm(ones(4, 4), ones(4, 4), out_dtype=BF16),
    lambda: torch.mm(ones(4, 4).cpu(), ones(4, 4).cpu(), out_dtype=F32),
    lambda: torch.addmm(ones(4, 4, dtype=BF16), ones(4, 4), ones(4, 4), out_dtype=F32),
    lambda: torch.matmul(ones(4, 4), ones(4, 4), out_dtype=F32),
    lambda: functional.linear(ones(4, 4), ones(4, 4), out_dtype=F32),
    lambda: functional.layer_norm(ones(4, 8), (8,), ones(8, dtype=BF16)),
    lambda: functional.layer_norm(ones(4, 8), (8,), ones(8, dtype=F32)),
    lambda: attend(SDPBackend.FLASH_ATTENTION, ones(1, 1, 8, 8, dtype=F32)),
    lambda: attend(SDPBackend.FLASH_ATTENTION, ones(1, 1, 8, 8), attn_mask=ones(8, 8)),
    lambda: attend(SDPBackend.EFFICIENT_ATTENTION, ones(1, 8, 8)),
    lambda: attend(SDPBackend.CUDNN_ATTENTION, ones(1, 1, 8, 8).cpu()),
    lambda: torch.ones(4, device="cuda", pin_memory=True),
]


@pytest.mark.parametrize("attempt", REFUSED_ON_CUDA)
def test_no_patch_hides_an_error(attempt):
    with pytest.raises((RuntimeError, TypeError)):
        attempt()


def test_an_f16_product_is_torchs_own_f32_product_rounded_once():
    a = torch.randn(2, 64, 1100, device="cuda", dtype=torch.half, requires_grad=True)
    b = torch.randn(1100, 64, device="cuda", dtype=torch.half)
    product = a @ b
    assert torch.equal(product, (a.float() @ b.float()).half())
    product.sum().backward()
    torch.testing.assert_close(a.grad[1, 5], b.float().sum(1).half(), atol=1e-3, rtol=1e-3)


def test_layer_norm_sums_narrow_gradients_in_32_bits():
    layer = torch.nn.LayerNorm(16, device="cuda", dtype=torch.bfloat16)
    layer(torch.randn(4096, 16, device="cuda", dtype=torch.bfloat16)).sum().backward()
    assert layer.bias.grad.tolist() == [4096] * 16


def test_torchscript_still_knows_the_factories():
    def ones(n: int):
        return torch.ones(n)

    assert torch.jit.script(torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.LayerNorm(3)))
    assert torch.jit.script(ones)(2).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: torch.cuda.CUDAGraph(), "CUDA graphs"),
        (lambda: torch.cuda.graph(None), "CUDA graphs"),
        (lambda: cp.cuda.Stream().begin_capture(), "CUDA graphs"),
        (lambda: cp.RawKernel("", "name"), "cannot imitate CUDA C"),
        (lambda: torch.zeros(1, device="cuda:1"), "no GPU 1"),
        (lambda: cp.cuda.Device(1), "no GPU 1"),
        (lambda: cp.cuda.nccl, "has no cupy.cuda.nccl"),
    ],
)
def test_what_cannot_be_imitated_says_so(attempt, words):
    with pytest.raises(Exception, match=words):
        attempt()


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
