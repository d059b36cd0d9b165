"""Atomic additions that go several at a time lose nothing, and round as single ones do."""

from concurrent.futures import ThreadPoolExecutor

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

import tilejit
from tests.support.arrays import normal, whole_numbers
from tests.support.launching import check, launch_once


@ct.kernel
def add_tiles(x, out):
    rows, columns = ct.arange(8, dtype=ct.int32)[:, None], ct.arange(32, dtype=ct.int32)[None, :]
    tile = ct.load(x, (ct.bid(0), 0, 0), (1, 8, 32)).reshape((8, 32))
    ct.atomic_add(out, (rows, ct.bid(1) * 32 + columns), tile)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("part", [np.s_[:, :64], np.s_[:, 1:65], np.s_[:7, :50], np.s_[:, ::2]])
def test_tiles_round_after_each_addition(dtype, part, monkeypatch):
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "1")
    x, out = normal(9, 8, 32, dtype=dtype), normal(8, 128, dtype=dtype)[part]
    expected = out.copy()
    for tile in x:
        expected += np.tile(tile, 2)[: out.shape[0], : out.shape[1]]
    check(add_tiles, (9, 2), (x, out), out, expected, monkeypatch)


@pytest.mark.parametrize("strategy", ["defer-atomics", "vector-atomics"])
def test_threads_lose_no_tile(strategy, monkeypatch):
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "4")
    monkeypatch.setenv("TILEJIT_DISABLE", "defer-atomics" * (strategy != "defer-atomics"))
    x, out = whole_numbers(20000, 8, 32), np.zeros((8, 32), np.float32)
    assert strategy in launch_once(add_tiles, (len(x),), (x, out))
    np.testing.assert_array_equal(out, x.sum(0))


@ct.kernel
def add_at(x, places, out):
    ct.atomic_add(out, ct.load(places, (ct.bid(0),), (256,)), ct.load(x, (ct.bid(0),), (256,)))


@ct.kernel
def count_and_add_at(x, places, out):
    """Its additions are real atomics, because it uses their results."""
    at = ct.load(places, (ct.bid(0),), (256,))
    ct.assert_(ct.atomic_add(out, at, ct.load(x, (ct.bid(0),), (256,))) < 1e9)


def test_scattered_additions_round_in_order(monkeypatch):
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "1")
    x, out = normal(4096), np.zeros(100, np.float32)
    places = np.random.default_rng(0).integers(-3, 103, len(x))
    expected, inside = out.copy(), (places >= 0) & (places < 100)
    np.add.at(expected, places[inside], x[inside])
    check(add_at, (16,), (x, places, out), out, expected, monkeypatch, ["defer-atomics"])


def test_launches_from_several_threads_lose_no_addition():
    x, out = np.ones(1 << 16, np.float32), np.zeros(64, np.float32)
    args = x, np.arange(len(x), dtype=np.int32) % 64, out
    with ThreadPoolExecutor(3) as threads:
        kernels = [add_at, add_at, count_and_add_at] * 40
        list(threads.map(lambda kernel: ct.launch(None, (256,), kernel, args), kernels))
    np.testing.assert_array_equal(out, len(kernels) * len(x) // 64)


@ct.kernel
def add_numbers(x, out, run: int):
    ct.atomic_add(out, ct.bid(0) // run, ct.gather(x, ct.bid(0)))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64])
@pytest.mark.parametrize("run", [1, 70, 1000])
def test_numbers_are_added_in_turn(dtype, run, monkeypatch):
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "1")
    x, out = normal(500, dtype=dtype), normal(5, dtype=dtype)
    expected = out.copy()
    for position, number in enumerate(x[: 5 * run]):
        expected[position // run] += number
    check(add_numbers, (500,), (x, out, run), out, expected, monkeypatch, ["batch-atomics"])


def test_threads_lose_no_number(monkeypatch):
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "4")
    x, out = whole_numbers(1_000_000), np.zeros(2, np.float32)
    ct.launch(None, (len(x),), add_numbers, (x, out, len(x) // 2))
    np.testing.assert_array_equal(out, x.reshape(2, -1).sum(1))


def test_a_total_that_is_also_an_input_is_seen_at_once(monkeypatch):
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "1")
    x = np.ones(10, np.float32)
    check(add_numbers, (10,), (x, x[9:], 10), x, [1] * 9 + [20], monkeypatch)


@ct.kernel
def signal_and_wait(signal, answer):
    ct.atomic_add(signal, 0, 1)
    while ct.atomic_add(answer, 0, 0) == 0:
        pass


def test_a_kernel_that_waits_holds_nothing_back():
    signal, answer = np.zeros(1, np.int32), np.ones(1, np.int32)
    assert "batch-atomics" not in launch_once(signal_and_wait, (1,), (signal, answer))


@ct.kernel
def histogram(x, counts):
    ct.atomic_add(counts, ct.load(x, (ct.bid(0),), (256,)), 3)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("bins", [1, 100, 100_000])
def test_histograms_are_counted_privately(dtype, bins, monkeypatch):
    x = np.random.default_rng(0).integers(-2, bins + 2, 256 * 40, np.int32)
    counts = np.ones(bins, dtype)
    expected = 1 + 3 * np.bincount(x[(x >= 0) & (x < bins)], minlength=bins)
    check(histogram, (40,), (x, counts), counts, expected, monkeypatch, ["privatize-atomics"])


@pytest.mark.parametrize("bins", [1 << 18, (1 << 18) + 1])
def test_the_most_bins_that_are_private_and_one_more(bins, monkeypatch):
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "1")  # so that a chunk has more updates than bins
    x = np.random.default_rng(0).integers(-2, bins + 2, 256 * 4000, np.int32)
    counts = np.ones(bins, np.int32)
    expected = 1 + 3 * np.bincount(x[(x >= 0) & (x < bins)], minlength=bins)
    check(histogram, (4000,), (x, counts), counts, expected, monkeypatch)


@ct.kernel
def unchecked_histogram(x, counts):
    bins = ct.load(x, (ct.bid(0),), (256,))
    ct.atomic_add(counts, bins, 1, check_bounds=False)


def test_a_private_histogram_reports_a_stray_lane():
    x, counts = np.zeros(256 * 40, np.int32), np.zeros(10, np.int32)
    x[256 * 7 + 100] = 10
    with pytest.raises(tilejit.KernelError, match=r"block \(7, 0, 0\) updates element 10 "):
        ct.launch(None, (40,), unchecked_histogram, (x, counts))


def test_a_histogram_that_the_kernel_reads_through_another_argument_is_not_deferred(monkeypatch):
    x = np.zeros(512, np.int32)
    x[:256] = 256  # the first block changes what the second one loads
    expected = x.copy()
    expected[256] += 3 * 256
    expected[0] += 3 * 255
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "1")
    check(histogram, (2,), (x, x), x, expected, monkeypatch)
