"""The paths that move long rows: edges used in place, prefetches and non-temporal stores."""

import cuda.tile as ct
import numpy as np
import pytest

from tests.support.arrays import whole_numbers
from tests.support.launching import applied, check
from tests.support.machines import resize_caches, retune
from tilejit.cutile.frontend import bind_kernel
from tilejit.runtime.jit.llvm import find_machine

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def ragged_rows(x, lengths, out, ROWS: Int):
    part = x.slice(1, 0, ct.load(lengths, (ct.bid(0),), ()))
    tile = ct.load(part, (ct.bid(0), 0), (ROWS, 512), padding_mode=ZERO)
    ct.store(out, (ct.bid(0), 0), ct.cumsum(tile + 1, axis=1))


@pytest.mark.parametrize("rows", [1, 4])
def test_padding_is_renewed_when_a_rows_length_changes(rows, monkeypatch):
    lengths = np.int32([300, 300, 500, 300, 300, 10, 300, 512, 300, 0, 300, 257, 256, 256, 300])
    x = whole_numbers(len(lengths) * rows - rows // 2, 512)
    inside = np.arange(512) < lengths.repeat(rows)[: len(x), None]
    expected, out = (x * inside + 1).cumsum(1)[:, :450], np.zeros((len(x), 450), np.float32)
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "1")
    args = x, lengths, out, rows
    check(ragged_rows, (len(lengths),), args, out, expected, monkeypatch, ["reuse-padding"])


@ct.kernel
def turn_long_rows(x, out):
    ct.store(out, (0, 0), ct.load(x, (0, 0), (16, 256), padding_mode=ZERO).transpose())


def test_rows_with_an_edge_can_be_transposed(monkeypatch):
    x, out = whole_numbers(16, 300)[:, :200], np.ones((256, 16), np.float32)
    check(turn_long_rows, (1,), (x, out), out, np.pad(x.T, [(0, 56), (0, 0)]), monkeypatch)


@ct.kernel
def add_shuffled(x, out, SIDE: Int):
    row = ct.load(x, (0,), (1024,), padding_mode=ZERO)
    ct.store(out, (0,), row + row.reshape((SIDE, 1024 // SIDE)).transpose().reshape((1024,)))


@pytest.mark.parametrize("length", [100, 700])
@pytest.mark.parametrize("side", [2, 8, 16, 32])
def test_a_row_with_an_edge_can_be_read_in_two_orders_at_once(length, side, monkeypatch):
    x, out = whole_numbers(1024), np.zeros(1024, np.float32)
    row = x * (np.arange(1024) < length)
    expected = row + row.reshape(side, -1).T.ravel()
    check(add_shuffled, (1,), (x[:length], out, side), out, expected, monkeypatch)


@ct.kernel
def update(x, out, WAY: Int):
    tile = ct.load(x, (0, 0), (16, 256), padding_mode=ZERO)
    result = tile * 2 + ct.max(tile, axis=1, keepdims=True)
    if WAY == 1:
        result += ct.permute(tile.reshape((16, 16, 16)), (1, 0, 2)).reshape((16, 256))
    ct.store(out, (0, 0), result)
    if WAY == 2:
        ct.store(out, (0, 0), result + tile)


@pytest.mark.parametrize("way", range(3))
@pytest.mark.parametrize("columns", [256, 200])
def test_a_load_is_a_snapshot_however_the_store_overlaps_it(way, columns, monkeypatch):
    for shift, pitch in [(0, 256), (1, 256), (256, 256), (-40, 256), (0, 300), (5000, 256)]:
        memory = whole_numbers(10_000)
        expected = memory.copy()
        x, out, wanted = (
            array[100 + start :][: 16 * step].reshape(16, step)[:, :columns]
            for array, start, step in (
                (memory, 0, 256),
                (memory, shift, pitch),
                (expected, shift, pitch),
            )
        )
        tile = np.pad(x, [(0, 0), (0, 256 - columns)])
        extra = [0, tile.reshape(16, 16, 16).swapaxes(0, 1).reshape(16, 256), tile][way]
        wanted[...] = (tile * 2 + tile.max(1, keepdims=True) + extra)[:, :columns]
        check(update, (1,), (x, out, way), memory, expected, monkeypatch)


def test_rows_that_share_their_memory_are_updated_once(monkeypatch):
    row = whole_numbers(256)
    x = np.lib.stride_tricks.as_strided(row, (16, 256), (0, 4))
    check(update, (1,), (x, x, 0), row, row * 2 + row.max(), monkeypatch)


@ct.kernel
def three_passes(x, out):
    steps, sums, peaks = ct.cdiv(x.shape[1], 512), ct.zeros((1, 512), x.dtype), 0.0
    for k in range(steps):
        sums += ct.load(x, (ct.bid(0), k), (1, 512), padding_mode=ZERO)
    for k in range(steps):
        peaks = max(peaks, ct.max(ct.load(x, (ct.bid(0), k), (1, 512), padding_mode=ZERO)))
    for k in range(steps):
        ct.store(out, (ct.bid(0), k), ct.load(x, (ct.bid(0), k), (1, 512)) * peaks + ct.sum(sums))


def test_passes_over_a_row_share_the_fetching_of_the_next(monkeypatch):
    x, out = whole_numbers(7, 1300), np.zeros((7, 1300), np.float32)
    expected = x * x.max(1, keepdims=True) + x.sum(1, keepdims=True)
    check(three_passes, (7,), (x, out), out, expected, monkeypatch, ["prefetch"])


@ct.kernel
def paged_sum(pages, table, out):
    total = ct.load(pages, (ct.load(table, (ct.bid(0), 0), ()), 0), (1, 128))
    for step in range(1, table.shape[1]):
        total += ct.load(pages, (ct.load(table, (ct.bid(0), step), ()), 0), (1, 128))
    ct.store(out, (ct.bid(0), 0), total)


def test_looking_ahead_in_a_table_changes_nothing(monkeypatch):
    pages, table = whole_numbers(9, 128), whole_numbers(6, 5, dtype=np.int32) + 4
    out, args = np.zeros((6, 128), np.float32), (pages, table)
    check(
        paged_sum, (6,), (*args, out), out, pages[table].sum(1), monkeypatch, ["indirect-prefetch"]
    )


@ct.kernel
def add_one(x, out, ROWS: Int, COLUMNS: Int):
    place = ct.bid(0), ct.bid(1) + 0 * ct.bid(0)
    ct.store(out, place, ct.load(x, place, (ROWS, COLUMNS)) + 1)


@pytest.mark.skipif(not find_machine().has("avx2"), reason="needs AVX2")
@pytest.mark.parametrize("cpu", ["host", "znver3"])
@pytest.mark.parametrize("tile", [(1, 1024), (8, 64), (4, 256)])
def test_large_results_at_every_alignment(cpu, tile, remarks, monkeypatch):
    monkeypatch.setenv("TILEJIT_CPU", cpu)
    retune(monkeypatch, nontemporal_stores=True)
    resize_caches(monkeypatch, l3=256 << 10)
    memory = np.empty(120_000, np.float32)
    aligned = -memory.ctypes.data % 64 // 4
    for start, columns in [(0, 1008), (4, 1000), (1, 1000), (0, 999)]:
        x = np.arange(101 * columns, dtype=np.float32).reshape(-1, columns)
        memory[:] = -1
        out = memory[aligned + start :][: x.size].reshape(x.shape)
        grid = tuple(map(ct.cdiv, x.shape, tile))
        ct.launch(None, grid, add_one, (x, out, *tile))
        assert (out == x + 1).all()
        assert np.count_nonzero(memory != -1) == x.size
        if start == 4 and cpu == "host":
            with monkeypatch.context() as interpreted:
                interpreted.setenv("TILEJIT_ENGINE", "interp")
                expected = np.empty_like(x)
                ct.launch(None, grid, add_one, (x, expected, *tile))
            assert (out == expected).all()
    assert "nontemporal" in applied(remarks)


@pytest.mark.parametrize(
    ("cpu", "bypasses"), [("znver3", True), ("icelake-server", True), ("skylake-avx512", False)]
)
def test_only_some_cpus_bypass_their_caches(cpu, bypasses):
    x = whole_numbers(8, 8)
    kernel = bind_kernel(add_one, (x, x.copy(), 1, 1024))[0]
    assembly = kernel.variants.listing("asm", find_machine(cpu, "x86_64-linux-gnu"))
    assert ("movnt" in assembly) == bypasses


@pytest.mark.parametrize(("cpu", "size"), [("znver3", 32), ("skylake-avx512", 64)])
def test_the_stack_is_aligned_for_spilled_vectors(cpu, size):
    x = whole_numbers(8, 8)
    kernel = bind_kernel(add_one, (x, x.copy(), 1, 1024))[0]
    assembly = kernel.variants.listing("asm", find_machine(cpu, "x86_64-linux-gnu"))
    assert f"$-{size}, %rsp" in assembly or f"rsp, -{size}" in assembly
