"""libdevice against mpmath. docs/accuracy.md gives these limits."""

import math

import mpmath as mp
import numpy as np
import pytest

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
import triton.language as tl
from triton.language.extra import libdevice as library
from triton.language.extra.cuda import libdevice

import tilejit.cpu

COUNT = 256


@triton.jit
def apply(x, y, out, NAME: tl.constexpr, IS_BINARY: tl.constexpr):
    places = tl.arange(0, 256)
    if IS_BINARY:
        result = getattr(libdevice, NAME)(tl.load(x + places), tl.load(y + places))
    else:
        result = getattr(libdevice, NAME)(tl.load(x + places))
    tl.store(out + places, result)


def call(name, *args, dtype=None):
    tensors = [torch.from_numpy(np.resize(each, COUNT)) for each in args]
    out = torch.zeros(COUNT, dtype=dtype or tensors[0].dtype)
    apply[1,](tensors[0], tensors[-1], out, name, len(args) == 2)
    return out.numpy()[: len(args[0])]


def erfc_inverse(y):
    with mp.workprec(300):
        return mp.erfinv(1 - y)


# The reference, the range of the arguments, and the limit in f64, in units in the last place.
FUNCTIONS = {
    "erf": (mp.erf, -6, 6, 2),
    "erfc": (mp.erfc, -6, 9, 5),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), -9, 100, 5),
    "erfinv": (mp.erfinv, -1, 1, 5),
    "erfcinv": (erfc_inverse, 0, 2, 5),
    "normcdf": (mp.ncdf, -12, 8, 5),
    "normcdfinv": (lambda p: -mp.sqrt(2) * erfc_inverse(2 * p), 0, 1, 5),
    "expm1": (mp.expm1, -20, 20, 3),
    "log1p": (mp.log1p, -1, 50, 2),
    "log10": (mp.log10, 0, 1e6, 3),
    "exp10": (lambda x: 10**x, -30, 30, 2),
    "asin": (mp.asin, -1, 1, 3),
    "acos": (mp.acos, -1, 1, 3),
    "atan": (mp.atan, -50, 50, 2),
    "asinh": (mp.asinh, -1e4, 1e4, 3),
    "acosh": (mp.acosh, 1, 30, 3),
    "atanh": (mp.atanh, -1, 1, 3),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), -1e9, 1e9, 2),
    "sinpi": (mp.sinpi, -9, 9, 2),
    "cospi": (mp.cospi, -9, 9, 2),
    "tgamma": (mp.gamma, -9, 30, 10),
    "lgamma": (mp.loggamma, 12, 1e4, 3),
    "tanh": (mp.tanh, -9, 9, 2),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy(name, dtype):
    reference, low, high, limit = FUNCTIONS[name]
    random, centre = np.random.default_rng(0), max(low, 0)
    shrunk = 2.0 ** -random.integers(0, 20, COUNT).clip(0, 20 * (np.arange(COUNT) % 2))
    x = (centre + (random.uniform(low, high, COUNT) - centre) * shrunk).astype(dtype)
    with mp.workprec(100):
        exact = [reference(mp.mpf(float(each))) for each in x]
        errors = [
            float(abs(float(ours) - theirs)) / np.spacing(dtype(abs(theirs)))
            for ours, theirs in zip(call(name, x), exact, strict=True)
        ]
    assert np.max(errors) <= (2 if dtype is np.float32 else limit)


EDGES = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2, 1e-40, 3e38, math.inf, -math.inf, math.nan]
TORCH = {
    "rint": torch.round, "trunc": torch.trunc, "erf": torch.erf, "erfc": torch.erfc,
    "erfinv": torch.erfinv, "expm1": torch.expm1, "log1p": torch.log1p, "asin": torch.asin,
    "acos": torch.acos, "asinh": torch.asinh, "acosh": torch.acosh, "atanh": torch.atanh,
    "lgamma": torch.lgamma, "isnan": torch.isnan, "isinf": torch.isinf,
}  # fmt: skip
BINARY = ["hypot", "copysign", "nextafter", "fmod"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [*TORCH, *BINARY])
def test_special_values(name, dtype):
    args = [np.array(EDGES, dtype)]
    args = [each.ravel() for each in np.meshgrid(*args * 2)] if name in BINARY else args
    reference = TORCH[name] if name in TORCH else lambda *_: getattr(np, name)(*args)
    with np.errstate(all="ignore"):
        expected = np.asarray(reference(*map(torch.from_numpy, args))).astype(dtype)
    found = call(name, *args)
    np.testing.assert_allclose(found, expected, 1e-6 if dtype is np.float32 else 1e-13)
    assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("popc", int.bit_count),
        ("clz", lambda n: 32 - n.bit_length()),
        ("ffs", lambda n: (n & -n).bit_length()),
        ("brev", lambda n: int(f"{n:032b}"[::-1], 2)),
    ],
)
def test_bits(name, reference):
    numbers = np.array([0, 1, 6, 0x00F0A000, 1 << 31, (1 << 32) - 1], np.uint32)
    found = call(name, numbers.view(np.int32)).view(np.uint32)
    assert found.tolist() == [*map(reference, numbers.tolist())]


def test_one_that_is_missing_is_refused_by_name():
    @triton.jit
    def bessel(x):
        tl.store(x, library.y1(tl.load(x)))

    with pytest.raises(tilejit.UnsupportedError, match="__nv_y1f"):
        bessel[1,](torch.ones(1))
