"""Gathers whose indices are divided, clamped or looked up, and the small tiles around them."""

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

import tilejit
import tilejit.cpu
from tests.support.arrays import between_guard_pages, normal, whole_numbers
from tests.support.launching import check

ZERO = ct.PaddingMode.ZERO


def halves_of_rows(lib, at, n):
    return at // n * (2 * n) + at % n


def clamped(lib, at, n):
    return lib.minimum(lib.maximum(at - n, 0), 700)


def wrapped(lib, at, n):
    return (at - 5) % n


def squared(lib, at, n):
    return at * at % 1013 - n


INDICES = {
    halves_of_rows: "piecewise-affine",
    clamped: "piecewise-affine",
    wrapped: "floored-remainder",
    squared: "vector-gather",
}


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.float64])
@pytest.mark.parametrize("n", [300, -7])
@pytest.mark.parametrize(("index", "strategy"), INDICES.items())
def test_gathers(index, strategy, n, dtype, monkeypatch):
    @ct.kernel
    def kernel(x, out, n: int):
        at = ct.bid(0) * 64 + ct.arange(64, dtype=ct.int32)
        ct.store(out, (ct.bid(0),), ct.gather(x, index(ct, at, n), padding_value=9))

    x, out = between_guard_pages(1000, np.dtype(dtype), True), np.zeros(1000, dtype)
    x[:], places = np.arange(1000) % 101, index(np, np.arange(1000), n)
    expected = np.where((places >= 0) & (places < 1000), x.take(places, mode="clip"), 9)
    check(kernel, (16,), (x, out, n), out, expected, monkeypatch, [strategy])


@ct.kernel
def look_up_unchecked(x, places, out):
    ct.store(out, (0,), ct.gather(x, ct.load(places, (0,), (64,)), check_bounds=False))


@pytest.mark.parametrize("stray", [100, -1, 1 << 32, -(1 << 62)])
def test_one_stray_lane_of_a_vector_is_a_fault(stray):
    places, x = np.arange(64), np.zeros(100, np.float32)
    places[37] = stray + (stray < -1) * 200
    with pytest.raises(tilejit.KernelError, match="out of bounds"):
        ct.launch(None, (1,), look_up_unchecked, (x, places, x[:64].copy()))


@ct.kernel
def divide(x, out, divisor: int):
    tile = ct.load(x, (0,), (256,))
    ct.store(out, (0, 0), (tile // divisor)[None, :])
    ct.store(out, (1, 0), (tile % divisor)[None, :])


def test_division_by_one_integer_for_all_lanes():
    random, limit = np.random.default_rng(0), np.iinfo(np.int32)
    x, out = random.integers(limit.min + 1, limit.max, 256, np.int32), np.zeros((2, 256), np.int32)
    x[:5] = limit.min + 1, limit.max, 0, -1, 1
    powers = [(1 << n) + step for n in range(1, 31) for step in (-1, 0, 1)]
    for divisor in (*powers, *(-n for n in powers), limit.max, limit.min):
        ct.launch(None, (1,), divide, (x, out, divisor))
        np.testing.assert_array_equal(out, np.divmod(x.astype(np.int64), divisor), str(divisor))


@ct.kernel
def box_filter(x, out):
    rows = (ct.bid(1) * 16 + ct.arange(16, dtype=ct.int32))[:, None]
    columns = (ct.bid(0) * 16 + ct.arange(16, dtype=ct.int32))[None, :]
    total = ct.zeros((16, 16), ct.float32)
    for i in range(3):
        for j in range(3):
            total += ct.gather(x, (rows + i - 1, columns + j - 1))
    ct.store(out, (ct.bid(1), ct.bid(0)), total)


def test_shifted_gathers_in_nested_loops(monkeypatch):
    x, out = whole_numbers(40, 37), np.zeros((40, 37), np.float32)
    expected = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), (3, 3)).sum((2, 3))
    taken = ["masked-loads", "hoist-invariants"]
    check(box_filter, (3, 3), (x, out), out, expected, monkeypatch, taken)


@ct.kernel
def fibonacci(x, out, steps: int):
    old, new = ct.zeros((16,), ct.float32), ct.load(x, (0,), (16,))
    for _ in range(steps):
        old, new = new, old + new
    ct.store(out, (0,), new)


def test_tiles_in_registers_may_change_places(monkeypatch):
    x, out = whole_numbers(16), np.zeros(16, np.float32)
    check(fibonacci, (1,), (x, out, 10), out, 89 * x, monkeypatch, ["carry-in-registers"])


@ct.kernel
def to_planes(image, planes):
    pixels = ct.load(image, (ct.bid(1), ct.bid(0), 0), (4, 32, 4), padding_mode=ZERO)
    ct.store(planes, (0, ct.bid(1), ct.bid(0)), ct.permute(pixels, (2, 0, 1)))


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
@pytest.mark.parametrize("channels", [1, 2, 3])
def test_interleaved_channels_are_not_read_past_their_end(channels, dtype, monkeypatch):
    image = between_guard_pages(7 * 50 * channels, np.dtype(dtype), True).reshape(7, 50, channels)
    image[:], planes = np.arange(image.size).reshape(image.shape) % 251, np.ones((4, 7, 50), dtype)
    expected = np.pad(image.transpose(2, 0, 1), ((0, 4 - channels), (0, 0), (0, 0)))
    check(to_planes, (2, 2), (image, planes), planes, expected, monkeypatch)


@ct.kernel
def momentum(weights, velocity, grad):
    at = (ct.bid(0),)
    old, speed = ct.load(weights, at, (1024,)), ct.load(velocity, at, (1024,))
    ct.store(weights, at, old - speed)
    ct.store(velocity, at, old + 2 * speed + ct.load(grad, at, (1024,)))


def test_fused_stores_read_the_old_values_of_one_another(monkeypatch):
    state, grad = whole_numbers(2, 70_001), whole_numbers(70_001)
    expected = state[0] - state[1], state[0] + 2 * state[1] + grad
    check(momentum, (69,), (*state, grad), state, expected, monkeypatch, ["fuse-stores"])


def test_a_repeat_whose_arrays_overlap_stores_in_turn():
    weights, velocity, grad = normal(3, 70_001).round()
    ct.launch(None, (69,), momentum, (weights, velocity, grad))
    expected = 3 * weights + grad
    ct.launch(None, (69,), momentum, (weights, weights, grad))
    np.testing.assert_array_equal(weights, expected)


@ct.kernel
def chain(x, out):
    tile = ct.load(x, (ct.bid(0),), (1024,))
    ct.store(out, (ct.bid(0),), (tile + tile) * 3 / tile)


def test_bf16_arithmetic_keeps_every_nan():
    x = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16)
    out = np.zeros_like(x)
    ct.launch(None, (64,), chain, (x, out))
    with np.errstate(all="ignore"):
        expected = (x + x) * x.dtype.type(3) / x
    np.testing.assert_array_equal(out.astype(np.float32), expected.astype(np.float32))
