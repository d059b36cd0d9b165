"""Finds pairs of accesses that touch the same memory, one writing, with no order between them.

Every access is an event. A token's value is the set of events that happen before it: tokens pass
that set on within a block, and a release followed by an acquire passes it between blocks. Shadow
memory holds, for each cell, the last plain write and the chains of other accesses since.
"""

from __future__ import annotations

import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tilejit.interp.memory import Memory, distinct
from tilejit.interp.numbers import Array
from tilejit.interp.views import Lanes
from tilejit.ir.effects import writes
from tilejit.ir.nodes import Op
from tilejit.launch import Grid

WRITE, READ, ATOMIC_WRITE, ATOMIC_READ = range(4)
_CONFLICTS = {
    WRITE: (WRITE, READ, ATOMIC_WRITE, ATOMIC_READ),
    READ: (WRITE, ATOMIC_WRITE),
    ATOMIC_WRITE: (WRITE, READ),
    ATOMIC_READ: (WRITE,),
}
_WIDEST = 16  # nibbles in the widest element


class Events(NamedTuple):
    """A set of event numbers, as bits that start at the lowest."""

    lowest: int
    bits: int

    def holds(self, event: int) -> bool:
        return event >= self.lowest and bool(self.bits >> event - self.lowest & 1)


def join(tokens: Iterable[Events | None]) -> Events | None:
    known = [token for token in tokens if token is not None]
    if len(known) < 2:
        return known[0] if known else None
    lowest, bits = min(token.lowest for token in known), 0
    for token in known:
        bits |= token.bits << token.lowest - lowest
    return Events(lowest, bits)


class Event(NamedTuple):
    op: Op
    block: Grid
    buffer: int


class Conflict(NamedTuple):
    earlier: Event
    buffer: int
    addresses: Array


def is_atomic(op: Op) -> bool:
    return op.attrs["memory_ordering_semantics"] != "weak"


def _reaches_other_blocks(op: Op) -> bool:
    return is_atomic(op) and op.attrs["memory_scope"] != "tl_blk"


class _Shadow:
    """Covers a run of overlapping buffers, in cells as large as the accesses so far allow."""

    def __init__(self, low: int, high: int) -> None:
        self.low, self.high = low - low % 8, high
        self.clear()

    def clear(self) -> None:
        self.cell = _WIDEST  # in nibbles
        self.planes: dict[int | str, Array] = {}

    def plane(self, name: int | str, dtype: type = np.int32) -> Array:
        if name not in self.planes:
            count = -((self.low - self.high) // 8) * (_WIDEST // self.cell)
            self.planes[name] = (np.empty if dtype is object else np.zeros)(count, dtype)
        return self.planes[name]

    def cells(self, address: Array, nibble: Array, width: int) -> Array:
        """A row of cells for each lane."""
        position = (address - self.low).view(np.int64) * 2 + nibble
        used = int(np.bitwise_or.reduce(position)) | width | self.cell
        if (cell := used & -used) < self.cell:
            self.planes = {name: p.repeat(self.cell // cell) for name, p in self.planes.items()}
            self.cell = cell
        return (position // cell)[:, None] + np.arange(width // cell)


class Races:
    def __init__(self, memory: Memory, written: Iterable[int]) -> None:
        """`written` has the number of each buffer that the kernel may write."""
        self.memory = memory
        self.events: list[Event] = []
        # A link of a chain is an event and the link before it. Link 0 ends every chain.
        self.link_event, self.link_before = array.array("i", [0]), array.array("i", [0])
        shadows, shadow = {}, _Shadow(0, 0)
        for (low, high), number in sorted((span, n) for n, span in enumerate(memory.spans)):
            if low >= shadow.high:
                shadow = _Shadow(low, high)
            shadow.high, shadows[number] = max(shadow.high, high), shadow
        watched = {shadows[number] for number in written}
        self.shadows = {number: shadow for number, shadow in shadows.items() if shadow in watched}

    def forget(self, buffer: int) -> None:
        if buffer in self.shadows:
            self.shadows[buffer].clear()

    def access(
        self, op: Op, block: Grid, lanes: Lanes, owner: Array, token: Events | None
    ) -> tuple[Events | None, list[Conflict]]:
        """Returns the op's result token, and earlier accesses that it conflicts with."""
        parts = [part for part in self.memory.split(lanes, owner) if part.buffer in self.shadows]
        shared, width = _reaches_other_blocks(op), 2 * lanes.element.bytes
        kind = ((READ, WRITE), (ATOMIC_READ, ATOMIC_WRITE))[shared][writes(op)]
        ordering = op.attrs["memory_ordering_semantics"] if shared else "weak"
        conflicts = []
        for part in parts:
            shadow, address = self.shadows[part.buffer], lanes.address[part.chosen]
            if lanes.nibble is None:
                cells = shadow.cells(address, 0, width)
            else:
                cells = shadow.cells(address, lanes.nibble[part.chosen], 1)
            if ordering in ("acquire", "acq_rel"):
                token = join([token, *_released(shadow, cells)])
            self.events.append(Event(op, block, part.buffer))
            for earlier, hit in self._conflicts(shadow, cells, kind, token):
                conflicts.append(Conflict(earlier, part.buffer, address[hit]))
            token = join([token, Events(len(self.events) - 1, 1)])
            self._record(shadow, cells, kind)
            if writes(op):
                _publish(op, shadow, cells, token if ordering in ("release", "acq_rel") else None)
        return token, conflicts

    def _conflicts(
        self, shadow: _Shadow, cells: Array, kind: int, token: Events | None
    ) -> Iterator[tuple[Event, Array]]:
        """For each kind of earlier access, the first that is not ordered before the newest."""
        for other in _CONFLICTS[kind]:
            if other in shadow.planes:
                links, seen = shadow.planes[other][cells], {0}
                for head in distinct(links):
                    if earlier := self._unordered(head, token, seen):
                        yield earlier, (links == head).any(axis=1)
                        break

    def _unordered(self, link: int, token: Events | None, seen: set[int]) -> Event | None:
        now = self.events[-1]
        while link not in seen:
            seen.add(link)
            number, link = self.link_event[link], self.link_before[link]
            earlier = self.events[number]
            both_atomic = earlier.block == now.block and is_atomic(earlier.op) and is_atomic(now.op)
            if not both_atomic and not (token and token.holds(number)):
                return earlier
        return None

    def _record(self, shadow: _Shadow, cells: Array, kind: int) -> None:
        if kind == WRITE:
            for other in shadow.planes.keys() & _CONFLICTS[WRITE]:
                shadow.planes[other][cells] = 0
        plane = shadow.plane(kind)
        heads = distinct(links := plane[cells])
        plane[cells] = len(self.link_event) + np.searchsorted(heads, links)
        self.link_event.extend([len(self.events) - 1] * len(heads))
        self.link_before.extend(heads)


def _released(shadow: _Shadow, cells: Array) -> Iterable[Events | None]:
    found = shadow.planes["released"][cells].ravel().tolist() if "released" in shadow.planes else ()
    return {id(token): token for token in found}.values()


def _publish(op: Op, shadow: _Shadow, cells: Array, token: Events | None) -> None:
    """A store replaces what its cells had released; a read-modify-write adds to it."""
    if "store" not in op.name:
        if token is None:
            return
        token = join([token, *_released(shadow, cells)])
    if token or "released" in shadow.planes:
        boxed = np.empty((), object)  # or NumPy would unpack the tuple
        boxed[()] = token
        shadow.plane("released", object)[cells] = boxed
