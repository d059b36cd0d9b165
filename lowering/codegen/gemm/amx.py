"""The microkernel on AMX, whose registers each hold a matrix of up to 16 rows of 64 bytes.

Four of them hold a block of sums, two its rows of A, and two its columns of B. They are set up and
released in each call, so other libraries in the thread find them unused.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable

from tilejit.ir.shapes import log2
from tilejit.lowering.codegen.core.prefetch import fetch
from tilejit.lowering.codegen.gemm.shape import Call, Pair, Shape
from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.convert import narrow

_ROWS = 16
_FIRST_A, _FIRST_B = 4, 6  # the sums come before them


def define_on_amx(b: Builder, shape: Shape) -> None:
    _Kernel(b, shape).define()


class _Kernel:
    def __init__(self, b: Builder, shape: Shape) -> None:
        self.b, self.shape, self.call = b, shape, Call(*b.args)
        self.rows, self.width = min(shape.m, _ROWS), shape.lanes * shape.size
        self.height = min(shape.m, 2 * _ROWS)
        self.sums = [*itertools.product(range(self.height // self.rows), range(shape.vectors))]
        self.pitch = b.i64(shape.n * shape.size)
        self.result_size = shape.narrows_to.bytes if shape.narrows_to else shape.size

    def do(self, instruction: str, *args: V | int) -> None:
        """A plain number names a register."""
        values = [self.b.const("i8", x) if isinstance(x, int) else x for x in args]
        self.b.call(f"llvm.x86.{instruction}", "void", values)

    def configuration(self) -> bytes:
        chunk = self.shape.chunk
        sizes = [(self.rows, self.width)] * _FIRST_A
        sizes += [(self.rows, chunk * self.shape.size)] * 2 + [(chunk, self.width)] * 2
        heights, widths = zip(*sizes, strict=True)
        return struct.pack("<B15x8H16x8B8x", 1, *widths, *heights)

    def define(self) -> None:
        b, shape, call = self.b, self.shape, self.call
        self.do("ldtilecfg", b.data(self.configuration()))
        with b.loop(call.length.intrinsic("smax", 1), step=shape.depth) as self.first:
            self.last = (self.first + shape.depth).intrinsic("smin", call.length)
            self.is_done = self.last.eq(call.length) & call.result.ne(call.out) & shape.has_epilogue
            with (
                b.loop(call.rows, step=self.height) as self.row,
                b.loop(call.columns, step=shape.strip) as self.column,
            ):
                offset = self.row * call.pitch + self.column * self.result_size
                self.result = call.result.offset(offset)
                corner = call.out.offset(self.row * shape.n + self.column, shape.kind)
                is_new = call.fresh & self.first.eq(0)
                (self.block_of_steps if shape.apart else self.block)(corner, is_new)
        self.do("tilerelease")
        b.ret()

    def move_sums(self, instruction: str, corner: V, pitch: V) -> None:
        for i, j in self.sums:
            place = corner.offset(pitch * (i * self.rows)).offset(j * self.width)
            self.do(instruction, 2 * i + j, place, pitch)

    def clear_sums(self) -> None:
        for i, j in self.sums:
            self.do("tilezero", 2 * i + j)

    def block(self, corner: V, is_new: V) -> None:
        b, shape, call = self.b, self.shape, self.call
        b.either(is_new, self.clear_sums, lambda: self.move_sums("tileloadd64", corner, self.pitch))
        with b.loop(self.last, self.first) as number:
            pair = call.pair(number)
            self.add(number, pair, b.i64(0), pair["depth"])
        end, pitch = self.scratch() if shape.narrows_to else (self.result, call.pitch)
        place = self.is_done.select(end, corner), self.is_done.select(pitch, self.pitch)
        self.move_sums("tilestored64", *place)
        if shape.narrows_to:
            with b.when(self.is_done), b.loop(self.height) as i:
                sums = end.offset(i * pitch).load(shape.kind, shape.strip)
                self.result.offset(i * call.pitch).store(narrow(sums, shape.narrows_to))

    def scratch(self) -> tuple[V, V]:
        """Room for a block of sums, and its pitch."""
        b, shape = self.b, self.shape
        room = b.stack(f"[{self.height} x <{shape.strip} x {shape.kind}>]", "sums")
        return room, b.i64(shape.strip * shape.size)

    def block_of_steps(self, corner: V, is_new: V) -> None:
        """Each step is summed from zero, and then added to the rest."""
        b, shape = self.b, self.shape
        part, pitch = self.scratch()
        with b.when(is_new), b.loop(self.height) as i:
            corner.offset(i * self.pitch).store(b.const(shape.kind, 0, shape.strip))
        with b.loop(self.last, self.first) as number:
            pair = self.call.pair(number)
            with b.loop(pair["depth"], step=shape.step) as top:
                self.clear_sums()
                self.add(number, pair, top, (top + shape.step).intrinsic("smin", pair["depth"]))
                self.move_sums("tilestored64", part, pitch)
                with b.loop(self.height) as i:
                    place = corner.offset(i * self.pitch)
                    new = part.offset(i * pitch).load(shape.kind, shape.strip)
                    place.store(place.load(shape.kind, shape.strip) + new)

    def add(self, number: V, pair: Pair, start: V, end: V) -> None:
        """The products of these words of K, in whole chunks: past `end`, the last is padding."""
        b, shape = self.b, self.shape
        assert shape.dot
        a_stride, b_stride = pair["a_stride"], b.i64(shape.strip * shape.size)
        a = [pair["a"].offset((self.row + i * self.rows) * a_stride) for i in range(2)]
        strip = pair["b"].offset(self.column * (shape.k * shape.size))
        fetch_far = self.fetcher(number) if shape.in_k_loop else None
        with b.loop(end, start, shape.chunk) as top:
            if fetch_far:
                fetch_far(top)
            for i, j in self.sums:
                if j == 0:
                    self.do("tileloadd64", _FIRST_A + i, a[i].offset(top, "i32"), a_stride)
                if i == 0:  # with a hint that B should not push A out of the L1 cache
                    columns = strip.offset(top * b_stride).offset(j * self.width)
                    self.do("tileloaddt164", _FIRST_B + j, columns, b_stride)
                self.do(shape.dot.amx, 2 * i + j, _FIRST_A + i, _FIRST_B + j)

    def fetcher(self, number: V) -> Callable[[V], None]:
        """Each block brings in its share of the next rows of A, and the lines of its result."""
        b, shape, call = self.b, self.shape, self.call
        later = (number + shape.depth).intrinsic("smin", call.length - 1)
        wraps = self.row + self.height >= call.rows
        pair = call.pair(wraps.select(later, number))
        rows = max(1, self.height * shape.strip // shape.n)
        first = wraps.select(0, self.row + self.height) + (self.column >> log2(shape.strip)) * rows
        a = pair["a"].offset(first * pair["a_stride"])

        def prefetch(top: V) -> None:
            for i in range(rows):
                fetch(
                    shape.prefetch.next_operands, a.offset(top, "i32").offset(pair["a_stride"] * i)
                )
            with b.when(self.is_done & (top < 4 * shape.chunk) & (number + 1).eq(self.last)):
                self.fetch_result(top)

        return prefetch

    def fetch_result(self, top: V) -> None:
        shape, call = self.shape, self.call
        rows = max(1, self.height // 4)
        start = self.result.offset((top >> log2(shape.chunk)) * rows * call.pitch)
        for i in range(rows):
            size = shape.strip * self.result_size
            fetch(shape.prefetch.next_operands, start.offset(call.pitch * i), size, write=True)
