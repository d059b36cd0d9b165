"""Loads and stores through tiles of pointers: as one box, a box for each row, or lane by lane."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from tilejit.ir import types as t
from tilejit.ir.effects import writes
from tilejit.ir.nodes import Op
from tilejit.ir.shapes import axis_bits
from tilejit.lowering import abi
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.core.loops import loop_nest, with_lanes, write
from tilejit.lowering.codegen.core.prefetch import fetch
from tilejit.lowering.codegen.memory.gather import gather, scatter
from tilejit.lowering.codegen.memory.offsets import Offsets
from tilejit.lowering.codegen.tiles.affine import Analysis
from tilejit.lowering.codegen.tiles.boxes import Axis, Box
from tilejit.lowering.codegen.tiles.index import NOTHING, Index, number_of, runs
from tilejit.lowering.codegen.tiles.lazy import Tile
from tilejit.lowering.codegen.tiles.stored import Stored, Tail
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import from_stored, stored_kind, to_stored

ORDERINGS = {"weak": "", "relaxed": "monotonic"}
_SHORTEST_ROW_BITS = 3
_COPIED_AT_ONCE = 8  # vectors


def ordering_of(op: Op) -> str:
    name = op.attrs["memory_ordering_semantics"]
    return str(ORDERINGS.get(name, name))


class Access:
    """One memory op, as a tile of addresses and a mask."""

    def __init__(self, ctx: Context, op: Op, addresses: Tile, mask: Tile, type: t.TileType) -> None:
        self.ctx, self.op, self.addresses, self.mask = ctx, op, addresses, mask
        self.shape, self.element, self.bits = type.shape, type.element, addresses.bits
        self.ordering = ordering_of(op)
        self.has_pieces = False  # whether the last box holds only inside one piece of its indices
        self.repeats_lanes = False  # and whether neighbouring lanes then share an element

    @property
    def is_plain(self) -> bool:
        """Whether its elements may move together, in any order."""
        return self.bits > 0 and not self.ordering and self.element.bits != 4

    def box(
        self, index: Index, free: int, may_be_loose: bool = False, in_pieces: bool = True
    ) -> tuple[Box, V] | None:
        """The box on the lowest `free` bits, and whether it is right and inside its array."""
        b = self.ctx.b
        in_pieces = in_pieces and self.ctx.remarks.is_enabled("piecewise-affine", self.op)
        analysis = Analysis(b, free, may_be_loose, in_pieces)
        address, mask = analysis.affine(self.addresses, index), analysis.box(self.mask, index)
        if address is None or mask is None or (writes(self.op) and NOTHING in address.strides):
            reason = "the addresses are not affine" if address is None else "its lanes are no box"
            self.ctx.remarks.missed("affine-pointers", self.op, reason)
            return None
        self.has_pieces = analysis.has_pieces
        self.repeats_lanes = self.has_pieces and address.strides[0] == NOTHING
        cuts = {bits.start for bits in axis_bits(self.shape) if bits.start < free}
        cuts -= {n for limit in mask.limits for n in limit.bits[1:]}
        cuts |= {group[0] for group in runs(range(free), address.strides)}
        cuts |= {n for limit in mask.limits for n in (limit.bits[0], limit.bits[-1] + 1)}
        edges = sorted({*cuts, free})
        groups = [list(range(low, high)) for low, high in itertools.pairwise(edges)]
        if any(limit.bits not in groups for limit in mask.limits):
            return None
        axes = []
        for group in reversed(groups):
            low, high = b.i64(0), b.i64(1 << len(group))
            for limit in mask.limits:
                if limit.bits == group:
                    low = low if limit.low is None else low.intrinsic("smax", limit.low)
                    high = high if limit.high is None else high.intrinsic("smin", limit.high)
            axes.append(Axis(group, address.strides[group[0]], low.intrinsic("smin", high), high))
        box = Box(address.base, axes, mask.uniform, self.element)
        origins = self.ctx.effects.origins_of(self.op)
        inside = self.ctx.spans.holds(origins, *box.hull(), writes(self.op))
        if writes(self.op):  # a box is not written in lane order, and the last duplicate must win
            inside &= box.is_nested()
        strategy = "affine-pointers" if free == self.bits else "row-pointers"
        if not self.ctx.remarks.takes("speculative-load" if may_be_loose else strategy, self.op):
            return None
        if self.has_pieces:
            self.ctx.remarks.applied("piecewise-affine", self.op)
        return box, address.guard & mask.guard & (inside | ~box.present)

    def whole_box(self) -> tuple[Box, V] | None:
        return (
            self.box(with_lanes(self.bits, range(self.bits)), self.bits) if self.is_plain else None
        )

    def loose_box(self) -> tuple[Box, V] | None:
        """A box around a load's lanes. Reading the others is harmless once it is known to fit."""
        index = with_lanes(self.bits, range(self.bits))
        return (
            self.box(index, self.bits, True)
            if self.is_plain and self.ctx.schedule.checked
            else None
        )

    def row_bits(self, may_be_whole: bool = False) -> int:
        """If each row is likely to be a box; else 0."""
        free = next((len(bits) for bits in reversed(axis_bits(self.shape)) if bits), 0)
        if self.element.bits == 4 or not _SHORTEST_ROW_BITS <= free < self.bits + may_be_whole:
            return 0
        with self.ctx.b.discarded():
            found = self.box(with_lanes(self.bits, range(free)), free, in_pieces=False)
        axes = found[0].axes if found else []
        is_strided = (
            may_be_whole and axes and axes[0].stride.known not in (None, self.element.bytes)
        )
        return free if len(axes) == 1 and not is_strided else 0

    @contextlib.contextmanager
    def rows(self, free: int, data: Tile) -> Iterator[tuple[Index, Box, V]]:
        """Loop over the rows, with each one's box and whether that is right."""
        start, tiles = with_lanes(self.bits, range(free)), [self.addresses, self.mask, data]
        with loop_nest(self.ctx, start, range(free, self.bits), tiles) as row:
            found = self.box(row, free, in_pieces=False)
            assert found
            yield row, *found

    def by_rows(self, data: Stored, padding: V | None) -> None:
        """Fill `data`, which is dense; or, with no `padding`, store it."""
        if not (free := self.row_bits() if self.is_plain else 0):
            self.by_vectors(data, padding, hoists=True)
            return
        b = self.ctx.b
        self._prefetch_rows(free)
        live_rows = b.variable(b.i64(0), "live_rows")
        with self.rows(free, data) as (row, box, usable):
            near = data.address(row)

            def slowly() -> None:
                self.by_elements(data, padding, row, range(free))

            def in_part() -> None:
                b.either(
                    box.present,
                    lambda: box.copy(near, padding),
                    lambda: _fill_row(box, near, padding),
                )

            b.either(
                usable & box.is_whole(),
                lambda: _copy_whole_row(box, near, loading=padding is not None),
                lambda: b.either(usable, in_part, slowly),
            )
            live_rows.set(
                (box.present | ~usable).select(number_of(b, row[free:]) + 1, live_rows.get())
            )
        if padding is not None:
            data.live_rows = Tail(free, live_rows.get())

    def expand(self, box: Box, usable: V, data: Stored, padding: V) -> None:
        """Fill `data` from a box that repeats its elements, as `i // 2` does."""
        by_bit = {n: axis.stride * (1 << k) for axis in box.axes for k, n in enumerate(axis.bits)}
        memory = Stored(
            box.origin.cast("inttoptr", "ptr"),
            box.element,
            [by_bit[n] for n in range(self.bits)],
            (),
        )
        self.ctx.b.either(
            usable & box.is_full(),
            lambda: write(self.ctx, memory, data),
            lambda: self.outside_a_box(data, padding),
        )

    def outside_a_box(self, data: Stored, padding: V | None) -> None:
        """For when its guard fails, which is rare unless the box is one piece of several."""
        if self.has_pieces:
            self.by_vectors(data, padding, hoists=False)
        else:
            self.by_elements(data, padding)

    def offsets(self, hoists: bool) -> Offsets | None:
        if (
            self.bits < 2
            or self.element.bits == 4
            or not self.ctx.remarks.is_enabled("vector-gather", self.op)
        ):
            return None
        found = Offsets.of(self.ctx, self.op, self.addresses, self.mask, self.element.bytes, hoists)
        reason = "the addresses are no sum of indices into one array"
        return found if self.ctx.remarks.takes("vector-gather", self.op, (found, reason)) else None

    def by_vectors(self, data: Stored, padding: V | None, hoists: bool) -> None:
        if not (offsets := self.offsets(hoists) if self.is_plain else None):
            self.by_elements(data, padding)
            return
        if padding is None:
            scatter(offsets, data)
        else:
            gather(offsets, data, padding, not self.ctx.uses.is_indirect(self.op))
        work = self.ctx.work
        with self.ctx.b.when(offsets.has_failed(), rarely=True):
            self.by_elements(data, padding)
        self.ctx.work = work

    def _prefetch_rows(self, free: int) -> None:
        """Ask for the start of every row first, so that their cache misses overlap."""
        policy, rows = self.ctx.schedule.prefetch.gathered_rows, range(free, self.bits)
        with loop_nest(self.ctx, with_lanes(self.bits, ()), rows, [self.addresses]) as index:
            start = self.addresses.at(index, 1).cast("inttoptr", "ptr")
            fetch(policy, start, min(self.element.bytes << free, policy.distance))

    def by_elements(
        self,
        data: Stored,
        padding: V | None,
        start: Index | None = None,
        positions: Sequence[int] | None = None,
    ) -> None:
        start = start or with_lanes(self.bits, ())
        tiles = [self.addresses, self.mask, data]
        with loop_nest(self.ctx, start, positions or range(self.bits), tiles) as index:
            if padding is None:
                self.store_one(index, data)
            else:
                data.put(index, self.load_one(index, padding))

    def pointer(self, index: Index) -> V:
        """One element's checked address. Only for a lane that is not masked off."""
        address = self.addresses.at(index, 1) >> (self.element.bits == 4)
        spans, origins = self.ctx.spans, self.ctx.effects.origins_of(self.op)
        inside = spans.holds(origins, address, self.element.bytes, writes(self.op))
        self.ctx.fail_if(~inside, self.op, abi.OUT_OF_BOUNDS, spans.reported(self.op, address))
        if self.ordering and self.ctx.schedule.checked:
            crooked = (address & self.element.bytes - 1).ne(0)
            self.ctx.fail_if(crooked, self.op, abi.MISALIGNED, address)
        return address.cast("inttoptr", "ptr")

    def _nibble_shift(self, index: Index) -> V:
        return (self.addresses.at(index, 1) & 1).resize("i8") * 4

    def load_one(self, index: Index, padding: V) -> V:
        result = self.ctx.b.variable(padding)
        with self.ctx.b.when(self.mask.at(index, 1)):
            value = self.pointer(index).load(stored_kind(self.element), ordering=self.ordering)
            if self.element.bits == 4:
                value = value >> self._nibble_shift(index) & 15
            result.set(from_stored(value, self.element))
        return result.get()

    def store_one(self, index: Index, data: Tile) -> None:
        with self.ctx.b.when(self.mask.at(index, 1)):
            pointer, value = self.pointer(index), to_stored(data.at(index, 1))
            if self.element.bits == 4:  # another block may own the other half of the byte
                shift = self._nibble_shift(index)
                pointer.update("and", ~(value.like(15) << shift))
                pointer.update("or", value << shift)
            else:
                pointer.store(value, self.ordering)


def _copy_whole_row(box: Box, near: V, loading: bool) -> None:
    """With few instructions, so that the misses of several rows overlap."""
    b, far = box.b, box.origin.cast("inttoptr", "ptr")
    size = box.axes[0].size * box.element.bytes
    step = min(size, _COPIED_AT_ONCE * b.machine.vector_bytes)
    source, target = (far, near) if loading else (near, far)
    with b.loop(size, step=step) as offset:
        target.offset(offset).store(source.offset(offset).load("i64", step // 8))


def _fill_row(box: Box, near: V, padding: V | None) -> None:
    b, count = box.b, box.axes[0].size
    step = min(count, _COPIED_AT_ONCE * b.machine.lanes)
    if padding is not None:
        with b.loop(count, step=step) as column:
            near.offset(column, stored_kind(box.element)).store(to_stored(padding).splat(step))
