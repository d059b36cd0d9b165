"""Common mistakes, each beside its corrected twin, under every mode and on both kinds of check."""

import os
import warnings

import cuda.tile as ct
import numpy as np
import pytest

import tilejit
import tilejit.cpu
from tests.support.generated.check import arguments_of, load_kernel
from tests.support.generated.generator import generate
from tilejit import settings
from tilejit.cutile.launcher import prepare
from tilejit.runtime.checking import MODES
from tilejit.system import markers

Flag = ct.Constant[bool]
ZERO = ct.PaddingMode.ZERO


def ramp(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape) + 1).astype(dtype).reshape(shape)


def empty(size, dtype=np.float32):
    array = np.empty(size, dtype)
    markers.mark(array.ctypes.data, array.nbytes, array.dtype.kind, array.itemsize)
    return array


@pytest.fixture(autouse=True)
def markers_count(monkeypatch):
    monkeypatch.setattr(settings, "imitates_gpu", True)


@ct.kernel
def offset_as_index(x, out, wrong: Flag):
    i = ct.bid(0) * 16 if wrong else ct.bid(0)
    ct.store(out, (ct.bid(0),), ct.load(x, (i,), (16,), padding_mode=ZERO))  # here


@ct.kernel
def accumulate(x, out, wrong: Flag):
    old = ct.load(out, (0,), (16,))  # here
    ct.store(
        out,
        (0,),
        ct.load(x, (0,), (16,)) + ct.where(ct.arange(16, dtype=ct.int32) < 16 * wrong, old, 0),
    )


@ct.kernel
def count_into(x, out, wrong: Flag):
    if not wrong:
        ct.atomic_xchg(out, 0, 0)
    ct.atomic_add(out, 0, 1)  # here


@ct.kernel
def resample(x, out, wrong: Flag):
    i = ct.arange(16, dtype=ct.int32 if wrong else ct.int64)
    scaled = i * (1 << 28)  # here
    ct.scatter(out, i, ct.gather(x, scaled // (1 << 28)))


@ct.kernel
def quantise(x, out, wrong: Flag):
    scaled = ct.load(x, (0,), (16,)) * 10
    ct.store(out, (0,), (scaled if wrong else ct.minimum(scaled, 127.0)).astype(ct.int8))  # here


@ct.kernel
def softmax(x, out, wrong: Flag):
    row = ct.load(x, (0,), (16,)) * 10
    weights = ct.exp(row if wrong else row - ct.max(row))  # here
    ct.store(out, (0,), weights / ct.sum(weights))


@ct.kernel
def narrow(x, out, wrong: Flag):
    large = ct.load(x, (0,), (16,)) * (1e4 if wrong else 1e3)
    ct.store(out, (0,), large.astype(ct.float16).astype(ct.float32))  # here


@ct.kernel
def product(x, out, wrong: Flag):
    a = ct.load(x, (0,), (16,)).reshape((4, 4)) * (1e19 if wrong else 1e9)
    ct.store(out, (0,), (a @ a).reshape((16,)))  # here


@ct.kernel
def ragged_product(x, out, wrong: Flag):
    total = ct.zeros((4, 4), ct.float32)
    for k in range(2):
        mode = ct.PaddingMode.UNDETERMINED if wrong else ZERO
        a = ct.load(x, (0, k), (4, 4), padding_mode=mode)  # here
        total = ct.mma(a, a.transpose(), total)
    ct.store(out, (0,), total.reshape((16,)))


@ct.kernel
def shared_tile(x, out, wrong: Flag):
    ct.store(out, (ct.bid(0) // (1 + wrong),), ct.load(x, (0,), (4,)))  # here


@ct.kernel
def neighbour(x, out, wrong: Flag):
    i = ct.bid(0) * 4 + ct.arange(4, dtype=ct.int32)
    ct.scatter(out, i, ct.gather(out, i + wrong) + 1)  # here


@ct.kernel
def repeated_index(x, out, wrong: Flag):
    i = ct.arange(16, dtype=ct.int32)
    ct.scatter(out, i // (1 + wrong), ct.gather(x, i))  # here


def zeros(dtype=np.float32):
    return np.zeros(16, dtype)


# The mode that finds it, words of the message, the grid, and the arrays.
MISTAKES = {
    offset_as_index: (
        "all",
        "wholly outside argument 'x'.*counts tiles",
        2,
        lambda: (ramp(32), ramp(32)),
    ),
    accumulate: (
        "all",
        "argument 'out' that nothing has written",
        1,
        lambda: (ramp(16), empty(16)),
    ),
    count_into: ("all", "nothing has written", 1, lambda: (ramp(1), empty(1, np.int32))),
    resample: (
        "all",
        "'muli' wraps.*address in argument 'x'.*64-bit",
        1,
        lambda: (ramp(16), zeros()),
    ),
    quantise: ("all", "outside the range of i8.*clamp", 1, lambda: (ramp(16), zeros(np.int8))),
    softmax: ("nan", "'exp' makes an infinity.*maximum", 1, lambda: (ramp(16), zeros())),
    narrow: ("nan", "infinity of f16", 1, lambda: (ramp(16), zeros())),
    product: ("nan", "'mmaf' makes an infinity", 1, lambda: (ramp(16), zeros())),
    ragged_product: ("all", "no padding value", 1, lambda: (ramp(4, 6), zeros())),
    shared_tile: ("all", "race", 4, lambda: (ramp(4), zeros())),
    neighbour: ("all", "race", 4, lambda: (ramp(4), zeros())),
    repeated_index: ("all", "lanes of one store", 1, lambda: (ramp(16), zeros())),
}
each_mistake = pytest.mark.parametrize("kernel", MISTAKES, ids=lambda each: each._pyfunc.__name__)


def launch(kernel, wrong):
    *_, grid, arrays = MISTAKES[kernel]
    ct.launch(None, (grid,), kernel, (*(given := arrays()), wrong))
    return given[1]


def is_marked(place):
    with open(place[0]) as file:
        return file.readlines()[place[1] - 1].endswith("# here\n")


@each_mistake
def test_it_is_blamed_on_its_line_and_its_twin_is_not(kernel, monkeypatch):
    mode, words, *_ = MISTAKES[kernel]
    monkeypatch.setenv("TILEJIT_CHECK", mode)
    with pytest.raises(tilejit.KernelError, match=f"(?s){words}") as caught:
        launch(kernel, True)
    assert is_marked(caught.value.location)
    for mode in MODES:
        monkeypatch.setenv("TILEJIT_CHECK", mode)
        with warnings.catch_warnings(action="error"):
            launch(kernel, False)


@each_mistake
def test_warn_says_it_once_and_gives_the_default_answer(kernel, monkeypatch):
    expected = launch(kernel, True)
    monkeypatch.setenv("TILEJIT_CHECK", "warn")
    with pytest.warns(tilejit.KernelWarning, match=f"(?s){MISTAKES[kernel][1]}") as caught:
        found = [launch(kernel, True) for _ in range(2)]
    assert len({(each.lineno, str(each.message)) for each in caught}) == len(caught) <= 2
    assert is_marked((caught[0].filename, caught[0].lineno))
    assert found[0].tobytes() == found[1].tobytes() == expected.tobytes()


@each_mistake
def test_the_compiled_checks_stop_at_it_and_change_nothing(kernel):
    mode, _, grid, arrays = MISTAKES[kernel]
    for wrong in (True, False):
        given = arrays()
        compiled, ready, _ = prepare((grid,), kernel, (*given, wrong))
        reads_markers = kernel in (accumulate, count_into)  # whose twins need the interpreter
        assert compiled.checker.is_clean(ready, MODES[mode]) == (not wrong and not reads_markers)
        assert given[1].tobytes() == arrays()[1].tobytes()


def test_the_compiled_checks_find_a_missing_token_between_arguments_that_overlap():
    @ct.kernel
    def double(x, out):
        ct.store(out, (ct.bid(0),), 2 * ct.load(x, (ct.bid(0),), (16,)))

    x = ramp(64)
    for arrays, is_sound in ((x, x), False), ((x[:32], x[32:]), True):
        compiled, ready, _ = prepare((2,), double, arrays)
        assert compiled.checker.is_clean(ready, MODES["all"]) == is_sound
        assert bool(compiled.checker.findings(ready, MODES["all"])) != is_sound


def test_a_hash_and_a_sum_that_wraps_back_are_no_findings(monkeypatch):
    @ct.kernel
    def look_up(x, out, big):
        i = ct.arange(16, dtype=ct.int32)
        ct.scatter(out, i + big - big, ct.gather(x, i * 1_640_531_527 % 16))

    monkeypatch.setenv("TILEJIT_CHECK", "all")
    ct.launch(None, (1,), look_up, (ramp(16), out := zeros(), 2**31 - 1))
    assert out.tolist() == [i * 1_640_531_527 % 16 + 1 for i in range(16)]


def test_a_tile_of_an_empty_array_is_no_finding(monkeypatch):
    monkeypatch.setenv("TILEJIT_CHECK", "all")
    ct.launch(None, (1,), offset_as_index, (ramp(0), out := ramp(16), False))
    assert not out.any()


def test_nan_ignores_what_is_given_written_masked_or_absorbed(monkeypatch):
    @ct.kernel
    def harmless(x, out):
        given = ct.load(x, (0,), (4,))
        ct.store(out, (0,), given + 1)
        ct.store(out, (1,), ct.full((4,), -np.inf, ct.float32) * 2)
        huge = ct.exp(ct.arange(4, dtype=ct.float32) * 100)
        ct.store(out, (2,), ct.where(huge < 2, huge, 0))
        ct.store(out, (3,), 1 / (1 + huge))

    monkeypatch.setenv("TILEJIT_CHECK", "nan")
    ct.launch(None, (1,), harmless, (np.float32([np.nan, np.inf, 1, 2]), out := zeros()))
    np.testing.assert_equal(out, [np.nan, np.inf, 2, 3, *[-np.inf] * 4, 1, 0, 0, 0, 0.5, 0, 0, 0])


@pytest.mark.parametrize(
    ("length", "blocks", "is_suspect"), [(70, 4, True), (70, 5, False), (70, 2, False)]
)
def test_warn_points_out_a_tail_that_the_grid_misses(length, blocks, is_suspect, monkeypatch):
    @ct.kernel
    def fill(out):
        ct.store(out, (ct.bid(0),), ct.ones((16,), ct.float32))

    monkeypatch.setenv("TILEJIT_CHECK", "warn")
    with warnings.catch_warnings(record=True, action="always") as caught:
        ct.launch(None, (blocks,), fill, (empty(length),))
    assert ["6 elements at the end" in str(each.message) for each in caught] == [True] * is_suspect


@pytest.mark.parametrize("engine", ["jit", "interp"])
def test_output_is_readable(engine, monkeypatch, capsys):
    @ct.kernel
    def show(x):
        tile = ct.load(x, (0, 0, 0), (2, 2, 16))
        ct.printf("%d\n%d\n", tile.extract((0, 0, 0), (1, 2, 2)), tile)
        ct.assert_(ct.zeros((64, 64), ct.int32) > ct.bid(0), "never")

    monkeypatch.setenv("TILEJIT_ENGINE", engine)
    with pytest.raises(tilejit.KernelError, match="and 4095 more: never"):
        ct.launch(None, (1,), show, (x := ramp(2, 2, 16, dtype=np.int32),))
    rows, lines = (
        [str(row) for row in x.reshape(4, 16).tolist()],
        capsys.readouterr().out.splitlines(),
    )
    assert lines[0] == "[[[1, 2], [17, 18]]]"
    assert lines[1:5] == [f"[[{rows[0]},", f"  {rows[1]}],", f" [{rows[2]},", f"  {rows[3]}]]"]
    assert len(lines[5:]) == 9 and lines[-1] == "block (0, 0, 0): and 4,088 more elements"


@pytest.mark.parametrize("seed", range(300 if os.environ.get("TILEJIT_TEST_LONG") else 10))
def test_the_compiled_checks_pass_no_generated_kernel_with_a_finding(seed, tmp_path, monkeypatch):
    program = generate(seed)
    kernel, (args, _) = load_kernel(program, tmp_path / "kernel.py"), arguments_of(program, False)
    compiled, ready, _ = prepare(program.grids[0], kernel, args)
    is_clean = compiled.checker.is_clean(ready, MODES["warn"])
    monkeypatch.setenv("TILEJIT_ENGINE", "interp")
    assert not (is_clean and compiled.checker.findings(ready, MODES["warn"]))
