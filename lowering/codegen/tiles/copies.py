"""The function that copies rows of a box into its padded buffer, or out of it."""

from __future__ import annotations

from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V


def define_copy(caller: Builder, kind: str, loading: bool, is_strided: bool, name: str) -> None:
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
    stride = stride if is_strided else b.i64(pad.bits // 8)
    adjacent = stride.eq(pad.bits // 8)
    # As in pairs that are interleaved. A store could not leave the elements between them alone.
    alternate = stride.eq(pad.bits // 4) if loading else b.const("i1", 0)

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
                load = f"llvm.masked.load.{vector.suffix}.p0"
                here.store(b.call(load, kind, [there, mask, vector], lanes))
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

        def every_other() -> None:
            with b.loop(end, low, lanes) as column:
                first = column.intrinsic("smin", end - lanes)
                near.offset(first, kind).store(_evens(far.offset(first * 2, kind), kind, lanes))

        if loading:
            fill(b.i64(0), low)
        with b.loop(whole, low, lanes) as column:
            move(near.offset(column, kind), far.offset(column, kind), lanes)
        with b.when(whole < end):
            b.either(alternate & (end - low >= lanes), every_other, rest)
        if loading:
            fill(end, size)
    b.ret()


def _evens(start: V, kind: str, lanes: int) -> V:
    """The two loads overlap by one element, so that nothing after the last even one is read."""
    first, second = start.load(kind, lanes), start.offset(lanes - 1, kind).load(kind, lanes)
    return first.shuffle([*range(0, lanes, 2), *range(lanes + 1, 2 * lanes, 2)], second)
