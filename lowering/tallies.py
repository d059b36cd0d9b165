"""Histograms: atomic integer additions that nothing in the launch can observe.

A thread adds them up privately, and commits the totals once for each chunk of blocks.
"""

from __future__ import annotations

from collections import Counter

from tilejit.ir.effects import Origin
from tilejit.ir.nodes import Op, Value
from tilejit.ir.table import OPS
from tilejit.lowering.builder import V
from tilejit.lowering.context import Context

_LARGEST = 256 << 10  # bytes of counters
_SMALLEST_TILE = 16


class Tally:
    def __init__(self, ctx: Context, op: Op, origin: Origin) -> None:
        b, self.b, data = ctx.b, ctx.b, op["arg"]
        self.kind, self.size = f"i{data.element.bits}", data.element.bytes
        self.start, length = ctx.spans.ranges[origin]
        updates = (b.args[2] - b.args[1]).intrinsic("smin", _LARGEST) * data.tile.size
        # Clearing and committing the counters must cost less than the additions would.
        worthwhile = length <= updates.intrinsic("smin", _LARGEST // self.size) * self.size
        usable = worthwhile & ctx.spans.is_apart(origin) & (self.start & self.size - 1).eq(0)
        self.count = usable.select(length.op("udiv", self.size), 0)
        self.counters = ctx.arena.allocate(_LARGEST, "tally")
        args = [self.counters.touch(), b.const("i8", 0), self.count * self.size, b.const("i1", 0)]
        b.call("llvm.memset.p0.i64", "void", args)

    def add(self, address: V, value: V) -> V:
        """False if the address is none of the counters, and must take the general path."""
        offset = address - self.start
        number = offset.intrinsic("fshr", offset, self.size.bit_length() - 1)  # huge if misaligned
        counted = number.compare("ult", self.count)
        with self.b.when(counted):
            counter = self.counters.touch().offset(number, self.kind)
            counter.store(counter.load(self.kind) + value)
        return counted

    def close(self) -> None:
        with self.b.loop(self.count) as number:
            total = self.counters.touch().offset(number, self.kind).load(self.kind)
            with self.b.when(total.ne(0)):
                self.start.cast("inttoptr", "ptr").offset(number, self.kind).update("add", total)


def open_tallies(ctx: Context) -> dict[Op, Tally]:
    ops = [op for op in ctx.plan.function.body.walk() if OPS[op.name].role == "memory"]
    users = Counter(origin for op in ops for origin in ctx.effects.origins_of(op))
    tallies = {}
    for op in ops if None not in users else ():
        origin, *others = ctx.effects.origins_of(op)
        if (
            op.name == "atomic_rmw_tko"
            and op.attrs["mode"] == "add"
            and op["arg"].tile.size >= _SMALLEST_TILE
            and not ctx.plan.users[op.result]
            and isinstance(origin, Value)
            and not others
            and users[origin] == 1
        ):
            tallies[op] = Tally(ctx, op, origin)
    return tallies
