"""Sums in vectors that round just as AMX's do, for the products that AMX cannot take.

AMX takes a chunk of K at a time. It sums the chunk's even terms and its odd terms, each in order
and from zero, and then adds the sum of the two to the total.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilejit.lowering.llvmir.builder import Builder, Variable
from tilejit.lowering.llvmir.values import V

CHUNK_TERMS = 32  # or one op's K, if that is less


class Chunks:
    def __init__(self, b: Builder, totals: Sequence[Variable], terms: int) -> None:
        self.b, self.totals, self.terms = b, totals, terms
        self.nothing = b.const("float", -0.0, totals[0].lanes)  # it changes no sum, not even -0
        self.halves = [[b.variable(self.nothing, "half") for _ in range(2)] for _ in totals]

    def add(self, total: int, term: int, x: V, y: V) -> None:
        half = self.halves[total][term % 2]
        half.set(x.intrinsic("fmuladd", y, half.get()))

    def close_after(self, terms: V) -> None:
        """Add up the chunk, if it ends with this many of the op's terms."""
        with self.b.when((terms & self.terms - 1).eq(0)):
            for total, (even, odd) in zip(self.totals, self.halves, strict=True):
                total.set(total.get() + (even.get() + odd.get()))
                even.set(self.nothing)
                odd.set(self.nothing)
