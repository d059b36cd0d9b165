"""Rewrites gathers and scatters of whole tiles as accesses to views, which have more fast paths.

The two agree if each view lies inside its array, spans under 2^31 elements and, if it is written,
holds no element twice; and if no side of the grid is longer than `longest_side`.
"""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from tilejit.ir import types as t
from tilejit.ir.effects import address_of, synchronises
from tilejit.ir.floats import padding_bits
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.lowering.analysis.delinearize import Dimension, Reader, Scalar, block_id_times
from tilejit.lowering.analysis.independence import (
    Missed,
    constant_of,
    require,
    without_assumptions,
)
from tilejit.lowering.analysis.uses import without_reshaping
from tilejit.lowering.codegen.tiles.index import log2
from tilejit.lowering.passes.resize_blocks import Appender, Rewriter, blocks_of, tidy

_PADDINGS = ("zero", "neg_inf", "pos_inf", "nan", "neg_zero")
_DEEPEST = 4


class Lifted(NamedTuple):
    function: Function
    views: dict[Op, bool]  # each new `make_tensor_view`, and whether it is written
    longest_side: int


def lifted(function: Function) -> Lifted | None:
    lifter = _Lifter(Rewriter([]).function(function))
    if not lifter.views:
        return None
    tidy(lifter.function)
    return Lifted(lifter.function, lifter.views, lifter.longest_side)


def _padding(load: Op) -> str:
    value, element = load.optional("paddingValue"), load.result.element
    assert isinstance(element, t.Scalar)
    number = constant_of(without_reshaping(value)) if value else 0
    for name in _PADDINGS if number is not None else ():
        if number == t.to_signed(padding_bits(name, element), element.bits):
            return name
    raise Missed


class _Lifter:
    def __init__(self, function: Function) -> None:
        self.function, self.longest_side = function, 1 << 31
        self.parameters = set(function.body.args)
        self.views: dict[Op, bool] = {}
        loops = (op for op in function.body.walk() if op.name == "for")
        self.loop_of_counter = {loop.regions[0].args[0]: loop for loop in loops}
        for block in blocks_of(function):
            ops, block.ops = block.ops, []
            for op in ops:
                replacement = Block([])
                if op.name in ("load_ptr_tko", "store_ptr_tko") and op.optional("mask"):
                    with contextlib.suppress(Missed):
                        self.lift(Appender(replacement, op), op)
                        block.ops += replacement.ops
                        continue
                block.ops.append(op)

    def lift(self, new: Appender, op: Op) -> None:
        storing = op.name == "store_ptr_tko"
        data = op["value"] if storing else op.result
        require(not synchronises(op) and data.tile.size > 1 and data.element.bits >= 8)
        padding = None if storing else _padding(op)
        reader = Reader(self.parameters, address_of(op), op["mask"])
        axes = [each.coordinate.axis for each in reader.dimensions]
        tile = tuple(1 if axis is None else data.shape[axis] for axis in axes)
        index = [self.index(new, *pair) for pair in zip(reader.dimensions, tile, strict=True)]
        tensor = _tensor(new, reader, data.element)
        self.views[tensor] = storing
        assert isinstance(tensor.result.type, t.TensorView)
        order = tuple(range(len(tile)))
        type = t.TileView("partition_view", tile, tensor.result.type, order, padding)
        view = new.op("make_partition_view", [type], {"tensor_view": tensor.results})
        place = {"view": view.results, "index": index, "token": op.operands.get("token", [])}
        if storing:
            shaped = new.op("reshape", [type.tile_type], {"source": [data]})
            access = new.op("store_view_tko", [], {"tile": shaped.results, **place}, **op.attrs)
        else:
            access = new.op("load_view_tko", [type.tile_type], place, **op.attrs)
            _adopt(new.op("reshape", [], {"source": access.results[:1]}), data)
        _adopt(access, op.results[-1])

    def index(self, new: Appender, dimension: Dimension, size: int) -> Value:
        """A tile that starts at a multiple of its size is wholly negative or not at all."""
        start = dimension.coordinate.start
        if isinstance(start, int):
            require(start >= 0 and start % size == 0)
            return new.number(start // size, t.I64)
        if block_id := block_id_times(start, size):
            self.longest_side = min(self.longest_side, (1 << 31) // size)
            return block_id
        require(not dimension.is_signed)
        if size == 1:
            return start
        require(self.is_multiple(start, size))
        sides = {"lhs": [start], "rhs": [new.number(log2(size), start.element)]}
        return new.op("shri", [start.type], sides, signedness="signed").result

    def is_multiple(self, value: Value, size: int, depth: int = 0) -> bool:
        value = without_assumptions(value)
        if (number := constant_of(value)) is not None:
            return number % size == 0
        if loop := self.loop_of_counter.get(value):
            name, parts = "addi", [loop["lowerBound"], loop["step"]]
        else:
            name, parts = (value.op.name, value.op.inputs) if value.op else ("", [])
        if name not in ("addi", "subi", "muli") or depth == _DEEPEST:
            return False
        found = [self.is_multiple(part, size, depth + 1) for part in parts]
        return any(found) if name == "muli" else all(found)


def _tensor(new: Appender, reader: Reader, element: t.Element) -> Op:
    assert isinstance(element, t.Scalar)
    sides: list[list[Scalar]] = [
        [each.size for each in reader.dimensions],
        [each.stride for each in reader.dimensions],
    ]
    shape, strides = (tuple(n if isinstance(n, int) else None for n in side) for side in sides)
    given = [[n for n in side if isinstance(n, Value)] for side in sides]
    operands = {"base": [reader.base], "dynamicShape": given[0], "dynamicStrides": given[1]}
    return new.op("make_tensor_view", [t.TensorView(element, shape, strides)], operands)


def _adopt(op: Op, result: Value) -> None:
    op.results.append(result)
    result.op = op
