"""Reads the rows of an accumulating loop where they lie."""

from __future__ import annotations

import functools

from tilejit.ir.nodes import Op
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.core.prefetch import fetch
from tilejit.lowering.codegen.memory.access import padding_of
from tilejit.lowering.codegen.memory.views import box_of, length_from
from tilejit.lowering.codegen.tiles.boxes import Axis
from tilejit.lowering.codegen.tiles.index import Index, Linear, doubling, number_of, scalar_offset
from tilejit.lowering.codegen.tiles.lazy import Tile
from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import from_stored, register_kind, stored_kind, to_stored
from tilejit.lowering.schedule.loops import carried_tiles, loads_of
from tilejit.lowering.target.machine import LINE
from tilejit.lowering.target.tuning import NEVER, Prefetch

_LONGEST_PIECE = 1024  # bytes of a row in one step, unless they are narrowed
_FAR = 1 << 62  # elements: past the end of any row


def set_counter(ctx: Context, loop: Op, value: V) -> None:
    counter = loop.regions[0].args[0]
    for name in (counter, *(load.operands["index"][-1] for load in loads_of(loop))):
        ctx.set_scalar(name, value.resize(register_kind(counter.element)))


class StreamedLoop:
    """Its steps from `lower` up to `whole` need no masks."""

    def __init__(self, ctx: Context, loop: Op, prefetch: Prefetch) -> None:
        self.ctx, self.loop = ctx, loop
        self.lower, upper, stride = map(ctx.integer, loop.inputs[:3])
        set_counter(ctx, loop, ctx.b.i64(0))
        self.tiles = {load: RowStream(ctx, load, prefetch) for load in loads_of(loop)}
        self._last = ((self.lower >= 0) & stride.eq(1)).select(upper, self.lower)
        self.whole = self.whole_before(ctx.b.i64(carried_tiles(loop)[0].shape[-1]))
        vectors = carried_tiles(loop)[0].tile.size // ctx.b.machine.lanes
        ctx.poll((self.whole - self.lower) * (len(loop.regions[0].ops) * vectors))

    def whole_before(self, column: V) -> V:
        """The first step that needs a mask in some column of its tile before this one."""
        whole = self._last
        for tile in self.tiles.values():
            whole = whole.intrinsic("smin", tile.whole_steps(column))
        return whole.intrinsic("smax", self.lower)

    def take(self, step: V, is_whole: bool) -> None:
        """Make the body's tiles for one step, once the carried ones are set."""
        set_counter(self.ctx, self.loop, step)
        for op in self.loop.regions[0].ops[:-1]:
            if op in self.tiles:
                self.tiles[op].step, self.tiles[op].is_whole = step, is_whole
                self.ctx.values[op.result] = self.tiles[op]
            elif op not in self.ctx.hoisted and op not in self.ctx.done:
                self.ctx.lower_op(op)


class RowStream(Tile):
    """A load's tile at the loop's current step, read where it lies. Lanes run along its rows."""

    cost = 2

    def __init__(self, ctx: Context, load: Op, prefetch: Prefetch) -> None:
        """The loop's counter must be zero."""
        self.box = box = box_of(ctx, load)
        bits = sum(len(axis.bits) for axis in box.axes)
        super().__init__(box.b, box.element, bits, (1 << bits) - 1)
        self.padding = padding_of(ctx, load)
        self.length = length_from(ctx, load, len(load.result.shape) - 1)
        self.prefetch = prefetch if ctx.uses.grid_axes_behind(load) else NEVER
        self.step, self.is_whole = box.b.i64(0), False  # the counter; and if no edge is near

    def whole_steps(self, columns: V) -> V:
        inner, *outer = self.box.axes
        full = functools.reduce(V.__and__, (a.high.eq(a.size) for a in outer), self.box.present)
        return full.select(self.length + (inner.size - columns) >> len(inner.bits), 0)

    def row(self, index: Index) -> tuple[V, V]:
        """Where the row starts, and its length."""
        address, inside = self.box.origin.cast("inttoptr", "ptr"), self.box.present
        for axis in self.box.axes[1:]:
            position = _position(self.b, index, axis)
            address = address.offset(position * axis.stride.value(self.b))
            inside &= position < axis.high
        return address, inside.select(self.length, 0)

    def _fetch(self, row: V, columns: Index, strip: V, first: int) -> None:
        """Strips jump along their row, but they fetch what follows it in memory order."""
        kind, size = stored_kind(self.element), 1 << len(columns)
        width = size >> sum(isinstance(bit.source, V) for bit in columns)
        ahead = self.b.i64(self.prefetch.distance)
        if width < size:
            ahead = ahead.intrinsic("smax", self.length * self.element.bytes)
            row = row.offset(strip * (self.length + (size - 1) >> len(columns)), kind)
        place = row.offset(self.step * width, kind).offset(first, kind)
        fetch(self.prefetch, place.offset(ahead))

    def evaluate(self, index: Index, lanes: int) -> V:
        b, inner, kind = self.b, self.box.axes[0], stored_kind(self.element)
        (row, length), columns = self.row(index), index[: len(inner.bits)]
        strip, fixed = scalar_offset(b, columns, doubling(Linear.of(1), len(columns)))
        first = fixed.value(b).known
        piece = row.offset(strip, kind).offset(self.step * inner.size, kind)
        if self.prefetch and first * self.element.bytes % (LINE * self.prefetch.spacing) == 0:
            self._fetch(row, columns, strip, first)
        if self.is_whole:
            return from_stored(piece.offset(first, kind).load(kind, lanes), self.element)
        # A negative step is outside too.
        start = self.step.intrinsic("umin", _FAR // inner.size) * inner.size
        end = (length - start - strip).intrinsic("smax", 0).intrinsic("smin", inner.size)
        mask = b.vector("i32", range(first, first + lanes)) < end.resize("i32")
        # A masked load from a page that is not mapped takes hundreds of cycles.
        nowhere = b.memo("nowhere", lambda: b.data(bytes(_LONGEST_PIECE)))
        address = (end > 0).select(piece, nowhere).offset(first, kind)
        padding = to_stored(self.padding).splat(lanes)
        return from_stored(address.load_masked(mask, padding), self.element)


def _position(b: Builder, index: Index, axis: Axis) -> V:
    return number_of(b, tuple(index[n] for n in axis.bits))
