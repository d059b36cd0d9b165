"""Each tensor knows its side, by the rules of torch's notes on CUDA semantics."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import cuda.tile as ct
import numpy as np
import pytest
import torch
from torch import nn

from tests.support.gpu_programs.kernels import increment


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


def test_torchscript_still_knows_the_factories():
    def ones(n: int):
        return torch.ones(n)

    assert torch.jit.script(torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.LayerNorm(3)))
    assert torch.jit.script(ones)(2).tolist() == [1, 1]


def test_results_views_copies_and_threads_keep_their_side():
    for x in (torch.ones(2, 2), torch.ones(2, 2, device="cuda")):
        with ThreadPoolExecutor(1) as pool:
            made = [x + 1, x.T, x[0], copy.deepcopy(x), pool.submit(x.exp).result()]
        torch.save(x, file := io.BytesIO())
        made.append(torch.load(io.BytesIO(file.getvalue())))
        assert {each.device for each in made} == {x.device} and type(x) is torch.Tensor
        assert ("cuda:0" in repr(x)) == x.is_cuda


@pytest.mark.parametrize(
    "attempt",
    [
        lambda host, device: device + host,
        lambda host, device: host.add_(device),
        lambda host, device: host[0].add_(device[0]),
        lambda host, device: torch.cat([device, host]),
        lambda host, device: host[device.long()],
        lambda host, device: device.gather(0, host.long()),
        lambda host, device: nn.Linear(2, 2)(device),
        lambda host, device: torch.add(device, device, out=host),
    ],
)
def test_two_devices_do_not_mix(attempt):
    """TensorIterator.cpp, and the device checks that torchgen writes."""
    with pytest.raises(RuntimeError, match="same device"):
        attempt(torch.ones(2), torch.ones(2, device="cuda"))


def test_scalars_indices_and_copies_may_come_from_the_host():
    x = torch.arange(3.0, device="cuda")
    assert (x + torch.tensor(1.0))[torch.tensor([2, 0])].tolist() == [3, 1]
    assert x.copy_(torch.ones(3)).is_cuda and torch.zeros(3).copy_(x).tolist() == [1, 1, 1]
    with pytest.raises(TypeError, match="cuda:0"):
        x.numpy()


def test_pinning_copies():
    host = torch.zeros(2)
    pinned = host.pin_memory().add_(1)
    assert pinned.is_pinned() and pinned.pin_memory() is pinned and pinned[1:].is_pinned()
    assert not host.is_pinned() and host.tolist() == [0, 0]
    batches = torch.utils.data.DataLoader(torch.ones(4, 2), 2, pin_memory=True)
    assert all(batch.is_pinned() for batch in batches)


def test_empty_memory_is_marked():
    x = torch.ones(3, device="cuda")
    for empty in (torch.empty(3, device="cuda"), torch.empty_like(x).half(), x.new_empty(3)):
        assert empty.isnan().all()
    assert torch.empty_like(x, dtype=torch.int32).all()


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 16), nn.Linear(16, 20, bias=False)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.layer(self.embed(tokens)))


@pytest.mark.parametrize("options", [{}, {"fused": True}])
def test_a_transformer_with_tied_weights_trains_as_on_the_host(options):
    host, tokens, losses = Transformer(), torch.randint(20, (4, 9)), []
    for model, given in ((copy.deepcopy(host).cuda(), tokens.cuda()), (host, tokens)):
        optimizer = torch.optim.AdamW(model.parameters(), 1e-2, **options)
        for _ in range(10):
            loss = nn.functional.cross_entropy(model(given[:, :-1]).mT, given[:, 1:])
            loss.backward()
            assert model.head.weight is model.embed.weight
            assert model.head.weight.grad.device == given.device
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
    assert losses[:10] == pytest.approx(losses[10:], rel=1e-4) and losses[9] < losses[0] / 2
