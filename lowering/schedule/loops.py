"""Chooses which loops are interchanged or jammed, and how their tiles are carried."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tilejit.ir import types as t
from tilejit.ir.match import is_elementwise, is_plain_access, without_assumptions
from tilejit.ir.nodes import Op, Value
from tilejit.ir.shapes import log2
from tilejit.ir.walk import carried_arguments
from tilejit.lowering.analysis.combiners import neutral_bits
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.numerics import elementwise
from tilejit.lowering.remarks import Remarks, require
from tilejit.lowering.specialization import Specialization
from tilejit.lowering.target.machine import Machine
from tilejit.lowering.target.tuning import Prefetch, Prefetching

MOST_OPS = 32  # in the body of an accumulating loop
JAMMED_ROWS = 4
_CARRIED_REGISTERS = 8  # for the tiles of any other loop
_MOST_REGISTERS = 16  # for a row of all the carried tiles
_STRIP_REGISTERS = 8  # for a strip of wider ones
_NARROWEST_STRIP = 4  # vectors: a reduction takes so many at a time
_MOST_COST = 192  # of a step of a row. A busy loop gains nothing
_NARROWEST_JAMMED, _MOST_JAMMED_VECTORS, _MOST_JAMMED_COST = (
    64,
    128,
    6,
)  # in a step; for each vector


class Accumulation(NamedTuple):
    """For a loop that only moves along rows, and adds what it reads to its carried tiles."""

    rows: int  # that go through its steps together: 1 if it is interchanged, else they are jammed
    columns: int  # likewise
    prefetch: Prefetch
    reduced: tuple[int, ...] = ()  # the carried tiles whose rows are reduced in registers


def choose_carried(
    kernel: Analyzed, machine: Machine, remarks: Remarks
) -> dict[Op, dict[int, str]]:
    chosen: dict[Op, dict[int, str]] = defaultdict(dict)
    for loop in kernel.named("for", "loop"):
        room = _CARRIED_REGISTERS * machine.vector_bytes
        for position, arg in enumerate(carried_arguments(loop)):
            if arg.type is t.TOKEN or arg.tile.size == 1 or arg in kernel.accumulators:
                continue
            passed, size = (
                kernel.uses.passed_back(loop, position),
                arg.tile.size * max(4, arg.element.bytes),
            )
            moves = not arg.element.is_float and kernel.invariance.is_induction(arg, passed)
            if moves and remarks.takes("induction-tiles", loop):
                chosen[loop][position] = "induction-tiles"
            elif size <= room and remarks.takes("carry-in-registers", loop):
                chosen[loop][position], room = "carry-in-registers", room - size
    return chosen


def choose_accumulations(
    kernel: Analyzed, spec: Specialization, prefetch: Prefetching, remarks: Remarks
) -> dict[Op, Accumulation]:
    chosen = {}
    for loop in kernel.for_loops:
        with remarks.attempt("interchange"):
            _require_accumulation(kernel, loop)
            require(spec.machine.vector_bytes >= 32, loop, "this CPU has no masked loads")
            if remarks.takes("unroll-and-jam", loop, *_conditions_for_jam(loop, spec)):
                width = carried_tiles(loop)[0].shape[-1]
                chosen[loop] = Accumulation(JAMMED_ROWS, width, prefetch.four_rows)
                continue
            width = _strip_width(loop, spec)
            if remarks.takes("interchange", loop):
                # Lines that come from memory need more leading than those in the L3 cache.
                spacing = max(1, prefetch.one_row.spacing >> spec.sizes.may_outgrow_caches)
                reduced = tuple(_reduced_tiles(kernel, loop, spec.machine, remarks))
                chosen[loop] = Accumulation(
                    1, width, prefetch.one_row._replace(spacing=spacing), reduced
                )
    return chosen


def _conditions_for_jam(loop: Op, spec: Specialization) -> list[tuple[object, str]]:
    tiles, machine = carried_tiles(loop), spec.machine
    width, size = tiles[0].shape[-1], sum(tile.tile.size for tile in tiles)
    fits = width >= _NARROWEST_JAMMED and size <= _MOST_JAMMED_VECTORS * machine.lanes
    is_cheap = step_cost(loop) <= _MOST_JAMMED_COST and all(x.element.bits == 32 for x in tiles)
    return [
        (spec.sizes.streams_long_rows, "the rows are short, or stay in the caches"),
        (spec.views_in_bounds, "a view may leave its array"),
        (shares_a_row(loop) or not machine.tuning.jams_only_shared_rows, "no row is shared"),
        (fits and tiles[0].tile.size == JAMMED_ROWS * width, "the tiles have another shape"),
        (is_cheap, "the loop is not memory-bound"),
    ]


def _strip_width(loop: Op, spec: Specialization) -> int:
    """How many columns of the carried tiles are in registers at once."""
    tiles, machine = carried_tiles(loop), spec.machine
    width, column_bytes = tiles[0].shape[-1], sum(max(4, arg.element.bytes) for arg in tiles)
    if width * column_bytes > _MOST_REGISTERS * machine.vector_bytes:
        width = 1 << log2(max(1, _STRIP_REGISTERS * machine.vector_bytes // column_bytes))
        longest = machine.caches.l1 // (8 if shares_a_row(loop) else 1)
        require(width >= _NARROWEST_STRIP * machine.lanes, loop, "it carries too many tiles")
        require(0 < spec.sizes.rows_within <= longest, loop, "its tiles and its rows are both long")
    require(width >= machine.lanes, loop, "its tiles are narrower than a vector")
    maskable = all(machine.masks_loads_of(op.result.element.bytes) for op in loads_of(loop))
    require(maskable, loop, "only AVX-512 has masked loads of narrow elements")
    require(step_cost(loop) * width <= _MOST_COST * machine.lanes, loop, "it is not memory-bound")
    return width


def _reduced_tiles(kernel: Analyzed, loop: Op, machine: Machine, remarks: Remarks) -> Iterator[int]:
    for number, (*_, result) in enumerate(slots_of(loop)):
        op, *others = kernel.uses.users[result] or [loop]
        if others or op.name != "reduce" or neutral_bits(op, kernel.uses) is None:
            continue
        is_along_rows = (
            op.attrs["dim"] == len(result.shape) - 1 and result.shape[-1] > machine.lanes
        )
        if is_along_rows and remarks.takes("reduce-in-registers", op):
            yield number


def _require_accumulation(kernel: Analyzed, loop: Op) -> None:
    tiles, ops = carried_tiles(loop), loop.regions[0].ops[:-1]
    require(tiles and tiles[0].shape and loads_of(loop), loop, "it adds no loaded tile to another")
    require(len(ops) <= MOST_OPS and not loop.attrs["unsignedCmp"], loop, "it is long, or unsigned")
    shape, carried = tiles[0].shape, set(tiles)
    require(all(arg.shape == shape for arg in tiles), loop, "its tiles have several shapes")
    for op in ops:
        if is_elementwise(op):
            carried.update(op.results if carried.intersection(op.inputs) else ())
            continue
        require(carried.isdisjoint(op.inputs), op, "{} mixes the elements that the loop carries")
        if op.name == "load_view_tko":
            require(_moves_along_rows(kernel, loop, op), op, "{} does not move along rows")
        elif op.name in ("reshape", "broadcast"):
            source = op.inputs[0]
            keeps_rows = source.tile.size == 1 or source.shape[-1:] == op.result.shape[-1:]
            require(keeps_rows, op, "{} changes the rows")
        else:
            is_inert = op in kernel.invariance.hoisted or op.name in (
                "assume",
                "constant",
                "join_tokens",
            )
            require(is_inert, op, "{} is not elementwise")


def _moves_along_rows(kernel: Analyzed, loop: Op, load: Op) -> bool:
    """Whether each step takes the next adjacent elements of the same rows."""
    view, body = load["view"].view, loop.regions[0]
    if view.kind != "partition_view" or not is_plain_access(load) or not view.tile:
        return False
    *others, last = load.operands["index"]
    width = carried_tiles(loop)[0].shape[-1]
    adjacent = view.tensor.strides[view.dim_map[-1]] == 1 and view.tile[-1] == width
    inside = (v for v in (load["view"], *others) if kernel.uses.block_of[v] is body)
    is_fixed = all(value.op in kernel.invariance.hoisted for value in inside)
    is_counted = without_assumptions(last) is body.args[0]
    return view.tensor.element.bits >= 8 and adjacent and is_fixed and is_counted


def carried_tiles(loop: Op) -> list[Value]:
    return [arg for arg in carried_arguments(loop) if arg.type is not t.TOKEN]


def slots_of(loop: Op) -> list[tuple[Value, Value, Value, Value]]:
    """For each carried tile: the body's argument, its first value, its next, and the result."""
    passed = loop.regions[0].ops[-1].inputs
    groups = carried_arguments(loop), loop.operands["initValues"], passed, loop.results
    return [slot for slot in zip(*groups, strict=True) if slot[0].type is not t.TOKEN]


def loads_of(loop: Op) -> list[Op]:
    return [op for op in loop.regions[0].ops if op.name == "load_view_tko"]


def step_cost(loop: Op) -> int:
    """For each vector."""
    ops = loop.regions[0].ops
    return sum(elementwise.cost(op) for op in ops if is_elementwise(op))


def shares_a_row(loop: Op) -> bool:
    """Whether all the rows read one, as a matrix's rows do a vector."""
    tile = carried_tiles(loop)[0].tile
    return any(load.result.tile.size == tile.shape[-1] < tile.size for load in loads_of(loop))
