"""Atomic additions that nothing in the launch can observe, as plain ones under a lock.

Each thread lists its additions, and makes them in order when the list is full. Threads take turns
on each part of the array, so every element is still rounded after each addition. That is enough
only while no other launch runs in the process, so one that starts waits for such a turn to end, and
later turns use real atomics.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

from tilejit.ir import types as t
from tilejit.ir.effects import Origin
from tilejit.ir.match import atomic_operand
from tilejit.ir.nodes import Op
from tilejit.ir.shapes import log2
from tilejit.lowering import abi
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.core.loops import loop_nest, with_lanes, write
from tilejit.lowering.codegen.core.prefetch import fetch
from tilejit.lowering.codegen.memory.compare_and_swap import added, update
from tilejit.lowering.codegen.memory.gather import each_vector
from tilejit.lowering.codegen.memory.pointers import Access
from tilejit.lowering.codegen.tiles.boxes import Loaded
from tilejit.lowering.codegen.tiles.index import ZERO, Index, lane_bits, placed
from tilejit.lowering.codegen.tiles.lazy import Tile
from tilejit.lowering.codegen.tiles.stored import Stored, dense_strides
from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import register_kind
from tilejit.lowering.target.machine import LINE
from tilejit.lowering.target.tuning import Prefetch

# `count` elements from `source` go to `target` on; or to the i32 `places`, where -1 is nowhere.
_ENTRY = abi.Layout("*target count *source *places")
_MOST_ENTRIES = 2048
_ROWS_AHEAD = 4


class DeferredAdditions:
    def __init__(self, ctx: Context, ops: list[Op], origin: Origin) -> None:
        b, self.ctx, self.element = ctx.b, ctx, atomic_operand(ops[0]).element
        self.span, self.is_apart = ctx.spans.ranges[origin], ctx.spans.is_apart(origin)
        # The host's own threads may meet these on the same elements.
        self.is_private = self.is_apart & all(op.attrs["memory_scope"] != "sys" for op in ops)
        self.largest = max(atomic_operand(op).tile.size for op in ops) * (self.element.bytes + 4)
        self.entries = ctx.arena.allocate(_MOST_ENTRIES * _ENTRY.size, "additions")
        self.values = ctx.arena.allocate(2 * b.machine.caches.l2 + self.largest, "terms")
        self.count, self.used = b.variable(b.i64(0), "additions"), b.variable(b.i64(0), "terms")

    def add(self, access: Access, tile: Tile) -> None:
        ctx, b, bits = self.ctx, self.ctx.b, access.bits
        start = self.values.touch().offset(self.used.get())
        terms = Stored(start, self.element, dense_strides(self.element, bits), [self.values])
        size, room = self.element.bytes << bits, b.machine.caches.l2 // 4
        if free := access.row_bits(may_be_whole=True):
            self._add_rows(access, tile, terms, free)
        else:
            write(ctx, tile, terms)
            self._add_lanes(access, terms, start.offset(size))
            # Each turn drags the array from another core's cache, so it must be a long one.
            size, room = size + (4 << bits), 2 * b.machine.caches.l2
        self.used.set(self.used.get() + size)
        is_shared = self.is_apart & (ctx.job["threads"] > 1)
        with b.when(
            self.used.get()
            >= is_shared.select(
                b.i64(room), self.is_apart.select(b.i64(b.machine.caches.l1 // 4), 0)
            )
        ):
            self.close()
            self.used.set(0)

    def _add_rows(self, access: Access, tile: Tile, terms: Stored, free: int) -> None:
        ctx, b, size = self.ctx, self.ctx.b, self.element.bytes
        only = access.box(lane_bits(free), free, in_pieces=False) if free == access.bits else None
        stays = _stays_in_memory(ctx, tile)
        with b.when(~stays):
            write(
                ctx, tile, terms, only[0].tail(only[1]) if only and only[0].has_long_rows else None
            )
        if isinstance(tile, Loaded) and stays.known != 0:
            terms = Stored(
                stays.select(tile.pointer, terms.pointer), self.element, tile.strides, terms.buffers
            )
        with access.rows(free, terms) as (row, box, usable):
            (axis,) = box.axes

            def whole() -> None:
                with b.when(box.present):
                    target = (box.origin + axis.low * size).cast("inttoptr", "ptr")
                    self._append(
                        target, axis.high - axis.low, terms.address(row).offset(axis.low * size)
                    )

            is_adjacent = axis.stride.value(b).eq(size) & (box.origin & size - 1).eq(0)
            b.either(
                usable & is_adjacent,
                whole,
                lambda: self._one_by_one(access, terms, row, range(free)),
            )

    def _add_lanes(self, access: Access, terms: Stored, spare: V) -> None:
        ctx, everywhere = self.ctx, (with_lanes(access.bits, ()), range(access.bits))
        if not (offsets := access.offsets(hoists=True)):
            self._one_by_one(access, terms, *everywhere)
            return
        places = Stored(spare, t.I32, dense_strides(t.I32, access.bits), [self.values])
        with each_vector(offsets, places) as (index, vector, live):
            places.put(index, vector | ~live)
        is_aligned = (offsets.origin.cast("ptrtoint", "i64") & self.element.bytes - 1).eq(0)
        ctx.b.either(
            offsets.has_failed() | ~is_aligned,
            lambda: self._one_by_one(access, terms, *everywhere),
            lambda: self._append(offsets.origin, ctx.b.i64(1 << access.bits), terms.pointer, spare),
        )

    def _one_by_one(self, access: Access, terms: Stored, start: Index, positions: range) -> None:
        ctx, work, tiles = self.ctx, self.ctx.work, [access.addresses, access.mask, terms]
        first = placed(start, positions, [ZERO] * len(positions))
        with loop_nest(ctx, first, positions, tiles) as index, ctx.b.when(access.mask.at(index, 1)):
            self._append(access.pointer(index), ctx.b.i64(1), terms.address(index))
        ctx.work = work + (1 << len(positions))

    def _append(self, target: V, count: V, source: V, places: V | int = 0) -> None:
        entry = _ENTRY.at(self.entries.touch(), self.count.get())
        entry["target"], entry["count"], entry["source"], entry["places"] = (
            target,
            count,
            source,
            places,
        )
        self.count.set(self.count.get() + 1)
        with self.ctx.b.when(self.count.get().eq(_MOST_ENTRIES), rarely=True):
            self.close()

    def close(self) -> None:
        ctx, b = self.ctx, self.ctx.b
        define = functools.partial(
            _define_turns, b, self.element, ctx.schedule.prefetch.gathered_rows
        )
        args = [
            ctx.job.pointer,
            self.entries.touch(),
            self.count.get(),
            *self.span,
            self.is_private,
        ]
        b.call(b.unit.helper("add_listed", self.element, define), "void", args)
        self.values.touch()
        self.count.set(0)


def _stays_in_memory(ctx: Context, tile: Tile) -> V:
    """Whether it is read in its own order from an array that the launch never changes."""
    if not isinstance(tile, Loaded) or tile in ctx.sunk_loads:
        return ctx.b.const("i1", 0)
    return tile.in_place & (
        [n for axis in tile.box.axes for n in axis.bits] == list(range(tile.bits))
    )


def _define_turns(caller: Builder, element: t.Element, policy: Prefetch, name: str) -> None:
    parameters = {
        "job": "ptr",
        "entries": "ptr",
        **dict.fromkeys(("count", "start", "length"), "i64"),
        "private": "i1",
    }
    b = caller.unit.function(name, "void", parameters, internal=True)
    job, (entries, count, start, length, is_private) = abi.JOB.at(b.args[0]), b.args[1:]
    with b.when(count.eq(0)):
        b.ret()
    census, is_scattered = abi.CENSUS.at(job["census"]), b.variable(b.const("i1", 0))
    with b.loop(count) as number:
        is_scattered.set(
            is_scattered.get() | _ENTRY.at(entries, number)["places"].ne(b.const("ptr", 0))
        )
    parts = job["threads"].intrinsic("smin", abi.ARRAY_LOCKS)
    size = length.op("udiv", parts) + LINE & -LINE
    # Rows go a part at a time, from one that no other thread is likely to be in.
    turns, taken = is_scattered.get().select(1, parts), is_scattered.get().select(parts, 1)
    own = job.update("turns", "add", 1)
    with b.loop(turns) as turn:
        part = (own + turn).op("urem", turns)
        with _locked(job, job["array_locks"], part, part + taken):
            census.update("writers", "add", 1)
            is_alone = is_private & census.update("launches", "add", 0).eq(1)
            with b.when(~is_alone):
                census.update("writers", "sub", 1)
            low = (start & -LINE) + part * size
            high = (part + taken).eq(parts).select(start + length, low + size)
            with b.loop(count) as number:
                later = _ENTRY.at(entries, (number + _ROWS_AHEAD).intrinsic("smin", count - 1))
                target = later["target"].cast("ptrtoint", "i64")
                with b.when(
                    (target - low).compare("ult", high - low)
                    & (later["count"] * element.bytes >= LINE)
                ):
                    fetch(policy, later["target"], policy.distance)
                    fetch(policy, later["source"], policy.distance)
                _add_entry(_ENTRY.at(entries, number), element, low, high, is_alone)
            with b.when(is_alone):
                census.update("writers", "sub", 1)
    b.ret()


@contextlib.contextmanager
def _locked(job: abi.Record, locks: V, first: V, end: V) -> Iterator[None]:
    b = locks.b
    with b.loop(end, first) as number, b.forever() as held:
        lock = locks.offset(number * abi.LOCK_BYTES)
        b.jump_if(lock.update("xchg", b.i64(1)).eq(0), held)
        b.call(job["wait"], "void", [lock])
    yield
    with b.loop(end, first) as number:
        locks.offset(number * abi.LOCK_BYTES).store(b.i64(0), "release")


def _add_entry(entry: abi.Record, element: t.Element, low: V, high: V, is_alone: V) -> None:
    """The part of it that lies between these addresses."""
    b, kind, bits = low.b, register_kind(element), log2(element.bytes)
    target, count, source, places = (entry[name] for name in _ENTRY.fields)

    def add(place: V, number: V, lanes: int = 1, is_plain: bool = True) -> None:
        pointer, term = target.offset(place, kind), source.offset(number, kind).load(kind, lanes)
        if is_plain:
            pointer.store(added(pointer.load(kind, lanes), term, element))
        else:
            update(pointer, "add", term, element, "seq_cst")

    def in_a_row() -> None:
        address, wide = target.cast("ptrtoint", "i64"), 2 * b.machine.lanes
        first = (low - address).op("ashr", bits).intrinsic("smax", 0)
        end = (high - address).op("ashr", bits).intrinsic("smin", count).intrinsic("smax", first)
        whole = is_alone.select(first + (end - first & -wide), first)
        with b.loop(whole, first, wide) as number:
            add(number, number, wide)
        with b.loop(end, whole) as number:
            b.either(
                is_alone, lambda: add(number, number), lambda: add(number, number, is_plain=False)
            )

    def scattered(is_plain: bool) -> None:
        with b.loop(count, step=4 if is_plain else 1) as first:
            for number in (first + n for n in range(4 if is_plain else 1)):
                place = places.offset(number, "i32").load("i32")
                with b.when(place >= 0):
                    add(place.resize("i64"), number, is_plain=is_plain)

    b.either(
        places.eq(b.const("ptr", 0)),
        in_a_row,
        lambda: b.either(is_alone, lambda: scattered(True), lambda: scattered(False)),
    )
