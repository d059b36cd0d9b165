"""A loop that a launch runs once is replaced by its body, and no bit of a result changes."""

import cuda.tile as ct
import numpy as np
import pytest

import tilejit
from tests.support.arrays import normal

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@pytest.fixture
def undone(large, remarks):
    """Counts the loops that have been inlined."""
    return lambda: len({each for each in remarks if each[:2] == ("inline-single-trip", True)})


def results(function, x, width, monkeypatch):
    """Rewritten, as written, and interpreted."""
    outs = np.zeros((3, *x.shape), x.dtype)
    for out, engine in zip(outs, ("jit", "jit", "interp"), strict=True):
        monkeypatch.setenv("TILEJIT_ENGINE", engine)
        ct.launch(None, (len(x),), ct.kernel(function), (x, out, width))
        monkeypatch.setenv("TILEJIT_DISABLE", "inline-single-trip")
    return outs


def normalise(x, out, WIDTH: Int):
    row, length, lanes = ct.bid(0), x.shape[1], ct.arange(WIDTH, dtype=ct.int32)
    sums = squares = ct.zeros((1, WIDTH), x.dtype)
    for k in range(ct.num_tiles(x, 1, (1, WIDTH))):
        sums += ct.load(x, (row, k), (1, WIDTH), padding_mode=ZERO)
    mean = ct.sum(sums) / length
    for start in range(0, length, WIDTH):
        centred = ct.gather(x, (row, start + lanes)) - mean
        squares += ct.where(start + lanes < length, centred, 0) ** 2
    for k in range(ct.cdiv(length, WIDTH)):
        tile = ct.load(x, (row, k), (1, WIDTH)) - mean
        ct.store(out, (row, k), tile * ct.rsqrt(ct.sum(squares) / length))


@pytest.mark.parametrize(("length", "width"), [(700, 1024), (256, 256), (9, 16)])
def test_a_norm_whose_rows_fit_one_tile(length, width, undone, monkeypatch):
    x = normal(5, length)
    ours, as_written, interpreted = results(normalise, x, width, monkeypatch)
    assert undone() == 3
    assert ours.tobytes() == as_written.tobytes()
    centred = x - x.mean(1, keepdims=True, dtype=float)
    for expected in (interpreted, centred / centred.std(1, keepdims=True)):
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-5)


def costly_sums(x, out, WIDTH: Int):
    sums = ct.zeros((1, WIDTH), x.dtype)
    for k in range(ct.cdiv(x.shape[1], WIDTH)):
        sums += ct.tanh(ct.sin(ct.load(x, (ct.bid(0), k), (1, WIDTH), padding_mode=ZERO)) + 0.25)
    ct.store(out, (ct.bid(0), 0), ct.sum(sums, axis=1, keepdims=True))


@pytest.mark.parametrize(("length", "width"), [(256, 256), (200, 256), (330, 1024), (64, 64)])
def test_a_sum_takes_one_order_whatever_its_terms_cost(length, width, undone, monkeypatch):
    x = normal(40, length)
    ours, as_written, _ = results(costly_sums, x, width, monkeypatch)
    assert undone() == 1
    assert ours.tobytes() == as_written.tobytes()
    terms = np.tanh(np.sin(np.pad(x.astype(float), [(0, 0), (0, width - length)])) + 0.25)
    np.testing.assert_allclose(ours[:, 0], terms.sum(1), rtol=0, atol=1e-4)


def swaps(out, first, last, step):
    a, b = ct.arange(4, dtype=ct.int32), ct.full((4,), 10, ct.int32)
    for k in range(first, last, step):
        for j in range(k, k + 1):
            a, b = b + j, a
    for _ in range(ct.bid(0), 1):
        a += 100
    for _ in range(ct.num_blocks(0)):
        b += 1000
    ct.store(out, (ct.bid(0), 0), ct.cat((a, b), 0).reshape((1, 8)))


def test_a_repeat_with_other_bounds_runs_its_loop(undone):
    kernel, out = ct.kernel(swaps), np.zeros((2, 8), np.int32)
    top = 2**31 - 1
    bounds = [(3, 4, 1), (3, 5, 1), (3, 3, 1), (-5, 2, 7), (-5, 3, 7), (4, 3, 1), (-top, top, top)]
    for blocks, steps in enumerate(bounds * 2):
        ct.launch(None, (blocks := 1 + blocks % 2,), kernel, (out, *steps))
        a, b = np.arange(4), np.full(4, 10)
        for k in range(*steps):
            a, b = b + k, a
        expected = [[*a + 100 * (block == 0), *b + 1000 * blocks] for block in range(blocks)]
        np.testing.assert_array_equal(out[:blocks], np.array(expected).astype(np.int32))
    assert undone() == 1
    with pytest.raises(tilejit.KernelError, match="step"):
        ct.launch(None, (1,), kernel, (out, 3, 4, 0))


def test_a_fault_names_its_line_and_block(undone):
    def overruns(x, count):
        for k in range(count):
            ct.scatter(x, ct.bid(0) + k, 1.0, check_bounds=False)

    with pytest.raises(tilejit.KernelError, match=r"block \(4, 0, 0\)") as raised:
        ct.launch(None, (5,), ct.kernel(overruns), (np.zeros(4, np.float32), 1))
    assert raised.value.location.line == overruns.__code__.co_firstlineno + 2
    assert undone() == 1


def test_an_exponent_does_not_become_a_constant(undone, monkeypatch):
    def powers(x, out, WIDTH: Int):
        exponent = ct.full((1, WIDTH), 3, x.dtype)
        for k in range(ct.cdiv(x.shape[1], WIDTH)):
            ct.store(out, (ct.bid(0), k), ct.load(x, (ct.bid(0), k), (1, WIDTH)) ** exponent)
            exponent += 1

    x = normal(3, 64)
    ours, as_written, _ = results(powers, x, 64, monkeypatch)
    assert ours.tobytes() == as_written.tobytes()
    np.testing.assert_allclose(ours, x.astype(float) ** 3, rtol=2**-23)
    assert not undone()


def test_true_is_a_negative_bound(undone):
    text = """entry @once(%out: tile<ptr<i32>>) {
        %false = constant <i1: 0> : tile<i1>
        %true = constant <i1: 1> : tile<i1>
        %seven = constant <i32: 7> : tile<i32>
        for %k in (%false to %true, step %true) : tile<i1> {
          %done = store_ptr_tko weak %out, %seven : tile<ptr<i32>>, tile<i32> -> token
        }
    }"""
    out = np.zeros(1, np.int32)
    tilejit.compile(tilejit.parse(text), engine="jit").launch(1, out)
    assert out[0] == 0
