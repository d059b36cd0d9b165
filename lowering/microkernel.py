"""The register-blocked product that every `mma` runs on.

It adds up A x B over a list of pairs of operand tiles. One `mma` is a list of one; a K loop is a
long list, so its sums stay in registers across the loop's steps.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from tilejit.lowering import abi
from tilejit.lowering.builder import Builder, V, Variable, bits_of
from tilejit.lowering.target import Target

PAIR = abi.Layout("*a a_stride a_strip *b b_stride b_strip")  # each a packing.Place
_DEPTH_BYTES = 2048  # of each row of A at a time, which keeps a strip of B in the L2 cache
_UNROLL = 4
_LINE = 64


class Shape(NamedTuple):
    kind: str
    m: int
    n: int
    k: int
    lanes: int
    vectors: int  # in each row of the register block
    rows: int
    a_in_place: bool = False  # if not, A is packed by rows
    thin: bool = False  # for a few rows: B, read just once, need not be packed in strips

    @property
    def size(self) -> int:
        return bits_of(self.kind) // 8

    @property
    def strip(self) -> int:
        return self.lanes * self.vectors

    @property
    def depth(self) -> int:
        """How many pairs go through the registers at a time."""
        return max(1, _DEPTH_BYTES // self.size // self.k)

    def for_few_rows(self) -> Shape:
        return self._replace(thin=True, rows=min(self.m, 4))


def shape_for(target: Target, kind: str, m: int, n: int, k: int) -> Shape:
    rows, widest = target.register_block
    lanes = min(n, target.vector_bytes * 8 // bits_of(kind))
    vectors = min(widest, n // lanes)
    return Shape(kind, m, n, k, lanes, vectors, min(m, rows if vectors == widest else 8))


def multiply(
    b: Builder, shape: Shape, out: V, pairs: V, count: V, fresh: V, rows: V, columns: V
) -> None:
    """Add the pairs' products to `out`, or to zero if `fresh`, in these rows and columns."""
    helper = b.unit.helper("product", shape, functools.partial(_define, b, shape))
    b.call(helper, "void", [out, pairs, count, fresh, rows, columns])


def _define(caller: Builder, shape: Shape, name: str) -> None:
    parameters = {
        "out": "ptr",
        "pairs": "ptr",
        "count": "i64",
        "fresh": "i1",
        "rows": "i64",
        "columns": "i64",
    }
    b = caller.unit.function(name, "void", parameters, internal=True)
    b.hint = "mma"
    out, pairs, count, fresh, rows, columns = b.args
    whole = shape.m - shape.m % shape.rows
    depth = 1 if shape.thin else shape.depth
    with b.loop(count.intrinsic("smax", 1), step=depth) as first:
        last = (first + depth).intrinsic("smin", count)
        with b.loop(columns, step=shape.strip) as column:
            block = _Block(
                b, shape, out, pairs, count, first, last, column, columns, fresh & first.eq(0)
            )
            with b.loop(rows.intrinsic("smin", whole), step=shape.rows) as row:
                block.emit(row, shape.rows)
            if whole < shape.m:
                with b.when(rows > whole):
                    block.emit(b.i64(whole), shape.m - whole)
    b.ret()


class _Block(NamedTuple):
    b: Builder
    shape: Shape
    out: V
    pairs: V
    total: V
    first: V
    last: V
    column: V
    columns: V
    fresh: V

    def strip_of(self, pair: abi.Record, column: V) -> V:
        shape = self.shape
        return pair["b"].offset(column * (pair["b_strip"] if shape.thin else shape.k * shape.size))

    def emit(self, row: V, rows: int) -> None:
        b, shape = self.b, self.shape
        kind, lanes = shape.kind, shape.lanes
        corner = self.out.offset(row * shape.n + self.column, kind)
        places = [
            corner.offset(i * shape.n + j * lanes, kind)
            for i in range(rows)
            for j in range(shape.vectors)
        ]
        sums = [b.variable(b.const(kind, 0, lanes), "sum") for _ in places]
        with b.when(~self.fresh):
            for total, place in zip(sums, places, strict=True):
                total.set(place.load(kind, lanes))
        with b.loop(self.last, self.first) as number:
            self.add_pair(number, row, sums)
        for total, place in zip(sums, places, strict=True):
            place.store(total.get())

    def add_pair(self, number: V, row: V, sums: list[Variable]) -> None:
        b, shape, pair = self.b, self.shape, PAIR.at(self.pairs, number)
        kind, lanes, rows = shape.kind, shape.lanes, len(sums) // shape.vectors
        a_stride = pair["a_stride"] if shape.a_in_place else b.i64(shape.k * shape.size)
        b_stride = pair["b_stride"] if shape.thin else b.i64(shape.strip * shape.size)
        a, strip = pair["a"].offset(row * a_stride), self.strip_of(pair, self.column)
        unroll = min(_UNROLL, shape.k)
        ahead = self.prefetch_start(number, row, a, a_stride)
        with b.loop(shape.k, step=unroll) as start:
            values = [total.get() for total in sums]
            a_here, b_here = a.offset(start, kind), strip.offset(start * b_stride)
            for k in range(unroll):
                b_row = b_here.offset(b_stride * k)
                vectors = [
                    b_row.offset(j * lanes, kind).load(kind, lanes) for j in range(shape.vectors)
                ]
                for i in range(rows):
                    factor = a_here.offset(a_stride * i).offset(k, kind).load(kind).splat(lanes)
                    for j, vector in enumerate(vectors):
                        at = i * shape.vectors + j
                        values[at] = factor.intrinsic("fmuladd", vector, values[at])
            self.prefetch(ahead, start, unroll, b_stride)
            for total, value in zip(sums, values, strict=True):
                total.set(value)

    def prefetch_start(self, number: V, row: V, a: V, a_stride: V) -> V:
        """Where this block's share of the next strip of B begins."""
        shape, b = self.shape, self.b
        if shape.thin:  # the same strip of the next pair, which most likely lies below this one
            is_last = (number + 1).eq(self.total)
            pair = PAIR.at(self.pairs, is_last.select(number, number + 1))
            return self.strip_of(pair, self.column).offset(
                is_last.select(pair["b_stride"] * shape.k, 0)
            )
        wraps = self.column + shape.strip >= self.columns
        later = (number + shape.depth).intrinsic("smin", self.total - 1)
        following = PAIR.at(self.pairs, wraps.select(later, number))
        strip = self.strip_of(following, wraps.select(0, self.column + shape.strip))
        for i in range(shape.rows if shape.m > shape.rows else 0):
            for offset in range(0, min(shape.k * shape.size, 4 * _LINE), _LINE):
                b.prefetch(a.offset(a_stride * (shape.rows + i)).offset(offset), locality=2)
        return strip.offset(row.op("udiv", shape.rows) * (self.share * shape.k))

    @property
    def share(self) -> int:
        """The bytes of the next strip that each row block fetches for each k."""
        blocks = max(1, self.shape.m // self.shape.rows)
        return self.shape.strip * self.shape.size >> blocks.bit_length() - 1

    def prefetch(self, ahead: V, start: V, unroll: int, b_stride: V) -> None:
        shape = self.shape
        if shape.thin:
            for k in range(unroll):
                for offset in range(0, shape.strip * shape.size, _LINE):
                    self.b.prefetch(ahead.offset((start + k) * b_stride).offset(offset), locality=2)
        else:
            for offset in range(0, self.share * unroll, _LINE):
                self.b.prefetch(ahead.offset(start * self.share).offset(offset), locality=2)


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
