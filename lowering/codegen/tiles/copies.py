"""The function that copies rows of a box into its padded buffer, or out of it."""

from __future__ import annotations

from typing import NamedTuple

from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.target.machine import Machine

_SHUFFLED_STRIDES = (-1, 2, 3, 4)  # in elements
_FEW_VECTORS = 4
_CHUNK = 16  # bytes that one shuffle reaches


class Copy(NamedTuple):
    """What a function is made for."""

    kind: str
    loading: bool
    stride: int | None  # between the elements of a row, if it is 1 or is known and short
    pitch: int | None  # the bytes of a row in the buffer, if several fit in one shuffle
    vectors: int  # in a row, if they are few and masked loads can take them

    @staticmethod
    def of(
        machine: Machine, size: int, loading: bool, stride: int | None, row: int, rows: int
    ) -> Copy:
        """`stride` is in bytes, and `row` in elements."""
        step = next((n for n in (1, *_SHUFFLED_STRIDES) if n * size == stride), None)
        shuffles = (machine.has("ssse3") or not machine.is_x86) and step in (1, None)
        is_short = row * size <= _CHUNK < row * size * rows
        vectors = (
            row
            * size
            // machine.vector_bytes
            * (loading and step == 1 and machine.masks_loads_of(size))
        )
        pitch = row * size if shuffles and is_short else None
        return Copy(f"i{8 * size}", loading, step, pitch, vectors if vectors <= _FEW_VECTORS else 0)


def define_copy(caller: Builder, copy: Copy, name: str) -> None:
    kind, loading, is_strided = copy.kind, copy.loading, copy.stride != 1
    names = "rows first_row end_row row_stride pitch size low high stride"
    parameters = {
        "buffer": "ptr",
        "memory": "ptr",
        **dict.fromkeys(names.split(), "i64"),
        "pad": kind,
    }
    b = caller.unit.function(name, "void", parameters, internal=True)
    b.hint = "copy"
    buffer, memory, rows, first_row, end_row, row_stride, pitch = b.args[:7]
    size, low, high, stride, pad = b.args[7:]
    lanes = b.machine.vector_bytes * 8 // pad.bits
    stride = b.i64(copy.stride * pad.bits // 8) if copy.stride else stride
    adjacent, step = (
        stride.eq(pad.bits // 8),
        copy.stride if copy.stride in _SHUFFLED_STRIDES else 2,
    )
    # As in channels that are interleaved. A store could not leave the elements between them alone.
    alternate = stride.eq(step * pad.bits // 8) & (loading or step == -1)
    if copy.vectors:
        _load_masked(b, copy.vectors, lanes)
        return
    if copy.pitch:
        short = _ShortRows(b, copy.pitch, (high * (pad.bits // 8)), end_row, row_stride)
        are_plain = adjacent & (low | first_row).eq(0) & (high > 0)
        if loading:
            with b.when(are_plain & short.may_load()):
                short.load(buffer, memory, rows, pad)
                b.ret()
        else:
            first_row += short.store(buffer, memory, are_plain)

    def move(near: V, far: V, count: int) -> None:
        source, target = (far, near) if loading else (near, far)
        target.store(source.load(kind, count))

    with b.loop(rows) if loading else b.loop(end_row, first_row) as row:
        near, far = buffer.offset(row * pitch, kind), memory.offset(row * row_stride)
        end = ((row >= first_row) & (row < end_row)).select(high, low)
        whole = adjacent.select(low + ((end - low) & -lanes), low)

        def fill(start: V, stop: V) -> None:
            with b.loop(stop, start, lanes) as column:  # what this overruns is written later
                near.offset(column, kind).store(pad.splat(lanes))

        def masked_rest() -> None:
            mask = b.vector("i32", range(lanes)) < (end - whole).resize("i32")
            here, there, vector = (
                near.offset(whole, kind),
                far.offset(whole, kind),
                pad.splat(lanes),
            )
            if loading:
                here.store(there.load_masked(mask, vector))
            else:
                b.call(
                    f"llvm.masked.store.{vector.suffix}.p0",
                    "void",
                    [here.load(kind, lanes), there, mask],
                )

        def scalar_rest() -> None:
            fours = whole + (end - whole & -4) if is_strided else whole
            if is_strided:
                with b.loop(fours, whole, 4) as column:
                    here, there = near.offset(column, kind), far.offset(column * stride)
                    for n in range(4):
                        move(here.offset(n, kind), there.offset(stride * n), 1)
            with b.loop(end, fours) as column:
                move(near.offset(column, kind), far.offset(column * stride), 1)

        def last_vector() -> None:
            move(near.offset(end - lanes, kind), far.offset(end - lanes, kind), lanes)

        def rest() -> None:
            if b.machine.avx512:
                b.either(adjacent, masked_rest, scalar_rest)
            else:  # a row that has a whole vector ends with one that overlaps it
                b.either(whole > low, last_vector, scalar_rest)

        def shuffled() -> None:
            with b.loop(end, low, lanes) as column:
                first = column.intrinsic("smin", end - lanes)
                here, there = near.offset(first, kind), far.offset(first * step, kind)
                if loading:
                    here.store(_every(step, there, kind, lanes))
                else:
                    there.offset(1 - lanes, kind).store(
                        here.load(kind, lanes).shuffle(range(lanes)[::-1])
                    )

        if loading:
            fill(b.i64(0), low)
        with b.loop(whole, low, lanes) as column:
            move(near.offset(column, kind), far.offset(column, kind), lanes)
        with b.when(whole < end):
            b.either(alternate & (end - low >= lanes), shuffled, rest)
        if loading:
            fill(end, size)
    b.ret()


def _load_masked(b: Builder, vectors: int, lanes: int) -> None:
    buffer, memory, rows, first_row, end_row, row_stride, pitch, _, low, high, _, pad = b.args
    padding, masks = pad.splat(lanes), []
    for first in range(0, vectors * lanes, lanes):
        columns = b.vector("i32", range(first, first + lanes))
        masks.append((columns - high.resize("i32") & ~(columns - low.resize("i32"))).frozen())
    with b.loop(rows) as row:
        near, far = buffer.offset(row * pitch, pad.kind), memory.offset(row * row_stride)

        def fill(is_inside: bool) -> None:
            for number, mask in enumerate(masks):
                place = far.offset(number * lanes, pad.kind)
                value = place.load_masked(mask < 0, padding) if is_inside else padding
                near.offset(number * lanes, pad.kind).store(value)

        b.either((row >= first_row) & (row < end_row), lambda: fill(True), lambda: fill(False))
    b.ret()


def _every(step: int, start: V, kind: str, lanes: int) -> V:
    """The last load overlaps the one before, so that nothing after the last element is read."""
    if step < 0:
        return start.offset(1 - lanes, kind).load(kind, lanes).shuffle(range(lanes)[::-1])
    firsts = [*range(0, (step - 1) * lanes, lanes), step * (lanes - 1) + 1 - lanes]
    parts = [start.offset(first, kind).load(kind, lanes) for first in firsts]
    picks = [n if n < (step - 1) * lanes else n + step - 1 for n in range(0, step * lanes, step)]
    return start.b.concatenate(parts + parts[:1] * (step == 3)).shuffle(picks)


class _ShortRows:
    """Rows of a few bytes, such as the channels of a pixel, which move several to a shuffle."""

    def __init__(self, b: Builder, pitch: int, length: V, count: V, stride: V) -> None:
        """There are `count` rows of `length` bytes in memory, `stride` bytes apart."""
        self.b, self.pitch, self.length, self.count, self.stride = b, pitch, length, count, stride
        self.together, self.total = _CHUNK // pitch, (count - 1) * stride + length
        self.row, self.column = (
            b.vector("i8", each)
            for each in zip(*(divmod(n, pitch) for n in range(_CHUNK)), strict=True)
        )

    def _shuffled(self, source: V, picks: V) -> V:
        name = "x86.ssse3.pshuf.b.128" if self.b.machine.is_x86 else "aarch64.neon.tbl1.v16i8"
        return self.b.call(f"llvm.{name}", "i8", [source.load("i8", _CHUNK), picks], _CHUNK)

    def may_load(self) -> V:
        are_close = (self.together - 1) * self.stride + self.length <= _CHUNK
        return (self.stride > 0) & are_close & (self.total >= _CHUNK)

    def load(self, buffer: V, memory: V, rows: V, pad: V) -> None:
        b, padding = self.b, pad.splat(_CHUNK * 8 // pad.bits).bitcast("i8")
        picks = self.row * self.stride.resize("i8") + self.column
        in_row = self.column < self.length.resize("i8")
        with b.loop(rows, step=self.together) as row:
            here, wanted = buffer.offset(row * self.pitch), row * self.stride

            def near_the_end() -> None:
                start = self.total - _CHUNK
                left = (
                    (self.count - row).intrinsic("smax", 0).intrinsic("smin", _CHUNK).resize("i8")
                )
                values = self._shuffled(memory.offset(start), picks + (wanted - start).resize("i8"))
                here.store((in_row & (self.row < left)).select(values, padding))

            b.either(
                (wanted + _CHUNK <= self.total) & (row + self.together <= self.count),
                lambda: here.store(
                    in_row.select(self._shuffled(memory.offset(wanted), picks), padding)
                ),
                near_the_end,
            )

    def store(self, buffer: V, memory: V, are_plain: V) -> V:
        """Rows that adjoin, for as long as later ones cover what it overruns. Returns how many."""
        b, done = self.b, self.b.variable(self.b.i64(0), "done")
        with b.when(are_plain & self.stride.eq(self.length)):
            tables = bytes(
                (n // length * self.pitch + n % length) % _CHUNK
                for length in range(1, self.pitch + 1)
                for n in range(_CHUNK)
            )
            picks = b.data(tables).offset((self.length - 1) * _CHUNK).load("i8", _CHUNK)
            with b.forever() as ended:
                row = done.get()
                b.jump_if(row * self.stride + _CHUNK > self.total, ended)
                memory.offset(row * self.stride).store(
                    self._shuffled(buffer.offset(row * self.pitch), picks)
                )
                done.set(row + self.together)
        return done.get()
