"""A list of cache lines that the matrix kernel fetches, one at a time, while it multiplies."""

from __future__ import annotations

import functools

from tilejit.lowering.arena import Arena
from tilejit.lowering.boxes import Box
from tilejit.lowering.builder import Builder, V

LINE = 64
_CAPACITY = 8192
_LANES = 8


class Wishes:
    def __init__(self, arena: Arena, overrun: int) -> None:
        """The kernel may read `overrun` entries past the end. Prefetching junk does no harm."""
        self.b, self.overrun = arena.b, overrun + -overrun % _LANES
        self.buffer = arena.allocate(8 * (_CAPACITY + self.overrun), "wishes")
        self.count = self.b.variable(self.b.i64(0), "wishes")

    def add(self, box: Box, origin: V) -> None:
        """The lines of a box like this one, at `origin`."""
        if self.b.target.habits.follows_products:
            return
        b, rows = self.b, box.axes[1].size if len(box.axes) == 2 else 1
        row_lines = max(1, box.axes[0].size * box.element.bytes // LINE)
        lines = min(rows * row_lines, _CAPACITY // 2)
        helper = b.unit.helper("wish", None, functools.partial(_define_wish, b))
        with b.when(box.present & (self.count.get() + lines <= _CAPACITY)):
            place = self.buffer.touch().offset(self.count.get(), "i64")
            shape = b.i64(lines), b.i64(row_lines.bit_length() - 1), box.axes[-1].stride.value(b)
            b.call(helper, "void", [place, origin, *shape])
            self.count.set(self.count.get() + lines)

    def take(self) -> tuple[V, V]:
        """The start and the end of the list, which is then empty again."""
        start = self.buffer.touch()
        end = start.offset(self.count.get(), "i64")
        overrun = 0 if self.b.target.habits.follows_products else self.overrun
        with self.b.loop(overrun, step=_LANES) as number:  # a line that is cached already
            end.offset(number, "i64").store(end.cast("ptrtoint", "i64").splat(_LANES))
        self.count.set(0)
        return start, end


def _define_wish(caller: Builder, name: str) -> None:
    parameters = {"list": "ptr", **dict.fromkeys(("origin", "lines", "row_bits", "stride"), "i64")}
    b = caller.unit.function(name, "void", parameters, internal=True)
    place, origin, lines, row_bits, stride = b.args
    with b.loop(lines, step=_LANES) as first:
        line = first + b.vector("i64", range(_LANES))
        row = line >> row_bits
        place.offset(first, "i64").store(origin + row * stride + (line - (row << row_bits)) * LINE)
    b.ret()
