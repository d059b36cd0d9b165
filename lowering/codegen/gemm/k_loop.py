"""A loop that accumulates one product, whose sums then stay in registers across its trips."""

from __future__ import annotations

from tilejit.ir.nodes import Op, Value
from tilejit.ir.shapes import axis_bits
from tilejit.lowering import abi
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.core.loops import write
from tilejit.lowering.codegen.gemm.dots import EXPONENT_BYTES, ExactnessGuard
from tilejit.lowering.codegen.gemm.epilogue import Epilogue
from tilejit.lowering.codegen.gemm.microkernel import multiply, spread
from tilejit.lowering.codegen.gemm.operands import (
    admit,
    is_zero,
    operands_of,
    set_place,
    shape_of,
    transposed,
)
from tilejit.lowering.codegen.gemm.packing import Operand
from tilejit.lowering.codegen.gemm.prefetch_queue import PrefetchQueue
from tilejit.lowering.codegen.gemm.shape import PAIR, Call, Shape
from tilejit.lowering.codegen.memory.access import next_store
from tilejit.lowering.codegen.tiles.arena import Buffer
from tilejit.lowering.codegen.tiles.lazy import Tile
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.target.products import FEW_ROWS

_LONGEST_LIST = 512
_WIDEST_ELEMENT = 8  # bytes, before it is converted


def _depth(shape: Shape, left: Operand, right: Operand) -> V:
    """How much of K counts. Of the zero products in its padding one stays, for the sum's sign."""
    if not (left.pads_with_zeros and right.pads_with_zeros):
        return left.ctx.b.i64(shape.k)
    depth = left.extent(of_rows=False).intrinsic("smax", right.extent(of_rows=True))
    return (depth + (1 << right.interleaved_bits) >> right.interleaved_bits).intrinsic(
        "smin", shape.k
    )


class KLoop:
    """An accumulator that a loop only multiplies into. Each trip just lists its operands."""

    def __init__(self, ctx: Context, op: Op, initial: Tile, result: Value) -> None:
        b, element = ctx.b, op.result.element
        self.ctx, self.op = ctx, op
        self.gemm = gemm = ctx.schedule.gemms[op]
        shape = shape_of(ctx, op, element, gemm)
        m, n, k = shape.m, shape.n, shape.k
        # After packing this many pairs, multiply them, and meanwhile fetch the next ones' sources.
        # What a thread packs for itself alone must stay in its L2 cache.
        self.batch = max(1, min(shape.depth // 2, shape.caches.l2 // (k * (m + n) * shape.size)))
        is_used = bool(shape.prefetch.unpacked_tiles) and not shape.on_amx
        self.queue, self.output = PrefetchQueue(ctx.arena, k, is_used), next_store(ctx, op)
        is_usual = not (self.gemm.swapped or self.gemm.transposed_rows) and m > FEW_ROWS
        self.epilogue = Epilogue(ctx, result, self.output) if self.output and is_usual else None
        self.out = ctx.new_tile(element, initial.bits)
        self.fresh = b.variable(b.const("i1", is_zero(initial)), "fresh")
        if not is_zero(initial):
            write(ctx, transposed(initial, m) if self.gemm.swapped else initial, self.out)
        self.guard = shape.dot and ExactnessGuard(
            b, shape.dot, None if is_zero(initial) else self.out, gemm.is_slow
        )
        self.pairs = ctx.arena.allocate(_LONGEST_LIST * PAIR.size, "pairs")
        widest = _WIDEST_ELEMENT if self.gemm.transposed_rows else element.bytes
        sizes = (side * k * widest + EXPONENT_BYTES for side in (m, n))
        self.private = [ctx.arena.allocate(size * self.batch, "packed") for size in sizes]
        self.count, self.slots = b.variable(b.i64(0), "pairs"), b.variable(b.i64(0), "slots")
        self.skinny = b.variable(b.const("i1", 0), "skinny")
        self.shapes: list[Shape] = []
        # Rows of padding all give the same row of results, so only the first is computed until the
        # end; columns likewise. These are the rows and columns that differ, and those computed.
        self.differing = [b.variable(b.i64(0 if is_zero(initial) else size)) for size in (m, n)]
        self.computed = [b.variable(b.i64(size)) for size in (m, n)]
        kept = [self._kept(result, bits) for bits in axis_bits(result.shape[-2:])]
        self.kept = kept[::-1] if self.gemm.swapped else kept

    def _kept(self, result: Value, bits: range) -> V:
        """How many leading rows, or columns, the kernel goes on to store."""
        size = self.ctx.b.i64(1 << len(bits))
        if self.output and self.ctx.uses.only_reaches(result, self.output.store):
            for axis in self.output.box.axes:
                if list(axis.bits) == list(bits):
                    return self.output.is_exact.select(axis.high.intrinsic("smax", 1), size)
        return size

    def add(self, lhs: Tile, rhs: Tile) -> None:
        b, transposed_b = self.ctx.b, self.gemm.transposed_rows > 0
        shape, left, right = operands_of(self.ctx, self.op, lhs, rhs, self.gemm)
        shape = shape._replace(in_k_loop=True, apart=self.gemm.adds_apart)
        if shape.has_narrow_strips and shape.n >= 4 * shape.strip and shape.m > FEW_ROWS:
            shape = shape._replace(a_in_place=False)  # each strip reads A again, so packing pays
        shape = self.epilogue.suited(shape) if self.epilogue else shape
        rows, columns = left.extent(of_rows=True), right.extent(of_rows=transposed_b)
        for variable, extent in zip(self.differing, (rows, columns), strict=True):
            variable.set(variable.get().intrinsic("smax", extent))
        may_be_skinny = right.row_stride is not None and self.gemm.may_have_few_rows
        skinny = (rows <= FEW_ROWS) & may_be_skinny | (shape.m <= FEW_ROWS)
        if not transposed_b and skinny.known != 0 and not self.ctx.takes("skinny-gemm"):
            skinny = b.const("i1", 0)
        self.shapes = [shape] * (skinny.known != 1) + [shape.as_skinny()] * (skinny.known != 0)
        if transposed_b:
            skinny, self.shapes = b.const("i1", 1), [shape]
        with b.when(self.count.get().eq(_LONGEST_LIST) | self.slots.get().eq(self.batch)):
            self._flush()  # not sooner, so that the last pairs are left for `finish`
        if skinny.known is None:  # one list has one layout
            skinny = self.count.get().eq(0).select(skinny, self.skinny.get())
        self.skinny.set(skinny)
        pair, packed = PAIR.at(self.pairs.touch(), self.count.get()), b.variable(b.const("i1", 0))

        def after_packing(operand: Operand) -> None:
            packed.set(1)
            if operand.load and (step := operand.step) is not None:
                self.queue.add(operand.load.box, operand.load.box.origin + step * self.batch)

        def put(side: str, operand: Operand, in_place: V, buffer: Buffer) -> None:
            private = buffer.touch().offset(self.slots.get() * operand.room)
            place = operand.place(in_place, True, private, None if transposed_b else after_packing)
            set_place(pair, side, place)
            if transposed_b:  # its lists must be long, so only a full buffer ends one
                packed.set(packed.get() | place[0].eq(private))

        put("a", left, b.const("i1", shape.a_in_place), self.private[0])
        with b.when(~self._put_edge(pair, shape, right) if transposed_b else b.const("i1", 1)):
            put("b", right, skinny, self.private[1])
        pair["depth"] = _depth(shape, left, right).intrinsic(
            "smin", self._steps_left() * shape.step
        )
        if self.guard:
            admit(self.guard, left, right)
        self.count.set(self.count.get() + 1)
        self.slots.set(self.slots.get() + packed.get().resize("i64"))

    def _put_edge(self, pair: abi.Record, shape: Shape, right: Operand) -> V:
        """A transposed B needs no padded copy if it has all the columns that are kept. Has it?"""
        b, pair["width"] = self.ctx.b, shape.n
        if not (found := right.leading_rows(self.kept[1].intrinsic("smax", shape.lanes))):
            return b.const("i1", 0)
        with b.when(found[0]):
            set_place(pair, "b", found[1])
            pair["width"] = right.extent(of_rows=True)
        return found[0]

    def _steps_left(self) -> V:
        """How many of the loop's own steps this trip takes."""
        ctx, loop = self.ctx, self.ctx.uses.loop_of[self.op]
        if not loop or "steps" not in loop.attrs:
            return ctx.b.i64(1)
        left = ctx.integer(loop.inputs[1]) - ctx.integer(loop.regions[0].args[0])
        return left.intrinsic("umin", loop.attrs["steps"])

    def _flush(self, is_last: bool = False) -> None:
        b, shape, out, fresh = self.ctx.b, self.shapes[0], self.out.touch(), self.fresh.get()
        rows, columns = (
            (differing.get() + 1).intrinsic("smin", kept)
            for differing, kept in zip(self.differing, self.kept, strict=True)
        )
        columns = shape.rounded_columns(columns)
        before = [variable.get() for variable in self.computed]
        with b.when(~fresh & ((rows > before[0]) | (columns > before[1]))):
            spread(b, shape, out, *before)
        quick = self.guard.take() if self.guard else None
        ending = out, b.i64(shape.n * shape.size)
        if is_last and self.epilogue:
            are_complete = rows.eq(shape.m) & columns.eq(shape.n) & ~self.skinny.get()
            if quick is not None:  # or the slow form has yet to add its pairs
                are_complete &= quick.eq(self.count.get())
            ending = self.epilogue.place(shape, out, are_complete)
        call = Call(
            out,
            self.pairs.touch(),
            self.count.get(),
            fresh,
            rows,
            columns,
            *self.queue.take(),
            *ending,
        )
        b.either(
            self.skinny.get() & (len(self.shapes) > 1),
            lambda: multiply(b, self.shapes[-1], call, quick),
            lambda: multiply(b, shape, call, quick),
        )
        for buffer in (*self.private, self.queue.buffer):
            buffer.touch()
        self.computed[0].set(rows)
        self.computed[1].set(columns)
        for variable in (self.count, self.slots, self.fresh):
            variable.set(0)

    def finish(self) -> Tile:
        self.queue.count.set(0)  # those tiles lie past the loop's end
        if self.output:
            self.queue.add(self.output.box, self.output.box.origin)
        self._flush(is_last=True)
        b, (rows, columns) = self.ctx.b, (variable.get() for variable in self.computed)
        with b.when((rows < self.kept[0]) | (columns < self.kept[1]), rarely=True):
            spread(b, self.shapes[0], self.out.touch(), rows, columns)
        return transposed(self.out, self.shapes[0].n) if self.gemm.swapped else self.out
