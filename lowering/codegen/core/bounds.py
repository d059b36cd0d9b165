"""Checks addresses against the spans of the launch, and finds out which spans overlap."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from tilejit.ir.checks import pointee
from tilejit.ir.effects import Origin, address_of
from tilejit.ir.nodes import Op, Value
from tilejit.lowering import abi
from tilejit.lowering.analysis.aliasing import Aliasing
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.codegen.tiles.arena import Arena
from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V

_MOST_INLINE = 6
_REGION = abi.Layout("start length")


class Spans:
    """Made before the block loop, so that what it works out holds for every block."""

    def __init__(
        self, kernel: Analyzed, thread: abi.Record, job: abi.Record, checked: bool
    ) -> None:
        self.kernel, self.effects, self.b, self.checked = (
            kernel,
            kernel.effects,
            job.pointer.b,
            checked,
        )
        self.table, self.count = job["spans"], job["span_count"]
        self.ranges: dict[Origin, tuple[V, V]] = {}  # start and length
        variables = kernel.module.globals
        self.constant = {variable.name for variable in variables if variable.constant}
        named: list[Origin] = [*kernel.pointers, *(variable.name for variable in variables)]
        for number, origin in enumerate(named):
            span = abi.SPAN.at(self.table, number)
            self.ranges[origin] = span["start"], span["length"]
        self.total = sum((length for _, length in self.ranges.values()), self.b.i64(0))
        self.alloca_bytes = 0
        if kernel.named("alloca"):
            self._place_allocas(thread, job)
        self._order = {origin: number for number, origin in enumerate(self.ranges)}
        self._changes: dict[Origin, V] = {}
        self._apart: dict[Origin, V] = {}

    def _place_allocas(self, thread: abi.Record, job: abi.Record) -> None:
        """They come first in the arena, where one span per thread shows them to other blocks."""
        base = thread["arena"].cast("ptrtoint", "i64")
        for op in self.kernel.named("alloca"):
            size = (op.attrs["num_elem"] * max(pointee(op.result).bits, 8)) // 8
            alignment = op.attrs["alignment"]
            start = (base + (self.alloca_bytes + alignment - 1)) & -alignment
            self.ranges[op] = start, self.b.i64(size)
            self.alloca_bytes += size + alignment
        span = abi.SPAN.at(self.table, job["scratch_span"] + thread["index"])
        span["start"], span["writable"], span["length"] = base, 1, self.alloca_bytes

    def find_overlaps(self, arena: Arena, views: Mapping[Value, Any]) -> None:
        """Call this once the views that every block shares have been made."""
        aliasing, written = self.kernel.derived(Aliasing), self.effects.written
        reach: dict[Origin, dict[tuple[V, V], None]] = {}
        for op in aliasing.accesses:
            for origin in self._sorted(self.effects.origins_of(op) - {None}):
                # A shared view is exact even for a C caller that gives no lengths.
                view = views.get(address_of(op)) if "view" in op.operands else None
                reach.setdefault(origin, {})[view.hull if view else self.ranges[origin]] = None
        stored = _Regions(
            arena, [each for origin in reach if origin in written for each in reach[origin]]
        )
        for origin in (origin for origin in reach if origin in aliasing.readers):
            changes = self.b.const("i1", origin in written or None in written)
            for region in reach[origin] if not changes.known else ():
                changes |= stored.overlap(*region)
            self._changes[origin] = changes
        spans = _Regions(arena, list(self.ranges.values()))
        for number, (origin, region) in enumerate(self.ranges.items()):
            if origin in written:
                self._apart[origin] = ~spans.overlap(*region, but=number)

    def is_apart(self, origin: Origin) -> V:
        """Whether no other argument or global shares memory with this one, which is written."""
        return self._apart[origin]

    def may_change(self, op: Op) -> V:
        """Whether the kernel may write the memory that this load reads."""
        unknown = self.b.const("i1", bool(self.effects.written))
        flags = (
            self._changes.get(origin, unknown)
            for origin in self._sorted(self.effects.origins_of(op))
        )
        return functools.reduce(V.__or__, flags)

    def _sorted(self, origins: Iterable[Origin]) -> list[Origin]:
        """In a fixed order, so that equal kernels give equal code."""
        return sorted(origins, key=lambda origin: self._order.get(origin, len(self._order)))

    def holds(self, origins: Iterable[Origin], address: V, size: V | int, writing: bool) -> V:
        """Whether `size` bytes at `address` lie inside one of the origins' spans."""
        b = self.b
        inside = b.const("i1", not self.checked)
        for origin in self._sorted(origins) if self.checked else ():
            if origin is None:
                search = b.unit.helper("in_any_span", None, functools.partial(_define_search, b))
                args = [self.table, self.count, address, b.i64(size), b.i64(writing)]
                inside |= b.call(search, "i1", args)
            elif not (writing and origin in self.constant):
                inside |= _within(*self.ranges[origin], address, b.i64(size))
        return inside

    def reported(self, op: Op, address: V) -> V:
        """The host does not know where an `alloca` is, so it gets an offset for one."""
        origin, *others = self.effects.origins_of(op)
        return (
            address - self.ranges[origin][0] if isinstance(origin, Op) and not others else address
        )


class _Regions:
    """Starts and lengths. Many go in a table, so that there is no code for each pair."""

    def __init__(self, arena: Arena, regions: list[tuple[V, V]]) -> None:
        self.b, self.regions = arena.b, regions
        if len(regions) > _MOST_INLINE:
            self.table = arena.reserve(len(regions) * _REGION.size).pointer
            for number, (start, length) in enumerate(regions):
                entry = _REGION.at(self.table, number)
                entry["start"], entry["length"] = start, length

    def overlap(self, start: V, length: V, but: int = -1) -> V:
        b, found = self.b, self.b.const("i1", 0)
        if len(self.regions) > _MOST_INLINE:
            search = b.unit.helper("overlaps_any", None, functools.partial(_define_overlaps_any, b))
            return b.call(
                search, "i1", [self.table, b.i64(len(self.regions)), b.i64(but), start, length]
            )
        for number, region in enumerate(self.regions):
            if number != but:
                found |= _overlap(start, length, *region)
        return found


def _define_overlaps_any(caller: Builder, name: str) -> None:
    parameters = {"table": "ptr", **dict.fromkeys(("count", "but", "start", "length"), "i64")}
    b = caller.unit.function(name, "i1", parameters, internal=True)
    table, count, but, start, length = b.args
    with b.loop(count) as number:
        other = _REGION.at(table, number)
        with b.when(number.ne(but) & _overlap(start, length, other["start"], other["length"])):
            b.ret(b.const("i1", 1))
    b.ret(b.const("i1", 0))


def _overlap(start: V, length: V, other: V, other_length: V) -> V:
    return (other - start).compare("ult", length) | (start - other).compare("ult", other_length)


def _within(start: V, length: V, address: V, size: V) -> V:
    return (address - start).compare("ult", (length - size + 1).intrinsic("smax", 0))


def _define_search(caller: Builder, name: str) -> None:
    parameters = {"table": "ptr", "count": "i64", "address": "i64", "size": "i64", "writing": "i64"}
    b = caller.unit.function(name, "i1", parameters, internal=True)
    table, count, address, size, writing = b.args
    with b.loop(count) as number:
        span = abi.SPAN.at(table, number)
        with b.when(
            _within(span["start"], span["length"], address, size) & (span["writable"] >= writing)
        ):
            b.ret(b.const("i1", 1))
    b.ret(b.const("i1", 0))
