"""The reference interpreter's own arithmetic, against Python's exact integers and fractions."""

import itertools
import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import tilejit

N = 512
DTYPES = {
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2,
    "i8": np.int8, "i32": np.int32, "i64": np.int64,
}  # fmt: skip
MODES = ("nearest_even", "zero", "negative_inf", "positive_inf")


def apply(op, source, result, *arrays):
    """Run `%r = op` over %x0, %x1 and so on."""
    size, elements = len(arrays[0]), [source] * len(arrays) + [result]
    lines = ["%zero = constant <i32: 0> : tile<i32>"]
    for n, e in enumerate(elements):
        tensor = f"tensor_view<{size}x{e}, strides=[1]>"
        view, tile = f"partition_view<tile=({size}), {tensor}>", f"tile<{size}x{e}>"
        lines += [
            f"%t{n} = make_tensor_view %p{n}, shape = [{size}], strides = [1] : {tensor}",
            f"%v{n} = make_partition_view %t{n} : {view}",
            f"%x{n}, %k{n} = load_view_tko weak %v{n}[%zero] : {view}, tile<i32> -> {tile}, token",
        ]
    lines += [
        f"%r = {op}",
        f"store_view_tko weak %r, %v{n}[%zero] : {tile}, {view}, tile<i32> -> token",
    ]
    parameters = ", ".join(f"%p{n}: tile<ptr<{e}>>" for n, e in enumerate(elements))
    out = np.zeros(size, DTYPES[result])
    module = tilejit.parse(f"entry @k({parameters}) {{\n" + "\n".join(lines) + "\n}")
    tilejit.compile(module, engine="interp").launch(1, *arrays, out)
    return out


def neighbours(value, dtype):
    bits = np.array([abs(float(value))]).astype(dtype).view(f"u{np.dtype(dtype).itemsize}")
    patterns = [n for n in range(int(bits[0]) - 1, int(bits[0]) + 2) if n >= 0]
    return zip(patterns, np.array(patterns, bits.dtype).view(dtype).astype(float), strict=True)


def rounded(exact, dtype, mode):
    """Pick among the neighbouring values by exact comparison."""
    info, size, sign = ml_dtypes.finfo(dtype), abs(exact), 1 if exact > 0 else -1
    outward = mode == ("positive_inf" if sign > 0 else "negative_inf")
    largest = Fraction(float(info.max))
    if size > largest:
        halfway = (largest + 2**info.maxexp) / 2
        overflows = size >= halfway if mode == "nearest_even" else outward
        return sign * (math.inf if overflows else float(largest))
    near = [(bits, Fraction(x)) for bits, x in neighbours(size, dtype) if math.isfinite(x)]
    if mode != "nearest_even":
        near = [(bits, x) for bits, x in near if (x >= size if outward else x <= size)]
    return sign * float(min(near, key=lambda pair: (abs(pair[1] - size), pair[0] % 2))[1])


def random_floats(rng, element):
    dtype = np.dtype(DTYPES[element])
    with np.errstate(invalid="ignore"):
        wild = np.frombuffer(rng.bytes(N * dtype.itemsize), dtype).astype(float)
    tame = rng.normal(size=N)
    return np.where(np.isfinite(wild) & (wild != 0) & (np.arange(N) % 2), wild, tame).astype(dtype)


def root(x):
    scale = 1 << 700
    whole = math.isqrt(int(x * scale * scale))
    return Fraction(whole, scale) + Fraction(whole * whole != x * scale * scale, 3 * scale)


EXACT = {
    "addf": (2, operator.add), "subf": (2, operator.sub), "mulf": (2, operator.mul),
    "divf": (2, operator.truediv), "fma": (3, lambda a, b, c: a * b + c), "sqrt": (1, root),
}  # fmt: skip


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("element", ["f16", "bf16", "f32", "f64"])
def test_basic_arithmetic_rounds_the_exact_result_once(name, element):
    count, function = EXACT[name]
    rng = np.random.default_rng(0)
    arrays = [random_floats(rng, element) for _ in range(count)]
    arrays = [np.abs(arrays[0])] if name == "sqrt" else arrays
    exact = [function(*(Fraction(float(x)) for x in row)) for row in zip(*arrays, strict=True)]
    operands = ", ".join(f"%x{n}" for n in range(count))
    for mode in MODES:
        op = f"{name} {operands} rounding<{mode}> : tile<{N}x{element}>"
        expected = [rounded(x, DTYPES[element], mode) if x else 0 for x in exact]
        assert apply(op, element, element, *arrays).astype(float).tolist() == expected, mode


@pytest.mark.parametrize("element", ["f16", "bf16", "f32", "f64"])
def test_only_rounding_down_makes_an_exact_zero_negative(element):
    ones = np.ones(2, DTYPES[element])
    for mode, op in itertools.product(MODES, ["addf %x0, %x2", "fma %x0, %x1, %x2"]):
        op = f"{op} rounding<{mode}> : tile<2x{element}>"
        result = apply(op, element, element, ones, ones, -ones).astype(float)
        assert not result.any()
        assert np.signbit(result).all() == (mode == "negative_inf")


@pytest.mark.parametrize("element", ["bf16", "f32", "f64"])
def test_i64_rounds_once_to_a_float(element):
    rng = np.random.default_rng(1)
    ties = [(1 << 62) + (1 << 62 - digits) + n for digits in (8, 24, 53) for n in (-1, 0, 1)]
    numbers = rng.integers(-(1 << 63), 1 << 63, N) >> rng.integers(0, 50, N)
    numbers[: len(ties) + 1] = [*ties, -(1 << 63)]
    for sign, values in (("signed", numbers), ("unsigned", numbers.view(np.uint64))):
        op = f"itof %x0 {sign} : tile<{N}xi64> -> tile<{N}x{element}>"
        expected = [rounded(Fraction(n), DTYPES[element], "nearest_even") for n in values.tolist()]
        assert apply(op, "i64", element, numbers).astype(float).tolist() == expected


@pytest.mark.parametrize("element", ["f8E4M3FN", "f8E5M2", "bf16"])
def test_every_f16_converts_as_ml_dtypes_does_after_clamping(element):
    source = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    largest = math.inf if element == "bf16" else float(ml_dtypes.finfo(DTYPES[element]).max)
    result = apply(f"ftof %x0 : tile<65536xf16> -> tile<65536x{element}>", "f16", element, source)
    with np.errstate(invalid="ignore"):
        expected = source.astype(np.float32).clip(-largest, largest).astype(DTYPES[element])
    np.testing.assert_array_equal(result.astype(np.float32), expected.astype(np.float32))


def truncated(a, b):
    return math.trunc(Fraction(a, b or 1))


INTEGER_OPS = {
    "divi %x0, %x1 {sign}": lambda a, b, width: truncated(a, b),
    "divi %x0, %x1 {sign} rounding<positive_inf>": lambda a, b, width: -(-a // (b or 1)),
    "remi %x0, %x1 {sign}": lambda a, b, width: a - truncated(a, b) * (b or 1),
    "shri %x0, %x1 {sign}": lambda a, b, width: a >> min(b % 2**width, width),
    "shli %x0, %x1": lambda a, b, width: a << min(b % 2**width, width),
    "mulhii %x0, %x1": lambda a, b, width: (a % 2**width) * (b % 2**width) >> width,
}


@pytest.mark.parametrize("op", INTEGER_OPS)
@pytest.mark.parametrize("width", [8, 32, 64])
@pytest.mark.parametrize("sign", ["signed", "unsigned"])
def test_integer_edges(op, width, sign):
    top = 1 << width - 1
    edges = [0, 1, 2, 3, 7, -1, -2, -7, width - 1, width, width + 1, top - 1, -top, 1 - top]
    pairs = np.array(list(itertools.product([*edges, top // 3, -top // 5], repeat=2)))
    a, b = pairs.T.astype(f"{'i' if sign == 'signed' else 'u'}{width // 8}", order="C")
    result = apply(f"{op.format(sign=sign)} : tile<256xi{width}>", f"i{width}", f"i{width}", a, b)
    expected = [INTEGER_OPS[op](x, y, width) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    assert [n % 2**width for n in result.tolist()] == [n % 2**width for n in expected]


@pytest.mark.parametrize("width", [8, 32, 64])
def test_ftoi_saturates(width):
    values = np.array([math.nan, math.inf, -math.inf, -0.9, -1.5, 2.0**63, 2.0**64, 127.9])
    for sign, kind in (("signed", "i"), ("unsigned", "u")):
        info = np.iinfo(f"{kind}{width // 8}")
        op = f"ftoi %x0 {sign} : tile<8xf64> -> tile<8xi{width}>"
        expected = [0] + [int(min(max(x, info.min), info.max)) for x in values[1:].tolist()]
        assert apply(op, "f64", f"i{width}", values).view(info.dtype).tolist() == expected
