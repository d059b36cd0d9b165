"""Gets one operand of a product to where the register-blocked kernel can read it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilejit.ir import types as t
from tilejit.ir.shapes import log2
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.core.loops import materialize, write
from tilejit.lowering.codegen.gemm import dots, pack_cache
from tilejit.lowering.codegen.tiles.boxes import Box, Loaded
from tilejit.lowering.codegen.tiles.index import LANE, Index, Linear, lane_bits, lane_strides, runs
from tilejit.lowering.codegen.tiles.lazy import Map, Remap, Tile, is_computed
from tilejit.lowering.codegen.tiles.stored import Stored
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import to_stored
from tilejit.lowering.target.products import Dot

Place = tuple[V, V, V]  # an address; the bytes to the next row; to the next strip, for each column
_EXPONENT_SITES = 1 << 32  # tells a tile's least exponent from its packed copy, in the cache


class Operand:
    """A matrix with `columns` columns. Packed, it is strips of `strip` columns, each by rows.

    For a `dot`, each `interleaved` rows become one row of words.
    """

    def __init__(
        self, ctx: Context, tile: Tile, columns: int, strip: int, site: int,
        dot: Dot | None = None, interleaved: int = 1, must_pack: bool = False,
    ) -> None:  # fmt: skip
        self.ctx, self.tile, self.site = ctx, tile, site
        self.column_bits, self.strip_bits, self.interleaved_bits = (
            log2(columns),
            log2(strip),
            log2(interleaved),
        )
        self.step: V | None = None  # once packed: the likely bytes to the next tile
        self.size = tile.element.bytes << tile.bits
        self.has_exponent = bool(dot and dot.is_float)
        self.exponent = ctx.b.variable(ctx.b.i64(0), "exponent")  # set once the tile has a place
        self.room = self.size + dots.EXPONENT_BYTES * self.has_exponent
        self.leaf, self.index, converted = _source(tile)
        # A function of one load's elements alone is named by where that load reads.
        is_named = all(bit.source is LANE for bit in self.index) and tile.bits == self.leaf.bits
        self.load = self.leaf if isinstance(self.leaf, Loaded) and is_named else None
        self.row_stride = None if converted or must_pack else self._row_stride()

    def _row_stride(self) -> Linear | None:
        """The stride between rows, if the tile lies in memory as a matrix with adjacent columns."""
        if not isinstance(self.leaf, Stored) or not self.leaf.is_in_one_piece:
            return None
        strides = lane_strides(self.index, self.leaf.strides, self.tile.bits)
        size, rows = self.tile.element.bytes, range(self.column_bits, self.tile.bits)
        adjacent = all(strides[n].known == size << n for n in range(self.column_bits))
        if not adjacent or len(runs(rows, strides)) > 1:
            return None
        return strides[rows[0]] if rows else Linear.of(size << self.column_bits)

    def stage(self) -> None:
        for leaf, _ in self.tile.leaves(lane_bits(self.tile.bits)):
            if isinstance(leaf, Loaded):
                leaf.stage()

    @property
    def is_packed_already(self) -> bool:
        packed = Linear.of(self.tile.element.bytes << self.column_bits)
        return self.column_bits == self.strip_bits and self.row_stride == packed

    @property
    def pads_with_zeros(self) -> bool:
        """Only conversions come between a load that is not staged and its product."""
        load = self.load
        plain = load and not load.is_staged and load.element is not t.E8M0
        return bool(plain and load and load.padding.is_zero)

    def where_it_lies(self) -> Place:
        assert isinstance(self.leaf, Stored) and self.row_stride is not None
        b = self.ctx.b
        return (
            self.leaf.address(self.index),
            self.row_stride.value(b),
            b.i64(self.tile.element.bytes),
        )

    def leading_rows(self, least: V) -> tuple[V, Place] | None:
        """Whether this many rows are whole where they lie, if not all the rest; and that place."""
        if not self.load or self.row_stride is None or len(self.load.box.axes) != 2:
            return None
        box, b = self.load.box, self.ctx.b
        inner, rows = box.axes
        if [self.index[n].number for n in inner.bits] != list(range(self.column_bits)):
            return None
        are_whole = Box(box.origin, [inner], box.present, box.element).is_whole()
        are_whole &= rows.low.eq(0) & (rows.high >= least) & ~self.load.copied
        start = box.origin.cast("inttoptr", "ptr")
        return are_whole, (start, rows.stride.value(b), b.i64(box.element.bytes))

    def pack(self, pointer: V, fetches_next: bool) -> None:
        tile, strip_bits, row_bits = self.tile, self.strip_bits, self.tile.bits - self.column_bits
        low, high = self.interleaved_bits, strip_bits + row_bits
        shifts = [*range(low, low + strip_bits), *range(high, tile.bits)]
        shifts += [*range(low), *range(low + strip_bits, high)]
        strides = [Linear.of(tile.element.bytes << shift) for shift in shifts]
        self.stage()
        with self.ctx.prefetcher.within(self):
            if self.load and fetches_next:
                self.step = self.ctx.prefetcher.visit(self.ctx.op, self.load.box)
            destination = Stored(pointer, tile.element, strides, ())
            if source := self._with_interleaved_rows_adjacent():
                write(self.ctx, self._as_words(source), self._as_words(destination))
            else:
                write(self.ctx, tile, destination, widest=self._widest())
        if self.has_exponent:
            pointer.offset(self.size).store(dots.least_exponent(pointer, self.size))

    def _widest(self) -> int:
        """Narrow elements that are only moved take more lanes, so that they fill the registers."""
        size = self.tile.element.bytes
        is_narrow = size < 4 and self.load is not None and self.load.element.bytes == size
        return 8 // size if is_narrow and self.ctx.b.machine.avx512 else 2

    def _with_interleaved_rows_adjacent(self) -> Stored | None:
        """A transposed tile, in its final type. Its words need only be transposed in turn."""
        leaf, tile, first = self.leaf, self.tile, self.column_bits
        if not (self.interleaved_bits and isinstance(leaf, Stored) and leaf.is_in_one_piece):
            return None
        strides = lane_strides(self.index, leaf.strides, tile.bits)
        if any(
            strides[first + n].known != leaf.element.bytes << n
            for n in range(self.interleaved_bits)
        ):
            return None
        if not is_computed(tile):
            return Stored(leaf.address(self.index), tile.element, strides, leaf.buffers)
        copy = self.ctx.new_tile(tile.element, tile.bits)
        row_bits = tile.bits - first
        turned = copy.strides[row_bits:] + copy.strides[:row_bits]
        return materialize(self.ctx, tile, Stored(copy.pointer, tile.element, turned, copy.buffers))

    def _as_words(self, tile: Stored) -> Stored:
        strides = (
            tile.strides[: self.column_bits]
            + tile.strides[self.column_bits + self.interleaved_bits :]
        )
        return Stored(tile.pointer, t.I32, strides, tile.buffers)

    def place(
        self,
        in_place: V,
        lasting: bool,
        private: V,
        after_packing: Callable[[Operand], None] | None = None,
    ) -> Place:
        """Where it lies if that is possible and `in_place`; else in the cache, or at `private`.

        If `lasting`, the place must outlive the arena's current tiles.
        """
        b, size = self.ctx.b, self.tile.element.bytes << self.interleaved_bits
        if self.row_stride is not None and in_place.known and not lasting:
            self.stage()
            return self.where_it_lies()
        packed = private, b.i64(size << self.strip_bits), b.i64(self.size >> self.column_bits)
        place = pointer, _, _ = [b.variable(value) for value in packed]
        stays = b.const("i1", 0)
        if self.row_stride is not None and self.load and in_place.known != 0:
            with b.when(stays := in_place & self.load.in_place):
                for variable, value in zip(place, self.where_it_lies(), strict=True):
                    variable.set(value)
                if self.has_exponent:
                    spot = self._cached(
                        self.site + _EXPONENT_SITES, 8, private, self._write_exponent
                    )
                    self.exponent.set(spot.load("i64"))

        def fill(packed: V) -> None:
            self.pack(packed, not lasting or bool(self.ctx.schedule.prefetch.unpacked_tiles))
            if after_packing:
                after_packing(self)

        with b.when(~stays):
            pointer.set(self._cached(self.site, self.room, private, fill))
            if self.has_exponent:
                self.exponent.set(pointer.get().offset(self.size).load("i64"))
        return pointer.get(), place[1].get(), place[2].get()

    def _write_exponent(self, spot: V) -> None:
        (start, stride, _), rows = self.where_it_lies(), 1 << self.tile.bits - self.column_bits
        spot.store(dots.least_exponent(start, self.size // rows, rows, stride))

    def _cached(self, site: int, size: int, private: V, fill: Callable[[V], None]) -> V:
        """Where `fill` has put `size` bytes made from this tile: in the cache, or at `private`."""
        b, key = self.ctx.b, self._key()
        pointer = b.variable(private)
        ready, shared = b.variable(b.const("i1", 0)), b.variable(b.const("i1", 0))
        if self.load and key and self.load.copied.known != 1 and self.ctx.takes("pack-cache"):
            self.ctx.uses_pack_cache = True
            with b.when(~self.load.copied):
                packed, filled = pack_cache.find(self.ctx.job, site, key, size, self.load.is_shared)
                found = packed.cast("ptrtoint", "i64").ne(0)
                pointer.set(found.select(packed, private))
                shared.set(found)
                ready.set(filled)
        with b.when(~ready.get()):
            fill(pointer.get())
            with b.when(shared.get()):
                pack_cache.publish(self.ctx.job, pointer.get())
        return pointer.get()

    def _key(self) -> Sequence[V]:
        if not self.load:
            return ()
        box, b = self.load.box, self.ctx.b
        words, extents, used = (
            [to_stored(self.load.padding).as_int().resize("i64")],
            box.present.resize("i64"),
            1,
        )
        for axis in box.axes:  # with at most 24 bits in all, the ends of 5 axes fit in a word
            for end in (axis.low, axis.high):
                extents |= (end & 2 * axis.size - 1) << used
                used += len(axis.bits) + 1
            if not box.has_fixed_strides:
                words.append(axis.stride.value(b))
        if used > 64:
            return ()
        words.append(extents)
        words = [box.origin, *(word for word in words if word.known is None)]
        return words if len(words) < pack_cache.KEY_WORDS else ()

    def extent(self, of_rows: bool) -> V:
        """How many leading rows, or columns, may differ from the padding that fills the rest."""
        bits = range(self.column_bits, self.tile.bits) if of_rows else range(self.column_bits)
        for axis in self.load.box.axes if self.load else ():
            if self.load and [self.index[n].number for n in axis.bits] == list(bits):
                return self.load.copied.select(axis.size, axis.high.intrinsic("smax", 0))
        live = self.leaf.live_rows if isinstance(self.leaf, Stored) and of_rows else None
        is_same = self.index == lane_bits(self.tile.bits)
        if live and live.bits == self.column_bits and is_same and self.ctx.takes("edge-tiles"):
            return live.length
        return self.ctx.b.i64(1 << len(bits))


def _source(tile: Tile) -> tuple[Tile, Index, bool]:
    """What is left of a tile without its rearrangements and one-operand functions."""
    index, converted = lane_bits(tile.bits), False
    while isinstance(tile, Remap) or (isinstance(tile, Map) and len(tile.operands) == 1):
        converted |= isinstance(tile, Map)
        ((tile, index),) = tile.children(index)
    return tile, index, converted
