"""What a comparison finds, as objects, as text and as JSON."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilejit.errors import Location

SEMANTICS, PERFORMANCE, RESULTS = "semantics", "performance", "results"


def _place_json(location: Location | None) -> dict[str, Any] | None:
    if location is None:
        return None
    quote = location.quote()
    place = {
        "file": location.file,
        "line": location.line,
        "text": quote[0].strip() if quote else "",
    }
    return place | ({"origin": _place_json(location.origin)} if location.origin else {})


def _place_lines(label: str, location: Location | None) -> list[str]:
    if location is None:
        return []
    lines = [f"  {label}: {location}", *(f"   {line}" for line in location.quote()[:1])]
    return lines + _place_lines("from", location.origin)


def _number_json(number: float) -> float | str:
    return number if math.isfinite(number) else str(number)


class Finding(NamedTuple):
    """A difference, or an assumption."""

    kind: str
    message: str
    a: Location | None
    b: Location | None
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        places = [*_place_lines("A", self.a), *_place_lines("B", self.b)]
        return "\n".join([f"{self.kind}: {self.message}", *places,
                          *(f"  note: {note}" for note in self.notes)])  # fmt: skip

    def to_json(self) -> dict[str, Any]:
        return {"class": self.kind, "message": self.message, "a": _place_json(self.a),
                "b": _place_json(self.b), "notes": list(self.notes)}  # fmt: skip


class Element(NamedTuple):
    """One element of an array, after each kernel."""

    position: tuple[int, ...]
    a: float
    b: float
    error: float

    def __str__(self) -> str:
        return f"at {list(self.position)}: {self.a!r} in A, {self.b!r} in B"

    def to_json(self) -> dict[str, Any]:
        numbers = {name: _number_json(getattr(self, name)) for name in ("a", "b", "error")}
        return {"index": list(self.position), **numbers}


class ArrayResult(NamedTuple):
    """An array that either kernel changed."""

    name: str
    size: int
    mismatches: int
    first: Element | None
    largest: Element | None
    rtol: float
    atol: float

    def __str__(self) -> str:
        limits = f"rtol {self.rtol:g}, atol {self.atol:.3g}" if self.rtol or self.atol else "exact"
        count = f"{self.mismatches} of {self.size} elements differ"
        lines = [
            f"{self.name}: {count if self.first else f'all {self.size} elements agree'} ({limits})"
        ]
        if self.first:
            lines.append(f"  first mismatch {self.first}")
        if self.largest:
            lines.append(f"  largest error {self.largest.error:.3g} {self.largest}")
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name, "elements": self.size, "mismatches": self.mismatches,
            "first_mismatch": self.first.to_json() if self.first else None,
            "largest_error": self.largest.to_json() if self.largest else None,
            "rtol": self.rtol, "atol": self.atol,
        }  # fmt: skip


@dataclass(repr=False)
class Comparison:
    """Public: `verdict`, `to_json()` and `str()`."""

    differences: list[Finding] = field(default_factory=list)
    assumptions: list[Finding] = field(default_factory=list)
    mapping: dict[str, str | int | float] = field(default_factory=dict)
    arrays: list[ArrayResult] | None = None  # None unless the kernels were run

    @property
    def verdict(self) -> str:
        deciding = [d for d in self.differences if self.arrays is None or d.kind == RESULTS]
        return "different" if deciding else "equivalent"

    def to_json(self) -> dict[str, Any]:
        report: dict[str, Any] = {
            "verdict": self.verdict,
            "differences": [finding.to_json() for finding in self.differences],
            "assumptions": [finding.to_json() for finding in self.assumptions],
        }
        if self.mapping:
            report["mapping"] = self.mapping
        if self.arrays is not None:
            report["run"] = [array.to_json() for array in self.arrays]
        return report

    def _summary(self) -> str:
        if self.arrays is not None:
            return f"{self.verdict}, by the results on these arguments"
        count = len(self.differences or self.assumptions)
        things = f"{count} {'difference' if self.differences else 'assumption'}{'s' * (count > 1)}"
        if self.differences:
            return f"different: {things}"
        return f"equivalent, under {things}" if count else "equivalent"

    def __str__(self) -> str:
        parts = [str(finding) for finding in (*self.differences, *self.assumptions)]
        if self.mapping:
            pairs = " ".join(f"{ours}={theirs}" for ours, theirs in self.mapping.items())
            parts.insert(0, f"parameters, B=A: {pairs}")
        parts += map(str, self.arrays or ())
        if self.arrays == [] and self.verdict == "equivalent":
            parts.append("note: neither kernel changed any array, so this run shows little")
        return "\n\n".join([*parts, self._summary()])

    def __repr__(self) -> str:
        return f"<tilejit comparison: {self._summary()}>"

    def __bool__(self) -> bool:
        # Otherwise `assert tilejit.diff(a, b)` would pass for any two kernels.
        raise TypeError('a comparison is neither true nor false; test .verdict == "equivalent"')
