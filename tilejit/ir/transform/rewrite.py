"""Tools for passes. A new op keeps the number and the location of the op that it stands for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from tilejit.ir import types as t
from tilejit.ir.match import dead_ops
from tilejit.ir.nodes import Block, Dense, Function, Op, Value
from tilejit.ir.table import complete
from tilejit.ir.walk import blocks_of, carried_arguments


class Appender(NamedTuple):
    """Adds ops that stand for `near` to the end of a block."""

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

    def widened(self, value: Value) -> Value:
        """A signed scalar as an i64."""
        if value.element is t.I64:
            return value
        type = t.TileType((), t.I64)
        return self.op("exti", [type], {"source": [value]}, signedness="signed").result

    def view_like(self, view: Value, type: t.TileView) -> Value:
        """Another tiling of the same tensor."""
        assert view.op
        return self.op(f"make_{type.kind}", [type], view.op.operands).result


class Copier:
    """Copies a function. Subclasses change the copy as it is made."""

    def __init__(self) -> None:
        self.copies: dict[Value, Value] = {}

    def function(self, old: Function) -> Function:
        new = Function(old.name, old.location, old.is_entry)
        new.body, new.attrs = self._block(old.body), dict(old.attrs)
        return new

    def type_of(self, old: Value) -> t.Type:
        return old.type

    def input(self, before: Appender, op: Op, position: int, old: Value) -> Value:
        return self.copies[old]

    def adjust(self, before: Appender, old: Op, new: Op) -> None:
        """Finish an op's copy, which has its operands and attributes."""

    def _value(self, old: Value, op: Op | None = None) -> Value:
        self.copies[old] = Value(self.type_of(old), old.name, op)
        return self.copies[old]

    def _block(self, old: Block) -> Block:
        block = Block([self._value(arg) for arg in old.args])
        for op in old.ops:
            new, before = op.successor(op.name), Appender(block, op)
            inputs = iter([self.input(before, op, n, value) for n, value in enumerate(op.inputs)])
            new.operands = {name: [next(inputs) for _ in old] for name, old in op.operands.items()}
            new.attrs = dict(op.attrs)
            self.adjust(before, op, new)
            new.results = [self._value(result, new) for result in op.results]
            new.regions = [self._block(region) for region in op.regions]
            block.ops.append(new)
        return block


def remove_dead_ops(function: Function) -> Function:
    dead = dead_ops(list(function.body.walk()))
    for block in blocks_of(function):
        block.ops = [op for op in block.ops if op not in dead]
    return function


def inline_loops(function: Function, counters: dict[Op, Value | None]) -> None:
    """Puts one trip in each loop's place. Its counter becomes the value given, if it is used."""
    values: dict[Value, Value] = {}

    def inlined(block: Block) -> Iterator[Op]:
        for op in block.ops:
            op.operands = {
                name: [values.get(v, v) for v in old] for name, old in op.operands.items()
            }
            if op not in counters:
                for region in op.regions:
                    region.ops = list(inlined(region))
                yield op
                continue
            values.update(zip(carried_arguments(op), op.operands["initValues"], strict=True))
            if counter := counters[op]:
                values[op.regions[0].args[0]] = values.get(counter, counter)
            *ops, last = inlined(op.regions[0])
            values.update(zip(op.results, last.inputs, strict=True))
            yield from ops

    function.body.ops = list(inlined(function.body))
