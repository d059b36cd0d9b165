"""The choices that make the same loop fastest on each family of CPUs.

All were measured, and none of them changes a result.
"""

from __future__ import annotations

from typing import NamedTuple


class Prefetch(NamedTuple):
    cache: int  # the level to fetch into; 0 where the CPU does best by itself
    distance: int = 0  # bytes ahead
    spacing: int = 1  # one line in so many is enough to lead the CPU's own prefetchers

    def __bool__(self) -> bool:
        return self.cache > 0


NEVER, TO_L1, TO_L2 = Prefetch(0), Prefetch(1), Prefetch(2)


class Prefetching(NamedTuple):
    """For each pattern of access."""

    next_tile: Prefetch = Prefetch(1, 4096)
    distant_rows: Prefetch = TO_L2  # of a tile with so many that they share the L1 cache's sets
    copy: Prefetch = TO_L1  # a lone loop that moves along a few long rows
    gathered_rows: Prefetch = Prefetch(1, 512)  # the start of each
    one_row: Prefetch = Prefetch(1, 6144)  # that an interchanged loop reads from end to end
    four_rows: Prefetch = Prefetch(1, 256)  # that a jammed loop reads at once
    rows_below: Prefetch = NEVER  # in a reduction down long rows
    rows_of_b: Prefetch = NEVER  # in a skinny product
    columns_of_b: Prefetch = Prefetch(1, 256)  # likewise, if B is transposed
    short_columns: Prefetch = Prefetch(1, 4096)  # of such a B, outside a K loop
    next_operands: Prefetch = TO_L2  # of a K loop, from beyond the L2 cache
    next_sums: Prefetch = TO_L1
    strip_of_b: Prefetch = TO_L1  # from the L2 cache
    unpacked_tiles: Prefetch = TO_L2  # that a K loop is about to pack, and its result's lines
    result: Prefetch = NEVER  # those lines, by the block of sums that will fill them
    rows_of_a: Prefetch = NEVER  # that a K loop reads in place


class Tuning(NamedTuple):
    prefetch: Prefetching = Prefetching()
    nontemporal_stores: bool = False  # results too big for the L3 cache are best stored past it
    strip_cache: int = 2  # the level that a strip of a converted B is sized for
    # From this many bytes on, rows that come from memory are read four at a time; 0 for never.
    jammed_row_bytes: int = 0
    jams_only_shared_rows: bool = False  # those that all read another, which is then read less
    reads_b_by_lines: bool = False  # a line of each row in turn, in a skinny product
    gathers_slowly: bool = False  # its microcode guards the instruction against Downfall
    divides_quickly: bool = False  # by a scalar, no slower than through its corrected inverse
    # A vector of 512 bits takes two turns, so a product has time to read B from L2, and a chain of
    # ops needs three others to overlap with.
    halves_vectors: bool = False
    slows_for_wide_vectors: bool = False  # its clock drops after any instruction on 512 bits
    # A launch with fewer bytes takes microseconds, and is not worth a variant of its own.
    smallest_rewritten: int = 256 << 10
    longest_function: int = 3000  # lines of LLVM IR; a longer one is outlined


def _ahead(distance: int) -> Prefetching:
    return Prefetching(four_rows=Prefetch(1, distance), columns_of_b=Prefetch(1, distance))


ZEN3 = Tuning(
    _ahead(384)._replace(copy=NEVER, unpacked_tiles=NEVER, result=TO_L2),
    nontemporal_stores=True,
    jammed_row_bytes=3072,
)
# It wants 16 KiB on their way to the L2 cache, in all the rows that a loop reads at once.
ZEN4 = Tuning(
    Prefetching(
        next_tile=Prefetch(2, 16 << 10),
        copy=NEVER,
        gathered_rows=Prefetch(2, 512),
        one_row=Prefetch(2, 6144, spacing=4),
        four_rows=Prefetch(2, 4096),
        rows_below=TO_L2,
        rows_of_b=Prefetch(2, 1024),
        columns_of_b=Prefetch(2, 1024),
        short_columns=Prefetch(2, 4096),
    ),
    nontemporal_stores=True,
    jammed_row_bytes=12 << 10,
    jams_only_shared_rows=True,
    reads_b_by_lines=True,
    divides_quickly=True,
    halves_vectors=True,
)
ZEN5 = Tuning(_ahead(768)._replace(strip_of_b=NEVER), nontemporal_stores=True, divides_quickly=True)
ICE_LAKE = ZEN5._replace(
    prefetch=Prefetching(strip_of_b=NEVER), jammed_row_bytes=3072, gathers_slowly=True
)
# Intel's later CPUs with AVX-512 take these too, untimed.
SAPPHIRE_RAPIDS = ICE_LAKE._replace(
    prefetch=Prefetching(strip_of_b=NEVER, rows_of_a=TO_L2),
    reads_b_by_lines=True,
    gathers_slowly=False,
)
SKYLAKE = Tuning(
    Prefetching(unpacked_tiles=NEVER, result=TO_L2),
    strip_cache=1,
    slows_for_wide_vectors=True,
    gathers_slowly=True,
)
OTHERS = Tuning()  # measured on Skylake, with AVX2 alone
