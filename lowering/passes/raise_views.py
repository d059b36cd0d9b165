"""Rewrites gathers and scatters of whole tiles as accesses to views, which have more fast paths.

The two agree if each view lies inside its array, spans under 2^31 elements and, if it is written,
holds no element twice; if no side of the grid is longer than `longest_side`; and, along an axis
that the mask does not limit, if the grid's tiles end within the array's own size.
"""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.ir.effects import address_of, synchronises
from tilejit.ir.literals.floats import padding_bits
from tilejit.ir.match import constant_of, without_assumptions, without_reshaping
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.ir.shapes import log2
from tilejit.ir.transform.rewrite import Appender, Copier, remove_dead_ops
from tilejit.ir.walk import blocks_of
from tilejit.lowering.analysis.delinearize import Dimension, Reader, Scalar, block_id_times
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.analysis.scalars import has_plain_bounds
from tilejit.lowering.facts import LaunchFacts, Words
from tilejit.lowering.passes.base import Choice, Pass, guard_that
from tilejit.lowering.remarks import Missed, require

_PADDINGS = ("zero", "neg_inf", "pos_inf", "nan", "neg_zero")
_DEEPEST = 4
_UNALIGNED = "the tile may not start at a multiple of its size"


def _padding(load: Op) -> str:
    value, element = load.optional("paddingValue"), load.result.element
    assert isinstance(element, t.Scalar)
    number = constant_of(without_reshaping(value)) if value else 0
    for name in _PADDINGS if number is not None else ():
        if number == t.to_signed(padding_bits(name, element), element.bits):
            return name
    raise Missed(load, "no view has such a padding")


class RaiseViews(Pass):
    def __init__(self, kernel: Analyzed) -> None:
        super().__init__(kernel)
        self.longest_side = 1 << 31
        self.extents: set[tuple[int, int, int]] = set()  # grid's axis, tile size, word of the size
        self.views: dict[Op, bool] = {}  # each new `make_tensor_view`, and whether it is written
        if not kernel.named("load_ptr_tko", "store_ptr_tko"):
            return
        self.function = function = Copier().function(kernel.function)
        self.parameters = set(function.body.args)
        loops = (op for op in function.body.walk() if op.name == "for")
        self.loop_of_counter = {loop.regions[0].args[0]: loop for loop in loops}
        for block in blocks_of(function):
            block.ops = [new for op in block.ops for new in self.replacement(op)]

    def choose(self, facts: LaunchFacts) -> Choice:
        self.require_any(self.views, "the kernel has no gather or scatter")
        facts.after(self.result(None)).require_plain(self.views)
        remarks = [(op, f"the pointers are a tile of {op.result.type}") for op in self.views]
        return Choice(None, remarks, guard_that(self.fits))

    def fits(self, words: Words) -> bool:
        return max(words[:3]) <= self.longest_side and all(
            words[axis] * size <= words[place] < 1 << 31 for axis, size, place in self.extents
        )

    def apply(self, params: None) -> Function:
        return remove_dead_ops(self.function)

    def replacement(self, op: Op) -> list[Op]:
        if op.name in ("load_ptr_tko", "store_ptr_tko"):
            with self.candidate(op):
                self.raise_access(Appender(block := Block([]), op), op)
                return block.ops
        return [op]

    def raise_access(self, new: Appender, op: Op) -> None:
        storing = op.name == "store_ptr_tko"
        data = op["value"] if storing else op.result
        require(not synchronises(op), op, "it is ordered")
        require(data.tile.size > 1 and data.element.bits >= 8, op, "it moves too little")
        padding = None if storing else _padding(op)
        reader = Reader(self.parameters, address_of(op), op.optional("mask"))
        axes = [each.coordinate.axis for each in reader.dimensions]
        tile = tuple(1 if axis is None else data.shape[axis] for axis in axes)
        index = [self.index(new, *pair) for pair in zip(reader.dimensions, tile, strict=True)]
        sizes, extents = self.sizes(reader, tile)
        tensor = _tensor(new, reader, sizes, data.element)
        self.extents |= extents
        self.views[tensor] = storing
        assert isinstance(tensor.result.type, t.TensorView)
        order = tuple(range(len(tile)))
        type = t.TileView("partition_view", tile, tensor.result.type, order, padding)
        view = new.op("make_partition_view", [type], {"tensor_view": tensor.results})
        if len({value.type for value in index}) > 1:  # a view's indices have one type
            index = [new.widened(value) for value in index]
        place = {"view": view.results, "index": index, "token": op.operands.get("token", [])}
        if storing:
            shaped = new.op("reshape", [type.tile_type], {"source": [data]})
            access = new.op("store_view_tko", [], {"tile": shaped.results, **place}, **op.attrs)
        else:
            access = new.op("load_view_tko", [type.tile_type], place, **op.attrs)
            _adopt(new.op("reshape", [], {"source": access.results[:1]}), data)
        _adopt(access, op.results[-1])

    def sizes(
        self, reader: Reader, tile: tuple[int, ...]
    ) -> tuple[list[Scalar], set[tuple[int, int, int]]]:
        """An array's shape follows its pointer. If not, the guard or the bounds refuse it."""
        args, sizes, extents = self.function.body.args, list[Scalar](), set()
        for place, (each, size) in enumerate(
            zip(reader.dimensions, tile, strict=True), args.index(reader.base) + 1
        ):
            block_id = block_id_times(each.coordinate.start, size)
            if each.size is not None or not (block_id and block_id.op):
                sizes.append(size if each.size is None else each.size)
                continue
            is_size = place < len(args) and args[place].type == block_id.type
            require(is_size, None, "nothing gives the tensor's size")
            sizes.append(args[place])
            extents.add((block_id.op.results.index(block_id), size, 3 + place))
        return sizes, extents

    def counts_up_from_zero(self, value: Value) -> bool:
        if not (loop := self.loop_of_counter.get(value)) or not has_plain_bounds(loop):
            return False
        return constant_of(loop["lowerBound"]) == 0 and (constant_of(loop["step"]) or 0) > 0

    def index(self, new: Appender, dimension: Dimension, size: int) -> Value:
        """A tile that starts at a multiple of its size is wholly negative or not at all."""
        start = dimension.coordinate.start
        if isinstance(start, int):
            require(start >= 0 and start % size == 0, None, _UNALIGNED)
            return new.number(start // size, t.I64)
        if block_id := block_id_times(start, size):
            self.longest_side = min(self.longest_side, (1 << 31) // size)
            return block_id
        is_natural = not dimension.is_signed or self.counts_up_from_zero(start)
        require(is_natural, None, "the mask lets a negative index through")
        if size == 1:
            return start
        require(self.is_multiple(start, size), None, _UNALIGNED)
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


def _tensor(new: Appender, reader: Reader, sizes: list[Scalar], element: t.Element) -> Op:
    assert isinstance(element, t.Scalar)
    sides = [sizes, [each.stride for each in reader.dimensions]]
    shape, strides = (tuple(n if isinstance(n, int) else None for n in side) for side in sides)
    given = [[n for n in side if isinstance(n, Value)] for side in sides]
    kinds = {value.type for side in given for value in side}
    require(len(kinds) < 2, None, "its sizes and strides have several types")
    operands = {"base": [reader.base], "dynamicShape": given[0], "dynamicStrides": given[1]}
    return new.op("make_tensor_view", [t.TensorView(element, shape, strides)], operands)


def _adopt(op: Op, result: Value) -> None:
    op.results.append(result)
    result.op = op
