"""The microkernel for a few rows and a transposed B, whose squares it transposes in registers.

Summing along the lanes would be quicker, but a row's result would then depend on how many rows
the launch has. So each vector of sums is one chain of multiply-adds, and several run at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

from tilejit.ir.shapes import log2
from tilejit.lowering.codegen.core.prefetch import fetch
from tilejit.lowering.codegen.gemm.amx_order import CHUNK_TERMS, Chunks
from tilejit.lowering.codegen.gemm.shape import PAIR, Call, Shape, TransposedB
from tilejit.lowering.codegen.gemm.skinny import start_sums
from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import from_stored, stored_kind
from tilejit.lowering.target.machine import LINE
from tilejit.lowering.target.tuning import Prefetch

_PAGE = 4096  # columns a multiple of this apart share the L1 cache's sets

_PIECE_BYTES = 16  # of each column of B at a time: shuffles are cheapest within so many


def define_skinny_transposed(b: Builder, shape: Shape, source: TransposedB) -> None:
    call = Call(*b.args)
    start_sums(b, shape, call, call.rows + (shape.rows - 1) & -shape.rows)
    # Chains that kept in step would push each other's lines out of the cache.
    pair_bytes = shape.k * source.element.bytes
    apart = _PAGE // shape.vectors // pair_bytes
    lag = (call.length >> log2(shape.vectors)).intrinsic("smin", apart if shape.in_k_loop else 0)
    chains = [_Chain(b, shape, pair_bytes, n, lag * n) for n in range(shape.vectors)]
    if joins_pairs := shape.in_k_loop and not shape.apart:
        _count_runs(b, shape, call, pair_bytes)
    with b.when(call.length > 0), b.forever() as done:
        readers = [chain.start_run() for chain in chains]
        run = reduce(_least, (chain.run() for chain in chains)) if joins_pairs else b.i64(1)
        _add_run(b, shape, source, readers, run)
        for chain, reader in zip(chains, readers, strict=True):
            chain.end_run(run, [total.get() for total in reader.sums])
        b.jump_if(chains[-1].left.get() >= call.columns, done)
    b.ret()


def _least(one: V, other: V) -> V:
    return one.intrinsic("smin", other)


def _pairs_ahead(shape: Shape, pair_bytes: int) -> int:
    return max(1, shape.prefetch.columns_of_b.distance // pair_bytes)


def _count_runs(b: Builder, shape: Shape, call: Call, pair_bytes: int) -> None:
    """Sets each pair's `depth` to the number of pairs, from it on, that adjoin in memory.

    One loop takes such a run. It also ends where the prefetches move on to the next strip.
    """
    run = b.variable(b.i64(0), "run")
    with b.loop(call.length) as later:
        number = call.length - 1 - later
        goes_on = call.adjoin(number, number + _least(later, b.i64(1)), shape)
        goes_on &= ~later.eq(_pairs_ahead(shape, pair_bytes))
        run.set(goes_on.select(run.get(), 0) + 1)
        PAIR.at(call.pairs, number)["depth"] = run.get()


class _Reader:
    """Where a chain is in its run of pairs."""

    def __init__(self, a: list[V], corner: V, stride: V, sums: list[V], ahead: V) -> None:
        b, self.corner, self.stride, self._ahead = corner.b, corner, stride, ahead
        self.a, self.sums = a, [b.variable(each) for each in sums]
        starts = range(0, sums[0].lanes, 4)
        self._bases = [b.variable(corner.offset(stride * j)) for j in starts]
        self._offsets = [b.i64(0), stride.frozen(), stride.frozen() * 2, (stride * 3).frozen()]

    def column(self, j: int) -> V:
        """Frozen, or LLVM would keep a pointer for each column, and run out of registers."""
        return self._bases[j // 4].get().frozen().offset(self._offsets[j % 4])

    def fetch_just_ahead(self, trip: V, policy: Prefetch) -> None:
        """Four trips read a line of each column, so each fetches for a quarter of them."""
        for base in self._bases:
            line = base.get().frozen().offset((trip & 3) * self.stride + self._ahead)
            fetch(policy, line)

    def advance(self, size: int) -> None:
        for base in self._bases:
            base.set(base.get().offset(size))


class _Chain:
    """Takes its own vector of each strip of columns through every pair, `delay` pairs late."""

    def __init__(self, b: Builder, shape: Shape, pair_bytes: int, vector: int, delay: V) -> None:
        self.b, self.shape, self.call = b, shape, Call(*b.args)
        self.pair_bytes, self.inset = pair_bytes, vector * shape.lanes
        self.number = b.variable(-delay, "pair")
        self.top, self.left = b.variable(b.i64(0), "top"), b.variable(b.i64(0), "left")

    def run(self) -> V:
        """How many pairs it can take in one loop. Before its start, no more than it must wait."""
        number = self.number.get()
        adjoining = self.call.pair(number.intrinsic("smax", 0))["depth"]
        return (number < 0).select(_least(adjoining, -number), adjoining)

    def start_run(self) -> _Reader:
        shape, call, kind, top = self.shape, self.call, self.shape.kind, self.top.get()
        # Before its start and after its end, it multiplies pairs again and stores nothing.
        self.is_at_work = (self.number.get() >= 0) & (self.left.get() < call.columns)
        pair = call.pair(self.number.get().intrinsic("smax", 0))
        column = self.is_at_work.select(self.left.get(), 0) + self.inset
        if shape.in_k_loop:  # at B's edge it steps back, over columns that it must leave alone
            self.repeated = (column + shape.lanes - pair["width"]).intrinsic("smax", 0)
            column -= self.repeated
        self.places = [
            call.out.offset((top + i) * shape.n + column, kind) for i in range(shape.rows)
        ]
        zeros = self.b.const(kind, 0, shape.lanes)
        sums = [zeros if shape.apart else place.load(kind, shape.lanes) for place in self.places]
        a = [pair["a"].offset((top + i) * pair["a_stride"]) for i in range(shape.rows)]
        stride = pair["b_stride"]
        return _Reader(a, pair["b"].offset(column * stride), stride, sums, self._ahead(stride))

    def _ahead(self, stride: V) -> V:
        """The bytes to a later pair's place, which after the last pair lies in the next strip."""
        size, length = self.pair_bytes, self.call.length
        pairs = _pairs_ahead(self.shape, size)
        wraps = self.number.get() + pairs >= length
        return wraps.select(stride * self.shape.strip - length * size, 0) + pairs * size

    def end_run(self, run: V, sums: list[V]) -> None:
        shape, call = self.shape, self.call
        with self.b.when(self.is_at_work):
            for place, total in zip(self.places, sums, strict=True):
                old = place.load(shape.kind, shape.lanes)
                new = old + total if shape.apart else total
                if shape.in_k_loop:
                    lanes = self.b.vector("i32", range(shape.lanes))
                    # Frozen, or LLVM makes it a masked store, which is slow on Zen.
                    new = (lanes < self.repeated.resize("i32")).select(old.frozen(), new)
                place.store(new)
        number = self.number.get() + run
        is_last_pair = number.eq(call.length)
        top = self.top.get() + is_last_pair.select(self.b.i64(shape.rows), 0)
        is_last_row = top >= call.rows
        self.number.set(is_last_pair.select(0, number))
        self.top.set(is_last_row.select(0, top))
        self.left.set(self.left.get() + is_last_row.select(self.b.i64(shape.strip), 0))


def _add_run(b: Builder, shape: Shape, source: TransposedB, readers: list[_Reader], run: V) -> None:
    kind, lanes, size = shape.kind, shape.lanes, source.element.bytes
    word, word_bytes = ("double", 8) if size == 8 else ("float", 4)
    side = min(lanes, min(_PIECE_BYTES, shape.k * size) // word_bytes)
    step = side * word_bytes // size
    dot, terms = source.rounds_as, min(CHUNK_TERMS, shape.step)
    chunked = [Chunks(b, each.sums, terms) if dot and dot.amx else None for each in readers]
    swaps_pairs = bool(dot and not dot.amx)  # AVX512-BF16 adds each word's second term first
    with b.loop(run * shape.k, step=step) as first:
        if not shape.in_k_loop:
            _fetch_ahead(shape, readers[0], size, first, step)
        for reader, chunks in zip(readers, chunked, strict=True):
            if shape.in_k_loop:
                reader.fetch_just_ahead(first >> log2(step), shape.prefetch.columns_of_b)
            vectors = _across([reader.column(j).load(word, side) for j in range(lanes)], source)
            for k in (number ^ swaps_pairs for number in range(step)):
                for i, (row, total) in enumerate(zip(reader.a, reader.sums, strict=True)):
                    factor = row.offset(first, kind).offset(k, kind).load(kind).splat(lanes)
                    if chunks:
                        chunks.add(i, k, factor, vectors[k])
                    else:
                        total.set(factor.intrinsic("fmuladd", vectors[k], total.get()))
            reader.advance(step * size)
        for chunks in filter(None, chunked):
            chunks.close_after(first + step)


def _fetch_ahead(shape: Shape, reader: _Reader, size: int, first: V, step: int) -> None:
    """A later strip, in memory order: short rows are read in none that the CPU can follow."""
    row_bytes, done = shape.k * size, first * (shape.strip * size)
    policy = shape.prefetch.short_columns
    rows = (done >> log2(row_bytes)) + max(shape.strip, policy.distance // row_bytes)
    start = reader.corner.offset(rows * reader.stride).offset(done & row_bytes - 1)
    for offset in range(0, shape.strip * step * size, LINE):
        row, column = divmod(offset, row_bytes)
        fetch(policy, start.offset(reader.stride * row).offset(column))


def _across(pieces: list[V], source: TransposedB) -> list[V]:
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
