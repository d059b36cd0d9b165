"""Rewrites a kernel so that its blocks are wider, or narrower, than its author made them."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilejit.ir import types as t
from tilejit.ir.nodes import Block, Dense, Function, Op, Value
from tilejit.ir.table import complete
from tilejit.lowering.analysis.independence import DividedAxis, Independence
from tilejit.lowering.analysis.uses import Plan

# For each axis of the grid: 2^n blocks become one; or, if n is negative, one becomes 2^-n.
Log2Factors = tuple[int, ...]
_INDEX = t.TileType((), t.I32)


class Share(NamedTuple):
    """Along this axis of an access, each of the grid's own blocks has `size` elements."""

    axis: int
    grid_axis: int
    size: int
    keeps_positions: bool  # see DividedAxis


def doubled(size: int, times: int) -> int:
    return size << times if times >= 0 else size >> -times


def widened(function: Function, log2_factors: Log2Factors) -> Function:
    """Its block ids count the new blocks. The kernel must be separable along each changed axis."""
    parts = [(Independence(function, n), times) for n, times in enumerate(log2_factors) if times]
    return _Widener(parts).function(function)


def blocks_of(function: Function) -> list[Block]:
    return [function.body, *(region for op in function.body.walk() for region in op.regions)]


def tidy(function: Function) -> None:
    """Drop what a rewrite has left unused."""
    dead = Plan(function).dead_code
    for block in blocks_of(function):
        block.ops = [op for op in block.ops if op not in dead]


def _scaled(shape: Sequence[int], log2_factors: dict[int, int]) -> tuple[int, ...]:
    return tuple(doubled(size, log2_factors.get(axis, 0)) for axis, size in enumerate(shape))


class Rewriter:
    """Copies a function, with each division's axes doubled so many times."""

    def __init__(self, parts: Sequence[tuple[DividedAxis, int]]) -> None:
        self._axes: dict[Value, dict[int, int]] = defaultdict(dict)  # each with its log2_factors
        self._accesses: dict[Op, list[tuple[DividedAxis, int]]] = defaultdict(list)
        self._operands: dict[tuple[Op, int], list[tuple[DividedAxis, int]]] = defaultdict(list)
        for each, times in parts:
            for value, axis in each.axes.items():
                self._axes[value][axis] = times
            for access in each.accesses:
                self._accesses[access].append((each, times))
            for operand in each.operands:
                self._operands[operand].append((each, times))
        self.copies: dict[Value, Value] = {}

    def function(self, old: Function) -> Function:
        new = Function(old.name, old.location, old.is_entry)
        new.body = self.block(old.body)
        return new

    def value(self, old: Value, op: Op | None = None) -> Value:
        type = old.type
        if log2_factors := self._axes.get(old):
            type = t.TileType(_scaled(old.shape, log2_factors), old.element)
        self.copies[old] = Value(type, old.name, op)
        return self.copies[old]

    def block(self, old: Block) -> Block:
        block = Block([self.value(arg) for arg in old.args])
        for op in old.ops:
            new, before = op.successor(op.name), Appender(block, op)
            inputs = iter([self.input(before, op, n, value) for n, value in enumerate(op.inputs)])
            new.operands = {name: [next(inputs) for _ in old] for name, old in op.operands.items()}
            new.attrs = dict(op.attrs)
            self.adjust(before, op, new)
            new.results = [self.value(result, new) for result in op.results]
            new.regions = [self.block(region) for region in op.regions]
            block.ops.append(new)
        return block

    def input(self, before: Appender, op: Op, position: int, old: Value) -> Value:
        """A tile that is the same in all the blocks is repeated, or cut, to fit."""
        value = self.copies[old]
        for each, times in self._operands.get((op, position), ()):
            if old not in each.axes:
                axis = each.operands[op, position]
                if times < 0 and isinstance(each, Independence):
                    value = before.own_piece(value, axis, times, each.grid_axis)
                else:
                    value = before.repeat(value, axis, times)
        return value

    def resized_tile(self, access: Op) -> tuple[int, ...] | None:
        found = {each.accesses[access]: n for each, n in self._accesses.get(access, ())}
        return _scaled(access["view"].view.tile, found) if found else None

    def adjust(self, before: Appender, old: Op, new: Op) -> None:
        """Finish an op's copy, which has its operands and attributes."""
        if tile := self.resized_tile(old):
            type = dataclasses.replace(old["view"].view, tile=tile)
            new.operands["view"] = [before.view_like(new["view"], type)]


class _Widener(Rewriter):
    def adjust(self, before: Appender, old: Op, new: Op) -> None:
        super().adjust(before, old, new)
        if self.resized_tile(old):
            tile = old["view"].view.tile
            new.attrs["shares"] = [
                Share(axis := each.accesses[old], each.grid_axis, tile[axis], each.keeps_positions)
                for each, _ in self._accesses[old]
                if isinstance(each, Independence)
            ]


class Appender(NamedTuple):
    block: Block
    near: Op

    def op(
        self, name: str, types: list[t.Type], operands: dict[str, list[Value]], **attrs: Any
    ) -> Op:
        op = self.near.successor(name)
        op.operands, op.attrs = operands, attrs
        complete(op)
        op.add_results(types)
        self.block.ops.append(op)
        return op

    def number(self, value: int, element: t.Element = t.I32) -> Value:
        assert isinstance(element, t.Scalar)
        type = t.TileType((), element)
        return self.op(
            "constant", [type], {}, value=Dense(element, (value % (1 << element.bits),))
        ).result

    def view_like(self, view: Value, type: t.TileView) -> Value:
        """Another tiling of the same tensor."""
        assert view.op
        return self.op(f"make_{type.kind}", [type], view.op.operands).result

    def repeat(self, value: Value, axis: int, times: int) -> Value:
        before, after = value.shape[:axis], value.shape[axis:]
        for name, shape in (
            ("reshape", (*before, 1, *after)),
            ("broadcast", (*before, 1 << times, *after)),
            ("reshape", _scaled(value.shape, {axis: times})),
        ):
            value = self.op(name, [t.TileType(shape, value.element)], {"source": [value]}).result
        return value

    def own_piece(self, value: Value, axis: int, times: int, grid_axis: int) -> Value:
        type = t.TileType(_scaled(value.shape, {axis: times}), value.element)
        if (op := value.op) and _is_constant_along(op, axis):  # then all pieces are alike
            return self.op(op.name, [type], op.operands, **op.attrs).result
        block_id = self.op("get_tile_block_id", [_INDEX] * 3, {}).results[grid_axis]
        sides = {"lhs": [block_id], "rhs": [self.number((1 << -times) - 1)]}
        indices = [self.number(0)] * len(value.shape)
        indices[axis] = self.op("andi", [_INDEX], sides).result
        return self.op("extract", [type], {"source": [value], "indices": indices}).result


def _is_constant_along(op: Op, axis: int) -> bool:
    if op.name == "constant":
        return len(op.attrs["value"].bits) == 1
    return op.name == "broadcast" and op["source"].shape[axis] == 1
