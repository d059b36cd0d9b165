"""`ct.launch` on the CPU: what it accepts, what it refuses, and what it remembers."""

import collections
import concurrent.futures
import dataclasses
import enum
import gc
import math
import weakref
from typing import Annotated

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

import tilejit
import tilejit.cpu
from tests.support.cutile import add_up, axpb, copy, copy_2d, fresh, put, put_constant, since
from tests.support.launching import launch_once
from tilejit import limits
from tilejit.cutile import frontend, launcher, real_gpu, versions

DTYPES = [
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"),
    "float8_e8m0fnu",
]
VIEWS = {
    "offset": lambda a: a[1:8, 3:9],
    "stepped": lambda a: a[::2, ::3],
    "transposed": lambda a: a[:5, :7].T,
    "reversed rows": lambda a: a[7::-1, :8],
    "reversed both": lambda a: a[::-2, ::-3],
    "one row": lambda a: a[2:3, :8],
    "empty": lambda a: a[:0, :8],
}


def aligned(size, dtype=np.float32):
    storage = np.zeros(size * np.dtype(dtype).itemsize + 16, np.uint8)
    return storage[-storage.ctypes.data % 16 :][: storage.size - 16].view(dtype)


@pytest.fixture
def compiles(monkeypatch):
    seen, compile = [], ct.kernel._compile

    def spy(kernel, signature, *rest):
        seen.append(signature)
        return compile(kernel, signature, *rest)

    monkeypatch.setattr(ct.kernel, "_compile", spy)
    return seen


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_every_dtype_is_copied_in_place(library, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    source = (2.0 ** (np.arange(20) % 5)).astype(dtype)
    target = np.zeros(20, dtype)
    args = source, target
    if library == "torch":
        torch = pytest.importorskip("torch")
        args = tuple(torch.from_numpy(a.view(np.uint8)).view(getattr(torch, name)) for a in args)
    ct.launch(None, (2,), copy, args)
    assert target.tobytes() == source.tobytes()


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_are_read_and_written_where_they_lie(view):
    source = np.arange(16 * 24, dtype=np.float32).reshape(16, 24)
    target, expected = np.full_like(source, -1), np.full_like(source, -1)
    view(expected)[...] = view(source)
    ct.launch(None, (1,), copy_2d, (view(source), view(target)))
    np.testing.assert_array_equal(target, expected)


def test_reversed_views_in_gathers_slices_and_lists(monkeypatch):
    @ct.kernel
    def pick(x, out):
        i = ct.arange(8, dtype=ct.int32)
        ct.scatter(out, i, ct.gather(x, i * 2) + ct.load(x.slice(0, 3, 11), (0,), (8,)))

    for check in ("bounds", "all"):
        monkeypatch.setenv("TILEJIT_CHECK", check)
        x, out = np.arange(16, dtype=np.int32)[::-1], np.zeros(8, np.int32)[::-1]
        ct.launch(None, (1,), pick, (x, out))
        np.testing.assert_array_equal(out, x[::2] + x[3:11])
        ct.launch(None, (1,), add_up, ([x, x[::-2]], out))
        np.testing.assert_array_equal(out, x[:8] + x[::-2])


def test_a_gather_from_a_0d_array_has_padding_but_no_mask():
    @ct.kernel
    def increment(x):
        ct.scatter(x, (), ct.gather(x, ()) + 1)

    x = np.array(41, np.int32)
    ct.launch(None, (1,), increment, (x,))
    assert x == 42


def test_a_broadcast_array_is_read_but_never_written():
    row, out = np.broadcast_to(np.arange(8.0), (8, 8)), np.zeros((8, 8))
    ct.launch(None, (1,), copy_2d, (row, out))
    np.testing.assert_array_equal(out, row)
    with pytest.raises(ValueError, match="argument 'out' is read-only"):
        ct.launch(None, (1,), copy_2d, (out, row))


class Producer:
    def __init__(self, array, old=False):
        self.array, self.old = array, old

    def __dlpack__(self, **options):
        if self.old and options:
            raise TypeError("unknown option")
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("old", [False, True])
def test_any_dlpack_producer_is_shared_and_then_released(old):
    source, target = np.arange(48, dtype=np.int16).reshape(6, 8), np.zeros((8, 6), np.int16)
    ct.launch(None, (1,), copy_2d, (Producer(source, old), Producer(target.T, old)))
    np.testing.assert_array_equal(target.T, source)
    alive = weakref.ref(target)
    del target
    assert alive() is None


def test_a_read_only_producer_is_not_written():
    frozen = np.frombuffer(bytes(64), np.float32)
    with pytest.raises(ValueError, match="read-only"):
        ct.launch(None, (1,), copy, (np.ones(16, np.float32), Producer(frozen)))


@pytest.mark.parametrize(
    "value", [True, False, -1, 2**31 - 1, -(2**31), 0.1, -0.0, 1e300, math.nan, np.float64(2.5)]
)
def test_scalars_arrive_as_32_bits(value):
    with np.errstate(over="ignore"):
        expected = np.float64(np.float32(value) if isinstance(value, float) else value)
    for _ in range(2):  # the general path, then the quick one
        out = np.full(1, 7.0)
        ct.launch(None, (1,), put, (out, value))
        assert repr(out[0]) == repr(expected)


def test_constants_that_compare_equal_are_told_apart(compiles):
    kernel, out = fresh(put_constant), np.zeros(1)
    for value in [0.0, -0.0, 0, False, math.nan] * 2:
        ct.launch(None, (1,), kernel, (out, value))
        assert repr(out[0]) == repr(np.float64(value))
    assert len(compiles) == 5


def test_64_bit_scalars_and_indices():
    @ct.kernel
    def describe(x: ct.IndexedWithInt64, out, n: ct.ScalarInt64):
        ct.scatter(out, 0, x.shape[0] + n)

    huge, out = np.broadcast_to(np.float32(0), (1 << 33,)), np.zeros(1, np.int64)
    for n in (-(1 << 40), 5):
        ct.launch(None, (1,), describe, (huge, out, n))
        assert out[0] == (1 << 33) + n
    with pytest.raises(OverflowError, match="IndexedWithInt64"):
        ct.launch(None, (1,), copy, (huge, np.zeros(16, np.float32)))


def test_a_list_of_arrays_with_different_shapes_and_strides():
    base, out = np.arange(40, dtype=np.float32), np.zeros(8, np.float32)
    ct.launch(None, (1,), add_up, ([base[:8], base[1::4], base[:3]], out))
    np.testing.assert_array_equal(out, base[:8] + base[1::4][:8] + np.pad(base[:3], (0, 5)))


@since(1, 5)
def test_nested_tuples_with_constant_items():
    @ct.kernel
    def kernel(arrays, numbers: tuple[ct.Constant[int], tuple]):
        x = ct.load(arrays[0], (0,), (numbers[0],))
        ct.store(arrays[1][0], (0,), x * numbers[1][0] + numbers[1][1])

    x, out = np.arange(8, dtype=np.int32), np.zeros(8, np.int32)
    ct.launch(None, (1,), kernel, ((x, (out,)), (4, (3, -2))))
    assert out.tolist() == [-2, 1, 4, 7, 0, 0, 0, 0]
    with pytest.raises(TypeError, match="'numbers' has 1 item, but its annotation has 2"):
        ct.launch(None, (1,), kernel, ((x, (out,)), (4,)))


@since(1, 9)
def test_dataclasses_and_named_constants():
    Mode = enum.Enum("Mode", "UP DOWN")

    @dataclasses.dataclass(frozen=True)
    class Job:
        out: np.ndarray
        value: float

    @ct.kernel
    def kernel(job, mode: ct.Constant, dtype: ct.Constant, word: ct.Constant, no: ct.Constant):
        if mode == Mode.UP and word == "yes" and no is None:
            ct.scatter(job.out, 0, ct.astype(ct.astype(job.value, dtype), ct.float32))

    out = np.zeros(1, np.float32)
    ct.launch(None, (1,), kernel, (Job(out, 2.75), Mode.DOWN, ct.int32, "yes", None))
    assert out[0] == 0
    ct.launch(None, (1,), kernel, (Job(out, 2.75), Mode.UP, np.int32, "yes", None))
    assert out[0] == 2


@since(1, 6)
def test_static_axes_are_constants(compiles):
    Static = Annotated[ct.Array, ct.ArrayAnnotation(static_shape_dims=(-1,))]

    @ct.kernel
    def total(x: Static, out):
        ct.scatter(out, 0, ct.sum(ct.load(x, (0,), (x.shape[0],))))

    out = np.zeros(1, np.float32)
    for size in (4, 8, 4):
        ct.launch(None, (1,), total, (np.ones(size, np.float32), out))
        assert out[0] == size
    assert len(compiles) == 2


def test_the_front_end_runs_once_for_each_signature(compiles):
    kernel, x, out = fresh(copy), aligned(100), aligned(100)
    steps = [(x[:32], 1), (x[:64], 1), (x[4:20], 1), (x[:33], 2), (x[:7], 2), (x[1:33], 3)]
    for source, count in [*steps, (x[:64:2], 4), (x[:48], 4)]:
        ct.launch(None, (1,), kernel, (source, out))
        assert len(compiles) == count


def test_from_kernel_args_needs_no_driver():
    convention = ct.compilation.CallingConvention.cutile_python_v1()
    x = aligned(32 * 24, np.float16).reshape(32, 24)
    signature = ct.compilation.KernelSignature.from_kernel_args(
        axpb, (x, np.broadcast_to(x[0, 1:], (2, 23)), 1.0, 2, 8), convention
    )
    dense, broadcast, a, b, tile = signature.parameters
    assert (dense.dtype, dense.stride_constant) == (ct.float16, (None, 1))
    assert (dense.shape_divisible_by, dense.stride_divisible_by) == ((16, 1), (8, 1))
    assert (dense.base_addr_divisible_by, dense.may_alias_internally) == (16, False)
    assert (broadcast.base_addr_divisible_by, broadcast.may_alias_internally) == (1, True)
    assert (a.dtype, b.dtype, tile.value) == (ct.float32, ct.int32, 8)


X = np.zeros(16, np.float32)
Pair = collections.namedtuple("Pair", "a b")
REFUSED = [
    (copy, [1], (X, X), TypeError, "grid must be a tuple"),
    (copy, (np.int64(1),), (X, X), TypeError, "Python ints"),
    (copy, (-1,), (X, X), OverflowError, "negative"),
    (copy, (1 << 64,), (X, X), OverflowError, "huge"),
    (copy, (1 << 24,), (X, X), ValueError, "past the limit"),
    (copy, (1, 1, 1, 1), (X, X), ValueError, "4 axes"),
    (copy, (1,), [X, X], TypeError, "must be a tuple"),
    (copy, (1,), (X,), TypeError, "takes 2 arguments, not 1"),
    (print, (1,), (), TypeError, "@ct.kernel"),
    (copy, (1,), (X, "text"), TypeError, "argument 'out' is str"),
    (copy, (1,), (X, Pair(1, 2)), TypeError, "plain tuple"),
    (copy, (1,), (X.astype(">f4"), X), ValueError, "byte-swapped"),
    (copy, (1,), (np.zeros(65, np.uint8)[1:].view(np.float32), X), ValueError, "not aligned"),
    (copy, (1,), (X.astype(ml_dtypes.float4_e2m1fn), X), TypeError, "pack them"),
    (copy, (1,), (X.astype(np.complex64), X), TypeError, "complex64"),
    (copy, (1,), (X.astype(object), X), TypeError, "object"),
    (put, (1,), (X, 1 << 31), OverflowError, "ScalarInt64"),
    (put, (1,), (X, np.float32(1)), TypeError, r"x\.item\(\)"),
    (put_constant, (1,), (X, X), TypeError, "expected a constant"),
    (put_constant, (1,), (X, 1 << 64), OverflowError, "64 bits"),
    (add_up, (1,), ([], X), TypeError, "empty list"),
    (add_up, (1,), ([X, 1], X), TypeError, r"'xs'\[1\] is int"),
    (add_up, (1,), ([X, X.astype(int)], X), TypeError, r"'xs'\[1\] is 1-d int64"),
]


@pytest.mark.parametrize(("kernel", "grid", "args", "kind", "words"), REFUSED)
def test_bad_launches_are_refused_even_when_warm(kernel, grid, args, kind, words):
    ct.launch(None, (1,), copy, (X, X))
    ct.launch(None, (1,), put, (X, 0))
    with pytest.raises(kind, match=words) as caught:
        ct.launch(None, grid, kernel, args)
    assert isinstance(caught.value, tilejit.LaunchError)


def test_a_warm_launch_notices_every_change_to_an_array():
    kernel, x, out = fresh(copy), np.arange(32, dtype=np.float32), np.zeros(32, np.float32)
    ct.launch(None, (2,), kernel, (x, out))
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        ct.launch(None, (2,), kernel, (x, out))
    out = np.zeros(32, np.float32)
    ct.launch(None, (2,), kernel, (x[:20], out[:20]))
    assert out[19] == 19 and not out[20:].any()


def test_a_warm_launch_tells_dtypes_of_one_width_apart():
    @ct.kernel
    def widen(x, out):
        ct.store(out, (0,), ct.astype(ct.load(x, (0,), (16,)), ct.float32))

    bits, out = np.arange(60, 76, dtype=np.uint8), np.zeros(16, np.float32)
    for name in ("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "uint8") * 2:
        x = bits.view(getattr(ml_dtypes, name, name))
        ct.launch(None, (1,), widen, (x, out))
        np.testing.assert_array_equal(out, x.astype(np.float32))


def test_a_kernel_with_no_parameters(capsys):
    @ct.kernel
    def hello():
        ct.printf("%d", ct.bid(1))

    for grid in ((), (1, 2)):
        ct.launch(None, grid, hello, ())
    assert capsys.readouterr().out == "001"


def test_a_warm_launch_notices_a_tensor_without_its_memory():
    torch = pytest.importorskip("torch")
    x, out = torch.ones(32)[16:], torch.zeros(16)
    ct.launch(None, (1,), copy, (x, out))
    x.untyped_storage().resize_(64)
    for bad in (x, torch.ones(16, device="meta"), out.to_sparse(), torch._neg_view(out)):
        with pytest.raises(tilejit.LaunchError, match="argument 'x'"):
            ct.launch(None, (1,), copy, (bad, out))


def test_the_quick_path_agrees_with_the_general_one(monkeypatch):
    monkeypatch.setenv("TILEJIT_ENGINE", "jit")
    general = []
    monkeypatch.setattr(
        launcher, "prepare", lambda *args, real=launcher.prepare: general.append(1) or real(*args)
    )
    kernel, random = fresh(axpb), np.random.default_rng(0)
    for _ in range(200):
        size, start, step = random.choice([9, 32]), random.choice([0, 1, 4]), random.choice([1, 2])
        x = aligned(80)[start::step][:size]
        x[:] = random.integers(-99, 99, size)
        a, b, blocks = float(random.integers(-9, 9)), *map(int, random.integers(0, 3, 2))
        quick, slow = aligned(size), aligned(size)
        ct.launch(None, (blocks,), kernel, (x, quick, a, -b, 16))
        launch_once(kernel, (blocks,), (x, slow, a, -b, 16))
        np.testing.assert_array_equal(quick, slow)
        np.testing.assert_array_equal(quick, (x * a - b) * (np.arange(size) < blocks * 16))
    assert len(general) <= 16


def test_caches_are_bounded_and_keep_nothing_alive(monkeypatch):
    monkeypatch.setattr(limits, "REPEATS_KEPT", 4)
    monkeypatch.setattr(limits, "SIGNATURES_KEPT", 2)
    kernel = fresh(copy)
    for size in range(1, 20):
        x, out = np.ones(size, np.float32), np.zeros(size, np.float32)
        ct.launch(None, (2,), kernel, (x, out))
        assert out.all()
    assert all(len(known) <= 4 for _, known in kernel._tilejit.repeats.profiles)
    assert len(kernel._tilejit.by_signature) <= 2
    arrays, state = [weakref.ref(x), weakref.ref(out)], weakref.ref(kernel._tilejit)
    del x, out
    assert [ref() for ref in arrays] == [None, None]
    del kernel
    gc.collect()
    assert state() is None


def test_threads_share_one_compilation(compiles):
    kernel, x = fresh(axpb), aligned(64) + 1

    def work(n):
        out = aligned(64)
        ct.launch(None, (4,), kernel, (x, out, 2.0, n, 16))
        return set(out.tolist())

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(200))) == [{2.0 + n} for n in range(200)]
    assert len(compiles) == 1


def test_prints_reach_stdout_and_faults_name_the_python_line(capsys):
    @ct.kernel
    def noisy(x):
        ct.printf("value %d\n", ct.gather(x, 1))
        ct.gather(x, 1000, check_bounds=False)
        ct.scatter(x, 1000, 1, check_bounds=False)

    with pytest.raises(tilejit.KernelError, match="element 1000 of argument 'x'") as caught:
        ct.launch(None, (1,), noisy, (np.arange(5, 9, dtype=np.int32),))
    assert __file__ in str(caught.value) and "check_bounds=False" in str(caught.value)
    assert capsys.readouterr().out == "value 6\n"


class OnGpu:
    __cuda_array_interface__ = {}


def test_a_gpu_array_without_a_driver_is_refused(monkeypatch):
    monkeypatch.setattr(real_gpu, "has_cuda_driver", lambda: False)
    with pytest.raises(ValueError, match="argument 'x' is in GPU memory"):
        ct.launch(None, (1,), copy, (OnGpu(), X))


def test_a_gpu_array_goes_to_the_original_launcher_and_compiler(monkeypatch):
    calls, args = [], (X, OnGpu())
    monkeypatch.setattr(real_gpu, "has_cuda_driver", lambda: True)
    monkeypatch.setitem(real_gpu.originals, "_compile", lambda *_: "cubin")
    monkeypatch.setitem(
        real_gpu.originals,
        "launch",
        lambda *call: calls.append((*call, call[2]._compile(None, None))),
    )
    ct.launch("stream", (1,), copy, args)
    assert calls == [("stream", (1,), copy, args, "cubin")]


def test_disable_restores_cuda_tile():
    most = ct.tune._tune._MAX_REPEATS
    tilejit.cpu.disable()
    try:
        assert ct.launch is ct._cext.launch is real_gpu.originals["launch"] is not launcher.launch
        assert ct.kernel._compile.__module__ == "cuda.tile._execution"
        assert most < ct.tune._tune._MAX_REPEATS
        out = np.zeros(1, np.int32)
        compiled, *bound = frontend.bind_kernel(fresh(put), (out, 3))
        compiled.run(compiled.make_launch((1, 1, 1), *bound))
        assert out[0] == 3
    finally:
        tilejit.cpu.enable()
    assert ct.launch is ct._cext.launch is launcher.launch


def test_an_untested_version_that_does_not_fit_is_named(monkeypatch):
    monkeypatch.setattr(versions, "version", lambda: (2, 3))
    monkeypatch.setattr(versions, "version_name", lambda: "2.3.1")
    kernel = fresh(copy)
    del kernel._annotated_function
    with pytest.raises(tilejit.UnsupportedError, match=r"cuda-tile 2\.3\.1 does not fit"):
        ct.launch(None, (1,), kernel, (X, X))
