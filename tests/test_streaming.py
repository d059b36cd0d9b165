"""The paths that move long rows: edges used in place, looking ahead, and bypassing the caches."""

import numpy as np
import pytest

ct = pytest.importorskip("cuda.tile")
from test_fast_paths import check, whole_numbers  # noqa: E402
from test_wide_blocks import normal  # noqa: E402

import tilejit  # noqa: E402
from tilejit.cutile import frontend  # noqa: E402
from tilejit.cutile.frontend import bind_kernel  # noqa: E402
from tilejit.lowering.codegen.reduce.reduce import RowByRow  # noqa: E402
from tilejit.lowering.target import tuning  # noqa: E402
from tilejit.runtime.jit.llvm import find_machine  # noqa: E402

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
    check(ragged_rows, (len(lengths),), args, out, expected, monkeypatch, ["%padded_from"])


@ct.kernel
def turn_long_rows(x, out):
    ct.store(out, (0, 0), ct.load(x, (0, 0), (16, 256), padding_mode=ZERO).transpose())


def test_rows_with_an_edge_can_be_read_crosswise(monkeypatch):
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


def moments(x, weight, out, first, last, step, WIDTH: Int):
    scale = ct.load(weight, (0,), (WIDTH,), padding_mode=ZERO)
    sums = ct.full((4, WIDTH), 1.0, ct.float32)
    peaks = sums + scale
    for k in range(first, last, step):
        tile = ct.load(x, (ct.bid(0), k), (4, WIDTH), padding_mode=ZERO).astype(ct.float32)
        tile *= ct.load(weight, (k,), (WIDTH,), padding_mode=ZERO)
        sums, peaks = sums + tile + k, ct.maximum(peaks, sums * scale)
    ct.store(out, (ct.bid(0), 0), sums - peaks)


def check_moments(width, dtype, monkeypatch, marks=()):
    x, weight = whole_numbers(10, 400, dtype=dtype)[:, :333], whole_numbers(300)
    wide_x, wide_weight = np.pad(x, [(0, 2), (0, 4000)]), np.pad(weight, (0, 4000))
    kernel = ct.kernel(moments)
    for steps in [(0, 21, 1), (1, 6, 2), (3, 3, 1), (1, 3, 1), (4, 2, 1), (-2, 3, 1)]:
        sums = np.ones((12, width))
        peaks = sums + weight[:width]
        for k in range(*steps):
            part = slice(k * width, (k + 1) * width) if k >= 0 else slice(-width, None)
            term = wide_x[:, part] * wide_weight[part]
            sums, peaks = sums + term + k, np.maximum(peaks, sums * weight[:width])
        out = np.zeros((12, width), np.float32)
        check(kernel, (3,), (x, weight, out, *steps, width), out, sums - peaks, monkeypatch, marks)


@pytest.mark.parametrize(
    ("width", "dtype"), [(16, np.float32), (64, np.int32), (128, np.float16), (64, np.int8)]
)
def test_a_loop_along_rows_keeps_its_sums_in_registers(width, dtype, monkeypatch):
    is_walk = find_machine().avx512 or (find_machine().has("avx2") and dtype().itemsize == 4)
    check_moments(width, dtype, monkeypatch, ["%walk"] * is_walk)


@pytest.fixture(params=[tuning.ZEN3, tuning.ZEN4], ids=["zen3", "zen4"])
def wide_walks_taken(request, monkeypatch):
    """Every launch counts as large, on any CPU. The list gets the loops that take that path."""
    loops, take = [], wide_walks.take_whole_steps
    for name, value in {
        "lowering.target.Target.habits": request.param._replace(long_row=0),
        "lowering.abi.LARGE_LAUNCH": 0,
        "lowering.wide_walks._MOST_COST": 99,
        "lowering.wide_walks._MOST_VECTORS": 256,
        "lowering.control.take_whole_steps": lambda *args: loops.append(args[1]) or take(*args),
        "runtime.widths.FEWEST_BYTES": 0,
        "runtime.cache.fetch": lambda key: None,
    }.items():
        monkeypatch.setattr(f"tilejit.{name}", value)
    frontend._read.cache_clear()
    return loops


@pytest.mark.parametrize(("width", "dtype"), [(64, np.float32), (128, np.int8), (64, np.float16)])
def test_four_long_rows_keep_their_sums_on_the_stack(width, dtype, wide_walks_taken, monkeypatch):
    check_moments(width, dtype, monkeypatch)
    assert wide_walks_taken


def weighted_sums(x, weight, out, ROWS: Int, WIDTH: Int):
    sums = ct.zeros((ROWS, WIDTH), ct.float32)
    for k in range(ct.cdiv(x.shape[1], WIDTH)):
        tile = ct.load(x, (ct.bid(0), k), (ROWS, WIDTH), padding_mode=ZERO)
        sums += tile * ct.load(weight, (k,), (WIDTH,), padding_mode=ZERO)
    ct.store(out, (ct.bid(0), 0), sums)


@pytest.mark.parametrize("tile", [(2, 128), (2, 256), (8, 512)])
def test_rows_that_end_at_different_places(tile, monkeypatch):
    for columns, weights in [(1024, 1024), (1000, 700), (700, 1000), (63, 64), (65, 1)]:
        x, weight = whole_numbers(19, columns), whole_numbers(weights)
        terms = np.pad(x, [(0, 0), (0, 1024 - columns)]) * np.pad(weight, (0, 1024 - weights))
        expected, out = terms.reshape(19, -1, tile[1]).sum(1), np.zeros((19, tile[1]), np.float32)
        args, marks = (x, weight, out, *tile), ["%segment"] * (tile[1] > 128)
        check(
            ct.kernel(weighted_sums), (-(-19 // tile[0]),), args, out, expected, monkeypatch, marks
        )


@pytest.mark.parametrize("tile", [(16, 256), (4, 64)])
def test_sums_on_the_stack_keep_every_bit(tile, wide_walks_taken, monkeypatch):
    x, weight = np.split(np.random.default_rng(0).normal(size=(51, 1801)).astype(np.float32), [50])
    ours, expected = np.zeros((2, 50, tile[1]), np.float32)
    for engine, out in (("jit", ours), ("interp", expected)):
        monkeypatch.setenv("TILEJIT_ENGINE", engine)
        args = x, weight[0, :1500], out, *tile
        ct.launch(None, (ct.cdiv(50, tile[0]),), ct.kernel(weighted_sums), args)
    assert wide_walks_taken
    assert ours.tobytes() == expected.tobytes()


def row_totals(x, out, ROWS: Int, WIDTH: Int, IS_SUM: ct.Constant[bool]):
    held = ct.zeros((ROWS, WIDTH), x.dtype)
    for k in range(ct.cdiv(x.shape[1], WIDTH)):
        held += ct.load(x, (ct.bid(0), k), (ROWS, WIDTH), padding_mode=ZERO)
    ct.store(out, (ct.bid(0),), ct.sum(held, axis=1) if IS_SUM else ct.max(held, axis=1))


@pytest.mark.parametrize("rows", [1, 2, 16])
@pytest.mark.parametrize(
    ("dtype", "width", "is_sum"),
    [
        *((np.float32, width, True) for width in (32, 128, 256)),
        (np.float32, 64, False),
        (np.float64, 64, True),
        (np.int32, 32, True),
    ],
)
def test_rows_that_are_reduced_in_registers_keep_every_bit(rows, dtype, width, is_sum, monkeypatch):
    x, (fused, apart, slow) = normal(37, 1000, dtype=dtype), np.zeros((3, 37), dtype)
    taken, finish = [], RowByRow.finish
    monkeypatch.setattr(RowByRow, "finish", lambda it: taken.append(it) or finish(it))
    monkeypatch.setattr("tilejit.runtime.jit.cache.fetch", lambda key: None)
    for engine, out in (("jit", fused), ("jit", apart), ("interp", slow)):
        monkeypatch.setenv("TILEJIT_ENGINE", engine)
        frontend._read.cache_clear()  # so that it is compiled again
        compiled, *bound = bind_kernel(ct.kernel(row_totals), (x, out, rows, width, is_sum))
        compiled.run(compiled.make_launch((ct.cdiv(37, rows), 1, 1), *bound))
        monkeypatch.setattr(RowByRow, "suits", lambda *args: False)
    assert len(taken) == (find_machine().has("avx2") and width <= 16 * find_machine().lanes)
    assert fused.tobytes() == apart.tobytes()
    held = np.pad(x.astype(float), [(0, 0), (0, 24)]).reshape(37, -1, width).sum(1)
    for expected in (slow, held.sum(1) if is_sum else held.max(1)):
        np.testing.assert_allclose(fused, expected, rtol=0, atol=1e-3)


def test_a_walk_past_its_array_is_reported():
    tensor = "tensor_view<?xf32, strides=[1]>"
    view, tile = f"partition_view<tile=(16), {tensor}>", "tile<16xf32>"
    text = f"""entry @sum(%x: tile<ptr<f32>>, %n: tile<i32>, %steps: tile<i32>) {{
        %t = make_tensor_view %x, shape = [%n], strides = [1] : tile<i32> -> {tensor}
        %v = make_partition_view %t : {view}
        %zeros = constant <f32: 0.0> : {tile}
        %zero = constant <i32: 0> : tile<i32>
        %one = constant <i32: 1> : tile<i32>
        %all = for %k in (%zero to %steps, step %one) : tile<i32> iter_values(%sum = %zeros)
            -> ({tile}) {{
          %part, %loaded = load_view_tko weak %v[%k] : {view}, tile<i32> -> {tile}, token
          %next = addf %sum, %part : {tile}
          continue %next : {tile}
        }}
        %stored = store_view_tko weak %all, %v[%zero] : {tile}, {view}, tile<i32> -> token
    }}"""
    kernel, x = tilejit.compile(tilejit.parse(text)), np.ones(64, np.float32)
    kernel.launch(1, x, 1000, 4)
    assert x.tolist() == [4] * 16 + [1] * 48
    with pytest.raises(tilejit.KernelError, match="bounds") as caught:
        kernel.launch(1, x, 1000, 5)
    assert caught.value.location.line == 9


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
    check(three_passes, (7,), (x, out), out, expected, monkeypatch, ["%band_jump"])


@ct.kernel
def paged_sum(pages, table, out):
    total = ct.load(pages, (ct.load(table, (ct.bid(0), 0), ()), 0), (1, 128))
    for step in range(1, table.shape[1]):
        total += ct.load(pages, (ct.load(table, (ct.bid(0), step), ()), 0), (1, 128))
    ct.store(out, (ct.bid(0), 0), total)


def test_looking_ahead_in_a_table_changes_nothing(monkeypatch):
    pages, table = whole_numbers(9, 128), whole_numbers(6, 5, dtype=np.int32) + 4
    out, args = np.zeros((6, 128), np.float32), (pages, table)
    check(paged_sum, (6,), (*args, out), out, pages[table].sum(1), monkeypatch, ["llvm.prefetch"])


@ct.kernel
def add_one(x, out, ROWS: Int, COLUMNS: Int):
    place = ct.bid(0), ct.bid(1) + 0 * ct.bid(0)
    ct.store(out, place, ct.load(x, place, (ROWS, COLUMNS)) + 1)


@pytest.mark.skipif(not find_machine().has("avx2"), reason="needs AVX2")
@pytest.mark.parametrize("cpu", ["host", "znver3"])
@pytest.mark.parametrize("tile", [(1, 1024), (8, 64), (4, 256)])
def test_large_results_at_every_alignment(cpu, tile, monkeypatch):
    monkeypatch.setenv("TILEJIT_CPU", cpu)
    memory = np.empty(6_000_000, np.float32)
    aligned = -memory.ctypes.data % 64 // 4
    for start, columns in [(0, 1008), (4, 1000), (1, 1000), (0, 999)]:
        x = np.arange(5601 * columns, dtype=np.float32).reshape(-1, columns)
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
