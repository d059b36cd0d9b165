"""Rewrites a kernel that works out which tile to store, so that its block ids name that tile.

That undoes a swizzled or flattened grid, and the loop of a persistent kernel. It holds for a launch
whose jobs, which are its blocks or their trips of that loop, cover a box of tiles once each.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable

from tilejit.ir import types as t
from tilejit.ir.effects import Effects, Origin, carried_arguments
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.ir.table import OPS
from tilejit.lowering.analysis.independence import (
    Missed,
    constant_of,
    require,
    tensor_behind,
    without_assumptions,
)
from tilejit.lowering.analysis.scalars import GRID_QUERIES, Scalars, has_plain_bounds, is_block_id
from tilejit.lowering.analysis.uses import Plan, is_movable, is_plain_access
from tilejit.lowering.passes.inline_single_trip import inline_loops
from tilejit.lowering.passes.resize_blocks import Appender, Rewriter, tidy

_ACCESSES = ("load_view_tko", "store_view_tko")
_SAFE = (
    "get_tile_block_id", "join_tokens", "cat", "mmaf", "mmai", "reduce", "scan",
    "for", "loop", "if", "yield", "continue", "break", "return",
)  # fmt: skip
_CHEAP_ON_FLOATS = ("ftof", "addf", "mulf")


def regridding(function: Function, effects: Effects) -> Regridding | None:
    with contextlib.suppress(Missed):
        return Regridding(function, effects)
    return None


class Regridding:
    """Raises Missed if there is nothing to undo, or if a fault could name a block."""

    def __init__(self, function: Function, effects: Effects) -> None:
        ops, self._plan = list(function.body.walk()), Plan(function)
        stores = self._plan.view_stores
        require(stores)
        self.loop = self._job_loop(function, stores)
        self.scalars = Scalars(function, {self.loop})
        self.coordinates = self._coordinates(stores[0])  # the formula of each new block id
        places = [self.scalars.list[number] for number in self.coordinates]
        if self.loop and not any(each.follows_counter for each in places):
            self.loop = None
        require(self.loop or not all(is_block_id(each.value) for each in places))
        require(all(op is self.loop or _cannot_fail(op) for op in ops))
        if self.loop:
            self._require_independent_jobs([op for op in ops if op.name in _ACCESSES], effects)
        self.views = {  # each `make_tensor_view`, and whether its array is written
            op: not effects.written.keys().isdisjoint(effects.origins.get(op.result, [None]))
            for op in ops
            if op.name == "make_tensor_view"
        }
        self.function = _Regridder(self).function(function)

    def _job_loop(self, function: Function, stores: list[Op]) -> Op | None:
        """The outermost loop around all the stores, if nothing passes from one trip to the next."""
        ops = function.body.ops
        loop = next((op for op in ops if op.regions), None)
        if not loop or loop.name != "for" or not has_plain_bounds(loop):
            return None
        body = loop.regions[0]
        is_plain = (
            self._plan.exits[loop] == body.ops[-1:]
            and all(arg.type is t.TOKEN for arg in carried_arguments(loop))
            and set(body.walk()).issuperset(stores)
        )
        # Every job will repeat what comes before the loop.
        return loop if is_plain and all(_is_cheap(op) for op in ops if op is not loop) else None

    def number_of(self, value: Value) -> int | None:
        """Of its formula. A coordinate is never negative, so extending it changes nothing."""
        op = without_assumptions(value).op
        if op and op.name == "exti" and op.inputs[0].element is t.I32:
            value = op.inputs[0]
        return self.scalars.numbers.get(value)

    def _coordinates(self, store: Op) -> list[int]:
        found: dict[int, int] = {}
        for value, size in zip(store.operands["index"], store["view"].view.tile, strict=True):
            number = self.number_of(value)
            if number is not None and self.scalars.list[number].follows_id:
                require(self.scalars.list[number].value.element in (t.I32, t.I64))
                found.setdefault(number, size)
        require(0 < len(found) <= 3)
        order = list(reversed(found))
        if self._plan.products:  # down the rows first, as a plain product's grid goes
            order = [n for n in found if found[n] > 1] + [n for n in order if found[n] == 1]
        return order

    def _require_independent_jobs(self, accesses: list[Op], effects: Effects) -> None:
        """Each job must keep to its own jam of every array that is written."""
        slabs: dict[Origin, set[Hashable]] = {origin: set() for origin in effects.written}
        for op in accesses:
            for origin in (each for each in effects.origins_of(op) if each in slabs):
                slabs[origin].add(self._slab(op))
        require(all(len(found) == 1 for found in slabs.values()))

    def _slab(self, access: Op) -> Hashable:
        view, tensor = access["view"].view, tensor_behind(access["view"])
        index = [self.number_of(value) for value in access.operands["index"]]
        if not (tensor and view.kind == "partition_view" and set(index) >= set(self.coordinates)):
            raise Missed
        axes = [index.index(number) for number in self.coordinates]
        inputs = [self.scalars.numbers.get(v, without_assumptions(v)) for v in tensor.inputs]
        return view.tensor, *inputs, *((view.dim_map[axis], view.tile[axis]) for axis in axes)


def _cannot_fail(op: Op) -> bool:
    """Provided that every view lies inside its array."""
    if op.name == "for":
        return (constant_of(op["step"]) or 0) > 0
    if op.name in _ACCESSES:
        return is_plain_access(op) and op["view"].view.tensor.element.bits != 4
    return is_movable(op) or op.name in _SAFE


def _is_cheap(op: Op) -> bool:
    if OPS[op.name].role == "elementwise" and op.result.element.is_float:
        return op.result.tile.size == 1 or op.name in _CHEAP_ON_FLOATS
    return not op.regions and op.name not in ("mmaf", "mmai")


class _Regridder(Rewriter):
    def __init__(self, found: Regridding) -> None:
        super().__init__([])
        self.found = found
        self.ids: list[Value] = []

    def function(self, old: Function) -> Function:
        first = Block([])
        index = t.TileType((), t.I32)
        query = Appender(first, old.body.ops[0]).op("get_tile_block_id", [index] * 3, {})
        self.ids = query.results
        new = super().function(old)
        if self.found.loop:
            inline_loops(new, {next(op for op in new.body.ops if op.regions): None})
        new.body.ops.insert(0, query)
        tidy(new)
        # Whatever still asks for the old grid was not just a way to the tile.
        for op in new.body.walk():
            require(op is query or op.name not in GRID_QUERIES)
        if self.found.loop:
            counter = self.copies[self.found.loop.regions[0].args[0]]
            require(not any(counter in op.inputs for op in new.body.walk()))
        return new

    def input(self, before: Appender, op: Op, position: int, old: Value) -> Value:
        number, coordinates = self.found.scalars.numbers.get(old), self.found.coordinates
        if number not in coordinates:
            return self.copies[old]
        block_id = self.ids[coordinates.index(number)]
        if old.type == block_id.type:
            return block_id
        return before.op("exti", [old.type], {"source": [block_id]}, signedness="signed").result
