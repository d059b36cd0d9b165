"""Copies a function with some axes of its tiles doubled or halved."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from tilejit.ir import types as t
from tilejit.ir.match import is_splat
from tilejit.ir.nodes import Op, Value
from tilejit.ir.shapes import doubled
from tilejit.ir.transform.rewrite import Appender, Copier
from tilejit.lowering.analysis.independence import DividedAxis, Independence


def scaled(shape: Sequence[int], log2_factors: dict[int, int]) -> tuple[int, ...]:
    return tuple(doubled(size, log2_factors.get(axis, 0)) for axis, size in enumerate(shape))


class Resizer(Copier):
    def __init__(self, parts: Sequence[tuple[DividedAxis, int]]) -> None:
        """Each part's axes are doubled so many times."""
        super().__init__()
        self._axes: dict[Value, dict[int, int]] = defaultdict(dict)
        self.accesses: dict[Op, list[tuple[DividedAxis, int]]] = defaultdict(list)
        self._operands: dict[tuple[Op, int], list[tuple[DividedAxis, int]]] = defaultdict(list)
        for each, times in parts:
            for value, axis in each.axes.items():
                self._axes[value][axis] = times
            for access in each.accesses:
                self.accesses[access].append((each, times))
            for operand in each.operands:
                self._operands[operand].append((each, times))

    def type_of(self, old: Value) -> t.Type:
        factors = self._axes.get(old)
        return t.TileType(scaled(old.shape, factors), old.element) if factors else old.type

    def input(self, before: Appender, op: Op, position: int, old: Value) -> Value:
        """A tile that is the same in all the parts is repeated, or cut, to fit."""
        value = self.copies[old]
        for each, times in self._operands.get((op, position), ()):
            if old not in each.axes:
                axis = each.operands[op, position]
                if times < 0 and isinstance(each, Independence):
                    value = _own_piece(before, value, axis, times, each.grid_axis)
                else:
                    value = _repeated(before, value, axis, times)
        return value

    def view_for(self, access: Op, tile: tuple[int, ...]) -> t.TileView:
        return dataclasses.replace(access["view"].view, tile=tile)

    def adjust(self, before: Appender, old: Op, new: Op) -> None:
        if factors := {each.accesses[old]: n for each, n in self.accesses.get(old, ())}:
            type = self.view_for(old, scaled(old["view"].view.tile, factors))
            new.operands["view"] = [before.view_like(new["view"], type)]


def _repeated(new: Appender, value: Value, axis: int, times: int) -> Value:
    before, after = value.shape[:axis], value.shape[axis:]
    for name, shape in (
        ("reshape", (*before, 1, *after)),
        ("broadcast", (*before, 1 << times, *after)),
        ("reshape", scaled(value.shape, {axis: times})),
    ):
        value = new.op(name, [t.TileType(shape, value.element)], {"source": [value]}).result
    return value


def _own_piece(new: Appender, value: Value, axis: int, times: int, grid_axis: int) -> Value:
    type = t.TileType(scaled(value.shape, {axis: times}), value.element)
    if (op := value.op) and _is_constant_along(op, axis):  # then all pieces are alike
        return new.op(op.name, [type], op.operands, **op.attrs).result
    index = t.TileType((), t.I32)
    block_id = new.op("get_tile_block_id", [index] * 3, {}).results[grid_axis]
    sides = {"lhs": [block_id], "rhs": [new.number((1 << -times) - 1)]}
    indices = [new.number(0)] * len(value.shape)
    indices[axis] = new.op("andi", [index], sides).result
    return new.op("extract", [type], {"source": [value], "indices": indices}).result


def _is_constant_along(op: Op, axis: int) -> bool:
    return is_splat(op) or (op.name == "broadcast" and op["source"].shape[axis] == 1)
