"""Prefetches the tile that each load or store will touch next, during whichever loop has time.

A site's next address is guessed from its last few, which covers a loop's next step and the next
block alike. Loops offer themselves as they are written. When the kernel is complete, each site's
prefetches are spread through the busiest loop near it, so that memory works while the core does.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tilejit.lowering.builder import Builder, V, Variable
from tilejit.lowering.index import NOTHING, Index, Linear, log2, scalar_offset

if TYPE_CHECKING:
    from tilejit.lowering.boxes import Box

_LINE = 64
_SMALLEST, _LARGEST = 256, 256 << 10  # bytes in a tile; a larger one would push itself out of L2
_SMALLEST_ROW = 2048  # the CPU follows shorter steps by itself
_DISTANCE = 4096  # bytes ahead, at least
_MOST_PER_TRIP = 16
_LOOPS_CONSIDERED = 16


class Stream(NamedTuple):
    ahead: Variable
    row_stride: Variable
    row_lines: int
    lines: int


class Host(NamedTuple):
    """A loop that can carry prefetches."""

    line: int
    trip: V
    trips: int
    work: int


class Streams:
    def __init__(self, b: Builder) -> None:
        self.b = b
        self.scope: Hashable = None  # loops and sites in one scope run equally often
        self._streams: dict[Hashable, list[tuple[int, Stream]]] = defaultdict(list)
        self._hosts: dict[Hashable, list[Host]] = defaultdict(list)

    @contextlib.contextmanager
    def within(self, scope: Hashable) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        yield
        self.scope = outer

    def _lasting(self, name: str) -> Variable:
        variable = Variable(self.b, "i64", name=name)
        self.b.prologue.append(f"  store i64 0, {variable.slot}")
        return variable

    def visit(self, box: Box) -> V | None:
        """Note that the box's memory is touched here. Returns the likely step to the next one."""
        size, axes = box.element.bytes, box.axes
        row_bytes, rows = axes[0].size * size, axes[1].size if len(axes) > 1 else 1
        row_lines = max(1, row_bytes // _LINE)
        total = rows * row_lines * _LINE
        smallest = _SMALLEST if rows > 1 else _SMALLEST_ROW
        adjacent = axes[0].stride.known in (size, None)
        if not smallest <= total <= _LARGEST or len(axes) > 2 or not adjacent:
            return None
        names = "last", "last_step", "step", "ahead", "row_stride"
        last, last_step, step, ahead, row_stride = map(self._lasting, names)
        # Only a step that repeats is believed, so that random rows fetch nothing useless.
        latest = box.origin - last.get()
        likely = latest.eq(last_step.get()).select(latest, step.get())
        for variable, value in ((last, box.origin), (last_step, latest), (step, likely)):
            variable.set(value)
        ahead.set(box.origin + likely * max(1, _DISTANCE // total))
        row_stride.set(axes[-1].stride.value(self.b))
        stream = Stream(ahead, row_stride, row_lines, rows * row_lines)
        self._streams[self.scope].append((len(self._hosts[self.scope]), stream))
        return likely

    def offer(self, index: Index, positions: Sequence[int], work: int) -> None:
        """Call in the body of a loop nest over `positions`, innermost first, with a trip's work."""
        strides = [NOTHING] * len(index)
        for number, position in enumerate(positions):
            strides[position] = Linear.of(1 << number)
        counted, fixed = scalar_offset(self.b, index, strides)
        trip, trips = counted + fixed.value(self.b), 1 << len(positions)
        self._hosts[self.scope].append(Host(len(self.b.lines), trip, trips, work * trips))
        self.b.do("")

    def emit(self) -> None:
        for scope, streams in self._streams.items():
            carried: dict[int, int] = defaultdict(int)
            for position, stream in streams:
                near = self._hosts[scope][
                    max(0, position - _LOOPS_CONSIDERED) : position + _LOOPS_CONSIDERED
                ]
                hosts = [host for host in near if stream.lines <= host.trips * _MOST_PER_TRIP]
                if hosts:
                    host = max(
                        hosts, key=lambda host: host.work / (carried[host.line] + stream.lines)
                    )
                    carried[host.line] += stream.lines
                    with self.b.inserting(host.line):
                        self._prefetch(stream, host)

    def _prefetch(self, stream: Stream, host: Host) -> None:
        count = max(1, stream.lines // host.trips)
        first = host.trip * count >> log2(max(1, host.trips // stream.lines))
        start, row_stride = stream.ahead.get().cast("inttoptr", "ptr"), stream.row_stride.get()
        if stream.lines > stream.row_lines:
            start = start.offset((first >> log2(stream.row_lines)) * row_stride)
        start = start.offset((first & stream.row_lines - 1) * _LINE)
        for number in range(count):
            row, line = divmod(number, stream.row_lines)
            self.b.prefetch(start.offset(row_stride * row).offset(line * _LINE), locality=2)
