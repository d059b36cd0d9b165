"""Tiles that lie in memory, and the vector loads and stores that reach them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilejit.ir import types as t
from tilejit.ir.shapes import log2
from tilejit.lowering.codegen.tiles.arena import Buffer
from tilejit.lowering.codegen.tiles.index import (
    LANE,
    ONE,
    ZERO,
    Bit,
    Index,
    Linear,
    doubling,
    lane_strides,
    scalar_offset,
)
from tilejit.lowering.codegen.tiles.lazy import Strided
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import from_stored, stored_kind, to_stored

CUT_BITS = 6  # a split row is cut between runs of 64 elements, so no loop's trip straddles it


class Nontemporal(NamedTuple):
    """Where `wanted`, stores go past the caches, in aligned pieces of this many bytes."""

    wanted: V
    piece: int


class Tail(NamedTuple):
    """In each row of the lowest `bits` bits, all elements from `length` on are the same."""

    bits: int
    length: V


class Stored(Strided):
    """Strides are in bytes. `buffers` are those of the arena that `pointer` may point into."""

    cost = 1
    is_in_one_piece = True
    tail: Tail | None = None
    live_rows: Tail | None = None  # all rows of so many bits, from that one on, hold only padding
    nontemporal: Sequence[Nontemporal] = ()  # the first that is wanted applies

    def __init__(
        self, pointer: V, element: t.Element, strides: Sequence[Linear], buffers: Sequence[Buffer]
    ) -> None:
        super().__init__(pointer.b, element, strides)
        self.pointer, self.buffers = pointer, buffers

    @property
    def is_dense(self) -> bool:
        return self.is_in_one_piece and self.strides == dense_strides(self.element, self.bits)

    def touch(self) -> V:
        for buffer in self.buffers:
            buffer.touch()
        return self.pointer

    def address(self, index: Index) -> V:
        counted, fixed = scalar_offset(self.b, index, self.strides)
        return self.touch().offset(counted).offset(fixed.value(self.b))

    def contiguous_bits(self) -> list[int]:
        """The bits that step through adjacent memory, lowest first."""
        by_stride = {stride.known: position for position, stride in enumerate(self.strides)}
        found: list[int] = []
        while (position := by_stride.get(self.element.bytes << len(found))) is not None:
            found.append(position)
        return found

    def _pieces(self, index: Index, inside: list[int], lanes: int) -> tuple[list[Bit], list[Index]]:
        """The lane bits that the adjacent bits `inside` leave over, and where each piece starts."""
        start = tuple(ZERO if position in inside else bit for position, bit in enumerate(index))
        outside, starts = [], [start]
        for number, stride in enumerate(lane_strides(start, self.strides, log2(lanes))):
            if stride.terms:
                outside.append(lane := Bit(LANE, number))
                starts += [tuple(ONE if bit == lane else bit for bit in each) for each in starts]
        return outside, starts

    def _load(self, start: Index, width: int) -> V:
        address = self.address(start)
        return self.b.memo(
            (self, address, width), lambda: address.load(stored_kind(self.element), width)
        )

    def evaluate(self, index: Index, lanes: int) -> V:
        """Load adjacent pieces, and shuffle them into the lanes."""
        inside = []
        for position in self.contiguous_bits()[: log2(lanes)]:
            if isinstance(index[position].source, V):
                break
            inside.append(position)
        outside, starts = self._pieces(index, inside, lanes)
        if not outside and not any(index[position].source is LANE for position in inside):
            inside, starts = [], [index]
        labels, width = [index[position] for position in inside], 1 << len(inside)
        pieces = [self._load(start, width) for start in starts]
        # Where a constant bit makes half of each piece useless, merge pairs of pieces. Unrolled
        # neighbours share these shuffles, and together they make a register transpose.
        for number, label in enumerate(labels):
            if label.source is None and outside:
                keep = label.number << number
                picks = [
                    (lane & ~(1 << number) | keep) + width * (lane >> number & 1)
                    for lane in range(width)
                ]
                pairs = zip(pieces[::2], pieces[1::2], strict=True)
                pieces = [low.shuffle(picks, high) for low, high in pairs]
                labels[number] = outside.pop(0)
        picks = [_place(labels + outside, lane) for lane in range(lanes)]
        return from_stored(self.b.concatenate(pieces).shuffle(picks), self.element)

    def put(self, index: Index, value: V) -> None:
        inside = []
        for position in self.contiguous_bits():
            if index[position].source is not LANE:
                break
            inside.append(position)
        outside, starts = self._pieces(index, inside, value.lanes)
        addresses = list(map(self.address, starts))
        labels, width = [index[position] for position in inside] + outside, 1 << len(inside)
        lane_at = {_place(labels, lane): lane for lane in range(value.lanes)}
        pieces = [
            to_stored(value).shuffle([lane_at[number * width + n] for n in range(width)])
            for number in range(len(addresses))
        ]

        def store(ways: Sequence[Nontemporal]) -> None:
            if not ways:
                for address, piece in zip(addresses, pieces, strict=True):
                    address.store(piece)
                return

            def past_caches() -> None:
                for address, piece in zip(addresses, pieces, strict=True):
                    address.store_nontemporal(piece, ways[0].piece)

            wanted = (ways[0].wanted & self.in_front(index)).frozen()
            self.b.either(wanted, past_caches, lambda: store(ways[1:]))

        store([way for way in self.nontemporal if way.piece <= width * self.element.bytes])

    def in_front(self, index: Index) -> V:
        return self.b.const("i1", 1)


class SplitRows(Stored):
    """Rows of `bits` bits, whose first `cut` bytes are in `front` and whose rest is in `back`."""

    is_in_one_piece = False

    def __init__(self, front: Stored, back: Stored, bits: int, cut: V) -> None:
        super().__init__(back.pointer, back.element, front.strides, back.buffers)
        self.front, self.back, self.row_bits, self.cut = front, back, bits, cut
        self.depends = back.depends
        self._sides: dict[frozenset[tuple[int, Bit]], V] = {}  # that a loop has settled

    def contiguous_bits(self) -> list[int]:
        return list(range(self.row_bits))

    def _column(self, index: Index) -> V:
        bits = self.row_bits
        counted, fixed = scalar_offset(self.b, index[:bits], self.strides[:bits])
        return counted + fixed.value(self.b)

    def in_front(self, index: Index) -> V:
        counted = (
            each for each in enumerate(index[: self.row_bits]) if isinstance(each[1].source, V)
        )
        side = self._sides.get(frozenset(counted))
        return self._column(index) < self.cut if side is None else side

    def settle(self, counter: Index, in_front: V) -> None:
        """Say on which side every column lies whose highest bits are these."""
        self._sides[frozenset(enumerate(counter, self.row_bits - len(counter)))] = in_front

    def prepare(self, index: Index, in_front: V) -> None:
        """Work out before a loop what its trips would, so that they find it ready."""
        self._row(index, in_front)
        for way in self.nontemporal:
            (way.wanted & in_front).frozen()

    def _row(self, index: Index, in_front: V) -> V:
        start = (ZERO,) * self.row_bits + index[self.row_bits :]
        return in_front.select(self.front.address(start), self.back.address(start))

    def address(self, index: Index) -> V:
        return self._row(index, self.in_front(index)).offset(self._column(index))


def _place(labels: Sequence[Bit], lane: int) -> int:
    """Where a lane's element is in a vector whose position bits are `labels`."""
    bits = (lane >> label.number & 1 if label.source is LANE else label.number for label in labels)
    return sum(bit << number for number, bit in enumerate(bits))


def dense_strides(element: t.Element, bits: int) -> list[Linear]:
    return doubling(Linear.of(element.bytes), bits)


def in_buffer(buffer: Buffer, element: t.Element, bits: int) -> Stored:
    return Stored(buffer.pointer, element, dense_strides(element, bits), [buffer])
