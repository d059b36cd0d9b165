"""Reads a tile of pointers and its mask as a tile of a tensor, where they are exactly that."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from tilejit.ir import types as t
from tilejit.ir.match import constant_of, without_assumptions
from tilejit.ir.nodes import Value
from tilejit.ir.shapes import long_axes
from tilejit.lowering.analysis.axes import axis_map, keeps_axes
from tilejit.lowering.remarks import Missed, require

Scalar = Value | int
_NOT_A_TILE = "the pointers are not one tile of a tensor, or the mask is not its bounds"
_DEEPEST, _BRANCH = 64, 6  # so that no expression takes long to read, however it shares its parts


def _expect(condition: object) -> None:
    require(condition, None, _NOT_A_TILE)


class Broadcasted(NamedTuple):
    """A value whose axes lie along these axes of the access. Those of size 1 are left out."""

    value: Value
    axes: tuple[int, ...]
    depth: int = 0  # of the ops between it and the access

    @classmethod
    def of(cls, value: Value) -> Broadcasted:
        return cls(value, long_axes(value.shape)).bare()

    @property
    def name(self) -> str:
        return self.value.op.name if self.value.op else ""

    def bare(self) -> Broadcasted:
        """Without the ops that change no element."""
        value, axes, depth = self
        _expect(depth < _DEEPEST)
        _expect(not isinstance(value.element, t.Scalar) or value.element.bits not in range(2, 32))
        if not (op := value.op) or op.name not in ("assume", "exti", "reshape", "broadcast"):
            return self
        source = op.inputs[0]
        if op.name == "broadcast":
            pairs = zip(axes, long_axes(value.shape), strict=True)
            axes = tuple(axis for axis, own in pairs if own in axis_map(op))
        elif op.name == "reshape":
            _expect(keeps_axes(op))
        elif op.name == "exti":
            _expect(op.attrs["signedness"] == "signed" and source.element is not t.I1)
        return Broadcasted(source, axes, depth + 1).bare()

    def operands(self) -> list[Broadcasted]:
        assert self.value.op
        return [
            Broadcasted(value, self.axes, self.depth + _BRANCH).bare()
            for value in self.value.op.inputs
        ]

    def scalar(self) -> Scalar | None:
        number = constant_of(self.value)
        return number if number is not None else None if self.value.shape else self.value


class Coordinate(NamedTuple):
    """`start`, plus the position along one axis of the tile if there is an `axis`."""

    axis: int | None
    start: Scalar


class Dimension(NamedTuple):
    coordinate: Coordinate
    size: Scalar | None  # none if the mask sets no limit
    stride: Scalar
    is_signed: bool  # then the mask lets a negative coordinate through


def _coordinate(spread: Broadcasted) -> Coordinate | None:
    if (start := spread.scalar()) is not None:
        return Coordinate(None, start)
    if spread.name == "iota" and spread.axes:
        return Coordinate(spread.axes[0], 0)
    sides = spread.operands() if spread.name == "addi" else []
    for lanes, other in (sides, sides[::-1]) if sides else ():
        if lanes.name == "iota" and lanes.axes and (start := other.scalar()) is not None:
            return Coordinate(lanes.axes[0], start)
    return None


class Reader:
    """Raises Missed for any other pointers. Sizes and strides must be the launch's own."""

    def __init__(self, parameters: Collection[Value], pointers: Value, mask: Value | None) -> None:
        self._parameters, self._shape = parameters, pointers.shape
        limits = list(self._limits(Broadcasted.of(mask))) if mask else []
        self._bounded = {coordinate for coordinate, *_ in limits}
        self.base, terms = self._address(Broadcasted.of(pointers))
        strides = dict(terms)
        limits += [(each, None, True) for each in strides if each not in self._bounded]
        _expect(len(limits) == len(terms) == len(strides) and strides.keys() >= self._bounded)
        self.dimensions = sorted(
            (Dimension(each, size, strides[each], signed) for each, size, signed in limits),
            key=lambda each: -1 if each.coordinate.axis is None else each.coordinate.axis,
        )
        axes = [each.coordinate.axis for each in self.dimensions]
        _expect(tuple(axis for axis in axes if axis is not None) == long_axes(pointers.shape))

    def _counts(self, coordinate: Coordinate) -> bool:
        """Whether the mask limits it, or else the tile's size or the grid does."""
        if coordinate in self._bounded:
            return True
        axis, start = coordinate
        if any(axis == each.axis for each in self._bounded) and axis is not None:
            return False
        if isinstance(start, int):
            return start == 0 and axis is not None
        return bool(block_id_times(start, 1 if axis is None else self._shape[axis]))

    def _fixed(self, spread: Broadcasted) -> Scalar | None:
        found = spread.scalar()
        return found if isinstance(found, int) or found in self._parameters else None

    def _limits(self, mask: Broadcasted) -> Iterator[tuple[Coordinate, Scalar | None, bool]]:
        _expect(mask.name in ("andi", "cmpi"))
        (lhs, rhs), attrs = mask.operands(), mask.value.op.attrs if mask.value.op else {}
        if mask.name == "andi":
            yield from (*self._limits(lhs), *self._limits(rhs))
            return
        coordinate, size = _coordinate(lhs), self._fixed(rhs)
        if attrs["comparison_predicate"] != "less_than" or not coordinate or size is None:
            raise Missed(None, _NOT_A_TILE)
        yield coordinate, size, attrs["signedness"] == "signed"

    def _address(self, pointers: Broadcasted) -> tuple[Value, list[tuple[Coordinate, Scalar]]]:
        if pointers.value in self._parameters:
            return pointers.value, []
        _expect(pointers.name == "offset")
        inner, count = pointers.operands()
        base, terms = self._address(inner)
        return base, terms + self._terms(count)

    def _terms(self, count: Broadcasted) -> list[tuple[Coordinate, Scalar]]:
        if (coordinate := _coordinate(count)) and self._counts(coordinate):
            return [(coordinate, 1)]
        _expect(count.name in ("addi", "muli"))
        sides = count.operands()
        if count.name == "addi":
            return self._terms(sides[0]) + self._terms(sides[1])
        for scaled, factor in (sides, sides[::-1]):
            coordinate, stride = _coordinate(scaled), self._fixed(factor)
            if coordinate and self._counts(coordinate) and stride is not None:
                return [(coordinate, stride)]
        raise Missed(None, _NOT_A_TILE)


def block_id_times(start: Scalar, factor: int) -> Value | None:
    """The block id that `start` is this multiple of."""
    op = None if isinstance(start, int) else start.op
    if op and op.name == "get_tile_block_id" and isinstance(start, Value):
        return start if factor == 1 else None
    sides = [without_assumptions(value) for value in op.inputs] if op and op.name == "muli" else []
    for value, other in (sides, sides[::-1]) if sides else ():
        if constant_of(other) == factor:
            return block_id_times(value, 1)
    return None
