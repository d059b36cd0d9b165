"""Tile-shaped regions of the caller's memory.

A box that is whole, adjacent along one axis and safe from the kernel's own stores is used where it
lies. Any other goes through a padded copy in the arena. Either way the loops that use it see a
pointer and strides, so each is compiled once, with no masks.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tilejit.ir import types as t
from tilejit.lowering.codegen.tiles.arena import Buffer
from tilejit.lowering.codegen.tiles.copies import Copy, define_copy
from tilejit.lowering.codegen.tiles.index import NOTHING, Linear, doubling
from tilejit.lowering.codegen.tiles.stored import CUT_BITS, SplitRows, Stored, Tail
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import to_stored

_LONG_ROW_BITS = 8
_FAR = 1 << 56  # more than any span, and small enough to add up


class Axis(NamedTuple):
    bits: Sequence[int]  # of the tile's index
    stride: Linear  # in bytes
    low: V  # the positions from `low` up to `high` are inside the tensor
    high: V

    @property
    def size(self) -> int:
        return 1 << len(self.bits)


class Box:
    has_fixed_strides = False  # whether they are the same all through the launch

    def __init__(self, origin: V, axes: Sequence[Axis], present: V, element: t.Element) -> None:
        """`origin` is where element 0 would be. `present` is false if nothing at all is inside."""
        self.b, self.origin, self.element = origin.b, origin, element
        for axis in axes:
            present &= axis.low < axis.high
        self.present = present
        # Whether what lies past the end of each row may be read in place of padding.
        self.overruns = self.b.const("i1", 0)
        # Innermost first: an axis known to be adjacent, or nearly so, or else the last that may be.
        ranks = {element.bytes: 0, None: 2} | {n * element.bytes: 1 for n in (-1, 2, 3, 4)}
        self.axes = sorted(
            (axis for axis in reversed(axes) if axis.bits),
            key=lambda axis: ranks.get(axis.stride.known, 3),
        )

    def is_whole(self) -> V:
        """Whether it has no edge, and its rows are adjacent elements."""
        return self.is_full() & self.axes[0].stride.value(self.b).eq(self.element.bytes)

    def is_full(self) -> V:
        full = self.present
        for axis in self.axes:
            full &= axis.low.eq(0) & self._end(axis).eq(axis.size)
        return full

    def _end(self, axis: Axis) -> V:
        return self.overruns.select(axis.size, axis.high) if axis is self.axes[0] else axis.high

    def is_nested(self) -> V:
        """Whether, of any two axes, one steps over all of the other. If so, order is free."""
        nested, sides = self.b.const("i1", 1), []
        for axis in self.axes:
            stride, count = axis.stride.value(self.b), axis.high - axis.low
            step = (count > 1).select(stride.intrinsic("smax", -stride), 0)
            sides.append((step, step * count))
        for (step, span), (other_step, other_span) in itertools.combinations(sides, 2):
            nested &= (step >= other_span) | (other_step >= span)
        return nested

    def hull(self) -> tuple[V, V]:
        first, extents = self.origin, []
        for axis in self.axes:
            first += axis.low * axis.stride.value(self.b)
            extents.append((axis.high - axis.low, axis.stride.value(self.b)))
        return hull(first, extents, self.element.bytes)

    def strides(self, in_place: V) -> list[Linear]:
        """For each bit: the memory's stride if `in_place`, and otherwise the copy's."""
        strides = [NOTHING] * sum(len(axis.bits) for axis in self.axes)
        dense = self.element.bytes
        for axis in self.axes:
            stride = Linear.of(dense)
            if axis is not self.axes[0] and axis.stride != stride:
                stride = Linear.of(in_place.select(axis.stride.value(self.b), dense))
            for position, each in zip(axis.bits, doubling(stride, len(axis.bits)), strict=True):
                strides[position] = each
            dense *= axis.size
        return strides

    def tile(self, in_place: V, buffer: Buffer) -> Stored:
        pointer = in_place.select(self.origin.cast("inttoptr", "ptr"), buffer.touch())
        return Stored(pointer, self.element, self.strides(in_place), [buffer])

    @property
    def has_long_rows(self) -> bool:
        bits = list(self.axes[0].bits)
        return len(bits) >= _LONG_ROW_BITS and bits == list(range(len(bits)))

    def tail(self, usable: V) -> Tail:
        inner = self.axes[0]
        length = usable.select(inner.high, inner.size)
        return Tail(len(inner.bits), length)

    def split(self, direct: V, buffer: Buffer) -> tuple[SplitRows, V]:
        """Long rows, used in place up to their last whole vector; and that part's length."""
        b, (inner, *outer), size = self.b, self.axes, self.element.bytes
        direct &= self.present & inner.stride.value(b).eq(size) & inner.low.eq(0)
        for axis in outer:
            direct &= axis.low.eq(0) & axis.high.eq(axis.size)
        count = direct.select(self._end(inner) & -(1 << CUT_BITS), 0)
        front, back = (self.tile(b.const("i1", side), buffer) for side in (1, 0))
        return SplitRows(front, back, len(inner.bits), count * size), count

    @property
    def may_be_split(self) -> bool:
        """Rows that share their memory may still differ, by being masked, in the copy."""
        return self.has_long_rows and all(axis.stride != NOTHING for axis in self.axes[1:])

    def copy(self, buffer: V, padding: V | None, skip: V | int = 0, end: V | None = None) -> None:
        """Into the buffer, with `padding` outside the tensor; or, with none, out of it.

        The first `skip` elements of each row are left out, and so is padding from `end` on.
        """
        b, kind = self.b, f"i{8 * self.element.bytes}"
        loading = padding is not None
        inner, rows, *outer = *self.axes, Axis((), NOTHING, b.i64(0), b.i64(1))
        copy = Copy.of(
            b.machine, self.element.bytes, loading, inner.stride.known, inner.size, rows.size
        )
        helper = b.unit.helper(
            "copy_in" if loading else "copy_out", copy, functools.partial(define_copy, b, copy)
        )
        address, present = self.origin, self.present
        size = 1 << sum(len(axis.bits) for axis in self.axes)
        with contextlib.ExitStack() as loops:
            # In the buffer's order, because a row that is copied in may overrun into the next.
            for axis in reversed(outer[:-1]):
                size //= axis.size
                position = loops.enter_context(b.loop(axis.size))
                address += position * axis.stride.value(b)
                buffer = buffer.offset(position * size, kind)
                present &= (position >= axis.low) & (position < axis.high)
            address += inner.stride.value(b) * skip
            args = [buffer.offset(skip, kind), address.cast("inttoptr", "ptr"), b.i64(rows.size)]
            args += [rows.low, present.select(rows.high, 0), rows.stride.value(b)]
            args += [b.i64(inner.size), b.i64(inner.size if end is None else end) - skip]
            args += [inner.low, inner.high - skip, inner.stride.value(b)]
            fill = b.const(kind, 0) if padding is None else to_stored(padding)
            b.call(helper, "void", [*args, fill.bitcast(kind)])


class Loaded(Stored):
    """A box that was loaded. If only a product reads it, the copy of an edge waits until then."""

    def __init__(
        self, box: Box, in_place: V, copied: V, buffer: Buffer, padding: V, is_staged: bool
    ) -> None:
        tile = box.tile(in_place, buffer)
        super().__init__(tile.pointer, box.element, tile.strides, [buffer])
        self.box, self.in_place, self.padding = box, in_place, padding
        self.copied = copied  # true if the box itself does not describe the tile's values for good
        self.is_staged = is_staged
        self.is_shared = box.b.const("i1", 0)  # whether other blocks are likely to load it too

    def stage(self) -> None:
        """Make the copy that an edge needs, unless that has been done."""
        if not self.is_staged:
            with self.b.when(~self.in_place & ~self.copied, rarely=True):
                self.box.copy(self.buffers[0].touch(), self.padding)


def hull(first: V, axes: Sequence[tuple[V, V]], size: int) -> tuple[V, V]:
    """The lowest address and the byte count of a box, from each axis's count and byte stride."""
    b = first.b
    lowest, total = first, b.i64(size)
    for count, stride in axes:
        steps = (count - 1).intrinsic("smax", 0)
        if steps.known is not None and stride.known is not None:
            fixed = min(steps.known * abs(stride.known), _FAR)
            lowest, total = lowest - fixed * (stride.known < 0), total + fixed
            continue
        if stride.known is not None and 0 < stride.known < _FAR:
            total += steps.intrinsic("smin", _FAR // stride.known + 1) * stride
            continue
        magnitude = stride.intrinsic("smax", -stride)
        wide = steps.resize("i128") * magnitude.resize("i128")
        reach = wide.intrinsic("umin", _FAR).resize("i64")
        lowest -= (stride < 0).select(reach, 0)
        total += reach
    return lowest, total
