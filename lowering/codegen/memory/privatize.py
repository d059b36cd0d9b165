"""Atomic additions that nothing in the launch can observe, which a thread makes privately first."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tilejit.ir import types as t
from tilejit.ir.effects import Origin
from tilejit.ir.match import atomic_operand
from tilejit.ir.nodes import Op
from tilejit.ir.shapes import log2
from tilejit.lowering.analysis.aliasing import Aliasing
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.core.loops import loop_nest, with_lanes
from tilejit.lowering.codegen.memory.compare_and_swap import added, cas_loop
from tilejit.lowering.codegen.memory.deferred import DeferredAdditions
from tilejit.lowering.codegen.tiles.index import bits_of_value
from tilejit.lowering.codegen.tiles.lazy import Tile
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import register_kind

_LARGEST = 1 << 20  # bytes of counters
_UNROLLED_BITS = 3
_LONGEST = 64  # numbers in a batch


class Histogram:
    """Integer counters, whose totals are committed once for each chunk of blocks."""

    def __init__(self, ctx: Context, op: Op, origin: Origin) -> None:
        b, self.b, data = ctx.b, ctx.b, atomic_operand(op)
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


class Batch:
    """Single numbers for one address, as of a total. One compare-and-swap adds them all in turn."""

    def __init__(self, ctx: Context, op: Op, origin: Origin) -> None:
        b, self.b, self.element = ctx.b, ctx.b, atomic_operand(op).element
        self.values = b.stack(f"[{_LONGEST} x i64]", "batch")
        self.pointer, self.count = b.variable(b.const("ptr", 0)), b.variable(b.i64(0), "held")
        self.longest = ctx.spans.is_apart(origin).select(b.i64(_LONGEST), 1)

    def add(self, pointer: V, value: V) -> None:
        with self.b.when(pointer.ne(self.pointer.get())):
            self.close()
        self.pointer.set(pointer)
        self.values.offset(self.count.get(), value.kind).store(value)
        self.count.set(self.count.get() + 1)
        with self.b.when(self.count.get().eq(self.longest)):
            self.close()

    def close(self) -> None:
        kind = register_kind(self.element)

        def add_all(old: V) -> V:
            total = self.b.variable(old, "total")
            with self.b.loop(self.count.get()) as number:
                value = self.values.offset(number, kind).load(kind)
                total.set(added(total.get(), value, self.element))
            return total.get()

        with self.b.when(self.count.get() > 0):
            cas_loop(self.pointer.get(), kind, 1, add_all, "seq_cst")
        self.count.set(0)


@contextlib.contextmanager
def private_additions(ctx: Context) -> Iterator[None]:
    """Around the loop over blocks."""
    kinds = {"privatize-atomics": Histogram, "batch-atomics": Batch}
    opened: list[Any] = []
    for origin, ops in ctx.kernel.derived(Aliasing).unobserved.items():
        if strategy := ctx.schedule.accesses.get(ops[0]):
            kind = kinds.get(strategy)
            opened.append(
                kind(ctx, ops[0], origin) if kind else DeferredAdditions(ctx, ops, origin)
            )
            ctx.frames.update(dict.fromkeys(ops, opened[-1]))
    yield
    # A single number goes last, because it may tell another launch that the rest is done.
    for each in sorted(opened, key=lambda each: isinstance(each, Batch)):
        each.close()
