"""Stencils and recurrences."""

import cuda.tile as ct
import torch
from torch.nn import functional

from benchmarks.workload import Case, bytes_of, outputs
from benchmarks.workloads.fields.common import ZERO, Int, field, launching, owned


@ct.kernel
def jacobi_kernel(u: ct.Array, source: ct.Array, out: ct.Array) -> None:
    y, x = owned(1, 16)[:, None], owned(0, 16)[None, :]
    around = ct.gather(u, (y - 1, x)) + ct.gather(u, (y + 1, x))
    around += ct.gather(u, (y, x - 1)) + ct.gather(u, (y, x + 1))
    is_inner = (y > 0) & (y < u.shape[0] - 1) & (x > 0) & (x < u.shape[1] - 1)
    relaxed = 0.25 * (around + ct.gather(source, (y, x)))
    ct.scatter(out, (y, x), ct.where(is_inner, relaxed, ct.gather(u, (y, x))))


def jacobi(height: int, width: int) -> Case:
    (u, source), (out, _) = torch.randn(2, height, width), outputs(height, width)
    theirs = u.clone()

    def by_slices() -> torch.Tensor:
        inner = torch.add(u[:-2, 1:-1], u[2:, 1:-1], out=theirs[1:-1, 1:-1])
        inner.add_(u[1:-1, :-2]).add_(u[1:-1, 2:]).add_(source[1:-1, 1:-1]).mul_(0.25)
        return theirs

    ours = launching(jacobi_kernel, (width, height), (16, 16), u, source, out)
    return Case(ours, out, {"torch": by_slices}, traffic=bytes_of(u, source, out))


@ct.kernel
def wave_kernel(now: ct.Array, before: ct.Array, out: ct.Array, courant: float) -> None:
    at, n = owned(0, 256), now.shape[0]
    here = ct.gather(now, at)
    curve = ct.gather(now, (at + 1) % n) + ct.gather(now, (at - 1 + n) % n) - 2 * here
    ct.scatter(out, at, 2 * here - ct.gather(before, at) + courant * curve)


def wave(n: int) -> Case:
    (now, before), (out, theirs), courant = torch.randn(2, n), outputs(n), 0.25

    def by_slices() -> torch.Tensor:
        torch.add(now[2:], now[:-2], out=theirs[1:-1])
        theirs[0], theirs[-1] = now[1] + now[-1], now[0] + now[-2]
        return theirs.mul_(courant).add_(now, alpha=2 - 2 * courant).sub_(before)

    ours = launching(wave_kernel, (n,), (256,), now, before, out, courant)
    return Case(ours, out, {"torch": by_slices}, traffic=bytes_of(now, before, out))


@ct.kernel
def life_kernel(cells: ct.Array, out: ct.Array) -> None:
    y, x, (height, width) = owned(1, 16)[:, None], owned(0, 64)[None, :], cells.shape
    count = ct.zeros((16, 64), ct.int8)
    for down in range(3):
        for right in range(3):
            count += ct.gather(cells, ((y + down - 1) % height, (x + right - 1) % width))
    lives = (count == 3) | ((count == 4) & (ct.gather(cells, (y, x)) == 1))
    ct.scatter(out, (y, x), lives.astype(ct.int8))


def life(height: int, width: int) -> Case:
    cells = torch.randint(2, (height, width), dtype=torch.int8)
    out, _ = outputs(height, width, dtype=torch.int8)

    def by_rolling() -> torch.Tensor:
        rows = (cells.roll(1, 0) + cells).add_(cells.roll(-1, 0))
        count = (rows.roll(1, 1) + rows).add_(rows.roll(-1, 1))
        return ((count == 3) | ((count == 4) & cells.view(torch.bool))).view(torch.int8)

    ours = launching(life_kernel, (width, height), (64, 16), cells, out)
    return Case(ours, out, {"torch": by_rolling}, traffic=bytes_of(cells, out), tolerance=0)


@ct.kernel
def causal_conv_kernel(x: ct.Array, weight: ct.Array, out: ct.Array, TAPS: Int) -> None:
    channel, time = owned(1, 8)[:, None], owned(0, 128)[None, :]
    total = ct.zeros((8, 128), ct.float32)
    for tap in range(TAPS):
        earlier = time - (TAPS - 1 - tap)
        total += ct.gather(weight, (channel, tap)) * ct.gather(x, (channel, earlier))
    ct.scatter(out, (channel, time), total / (1 + ct.exp(-total)))


def causal_conv(channels: int, length: int) -> Case:
    x, weight = torch.randn(channels, length), torch.randn(channels, 4)
    out, theirs = outputs(channels, length)

    def by_slices() -> torch.Tensor:
        torch.mul(x, weight[:, 3:], out=theirs)
        for lag in range(1, 4):
            theirs[:, lag:].addcmul_(x[:, :-lag], weight[:, 3 - lag, None])
        return functional.silu(theirs, inplace=True)

    ours = launching(causal_conv_kernel, (length, channels), (128, 8), x, weight, out, 4)
    return Case(ours, out, {"torch": by_slices}, traffic=bytes_of(x, out))


@ct.kernel
def gated_recurrence_kernel(gates: ct.Array, x: ct.Array, out: ct.Array) -> None:
    batch, part = ct.bid(1), ct.bid(0)
    state = ct.zeros((1, 1, 32), ct.float32)
    for time in range(x.shape[1]):
        place = batch, time, part
        gate = ct.load(gates, place, (1, 1, 32), padding_mode=ZERO)
        state = gate * state + ct.load(x, place, (1, 1, 32), padding_mode=ZERO)
        ct.store(out, place, state)


def gated_recurrence(batches: int, length: int, width: int) -> Case:
    (gates, x), (out, theirs) = (
        torch.rand(2, batches, length, width),
        outputs(batches, length, width),
    )
    steps = list(zip(*(each.unbind(1) for each in (x, gates, theirs)), strict=True))

    def step_by_step() -> torch.Tensor:
        state = torch.zeros(batches, width)
        for term, gate, result in steps:
            state = torch.addcmul(term, gate, state, out=result)
        return theirs

    ours = launching(gated_recurrence_kernel, (width, batches), (32, 1), gates, x, out)
    return Case(ours, out, {"torch": step_by_step}, traffic=bytes_of(gates, x, out))


WORKLOADS = [
    field("Jacobi step", jacobi, 1500, 1500),
    field("periodic wave", wave, 3_000_000),
    field("game of life", life, 2048, 2048, held_out=True),
    field("causal convolution", causal_conv, 1536, 2048),
    field("gated recurrence", gated_recurrence, 8, 512, 768),
]
