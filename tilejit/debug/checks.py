"""The interpreter for the deep checks: what `values` does, and the checks of each access."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tilejit.debug import layout, races, taint, unwritten
from tilejit.debug.taint import UNDEFINED, WRAPPED, Cause
from tilejit.debug.values import Checks, TaintInterpreter
from tilejit.interp.faults import cite
from tilejit.interp.interpreter import Operands, flatten, written_tiles
from tilejit.interp.memory import distinct, is_read_modify_write
from tilejit.interp.numbers import UNKNOWN, Array, index
from tilejit.interp.views import Lanes, index_space
from tilejit.ir.effects import Effects, writes
from tilejit.ir.module import Module
from tilejit.ir.nodes import Function, Op
from tilejit.launch import Launch, verb


class CheckedInterpreter(TaintInterpreter):
    """A token's value is a set of earlier accesses."""

    def __init__(
        self, module: Module, function: Function, effects: Effects, launch: Launch, checks: Checks
    ) -> None:
        super().__init__(module, function, effects, launch, checks)
        buffers = self.memory.buffers
        written = range(len(buffers)) if None in effects.written else [
            self.buffer_numbers[origin] for origin in effects.written
        ]  # fmt: skip
        self.races = races.Races(self.memory, written)
        self.occupancy = functools.cache(lambda number: layout.occupancy(buffers[number]))

    def run_alloca(self, op: Op) -> list[Array]:
        self.races.forget(self.buffer_numbers[op])
        return super().run_alloca(op)

    def checked_access(self, op: Op, operands: Operands, causes: Operands) -> list[Any]:
        place = taint.only(_cause_of_place(op, operands, causes), UNDEFINED)
        if writes(op):
            self.require_clean(op, place, "decides what is written where")
        if (wrapped := _wrapped_place(operands, causes)) is not None:
            self.require_clean(op, wrapped, f"picks an address in {self.name_behind(op)}")
        lanes, owner = self.locate(op, operands)
        idle = ~lanes.live
        if self.checks.undefined:
            if "view" in operands and idle.all():
                self.check_tile_index(op, operands)
            lanes, owner = self.without_gaps(op, lanes, owner)
        for cause in written_tiles(causes):
            if cause is not None:
                stored = taint.without(cause[lanes.live], WRAPPED)
                self.require_clean(op, stored, "is stored", (lanes, owner))
        if not self.checks.undefined:
            return [*self.transfer(op, operands, lanes, owner), None]
        if writes(op) and not is_read_modify_write(op):
            self.check_repeats(op, lanes, owner, written_tiles(operands)[0][lanes.live])
        earlier = races.join(operands["token"])
        token, conflicts = self.races.access(op, self.block, lanes, owner, earlier)
        for conflict in conflicts:
            self.report_conflict(op, conflict)
        stale = self.cause_of_unwritten(op, lanes, owner)
        found = self.transfer(op, operands, lanes, owner)
        if not found:
            return [token]
        cause = taint.first([place, stale, self.cause_of_fill(op, causes, idle)])
        return [taint.mark(found[0], cause), token]

    def name_behind(self, op: Op) -> str:
        numbers = sorted(self.buffer_numbers.get(each, -1) for each in self.effects.origins_of(op))
        return " or ".join(self.memory.buffers[n].name if n >= 0 else "an array" for n in numbers)

    def check_tile_index(self, op: Op, operands: Operands) -> None:
        """For an access with no live lane. The rows of a gather view may all be masked."""
        view, (tensor,) = op["view"].view, operands["view"]
        if view.sparse_dim is not None or 0 in tensor.shape or not self.is_new("outside", op):
            return
        pairs = zip(operands["index"], op.operands["index"], strict=True)
        given, counts = (
            tuple(int(index(x, value.element)) for x, value in pairs),
            index_space(view, tensor),
        )
        past = [
            (n, size) for n, size, count in zip(given, view.tile, counts, strict=True) if n >= count
        ]
        fix = "no padding mode covers that: shorten the grid or the loop, or skip the access"
        if past and all(size > 1 and n % size == 0 for n, size in past):
            fix = "an index counts tiles, not elements: do not multiply it by the tile's size"
        elif sorted(self.launch.grid[: len(counts)]) == sorted(counts) != [counts[0]] * len(counts):
            fix = f"the grid is {self.launch.grid}: its axes may be in the wrong order"
        message = (
            f"out of bounds: block {self.block} {verb(op)} tile {given}, which is wholly outside"
            f" {self.name_behind(op)}; that has {' x '.join(map(str, counts))} tiles"
        )
        self.report(op, message, fix)

    def cause_of_unwritten(self, op: Op, lanes: Lanes, owner: Array) -> Cause:
        marker = unwritten.marker_of(lanes.element)
        if not marker or (writes(op) and not is_read_modify_write(op)):
            return None
        stale = np.zeros(lanes.live.shape, bool)
        stale[lanes.live] = self.memory.read(lanes, owner) == marker
        why = f"this {verb(op)} memory of {self.name_behind(op)} that nothing has written"
        cause = self.suspect(UNDEFINED, op, why, stale)
        if cause is not None and writes(op) and op.attrs.get("mode") != "xchg":
            self.require_clean(op, np.asarray(cause)[lanes.live], "is stored", (lanes, owner))
        return cause

    def cause_of_fill(self, op: Op, causes: Operands, idle: Array) -> Cause:
        """For the lanes of a load or an atomic that touch no memory."""
        if given := causes.get("paddingValue") or causes.get("cmp"):
            return taint.choose(idle, given[0], None)
        if writes(op):
            return self.suspect(
                UNDEFINED, op, "a masked lane of this atomic returns anything", idle
            )
        if "view" not in causes:
            return self.suspect(
                UNDEFINED, op, "this load masks lanes but has no padding value", idle
            )
        why = "this load reads past the array's edge with no padding value"
        return None if op["view"].view.padding else self.suspect(UNDEFINED, op, why, idle)

    def in_gaps(self, number: int, address: Array, width: int) -> Array:
        (low, high), size = self.memory.spans[number], self.memory.buffers[number].itemsize
        missed = (address < low) | (address > high - width)
        if (slots := self.occupancy(number)) is not None:
            for byte in range(0, width, size):
                missed |= ~slots.take((address - low + byte).view(np.int64) // size, mode="clip")
        return missed

    def without_gaps(self, op: Op, lanes: Lanes, owner: Array) -> tuple[Lanes, Array]:
        """Report the lanes that fall between an array's elements, and leave them out."""
        gap, width = np.zeros(len(owner), bool), lanes.element.bytes
        for number in distinct(owner):
            if self.occupancy(number) is not None:
                gap |= (owner == number) & self.in_gaps(number, lanes.address, width)
        if (gap & (lanes.origin == UNKNOWN)).any():  # such a pointer may mean any array
            for number, (low, high) in enumerate(self.memory.spans):
                if high - low >= width:
                    gap &= (lanes.origin != UNKNOWN) | self.in_gaps(number, lanes.address, width)
        if not gap.any():
            return lanes, owner
        if self.is_new("gap", op):
            number = int(owner[gap.argmax()])
            buffer, addresses = self.memory.buffers[number], lanes.address[gap & (owner == number)]
            strides = tuple(stride // buffer.itemsize for stride in buffer.strides)
            self.report(
                op,
                f"out of bounds: block {self.block} {verb(op)} the gap next to "
                f"{layout.describe(buffer, addresses[0])}",
                f"the array has shape {buffer.shape} and strides {strides}, in elements",
                addresses={number: addresses},
            )
        return lanes.only(~gap), owner[~gap]

    def check_repeats(self, op: Op, lanes: Lanes, owner: Array, bits: Array) -> None:
        position = lanes.address * 2 + (0 if lanes.nibble is None else lanes.nibble)
        if races.is_atomic(op) or (position[1:] > position[:-1]).all():
            return
        order = np.argsort(position, kind="stable")
        before, after = order[:-1], order[1:]
        clashes = after[(position[before] == position[after]) & (bits[before] != bits[after])]
        if len(clashes) and self.is_new("repeat", op):
            number = int(owner[clashes[0]])
            addresses = lanes.address[clashes[owner[clashes] == number]]
            element = layout.describe(self.memory.buffers[number], addresses[0])
            message = f"race: lanes of one store in block {self.block} write different values"
            self.report(op, f"{message} to {element}", addresses={number: addresses})

    def report_conflict(self, op: Op, conflict: races.Conflict) -> None:
        earlier, buffer = conflict.earlier, self.memory.buffers[conflict.buffer]
        same_block = earlier.block == self.block
        if not self.is_new("token" if same_block else "race", op):
            return
        access = f"block {self.block} {verb(op)} {layout.describe(buffer, conflict.addresses[0])}"
        notes = [cite(f"block {earlier.block} {verb(earlier.op)} it", earlier.op.location)]
        if earlier.buffer != conflict.buffer:
            notes.append(f"{buffer.name} overlaps {self.memory.buffers[earlier.buffer].name}")
        if same_block:
            message = f"missing token: {access}, and no token orders that after an earlier access"
        else:
            message = f"race: {access}, which block {earlier.block} {verb(earlier.op)}"
            notes.append("only a release and an acquire, of device or sys scope, order two blocks")
        self.report(op, message, *notes, addresses={conflict.buffer: conflict.addresses})


def _cause_of_place(op: Op, operands: Operands, causes: Operands) -> Cause:
    """The lanes of a memory op whose address or mask is undefined."""
    if "view" in causes:
        rank = len(causes["index"])
        return taint.first(
            cause.reshape(-1, *[1] * (rank - axis - 1))
            for axis, cause in enumerate(causes["index"])
            if cause is not None
        )
    (mask,) = operands["mask"] or [True]
    return taint.first([*causes["mask"], taint.choose(mask, flatten(causes)[0], None)])


def _wrapped_place(operands: Operands, causes: Operands) -> Cause:
    """The lanes whose address wrapped, unless a sound mask turns them off."""
    if "view" in causes:
        return taint.only(taint.first(c.max() for c in causes["index"] if c is not None), WRAPPED)
    (mask,), (doubt,) = operands["mask"] or [True], causes["mask"] or [None]
    counts = mask if doubt is None else (mask != 0) | (doubt != 0)
    return taint.choose(counts, taint.only(flatten(causes)[0], WRAPPED), None)
