"""Neighbouring blocks that run as one give, bit for bit, what they give apart."""

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

import tilejit
from examples.flash_attention import flash_attention_kernel
from tests.support.arrays import normal
from tests.support.kernels import biased_product
from tests.support.launching import applied, bound, facts_of, launch_once, run_rewritten
from tests.support.machines import as_if_large
from tilejit.lowering.passes.block_sizes import AS_WRITTEN
from tilejit.lowering.passes.pipeline import plan_launch
from tilejit.lowering.passes.resize_blocks import ResizeBlocks

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


def independent_axes(kernel, args):
    return sorted(ResizeBlocks(facts_of(kernel, (1,), args).kernel).independent)


def check(monkeypatch, kernel, grid, args, out, expected, choices, tolerance=0):
    changed = {n for n in range(3) if any(each[n] for each in choices)}
    assert changed <= set(independent_axes(kernel, args))
    before, results = out.copy(), []
    as_if_large(monkeypatch)
    for log2_factors in [AS_WRITTEN, *choices]:
        out[...] = before
        run_rewritten(*bound(kernel, grid, args), "resize-blocks", log2_factors)
        results.append(out.tobytes())
        np.testing.assert_allclose(out, expected, rtol=0, atol=tolerance)
    assert len(set(results)) == 1
    out[...] = before
    monkeypatch.setenv("TILEJIT_ENGINE", "interp")
    ct.launch(None, grid, kernel, args)
    resized = np.frombuffer(results[-1], out.dtype).reshape(out.shape)
    np.testing.assert_allclose(resized, out, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("dtype", "sums"),
    [(np.float32, np.float32), (ml_dtypes.bfloat16, np.float32), (np.int8, np.int32)],
)
@pytest.mark.parametrize("rows", [1, 75])
def test_products(dtype, sums, rows, monkeypatch):
    a, b = normal(rows, 70, dtype=dtype), normal(70, 530, dtype=dtype)
    bias, out = normal(530, dtype=sums), np.zeros((rows, 530), sums)
    expected = a.astype(float) @ b.astype(float) + bias
    grid, args = (-(-rows // 16), 34), (a, b, bias, out, 16, 16, 16)
    check(monkeypatch, biased_product, grid, args, out, expected, [(2, 3, 0), (0, 4, 0)], 1e-3)


@pytest.mark.parametrize("spare", [0, 30])
def test_an_output_wider_than_the_input_gets_its_padding(spare, monkeypatch):
    a, b, out = normal(3, 40), normal(40, 300)[:, :200], np.ones((3, 200 + spare), np.float32)
    expected = np.pad(a.astype(float) @ b, [(0, 0), (0, spare)])
    args = a, b, np.zeros(230, np.float32), out, 16, 16, 16
    check(monkeypatch, biased_product, (1, 15), args, out, expected, [(1, 4, 0)], 1e-3)


@ct.kernel
def column_statistics(x, out):
    total, peak = ct.zeros((64,), ct.float32), ct.full((1, 64), -100.0, ct.float32)
    for step in range(ct.cdiv(x.shape[0], 32)):
        tile = ct.load(x, (step, ct.bid(0)), (32, 64), padding_mode=ZERO)
        total += ct.sum(tile, axis=0)
        if step % 2 == 0:
            peak = ct.maximum(peak, ct.max(ct.cumsum(tile, axis=0), axis=0, keepdims=True))
    ct.store(out, (0, ct.bid(0)), peak + total + ct.arange(64, dtype=ct.float32))


@pytest.mark.parametrize(("columns", "kept"), [(1000, 1000), (1000, 1020), (600, 500), (64, 64)])
def test_reductions_down_columns(columns, kept, monkeypatch):
    x, out = normal(100, 1100)[:, :columns], np.zeros((1, kept), np.float32)
    tiles = np.pad(x.astype(float), [(0, 28), (0, 20)])[:, :kept].reshape(4, 32, kept)
    expected = tiles.sum((0, 1)) + tiles[::2].cumsum(1).max((0, 1)) + np.arange(kept) % 64
    grid, choices = (-(-kept // 64),), [(1, 0, 0), (3, 0, 0)]
    check(monkeypatch, column_statistics, grid, (x, out), out, expected[None], choices, 1e-4)


@ct.kernel
def weighted_rows(weight, x, out):
    partial = ct.zeros((32, 128), ct.float32)
    for k in range(ct.cdiv(x.shape[0], 128)):
        rows = ct.load(weight, (ct.bid(0), k), (32, 128), padding_mode=ZERO)
        partial += rows * ct.load(x, (k,), (128,), padding_mode=ZERO)
    ct.store(out, (ct.bid(0),), ct.sum(partial, axis=1) + ct.arange(32, dtype=ct.float32))


def test_many_rows_in_a_loop_are_split_into_fewer(monkeypatch):
    weight, x, out = normal(70, 1000), normal(1000), np.zeros(70, np.float32)
    args, expected = (weight, x, out), weight.astype(float) @ x + np.arange(70) % 32
    assert chosen((3, 1, 1), weighted_rows, args, 2) == (-3, 0, 0)
    check(monkeypatch, weighted_rows, (3,), args, out, expected, [(-3, 0, 0), (-1, 0, 0)], 1e-3)


@ct.kernel
def sums_of_pieces(x, out, WIDTH: ct.Constant[int]):
    total = ct.zeros((64,), ct.float32)
    for k in range(ct.cdiv(x.shape[1], WIDTH)):
        piece = ct.load(x, (ct.bid(0), k), (64, WIDTH), padding_mode=ct.PaddingMode.ZERO)
        total += ct.sum(piece, axis=1)
    ct.store(out, (ct.bid(0),), total)


@pytest.mark.parametrize(("width", "halvings"), [(16, 3), (32, 3), (64, 4)])
def test_short_pieces_are_read_eight_rows_at_a_time(width, halvings, monkeypatch):
    x, out = normal(500, 300), np.zeros(500, np.float32)
    args, cut = (x, out, width), (-halvings, 0, 0)
    assert chosen((8, 1, 1), sums_of_pieces, args, 2) == cut
    check(monkeypatch, sums_of_pieces, (8,), args, out, x.astype(float).sum(1), [cut], 1e-3)


@ct.kernel
def row_sums(x, out):
    ct.store(out, (ct.bid(0),), ct.sum(ct.load(x, (ct.bid(0), 0), (4, 256)), axis=1))


def test_rows_are_not_merged_for_the_sake_of_their_sums():
    assert chosen((256, 1, 1), row_sums, (normal(1024, 256), normal(1024)), 2) == AS_WRITTEN


@ct.kernel
def fold_rows(x, out):
    partial = ct.zeros((16, 128), ct.float32)
    for k in range(ct.cdiv(x.shape[1], 128)):
        partial += ct.load(x, (ct.bid(0), k), (16, 128))
    ct.store(out, (ct.bid(0), 0), partial)


def test_a_repeat_whose_arrays_overlap_is_not_split():
    x, apart = np.ones((2, 176, 1024), np.float32)
    assert chosen((10, 1, 1), fold_rows, (x[:160], apart[8:168, :128]), 2) == (-2, 0, 0)
    ct.launch(None, (10,), fold_rows, (x[:160], apart[8:168, :128]))
    ct.launch(None, (1,), fold_rows, (x[:160], x[8:168, :128]))
    assert (x[8:24, :128] == 8).all()


@ct.kernel
def turn(x, scale, out):
    i, j, k = ct.bid(0), ct.bid(1), ct.bid(2)
    tile = ct.load(x, (k, i, j), (1, 8, 4)) * ct.load(scale, (0, 0, 0), (1, 8, 1))
    ct.store(out, (j, k, i), ct.permute(tile, (2, 0, 1)))


@pytest.mark.parametrize("grid", [(5, 8, 3), (3, 5, 2), (7, 11, 5)])
def test_only_the_grids_own_blocks_store(grid, monkeypatch):
    x, scale, out = normal(3, 37, 30), normal(1, 8, 1), np.ones((30, 3, 37), np.float32)
    expected, part = out.copy(), np.s_[: 4 * grid[1], : grid[2], : 8 * grid[0]]
    expected[part] = (x * np.resize(scale, (1, 37, 1))).transpose(2, 0, 1)[part]
    check(
        monkeypatch, turn, grid, (x, scale, out), out, expected, [(1, 2, 0), (2, 0, 1), (-1, 1, 0)]
    )


@ct.kernel
def mixing(x, out, WAY: Int):
    block = ct.bid(0)
    tile = ct.load(x, (0, block), (16, 16))
    if WAY == 1:
        tile = tile - ct.max(tile, axis=1, keepdims=True)
    if WAY == 2:
        tile = tile.transpose()
    if WAY == 3:
        tile = tile + block
    if WAY == 4:
        tile = tile @ tile
    if WAY == 5:
        tile = tile + ct.load(out, (0, 0), (16, 16))
    if WAY == 6:
        tile = tile + ct.load(x, (0, block + 1), (16, 16))
    if WAY == 7:
        narrow = ct.load(x, (0, block), (16, 8))  # the order of its sums depends on the width
        ct.store(out, (1, block), ct.sum(narrow, axis=0, keepdims=True))
    if WAY == 8:
        tile = ct.load(x, (block, block), (16, 16))
    if WAY == 9:
        tile = tile + ct.load(x, (0, block), (16, 1))
    if WAY == 10:
        ct.store(x, (0, 0), tile)
    if WAY == 11:
        ct.assert_(tile > 0)
    ct.store(out, (0, block), tile)


@pytest.mark.parametrize("way", range(12))
def test_blocks_that_are_not_alike_stay_apart(way):
    x = normal(64, 64)
    assert independent_axes(mixing, (x, x.copy(), way)) == ([] if way else [0])


def chosen(grid, kernel, args, threads):
    facts = facts_of(kernel, grid, args, threads=threads)
    return ResizeBlocks(facts.kernel).factors(facts)


def test_every_thread_keeps_a_block():
    x = normal(256, 256)
    args = x, x, x[0], x.copy(), 16, 16, 16
    assert chosen((16, 16, 1), biased_product, args, 2) == (3, 3, 0)
    assert sum(chosen((16, 16, 1), biased_product, args, 64)) <= 2


def test_a_product_with_too_few_blocks_is_split(monkeypatch):
    a, b, bias, out = normal(100, 300), normal(300, 120), normal(120), normal(100, 120)
    args, expected = (a, b, bias, out, 128, 128, 32), a.astype(float) @ b + bias
    assert [sum(chosen((1, 1, 1), biased_product, args, threads)) for threads in (1, 2, 8)] == [
        0,
        -1,
        -3,
    ]
    check(monkeypatch, biased_product, (1, 1), args, out, expected, [(-1, 0, 0), (-3, -2, 0)], 1e-3)


@ct.kernel
def scale(x, factors, out, M: Int, N: Int):
    place = ct.bid(2), ct.bid(0), ct.bid(1)
    tile = ct.load(x, place, (1, M, N)) * ct.load(factors, (ct.bid(1),), (N,))
    ct.store(out, place, tile + ct.arange(M, dtype=ct.float32)[:, None])


@pytest.mark.parametrize("tile", [(1, 1024), (32, 32), (128, 128)])
@pytest.mark.parametrize("threads", [1, 3])
def test_rows_are_read_from_end_to_end(tile, threads, monkeypatch):
    x, factors, out = normal(2, 150, 2500), normal(2500), np.zeros((2, 150, 2500), np.float32)
    grid, args = (*map(ct.cdiv, x.shape[1:], tile), 2), (x, factors, out, *tile)
    rewrites = dict(
        plan_launch(facts_of(scale, grid, args, threads=threads)).specialization.rewrites
    )
    assert tile[0] * 2.0 ** rewrites.get("resize-blocks", AS_WRITTEN)[0] <= 4
    assert rewrites["reorder-grid"] == 1
    monkeypatch.setenv("TILEJIT_NUM_THREADS", str(threads))
    expected = x * factors + (np.arange(150) % tile[0])[:, None]
    for engine in ("jit", "interp"):
        monkeypatch.setenv("TILEJIT_ENGINE", engine)
        out[...] = 0
        launch_once(scale, grid, args)
        np.testing.assert_allclose(out, expected, rtol=0, atol=2e-5)


@ct.kernel
def update(x, out, TURNED: Int):
    place = ct.bid(0), ct.bid(1)
    old = ct.load(out, place, (64, 32), order=(1, 0) if TURNED else (0, 1))
    ct.store(out, place, ct.load(x, place, (64, 32)) + 2 * old)


def test_an_update_in_place_is_split(monkeypatch):
    x, out = normal(200, 2100), normal(200, 2100) + 1
    assert chosen((4, 66, 1), update, (x, out, 0), 2)[0] == -4
    assert min(chosen((4, 66, 1), update, (x, out, 1), 2)) == 0
    check(monkeypatch, update, (4, 66), (x, out, 0), out, x + 2 * out, [(-4, 5, 0)])


def test_a_block_whose_rows_share_memory_is_not_split():
    x, row = normal(64, 2048), np.zeros(2048, np.float32)
    out = np.lib.stride_tricks.as_strided(row, x.shape, (0, 4))
    assert min(chosen((1, 64, 1), update, (x, out, 0), 2)) == 0


@ct.kernel
def batches(a, b, out, COUNT: Int):
    row, column, batch = ct.bid(0), ct.bid(1), ct.bid(2)
    total = ct.load(out, (batch, row, column), (COUNT, 32, 32))
    for k in range(ct.cdiv(a.shape[2], 16)):
        left = ct.load(a, (batch, row, k), (COUNT, 32, 16), padding_mode=ZERO)
        right = ct.load(b, (batch, k, column), (COUNT, 16, 32), padding_mode=ZERO)
        total = ct.mma(left, right, total)
    ct.store(out, (batch, row, column), total)


@pytest.mark.parametrize("count", [1, 4])
def test_a_batch_of_products_becomes_k_loops(count, monkeypatch):
    a, b, out = normal(7, 70, 250), normal(7, 250, 90), normal(7, 70, 90)
    grid, args = (3, 3, ct.cdiv(7, count)), (a, b, out, count)
    assert chosen(grid, batches, args, 1)[2] == -(count // 2)
    choices = [(1, 1, -(count // 2)), (0, 0, -1 if count > 1 else 0)]
    check(monkeypatch, batches, grid, args, out, out + a.astype(float) @ b, choices, 1e-3)


@ct.kernel
def column_sums(x, out):
    ct.store(out, (ct.bid(0),), ct.sum(ct.load(x, (0, ct.bid(0)), (64, 16)), axis=0))


def test_sums_down_narrow_tiles_keep_their_order(monkeypatch):
    x, out = normal(64, 1000), np.zeros(1000, np.float32)
    choices = [(1, 0, 0), (5, 0, 0)]
    check(monkeypatch, column_sums, (63,), (x, out), out, x.sum(0, float), choices, 1e-4)


def test_attention_with_small_tiles_is_merged(monkeypatch):
    q, k, v = normal(3, 1, 2, 300, 64) / 3
    out, weights = np.zeros_like(q), np.exp2(q.astype(float) @ k.swapaxes(2, 3) / 8)
    args = q, k, v, out, 0.125, 0, False, 16, 32, 64
    assert chosen((19, 2, 1), flash_attention_kernel, args, 1) == (2, 0, 0)
    expected = weights / weights.sum(3, keepdims=True) @ v
    check(monkeypatch, flash_attention_kernel, (19, 2), args, out, expected, [(2, 0, 0)], 1e-5)


def test_a_fault_names_its_own_block(remarks):
    tensor = "tensor_view<?xf32, strides=[1]>"
    view = f"partition_view<tile=(16), {tensor}>"
    kernel = tilejit.compile(
        tilejit.parse(f"""entry @fill(%x: tile<ptr<f32>>, %n: tile<i32>) {{
        %block, %y, %z = get_tile_block_id : tile<i32>
        %t = make_tensor_view %x, shape = [%n], strides = [1] : tile<i32> -> {tensor}
        %v = make_partition_view %t : {view}
        %one = constant <f32: 1.0> : tile<16xf32>
        %s = store_view_tko weak %one, %v[%block] : tile<16xf32>, {view}, tile<i32> -> token
    }}""")
    )
    x = np.zeros(16 * 5003, np.float32)
    kernel.launch(5003, x, x.size)
    assert x.all()
    assert "resize-blocks" in applied(remarks)
    with pytest.raises(tilejit.KernelError, match=r"block \(5003, 0, 0\)"):
        kernel.launch(6000, x, 16 * 6000)
