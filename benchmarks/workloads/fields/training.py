"""Optimisers and backward passes."""

from functools import partial

import cuda.tile as ct
import torch

from benchmarks.workload import Case, bytes_of, outputs, power_of_two
from benchmarks.workloads.fields.common import ZERO, Int, field, launching, owned
from benchmarks.workloads.matmul import blas, product_case

RATE, DECAY = 0.01, 0.9


@ct.kernel
def momentum_kernel(
    weights: ct.Array, grads: ct.Array, speeds: ct.Array, rate: float, decay: float
) -> None:
    at = owned(0, 512)
    speed = decay * ct.gather(speeds, at) + ct.gather(grads, at)
    ct.scatter(speeds, at, speed)
    ct.scatter(weights, at, ct.gather(weights, at) - rate * speed)


def momentum(n: int) -> Case:
    grads, state = torch.randn(n), torch.randn(2, n)
    twin = state.clone()

    def fused() -> torch.Tensor:
        options = {"dampening": 0.0, "nesterov": False, "maximize": False, "is_first_step": False}
        arrays = [twin[0]], [grads], [twin[1]]
        torch._fused_sgd_(*arrays, weight_decay=0.0, momentum=DECAY, lr=RATE, **options)
        return twin

    ours = launching(momentum_kernel, (n,), (512,), state[0], grads, state[1], RATE, DECAY)
    return Case(ours, state, {"torch": fused}, traffic=bytes_of(grads, state, state))


@ct.kernel
def rms_prop_kernel(
    weights: ct.Array, grads: ct.Array, squares: ct.Array, rate: float, decay: float, step: int
) -> None:
    at = (ct.bid(0),)
    grad = ct.load(grads, at, (256,))
    square = decay * ct.load(squares, at, (256,)) + (1 - decay) * grad * grad
    scheduled = rate * ct.cos(step * 0.001)
    ct.store(
        weights, at, ct.load(weights, at, (256,)) - scheduled * grad / (ct.sqrt(square) + 1e-8)
    )
    ct.store(squares, at, square)


def rms_prop(n: int) -> Case:
    grads, state, root = torch.randn(n), torch.rand(2, n), torch.empty(n)
    twin = state.clone()

    def in_place() -> torch.Tensor:
        torch.sqrt(twin[1].mul_(DECAY).addcmul_(grads, grads, value=1 - DECAY), out=root)
        twin[0].addcdiv_(grads, root.add_(1e-8), value=-RATE * torch.tensor(0.1).cos().item())
        return twin

    ours = launching(rms_prop_kernel, (n,), (256,), state[0], grads, state[1], RATE, DECAY, 100)
    return Case(ours, state, {"torch": in_place}, traffic=bytes_of(grads, state, state))


@ct.kernel
def softmax_backward_kernel(y: ct.Array, grad: ct.Array, out: ct.Array, WIDTH: Int) -> None:
    place = ct.bid(0), ct.arange(WIDTH, dtype=ct.int32)
    weights, given = ct.gather(y, place), ct.gather(grad, place)
    ct.scatter(out, place, weights * (given - ct.sum(weights * given)))


def softmax_backward(rows: int, columns: int) -> Case:
    y, grad = torch.randn(rows, columns).softmax(1), torch.randn(rows, columns)
    (out, theirs), backward = outputs(rows, columns), torch.ops.aten._softmax_backward_data.out
    ours = launching(softmax_backward_kernel, (rows,), (1,), y, grad, out, power_of_two(columns))
    peers = {"torch": partial(backward, grad, y, 1, y.dtype, grad_input=theirs)}
    return Case(ours, out, peers, traffic=bytes_of(y, grad, out))


@ct.kernel
def norm_weights_backward_kernel(
    x: ct.Array, grad: ct.Array, mean: ct.Array, scale: ct.Array, out: ct.Array, WIDTH: Int
) -> None:
    row, columns = ct.bid(0), ct.arange(WIDTH, dtype=ct.int32)
    normal = (ct.gather(x, (row, columns)) - ct.gather(mean, row)) * ct.gather(scale, row)
    given = ct.gather(grad, (row, columns))
    ct.atomic_add(out, (0, columns), given * normal)
    ct.atomic_add(out, (1, columns), given)


def norm_weights_backward(rows: int, columns: int) -> Case:
    (x, grad), (out, _), ones = (
        torch.randn(2, rows, columns),
        outputs(2, columns),
        torch.ones(columns),
    )
    _, mean, scale = torch.native_layer_norm(x, (columns,), ones, ones, 1e-5)
    args = x, grad, mean[:, 0], scale[:, 0], out, power_of_two(columns)
    add = launching(norm_weights_backward_kernel, (rows,), (1,), *args)

    def native() -> torch.Tensor:
        backward, wanted = torch.ops.aten.native_layer_norm_backward, [False, True, True]
        return torch.stack(backward(grad, x, (columns,), mean, scale, ones, ones, wanted)[1:])

    return Case(lambda: (out.zero_(), add()), out, {"torch": native}, traffic=bytes_of(x, grad))


@ct.kernel
def cross_entropy_backward_kernel(logits: ct.Array, labels: ct.Array, out: ct.Array) -> None:
    row, lanes = ct.bid(0), ct.arange(1024, dtype=ct.int32)
    peak, total = -float("inf"), 0.0
    for start in range(0, logits.shape[1], 1024):
        part = ct.gather(logits, (row, start + lanes), padding_value=-float("inf"))
        higher = ct.maximum(peak, ct.max(part))
        peak, total = higher, total * ct.exp(peak - higher) + ct.sum(ct.exp(part - higher))
    label = ct.gather(labels, row)
    for start in range(0, logits.shape[1], 1024):
        chance = ct.exp(ct.gather(logits, (row, start + lanes)) - peak) / total
        ct.scatter(out, (row, start + lanes), ct.where(start + lanes == label, chance - 1, chance))


def cross_entropy_backward(rows: int, classes: int) -> Case:
    logits, labels = torch.randn(rows, classes), torch.randint(classes, (rows, 1))
    (out, theirs), less_one = outputs(rows, classes), torch.full((rows, 1), -1.0)
    peers = {
        "torch": lambda: torch.softmax(logits, 1, out=theirs).scatter_add_(1, labels, less_one)
    }
    ours = launching(cross_entropy_backward_kernel, (rows,), (1,), logits, labels[:, 0].int(), out)
    return Case(ours, out, peers, traffic=bytes_of(logits, out))


@ct.kernel
def split_k_kernel(a: ct.Array, b: ct.Array, out: ct.Array) -> None:
    total = ct.zeros((64, 64), ct.float32)
    for k in range(ct.bid(2), ct.cdiv(a.shape[1], 32), ct.num_blocks(2)):
        left = ct.load(a, (ct.bid(0), k), (64, 32), padding_mode=ZERO)
        total = ct.mma(left, ct.load(b, (k, ct.bid(1)), (32, 64), padding_mode=ZERO), total)
    ct.atomic_add(out, (owned(0, 64)[:, None], owned(1, 64)[None, :]), total)


def split_k(m: int, n: int, k: int) -> Case:
    """The gradient of a layer's weights, whose K is the batch."""
    a, b, (out, theirs) = torch.randn(k, m).T, torch.randn(k, n), outputs(m, n)
    add = launching(split_k_kernel, (m, n, 16), (64, 64, 1), a, b, out)
    return product_case(lambda: (out.zero_(), add()), a, b, out, blas(a, b, theirs))


WORKLOADS = [
    field("SGD with momentum", momentum, 3_000_000),
    field("RMSprop", rms_prop, 3_000_000, held_out=True),
    field("softmax backward", softmax_backward, 16384, 197),
    field("norm weights backward", norm_weights_backward, 4096, 768),
    field("cross-entropy backward", cross_entropy_backward, 256, 32000, held_out=True),
    field("split K", split_k, 256, 256, 8192),
]
