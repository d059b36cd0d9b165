"""A box with short rows, read where it lies through masked loads, so that an edge needs no copy."""

from __future__ import annotations

from tilejit.lowering.codegen.tiles.arena import Buffer
from tilejit.lowering.codegen.tiles.boxes import Box
from tilejit.lowering.codegen.tiles.index import ZERO, Index, number_of
from tilejit.lowering.codegen.tiles.stored import Stored
from tilejit.lowering.llvmir.values import V, bits_of
from tilejit.lowering.numerics.elements import stored_kind, to_stored

_LONGEST_ROW = 256  # bytes


def suits_masks(box: Box, padding: V) -> bool:
    inner, size, machine = box.axes[0], box.element.bytes, box.b.machine
    is_adjacent = inner.stride.known == size and list(inner.bits) == list(range(len(inner.bits)))
    is_short = 16 <= inner.size * size <= _LONGEST_ROW
    return is_adjacent and machine.masks_loads_of(size) and is_short and padding.known is not None


class Masked(Stored):
    """Unless it is `direct`, the buffer has the whole tile."""

    is_in_one_piece = False

    def __init__(self, box: Box, direct: V, buffer: Buffer, padding: V) -> None:
        b, tile, (inner, *outer) = box.b, box.tile(direct, buffer), box.axes
        super().__init__(tile.pointer, box.element, tile.strides, [buffer])
        self.padding, self.row_bits = to_stored(padding), len(inner.bits)
        self.present = box.present | ~direct
        self.outer = [
            (a.bits, direct.select(a.low, 0), direct.select(a.high - a.low, a.size)) for a in outer
        ]
        # A masked load from a page that is not mapped takes hundreds of cycles.
        self.absent = b.data(bytes(_LONGEST_ROW))
        kind = f"i{max(16, self.padding.bits)}"
        low, high = (
            direct.select(inner.low, 0).resize(kind),
            direct.select(inner.high, inner.size).resize(kind),
        )
        self.kind, self.flags = kind, b.stack(f"[{inner.size} x {kind}]", "flags")
        lanes, high = (
            min(inner.size, b.machine.vector_bytes * 8 // bits_of(kind)),
            self.present.select(high, 0),
        )
        for first in range(0, inner.size, lanes):  # each has its sign bit set if it is inside
            columns = b.vector(kind, range(first, first + lanes))
            self.flags.offset(first, kind).store((columns - high & ~(columns - low)).frozen())

    def contiguous_bits(self) -> list[int]:
        return list(range(self.row_bits))

    def _load(self, start: Index, width: int) -> V:
        b, kind, column = (
            self.b,
            stored_kind(self.element),
            number_of(self.b, start[: self.row_bits]),
        )
        is_inside = b.const("i1", 1)
        for bits, low, count in self.outer:
            is_inside &= (number_of(b, tuple(start[n] for n in bits)) - low).compare("ult", count)
        mask = self.flags.offset(column, self.kind).load(self.kind, width) < 0
        if not self.padding.is_zero:
            mask &= is_inside
        row = self.address((ZERO,) * self.row_bits + start[self.row_bits :])
        address = (is_inside & self.present).select(row, self.absent).offset(column, kind)
        if width == 1:
            return mask.select(mask.select(address, self.absent).load(kind), self.padding)
        return address.load_masked(mask, self.padding.splat(width))
