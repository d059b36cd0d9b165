"""The precision of CUDA's kernels, and what they refuse: torch's aten/src/ATen/native/cuda."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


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


def test_autocast_has_cudas_policy_and_leaves_the_host_alone():
    """The lists in ATen/autocast_mode.h."""
    host = torch.ones(2, 2)
    with torch.autocast("cuda"):
        total = ones(100_000).sum()
        assert (total.dtype, total.item()) == (F32, 100_000)
        assert ones(2, 2).softmax(0).dtype == (host @ host).dtype == F32
    with torch.autocast("cpu"):
        assert (host.cuda() @ host.cuda()).dtype == F32


@pytest.mark.parametrize(
    "multiply", [torch.mm, torch.matmul, lambda a, b: a[0] @ b[0], lambda a, b: a[None] @ b[None]]
)
def test_integers_are_not_multiplied_as_matrices(multiply):
    """Blas.cpp dispatches on floating and complex types alone."""
    with pytest.raises(NotImplementedError, match="not implemented for 'Long'"):
        multiply(*[ones(2, 2, dtype=torch.long)] * 2)


LAYERS = {
    "convolution": lambda: nn.Sequential(nn.Conv1d(3, 2, 3), nn.BatchNorm1d(2), nn.MaxPool1d(2)),
    "norms": lambda: nn.Sequential(nn.RMSNorm(8), nn.GroupNorm(1, 3), nn.SiLU()),
    "LSTM": lambda: nn.LSTM(8, 4),
    "GRU": lambda: nn.GRU(8, 4),
    "attention": lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0),
}


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
def test_layers_and_their_gradients_match_the_hosts(make):
    layer, x, found = make(), torch.randn(2, 3, 8), []
    for device in ("cpu", "cuda"):
        y = layer.to(device)(given := x.to(device).requires_grad_())
        y = y[0] if isinstance(y, tuple) else y
        found.append([each.cpu() for each in (y, *torch.autograd.grad(y.sin().sum(), given))])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_sparse_tensors():
    dense, x = torch.randn(4, 4).relu(), torch.randn(4, 2)
    for matrix in (dense.to_sparse().cuda(), dense.cuda().to_sparse_csr()):
        assert matrix.is_cuda
        torch.testing.assert_close((matrix @ x.cuda()).cpu(), dense @ x)


def test_an_out_argument_is_resized_and_must_not_overlap():
    x, out = torch.arange(4.0, device="cuda"), torch.empty(0, device="cuda")
    assert torch.add(x, 1, out=out) is out and out.tolist() == [1, 2, 3, 4]
    assert x.clone().resize_(9)[:4].tolist() == [0, 1, 2, 3]
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].copy_(x[:-1])
