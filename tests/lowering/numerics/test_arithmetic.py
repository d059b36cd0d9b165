"""Float and integer arithmetic, bit for bit against Python's exact numbers."""

import functools
import itertools
import math
import operator
import os
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.support.machines import HOST
from tests.support.vector_loop import TARGETS, compile_loop, make_op, run
from tilejit.ir import types as t
from tilejit.ir.table import IEEE
from tilejit.lowering.target import tuning

DTYPES = {t.F16: np.float16, t.BF16: ml_dtypes.bfloat16, t.F32: np.float32, t.F64: np.float64}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def square_root(x):
    if not isinstance(x, Fraction):
        return np.sqrt(x)
    scaled = int(x * 4**1200)
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), 2**1201)


FORMULAS = {
    "addf": (2, operator.add),
    "subf": (2, operator.sub),
    "mulf": (2, operator.mul),
    "divf": (2, operator.truediv),
    "fma": (3, lambda x, y, z: x * y + z),
    "sqrt": (1, square_root),
}


def round_fraction(exact, dtype, mode):
    info = ml_dtypes.finfo(dtype)
    size = abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    ulp = Fraction(2) ** (max(exponent, int(info.minexp)) - int(info.nmant))
    outward = mode == ("positive_inf" if exact > 0 else "negative_inf")
    size = (round if mode == "nearest_even" else math.ceil if outward else int)(size / ulp) * ulp
    if size > float(info.max):
        size = math.inf if outward or mode == "nearest_even" else info.max
    return float(size) if exact > 0 else -float(size)


def correctly_rounded(name, operands, dtype, mode):
    formula = FORMULAS[name][1]
    # Where the answer is special, only the signs and the kinds of the operands matter.
    kinds = [np.float64(math.copysign(1, x) if math.isfinite(x) and x else x) for x in operands]
    special = formula(*kinds)
    if not np.isfinite([*kinds, special]).all():
        return special
    if exact := formula(*map(Fraction, operands)):
        return round_fraction(exact, dtype, mode)
    if mode == "negative_inf" and name in ("addf", "subf", "fma"):
        return -formula(*(k if (name, i) == ("fma", 1) else -k for i, k in enumerate(kinds)))
    return special


@functools.cache
def float_operands(dtype, count):
    info = ml_dtypes.finfo(dtype)
    rng = np.random.default_rng(count)
    sizes = [0, 1, float(info.max), float(info.smallest_subnormal), np.inf]
    rows = list(itertools.product([*sizes, *(-float(x) for x in sizes), np.nan], repeat=count))
    noise = np.frombuffer(rng.bytes(200 * count * info.bits // 8), dtype).reshape(-1, count)
    close = rng.uniform(-4, 4, (200, count))
    # Short significands make ties, which a tiny last operand then breaks.
    ties = (
        rng.integers(-(2 ** (info.nmant // 2 + 2)), 2 ** (info.nmant // 2 + 2), (300, count)) * 1.0
    )
    ties[:, -1] *= 16 * float(info.smallest_subnormal)
    tiny = close * math.sqrt(info.tiny)
    parts = [np.array(part).astype(dtype) for part in (rows, noise, close, ties, tiny)]
    return list(np.concatenate(parts).T)


def assert_same(bits, dtype, expected, context):
    actual, expected = bits.view(dtype).astype(float), np.array(expected, float)
    same = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
    wrong = np.flatnonzero(~same & ~(np.isnan(actual) & np.isnan(expected)))[:3]
    assert not len(wrong), (context, wrong, actual[wrong], expected[wrong])


def rows_of(arrays):
    return zip(*(array.astype(float).tolist() for array in arrays), strict=True)


@pytest.mark.parametrize("element", DTYPES, ids=str)
@pytest.mark.parametrize("name", FORMULAS)
def test_basic_arithmetic_is_correctly_rounded(name, element):
    dtype = DTYPES[element]
    arrays = float_operands(dtype, FORMULAS[name][0])
    for mode in IEEE:
        expected = [correctly_rounded(name, row, dtype, mode) for row in rows_of(arrays)]
        for cpu, target in TARGETS.items():
            bits = run(name, [element] * len(arrays), element, arrays, target, rounding_mode=mode)
            assert_same(bits, dtype, expected, (cpu, mode))


def hardest_divisions(divisors):
    """Significands whose quotients lie closest to a tie: x * 2**k - odd * y is within 8 of 0."""
    twos = np.bitwise_count((divisors & -divisors) - 1).astype(np.int64)
    for shift, k, gap in itertools.product(range(4), (24, 25), range(-8, 9)):
        if gap and gap % (1 << shift) == 0:
            y = divisors[twos == shift]
            inverse = odd_part = y >> shift
            for _ in range(4):  # Newton's method, modulo a power of two
                inverse = inverse * (2 - odd_part * inverse) % (1 << 25)
            period = 1 << k - shift
            for start in range(0, 1 << 25, period):
                tie = start + -(gap >> shift) * inverse % period
                x = tie * y + gap >> k
                keep = (tie % 2 == 1) & (tie >> 24 == 1) & (x >> 23 == 1)
                yield x[keep], y[keep]


# With AVX-512, a scalar divisor is then inverted, whatever this CPU's own tuning.
SLOW_DIVIDER = HOST._replace(tuning=tuning.OTHERS)


def test_division_by_one_value_for_all_lanes_is_correctly_rounded():
    """TILEJIT_TEST_EXHAUSTIVE=1 tries every divisor."""
    divide = compile_loop(
        make_op("divf", [t.F32] * 2, t.F32), SLOW_DIVIDER, lanes=16, constants=[(1, None)]
    )
    step = 1 if os.environ.get("TILEJIT_TEST_EXHAUSTIVE") else 1001
    rng = np.random.default_rng(0)
    spread = rng.uniform(1, 2, (2, 50_000)) * 2.0 ** rng.integers(-149, 128, (2, 50_000))
    hardest = hardest_divisions(np.arange((1 << 24) - 1, 1 << 23, -step))
    for pair in itertools.chain([float_operands(np.float32, 2), spread], hardest):
        for start in range(0, len(pair[0]), 1 << 16):
            x, y = (np.repeat(np.float32(part[start : start + (1 << 16)]), 16) for part in pair)
            assert_same(divide(x, y), np.float32, x / y, "divf")


@pytest.mark.parametrize("divisor", [3, -3, 4, 0.1, 0, 1e38, 1e-40, math.inf, math.nan])
def test_division_by_a_constant_is_correctly_rounded(divisor):
    x, y = float_operands(np.float32, 2)
    bits = run("divf", [t.F32] * 2, t.F32, [x, y], SLOW_DIVIDER, constants=[(1, divisor)])
    assert_same(bits, np.float32, x / np.float32(divisor), divisor)


def flushed(x):
    return math.copysign(0, x) if abs(x) < 2.0**-126 else x


@pytest.mark.parametrize("name", FORMULAS)
def test_flush_to_zero_acts_on_operands_and_result(name):
    arrays = float_operands(np.float32, FORMULAS[name][0])
    rows = [list(map(flushed, row)) for row in rows_of(arrays)]
    expected = [flushed(correctly_rounded(name, row, np.float32, IEEE[0])) for row in rows]
    for cpu, target in TARGETS.items():
        bits = run(name, [t.F32] * len(arrays), t.F32, arrays, target, flush_to_zero=True)
        assert_same(bits, np.float32, expected, cpu)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_approximate_division_by_a_huge_number_gives_zero(target):
    x = np.float32([2.0**127, 2.0**127, np.inf, 2.0**127])
    y = np.float32([2.0**127, -(2.0**127), 2.0**127, 2.0**126])
    bits = run("divf", [t.F32] * 2, t.F32, [x, y], target, rounding_mode="approx")
    assert_same(bits, np.float32, [0, -0.0, np.nan, 2], "approx")


@pytest.mark.parametrize("element", DTYPES, ids=str)
@pytest.mark.parametrize("propagate", [False, True])
@pytest.mark.parametrize(("name", "pick"), [("maxf", max), ("minf", min)])
def test_extremes_order_zeros_and_handle_every_nan(name, pick, propagate, element):
    def extreme(*pair):
        numbers = [x for x in pair if not math.isnan(x)]
        if len(numbers) < 1 + propagate:
            return math.nan
        return pick(numbers, key=lambda x: (x, math.copysign(1, x)))

    dtype, kind = DTYPES[element], f"u{element.bytes}"
    values = np.array([np.inf, np.inf, -np.inf, 0, -0.0, 1, -2, np.nan], dtype)
    values.view(kind)[0] += 1  # a signalling NaN
    arrays = [np.repeat(values, len(values)), np.tile(values, len(values))]
    for cpu, target in TARGETS.items():
        call = functools.partial(run, name, [element] * 2, element, arrays, target)
        expected = [extreme(*row) for row in rows_of(arrays)]
        assert_same(call(propagate_nan=propagate), dtype, expected, cpu)
        for at in (3, 4, 5, 7) if element is t.F32 else ():
            bits = call(constants=[(at % 2, float(values[at]))], propagate_nan=propagate)
            expected = [extreme(x, float(values[at])) for x in arrays[1 - at % 2].tolist()]
            assert_same(bits, dtype, expected, (cpu, values[at]))


@pytest.mark.parametrize("element", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("name", "formula"),
    [("remf", np.fmod), ("floor", np.floor), ("ceil", np.ceil), ("absf", np.fabs),
     ("negf", np.negative)],
)  # fmt: skip
def test_exact_float_ops(name, formula, element):
    arrays = float_operands(DTYPES[element], formula.nin)
    expected = formula(*(array.astype(float) for array in arrays))
    for cpu, target in TARGETS.items():
        bits = run(name, [element] * len(arrays), element, arrays, target)
        assert_same(bits, DTYPES[element], expected, cpu)


def integer_cases(bits, signed):
    """The op, its attributes and its answer."""
    size = 1 << bits
    sign = {"signedness": "signed" if signed else "unsigned"}
    roundings = {"zero": int, "positive_inf": math.ceil, "negative_inf": math.floor}
    for mode, whole in list(roundings.items())[: 2 + signed]:
        yield "divi", {**sign, "rounding": mode}, lambda x, y, f=whole: f(Fraction(x, y or 1))
    yield "remi", sign, lambda x, y: x - int(Fraction(x, y or 1)) * (y or 1)
    yield "shri", sign, lambda x, y: x >> min(y % size, bits)
    yield "maxi", sign, max
    yield "mini", sign, min
    if not signed:
        yield "shli", {}, lambda x, y: x << min(y, bits)
        yield "mulhii", {}, lambda x, y: x * y >> bits


@pytest.mark.parametrize("element", [t.I1, t.I8, t.I16, t.I32, t.I64], ids=str)
@pytest.mark.parametrize("signed", [False, True])
def test_integer_ops_are_defined_for_all_operands(element, signed):
    bits, size = element.bits, 1 << element.bits
    sizes = [0, 1, 2, 3, 7, bits - 1, bits, size // 3, size // 2 - 1, size // 2]
    codes = sorted({sign * n % size for n in sizes for sign in (1, -1)})
    pairs = list(itertools.product(codes, repeat=2))
    arrays = list(np.array(pairs, f"u{element.bytes}").T)
    read = functools.partial(t.to_signed, width=bits) if signed else int
    for name, attrs, answer in integer_cases(bits, signed):
        call = functools.partial(run, name, [element] * 2, element, arrays, **attrs)
        expected = [answer(read(x), read(y)) % size for x, y in pairs]
        for options in ({"lanes": 1}, *({"target": target} for target in TARGETS.values())):
            assert call(**options).tolist() == expected, (name, attrs, options)
        for y in {0, 4 % size, size // 2, size - 1}:
            expected = [answer(read(x), read(y)) % size for x, _ in pairs]
            assert call(constants=[(1, y)]).tolist() == expected, (name, attrs, y)


def test_four_bit_integers_keep_to_the_low_half_of_a_byte():
    def resized(name, source, result, codes, **attrs):
        return run(name, [source], result, [np.array(codes, f"u{source.bytes}")], **attrs).tolist()

    assert resized("exti", t.I4, t.I16, [7, 8, 15], signedness="signed") == [7, 0xFFF8, 0xFFFF]
    assert resized("exti", t.I4, t.I8, [7, 8, 15], signedness="unsigned") == [7, 8, 15]
    assert resized("exti", t.I1, t.I4, [0, 1], signedness="signed") == [0, 15]
    assert resized("trunci", t.I32, t.I4, [0x1F7, 0xF8]) == [7, 8]


@pytest.mark.parametrize(
    ("pointee", "expected"), [(t.F32, [996, 1012, 488]), (t.E2M1, [999, 1001, 936])], ids=str
)
def test_offsets_are_signed_counts_of_elements(pointee, expected):
    pointer = t.Pointer(pointee)
    arrays = [np.full(3, 1000, np.uint64), np.int8([-1, 3, -128])]
    assert run("offset", [pointer, t.I8], pointer, arrays).tolist() == expected
