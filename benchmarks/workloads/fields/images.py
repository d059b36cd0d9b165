"""Image processing."""

from functools import partial

import cuda.tile as ct
import numpy as np
import torch
from torch.nn import functional

from benchmarks.workload import Case, bytes_of, outputs
from benchmarks.workloads.fields.common import Int, field, launching, owned

TAPS = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)
LUMA = (0.299, 0.587, 0.114)


@ct.kernel
def blur_kernel(image: ct.Array, out: ct.Array) -> None:
    y, x = owned(1, 8)[:, None], owned(0, 64)[None, :]
    total = ct.zeros((8, 64), ct.float32)
    for tap in ct.static_iter(range(5)):
        clamped = ct.minimum(ct.maximum(x + (tap - 2), 0), image.shape[1] - 1)
        total += TAPS[tap] * ct.gather(image, (y, clamped))
    ct.scatter(out, (y, x), total)


def blur(height: int, width: int) -> Case:
    image, (out, theirs) = torch.rand(height, width), outputs(height, width)

    def shifted_sums() -> torch.Tensor:
        padded = functional.pad(image, (2, 2), mode="replicate")
        torch.mul(padded[:, :width], TAPS[0], out=theirs)
        for tap in range(1, 5):
            theirs.add_(padded[:, tap : tap + width], alpha=TAPS[tap])
        return theirs

    ours = launching(blur_kernel, (width, height), (64, 8), image, out)
    return Case(ours, out, {"torch": shifted_sums}, traffic=bytes_of(image, out))


@ct.kernel
def sobel_kernel(image: ct.Array, out: ct.Array) -> None:
    y, x = owned(1, 16)[:, None], owned(0, 32)[None, :]

    def at(down: int, right: int) -> ct.Tile:
        return ct.gather(image, (y + down, x + right))

    across = at(-1, 1) + 2 * at(0, 1) + at(1, 1) - at(-1, -1) - 2 * at(0, -1) - at(1, -1)
    along = at(1, -1) + 2 * at(1, 0) + at(1, 1) - at(-1, -1) - 2 * at(-1, 0) - at(-1, 1)
    ct.scatter(out, (y, x), ct.sqrt(across * across + along * along))


def sobel(height: int, width: int) -> Case:
    image, (out, theirs) = torch.rand(height, width), outputs(height, width)

    def separated() -> torch.Tensor:
        padded = functional.pad(image, (1, 1, 1, 1))
        across, along = padded[:, 2:] - padded[:, :-2], padded[2:] - padded[:-2]
        across = (across[:-2] + across[2:]).add_(across[1:-1], alpha=2)
        along = (along[:, :-2] + along[:, 2:]).add_(along[:, 1:-1], alpha=2)
        return torch.sqrt(across.mul_(across).addcmul_(along, along), out=theirs)

    ours = launching(sobel_kernel, (width, height), (32, 16), image, out)
    return Case(ours, out, {"torch": separated}, traffic=bytes_of(image, out))


@ct.kernel
def grey_kernel(pixels: ct.Array, out: ct.Array) -> None:
    at = owned(0, 256)
    total = ct.zeros((256,), ct.float32)
    for channel in ct.static_iter(range(3)):
        total += LUMA[channel] * ct.gather(pixels, 3 * at + channel).astype(ct.float32)
    ct.scatter(out, at, total)


def grey(height: int, width: int) -> Case:
    pixels = torch.randint(256, (height * width, 3), dtype=torch.uint8)
    (out, theirs), wide, luma = outputs(len(pixels)), pixels.float(), torch.tensor(LUMA)
    peers = {
        "torch": lambda: torch.mv(wide.copy_(pixels), luma, out=theirs),
        "NumPy": lambda: np.dot(wide.copy_(pixels).numpy(), luma.numpy(), out=theirs.numpy()),
    }
    ours = launching(grey_kernel, out.shape, (256,), pixels.view(-1), out)
    return Case(ours, out, peers, traffic=bytes_of(pixels, out))


@ct.kernel
def max_pool_kernel(x: ct.Array, out: ct.Array) -> None:
    plane, row, column = ct.bid(2), owned(1, 8)[:, None], owned(0, 32)[None, :]
    best = ct.full((8, 32), -float("inf"), ct.float32)
    for down in range(2):
        for right in range(2):
            best = ct.maximum(best, ct.gather(x, (plane, 2 * row + down, 2 * column + right)))
    ct.scatter(out, (plane, row, column), best)


def max_pool(planes: int, height: int, width: int) -> Case:
    x, (out, theirs) = torch.randn(planes, 2 * height, 2 * width), outputs(planes, height, width)

    def in_two_steps() -> torch.Tensor:
        rows = torch.maximum(x[:, ::2], x[:, 1::2])
        return torch.maximum(rows[..., ::2], rows[..., 1::2], out=theirs)

    peers = {"torch": partial(functional.max_pool2d, x, 2), "torch by slices": in_two_steps}
    ours = launching(max_pool_kernel, (width, height, planes), (32, 8, 1), x, out)
    return Case(ours, out, peers, traffic=bytes_of(x, out), tolerance=0)


@ct.kernel
def upsample_kernel(x: ct.Array, out: ct.Array, SCALE: Int) -> None:
    plane, row, column = ct.bid(2), owned(1, 8)[:, None], owned(0, 64)[None, :]
    ct.scatter(out, (plane, row, column), ct.gather(x, (plane, row // SCALE, column // SCALE)))


def upsample(planes: int, height: int, width: int) -> Case:
    x, (out, theirs) = torch.randn(planes, height, width), outputs(planes, 2 * height, 2 * width)
    nearest = torch.ops.aten.upsample_nearest2d.out
    peers = {"torch": partial(nearest, x[None], out.shape[1:], out=theirs[None])}
    ours = launching(upsample_kernel, out.shape[::-1], (64, 8, 1), x, out, 2)
    return Case(ours, out, peers, traffic=bytes_of(x, out), tolerance=0)


@ct.kernel
def tone_curve_kernel(image: ct.Array, curve: ct.Array, out: ct.Array) -> None:
    levels = ct.load(image, (ct.bid(0),), (512,), padding_mode=ct.PaddingMode.ZERO)
    ct.store(out, (ct.bid(0),), ct.gather(curve, levels.astype(ct.int32)))


def tone_curve(count: int) -> Case:
    image, curve = torch.randint(256, (count,), dtype=torch.uint8), torch.rand(256)
    out, theirs = outputs(count)
    peers = {
        "torch": lambda: torch.index_select(curve, 0, image.int(), out=theirs),
        "NumPy": partial(np.take, curve.numpy(), image.numpy(), 0, theirs.numpy(), "clip"),
    }
    ours = launching(tone_curve_kernel, (count,), (512,), image, curve, out)
    return Case(ours, out, peers, traffic=bytes_of(image, out), tolerance=0)


@ct.kernel
def mirror_kernel(image: ct.Array, out: ct.Array) -> None:
    y, x = owned(1, 4)[:, None], owned(0, 128)[None, :]
    ct.scatter(out, (y, x), ct.gather(image, (y, image.shape[1] - 1 - x)))


def mirror(height: int, width: int) -> Case:
    image, (out, _) = torch.rand(height, width), outputs(height, width)
    ours = launching(mirror_kernel, (width, height), (128, 4), image, out)
    peers = {"torch": partial(torch.flip, image, (1,))}
    return Case(ours, out, peers, traffic=bytes_of(image, out), tolerance=0)


@ct.kernel
def channels_last_kernel(x: ct.Array, out: ct.Array, channels: int, pixels: int) -> None:
    at = owned(0, 1024)
    channel, pixel, image = at % channels, at // channels % pixels, at // (channels * pixels)
    ct.scatter(out, at, ct.gather(x, (image * channels + channel) * pixels + pixel))


def channels_last(images: int, channels: int, pixels: int) -> Case:
    x, (out, theirs) = torch.randn(images, channels, pixels), outputs(images, pixels, channels)
    args = x.view(-1), out.view(-1), channels, pixels
    ours = launching(channels_last_kernel, (x.numel(),), (1024,), *args)
    peers = {"torch": partial(theirs.copy_, x.transpose(1, 2))}
    return Case(ours, out, peers, traffic=bytes_of(x, out), tolerance=0)


WORKLOADS = [
    field("blur", blur, 1080, 1920),
    field("Sobel", sobel, 1080, 1920, held_out=True),
    field("RGB to grey", grey, 1080, 1920),
    field("max pool", max_pool, 256, 56, 56),
    field("nearest upsample", upsample, 64, 120, 160, held_out=True),
    field("tone curve", tone_curve, 4_000_000),
    field("mirror", mirror, 1080, 1920, held_out=True),
    field("NCHW to NHWC", channels_last, 8, 96, 3136),
]
