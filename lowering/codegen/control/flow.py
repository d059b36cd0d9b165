"""Rules for `for`, `loop` and `if`, and for the values that they carry."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from tilejit.ir import types as t
from tilejit.ir.nodes import Op, Value
from tilejit.ir.shapes import log2
from tilejit.ir.walk import carried_arguments
from tilejit.lowering import abi
from tilejit.lowering.codegen.control.accumulate import emit_interchanged, emit_jammed
from tilejit.lowering.codegen.core.context import Context, lowers
from tilejit.lowering.codegen.core.loops import (
    define,
    in_dense_buffer,
    materialize,
    with_lanes,
    write,
)
from tilejit.lowering.codegen.gemm.k_loop import KLoop
from tilejit.lowering.codegen.tiles.arena import Buffer
from tilejit.lowering.codegen.tiles.index import Index, lane_bits, variants
from tilejit.lowering.codegen.tiles.lazy import Map, Tile, Uniform
from tilejit.lowering.codegen.tiles.stored import Stored, dense_strides
from tilejit.lowering.llvmir.builder import Variable
from tilejit.lowering.llvmir.values import V, type_of
from tilejit.lowering.numerics.elements import register_kind, stored_kind
from tilejit.lowering.schedule.cost import CHEAP

Later = Callable[[Buffer], bool]  # whether a value that is yet to be put in its slot reads a buffer

_MOST_UNROLLED = 8 * CHEAP


def _nothing_later(buffer: Buffer) -> bool:
    return False


class Slot:
    """Where a value waits across a jump. This one is for tokens, which need nowhere."""

    def get(self) -> Tile | None:
        return None

    def put(self, value: Value, later: Later = _nothing_later) -> None:
        """The values that will be put `later`, in other slots, must stay as they are."""

    def finish(self) -> Tile | None:
        return self.get()


class ScalarSlot(Slot):
    def __init__(self, ctx: Context, like: Value) -> None:
        self.ctx, self.element = ctx, like.element
        self.variable = Variable(ctx.b, register_kind(like.element), name=like.name or "carried")

    def get(self) -> Tile:
        return Uniform(self.variable.get(), self.element)

    def put(self, value: Value, later: Later = _nothing_later) -> None:
        self.variable.set(self.ctx.scalar(value))


class InductionSlot(ScalarSlot):
    """A tile whose elements all move by the same amount: only its first one is carried."""

    def __init__(self, ctx: Context, like: Value, initial: Value) -> None:
        super().__init__(ctx, like)
        self.initial = ctx.tile(initial)

    def get(self) -> Tile:
        moved = Uniform(self.variable.get() - self.initial.first(), self.element, self.initial.bits)
        return Map(V.__add__, self.element, [self.initial, moved], name="addi")


class BufferSlot(Slot):
    """The result of an `if` or a `loop`: a pointer to whichever buffer holds it."""

    def __init__(self, ctx: Context, like: Value, shared: bool = True) -> None:
        self.ctx, self.element, self.bits = ctx, like.element, log2(like.tile.size)
        self.pointer = Variable(ctx.b, "ptr", name=like.name or "carried")
        # What a loop's body allocates is reused by its next trip, so a loop needs its own.
        self.own = None if shared else ctx.new_tile(self.element, self.bits)
        self.buffers: list[Buffer] = []

    def at(self, pointer: V) -> Stored:
        return Stored(pointer, self.element, dense_strides(self.element, self.bits), self.buffers)

    def get(self) -> Tile:
        return self.at(self.pointer.get())

    def put(self, value: Value, later: Later = _nothing_later) -> None:
        tile = self.ctx.tile(value)
        stored = (
            materialize(self.ctx, tile, self.own) if self.own else in_dense_buffer(self.ctx, tile)
        )
        self.buffers += [buffer for buffer in stored.buffers if buffer not in self.buffers]
        self.pointer.set(stored.touch())


class SwappingSlot(BufferSlot):
    """A carried tile in two buffers. A trip that still needs the old one fills the spare."""

    def __init__(self, ctx: Context, like: Value) -> None:
        super().__init__(ctx, like)
        self.buffers += [ctx.arena.allocate(self.element.bytes << self.bits) for _ in range(2)]
        self.pointer.set(self.buffers[0].pointer)
        self.spare_pointer = ctx.b.variable(self.buffers[1].pointer, "spare")
        self.get()

    def get(self) -> Tile:
        self.current, self.spare = self.at(self.pointer.get()), self.at(self.spare_pointer.get())
        self.current.touch()
        return self.current

    def put(self, value: Value, later: Later = _nothing_later) -> None:
        tile = self.ctx.tile(value)
        if tile is self.current:
            return
        if tile is not self.spare and self._may_overwrite(tile, later):
            write(self.ctx, tile, self.current)
            return
        if tile is not self.spare:
            write(self.ctx, tile, self.spare)
        self.pointer.set(self.spare.touch())
        self.spare_pointer.set(self.current.pointer)

    def _may_overwrite(self, tile: Tile, later: Later) -> bool:
        """Whether each old element is read only to compute its own successor."""
        own = {(leaf, index) for buffer, leaf, index in _reads(tile) if buffer is self.buffers[0]}
        return own <= {(self.current, lane_bits(self.bits))} and not later(self.buffers[0])


def _reads(tile: Tile) -> Iterator[tuple[Buffer, Tile, Index]]:
    for leaf, index in tile.leaves(lane_bits(tile.bits)):
        for buffer in leaf.buffers if isinstance(leaf, Stored) else ():
            yield buffer, leaf, index


class RegisterSlot(Slot):
    """A small carried tile on the stack, where LLVM turns it into registers."""

    def __init__(self, ctx: Context, like: Value) -> None:
        self.ctx, self.element, self.bits = ctx, like.element, log2(like.tile.size)
        self.home = self._new()

    def _new(self) -> Stored:
        memory = self.ctx.b.stack(type_of(stored_kind(self.element), 1 << self.bits), "carried")
        return Stored(memory, self.element, dense_strides(self.element, self.bits), ())

    def _copy(self, tile: Tile, destination: Stored) -> Stored:
        across = min(self.bits, log2(self.ctx.b.machine.lanes))
        with self.ctx.b.scope():
            for index in variants(with_lanes(self.bits, range(across)), range(across, self.bits)):
                destination.put(index, tile.vector(index, 1 << across))
                self.ctx.work += tile.cost
        return destination

    def get(self) -> Tile:
        """A copy, which other slots may still read after this one has changed."""
        return self._copy(self.home, self._new())

    def put(self, value: Value, later: Later = _nothing_later) -> None:
        tile = self.ctx.tile(value)
        self._copy(materialize(self.ctx, tile) if tile.cost > _MOST_UNROLLED else tile, self.home)


class KLoopSlot(Slot):
    def __init__(self, ctx: Context, product: Op, initial: Value, result: Value) -> None:
        self.product = ctx.frames[product] = KLoop(ctx, product, ctx.tile(initial), result)

    def finish(self) -> Tile:
        return self.product.finish()


class Frame:
    """An open control-flow op: the slots and the label of each way out of its body."""

    def __init__(self) -> None:
        self.exits: dict[str, tuple[Sequence[Slot], str]] = {}


def _result_slot(ctx: Context, value: Value, shared: bool) -> Slot:
    if value.type is t.TOKEN:
        return Slot()
    return ScalarSlot(ctx, value) if value.tile.size == 1 else BufferSlot(ctx, value, shared)


def _slot_around(ctx: Context, op: Op, initial: Value, position: int) -> Slot | None:
    """The outer loop's, if that only hands its tile to this loop and takes the result back."""
    outer = ctx.uses.loop_of[op]
    if (
        not outer
        or op.name != "for"
        or ctx.uses.users[initial] != [op]
        or op.inputs.count(initial) > 1
    ):
        return None
    for number, slot in enumerate(ctx.frames[outer].exits["continue"][0]):
        if isinstance(slot, SwappingSlot) and carried_arguments(outer)[number] is initial:
            return slot if ctx.uses.passed_back(outer, number) == [op.results[position]] else None
    return None


def _carried_slots(ctx: Context, op: Op, initials: list[Value]) -> list[Slot]:
    slots: list[Slot] = []
    for position, (arg, initial) in enumerate(zip(carried_arguments(op), initials, strict=True)):
        if arg.type is t.TOKEN or arg.tile.size == 1:
            slots.append(_result_slot(ctx, arg, shared=True))
        elif (sums := ctx.kernel.accumulators.get(arg)) and ctx.schedule.gemms[
            sums.product
        ].in_k_loop:
            ctx.done.update(filter(None, [sums.addition]))
            slots.append(KLoopSlot(ctx, sums.product, initial, op.results[position]))
        elif (how := ctx.schedule.carried.get(op, {}).get(position)) == "induction-tiles":
            slots.append(InductionSlot(ctx, arg, initial))
        elif how:
            slots.append(RegisterSlot(ctx, arg))
        elif outer := _slot_around(ctx, op, initial, position):
            slots.append(outer)
        else:
            slots.append(slot := SwappingSlot(ctx, arg))
            if isinstance(home := ctx.values.get(arg), Stored) and initial is arg:
                slot.pointer.set(home.pointer)  # a jammed loop's sums stay where they are
                continue
        slots[-1].put(initial)
    return slots


def _lower_body(ctx: Context, op: Op, slots: list[Slot], frame: Frame) -> None:
    """One trip, up to the place where every `continue` arrives."""
    b, body, before = ctx.b, op.regions[0], ctx.work
    latch = b.fresh(f"{op.name}.next")
    frame.exits["continue"] = slots, latch
    ctx.frames[op] = frame
    for position, (arg, slot) in enumerate(zip(carried_arguments(op), slots, strict=True)):
        ctx.values[arg] = slot.get()
        passed = ctx.uses.passed_back(op, position)
        made_here = len(passed) == 1 and passed[0].op and ctx.uses.block_of[passed[0]] is body
        if isinstance(slot, SwappingSlot) and made_here:
            ctx.destinations.setdefault(passed[0], slot.spare)
    with b.scope():
        ctx.lower(body)
    b.start(latch)
    b.hint = op.name
    if op in ctx.kernel.spin_loops:
        ctx.thread["spun"] += 1
    ctx.poll(ctx.work - before)


def _define_results(ctx: Context, op: Op, slots: Sequence[Slot]) -> None:
    for result, slot in zip(op.results, slots, strict=True):
        if tile := slot.finish():
            define(ctx, result, tile)


@lowers("for")
def _for(ctx: Context, op: Op) -> None:
    b, signed, counter = ctx.b, not op.attrs["unsignedCmp"], op.regions[0].args[0]
    lower, upper, step = (ctx.scalar(value).resize("i64", signed) for value in op.inputs[:3])
    below = "slt" if signed else "ult"
    is_stuck = step <= 0 if signed else step.eq(0)
    ctx.fail_if(lower.compare(below, upper) & is_stuck, op, abi.BAD_STEP, step)

    @contextlib.contextmanager
    def steps(first: V) -> Iterator[V]:
        position = b.variable(first, counter.name or "counter")
        after = b.fresh("for.end")
        b.jump_if(~first.compare(below, upper), after)
        with b.forever() as done:
            yield (here := position.get())
            position.set(here + step)
            b.jump_if((upper - here).compare("ule", step), done)  # the sum itself could wrap
        b.start(after)

    initials = op.operands["initValues"]
    if (how := ctx.schedule.loops.get(op)) and how.rows == 1:
        emit_interchanged(ctx, op, how, steps)
        return
    if how:
        lower, initials = emit_jammed(ctx, op, how), carried_arguments(op)
    slots = _carried_slots(ctx, op, initials)
    with steps(lower) as here:
        ctx.set_scalar(counter, here.resize(register_kind(counter.element)))
        _lower_body(ctx, op, slots, Frame())
    _define_results(ctx, op, slots)


@lowers("loop")
def _loop(ctx: Context, op: Op) -> None:
    results = [_result_slot(ctx, value, shared=False) for value in op.results]
    slots, frame = _carried_slots(ctx, op, op.operands["initValues"]), Frame()
    with ctx.b.forever() as done:
        frame.exits["break"] = results, done
        _lower_body(ctx, op, slots, frame)
    _define_results(ctx, op, results)


@lowers("if")
def _if(ctx: Context, op: Op) -> None:
    b, frame = ctx.b, Frame()
    slots = [_result_slot(ctx, value, shared=True) for value in op.results]
    then, otherwise, after = (b.fresh(f"if.{name}") for name in ("then", "else", "end"))
    frame.exits["yield"] = slots, after
    ctx.frames[op] = frame
    b.branch(ctx.scalar(op["condition"]), then, otherwise)
    for label, region in zip((then, otherwise), op.regions, strict=True):
        b.start(label)
        with b.conditional():
            ctx.lower(region)
    b.start(after)
    _define_results(ctx, op, slots)


@lowers("continue", "break", "yield")
def _leave(ctx: Context, op: Op) -> None:
    frame = ctx.frames.get(ctx.uses.owner[op])
    if frame:  # `reduce` and `scan` read their body's `yield` themselves
        slots, label = frame.exits[op.name]
        values = op.inputs
        last_reader = {
            buffer: position
            for position, value in enumerate(values)
            if (tile := ctx.values.get(value)) is not None
            for buffer, *_ in _reads(tile)
        }
        for position, slot in enumerate(slots):
            slot.put(values[position], lambda each, n=position: last_reader.get(each, n) > n)
        ctx.b.jump(label)


@lowers("return")
def _return(ctx: Context, op: Op) -> None:
    ctx.b.jump(ctx.next_block)
