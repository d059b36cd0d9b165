"""The scalar integers that follow from a launch's arguments and a block's place alone."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable
from typing import NamedTuple

from tilejit.ir import types as t
from tilejit.ir.match import is_block_id, is_elementwise, tensor_behind
from tilejit.ir.nodes import Function, Op, Value
from tilejit.ir.walk import backward_slice

SHAPE_QUERIES = ("get_tensor_shape", "get_index_space_shape")
GRID_QUERIES = ("get_tile_block_id", "get_num_tile_blocks")
_OTHER_SOURCES = (*GRID_QUERIES, "constant", "assume")


class ScalarExpression(NamedTuple):
    value: Value  # the first that it describes
    inputs: tuple[int, ...]  # the numbers of other scalars
    follows_id: bool  # whether it depends on the block
    follows_counter: bool


def _is_integer(value: Value) -> bool:
    type = value.type
    is_scalar = isinstance(type, t.TileType) and not type.shape
    return is_scalar and isinstance(value.element, t.Scalar) and not value.element.is_float


def has_plain_bounds(loop: Op) -> bool:
    """Whether a `for` reads them as scalars are worked out: signed, except that true is 1."""
    return not loop.attrs["unsignedCmp"] and loop["step"].element is not t.I1


class Scalars:
    """Values that are computed alike share a number. The counters of `loops` have one too."""

    def __init__(self, function: Function, loops: Container[Op | None] = ()) -> None:
        self.list: list[ScalarExpression] = []
        self.numbers: dict[Value, int] = {}
        self._by_key: dict[Hashable, int] = {}
        self.places = {value: n for n, value in enumerate(function.body.args, 3)}  # among the words
        for parameter in filter(_is_integer, function.body.args):
            self._add(parameter, parameter, [])
        for op in function.body.walk():
            if op in loops and self.numbers.keys() >= set(op.inputs[:3]):
                self._add(op.regions[0].args[0], op, op.inputs[:3], is_counter=True)
            elif op.results and all(map(_is_integer, op.results)):
                self._visit(op)

    def _visit(self, op: Op) -> None:
        inputs, detail = op.inputs, repr(op.attrs)
        if op.name in SHAPE_QUERIES and (tensor := tensor_behind(op["src"])):
            inputs, detail = tensor.operands.get("dynamicShape", []), repr(op["src"].type)
        elif not is_elementwise(op) and op.name not in _OTHER_SOURCES:
            return
        if not self.numbers.keys() >= set(inputs):
            return
        if op.name == "assume":
            self.numbers[op.result] = self.numbers[inputs[0]]
            return
        for position, result in enumerate(op.results):
            self._add(result, (op.name, position, result.type, detail), inputs)

    def _add(
        self, value: Value, kind: Hashable, operands: list[Value], is_counter: bool = False
    ) -> None:
        inputs = tuple(self.numbers[operand] for operand in operands)
        self.numbers[value] = self._by_key.setdefault((kind, inputs), len(self.list))
        if self.numbers[value] == len(self.list):
            sources = [self.list[number] for number in inputs]
            follows_id = is_block_id(value) or any(each.follows_id for each in sources)
            follows_counter = is_counter or any(each.follows_counter for each in sources)
            self.list.append(ScalarExpression(value, inputs, follows_id, follows_counter))

    def behind(self, wanted: Iterable[int]) -> list[int]:
        """These and all that they need, each after its inputs."""
        return sorted(backward_slice(wanted, lambda number: self.list[number].inputs))

    def values_behind(self, wanted: Iterable[int]) -> list[Value]:
        return [self.list[number].value for number in self.behind(wanted)]

    def uses_grid(self, wanted: Iterable[int]) -> bool:
        return any(
            value.op and value.op.name in GRID_QUERIES for value in self.values_behind(wanted)
        )
