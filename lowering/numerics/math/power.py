"""Powers, with the special cases of C's `pow`, and the reciprocal square root."""

from __future__ import annotations

import math
from collections.abc import Callable

from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.math.basics import (
    at_least,
    at_most,
    exact_product,
    flip_sign,
    in_double,
    is_finite,
    magnitude,
    mul_add,
    ordered_sum,
    out_of_line,
    sign_bit,
)
from tilejit.lowering.numerics.math.exponential import exp2, exp_of_pair
from tilejit.lowering.numerics.math.logarithm import log_as_pair, log_of_positive

# Constant exponents for which plain arithmetic is accurate and gets every special case right.
SHORTCUTS: dict[float, Callable[[V], V]] = {
    -1: lambda x: 1 / x,
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}
_DECISIVE = 2.0**70  # any base but 1 overflows or vanishes by this power


def rsqrt(x: V) -> V:
    """Not the CPU's own estimate, whose bits differ between makers."""
    return 1 / x.intrinsic("sqrt")


def float_power(x: V, y: V) -> V:
    if y.known in SHORTCUTS:
        return SHORTCUTS[y.known](x)
    return out_of_line("pow", _float_power, x, y)


def integer_power(x: V, n: V) -> V:
    n = n.resize("i64", signed=True)
    if n.known in SHORTCUTS:
        return SHORTCUTS[n.known](x)
    return out_of_line("powi", _integer_power, x, n)


def _float_power(x: V, y: V) -> V:
    whole = y.intrinsic("trunc")
    is_integer = whole.eq(y)
    is_odd = is_integer & (whole * 0.5).intrinsic("trunc").ne(whole * 0.5)
    result = _signed_power(x, y, y.like(0), is_odd)
    return ((x < 0) & is_finite(x) & ~is_integer).select(math.nan, result)


def _integer_power(x: V, n: V) -> V:
    # Even a double may be too short for n.
    high, low = (part.cast("sitofp", "double") for part in (n & -2048, n & 2047))
    return _signed_power(x, *ordered_sum(high, low), n.resize("i1"))


def _signed_power(x: V, y: V, y_tail: V, is_odd: V) -> V:
    base = magnitude(x)
    y = at_least(at_most(y, _DECISIVE), -_DECISIVE)
    if x.bits == 32:
        size = in_double(lambda base, y: exp2(y * log_of_positive(base, base_two=True)), base, y)
    else:
        log, log_tail = log_as_pair(base)
        product, lost = exact_product(log, y)
        size = exp_of_pair((product, mul_add(log_tail, y, mul_add(log, y_tail, lost))))
    extreme = (base.eq(0) ^ (y > 0)).select(x.like(math.inf), 0)
    size = (base.eq(0) | base.eq(math.inf)).select(extreme, size)
    size = (base.compare("uno", base) | y.compare("uno", y)).select(math.nan, size)
    size = (y.eq(0) | base.eq(1)).select(1, size)
    return flip_sign(size, is_odd.select(sign_bit(x), 0))
