"""The functions of CUDA's libdevice, from Tile IR's own.

Those that Tile IR lacks are computed in f64, so a result in f32 is rounded about once.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable

from tilejit.ir import types as t
from tilejit.ir.transform.builder import Tile
from tilejit.triton.translate import special
from tilejit.triton.translate.special import copy_sign, log1p, nearest

Function = Callable[..., Tile]
_MODES = {"rn": "nearest_even", "rz": "zero", "rd": "negative_inf", "ru": "positive_inf"}
_TYPES = {
    "float": t.F32, "double": t.F64, "int": t.I32, "uint": t.I32, "ll": t.I64, "ull": t.I64,
    "longlong": t.I64,
}  # fmt: skip
_HUGE = 2.0**500


def _op(name: str, **attrs: str) -> Function:
    return lambda x, *others: x.apply(name, *others, **attrs)


def _in_f64(function: Function) -> Function:
    return lambda *args: function(*(each.to(t.F64) for each in args)).to(args[0].element)


def _truncated(x: Tile) -> Tile:
    return copy_sign(abs(x).apply("floor"), x)


def _rounded_away(x: Tile) -> Tile:
    whole = abs(x).apply("floor")
    return copy_sign((abs(x) - whole < 0.5).select(whole, whole + 1), x)


def _expm1(x: Tile) -> Tile:
    half = (x * 0.5).apply("tanh")
    small = (abs(x) < 2.0**-60).select(x, 2 * half / (1 - half))
    return (x < 0.7).select((x < -1).select(x.apply("exp") - 1, small), x.apply("exp") - 1)


def _other_side(x: Tile) -> Tile:
    return ((1 - x) * (1 + x)).apply("sqrt")


def _asinh(x: Tile) -> Tile:
    size = abs(x)
    usual = log1p(size + size * size / (1 + (1 + size * size).apply("sqrt")))
    return copy_sign((size > _HUGE).select(size.apply("log") + math.log(2), usual), x)


def _acosh(x: Tile) -> Tile:
    over = (x < 1).select(math.nan, x - 1)
    return (x > _HUGE).select(
        x.apply("log") + math.log(2), log1p(over + (over * (over + 2)).apply("sqrt"))
    )


def _cbrt(x: Tile) -> Tile:
    guess = abs(x).apply("pow", 1 / 3)
    better = guess + (abs(x) / (guess * guess) - guess) / 3
    return copy_sign(better.is_nan().select(guess, better), x)


def _hypot(*sides: Tile) -> Tile:
    longest = functools.reduce(_op("maxf"), map(abs, sides))
    scale = (longest > _HUGE).select(
        2.0**-600, (longest < 1 / _HUGE).select(2.0**600, longest.like(1))
    )
    squares = [(scaled := each * scale) * scaled for each in sides]
    return longest.eq(math.inf).select(
        longest, functools.reduce(Tile.__add__, squares).apply("sqrt") / scale
    )


def _ldexp(x: Tile, exponent: Tile) -> Tile:
    """In three steps, each a power of two that f64 has."""
    total = exponent.to(t.F64).apply("maxf", -2200).apply("minf", 2200)
    third = _truncated(total / 3)
    return x * (total - 2 * third).apply("exp2") * third.apply("exp2") * third.apply("exp2")


def _logb(x: Tile) -> Tile:
    is_tiny = abs(x) < 1 / _HUGE
    field = (is_tiny.select(abs(x) * 2.0**600, abs(x)).as_int() >> 52).to(t.F64) - 1023
    return (x.eq(0) | ~_is_finite(x)).select(
        abs(x).apply("log"), is_tiny.select(field - 600, field)
    )


def _ilogb(x: Tile) -> Tile:
    return x.is_nan().select(-(1 << 31), _logb(x.to(t.F64)).to(t.I32))


def _next_after(x: Tile, y: Tile) -> Tile:
    bits = x.as_int()
    moved = ((x < y) ^ (bits < 0)).select(bits + 1, bits - 1).cast("bitcast", x.element)
    moved = x.eq(0).select(copy_sign(bits.like(1).cast("bitcast", x.element), y), moved)
    return (x.is_nan() | y.is_nan()).select(math.nan, x.eq(y).select(y, moved))


def _remainder(x: Tile, y: Tile) -> Tile:
    size, rest = abs(y), abs(x).apply("remf", abs(y))
    is_odd = ~(abs(x).apply("remf", 2 * size) < size)
    is_past = (rest > size - rest) | (rest.eq(size - rest) & is_odd)
    return is_past.select(rest - size, rest) * copy_sign(x.like(1), x)


def _is_finite(x: Tile) -> Tile:
    return abs(x) < math.inf


def _pattern(x: Tile, width: int) -> int:
    """Ones and zeros in turn, so many of each."""
    return ((1 << x.element.bits) - 1) // ((1 << width) + 1)


def _widths(x: Tile) -> list[int]:
    return [1 << n for n in range(x.element.bits.bit_length() - 1)]


def _count_ones(x: Tile) -> Tile:
    for width in _widths(x):
        x = (x & _pattern(x, width)) + (x >> width & _pattern(x, width))
    return x.to(t.I32)


def _reverse_bits(x: Tile) -> Tile:
    for width in _widths(x):
        x = (x & _pattern(x, width)) << width | x >> width & _pattern(x, width)
    return x


def _leading_zeros(x: Tile) -> Tile:
    for width in _widths(x):
        x |= x >> width
    return _count_ones(~x)


def _signed_high_half(x: Tile, y: Tile) -> Tile:
    return x.apply("mulhii", y) - (x < 0).select(y, 0) - (y < 0).select(x, 0)


def _permute_bytes(x: Tile, y: Tile, choices: Tile) -> Tile:
    both = y.to(t.I64, False) << 32 | x.to(t.I64, False)
    picked = [
        ((both >> ((choices >> 4 * n & 7) * 8).to(t.I64)).to(t.I32) & 255) << 8 * n
        for n in range(4)
    ]
    return functools.reduce(Tile.__or__, picked)


_NAMESAKES = "ceil floor cos cosh sin sinh tan tanh exp exp2 log log2 sqrt rsqrt fma pow atan2"
_IN_F64: dict[str, Function] = {
    "log1p": log1p,
    "expm1": _expm1,
    "log10": lambda x: x.apply("log") / math.log(10),
    "exp10": lambda x: x.like(10).apply("pow", x),
    "asin": lambda x: x.apply("atan2", _other_side(x)),
    "acos": lambda x: _other_side(x).apply("atan2", x),
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: copy_sign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x),
    "cbrt": _cbrt,
    "rcbrt": lambda x: 1 / _cbrt(x),
    **dict.fromkeys(("hypot", "norm3d", "norm4d"), _hypot),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *sides: 1 / _hypot(*sides)),
    **dict.fromkeys(("ldexp", "scalbn"), _ldexp),
    "logb": _logb,
    "remainder": _remainder,
    **special.FUNCTIONS,
}
# By their names, less the prefix and any suffix for a type.
FUNCTIONS: dict[str, Function] = {
    **{name: _op(name) for name in _NAMESAKES.split()},
    **{name: _in_f64(function) for name, function in _IN_F64.items()},
    **dict.fromkeys(("abs", "llabs", "fabs"), Tile.__abs__),
    **dict.fromkeys(("rint", "nearbyint"), nearest),
    **dict.fromkeys(("isfinite", "finite"), lambda x: _is_finite(x).to(t.I32, False)),
    **dict.fromkeys(("mulhi", "mul64hi"), _signed_high_half),
    **dict.fromkeys(("umulhi", "umul64hi"), _op("mulhii")),
    "erf": special.erf,
    "atan": lambda x: x.apply("atan2", 1),
    "fmod": _op("remf"),
    "fdivide": _op("divf"),
    "frsqrt_rn": _in_f64(_op("rsqrt")),
    "powi": lambda x, n: x.b.one("fpowi", x.type, x, n),
    "trunc": _truncated,
    "round": _rounded_away,
    "llrint": lambda x: nearest(x).to(t.I64),
    "llround": lambda x: _rounded_away(x).to(t.I64),
    "copysign": copy_sign,
    "fdim": lambda x, y: x.compare("le", y).select(0, x - y),
    "saturate": lambda x: x.apply("maxf", 0).apply("minf", 1),
    "ilogb": _ilogb,
    "nextafter": _next_after,
    "isnan": lambda x: x.is_nan().to(t.I32, False),
    "isinf": lambda x: abs(x).eq(math.inf).to(t.I32, False),
    "signbit": lambda x: (x.as_int() < 0).to(t.I32, False),
    "popc": _count_ones,
    "brev": _reverse_bits,
    "clz": _leading_zeros,
    "ffs": lambda x: x.eq(0).select(0, _count_ones(x ^ x - 1)),
    "byte_perm": _permute_bytes,
}


def _conversion(source: str, target: str, mode: str) -> Function | None:
    element = _TYPES[target]
    if source in ("float", "double") and not element.is_float:
        whole = {"rn": nearest, "rz": _truncated, "rd": _op("floor"), "ru": _op("ceil")}[mode]
        return lambda x: whole(x).to(element, target[0] != "u")
    if mode == "rn":
        return lambda x: x.to(element, source[0] != "u")
    if _TYPES[source] is t.I64:
        return None
    return lambda x: x.to(t.F64, source[0] != "u").cast("ftof", element, rounding_mode=_MODES[mode])


def find(symbol: str) -> Function | None:
    name, types = symbol.removeprefix("__nv_").removeprefix("fast_"), "|".join(_TYPES)
    if found := re.fullmatch(r"[fd]?(add|sub|mul|div|sqrt|rcp|fma)f?_(r[nzdu])", name):
        ours = {"sqrt": "sqrt", "fma": "fma", "rcp": "divf"}.get(found[1], f"{found[1]}f")
        rounded = _op(ours, rounding_mode=_MODES[found[2]])
        return (lambda x: rounded(x.like(1), x)) if found[1] == "rcp" else rounded
    if found := re.fullmatch(rf"({types})2({types})_(r[nzdu])", name):
        return _conversion(*found.groups())
    if cast := re.fullmatch(rf"\w+_as_({types})", name):
        return lambda x: x.cast("bitcast", _TYPES[cast[1]])
    names = (name.removesuffix(suffix) for suffix in ("", "f", "d", "ll"))
    return next(filter(None, map(FUNCTIONS.get, names)), None) if name != symbol else None
