"""Compares one array as two kernels left it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tilejit.compare.report import ArrayResult, Element
from tilejit.harness.storage import Array, from_bits, to_numbers
from tilejit.ir import types as t

# The other types must be equal. For the 16-bit floats and tf32 this is about two last places.
RTOL = {t.F64: 1e-12, t.F32: 1e-5, t.TF32: 2e-3, t.F16: 2e-3, t.BF16: 1.6e-2}


class Tolerance(NamedTuple):
    rtol: float | None = None
    atol: float | None = None


class Output(NamedTuple):
    element: t.Scalar
    before: Array  # bits
    after: Array

    @property
    def changed(self) -> bool:
        return not np.array_equal(self.before, self.after)

    def numbers(self, bits: Array) -> Array:
        if self.element is t.I1:
            return np.atleast_1d(bits != 0).astype(np.int8)
        bits = np.ascontiguousarray(bits)
        packed = self.element.bits == 4
        return to_numbers(bits if packed else from_bits(bits, self.element), self.element)


def _typical_magnitude(output: Output) -> float:
    """The median of what the kernel wrote, which one huge value does not move."""
    written = np.abs(output.numbers(output.after[output.after != output.before]).astype(np.float64))
    written = written[np.isfinite(written) & (written > 0)]
    return float(np.median(written)) if written.size else 0.0


def compare_outputs(name: str, a: Output, b: Output, tolerance: Tolerance) -> ArrayResult:
    """An element agrees if |b - a| <= atol + rtol * |a|. NaN agrees with NaN alone."""
    ours = a.numbers(a.after)
    theirs = b.numbers(b.after).reshape(ours.shape)
    rtol = atol = 0.0
    with np.errstate(all="ignore"):
        if a.element.is_float or b.element.is_float:
            default = max(RTOL.get(a.element, 0.0), RTOL.get(b.element, 0.0))
            rtol = default if tolerance.rtol is None else tolerance.rtol
            atol = rtol * _typical_magnitude(a) if tolerance.atol is None else tolerance.atol
            ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
            same = (ours == theirs) | np.isnan(ours) & np.isnan(theirs)
            errors = np.where(same, 0.0, np.abs(theirs - ours))
            errors[np.isnan(errors)] = np.inf
            wrong = ~same & (np.isinf(errors) | (errors > atol + rtol * np.abs(ours)))
        else:
            wrong = ours != theirs
            high, low = (f(ours, theirs).astype(np.uint64) for f in (np.maximum, np.minimum))
            errors = high - low  # exact, where a difference of floats would not be

    def element(position: np.intp) -> Element:
        index = tuple(map(int, np.unravel_index(position, ours.shape)))
        return Element(index, ours[index].item(), theirs[index].item(), errors[index].item())

    first = element(wrong.argmax()) if wrong.any() else None
    largest = element(errors.argmax()) if errors.any() else None
    return ArrayResult(name, ours.size, int(wrong.sum()), first, largest, rtol, atol)
