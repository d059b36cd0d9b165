"""Groups the axes of tiles that share their positions, by union-find over `axis_map`."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable

from tilejit.ir import types as t
from tilejit.ir.match import FOLDS, PRODUCTS, is_lazy, is_splat, is_tile_access
from tilejit.ir.nodes import Op, Value
from tilejit.ir.shapes import long_axes
from tilejit.ir.table import OPS
from tilejit.ir.walk import Site, control_edges, sites
from tilejit.lowering.analysis.axes import FOLDED_ROW_BITS, REGISTER, axis_map
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.analysis.independence import DividedAxis

TileAxis = tuple[Value, int]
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


def axis_classes(kernel: Analyzed) -> dict[TileAxis, AxisClass]:
    """Those that a store has, and that could be shorter."""
    return {axis: each for each in _Linker(kernel).classes() for axis in each.axes.items()}


def _axes(*values: Value) -> list[TileAxis]:
    tiles = (value for value in values if isinstance(value.type, t.TileType))
    return [(value, axis) for value in tiles for axis in long_axes(value.shape)]


class _Linker:
    def __init__(self, kernel: Analyzed) -> None:
        self._parents: dict[TileAxis, TileAxis] = {}
        self._floors: list[tuple[TileAxis, int]] = []
        self._accesses: list[tuple[Op, TileAxis]] = []
        for site in sites(kernel.function.body):
            self._visit(site)

    def classes(self) -> list[AxisClass]:
        members: dict[TileAxis, list[TileAxis]] = defaultdict(list)
        for axis in dict.fromkeys([*self._parents, *(axis for _, axis in self._accesses)]):
            members[self._root(axis)].append(axis)
        shortest: dict[TileAxis, int] = defaultdict(int)
        for axis, floor in self._floors:
            shortest[self._root(axis)] = max(shortest[self._root(axis)], floor)
        classes = {}
        for root, axes in members.items():
            group = AxisClass(root[0].shape[root[1]], shortest[root])
            group.axes = dict(axes)
            if group.shortest < group.size and len(group.axes) == len(axes):
                classes[root] = group
        for op, axis in self._accesses:
            if found := classes.get(self._root(axis)):
                found.accesses[op] = axis[1]
        return [group for group in classes.values() if group.stores]

    def _root(self, axis: TileAxis) -> TileAxis:
        while (parent := self._parents.setdefault(axis, axis)) != axis:
            self._parents[axis] = self._parents[parent]
            axis = parent
        return axis

    def _keep(self, axes: Iterable[TileAxis], length: int = _WHOLE) -> None:
        self._floors += ((axis, length) for axis in axes)

    def _link(self, first: TileAxis, second: TileAxis) -> None:
        self._parents[self._root(second)] = self._root(first)

    def _visit(self, site: Site) -> None:
        op = site.op
        if OPS[op.name].role in ("control", "terminator"):
            for sources, targets in control_edges(site):
                for source, target in zip(sources, targets, strict=True):
                    for _, axis in _axes(source):
                        self._link((source, axis), (target, axis))
        elif is_tile_access(op):
            data = op.result if op.name == "load_view_tko" else op["tile"]
            self._accesses += ((op, axis) for axis in _axes(data))
        elif is_lazy(op) or op.name in (*FOLDS, *PRODUCTS):
            self._follow(op)
        elif op.name != "iota" and not is_splat(op):
            self._keep(_axes(*op.inputs, *op.results))

    def _follow(self, op: Op) -> None:
        reached = set()
        for position, value in enumerate(op.inputs):
            for _, axis in _axes(value):
                if (new := axis_map(op, position).get(axis)) is None:
                    self._keep([(value, axis)])
                    continue
                reached.add(new)
                for result in op.results:
                    self._link((value, axis), (result, new))
        if op.name != "broadcast":  # its new axes are the same all along, so any length will do
            self._keep(each for each in _axes(*op.results) if each[1] not in reached)
        if op.name in FOLDS:
            for each in _axes(op.inputs[0]):
                self._keep([each], REGISTER if each[1] > op.attrs["dim"] else 1 << FOLDED_ROW_BITS)
            for inner in op.regions[0].walk():  # its body may use tiles from outside
                self._keep(_axes(*inner.inputs))
        elif op.name in PRODUCTS and op["lhs"].element not in _WITHOUT_DOTS:
            self._keep([(op["rhs"], len(op.result.shape) - 1)], REGISTER)
