"""The error function, the gamma function and their relatives. All but `erf` take f64 alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilejit.ir import types as t
from tilejit.ir.transform.builder import Tile
from tilejit.triton.translate import coefficients

_ROOT_PI, _ROOT_HALF = math.sqrt(math.pi), math.sqrt(0.5)
_ROOT_HALF_ERROR = -4.833646656726457e-17  # what f64 leaves out of it
_PI_ERROR = 1.2246467991473532e-16
_STIRLING_FROM = 12
_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156


def copy_sign(x: Tile, sign: Tile) -> Tile:
    return (sign.as_int() < 0).select(-abs(x), abs(x))


def nearest(x: Tile) -> Tile:
    """Ties go to even. Past this size every float is whole."""
    whole = 2.0 ** (23 if x.element is t.F32 else 52)
    return (abs(x) < whole).select(copy_sign(abs(x) + whole - whole, x), x)


def log1p(x: Tile) -> Tile:
    total = 1 + x
    lost, plain = (x - (total - 1)) / total, total.apply("log")
    return total.eq(1).select(x, lost.is_nan().select(plain, plain + lost))


def _polynomial(x: Tile, terms: Sequence[float]) -> Tile:
    total = x.like(terms[-1])
    for term in terms[-2::-1]:
        total = total.apply("fma", x, term)
    return total


def _exp_of_square(x: Tile, sign: int) -> Tile:
    """The square's rounding error would grow with it."""
    x = abs(x).apply("minf", 40, propagate_nan=True)
    square = x * x
    return (square * sign).apply("exp") * (1 + x.apply("fma", x, -square) * sign)


def _scaled_erfc(size: Tile) -> Tile:
    """exp(x^2) erfc(x) for x >= 0, in the variable of Shepherd and Laframboise."""
    centre = coefficients.ERFC_CENTRE
    mapped = (size - centre).apply("minf", 1e300) / (size + centre).apply("minf", 1e300)
    return _polynomial(mapped, coefficients.ERFC) / (size + 0.5)


def erfc(x: Tile) -> Tile:
    tail = _exp_of_square(x, -1) * _scaled_erfc(abs(x))
    return (x < 0).select(2 - tail, tail)


def erf(x: Tile) -> Tile:
    size = abs(x)
    small = x.apply("fma", _polynomial(x * x, coefficients.ERF[x.element.bits]), x)
    if x.element is t.F32:
        tail = _polynomial(size.apply("minf", 4) - 1, coefficients.LOG_ERFC_F32).apply("exp")
    else:
        tail = _exp_of_square(x, -1) * _scaled_erfc(size)
    return (size > 1).select(copy_sign(1 - tail, x), small)


def _erfcx(x: Tile) -> Tile:
    tail = _scaled_erfc(abs(x))
    return (x < 0).select(2 * _exp_of_square(x, 1) - tail, tail)


def _normal_cdf(x: Tile) -> Tile:
    x = x.apply("maxf", -50, propagate_nan=True).apply("minf", 50, propagate_nan=True)
    z = x * -_ROOT_HALF
    lost, total = x.apply("fma", -_ROOT_HALF, -z) - x * _ROOT_HALF_ERROR, erfc(z)
    return 0.5 * (z > 1).select(total - 2 * z * lost * total, total)


def _inverse(value: Tile, tail: Tile) -> Tile:
    """The x >= 0 with this erf and this erfc, by Newton's method from Winitzki's guess."""
    is_small = value < 0.5
    log_tail = tail.apply("log")
    logarithm = is_small.select(log1p(-value * value), log_tail + log1p(value))
    middle = 2 / (math.pi * 0.147) + 0.5 * logarithm
    x = ((middle * middle - logarithm / 0.147).apply("sqrt") - middle).apply("sqrt")
    x = (value < 0.01).select(value * (_ROOT_PI / 2), x)
    for _ in range(3):
        scaled = _scaled_erfc(x)
        near = (value - x.apply("fma", _polynomial(x * x, coefficients.ERF[64]), x)) * (
            x * x
        ).apply("exp")
        far = (scaled.apply("log") - x.apply("fma", x, log_tail)) * scaled
        x += is_small.select(near, far) * (_ROOT_PI / 2)
    return tail.eq(0).select(math.inf, x)


def _erfc_inverse(y: Tile) -> Tile:
    return copy_sign(_inverse(abs(1 - y), (y > 1).select(2 - y, y)), 1 - y)


def _half_turns(x: Tile, is_cosine: bool) -> Tile:
    """sin(pi x) or cos(pi x), which is exactly 0 where it should be."""
    quarters = nearest(2 * (rest := x.apply("remf", 2)))
    rest, quadrant = rest - 0.5 * quarters, quarters.to(t.I32) + int(is_cosine)
    angle = rest.apply("fma", math.pi, rest * _PI_ERROR)
    size = (quadrant & 1).eq(0).select(angle.apply("sin"), angle.apply("cos"))
    return (quadrant & 2).eq(0).select(size, 0 - size)


def _raised(x: Tile) -> tuple[Tile, Tile, Tile]:
    """An x + n that suits Stirling's series, gamma(x + n) / gamma(x), and that series."""
    product, steps = x.like(1), x.like(0)
    for step in range(_STIRLING_FROM):
        is_low = x + step < _STIRLING_FROM
        product, steps = (
            is_low.select(product * (x + step), product),
            is_low.select(step + 1, steps),
        )
    raised = x + steps
    lost = (x - (raised - steps)) * math.log(_STIRLING_FROM)  # times the slope of log(gamma)
    return raised, product, _polynomial(1 / (raised * raised), _STIRLING) / raised + lost


def _log_gamma(x: Tile) -> Tile:
    raised, product, series = _raised(size := abs(x))
    total = (
        (raised - 0.5) * (raised.apply("log") - 1) + (0.5 * math.log(2 * math.pi) - 0.5) + series
    )
    total = (size.eq(1) | size.eq(2)).select(0, total - product.apply("log"))
    reflected = (math.pi / abs(_half_turns(x, False))).apply("log") - size.apply("log") - total
    return size.eq(math.inf).select(size, (x < 0).select(reflected, total))


def _gamma(x: Tile) -> Tile:
    raised, product, series = _raised(abs(x).apply("minf", 200, propagate_nan=True))
    half = raised.apply("pow", 0.5 * raised - 0.25)
    total = (
        half
        * (-raised).apply("exp")
        * series.apply("exp")
        * math.sqrt(2 * math.pi)
        / product
        * half
    )
    sine = _half_turns(x, False)
    reflected = sine.eq(0).select(math.nan, math.pi / sine / (abs(x) * total))
    return x.eq(0).select(1 / x, (x < 0).select(reflected, total))


FUNCTIONS: dict[str, Callable[[Tile], Tile]] = {
    "erfc": erfc,
    "erfcx": _erfcx,
    "normcdf": _normal_cdf,
    "erfinv": lambda y: copy_sign(_inverse(abs(y), 1 - abs(y)), y),
    "erfcinv": _erfc_inverse,
    "normcdfinv": lambda p: _erfc_inverse(2 * p) * -math.sqrt(2),
    "sinpi": lambda x: _half_turns(x, False),
    "cospi": lambda x: _half_turns(x, True),
    "lgamma": _log_gamma,
    "tgamma": _gamma,
}
