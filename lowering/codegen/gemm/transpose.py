"""Transposes pieces of B's columns, in registers, into the vectors that a product multiplies."""

from __future__ import annotations

from collections.abc import Iterator

from tilejit.ir.shapes import log2
from tilejit.lowering.codegen.gemm.shape import TransposedB
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import from_stored, stored_kind

PIECE_BYTES = 16  # of each column of B at a time: shuffles are cheapest within so many


def across(pieces: list[V], source: TransposedB) -> list[V]:
    """From a piece of words for each lane, a vector for each of their elements in turn."""
    b, side = pieces[0].b, pieces[0].lanes
    squares = _transposed([b.concatenate(pieces[j::side]) for j in range(side)])
    return [term for words in squares for term in _terms(words, source)]


def _terms(words: V, source: TransposedB) -> Iterator[V]:
    """The factors in each word, in order."""
    element, width = source.element, 8 * source.element.bytes
    for shift in range(0, words.bits, width):
        bits = (words.as_int() >> shift).resize(f"i{width}")
        value = from_stored(bits.bitcast(stored_kind(element)), element)
        for convert in source.conversions:
            value = convert(value)
        yield value


def _transposed(rows: list[V]) -> list[V]:
    """Transposes each of the squares that lie side by side, by shuffles of one instruction each."""
    side, lanes = len(rows), rows[0].lanes

    def pick(lane: int, odd: bool) -> int:
        """The even or the odd ones of a square's row, and then those of another row."""
        other, column = divmod(2 * (lane % side) + odd, side)
        return lane - lane % side + column + other * lanes

    for bit in (1 << n for n in range(log2(side))):
        rows = [
            rows[row & ~bit].shuffle(
                [pick(lane, bool(row & bit)) for lane in range(lanes)], rows[row | bit]
            )
            for row in range(side)
        ]
    return rows
