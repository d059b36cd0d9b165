"""Arguments that are hard for math functions, and their errors in ulp against a wider reference."""

import itertools

import mpmath
import numpy as np

from tests.support.vector_loop import compile_loop, make_op
from tilejit.ir import types as t

UNARY = ("exp", "exp2", "log", "log2", "rsqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")
FUNCTIONS = (*UNARY, "pow", "fpowi", "atan2")
ELEMENTS = {np.float32: t.F32, np.float64: t.F64}
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant >= 63


def _integer_power(x, n):
    # In two parts, since the exponent may have more bits than the reference type.
    low = np.fmod(n, 2048)
    size = np.power(abs(x), (n - low).astype(x.dtype)) * np.power(abs(x), low.astype(x.dtype))
    return np.where(np.signbit(x) & (n % 2 == 1), -size, size)


NUMPY = {"rsqrt": lambda x: 1 / np.sqrt(x), "pow": np.power, "atan2": np.arctan2}
NUMPY["fpowi"] = _integer_power
MPMATH = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "pow": mpmath.power,
    "fpowi": mpmath.power,
}


def _widened(array, wide):
    """A cast alone leaves a NaN signalling where long double is no wider."""
    return np.where(np.isnan(array), np.nan, array.astype(wide))


def reference(name, arrays, wide):
    with np.errstate(all="ignore"):
        operands = [_widened(a, wide) if a.dtype.kind != "i" else a for a in arrays]
        return (NUMPY.get(name) or getattr(np, name))(*operands)


def errors(name, arrays, results):
    """Each result's error. A wrong NaN, infinity or sign of zero counts as infinite."""
    dtype = arrays[0].dtype
    info = np.finfo(dtype)
    exact = reference(name, arrays, np.float64 if dtype == np.float32 else np.longdouble)
    with np.errstate(all="ignore"):
        nearest = exact.astype(dtype)
        exponent = np.frexp(np.maximum(abs(exact), info.tiny))[1]
        ulp = np.ldexp(np.ones_like(exact), np.minimum(exponent, info.maxexp) - info.nmant - 1)
        is_special = ~np.isfinite(nearest) | (exact == 0)
        for result in results:
            error = (abs(result - exact) / ulp).astype(np.float64)
            if dtype == np.float64 and not HAS_LONG_DOUBLE:
                for i in np.flatnonzero(~is_special & np.isfinite(arrays).all(axis=0)):
                    error[i] = exact_error(name, [a[i] for a in arrays], result[i]) / ulp[i]
            error[is_special] = np.where(result[is_special] == nearest[is_special], 0, np.inf)
            error[np.isnan(result) | (np.signbit(result) != np.signbit(exact))] = np.inf
            error[np.isnan(result) & np.isnan(exact)] = 0
            yield error


def exact_error(name, operands, result):
    if name == "atan2":  # mpmath has no -0; the caller checks the sign
        y, x = operands
        operands, result = (abs(y), x if y or x or not np.signbit(x) else x - 1), abs(result)
    with mpmath.workprec(120):
        function = MPMATH.get(name) or getattr(mpmath, name)
        return abs(function(*(mpmath.mpf(x.item()) for x in operands)) - result.item())


def compile_function(name, dtype, target, lanes=None, **attrs):
    element = ELEMENTS[dtype]
    second = [] if name in UNARY else [t.I32 if name == "fpowi" else element]
    loop = compile_loop(make_op(name, [element, *second], element, **attrs), target, lanes)
    return lambda *arrays: loop(*arrays).view(dtype)


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 1.5, 2, 3, 10, 2**info.nmant + 1]
    sizes = np.array([*sizes, info.max, np.inf, np.nan], dtype)
    signalling = (np.array([np.inf], dtype).view(f"i{info.bits // 8}") + 0x1FF).view(dtype)
    return np.concatenate([sizes, -sizes, signalling])


def arguments(name, dtype, count, rng):
    """About `count` arguments from each of several distributions, and the special values."""
    info = np.finfo(dtype)

    def any_bits():
        return np.frombuffer(rng.bytes(count * info.bits // 8), dtype)

    def sized(low, high):
        return np.exp2(rng.uniform(low, high, count)) * rng.choice([-1, 1], count)

    def neighbours(values):
        bits = rng.choice(values, count).astype(dtype).view(f"i{info.bits // 8}")
        return (bits + rng.integers(-2, 3, count).astype(bits.dtype)).view(dtype)

    def joined(*parts):
        return np.concatenate([np.asarray(part).astype(dtype) for part in parts])

    special = special_values(dtype)
    near_one = 1 + sized(-info.nmant, -1)
    with np.errstate(all="ignore"):
        if name in UNARY:
            octaves = np.arange(info.minexp - info.nmant - 2, info.maxexp + 3)
            edges = np.concatenate([octaves, octaves * np.log(2), (octaves + 0.5) * np.log(2)])
            turns = neighbours(np.round(sized(0, 26)) * (np.pi / 2))
            middling = sized(-8, 5), sized(-30, 30), rng.uniform(-2, 2, count)
            return [joined(special, any_bits(), near_one, neighbours(edges), turns, *middling)]
        first, second = np.array(list(itertools.product(special, repeat=2))).T
        if name == "atan2":
            x = joined(sized(-3, 3), sized(info.minexp - 9, info.minexp), sized(-2, 0) * info.max)
            y = x * np.concatenate([sized(-3, 3) for _ in range(3)])
            return [joined(first, any_bits(), y), joined(second, any_bits(), x)]
        x = joined(abs(any_bits()), near_one, rng.uniform(0.5, 2, count), sized(-4, 4))
        # Exponents that spread the results over the whole range.
        y = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 2, len(x)) / np.log2(abs(x))
        y = np.where((x < 0) | (name == "fpowi"), np.round(y), y)
        if name == "pow":
            return [joined(first, any_bits(), x), joined(second, any_bits(), y)]
        n = np.clip(np.nan_to_num(np.concatenate([second, y]).astype(float)), -(2**31), 2**31 - 1)
        return [joined(first, x), n.astype(np.int32) ^ rng.integers(0, 2, len(n), np.int32)]
