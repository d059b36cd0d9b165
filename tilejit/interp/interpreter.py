"""Runs the blocks of a launch in order, and the ops of each block in program order.

A block that seems to wait for another is set aside, and the rest take turns with it.
"""

from __future__ import annotations

import functools
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from tilejit import limits
from tilejit.errors import KernelError
from tilejit.interp import atomics, floats, integers, reductions, tiles, views
from tilejit.interp.faults import Fault, combined
from tilejit.interp.memory import Memory, allocate, is_read_modify_write
from tilejit.interp.numbers import Array, integer, pointers, storage, wrap
from tilejit.interp.printing import printed
from tilejit.interp.views import Lanes, Tensor
from tilejit.ir import types as t
from tilejit.ir.effects import Effects, Origin, address_of, is_pointer, spin_loops, writes
from tilejit.ir.literals.floats import padding_bits
from tilejit.ir.module import Module
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.ir.table import OPS
from tilejit.launch import (
    Grid,
    Launch,
    bad_piece,
    bad_step,
    failed_assertion,
    outside_view,
    timed_out,
    write_output,
)

RULES = {**integers.RULES, **floats.RULES, **tiles.RULES}
_ELEMENTS_BETWEEN_POLLS = 1 << 14
_SECONDS_BETWEEN_REPORTS = 0.1
_TRIPS_IN_A_TURN = 16

Operands = dict[str, list[Any]]  # the values of an op's operands, by their names
Exit = tuple[str, list[Any]]  # the terminator that ended a region, and what it passed
# It pauses with None where the block lets others run; and before each op, if there is a stepper.
Steps = Generator[Op | None, None, Exit]
Resident = tuple[Grid, dict[Value, Any], Steps]  # a block that has started, with its values
Watcher = Callable[[Op, Lanes, Array], None]  # told of each access, with the buffer of each lane


def flatten(operands: Operands) -> list[Any]:
    return [value for group in operands.values() for value in group]


def written_tiles(operands: Operands) -> list[Array]:
    """What a store or an atomic brings: its value, then any value to compare with."""
    return [x for name in ("value", "tile", "arg", "val", "cmp") for x in operands.get(name, ())]


class Interpreter:
    """Ops that are not in RULES are the methods `run_NAME`. A token's value is None."""

    def __init__(
        self, module: Module, function: Function, effects: Effects, launch: Launch
    ) -> None:
        self.function, self.effects, self.launch = function, effects, launch
        self.watcher: Watcher | None = None
        self.stepper: Callable[[Steps, bool], Exit | None] | None = None  # in place of `advance`
        self.faults: list[Fault] = []
        self.refused: dict[int, Array] = {}  # what the access that ended the launch aimed at
        self.block: Grid = (0, 0, 0)
        self.values: dict[Value, Any] = {}
        self.deadline = math.inf if launch.timeout is None else time.monotonic() + launch.timeout
        allocas = [op for op in function.body.walk() if op.name == "alloca"]
        named: list[Origin] = [*effects.pointer_parameters, *(g.name for g in module.globals)]
        self.buffer_numbers = {origin: number for number, origin in enumerate(named)}
        self.buffer_numbers |= {op: n for n, op in enumerate(allocas, len(launch.buffers))}
        # Blocks share the memory of an `alloca`, so with one they cannot take turns.
        self.spin_loops = set() if allocas else spin_loops(function)
        self.memory = Memory([*launch.buffers, *map(allocate, allocas)])

    def run(self) -> None:
        try:
            self.visit_blocks()
        except KernelError as error:
            self.faults.append(Fault(error, self.block, self.refused))
        if self.faults:
            raise combined(self.faults)

    def visit_blocks(self) -> None:
        parameters = zip(self.function.body.args, self.launch.values, strict=True)
        arguments = [self.argument(parameter, bits) for parameter, bits in parameters]
        (nx, ny, _), total = self.launch.grid, math.prod(self.launch.grid)
        next_report, waiting = 0.0, deque[Resident]()
        for number in range(total):
            if self.launch.progress and time.monotonic() >= next_report:
                self.launch.progress(number, total)
                next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
            block = number % nx, number // nx % ny, number // nx // ny
            waiting.appendleft((block, {}, self.region(self.function.body, arguments)))
            self.take_turn(waiting)
            while len(waiting) >= (limits.THREADS if number + 1 < total else 1):
                self.take_turn(waiting)
        if self.launch.progress:
            self.launch.progress(total, total)

    def take_turn(self, waiting: deque[Resident]) -> None:
        """Runs the first of these until it ends, or else waits and goes to the back."""
        self.block, self.values, steps = resident = waiting.popleft()
        if self.advance(steps) is None:
            waiting.append(resident)

    def advance(self, steps: Steps, is_combiner: bool = False) -> Exit | None:
        """Up to the next wait, or else to the end."""
        if self.stepper:
            return self.stepper(steps, is_combiner)
        try:
            next(steps)
        except StopIteration as end:
            return end.value
        return None

    def argument(self, parameter: Value, bits: int) -> Any:
        if is_pointer(parameter):
            return pointers(np.uint64(bits), self.buffer_numbers[parameter])
        return None if parameter.type is t.TOKEN else np.array(bits, storage(parameter.element))

    def poll(self) -> None:
        if time.monotonic() > self.deadline:
            raise timed_out(self.launch.timeout or 0)

    def region(self, region: Block, arguments: Sequence[Any]) -> Steps:
        values = self.values
        values.update(zip(region.args, arguments, strict=True))
        for op in region.ops:
            self.poll()
            if self.stepper:
                yield op
            operands = {name: [values[v] for v in group] for name, group in op.operands.items()}
            role = OPS[op.name].role
            if role == "terminator":
                return op.name, flatten(operands)
            if role == "control":
                terminator, results = yield from getattr(self, f"run_{op.name}")(op, operands)
                if terminator != "yield":
                    return terminator, results
            else:
                results = self.execute(op, operands)
            values.update(zip(op.results, results, strict=False))  # old print_tko has no token
        return "return", []

    def execute(self, op: Op, operands: Operands) -> list[Any]:
        role = OPS[op.name].role
        if role == "elementwise":
            return [self.elementwise(op, flatten(operands))]
        if role == "memory":
            return self.access(op, operands)
        if op.name in RULES:
            return [RULES[op.name](op, *flatten(operands))]
        return getattr(self, f"run_{op.name}")(op, *flatten(operands))

    def elementwise(self, op: Op, operands: list[Array]) -> Array:
        rule, step = RULES[op.name], _ELEMENTS_BETWEEN_POLLS
        if all(tile.size <= step for tile in operands):
            return np.asarray(rule(op, *operands))
        shape = max(tile.shape for tile in operands)  # a reduction's body mixes in scalars
        flat, result = [np.broadcast_to(tile, shape).ravel() for tile in operands], []
        for start in range(0, len(flat[0]), step):
            self.poll()
            result.append(rule(op, *(tile[start : start + step] for tile in flat)))
        return np.concatenate(result).reshape(shape)

    # Control flow. An op that ends in the ordinary way answers "yield".

    def run_if(self, op: Op, operands: Operands) -> Steps:
        return self.region(op.regions[0 if operands["condition"][0] else 1], [])

    def run_for(self, op: Op, operands: Operands) -> Steps:
        element, signed = op["step"].element, not op.attrs["unsignedCmp"]
        bounds, carried = flatten(operands)[:3], operands["initValues"]
        start, stop, step = (int(integer(bits, element, signed)) for bits in bounds)
        if start < stop and step <= 0:
            raise bad_step(op, self.block, step)
        for counter in range(start, stop, max(step, 1)):
            _, carried = yield from self.region(op.regions[0], [wrap(counter, element), *carried])
        return "yield", carried

    def run_loop(self, op: Op, operands: Operands) -> Steps:
        terminator, carried, trips = "continue", operands["initValues"], 0
        while terminator == "continue":
            terminator, carried = yield from self.region(op.regions[0], carried)
            trips += 1
            if op in self.spin_loops and trips % _TRIPS_IN_A_TURN == 0:
                yield None
        return "yield" if terminator == "break" else terminator, carried

    def run_reduce(self, op: Op, *operands: Array) -> list[Array]:
        return reductions.reduce(op, list(operands), functools.partial(self.combine, op))

    def run_scan(self, op: Op, *operands: Array) -> list[Array]:
        return reductions.scan(op, list(operands), functools.partial(self.combine, op))

    def combine(self, op: Op, earlier: list[Array], later: list[Array]) -> list[Array]:
        """Run a reduction's body on each pair: on all at once, if it is only scalar arithmetic."""
        body, shape = op.regions[0], earlier[0].shape
        arguments = [tile for pair in zip(earlier, later, strict=True) for tile in pair]
        if all(map(_is_scalar_arithmetic, body.ops[:-1])):
            return [np.broadcast_to(tile, shape) for tile in self.yielded(body, arguments)]
        pairs = [self.yielded(body, [x[*at, ...] for x in arguments]) for at in np.ndindex(shape)]
        return [np.stack(column).reshape(shape) for column in zip(*pairs, strict=True)]

    def yielded(self, body: Block, arguments: list[Array]) -> list[Array]:
        """The body of a reduction has no effects, so it never waits."""
        end = self.advance(self.region(body, arguments), is_combiner=True)
        assert end
        return end[1]

    # Pieces of tiles.

    def piece(self, op: Op, shape: tuple[int, ...], whole: Array, indices: Sequence[Array]) -> Any:
        for axis, (size, index) in enumerate(zip(shape, indices, strict=True)):
            if int(index) * size >= whole.shape[axis]:
                raise bad_piece(op, self.block, axis, t.to_signed(int(index), 32))
        starts = [int(index) * size for size, index in zip(shape, indices, strict=True)]
        return *(slice(at, at + size) for at, size in zip(starts, shape, strict=True)), ...

    def run_extract(self, op: Op, source: Array, *indices: Array) -> list[Array]:
        return [source[self.piece(op, op.result.shape, source, indices)]]

    def run_insert(self, op: Op, source: Array, destination: Array, *indices: Array) -> list[Array]:
        result = np.array(destination)
        result[self.piece(op, source.shape, destination, indices)] = source
        return [result]

    # The grid, addresses and views.

    def run_get_tile_block_id(self, op: Op) -> list[Array]:
        return _integers(op, self.block)

    def run_get_num_tile_blocks(self, op: Op) -> list[Array]:
        return _integers(op, self.launch.grid)

    def start_of(self, origin: Origin) -> Array:
        number = self.buffer_numbers[origin]
        return pointers(np.uint64(self.memory.buffers[number].address), number)

    def run_get_global(self, op: Op) -> list[Array]:
        return [self.start_of(op.attrs["name"])]

    def run_alloca(self, op: Op) -> list[Array]:
        self.memory.buffers[self.buffer_numbers[op]].owner.fill(0)
        return [self.start_of(op)]

    def run_make_tensor_view(self, op: Op, *operands: Array) -> list[Tensor]:
        return [views.make_tensor(op, *operands)]

    def run_get_tensor_shape(self, op: Op, tensor: Tensor) -> list[Array]:
        return _integers(op, tensor.shape)

    def run_get_index_space_shape(self, op: Op, tensor: Tensor) -> list[Array]:
        return _integers(op, views.index_space(op["src"].view, tensor))

    def unchanged(self, op: Op, value: Any) -> list[Any]:
        return [value]

    run_make_partition_view = run_make_strided_view = run_make_gather_scatter_view = unchanged
    run_assume = unchanged

    # Effects.

    def token(self, op: Op, *earlier: Any) -> list[Any]:
        return [None]

    run_make_token = run_join_tokens = run_memory_fence_alias_tko = token
    run_gdc_wait_tko = run_gdc_launch_dependents_tko = token

    def run_assert(self, op: Op, condition: Array) -> list[Any]:
        if not condition.all():
            raise failed_assertion(
                self.launch, op, self.block, np.argwhere(condition == 0).tolist()
            )
        return []

    def run_print_tko(self, op: Op, *operands: Any) -> list[Any]:
        if self.launch.is_dry_run:
            return [None]
        if text := printed(op, list(operands[: len(op.operands["args"])]), self.poll):
            write_output(text)
        return [None]

    def locate(self, op: Op, operands: Operands) -> tuple[Lanes, Array]:
        """The lanes of a memory op and the buffer of each, once all are known to be in bounds."""
        if "view" in operands:
            if found := views.false_inbounds(op, operands["view"][0], operands["index"]):
                numbers = [self.buffer_numbers.get(each) for each in self.effects.origins_of(op)]
                buffers = [self.memory.buffers[n] for n in numbers if n is not None]
                raise outside_view(op, self.block, *found, buffers)
            lanes = views.view_lanes(op, operands["view"][0], operands["index"])
        else:
            lanes = views.pointer_lanes(op, flatten(operands)[0], *operands["mask"] or [None])
        owner = self.memory.owners(lanes)
        try:
            self.memory.check(op, self.block, lanes, owner)
        except KernelError:
            self.refused = self.memory.reached(lanes, owner)
            raise
        if self.watcher:
            self.watcher(op, lanes, owner)
        return lanes, owner

    def access(self, op: Op, operands: Operands) -> list[Any]:
        return [*self.transfer(op, operands, *self.locate(op, operands)), None]

    def transfer(self, op: Op, operands: Operands, lanes: Lanes, owner: Array) -> list[Array]:
        """Load, store or update. Returns the tile that was found, if the op has one."""
        brought = [tile[lanes.live] for tile in written_tiles(operands)]
        if is_read_modify_write(op):
            found = atomics.update(op, self.memory, lanes, owner, brought, self.poll)
        elif writes(op):
            self.memory.write(lanes, owner, brought[0])
        else:
            found = self.memory.read(lanes, owner)
        if len(op.results) == 1:
            return []
        padding = padding_bits(getattr(address_of(op).type, "padding", None), lanes.element)
        (fill,) = operands.get("paddingValue") or operands.get("cmp") or [padding]
        tile = np.full(lanes.live.shape, fill, storage(lanes.element))
        tile[lanes.live] = found
        return [tile]


def _is_scalar_arithmetic(op: Op) -> bool:
    return (OPS[op.name].role == "elementwise" or op.name == "constant") and not op.result.shape


def _integers(op: Op, numbers: Sequence[int]) -> list[Array]:
    return [wrap(number, op.result.element) for number in numbers]
