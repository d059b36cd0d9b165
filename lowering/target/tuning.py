"""The choices that make the same loop fastest on each family of CPUs. All were measured.

None of them changes a result.
"""

from __future__ import annotations

from typing import NamedTuple

L1, L2 = 3, 2  # as llvm.prefetch numbers them


class Tuning(NamedTuple):
    best_cache: int  # where to prefetch what is wanted soon
    follows_copies: bool = False  # plain copies are fastest with no prefetches
    follows_products: bool = False  # and so is a K loop's packing
    follows_strips: bool = False  # and a product that reads its strip of B from L2
    awaits_rows_of_a: bool = False  # that a product reads in place, unless it fetches the next ones
    keeps_strips_near: bool = False  # in L1, though the sums then leave the registers more often
    # Bytes to keep on their way to L2, in all the rows that a light loop reads at once. With none,
    # the CPU's own prefetchers bring them that far.
    in_flight: int = 0
    just_ahead: int = 256  # and then, the bytes of each row to keep on their way to L1
    sampled_lines: int = 1  # along a single row, one prefetch in so many lines leads the CPU on
    reads_rows_in_turn: bool = False  # a line at a time, in a product of a few rows
    favours_the_stack: bool = False  # for sums that a loop over long rows updates in memory
    evicts_shared_rows: bool = False  # from L1, while it walks along one long row at a time
    skews_columns: bool = False  # of a transposed B, if eight would fill a set of the L1 cache
    # From this many bytes on, rows that come from memory may be walked four at a time.
    long_row: int = 3072
    nontemporal: bool = False  # results too big for the L3 cache are best stored past it
    divides_quickly: bool = False  # by a scalar, no slower than through its corrected inverse
    # A vector of 512 bits takes two turns, so a product has time to read B from L2, and a chain of
    # ops needs three others to overlap with.
    # A light loop that streams from the L3 cache is faster on vectors of 256 bits.
    halves_vectors: bool = False
    slows_for_wide_vectors: bool = False  # its clock drops after any instruction on 512 bits

    def ahead_in(self, rows: int) -> tuple[int, int]:
        """How many bytes ahead to prefetch in each of so many rows, and into which cache."""
        return (self.in_flight // rows, L2) if self.in_flight else (self.just_ahead, L1)


ZEN3 = Tuning(
    L1,
    follows_copies=True,
    follows_products=True,
    just_ahead=384,
    skews_columns=True,
    favours_the_stack=True,
    nontemporal=True,
)
ZEN4 = Tuning(
    L2,
    follows_copies=True,
    in_flight=16 << 10,
    sampled_lines=4,
    reads_rows_in_turn=True,
    evicts_shared_rows=True,
    long_row=12 << 10,
    nontemporal=True,
    divides_quickly=True,
    halves_vectors=True,
)
ZEN5 = Tuning(L1, follows_strips=True, just_ahead=768, nontemporal=True, divides_quickly=True)
ICE_LAKE = Tuning(
    L1, follows_strips=True, favours_the_stack=True, nontemporal=True, divides_quickly=True
)
# Intel's later CPUs with AVX-512 take these too, untimed.
SAPPHIRE_RAPIDS = ICE_LAKE._replace(awaits_rows_of_a=True, reads_rows_in_turn=True)
SKYLAKE = Tuning(L1, follows_products=True, keeps_strips_near=True, slows_for_wide_vectors=True)
OTHERS = Tuning(L1)  # measured on Skylake, with AVX2 alone
