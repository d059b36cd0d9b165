"""Loops that accumulate along rows keep every bit when they are interchanged or jammed."""

import cuda.tile as ct
import numpy as np
import pytest

import tilejit
from tests.support.arrays import between_guard_pages, normal, whole_numbers
from tests.support.kernels import row_totals, weighted_sums
from tests.support.launching import applied, check, launch_once
from tests.support.machines import HOST, resize_caches, retune
from tilejit.lowering.target import tuning
from tilejit.runtime.jit.llvm import find_machine

pytestmark = pytest.mark.skipif(not HOST.has("avx2"), reason="needs AVX2")
Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


def moments(x, weight, out, first, last, step, WIDTH: Int):
    scale = ct.load(weight, (0,), (WIDTH,), padding_mode=ZERO)
    sums = ct.full((4, WIDTH), 1.0, ct.float32)
    peaks = sums + scale
    for k in range(first, last, step):
        tile = ct.load(x, (ct.bid(0), k), (4, WIDTH), padding_mode=ZERO).astype(ct.float32)
        tile *= ct.load(weight, (k,), (WIDTH,), padding_mode=ZERO)
        sums, peaks = sums + tile + k, ct.maximum(peaks, sums * scale)
    ct.store(out, (ct.bid(0), 0), sums - peaks)


def check_moments(width, dtype, monkeypatch, taken=()):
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
        check(kernel, (3,), (x, weight, out, *steps, width), out, sums - peaks, monkeypatch, taken)


@pytest.mark.parametrize(
    ("width", "dtype"), [(16, np.float32), (64, np.int32), (128, np.float16), (64, np.int8)]
)
def test_a_loop_along_rows_keeps_its_sums_in_registers(width, dtype, monkeypatch):
    fits = find_machine().avx512 or (find_machine().has("avx2") and dtype().itemsize == 4)
    check_moments(width, dtype, monkeypatch, ["interchange"] * fits)


@pytest.fixture(params=[tuning.ZEN3, tuning.ZEN4], ids=["zen3", "zen4"])
def jamming(request, large, remarks, monkeypatch):
    """Every row counts as long, and as coming from memory."""
    retune(monkeypatch, request.param, jammed_row_bytes=1)
    resize_caches(monkeypatch, l3=0)
    yield
    assert "unroll-and-jam" in applied(remarks)


def two_moments(x, weight, out, first, last, step, WIDTH: Int):
    sums, last_sums = ct.full((4, WIDTH), 1.0, ct.float32), ct.zeros((4, WIDTH), ct.float32)
    for k in range(first, last, step):
        tile = ct.load(x, (ct.bid(0), k), (4, WIDTH), padding_mode=ZERO).astype(ct.float32)
        sums, last_sums = sums + tile * ct.load(weight, (k,), (WIDTH,), padding_mode=ZERO), sums
    ct.store(out, (ct.bid(0), 0), sums * 2 + last_sums)


@pytest.mark.parametrize(("width", "dtype"), [(64, np.float32), (128, np.int8), (64, np.float16)])
def test_four_long_rows_keep_their_sums_on_the_stack(width, dtype, jamming, monkeypatch):
    x, weight = whole_numbers(10, 400, dtype=dtype)[:, :333], whole_numbers(300)
    terms = np.pad(x, [(0, 2), (0, 4096 - 333)]) * np.pad(weight, (0, 4096 - 300))
    kernel, terms = ct.kernel(two_moments), terms.reshape(12, -1, width)
    for steps in [(0, 21, 1), (1, 6, 2), (3, 3, 1), (1, 3, 1), (4, 2, 1), (-2, 3, 1)]:
        sums, last_sums = np.ones((12, width)), 0
        for k in range(*steps):
            sums, last_sums = sums + terms[:, k], sums
        out = np.zeros((12, width), np.float32)
        check(kernel, (3,), (x, weight, out, *steps, width), out, sums * 2 + last_sums, monkeypatch)


@pytest.mark.parametrize("tile", [(2, 128), (2, 256), (8, 512)])
def test_rows_that_end_at_different_places(tile, monkeypatch):
    for columns, weights in [(1024, 1024), (1000, 700), (700, 1000), (63, 64), (65, 1)]:
        x, weight = whole_numbers(19, columns), whole_numbers(weights)
        terms = np.pad(x, [(0, 0), (0, 1024 - columns)]) * np.pad(weight, (0, 1024 - weights))
        expected, out = terms.reshape(19, -1, tile[1]).sum(1), np.zeros((19, tile[1]), np.float32)
        args, taken = (x, weight, out, *tile), ["split-rows"] * (tile[1] > 128)
        check(
            ct.kernel(weighted_sums), (-(-19 // tile[0]),), args, out, expected, monkeypatch, taken
        )


@pytest.mark.parametrize("tile", [(16, 256), (4, 64)])
def test_sums_on_the_stack_keep_every_bit(tile, jamming, monkeypatch):
    x, weight = np.split(np.random.default_rng(0).normal(size=(51, 1801)).astype(np.float32), [50])
    ours, expected = np.zeros((2, 50, tile[1]), np.float32)
    for engine, out in (("jit", ours), ("interp", expected)):
        monkeypatch.setenv("TILEJIT_ENGINE", engine)
        args = x, weight[0, :1500], out, *tile
        ct.launch(None, (ct.cdiv(50, tile[0]),), ct.kernel(weighted_sums), args)
    assert ours.tobytes() == expected.tobytes()


def test_a_loop_past_its_array_is_reported():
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


def test_two_tiles_with_any_steps(large, remarks):
    def two_sums(x, out, first, last, step):
        sums, peaks = ct.full((2, 512), 1.0, ct.float32), ct.load(out, (0, 0), (2, 512))
        for k in range(first, last, step):
            tile = ct.load(x, (0, k), (2, 512), padding_mode=ct.PaddingMode.ZERO)
            sums, peaks = sums + tile + k, ct.maximum(peaks, sums)
        ct.store(out, (0, 0), sums - peaks)

    x, kernel = np.random.default_rng(0).integers(-4, 5, (2, 1700)), ct.kernel(two_sums)
    for steps in [(0, 4, 1), (0, 6, 1), (1, 6, 2), (3, 3, 1), (1, 3, 1), (4, 2, 1), (-2, 3, 1)]:
        sums, peaks = np.ones((2, 512)), np.arange(1024).reshape(2, 512) % 5
        out = peaks.astype(np.float32)
        for k in range(*steps):  # a negative step is padding, as those at the end are
            tile = np.pad(x, [(0, 0), (0, 8 * 512 - 1700)]).reshape(2, 8, 512)[:, k]
            sums, peaks = sums + tile + k, np.maximum(peaks, sums)
        ct.launch(None, (1,), kernel, (x.astype(np.float32), out, *steps))
        np.testing.assert_array_equal(out, sums - peaks)
    assert "interchange" in applied(remarks)


@pytest.mark.parametrize("tile", [(1, 1024), (4, 512)])
def test_strips_end_with_their_rows(tile, large, remarks, monkeypatch):
    rows, width = tile
    for columns, weights in [(1024, 1024), (1100, 700), (700, 1100), (577, 576), (63, 64), (1, 1)]:
        x = between_guard_pages(7 * columns, np.dtype(np.float32), True).reshape(7, columns)
        x[...], weight = normal(7, columns), normal(weights)
        outs = np.zeros((2, 7, width), np.float32)
        for engine, out in zip(("jit", "interp"), outs, strict=True):
            monkeypatch.setenv("TILEJIT_ENGINE", engine)
            ct.launch(None, (ct.cdiv(7, rows),), ct.kernel(weighted_sums), (x, weight, out, *tile))
        assert outs[0].tobytes() == outs[1].tobytes()
        terms = np.pad(x, [(0, 0), (0, 2048 - columns)]) * np.pad(weight, (0, 2048 - weights))
        np.testing.assert_allclose(outs[0], terms.reshape(7, -1, width).sum(1), rtol=0, atol=1e-4)
    assert "interchange" in applied(remarks)


@pytest.mark.parametrize("rows", [1, 2, 16])
@pytest.mark.parametrize(
    ("dtype", "width", "is_sum"),
    [
        *((np.float32, width, True) for width in (32, 128, 256, 512)),
        *((np.float32, width, False) for width in (64, 512)),
        *((np.float64, width, True) for width in (64, 512)),
        (np.int32, 32, True),
    ],
)
def test_rows_that_are_reduced_in_registers_keep_every_bit(
    rows, dtype, width, is_sum, large, monkeypatch
):
    x, outs = normal(37, 1000, dtype=dtype), np.zeros((4, 37), dtype)
    ways = [("jit", ""), ("jit", "reduce-in-registers"), ("jit", "interchange"), ("interp", "")]
    for out, (engine, disabled) in zip(outs, ways, strict=True):
        monkeypatch.setenv("TILEJIT_ENGINE", engine)
        monkeypatch.setenv("TILEJIT_DISABLE", disabled)
        taken = launch_once(
            ct.kernel(row_totals), (ct.cdiv(37, rows),), (x, out, rows, width, is_sum)
        )
        assert ("reduce-in-registers" in taken) == ((engine, disabled) == ways[0])
    assert outs[0].tobytes() == outs[1].tobytes() == outs[2].tobytes()
    held = np.pad(x.astype(float), [(0, 0), (0, 24)]).reshape(37, -1, width).sum(1)
    for expected in (outs[3], held.sum(1) if is_sum else held.max(1)):
        np.testing.assert_allclose(outs[0], expected, rtol=0, atol=1e-3)


def test_very_long_rows_are_read_in_order(large):
    x, out = np.ones((2, 9000), np.float32), np.zeros(2, np.float32)
    assert "interchange" not in launch_once(ct.kernel(row_totals), (2,), (x, out, 1, 512, True))
    assert out.tolist() == [9000, 9000]
