"""The interpreter for TILEJIT_CHECK=all. It goes on after a finding, to find the rest."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tilejit.debug import layout, preconditions, races, taint
from tilejit.debug.taint import Cause
from tilejit.errors import KernelError
from tilejit.interp.faults import Fault, cite, source_lines
from tilejit.interp.interpreter import Interpreter, Operands, Steps, flatten, written_tiles
from tilejit.interp.memory import distinct, is_read_modify_write
from tilejit.interp.numbers import UNKNOWN, Array
from tilejit.interp.views import Lanes
from tilejit.ir import types as t
from tilejit.ir.effects import Effects, is_pointer, writes
from tilejit.ir.module import Module
from tilejit.ir.nodes import Block, Function, Op
from tilejit.ir.table import OPS
from tilejit.launch import Launch
from tilejit.launch import verb as verb

# Operands that must be defined in every lane, and what an undefined one would do.
_DECISIVE = {
    "if": "decides a branch",
    "for": "bounds a loop",
    "assert": "decides an assertion",
    "extract": "picks a piece",
    "insert": "picks a piece",
    "make_tensor_view": "describes a view",
}


class CheckedInterpreter(Interpreter):
    """A token's value is a set of earlier accesses, and tiles may carry `taint` marks."""

    def __init__(self, module: Module, function: Function, effects: Effects, launch: Launch):
        super().__init__(module, function, effects, launch)
        buffers = self.memory.buffers
        written = range(len(buffers)) if None in effects.written else [
            self.buffer_numbers[origin] for origin in effects.written
        ]  # fmt: skip
        self.races = races.Races(self.memory, written)
        self.occupancy = functools.cache(lambda number: layout.occupancy(buffers[number]))
        self.causes: dict[tuple[Op, str], int] = {}
        self.unused_strides = preconditions.unused_strides(function)
        self.reported: set[Any] = set()

    def is_new(self, kind: str, op: Op) -> bool:
        """Each kind of finding is reported once for a source line."""
        lines = [(line.file, line.line) for line in source_lines(op.location)]
        key = (kind, *lines) if lines[0][1] else (kind, op)
        new = key not in self.reported
        self.reported.add(key)
        return new

    def report(
        self, op: Op, message: str, *notes: str, addresses: dict[int, Array] | None = None
    ) -> None:
        error = KernelError(message, op.location, notes)
        self.faults.append(Fault(error, self.block, addresses or {}))

    # Undefined values.

    def undefined(self, op: Op, why: str, lanes: Array) -> Cause:
        if not lanes.any():
            return None
        return lanes * self.causes.setdefault((op, why), len(self.causes) + 1)

    def require_defined(
        self, op: Op, cause: Cause, use: str, access: tuple[Lanes, Array] | None = None
    ) -> None:
        for number in filter(None, () if cause is None else distinct(cause)):
            source, why = list(self.causes)[number - 1]
            if not self.is_new(why, source):
                continue
            where, addresses = "", {}
            if access:
                lanes, owner = access
                buffer = int(owner[(cause == number).argmax()])
                addresses = {buffer: lanes.address[(cause == number) & (owner == buffer)]}
                where = f" to {layout.describe(self.memory.buffers[buffer], addresses[buffer][0])}"
            message = f"undefined value: {why}, and in block {self.block} the result {use}{where}"
            notes = [cite(f"it {use}", op.location)]
            if "padding" in why:
                notes.append("give the load a padding value, or mask those lanes with a select")
            self.report(source, message, *notes, addresses=addresses)

    def decided(self, op: Op, operands: Operands, *names: str) -> Operands:
        for name in names:
            for value in operands[name]:
                self.require_defined(op, taint.cause_of(value), _DECISIVE[op.name])
        return operands | {name: list(map(taint.bits_of, operands[name])) for name in names}

    def run_if(self, op: Op, operands: Operands) -> Steps:
        return super().run_if(op, self.decided(op, operands, "condition"))

    def run_for(self, op: Op, operands: Operands) -> Steps:
        return super().run_for(op, self.decided(op, operands, "lowerBound", "upperBound", "step"))

    def yielded(self, body: Block, arguments: list[Array]) -> list[Array]:
        return [taint.as_marked(tile) for tile in super().yielded(body, arguments)]

    def execute(self, op: Op, operands: Operands) -> list[Any]:
        role = OPS[op.name].role
        if op.name in _DECISIVE:
            operands = self.decided(op, operands, *["indices"] if role == "shape" else operands)
        if role == "shape" or op.regions:
            return self.rearrange(op, operands)
        clean = {name: list(map(taint.bits_of, group)) for name, group in operands.items()}
        causes = {name: list(map(taint.cause_of, group)) for name, group in operands.items()}
        if role == "memory":
            return self.checked_access(op, clean, causes)
        results = super().execute(op, clean)
        if op.results and op.result.type is t.TOKEN:
            return [races.join(operands.get("token") or operands.get("tokens", ()))]
        if len(op.results) != 1:
            return results
        tiles, (result,) = flatten(clean), results
        cause = taint.propagate(op, tiles, flatten(causes))
        if op.name == "assume" and op.result not in self.unused_strides:
            self.check_assumption(op, result, cause)
        for why, lanes in preconditions.undefined_lanes(op, tiles, result):
            cause = taint.first([cause, self.undefined(op, why, lanes)])
        return [taint.mark(result, cause)]

    def rearrange(self, op: Op, operands: Operands) -> list[Array]:
        """These ops move marks with the bits, provided that all of their tiles have them."""
        if not op.regions and not any(map(taint.is_marked, flatten(operands))):
            return super().execute(op, operands)
        marked = {
            name: group if name == "indices" else list(map(taint.as_marked, group))
            for name, group in operands.items()
        }
        results = super().execute(op, marked)
        return [tile["bits"] if taint.cause_of(tile) is None else tile for tile in results]

    def check_assumption(self, op: Op, value: Any, cause: Cause) -> None:
        claim, numbers, false = preconditions.assumption(op, value)
        false = np.asarray(false if cause is None else false & (cause == 0))
        if false.any() and self.is_new("assume", op):
            index = np.argwhere(false)[0].tolist()
            found = int(np.asarray(numbers)[*index])
            is_address = is_pointer(op.result) or isinstance(op.result.type, t.TensorView)
            shown = f"the address {found:#x}" if is_address else found
            what = f"element {index}" if index else "the value"
            self.report(op, f"false assumption: in block {self.block} {what} is {shown}, "
                            f"but is assumed to be {claim}")  # fmt: skip

    # Memory.

    def run_alloca(self, op: Op) -> list[Array]:
        self.races.forget(self.buffer_numbers[op])
        return super().run_alloca(op)

    def checked_access(self, op: Op, operands: Operands, causes: Operands) -> list[Any]:
        place = _cause_of_place(op, operands, causes)
        if writes(op):
            self.require_defined(op, place, "decides what is written where")
        lanes, owner = self.locate(op, operands)
        idle = ~lanes.live
        lanes, owner = self.without_gaps(op, lanes, owner)
        for cause in written_tiles(causes):
            if cause is not None:
                self.require_defined(op, cause[lanes.live], "is stored", (lanes, owner))
        if writes(op) and not is_read_modify_write(op):
            self.check_repeats(op, lanes, owner, written_tiles(operands)[0][lanes.live])
        earlier = races.join(operands["token"])
        token, conflicts = self.races.access(op, self.block, lanes, owner, earlier)
        for conflict in conflicts:
            self.report_conflict(op, conflict)
        found = self.transfer(op, operands, lanes, owner)
        if not found:
            return [token]
        cause = taint.first([place, self.cause_of_fill(op, causes, idle)])
        return [taint.mark(found[0], cause), token]

    def cause_of_fill(self, op: Op, causes: Operands, idle: Array) -> Cause:
        """For the lanes of a load or an atomic that touch no memory."""
        if given := causes.get("paddingValue") or causes.get("cmp"):
            return taint.choose(idle, given[0], None)
        if writes(op):
            return self.undefined(op, "a masked lane of this atomic returns anything", idle)
        if "view" not in causes:
            return self.undefined(op, "this load masks lanes but has no padding value", idle)
        why = "this load reads past the array's edge with no padding value"
        return None if op["view"].view.padding else self.undefined(op, why, idle)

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
