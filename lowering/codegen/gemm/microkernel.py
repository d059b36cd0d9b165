"""The register-blocked product that every `mma` runs on.

It adds up A x B over a list of pairs of operand tiles. One `mma` is a list of one; a K loop is a
long list, so its sums stay in registers across the loop's steps.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator

from tilejit.ir import types as t
from tilejit.ir.shapes import log2
from tilejit.lowering import abi
from tilejit.lowering.codegen.core.prefetch import fetch
from tilejit.lowering.codegen.gemm.amx import define_on_amx
from tilejit.lowering.codegen.gemm.amx_order import Chunks
from tilejit.lowering.codegen.gemm.dots import add_dots, halves
from tilejit.lowering.codegen.gemm.shape import PAIR, Call, Pair, Shape
from tilejit.lowering.codegen.gemm.skinny import define_skinny
from tilejit.lowering.codegen.gemm.skinny_transposed import define_skinny_transposed
from tilejit.lowering.llvmir.builder import Builder, Variable
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.convert import narrow
from tilejit.lowering.target.machine import LINE

_EDGE_ROWS = 8
_ROWS_FROM_AN_ADDRESS = 3  # x86 adds a stride, or twice that, for free


def multiply(b: Builder, shape: Shape, call: Call, quick: V | None = None) -> None:
    """With a dot instruction, the pairs after the first `quick` need its slow path."""
    if quick is not None:
        multiply(b, shape, call._replace(length=quick))
        with b.when(quick < call.length, rarely=True):
            rest, old = PAIR.at(call.pairs, quick).pointer, b.const("i1", 0)
            call = call._replace(pairs=rest, length=call.length - quick, fresh=old)
            multiply(b, shape.as_slow_path(), call)
        return

    def define(name: str) -> None:
        parameters = {field: value.kind for field, value in call._asdict().items()}
        function = b.unit.function(name, "void", parameters, internal=True)
        function.hint = "mma"
        if shape.transposed_b:
            define_skinny_transposed(function, shape, shape.transposed_b)
        elif shape.on_amx and not shape.slow:
            define_on_amx(function, shape)
        elif shape.jams_rows:
            define_skinny(function, shape)
        else:
            _Product(function, shape).define()

    b.call(b.unit.helper("product", shape, define), "void", call)


class _Product:
    def __init__(self, b: Builder, shape: Shape) -> None:
        self.b, self.shape, self.call = b, shape, Call(*b.args)
        self.queued = b.variable(self.call.queue, "queued")

    def define(self) -> None:
        b, shape, call = self.b, self.shape, self.call
        edge = shape.m % shape.rows
        whole = shape.m - edge
        if edge * shape.vectors < shape.fewest_sums and edge and whole and shape.rows == 6:
            whole, edge = whole - shape.rows, (edge + shape.rows) // 2
        depth = 1 if shape.skinny or shape.slow else shape.depth
        with b.loop(call.length.intrinsic("smax", 1), step=depth) as self.first:
            self.last = (self.first + depth).intrinsic("smin", call.length)
            # LLVM would load a single pair's fields again after each store.
            self.only = self.call.pair(self.first) if depth == 1 else None
            columns = call.columns & -shape.strip if shape.has_edge_blocks else call.columns
            steps = self.steps_of(self.only) if self.only and shape.slow else b.loop(1)
            with steps as self.top, b.loop(columns, step=shape.strip) as self.column:
                self.excess = self.excess_of_moved_a() if shape.dot and shape.dot.moves_a else None
                with b.loop(call.rows.intrinsic("smin", whole), step=shape.rows) as row:
                    self.block(row, shape.rows, shape.vectors)
                if whole < shape.m:
                    with b.loop(call.rows, whole, edge) as row:
                        self.block(row, edge, shape.vectors)
            if shape.has_edge_blocks:
                with (
                    b.loop(call.columns, columns, shape.lanes) as self.column,
                    b.loop(call.rows, step=_EDGE_ROWS) as row,
                ):
                    self.block(row, _EDGE_ROWS, 1)
        b.ret()

    @contextlib.contextmanager
    def pairs(self) -> Iterator[tuple[V, Pair]]:
        """Loop over those that go through the registers together."""
        if self.only:
            with self.b.when(self.first < self.last):  # an empty list still starts the sums
                yield self.first, self.only
        else:
            with self.b.loop(self.last, self.first) as number:
                yield number, self.call.pair(number)

    def steps_of(self, pair: Pair) -> contextlib.AbstractContextManager[V]:
        """Loop over where each of a pair's steps starts."""
        depth = pair["depth"] if self.shape.parts > 1 else 1
        return self.b.loop(depth, step=self.shape.step)

    def strip_of(self, pair: Pair | abi.Record, column: V) -> V:
        shape = self.shape
        return pair["b"].offset(
            column * (pair["b_strip"] if shape.skinny else shape.k * shape.size)
        )

    def excess_of_moved_a(self) -> list[V]:
        """What moving each element of A by 128 adds to every row of this strip."""
        b, shape = self.b, self.shape
        sums = [b.variable(b.const("i32", 0, shape.lanes)) for _ in range(shape.vectors)]
        with self.pairs() as (_, pair):
            strip = self.strip_of(pair, self.column)
            end = self.top + shape.step if shape.slow else pair["depth"]
            with b.loop(end * shape.strip, self.top * shape.strip, shape.strip) as start:
                for j, total in enumerate(sums):
                    words = strip.offset(start + j * shape.lanes, "i32").load("i32", shape.lanes)
                    total.set(self.step(total.get(), words.like(0x80808080), words))
        return [total.get() for total in sums]

    def step(self, total: V, a: V, b: V) -> V:
        dot = self.shape.dot
        return (
            add_dots(dot, total, a, b, self.shape.slow) if dot else a.intrinsic("fmuladd", b, total)
        )

    def block(self, row: V, rows: int, width: int) -> None:
        b, shape, kind, lanes = self.b, self.shape, self.shape.kind, self.shape.lanes
        corner = self.call.out.offset(row * shape.n + self.column, kind)
        offsets = (i * shape.n + j * lanes for i in range(rows) for j in range(width))
        places = [corner.offset(offset, kind) for offset in offsets]
        sums = [b.variable(b.const(kind, 0, lanes), "sum") for _ in places]
        if shape.in_k_loop and shape.has_narrow_strips and rows == shape.rows and not shape.skinny:
            for i in range(rows, 2 * rows):  # the next block's sums
                fetch(shape.prefetch.next_sums, corner.offset(i * shape.n, kind))
        for i in range(rows if shape.fetched_size else 0):
            line = self.call.result.offset(self.column * shape.fetched_size)
            fetch(shape.prefetch.result, line.offset((row + i) * self.call.pitch))
        is_new = self.call.fresh & (self.first | self.top).eq(0)

        def results() -> list[V]:
            totals = [total.get() for total in sums]
            excess = self.excess
            return [x - excess[n % len(excess)] for n, x in enumerate(totals)] if excess else totals

        if shape.apart:
            with b.when(is_new):
                for place in places:
                    place.store(b.const(kind, 0, lanes))
            with (
                self.pairs() as (number, pair),
                contextlib.nullcontext(self.top) if shape.slow else self.steps_of(pair) as top,
            ):
                self.add_pair(number, pair, top, row, sums, width)
                for total, result, place in zip(sums, results(), places, strict=True):
                    old = place.load(kind, lanes)
                    place.store(old + result if old.is_float else old.intrinsic("sadd.sat", result))
                    total.set(0)
            return
        with b.when(~is_new):
            for total, place in zip(sums, places, strict=True):
                total.set(place.load(kind, lanes))
        with self.pairs() as (number, pair):
            self.add_pair(number, pair, self.top, row, sums, width)
        totals = results()
        if shape.has_epilogue and (element := shape.narrows_to):
            b.either(
                self.last.eq(self.call.length) & self.call.result.ne(self.call.out),
                lambda: self.store_narrowed(totals, element, row, width),
                lambda: _store_all(totals, places),
            )
        else:
            _store_all(totals, self.ends(row, rows, width) if shape.has_epilogue else places)

    def store_narrowed(self, totals: list[V], element: t.Element, row: V, width: int) -> None:
        pitch = self.call.pitch
        place = self.call.result.offset(row * pitch + self.column * element.bytes)
        for first in range(0, len(totals), width):
            place.store(narrow(self.b.concatenate(totals[first : first + width]), element))
            place = place.offset(pitch).frozen()

    def ends(self, row: V, rows: int, width: int) -> list[V]:
        """Where a block's sums go: to the call's result, once they have all its pairs."""
        shape, call, is_done = self.shape, self.call, self.last.eq(self.call.length)
        pitch = is_done.select(call.pitch, shape.n * shape.size)
        start, ends = is_done.select(call.result, call.out).offset(row * pitch), []
        for _ in range(rows):
            corner = start.offset(self.column, shape.kind)
            ends += [corner.offset(j * shape.lanes, shape.kind) for j in range(width)]
            start = start.offset(pitch).frozen()  # or LLVM keeps each row's offset in a register
        return ends

    def add_pair(
        self, number: V, pair: Pair, top: V, row: V, sums: list[Variable], width: int
    ) -> None:
        b, shape = self.b, self.shape
        kind, lanes, rows = shape.kind, shape.lanes, len(sums) // width
        a_stride = pair["a_stride"] if shape.a_in_place else b.i64(shape.k * shape.size)
        b_stride = pair["b_stride"] if shape.skinny else b.i64(shape.strip * shape.size)
        inset = self.column & shape.strip - 1 if width < shape.vectors else b.i64(0)
        a = pair["a"].offset(row * a_stride)
        strip = self.strip_of(pair, self.column - inset).offset(inset, kind)
        # The blocks at the edges are a small part of the work, and not worth their compile time.
        is_main = (rows, width) == (shape.rows, shape.vectors)
        unroll = shape.unroll if is_main else 1
        fetch_far: Callable[[V], None] | None = None
        if shape.skinny and not shape.dot:
            fetch_far = self.next_pair_fetcher(number, b_stride)
        elif shape.in_k_loop and is_main and not shape.skinny:
            fetch_far = self.next_strip_fetcher(number, row, a, a_stride)
        trips, row_bytes = shape.k // unroll, shape.strip * shape.size
        following = PAIR.at(
            self.call.pairs, (number + 1 < self.last).select(number + 1, self.first)
        )
        following_strip = self.strip_of(following, self.column)
        first, end = top >> log2(unroll), b.i64(trips)
        if shape.stops_early or (shape.in_k_loop and not shape.skinny):
            end = pair["depth"] + (unroll - 1) >> log2(unroll)
        if shape.parts > 1 and (shape.apart or shape.slow):
            end = end.intrinsic("smin", first + shape.step // unroll)
        chunks = Chunks(b, sums, 2 * shape.chunk) if shape.on_amx and kind == "float" else None
        with b.loop(end, first) as trip:
            if fetch_far:  # first: at the end, LLVM would move every load above it, and spill them
                fetch_far(trip)
            values, start = [total.get() for total in sums], trip * unroll
            a_rows = self.rows_of_a(a, a_stride, rows, start)
            b_here = strip.offset(start * b_stride)
            b_next = trip.eq(trips - 1).select(following_strip, b_here.offset(b_stride * unroll))
            for k in range(unroll):
                b_row = b_here.offset(b_stride * k)
                vectors = [b_row.offset(j * lanes, kind).load(kind, lanes) for j in range(width)]
                if shape.streams_b and unroll > 1 and shape.prefetch.strip_of_b:
                    fetch(shape.prefetch.strip_of_b, b_next.offset(row_bytes * k), row_bytes)
                for i, a_row in enumerate(a_rows):
                    factor = a_row.offset(k, kind).load(kind).splat(lanes)
                    for j, vector in enumerate(vectors):
                        at = i * width + j
                        if chunks:
                            terms = zip(halves(factor), halves(vector), strict=True)
                            for term, (x, y) in enumerate(terms):
                                chunks.add(at, term, x, y)
                        else:
                            values[at] = self.step(values[at], factor, vector)
            for total, value in zip(sums, values, strict=True):
                total.set(value)
            if chunks:
                chunks.close_after((start + unroll) * 2)

    def rows_of_a(self, a: V, stride: V, rows: int, start: V) -> list[V]:
        """Rows share addresses. Short of those, LLVM would load ahead and spill the sums."""
        kind = self.shape.kind
        if not self.shape.a_in_place:
            return [a.offset(start, kind).offset(stride * i) for i in range(rows)]
        firsts = range(0, rows, _ROWS_FROM_AN_ADDRESS)
        bases = [a.offset(stride * i).offset(start, kind).frozen() for i in firsts]
        return [x.offset(stride * i) for x in bases for i in range(_ROWS_FROM_AN_ADDRESS)][:rows]

    def next_pair_fetcher(self, number: V, stride: V) -> Callable[[V], None]:
        """Fetches the next B, which most likely lies below this one, a whole row at a time."""
        shape, is_last = self.shape, (number + 1).eq(self.call.length)
        following = PAIR.at(self.call.pairs, is_last.select(number, number + 1))["b"]
        following = following.offset(is_last.select(stride * shape.k, 0))
        row_bytes, trip_bytes = shape.n * shape.size, shape.strip * shape.size * shape.unroll

        def prefetch(trip: V) -> None:
            done = self.column * (shape.k * shape.size) + trip * trip_bytes
            start = following.offset(done.op("udiv", row_bytes) * stride + (done & row_bytes - 1))
            for row in range(max(1, trip_bytes // row_bytes)):
                fetch(
                    shape.prefetch.next_operands,
                    start.offset(stride * row),
                    min(row_bytes, trip_bytes),
                )

        return prefetch

    def next_strip_fetcher(self, number: V, row: V, a: V, a_stride: V) -> Callable[[V], None]:
        """Fetches a little at a time, because a burst would hold up the loads of B."""
        shape, call = self.shape, self.call
        wraps = self.column + shape.strip >= call.columns
        later = (number + shape.depth).intrinsic("smin", call.length - 1)
        following = PAIR.at(call.pairs, wraps.select(later, number))
        strip = self.strip_of(following, wraps.select(0, self.column + shape.strip))
        trips = shape.k // shape.unroll
        # Each block of rows fetches its share of the next strip of B.
        share = shape.strip * shape.size * shape.unroll >> log2(max(1, shape.m // shape.rows))
        strip = strip.offset(row.op("udiv", shape.rows) * (share * trips))
        next_a, queue = a.offset(a_stride * shape.rows), self.queued.get()
        if shape.a_in_place and shape.n == shape.strip:  # then no earlier strip has brought A in
            for i in range(shape.rows):
                fetch(
                    shape.prefetch.next_operands,
                    next_a.offset(a_stride * i),
                    min(shape.k * shape.size, 4 * LINE),
                )
        moved = queue.offset(trips, "ptr")
        self.queued.set(moved.compare("ult", call.queue_end).select(moved, call.queue_end))

        def prefetch(trip: V) -> None:
            fetch(shape.prefetch.next_operands, strip.offset(trip * share), share)
            if shape.prefetch.unpacked_tiles:
                fetch(shape.prefetch.unpacked_tiles, queue.offset(trip, "ptr").load("ptr"))
            if not shape.a_in_place:  # the CPU fetches a line's neighbour by itself
                fetch(
                    shape.prefetch.next_operands,
                    next_a.offset(trip * (shape.rows * shape.unroll * shape.size)),
                    LINE,
                )
            elif shape.prefetch.rows_of_a:  # the trips along a line share the rows
                size = shape.unroll * shape.size
                line = next_a.offset(trip * size).offset((trip & LINE // size - 1) * a_stride)
                for i in range(0, shape.rows, LINE // size):
                    fetch(shape.prefetch.rows_of_a, line.offset(a_stride * i))

        return prefetch


def _store_all(values: list[V], places: list[V]) -> None:
    for value, place in zip(values, places, strict=True):
        place.store(value)


def spread(b: Builder, shape: Shape, out: V, rows: V, columns: V) -> None:
    """Fill the rest of `out` with copies of the last of these rows, and of these columns."""
    key = shape.kind, shape.m, shape.n
    helper = b.unit.helper("spread", key, functools.partial(_define_spread, b, shape))
    with b.when((rows < shape.m) | (columns < shape.n), rarely=True):
        b.call(helper, "void", [out, rows, columns])


def _define_spread(caller: Builder, shape: Shape, name: str) -> None:
    b = caller.unit.function(name, "void", {"out": "ptr", "rows": "i64", "columns": "i64"}, True)
    (out, rows, columns), kind = b.args, shape.kind
    with b.loop(shape.m) as row:
        here = out.offset(row * shape.n, kind)
        model = out.offset(row.intrinsic("smin", rows - 1) * shape.n, kind)
        with b.loop((row >= rows).select(columns, 0), step=shape.lanes) as column:
            here.offset(column, kind).store(model.offset(column, kind).load(kind, shape.lanes))
        last = here.offset(columns - 1, kind).load(kind).splat(shape.lanes)
        with b.loop(shape.n, columns, shape.lanes) as column:
            here.offset(column, kind).store(last)
    b.ret()
