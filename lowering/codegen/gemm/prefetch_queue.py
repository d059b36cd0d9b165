"""A list of cache lines that the microkernel fetches, one at a time, while it multiplies."""

from __future__ import annotations

import functools

from tilejit.ir.shapes import log2
from tilejit.lowering.codegen.tiles.arena import Arena
from tilejit.lowering.codegen.tiles.boxes import Box
from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.target.machine import LINE

_CAPACITY = 8192
_LANES = 8


class PrefetchQueue:
    def __init__(self, arena: Arena, overrun: int, is_used: bool) -> None:
        """The kernel may read `overrun` entries past the end. Prefetching junk does no harm."""
        self.b, self.overrun = arena.b, overrun + -overrun % _LANES
        self.is_used = is_used
        self.buffer = arena.allocate(8 * (_CAPACITY + self.overrun), "queue")
        self.count = self.b.variable(self.b.i64(0), "queue")

    def add(self, box: Box, origin: V) -> None:
        """The lines of a box like this one, at `origin`."""
        if not self.is_used:
            return
        b, rows = self.b, box.axes[1].size if len(box.axes) == 2 else 1
        row_lines = min(max(1, box.axes[0].size * box.element.bytes // LINE), _CAPACITY // 2)
        helper = b.unit.helper("queued", None, functools.partial(_define_enqueue, b))
        shape = b.i64(min(rows, _CAPACITY // 2 // row_lines)), b.i64(log2(row_lines))
        args = [self.buffer.touch(), self.count.get(), box.present, origin, *shape]
        self.count.set(b.call(helper, "i64", [*args, box.axes[-1].stride.value(b)]))

    def take(self) -> tuple[V, V]:
        """The start and the end of the list, which is then empty again."""
        start = self.buffer.touch()
        end = start.offset(self.count.get(), "i64")
        overrun = self.overrun * self.is_used
        with self.b.loop(overrun, step=_LANES) as number:  # a line that is cached already
            end.offset(number, "i64").store(end.cast("ptrtoint", "i64").splat(_LANES))
        self.count.set(0)
        return start, end


def _define_enqueue(caller: Builder, name: str) -> None:
    """Returns the list's new length. Rows that are not aligned each reach into one line more."""
    parameters = {"list": "ptr", "count": "i64", "present": "i1"}
    parameters |= dict.fromkeys(("origin", "rows", "row_bits", "stride"), "i64")
    b = caller.unit.function(name, "i64", parameters, internal=True)
    start, count, present, origin, rows, row_bits, stride = b.args
    whole = rows << row_bits
    lines = whole + ((origin | stride) & LINE - 1).ne(0).select(rows, 0)
    lines = (present & (count + lines <= _CAPACITY)).select(lines, 0)
    with b.loop(lines, step=_LANES) as first:
        line = first + b.vector("i64", range(_LANES))
        row = (line < whole).select(line >> row_bits, line - whole)
        column = (line < whole).select(line - (row << row_bits), b.i64(1) << row_bits)
        start.offset(count + first, "i64").store(origin + row * stride + column * LINE)
    b.ret(count + lines)
