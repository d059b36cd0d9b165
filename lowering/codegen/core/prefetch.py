"""All prefetching. A site names its pattern of access, and the schedule says what to do about it.

A load's or a store's next address is guessed from its last few, which covers a loop's next step and
the next block alike. Loops offer themselves as they are written. When the kernel is complete, each
site's prefetches are spread through the busiest loop near it, so memory works while the core does.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from tilejit.ir.nodes import Op
from tilejit.ir.shapes import log2
from tilejit.lowering.codegen.tiles.boxes import Box
from tilejit.lowering.codegen.tiles.index import Index, Linear, doubling, scalar_offset
from tilejit.lowering.codegen.tiles.stored import SplitRows
from tilejit.lowering.llvmir.builder import Builder, Variable
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.remarks import Remarks
from tilejit.lowering.target.machine import LINE
from tilejit.lowering.target.tuning import Prefetch, Prefetching

_SMALLEST = 256  # bytes in a tile
SMALLEST_ROW = 2048  # the CPU follows shorter steps by itself
_FEW_ROWS = 8
_MOST_PER_TRIP = 32
_LOOPS_CONSIDERED = 16


def fetch(policy: Prefetch, start: V, size: int = 1, write: bool = False) -> None:
    """The lines that these bytes start in."""
    b = start.b
    for offset in range(0, size if policy else 0, LINE):
        kinds = map(b.i32, (write, 4 - policy.cache, 1))
        b.call("llvm.prefetch.p0", "void", [start.offset(offset), *kinds])


def fetch_ahead(policy: Prefetch, here: V) -> None:
    if policy:
        fetch(policy, here.offset(policy.distance))


class Stream(NamedTuple):
    op: Op | None
    ahead: Variable
    step: Variable | None  # to a single row's successor
    row_stride: Variable
    row_lines: int
    lines: int
    policy: Prefetch
    start: V  # of the tile itself
    is_plain: bool  # it moves along a few long rows, in order


class Host(NamedTuple):
    """A loop that can carry prefetches."""

    line: int
    trip: Index
    work: int
    followed: V | None  # the start of a tile that it reads in an order that the CPU can follow


class Prefetcher:
    def __init__(self, b: Builder, policies: Prefetching) -> None:
        self.b, self.policies = b, policies
        self._largest = b.machine.caches.l2 // 2  # a larger tile would push itself out
        self.scope: Hashable = None  # loops and sites in one scope run equally often
        self._streams: dict[Hashable, list[tuple[int, Stream]]] = defaultdict(list)
        self._hosts: dict[Hashable, list[Host]] = defaultdict(list)

    @contextlib.contextmanager
    def within(self, scope: Hashable) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        yield
        self.scope = outer

    def lasting(self, name: str) -> Variable:
        variable = Variable(self.b, "i64", name=name)
        self.b.prologue.append(f"  store i64 0, {variable.slot}")
        return variable

    def visit(
        self,
        op: Op | None,
        box: Box,
        starts_rows: V | None = None,
        wanted: V | None = None,
        following: V | None = None,
        quarters: range = range(4),
        is_plain: bool = False,
        is_folded: bool = False,
    ) -> V | None:
        """Note that the box's memory is touched here. Returns the likely step to the next one.

        With `starts_rows`, which is true of its first trip, a loop moves the box along its rows,
        and the next pass takes other rows.
        `following` is the next box's origin, if that need not be guessed.
        The CPU cannot follow even short rows that are read several times, if `is_folded`.
        This site fetches only these `quarters` of a single row, if others fetch the rest.
        """
        b, size, axes = self.b, box.element.bytes, box.axes
        if axes[0].stride.known in (2 * size, 3 * size, 4 * size):  # every line is touched
            size = 1 << log2(axes[0].stride.known - 1) + 1
        row_bytes, rows = axes[0].size * size, axes[1].size if len(axes) > 1 else 1
        row_lines = max(1, row_bytes // LINE)
        total = rows * row_lines * LINE
        row_lines = max(1, row_lines * len(quarters) // 4)
        smallest = _SMALLEST if rows > 1 or following is not None or is_folded else SMALLEST_ROW
        adjacent, policies = (
            0 < (axes[0].stride.known or size) <= size and axes[0].stride.known != 0,
            self.policies,
        )
        if not policies.next_tile:
            return None
        if not smallest <= total <= self._largest or len(axes) > 2 or not adjacent:
            return None
        names = "last", "last_step", "step", "ahead", "row_stride"
        last, last_step, step, ahead, row_stride = map(self.lasting, names)
        # Only a step that repeats is believed, so that random rows fetch nothing useless.
        latest = box.origin - last.get()
        likely = latest.eq(last_step.get()).select(latest, step.get())
        start = box.origin + likely * max(1, policies.next_tile.distance // total)
        stride = axes[-1].stride.value(b)
        if following is not None:
            start = following
        elif starts_rows is not None and row_bytes >= LINE:
            if 1 < rows <= _FEW_ROWS:  # so that the CPU's own prefetchers start sooner
                with b.when(starts_rows):
                    for row in range(rows, 2 * rows):
                        fetch(
                            policies.distant_rows,
                            (box.origin + stride * row).cast("inttoptr", "ptr"),
                        )
            in_order, place = self._next_band(box.origin, last.get(), starts_rows, row_bytes, rows)
            start, stride = in_order.select(place, start), in_order.select(row_bytes, stride)
        for variable, value in ((last, box.origin), (last_step, latest), (step, likely)):
            variable.set(value)
        if wanted is not None:  # fetch what is cached already
            start = wanted.select(start, b.args[0].cast("ptrtoint", "i64"))
        ahead.set(start + quarters.start * total // 4)
        row_stride.set(stride)
        # Rows far apart share the L1 cache's sets.
        near = (starts_rows is not None or rows <= _FEW_ROWS) and len(quarters) == 4
        stream = Stream(
            op,
            ahead,
            step if rows == 1 and following is None else None,
            row_stride,
            row_lines,
            rows * row_lines,
            policies.next_tile if near else policies.distant_rows,
            box.origin.cast("inttoptr", "ptr"),
            is_plain and following is None and starts_rows is None,
        )
        self._streams[self.scope].append((len(self._hosts[self.scope]), stream))
        return likely

    def _next_band(self, origin: V, last: V, is_first: V, row_bytes: int, rows: int) -> tuple[V, V]:
        """Whether to fetch the rows of the next pass in memory order; and this step's share.

        That is up to twice as fast as fetching a piece of each row, as the tiles do.
        """
        band, jump, usable = map(self.lasting, ("band", "band_jump", "band_usable"))
        with self.b.when(is_first | (origin - last).ne(row_bytes)):
            moved, covered = origin - band.get(), (last - band.get() + row_bytes) * rows
            whole = (moved > 0) & (moved <= covered) if rows > 1 else moved.eq(jump.get())
            usable.set((whole & covered.compare("ule", self._largest)).resize("i64"))
            band.set(origin)
            jump.set(moved)
        return usable.get().ne(0), band.get() + jump.get() + (origin - band.get()) * rows

    def offer(
        self, index: Index, positions: Sequence[int], work: int, followed: SplitRows | None = None
    ) -> None:
        """Call in the body of a loop nest over `positions`, innermost first, with a trip's work."""
        trip = tuple(index[position] for position in positions)
        start = followed.front.pointer if followed else None
        self._hosts[self.scope].append(Host(len(self.b.lines), trip, work << len(trip), start))
        self.b.do("")

    def emit(self, remarks: Remarks) -> None:
        for scope, streams in self._streams.items():
            carried: dict[int, int] = defaultdict(int)
            for position, stream in streams:
                near = self._hosts[scope][
                    max(0, position - _LOOPS_CONSIDERED) : position + _LOOPS_CONSIDERED
                ]
                hosts = [host for host in near if stream.lines <= _MOST_PER_TRIP << len(host.trip)]
                if hosts:
                    host = max(
                        hosts, key=lambda host: host.work / (carried[host.line] + stream.lines)
                    )
                    if self._is_needless(stream, host, len(near)):
                        continue
                    remarks.applied("prefetch", stream.op)
                    carried[host.line] += stream.lines
                    with self.b.inserting(host.line):
                        self._prefetch(stream, host, len(near) > 1 and host is near[-1])

    def _is_needless(self, stream: Stream, host: Host, loops: int) -> bool:
        """Where the CPU keeps up by itself, prefetches only get in its way."""
        is_like_a_copy = stream.is_plain and loops == 1
        is_followed = is_like_a_copy and not self.policies.copy
        return is_followed or host.followed is stream.start

    def _prefetch(self, stream: Stream, host: Host, is_late: bool) -> None:
        """The low bits of a line's number are unrolled, and the rest are the trip's high bits."""
        b, bits, row_bits = self.b, log2(stream.lines), log2(stream.row_lines)
        strides = doubling(Linear.of(LINE), row_bits)
        strides += doubling(Linear.of(stream.row_stride.get()), bits - row_bits)
        unrolled = max(0, bits - len(host.trip))
        trip = host.trip[len(host.trip) - bits + unrolled :]
        counted, fixed = scalar_offset(b, trip, strides[unrolled:])
        start, offsets = stream.ahead.get().cast("inttoptr", "ptr").offset(counted), [fixed]
        if is_late and stream.step:  # the next row is wanted too soon after the last loop
            start = start.offset(stream.step.get())
        for stride in strides[:unrolled]:
            offsets += [offset + stride for offset in offsets]
        for offset in offsets:
            fetch(stream.policy, start.offset(offset.value(b)))
