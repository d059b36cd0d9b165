"""Conversions, against a search through every value of the target format."""

import functools

import ml_dtypes
import numpy as np
import pytest

from tests.support.vector_loop import TARGETS, run
from tilejit.ir import types as t
from tilejit.ir.checks import ftof_roundings

SMALL = (t.F16, t.BF16, t.E4M3, t.E5M2, t.E2M1, t.E8M0, t.E5M3)
FLOATS = (*SMALL, t.TF32, t.F32, t.F64)
SATURATING = (t.E4M3, t.E5M2, t.E2M1, t.E8M0, t.E5M3)
INTS = (t.I1, t.I8, t.I16, t.I32, t.I64)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def values_of(codes, element):
    if element is t.E5M3:
        exponent, fraction = divmod(codes.astype(int), 8)
        size = np.ldexp(np.where(exponent > 0, 8.0, 0.0) + fraction, np.maximum(exponent, 1) - 18)
        return np.where(codes == 255, np.nan, size)
    if element is t.TF32:
        codes = codes >> 13 << 13
    dtype = getattr(np, element.numpy_name, None) or getattr(ml_dtypes, element.numpy_name)
    return codes.view(dtype).astype(np.float64)


def every_code(element):
    if element is t.TF32:
        return np.arange(1 << 19, dtype=np.uint32) << 13
    return np.arange(1 << element.bits).astype(f"u{element.bytes}")


@functools.cache
def ladder(element):
    """The sizes that the format holds, in order. Infinity stands where the next one would."""
    values = values_of(every_code(element), element)
    sizes = np.unique(abs(values[np.isfinite(values)]))
    return sizes if element in SATURATING else np.append(sizes, 2 * sizes[-1] - sizes[-2])


def rounded(x, element, mode):
    if element is t.F64:
        return x
    if element in (t.E8M0, t.E5M3):
        x = abs(x)
    outward = {"zero": False, "positive_inf": x > 0, "negative_inf": x < 0}.get(mode)
    if element is t.F32:
        near = abs(x).astype(np.float32)
        if outward is not None:
            wrong = np.where(outward, near < abs(x), near > abs(x))
            near = np.where(
                wrong, np.nextafter(near, np.float32(np.where(outward, np.inf, 0))), near
            )
        return np.copysign(near, x)
    sizes = ladder(element)
    below = np.clip(np.searchsorted(sizes, abs(x), "right") - 1, 0, len(sizes) - 2)
    low, high = sizes[below], sizes[below + 1]
    if outward is None:
        middle = (low + high) / 2
        up = (abs(x) > middle) | (
            (abs(x) == middle) & ((below % 2 == 1) | (mode == "nearest_away"))
        )
    else:
        up = (outward & (abs(x) > low)) | np.isinf(x) | ((element in SATURATING) & (abs(x) >= high))
    size = np.where(up, high, low)
    if element not in SATURATING:
        size[size == sizes[-1]] = np.inf
    return np.where(np.isnan(x), 6 if element is t.E2M1 else np.nan, np.copysign(size, x))


def hard_codes(source, result):
    """Every code of a narrow type; for a wide one, all that lie at or next to a tie or a value."""
    if source in SMALL:
        return every_code(source)
    rng = np.random.default_rng(0)
    kind = f"u{source.bytes}"
    noise = np.frombuffer(rng.bytes(20_000 * source.bytes), kind)
    if source is t.TF32:
        return np.concatenate([every_code(source)[::7], noise])  # whose low bits must not count
    if result in (t.F32, t.F64):
        low = np.append(abs(noise.view(np.float32)), np.float32([0, np.finfo("f4").max]))
        sizes = np.stack([low, np.nextafter(low, np.float32(np.inf))], 1).ravel().astype(float)
    else:
        sizes = ladder(result)
        if result is t.TF32:  # both ends and the middle stand for its quarter of a million
            sizes = np.concatenate([sizes[:4096], sizes[128_000:132_000], sizes[-4096:]])
    points = np.concatenate([sizes, (sizes[1:] + sizes[:-1]) / 2, [np.inf, np.nan]])
    codes = np.concatenate([points, -points]).astype(source.numpy_name).view(kind)
    return np.concatenate([codes - 1, codes, codes + 1, noise])


def assert_same(codes, element, expected, context):
    actual = values_of(codes, element)
    same = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
    wrong = np.flatnonzero(~same & ~(np.isnan(actual) & np.isnan(expected)))[:3]
    assert not len(wrong), (context, wrong, actual[wrong], expected[wrong])
    if element is t.TF32:
        assert not (codes & 0x1FFF).any()


@pytest.mark.parametrize(
    ("source", "result"), [(a, b) for a in FLOATS for b in FLOATS if a is not b], ids=str
)
def test_float_to_float(source, result):
    codes = hard_codes(source, result)
    for mode in ftof_roundings(source, result):
        expected = rounded(values_of(codes, source), result, mode)
        for cpu, target in TARGETS.items():
            actual = run("ftof", [source], result, [codes], target, rounding_mode=mode)
            assert_same(actual, result, expected, (cpu, mode))


@pytest.mark.parametrize("source", [*SMALL, t.F32, t.F64], ids=str)
@pytest.mark.parametrize("signed", [False, True])
def test_float_to_integer_saturates(source, signed):
    codes = every_code(source) if source in SMALL else hard_codes(source, t.E8M0)
    values = values_of(codes, source)
    whole = [int(x) for x in np.clip(np.nan_to_num(values), -1e20, 1e20)]
    sign = "signed" if signed else "unsigned"
    for result in INTS:
        size = 1 << result.bits
        low = -size // 2 * signed
        expected = np.clip(np.array(whole, object), low, low + size - 1) % size
        for target in TARGETS.values():
            actual = run("ftoi", [source], result, [codes], target, signedness=sign)
            assert actual.tolist() == (values != 0 if result is t.I1 else expected).tolist()


def as_odd_double(number):
    """Cut to 50 bits with the loss noted in the last, which no narrower rounding can tell."""
    extra = max(abs(number).bit_length() - 50, 0)
    kept, lost = divmod(abs(number), 1 << extra)
    return float((kept | (lost > 0)) << extra) * (-1 if number < 0 else 1)


@pytest.mark.parametrize("source", INTS, ids=str)
@pytest.mark.parametrize("signed", [False, True])
def test_integer_to_float_rounds_once(source, signed):
    size = 1 << source.bits
    numbers = range(size)
    if source.bits > 16:
        ties = [(1 << top) + (odd << top >> kept) for top in range(source.bits)
                for kept in (8, 11, 24, 53) for odd in (0, 1, 3)]  # fmt: skip
        numbers = [
            (sign * n + step) % size for n in ties for sign in (1, -1) for step in (-1, 0, 1)
        ]
    codes = np.array(numbers, f"u{source.bytes}")
    numbers = [n - size if signed and n >= size // 2 else n for n in numbers]
    values = np.array([as_odd_double(n) for n in numbers])
    sign = "signed" if signed else "unsigned"
    for result in (element for element in FLOATS if element is not t.E8M0):
        exact = np.array([float(n) for n in numbers]) if result is t.F64 else values
        expected = rounded(exact, result, "nearest_even")
        for cpu, target in TARGETS.items():
            actual = run("itof", [source], result, [codes], target, signedness=sign)
            assert_same(actual, result, expected, (cpu, result))


@pytest.mark.parametrize("source", SMALL, ids=str)
def test_constants_widen_as_loaded_values_do(source):
    codes = every_code(source)
    for code in codes[:: len(codes) // 5]:
        actual = run("ftof", [source], t.F32, [codes[:1]], constants=[(0, int(code))])
        assert_same(actual, t.F32, values_of(np.array([code]), source), code)
