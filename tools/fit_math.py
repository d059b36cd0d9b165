"""Fit the polynomials and tables of the vector math, and write the two coefficients.py."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parents[1] / "lowering" / "numerics" / "math" / "coefficients.py"
TRITON_OUTPUT = Path(__file__).parents[1] / "tilejit" / "triton" / "translate" / "coefficients.py"
PRECISION = {32: 24, 64: 53}
Real = Any  # mpmath has no type annotations
Function = Callable[[Real], Real]


def rounded(x: Real, precision: int) -> Real:
    with mp.workprec(precision):
        return +mp.mpf(x)


def split(x: Real, *precisions: int) -> list[Real]:
    """Parts with so many bits each, which add up to x."""
    parts: list[Real] = []
    for precision in precisions:
        parts.append(rounded(x - sum(parts), precision))
    return parts


def minimax(basis: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Lawson's iteration: least squares, with ever more weight where the error is large."""
    sizes = np.abs(basis).max(axis=0)
    weights = np.ones(len(wanted))
    for _ in range(60):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis / sizes * root[:, None], wanted * root)[0] / sizes
        error = np.abs(basis @ solution - wanted)
        if not error.any():
            break
        weights *= error / error.max() + 1e-9
        weights /= weights.max()
    return solution


def fit(
    f: Function, low: Real, high: Real, degree: int, bits: int, fixed: Sequence[Real] = (1,)
) -> list[Real]:
    """Least relative error. Each coefficient is rounded in turn, and the rest make up for it."""
    count = 200
    angles = [mp.pi * (i + 0.5) / count for i in range(count)]
    points = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    values = [f(x) for x in points]
    basis = np.array(
        [[x**k / y for k in range(degree + 1)] for x, y in zip(points, values, strict=True)], float
    )
    terms = [mp.mpf(c) for c in fixed] + [mp.mpf(0)] * (degree + 1 - len(fixed))
    for free in range(len(fixed), degree + 1):
        for _ in range(2):  # the solver works in f64, so a second pass fits what the first left
            rest = [1 - mp.polyval(terms[::-1], x) / y for x, y in zip(points, values, strict=True)]
            for k, step in enumerate(minimax(basis[:, free:], np.array(rest, float)), free):
                terms[k] += step
        terms[free] = rounded(terms[free], PRECISION[bits])
    return terms


def fit_even(
    f: Function, limit: Real, degree: int, bits: int, fixed: Sequence[Real] = (1,)
) -> list[Real]:
    """A polynomial in x**2, without the terms that were fixed."""
    return fit(lambda z: f(mp.sqrt(z)), 0, mp.mpf(limit) ** 2, degree, bits, fixed)[len(fixed) :]


def fit_odd(
    f: Function, limit: Real, degree: int, bits: int, fixed: Sequence[Real] = (1,)
) -> list[Real]:
    return fit_even(lambda x: f(x) / x, limit, degree, bits, fixed)


def nearly_exact(f: Function, near: Real) -> Real:
    """A float close to `near` whose image under f is very close to a float too."""
    start = np.float32(float(near)).view(np.int32)
    candidates = (start + np.arange(-500, 500, dtype=np.int32)).view(np.float32).tolist()
    return mp.mpf(min(candidates, key=lambda x: abs(rounded(f(mp.mpf(x)), 24) - f(mp.mpf(x)))))


def log_tables(unit: Real) -> list[list[Real]]:
    """For 32 slices of [1, 2): a factor that takes the slice near 1, and minus its logarithm."""
    factors = [1, *(rounded(32 / (mp.mpf(slice) + 32.5), 24) for slice in range(1, 31)), 0.5]
    high, low = zip(*(split(-mp.log(factor) * unit, 24, 24) for factor in factors), strict=True)
    return [factors, list(high), list(low)]


def tanh_tables() -> list[list[Real]]:
    """For each quarter of an octave from 1/16 to 16: a centre, and a polynomial around it."""
    first = int(np.float32(1 / 16).view(np.int32)) >> 21
    rows = {}
    for key in range(first, first + 32):
        low, high = (np.array([key, key + 1], np.int32) << 21).view(np.float32).tolist()
        if key == first:  # this one also serves everything smaller
            rows[key % 32] = [0, *fit(mp.tanh, 0, high, 5, 32, fixed=(0, 1))]
        elif low >= 10:
            rows[key % 32] = [0, 1, 0, 0, 0, 0, 0]
        else:
            centre = nearly_exact(mp.tanh, (low + high) / 2)
            around = lambda r, centre=centre: mp.tanh(centre + r)  # noqa: E731
            rows[key % 32] = [centre, *fit(around, low - centre, high - centre, 5, 32, fixed=())]
    return [[rows[key][column] for key in range(32)] for column in range(7)]


def entries() -> Iterator[tuple[str, str, Any]]:
    """Names, comments and values. A dictionary has a value for each width of float."""
    half_ln2 = mp.ln2 / 2 + 1e-4
    silver = (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1) + 1e-6
    eighth_turn = mp.pi / 4 + 1e-6

    def both(fitter: Callable[..., Any], *args: Any, degrees: tuple[int, int]) -> dict[int, Any]:
        return {bits: fitter(*args, n, bits) for bits, n in zip(PRECISION, degrees, strict=True)}

    yield "LN2", "In parts. An exponent times the first is exact.", {
        32: split(mp.ln2, 15, 24), 64: split(mp.ln2, 41, 53)}  # fmt: skip
    yield "LN2_F32", "In parts.", split(mp.ln2, 24, 24)
    yield "LOG2_E", "In parts.", {bits: split(1 / mp.ln2, p, p) for bits, p in PRECISION.items()}
    yield "PI_F64", "In parts. 24 bits times the first is exact.", split(mp.pi, 29, 53)
    yield "HALF_PI_F64", "In parts. 24 bits times any but the last is exact.", split(
        mp.pi / 2, 29, 29, 29, 53)  # fmt: skip
    yield "QUARTER_PI", "In parts. 3 times the first is exact.", {
        bits: split(mp.pi / 4, p - 2, p) for bits, p in PRECISION.items()}  # fmt: skip
    yield "THIRD_F64", "In parts.", split(mp.mpf(1) / 3, 53, 53)
    yield "EXP", "exp(r) = P(r), for |r| <= ln(2)/2.", both(
        fit, mp.exp, -half_ln2, half_ln2, degrees=(6, 11))  # fmt: skip
    yield "EXP2", "2**r = P(r), for |r| <= 1/2.", both(
        fit, lambda r: 2**r, -0.5, 0.5, degrees=(6, 11))  # fmt: skip
    yield "SINH", "sinh(r) = r + r**3 P(r**2), for |r| <= ln(2)/2.", both(
        fit_odd, mp.sinh, half_ln2, degrees=(3, 6))  # fmt: skip
    yield "COSH", "cosh(r) = 1 + r**2 P(r**2), for |r| <= ln(2)/2.", both(
        fit_even, mp.cosh, half_ln2, degrees=(3, 6))  # fmt: skip
    yield "TANH_F32", "tanh(r) = r + r**3 P(r**2), for |r| <= 3/4.", fit_odd(mp.tanh, 0.75, 6, 32)
    yield "ATANH", "atanh(s) = s + s**3 P(s**2), for |s| <= 3 - sqrt(8).", both(
        fit_odd, mp.atanh, silver, degrees=(3, 7))  # fmt: skip
    yield "ATANH_LONG", "atanh(s) = s + s**3/3 + s**5 P(s**2), beyond a double's precision.", (
        fit_odd(mp.atanh, silver, 9, 64, fixed=(1, mp.mpf(1) / 3)))  # fmt: skip
    yield "SIN_SHORT", "sin(r) = r + r**3 P(r**2) to 43 bits, for |r| <= pi/2.", fit_odd(
        mp.sin, 2 * eighth_turn, 6, 64)  # fmt: skip
    yield "SIN_F64", "sin(r) = r + r**3 P(r**2), for |r| <= pi/4.", fit_odd(
        mp.sin, eighth_turn, 6, 64)  # fmt: skip
    yield "COS_F64", "cos(r) = 1 - r**2/2 + r**4 P(r**2), for |r| <= pi/4.", fit_even(
        mp.cos, eighth_turn, 7, 64, fixed=(1, -0.5))  # fmt: skip
    yield "ATAN", "atan(r) = r + r**3 P(r**2), for |r| <= 1/2.", both(
        fit_odd, mp.atan, 0.5, degrees=(5, 13))  # fmt: skip
    for name, unit in (("LOG", mp.mpf(1)), ("LOG2", 1 / mp.ln2)):
        yield f"{name}_TABLES", "By the top 5 fraction bits: f, and -log(f) in parts.", (
            log_tables(unit))  # fmt: skip
        near_one = lambda r, unit=unit: unit * mp.log1p(r) / r  # noqa: E731
        yield f"{name}_NEAR_ONE", f"{name.lower()}(1 + r) = r P(r), for -1/64 <= r <= 1/32.", fit(
            near_one, -1 / 64, 1 / 32, 3, 32, fixed=())  # fmt: skip
    yield "TANH_TABLES", "By bits 21 to 25 of x: a centre c, then the terms of P(x - c).", (
        tanh_tables())  # fmt: skip


def triton_entries() -> Iterator[tuple[str, str, Any]]:
    centre = 3.75

    def scaled_erfc(mapped: Real) -> Real:
        if mapped == 1:
            return 1 / mp.sqrt(mp.pi)
        x = centre * (1 + mapped) / (1 - mapped)
        return (x + 0.5) * mp.exp(x * x) * mp.erfc(x)

    def interpolated(f: Function, low: Real, high: Real, degree: int, bits: int) -> list[Real]:
        return [rounded(c, PRECISION[bits]) for c in mp.chebyfit(f, [low, high], degree + 1)[::-1]]

    def small(square: Real) -> Real:
        return 2 / mp.sqrt(mp.pi) * mp.hyp1f1(0.5, 1.5, -square) - 1

    yield "ERF", "erf(x) = x + x P(x**2), for |x| <= 1.", {
        bits: interpolated(small, 0, 1, n, bits) for bits, n in ((32, 6), (64, 12))}  # fmt: skip
    yield "LOG_ERFC_F32", "log(erfc(1 + r)) = P(r), for 0 <= r <= 3.", interpolated(
        lambda r: mp.log(mp.erfc(1 + r)), 0, 3, 9, 32)  # fmt: skip
    yield "ERFC_CENTRE", "The c below.", centre
    yield "ERFC", "(x + 1/2) exp(x**2) erfc(x) = P((x - c) / (x + c)), for x >= 0.", interpolated(
        scaled_erfc, -1, 1, 24, 64)  # fmt: skip


def literal(value: Any, indent: str = "") -> str:
    inner = indent + "    "
    if isinstance(value, float):
        return repr(value)
    if isinstance(value, dict):
        lines = [f"{inner}{bits}: {literal(item, inner)}," for bits, item in value.items()]
        return "\n".join(["{", *lines, "}"])
    if isinstance(value[0], list):
        return "\n".join(["[", *(f"{inner}{literal(row, inner)}," for row in value), "]"])
    # Nine digits tell one float from the next, but a double needs them all.
    is_single = all(rounded(x, 24) == x for x in value)
    text = ", ".join(repr(float(f"{float(x):.9g}" if is_single else x)) for x in value)
    if len(text) < 72:
        return f"[{text}]"
    body = textwrap.fill(text + ",", 100, initial_indent=inner, subsequent_indent=inner)
    return f"[\n{body}\n{indent}]"


def main() -> None:
    mp.mp.prec = 200
    for path, listed in (TRITON_OUTPUT, triton_entries), (OUTPUT, entries):
        parts = ['"""Written by tools/fit_math.py. Polynomials start with their lowest power."""\n']
        parts.append("# fmt: off")
        parts += [f"# {comment}\n{name} = {literal(value)}\n" for name, comment, value in listed()]
        path.write_text("\n".join(parts))


if __name__ == "__main__":
    main()
