"""Follows the lanes that a load leaves undefined, in a tile of flags beside each tile."""

from __future__ import annotations

import functools

from tilejit.debug.instrument.base import Instrumenter, NeedsInterpreter, spread
from tilejit.debug.values import ops_in_combiners
from tilejit.ir import types as t
from tilejit.ir.effects import address_of
from tilejit.ir.nodes import Function, Op, Value
from tilejit.ir.table import OPS
from tilejit.ir.transform.builder import Tile

_MOVES = ("broadcast", "reshape", "permute", "cat", "extract", "insert")
_STORED = ("tile", "value", "arg", "val", "cmp")


def _leaves_lanes(op: Op) -> bool:
    if OPS[op.name].role != "memory" or len(op.results) == 1:
        return False
    if "view" in op.operands:
        return not op["view"].view.padding
    return bool(op.optional("mask")) and not op.optional("paddingValue")


def _passes(op: Op) -> bool:
    is_known = op.name in (*_MOVES, "reduce", "scan", "assume") or op.name.startswith("mma")
    return is_known or OPS[op.name].role == "elementwise"


class Padding(Instrumenter):
    def __init__(self, function: Function, original: set[Op]) -> None:
        super().__init__(function, original)
        seeds = [op.result for op in original if _leaves_lanes(op)]
        self.tracked = spread(function, seeds, lambda op: op in original and _passes(op))
        if any(self.tracked.intersection(op.inputs) for op in ops_in_combiners(function)):
            raise NeedsInterpreter

    def companion_type(self, value: Value) -> t.Type:
        return t.TileType(value.shape, t.I1)

    def companion(self, value: Value) -> Tile:
        return self.companions.get(value) or self.constant(0, t.I1, value.shape)

    def before(self, op: Op) -> None:
        """Any use that does not pass a flag on needs it clear."""
        if OPS[op.name].role == "terminator":
            return
        for name, group in op.operands.items():
            is_passed = name == "initValues" or (_passes(op) and name != "indices")
            for value in () if is_passed else self.tracked.intersection(group):
                flags = self.companion(value)
                if OPS[op.name].role == "memory" and (name in _STORED or value is address_of(op)):
                    flags &= self.live(op, value.shape)
                self.require(~flags)

    def after(self, op: Op) -> None:
        if OPS[op.name].role != "control" and op.results and op.result in self.tracked:
            flags = self._flags(op)
            self.companions.update(dict.fromkeys(self.tracked.intersection(op.results), flags))

    def _flags(self, op: Op) -> Tile:
        shape = op.result.shape
        if OPS[op.name].role == "memory":
            return ~self.live(op, shape)
        if op.name in _MOVES:

            def replace(name: str, value: Value) -> Tile:
                return self.tile(value) if name == "indices" else self.companion(value)

            return self.like(op, self.companion_type(op.result), replace)
        if op.name == "select":
            condition, yes, no = map(self.companion, op.inputs)
            return condition | self.tile(op.inputs[0]).select(yes, no)
        axes = (-1, -2, None, -1, -2) if op.name.startswith("mma") else [None] * len(op.inputs)
        parts = [
            self.companion(value)
            if axis is None
            else self.any_along(self.companion(value), axis).broadcast(shape)
            for value, axis in zip(op.inputs, axes, strict=False)
            if value in self.tracked
        ]
        flags = functools.reduce(Tile.__or__, parts)
        if op.name == "reduce":
            return self.any_along(flags, op.attrs["dim"]).reshape(shape)
        return self.any_along(flags, op.attrs["dim"]).broadcast(shape) if op.regions else flags
