"""The choices that make the same loop fastest on each family of CPUs. All were measured.

None of them changes a result.
"""

from __future__ import annotations

from typing import NamedTuple

L1, L2 = 3, 2  # as llvm.prefetch numbers them
_JUST_AHEAD = 256  # bytes


class Habits(NamedTuple):
    best_cache: int = L2  # where to prefetch what is wanted soon
    follows_copies: bool = False  # plain copies are fastest with no prefetches
    follows_products: bool = False  # and so is a K loop's packing
    follows_strips: bool = False  # and a product that reads its strip of B from L2
    # Bytes to keep on their way to L2, in all the rows that a light loop reads at once. With none,
    # the CPU's own prefetchers bring them that far.
    in_flight: int = 0
    sampled_lines: int = 1  # along a single row, one prefetch in so many lines leads the CPU on
    favours_the_stack: bool = False  # for sums that a loop over long rows updates in memory
    evicts_shared_rows: bool = False  # from L1, while it walks along one long row at a time
    # From this many bytes on, rows that come from memory may be walked four at a time.
    long_row: int = 3072
    bypasses: bool = False  # results too big for the L3 cache are best stored past it
    divides_quickly: bool = False  # by a scalar, no slower than through its corrected inverse
    # A vector of 512 bits takes two turns, so a product has time to read B from L2, and a chain of
    # ops needs three others to overlap with.
    # A light loop that streams from the L3 cache is faster on vectors of 256 bits.
    halves_vectors: bool = False

    def ahead_in(self, rows: int) -> tuple[int, int]:
        """How many bytes ahead to prefetch in each of so many rows, and into which cache."""
        return (self.in_flight // rows, L2) if self.in_flight else (_JUST_AHEAD, L1)


ZEN3 = Habits(L1, follows_copies=True, follows_products=True, favours_the_stack=True, bypasses=True)
ZEN4 = Habits(
    L2,
    follows_copies=True,
    in_flight=16 << 10,
    sampled_lines=4,
    evicts_shared_rows=True,
    long_row=12 << 10,
    bypasses=True,
    divides_quickly=True,
    halves_vectors=True,
)
ZEN5 = Habits(L1, bypasses=True)
# Intel's later CPUs with AVX-512 take these too, untimed.
ICE_LAKE = Habits(
    L1, follows_strips=True, favours_the_stack=True, bypasses=True, divides_quickly=True
)
OTHERS = Habits()  # measured on Intel's Skylake
