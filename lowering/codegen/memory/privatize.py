"""Histograms: atomic integer additions that nothing in the launch can observe.

A thread adds them up privately, and commits the totals once for each chunk of blocks.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tilejit.ir import types as t
from tilejit.ir.effects import Origin
from tilejit.ir.nodes import Op, Value
from tilejit.ir.table import OPS
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.core.loops import loop_nest, with_lanes
from tilejit.lowering.codegen.tiles.index import bits_of_value, log2
from tilejit.lowering.codegen.tiles.lazy import Tile
from tilejit.lowering.llvmir.values import V

_LARGEST = 1 << 20  # bytes of counters
_SMALLEST_TILE = 16
_UNROLLED_BITS = 3


class Histogram:
    def __init__(self, ctx: Context, op: Op, origin: Origin) -> None:
        b, self.b, data = ctx.b, ctx.b, op["arg"]
        self.kind, self.size = f"i{data.element.bits}", data.element.bytes
        self.start, length = ctx.spans.ranges[origin]
        updates = (b.args[2] - b.args[1]).intrinsic("smin", _LARGEST) * data.tile.size
        # Clearing and committing the counters must cost less than the additions would.
        worthwhile = length <= updates.intrinsic("smin", _LARGEST // self.size) * self.size
        usable = worthwhile & ctx.spans.is_apart(origin) & (self.start & self.size - 1).eq(0)
        self.count = usable.select(length.op("udiv", self.size), 0)
        # After the counters come spare ones, for the lanes that add to none.
        self.counters = ctx.arena.allocate(_LARGEST + b.machine.lanes * self.size, "histogram")
        args = [self.counters.touch(), b.const("i8", 0), self.count * self.size, b.const("i1", 0)]
        b.call("llvm.memset.p0.i64", "void", args)

    def _number(self, address: V) -> V:
        offset = address - self.start
        return offset.intrinsic("fshr", offset, self.size.bit_length() - 1)  # huge if misaligned

    def holds(self, address: V) -> V:
        return self._number(address).compare("ult", self.count)

    def add(self, ctx: Context, addresses: Tile, mask: Tile, values: Tile) -> V:
        """True if some address is none of the counters, and must take the general path."""
        b, bits, strays = self.b, addresses.bits, self.b.variable(self.b.const("i1", 1))
        across = min(bits, log2(b.machine.lanes))
        lanes, numbers = 1 << across, ctx.new_tile(t.I32, bits)
        with b.when(self.count.ne(0)):
            seen = b.variable(b.const("i1", 0, lanes))
            start, rest = with_lanes(bits, range(across)), range(across, bits)
            with loop_nest(ctx, start, rest, [addresses, mask, numbers]) as index:
                ctx.prefetcher.offer(index, rest, lanes)
                address, wanted = addresses.vector(index, lanes), mask.vector(index, lanes)
                seen.set(seen.get() | wanted & ~self.holds(address))
                number = self._number(address).resize("i32")
                spare = _LARGEST // self.size + b.vector("i32", range(lanes))
                numbers.put(index, (wanted & self.holds(address)).select(number, spare))
            rest = range(_UNROLLED_BITS, bits)
            with loop_nest(ctx, with_lanes(bits, ()), rest, [numbers, values]) as index:
                ctx.prefetcher.offer(index, rest, 16 << _UNROLLED_BITS)
                for step in range(1 << _UNROLLED_BITS):
                    here = (*bits_of_value(step, _UNROLLED_BITS), *index[_UNROLLED_BITS:])
                    number = numbers.at(here, 1).resize("i64")
                    counter = self.counters.touch().offset(number, self.kind)
                    counter.store(counter.load(self.kind) + values.at(here, 1))
            strays.set(seen.get().any())
        return strays.get()

    def close(self) -> None:
        with self.b.loop(self.count) as number:
            total = self.counters.touch().offset(number, self.kind).load(self.kind)
            with self.b.when(total.ne(0)):
                self.start.cast("inttoptr", "ptr").offset(number, self.kind).update("add", total)


def unobserved_additions(ctx: Context) -> Iterator[tuple[Op, Origin]]:
    """The atomic additions to an argument that no other op touches, whose results go unused."""
    ops = [op for op in ctx.plan.function.body.walk() if OPS[op.name].role == "memory"]
    users = Counter(origin for op in ops for origin in ctx.effects.origins_of(op))
    for op in ops if None not in users else ():
        origin, *others = ctx.effects.origins_of(op)
        if (
            op.name == "atomic_rmw_tko"
            and op.attrs["mode"] in ("add", "addf")
            and not ctx.plan.users[op.result]
            and isinstance(origin, Value)
            and not others
            and users[origin] == 1
        ):
            yield op, origin


def open_tallies(ctx: Context) -> dict[Op, Histogram]:
    """None in a kernel that may wait: what it waits for could be waiting for these additions."""
    return {
        op: Histogram(ctx, op, origin)
        for op, origin in unobserved_additions(ctx)
        if op.attrs["mode"] == "add"
        and op["arg"].tile.size >= _SMALLEST_TILE
        and not ctx.plan.spins
    }
