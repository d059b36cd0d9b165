"""Rewrites a kernel with shorter tiles, where a launch's arrays are far shorter than they are."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tilejit.ir import types as t
from tilejit.ir.effects import control_edges
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.ir.table import OPS
from tilejit.lowering.analysis.independence import FOLDED_ROW_BITS, REGISTER, DividedAxis
from tilejit.lowering.analysis.uses import is_plain_access
from tilejit.lowering.codegen.tiles.index import log2, long_axes
from tilejit.lowering.passes.resize_blocks import Appender, Rewriter

Axis = tuple[Value, int]
_WHOLE = 1 << 62  # a length that no tile has
_WITHOUT_DOTS = (t.F16, t.TF32, t.F32, t.F64)


class AxisClass(DividedAxis):
    """Axes of tiles that share their positions, and whose elements no op mixes."""

    def __init__(self, size: int, shortest: int) -> None:
        super().__init__()
        self.size, self.shortest = size, shortest  # any shorter, and results could round otherwise

    @functools.cached_property
    def stores(self) -> list[tuple[Op, int]]:
        return [each for each in self.accesses.items() if each[0].name == "store_view_tko"]


def sides_of(function: Function) -> list[AxisClass]:
    """Those that a store has, and that could be shorter."""
    return _Linker(function).sides()


def trimmed(function: Function, lengths: dict[AxisClass, int]) -> Function:
    """Each tensor that a side's accesses touch must end within its length, a power of two.

    Their first tile then loses only padding, and the others stay wholly outside. A product that
    must stay taller gets the attribute `kept_rows`.
    """
    return _Trimmer(lengths).function(function)


class _Trimmer(Rewriter):
    def __init__(self, lengths: dict[AxisClass, int]) -> None:
        sizes = ((side, max(length, side.shortest)) for side, length in lengths.items())
        super().__init__([(side, log2(size) - log2(side.size)) for side, size in sizes])
        self._kept_rows = {
            value: length
            for side, length in lengths.items()
            for value, axis in side.axes.items()
            if length < side.shortest and axis == len(value.shape) - 2
        }

    def adjust(self, before: Appender, old: Op, new: Op) -> None:
        if old.name == "mmaf" and old.result in self._kept_rows:
            new.attrs["kept_rows"] = self._kept_rows[old.result]
        super().adjust(before, old, new)


def _axes(value: Value) -> list[Axis]:
    is_tile = isinstance(value.type, t.TileType)
    return [(value, axis) for axis in long_axes(value.shape)] if is_tile else []


class _Linker:
    def __init__(self, function: Function) -> None:
        self._parents: dict[Axis, Axis] = {}
        self._floors: list[tuple[Axis, int]] = []
        self._accesses: list[tuple[Op, Axis]] = []
        self._visit(function.body, None, None)

    def sides(self) -> list[AxisClass]:
        members: dict[Axis, list[Axis]] = defaultdict(list)
        for axis in dict.fromkeys([*self._parents, *(axis for _, axis in self._accesses)]):
            members[self._root(axis)].append(axis)
        shortest: dict[Axis, int] = defaultdict(int)
        for axis, floor in self._floors:
            shortest[self._root(axis)] = max(shortest[self._root(axis)], floor)
        sides = {}
        for root, axes in members.items():
            side = AxisClass(root[0].shape[root[1]], shortest[root])
            side.axes = dict(axes)
            if side.shortest < side.size and len(side.axes) == len(axes):
                sides[root] = side
        for op, axis in self._accesses:
            if found := sides.get(self._root(axis)):
                found.accesses[op] = axis[1]
        return [side for side in sides.values() if side.stores]

    def _root(self, axis: Axis) -> Axis:
        while (parent := self._parents.setdefault(axis, axis)) != axis:
            self._parents[axis] = self._parents[parent]
            axis = parent
        return axis

    def _link(self, first: Axis, second: Axis) -> None:
        if first[0].shape[first[1]] == second[0].shape[second[1]] > 1:
            self._parents[self._root(second)] = self._root(first)

    def _link_alike(self, values: Sequence[Value]) -> None:
        for value in values[1:]:
            for _, axis in _axes(value):
                self._link((values[0], axis), (value, axis))

    def _keep(self, axes: Iterable[Axis], length: int = _WHOLE) -> None:
        self._floors += ((axis, length) for axis in axes)

    def _visit(self, block: Block, parent: Op | None, loop: Op | None) -> None:
        for op in block.ops:
            role = OPS[op.name].role
            if op.name in ("reduce", "scan"):
                self._fold(op)
                for inner in op.regions[0].walk():  # its body may use tiles from outside
                    self._keep(axis for value in inner.inputs for axis in _axes(value))
                continue
            if role in ("control", "terminator"):
                for sources, targets in control_edges(op, parent, loop):
                    for pair in zip(sources, targets, strict=True):
                        self._link_alike(pair)
            elif role == "elementwise" or op.name in ("assume", "broadcast"):
                self._link_alike([op.result, *op.inputs])
            elif op.name == "permute":
                for axis, old in enumerate(op.attrs["permutation"]):
                    self._link((op.inputs[0], old), (op.result, axis))
            elif op.name == "reshape":
                self._reshape(op.inputs[0], op.result)
            elif op.name in ("mmaf", "mmai"):
                self._product(op)
            elif _is_tile_access(op):
                data = op.result if op.name == "load_view_tko" else op["tile"]
                self._accesses += ((op, axis) for axis in _axes(data))
            elif op.name != "iota" and not _is_splat(op):
                self._keep(axis for value in (*op.inputs, *op.results) for axis in _axes(value))
            for region in op.regions:
                self._visit(region, op, op if op.name in ("for", "loop") else loop)

    def _reshape(self, old: Value, new: Value) -> None:
        olds, news = (
            {(math.prod(value.shape[:n]), value.shape[n]): (value, n) for _, n in _axes(value)}
            for value in (old, new)
        )
        for place, axis in (*olds.items(), *news.items()):
            if place in olds and place in news:
                self._link(olds[place], axis)
            else:
                self._keep([axis])

    def _fold(self, op: Op) -> None:
        source, dim = op.inputs[0], op.attrs["dim"]
        self._link_alike(op.inputs)
        for _, axis in _axes(source):
            floor = REGISTER if axis > dim else 1 << FOLDED_ROW_BITS if axis < dim else _WHOLE
            self._keep([(source, axis)], floor)
            for result in op.results if axis != dim or op.name == "scan" else ():
                self._link((source, axis), (result, axis - (op.name == "reduce" and dim < axis)))

    def _product(self, op: Op) -> None:
        lhs, rhs, last = op["lhs"], op["rhs"], len(op.result.shape) - 1
        self._link_alike([op.result, op["acc"]])
        for axis in range(last + 1):
            for factor in [lhs] * (axis != last) + [rhs] * (axis != last - 1):
                self._link((op.result, axis), (factor, axis))
        self._keep([(lhs, last), (rhs, last - 1)])
        if lhs.element not in _WITHOUT_DOTS:
            self._keep([(rhs, last)], REGISTER)


def _is_splat(op: Op) -> bool:
    return op.name == "constant" and len(op.attrs["value"].bits) == 1


def _is_tile_access(op: Op) -> bool:
    if op.name not in ("load_view_tko", "store_view_tko") or not is_plain_access(op):
        return False
    tiling = op["view"].op
    is_partition = tiling is not None and tiling.name == "make_partition_view"
    return is_partition and op["view"].view.tensor.element.bits != 4
