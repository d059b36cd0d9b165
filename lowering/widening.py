"""Rewrites a kernel so that one block does the work of several neighbours, on wider tiles."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from tilejit.ir import types as t
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.lowering.separation import Separation

Factors = tuple[int, ...]  # how many blocks become one, along each axis of the grid


class Share(NamedTuple):
    """Along this axis of an access, each of the grid's own blocks has `size` elements."""

    axis: int
    grid_axis: int
    size: int


def widened(function: Function, factors: Factors) -> Function:
    """Its block ids count the wide blocks. The kernel must be separable where a factor is not 1."""
    separations = [Separation(function, n) for n, factor in enumerate(factors) if factor > 1]
    wide = Function(function.name, function.location, function.is_entry)
    wide.body = _Rewriter(separations, factors).block(function.body)
    for serial, op in enumerate(wide.body.walk()):
        op.serial = serial
    return wide


def _scaled(shape: Sequence[int], scales: dict[int, int]) -> tuple[int, ...]:
    return tuple(size * scales.get(axis, 1) for axis, size in enumerate(shape))


class _Rewriter:
    def __init__(self, separations: list[Separation], factors: Factors) -> None:
        self.parts = [(each, factors[each.grid_axis]) for each in separations]
        self.copies: dict[Value, Value] = {}

    def value(self, old: Value, op: Op | None = None) -> Value:
        type = old.type
        if scales := {each.axes[old]: factor for each, factor in self.parts if old in each.axes}:
            type = t.TileType(_scaled(old.shape, scales), old.element)
        self.copies[old] = Value(type, old.name, op)
        return self.copies[old]

    def block(self, old: Block) -> Block:
        block = Block([self.value(arg) for arg in old.args])
        for op in old.ops:
            new = Op(op.name, op.location)
            inputs = iter([self.input(block, op, n, value) for n, value in enumerate(op.inputs)])
            new.operands = {
                name: [next(inputs) for _ in group] for name, group in op.operands.items()
            }
            new.attrs = dict(op.attrs)
            self.widen_view(block, op, new)
            new.results = [self.value(result, new) for result in op.results]
            new.regions = [self.block(region) for region in op.regions]
            block.ops.append(new)
        return block

    def input(self, block: Block, op: Op, position: int, old: Value) -> Value:
        """A tile that all the blocks share is repeated for each of them."""
        value = self.copies[old]
        for each, factor in self.parts:
            if (axis := each.operands.get((op, position))) is not None and old not in each.axes:
                before, after = value.shape[:axis], value.shape[axis:]
                for name, shape in (
                    ("reshape", (*before, 1, *after)),
                    ("broadcast", (*before, factor, *after)),
                    ("reshape", _scaled(value.shape, {axis: factor})),
                ):
                    value = _append(
                        block, op, name, "source", value, t.TileType(shape, old.element)
                    )
        return value

    def widen_view(self, block: Block, old: Op, new: Op) -> None:
        found = [(each, factor) for each, factor in self.parts if old in each.accesses]
        if found:
            view = new["view"]
            assert view.op
            tile = view.view.tile
            wide = _scaled(tile, {each.accesses[old]: factor for each, factor in found})
            tensor, type = view.op["tensor_view"], dataclasses.replace(view.view, tile=wide)
            new.operands["view"] = [_append(block, old, view.op.name, "tensor_view", tensor, type)]
            new.attrs["shares"] = [
                Share(each.accesses[old], each.grid_axis, tile[each.accesses[old]])
                for each, _ in found
            ]


def _append(block: Block, near: Op, name: str, role: str, operand: Value, type: t.Type) -> Value:
    op = Op(name, near.location)
    op.operands[role] = [operand]
    op.add_results([type])
    block.ops.append(op)
    return op.result
