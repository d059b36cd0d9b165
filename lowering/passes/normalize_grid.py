"""Rewrites a kernel that works out which tile to store, so that its block ids name that tile.

That undoes a swizzled or flattened grid, and the loop of a persistent kernel. It holds for a launch
whose work items, which are its blocks or their trips of that loop, cover a box of tiles once each.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

from tilejit.ir import types as t
from tilejit.ir.effects import Effects, Origin
from tilejit.ir.match import (
    PRODUCTS,
    VIEW_ACCESSES,
    constant_of,
    is_block_id,
    is_elementwise,
    is_movable,
    is_plain_access,
    tensor_behind,
    without_assumptions,
)
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.ir.transform.rewrite import Appender, Copier, inline_loops, remove_dead_ops
from tilejit.ir.walk import carried_arguments
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.analysis.scalars import GRID_QUERIES, Scalars, has_plain_bounds
from tilejit.lowering.facts import LaunchFacts, Words
from tilejit.lowering.passes.base import Choice, Pass, scalar_query
from tilejit.lowering.passes.resize_blocks import ResizeBlocks
from tilejit.lowering.remarks import Missed, require

_SAFE = (
    "get_tile_block_id", "join_tokens", "cat", "mmaf", "mmai", "reduce", "scan",
    "for", "loop", "if", "yield", "continue", "break", "return",
)  # fmt: skip
_DEPENDENT = "one trip may touch what another writes"
_CHEAP_ON_FLOATS = ("ftof", "addf", "mulf")


class NormalizeGrid(Pass):
    def __init__(self, kernel: Analyzed) -> None:
        super().__init__(kernel)
        self.function: Function | None = None
        with self.candidate():
            self._analyze(kernel.named("store_view_tko"))
            self.function = _Renumberer(self).function(kernel.function)
            self._box = scalar_query(self.scalars, self.coordinates, self._covered_box)

    def _analyze(self, stores: list[Op]) -> None:
        kernel = self.kernel
        require(stores, None, "the kernel stores to no view")
        self.loop = self._persistent_loop(kernel.function, stores)
        self.scalars = Scalars(kernel.function, {self.loop})
        self.coordinates = self._coordinates(stores[0])  # the scalar of each new block id
        places = [self.scalars.list[number] for number in self.coordinates]
        if self.loop and not any(each.follows_counter for each in places):
            self.loop = None
        is_plain = not self.loop and all(is_block_id(each.value) for each in places)
        require(not is_plain, stores[0], "the block ids name its tile already")
        for op in kernel.ops:
            require(op is self.loop or _cannot_fail(op), op, "{} may fail, and name its block")
        if self.loop:
            self._require_independent_trips(kernel.named(*VIEW_ACCESSES), kernel.effects)

    def _covered_box(self, evaluate: Callable[..., Any]) -> tuple[int, ...] | None:
        """Its sides, if it starts at the origin and the work items are its tiles, once each."""
        if not (coordinates := evaluate(self.coordinates, True)):
            return None
        sides, numbers = [int(each.max()) + 1 for each in coordinates], 0 * coordinates[0]
        if min(each.min() for each in coordinates) < 0 or math.prod(sides) != len(numbers):
            return None
        for side, each in zip(sides, coordinates, strict=True):
            numbers = numbers * side + each
        numbers.sort()
        return (*sides, 1, 1)[:3] if (numbers[1:] != numbers[:-1]).all() else None

    def choose(self, facts: LaunchFacts) -> Choice:
        self.require_any(self.function, "")
        effects, evaluate = self.kernel.effects, facts.evaluate
        origins = {op: effects.origins.get(op.result, [None]) for op in self.kernel.tensors}
        facts.require_plain(
            {op: not effects.written.keys().isdisjoint(origins[op]) for op in origins}
        )
        # A loop's trips ran in order, and could pass values on through arrays that overlap.
        overlap = facts.overlap_test() if self.loop else None

        def guard(words: Words) -> Words | None:
            box = self._box(evaluate, words)
            return (*box, *words[3:]) if box and not (overlap and overlap(words)) else None

        if not (words := guard(facts.words)):
            raise Missed(self.loop, "the tiles are not a box, once each, or the arrays overlap")
        gains = self.loop or _resizing(facts.after(self.result(None), words)) > _resizing(facts)
        require(gains, None, "no more blocks could be resized")
        return Choice(None, [(self.loop, "each tile that is stored gets a block")], guard)

    def apply(self, params: None) -> Function:
        assert self.function
        return self.function

    def _persistent_loop(self, function: Function, stores: list[Op]) -> Op | None:
        """The outermost loop around all the stores, if nothing passes from one trip to the next."""
        ops = function.body.ops
        loop = next((op for op in ops if op.regions), None)
        if not loop or loop.name != "for" or not has_plain_bounds(loop):
            return None
        body = loop.regions[0]
        is_plain = (
            self.kernel.uses.exits[loop] == body.ops[-1:]
            and all(arg.type is t.TOKEN for arg in carried_arguments(loop))
            and set(body.walk()).issuperset(stores)
        )
        # Every block will repeat what comes before the loop.
        return loop if is_plain and all(_is_cheap(op) for op in ops if op is not loop) else None

    def number_of(self, value: Value) -> int | None:
        """Among the scalars. A coordinate is never negative, so extending it changes nothing."""
        op = without_assumptions(value).op
        if op and op.name == "exti" and op.inputs[0].element is t.I32:
            value = op.inputs[0]
        return self.scalars.numbers.get(value)

    def _coordinates(self, store: Op) -> list[int]:
        found: dict[int, int] = {}
        for value, size in zip(store.operands["index"], store["view"].view.tile, strict=True):
            number = self.number_of(value)
            if number is not None and self.scalars.list[number].follows_id:
                is_wide = self.scalars.list[number].value.element in (t.I32, t.I64)
                require(is_wide, store, "its index is narrower than a block id")
                found.setdefault(number, size)
        require(0 < len(found) <= 3, store, "its index does not follow from the block ids")
        order = list(reversed(found))
        if self.kernel.products:  # down the rows first, as a plain product's grid goes
            order = [n for n in found if found[n] > 1] + [n for n in order if found[n] == 1]
        return order

    def _require_independent_trips(self, accesses: list[Op], effects: Effects) -> None:
        """Each trip must keep to its own part of every array that is written."""
        parts: dict[Origin, set[Hashable]] = {origin: set() for origin in effects.written}
        for op in accesses:
            for origin in (each for each in effects.origins_of(op) if each in parts):
                parts[origin].add(self._part(op))
        require(all(len(found) == 1 for found in parts.values()), self.loop, _DEPENDENT)

    def _part(self, access: Op) -> Hashable:
        view, tensor = access["view"].view, tensor_behind(access["view"])
        index = [self.number_of(value) for value in access.operands["index"]]
        if not (tensor and view.kind == "partition_view" and set(index) >= set(self.coordinates)):
            raise Missed(access, _DEPENDENT)
        axes = [index.index(number) for number in self.coordinates]
        inputs = [self.scalars.numbers.get(v, without_assumptions(v)) for v in tensor.inputs]
        return view.tensor, *inputs, *((view.dim_map[axis], view.tile[axis]) for axis in axes)


def _resizing(facts: LaunchFacts) -> int:
    """How many times the blocks would be doubled or halved."""
    return sum(map(abs, facts.kernel.derived(ResizeBlocks).factors(facts)))


def _cannot_fail(op: Op) -> bool:
    """Provided that every view lies inside its array."""
    if op.name == "for":
        return (constant_of(op["step"]) or 0) > 0
    if op.name in VIEW_ACCESSES:
        return is_plain_access(op) and op["view"].view.tensor.element.bits != 4
    return is_movable(op) or op.name in _SAFE


def _is_cheap(op: Op) -> bool:
    if is_elementwise(op) and op.result.element.is_float:
        return op.result.tile.size == 1 or op.name in _CHEAP_ON_FLOATS
    return not op.regions and op.name not in PRODUCTS


class _Renumberer(Copier):
    def __init__(self, found: NormalizeGrid) -> None:
        super().__init__()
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
        remove_dead_ops(new)
        # Whatever still asks for the old grid was not just a way to the tile.
        for op in new.body.walk():
            require(op is query or op.name not in GRID_QUERIES, op, "the old grid has other uses")
        if self.found.loop:
            counter = self.copies[self.found.loop.regions[0].args[0]]
            is_used = any(counter in op.inputs for op in new.body.walk())
            require(not is_used, self.found.loop, "the loop's counter has other uses")
        return new

    def input(self, before: Appender, op: Op, position: int, old: Value) -> Value:
        number, coordinates = self.found.scalars.numbers.get(old), self.found.coordinates
        if number not in coordinates:
            return self.copies[old]
        block_id = self.ids[coordinates.index(number)]
        return block_id if old.type == block_id.type else before.widened(block_id)
