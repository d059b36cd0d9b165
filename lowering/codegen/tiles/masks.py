"""A `select` whose mask only bounds a long row, and which is skipped inside those bounds."""

from __future__ import annotations

from tilejit.lowering.codegen.tiles.affine import Analysis, BoxMask
from tilejit.lowering.codegen.tiles.index import LANE, ONE, Index, lane_bits, number_of
from tilejit.lowering.codegen.tiles.lazy import Map
from tilejit.lowering.llvmir.values import V

_LONG_ROW = list(range(9))  # bits. The branch may be mispredicted once in each row


def skipped_inside(select: Map) -> Map | None:
    mask, _, filling = select.operands
    if select.bits < len(_LONG_ROW) or filling.depends:
        return None
    box = Analysis(select.b, select.bits).box(mask, lane_bits(select.bits))
    if box and any(limit.bits[: len(_LONG_ROW)] == _LONG_ROW for limit in box.limits):
        return _Bounded(select, box)
    return None


class _Bounded(Map):
    def __init__(self, select: Map, box: BoxMask) -> None:
        super().__init__(select.function, select.element, select.operands, name=select.name)
        holds = box.guard & box.uniform  # if not, nothing is inside
        self.limits = [
            (bits, low, holds.select(self.b.i64(1 << len(bits)) if high is None else high, 0))
            for bits, low, high in box.limits
        ]

    def evaluate(self, index: Index, lanes: int) -> V:
        mask, chosen, filling = self.operands
        if not mask.varies(index):
            return super().evaluate(index, lanes)
        value = chosen.vector(index, lanes)
        result = self.b.variable(value, "inside")
        with self.b.when(~self._is_inside(index), rarely=True):
            sides = value, filling.vector(index, lanes)
            result.set(self.function(mask.vector(index, lanes), *sides))
        return result.get()

    def _is_inside(self, index: Index) -> V:
        inside = self.b.const("i1", 1)
        for bits, low, high in self.limits:
            first_lane = tuple(index[n] for n in bits)
            last_lane = tuple(ONE if bit.source is LANE else bit for bit in first_lane)
            inside &= number_of(self.b, last_lane) < high
            if low is not None:
                inside &= number_of(self.b, first_lane) >= low
        return inside
