"""Rewrites a kernel so that its blocks are wider, or narrower, than its author made them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilejit.ir import types as t
from tilejit.ir.nodes import Block, Dense, Function, Op, Value
from tilejit.lowering.separation import Separation

# For each axis of the grid: 2^n blocks become one; or, if n is negative, one becomes 2^-n.
Doublings = tuple[int, ...]
_INDEX = t.TileType((), t.I32)


class Share(NamedTuple):
    """Along this axis of an access, each of the grid's own blocks has `size` elements."""

    axis: int
    grid_axis: int
    size: int


def doubled(size: int, times: int) -> int:
    return size << times if times >= 0 else size >> -times


def widened(function: Function, doublings: Doublings) -> Function:
    """Its block ids count the new blocks. The kernel must be separable along each changed axis."""
    parts = [(Separation(function, n), times) for n, times in enumerate(doublings) if times]
    wide = Function(function.name, function.location, function.is_entry)
    wide.body = _Rewriter(parts).block(function.body)
    for serial, op in enumerate(wide.body.walk()):
        op.serial = serial
    return wide


def _scaled(shape: Sequence[int], doublings: dict[int, int]) -> tuple[int, ...]:
    return tuple(doubled(size, doublings.get(axis, 0)) for axis, size in enumerate(shape))


class _Rewriter:
    def __init__(self, parts: list[tuple[Separation, int]]) -> None:
        self.parts = parts
        self.copies: dict[Value, Value] = {}

    def value(self, old: Value, op: Op | None = None) -> Value:
        type = old.type
        if doublings := {each.axes[old]: times for each, times in self.parts if old in each.axes}:
            type = t.TileType(_scaled(old.shape, doublings), old.element)
        self.copies[old] = Value(type, old.name, op)
        return self.copies[old]

    def block(self, old: Block) -> Block:
        block = Block([self.value(arg) for arg in old.args])
        for op in old.ops:
            new, before = Op(op.name, op.location), _Appender(block, op)
            inputs = iter([self.input(before, op, n, value) for n, value in enumerate(op.inputs)])
            new.operands = {name: [next(inputs) for _ in old] for name, old in op.operands.items()}
            new.attrs = dict(op.attrs)
            self.widen_view(before, op, new)
            new.results = [self.value(result, new) for result in op.results]
            new.regions = [self.block(region) for region in op.regions]
            block.ops.append(new)
        return block

    def input(self, before: _Appender, op: Op, position: int, old: Value) -> Value:
        """A tile that is the same in all the blocks is repeated, or cut, to fit."""
        value = self.copies[old]
        for each, times in self.parts:
            if (axis := each.operands.get((op, position))) is not None and old not in each.axes:
                if times > 0:
                    value = before.repeat(value, axis, times)
                else:
                    value = before.own_piece(value, axis, times, each.grid_axis)
        return value

    def widen_view(self, before: _Appender, old: Op, new: Op) -> None:
        found = [(each.accesses[old], each, n) for each, n in self.parts if old in each.accesses]
        if found:
            view = new["view"]
            assert view.op
            tile = view.view.tile
            wide = _scaled(tile, {axis: times for axis, _, times in found})
            type = dataclasses.replace(view.view, tile=wide)
            new.operands["view"] = [before.op(view.op.name, [type], view.op.operands).result]
            new.attrs["shares"] = [Share(n, each.grid_axis, tile[n]) for n, each, _ in found]


class _Appender(NamedTuple):
    block: Block
    near: Op

    def op(
        self, name: str, types: list[t.Type], operands: dict[str, list[Value]], **attrs: Any
    ) -> Op:
        op = Op(name, self.near.location)
        op.operands, op.attrs = operands, attrs
        op.add_results(types)
        self.block.ops.append(op)
        return op

    def number(self, value: int) -> Value:
        return self.op("constant", [_INDEX], {}, value=Dense(t.I32, (value,))).result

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
        block_id = self.op("get_tile_block_id", [_INDEX] * 3, {}).results[grid_axis]
        sides = {"lhs": [block_id], "rhs": [self.number((1 << -times) - 1)]}
        indices = [self.number(0)] * len(value.shape)
        indices[axis] = self.op("andi", [_INDEX], sides).result
        type = t.TileType(_scaled(value.shape, {axis: times}), value.element)
        return self.op("extract", [type], {"source": [value], "indices": indices}).result
