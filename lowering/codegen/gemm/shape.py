"""What a microkernel is made for, and what it is called with."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tilejit.ir import types as t
from tilejit.lowering import abi
from tilejit.lowering.codegen.gemm.amx_order import CHUNK_TERMS
from tilejit.lowering.llvmir.values import V, bits_of
from tilejit.lowering.target.machine import LINE, Caches, Machine
from tilejit.lowering.target.products import SHALLOW_DEPTH, Dot
from tilejit.lowering.target.tuning import Prefetching

# Two of packing.Place; how much of K needs multiplying; and the columns that a transposed B has.
PAIR = abi.Layout("*a a_stride a_strip *b b_stride b_strip depth width")
Pair = dict[str, V]
LONG_ROW_BYTES = 1024
_FEWEST_SUMS = 8  # that hide the latency of a multiply-add
_FEWEST_BF16_SUMS = 12  # and of a dot of bf16


class TransposedB(NamedTuple):
    """B lies transposed, with elements that these functions, in turn, make into factors."""

    element: t.Element
    conversions: tuple[Callable[[V], V], ...]
    rounds_as: Dot | None  # the instruction that would take more rows


class Shape(NamedTuple):
    kind: str
    m: int
    n: int
    k: int
    lanes: int
    vectors: int  # in each row of the register block
    rows: int
    steps: int  # along K in each trip of the main loop
    caches: Caches
    prefetch: Prefetching
    a_in_place: bool = False  # if not, A is packed by rows
    in_k_loop: bool = False  # a K loop, whose operands come from beyond the L2 cache
    apart: bool = False  # each step is summed from zero, and then added to the rest
    skinny: bool = False  # for a few rows: B, read just once, need not be packed in strips
    dot: Dot | None = None  # then `k` counts words of several elements
    slow: bool = False  # the dot's slow form, which is exact for all operands
    parts: int = 1  # each pair stands for so many of the kernel's own `mma` ops
    transposed_b: TransposedB | None = None
    stops_early: bool = False  # at each pair's `depth`, as a K loop always does
    has_epilogue: bool = False  # the sums end in the call's `result`, with rows `pitch` bytes apart
    narrows_to: t.Element | None = None  # on their way there, unless `result` is `out`
    fetched_size: int = 0  # or `result` is only prefetched, and has elements of so many bytes
    has_fast_dots: bool = False  # its dots are so quick that B must come from the L1 cache
    is_shallow: bool = False  # it takes so few pairs at a time that a strip of B stays in L1

    @property
    def step(self) -> int:
        """How much of K one of those takes."""
        return self.k // self.parts

    @property
    def on_amx(self) -> bool:
        return bool(self.dot and self.dot.amx)

    @property
    def chunk(self) -> int:
        """The words of K that an AMX instruction takes."""
        return min(CHUNK_TERMS // 2, self.step)

    @property
    def size(self) -> int:
        return bits_of(self.kind) // 8

    @property
    def strip(self) -> int:
        return self.lanes * self.vectors

    @property
    def fewest_sums(self) -> int:
        return _FEWEST_BF16_SUMS if self.dot and self.dot.is_float else _FEWEST_SUMS

    @property
    def near_bytes(self) -> int:
        """Of a strip of B that stays in the L1 cache."""
        return self.caches.l1 // 2

    @property
    def depth(self) -> int:
        """How many pairs go through the registers at a time."""
        if self.is_shallow and self.k <= SHALLOW_DEPTH and not self.has_narrow_strips:
            return max(1, self.near_bytes // (self.strip * self.size * self.k))
        most = self.caches.l2 // 256  # bytes of each row of A, so that a strip of B stays in L2
        row_bytes = most // 2 if self.has_narrow_strips else most
        if self.has_narrow_strips and self.k < 64:  # many short pieces crowd the same cache sets
            row_bytes //= 2
        if self.has_fast_dots:
            row_bytes = most // 4
        return max(1, row_bytes // self.size // self.k)

    @property
    def has_narrow_strips(self) -> bool:
        """As with AVX2 and NEON. At half the depth, such a strip stays in the L1 cache."""
        return self.strip * self.size <= LINE

    @property
    def jams_rows(self) -> bool:
        """Whether B's long rows are read a few at a time, which the CPU's prefetcher can follow."""
        plain = not (self.apart or self.dot)
        return self.skinny and plain and self.n * self.size >= LONG_ROW_BYTES

    @property
    def unroll(self) -> int:
        return min(1 if self.slow or (self.skinny and self.vectors > 1) else self.steps, self.k)

    @property
    def streams_b(self) -> bool:
        """Whether a strip of B is too big for the L1 cache, and is worth prefetching into it."""
        depth = self.k * (self.depth if self.in_k_loop else 1)
        return (
            not self.skinny
            and self.vectors > 2
            and depth * self.strip * self.size > self.near_bytes
        )

    @property
    def has_edge_blocks(self) -> bool:
        """Whether up to half a strip at the right edge goes one vector at a time."""
        moves_a = self.dot is not None and self.dot.moves_a
        return (
            self.in_k_loop and self.vectors == 4 and self.m >= 16 and not (self.skinny or moves_a)
        )

    def rounded_columns(self, columns: V) -> V:
        """How many columns the kernel computes when asked for these."""
        by_strips, by_vectors = (columns + (n - 1) & -n for n in (self.strip, self.lanes))
        if not self.has_edge_blocks:
            return by_strips
        return (by_strips - by_vectors >= self.strip // 2).select(by_vectors, by_strips)

    def as_skinny(self) -> Shape:
        return self._replace(skinny=True, rows=min(self.m, 4), has_epilogue=False, fetched_size=0)

    def with_all_registers(self, height: int) -> Shape:
        """For a B that is never packed, so that its strips may have any width."""
        rows = min(self.rows, height)
        vectors = max(self.vectors, min(self.n // self.lanes, _FEWEST_SUMS // rows))
        return self if self.jams_rows else self._replace(rows=rows, vectors=vectors)

    def as_slow_path(self) -> Shape:
        apart = self.apart or self.kind == "i32"  # each op saturates
        rows = min(self.m, 2)
        return self._replace(slow=True, in_k_loop=False, apart=apart, rows=rows, has_epilogue=False)


def shape_for(machine: Machine, prefetch: Prefetching, kind: str, m: int, n: int, k: int) -> Shape:
    rows, widest = machine.register_block
    lanes = min(n, machine.vector_bytes * 8 // bits_of(kind))
    vectors = min(widest, n // lanes)
    # AMD's wide cores have issue slots to spare, and half the code compiles sooner.
    steps = 2 if machine.is_amd and machine.avx512 and vectors == widest else 4
    rows = min(m, rows if vectors == widest else 8)
    return Shape(kind, m, n, k, lanes, vectors, rows, steps, machine.caches, prefetch)


class Call(NamedTuple):
    """Add the pairs' products to `out`, or to zero if `fresh`, in these rows and columns."""

    out: V
    pairs: V
    length: V
    fresh: V
    rows: V
    columns: V
    queue: V
    queue_end: V
    result: V
    pitch: V

    def pair(self, number: V) -> Pair:
        record = PAIR.at(self.pairs, number)
        return {name: record[name] for name in PAIR.fields}

    def adjoin(self, first: V, second: V, shape: Shape) -> V:
        """Whether, with a transposed B, the second pair goes on in memory where the first ends."""
        assert shape.transposed_b
        sizes = {"a": shape.size, "b": shape.transposed_b.element.bytes}
        one, other, goes_on = self.pair(first), self.pair(second), first.b.const("i1", 1)
        for side, size in sizes.items():
            goes_on &= other[side].eq(one[side].offset(shape.k * size))
        for name in ("a_stride", "b_stride", "width"):
            goes_on &= other[name].eq(one[name])
        return goes_on
