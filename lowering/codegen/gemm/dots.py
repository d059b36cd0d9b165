"""Instructions that multiply several narrow pairs in each 32-bit lane, and when they are exact.

Those for integers wrap where `mmai` saturates, and those for bf16 take subnormal numbers as zero.
A guard watches a product's operands. From the first pair on which either could matter, the slow
path takes over.
"""

from __future__ import annotations

import functools

from tilejit.ir import types as t
from tilejit.lowering.codegen.tiles.lazy import Map, Tile
from tilejit.lowering.codegen.tiles.stored import Stored
from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V, bits_of
from tilejit.lowering.numerics.convert import widen
from tilejit.lowering.target.products import Dot

EXPONENT_BYTES = 64  # after a packed bf16 tile, for its least exponent
# With these biased exponents, each sum is a multiple of the smallest normal f32, 2^-126.
_LEAST_EXPONENT_SUM, _LEAST_ACCUMULATOR_EXPONENT = 2 * (127 + 7) - 126, 127 + 23 - 126
_LARGEST_I32 = (1 << 31) - 1


def dot_operands(dot: Dot, lhs: Tile, rhs: Tile) -> tuple[Tile, Tile]:
    if dot.is_float:
        return _as_bf16(lhs), _as_bf16(rhs)
    if dot.widens:
        return _as_i16(lhs, dot.a_signed), _as_i16(rhs, dot.b_signed)
    return Map(lambda value: value ^ 0x80, t.I8, [lhs]) if dot.moves_a else lhs, rhs


def add_dots(dot: Dot, total: V, a: V, b: V, slow: bool) -> V:
    """`total` plus the products of the elements in each word of `a` and `b`."""
    if dot.is_float and slow:
        for x, y in zip(halves(a)[::-1], halves(b)[::-1], strict=True):
            total = x.intrinsic("fmuladd", y, total)
        return total
    if dot.amx:
        for x, y in zip(_bytes(a, dot.a_signed), _bytes(b, dot.b_signed), strict=True):
            total += _dot_of_i16(x, y)
        return total
    if dot.widens:
        return total + _dot_of_i16(a.bitcast("i16"), b.bitcast("i16"))
    if dot.is_float:
        name, args = "avx512bf16.dpbf16ps", [a.bitcast("bfloat"), b.bitcast("bfloat")]
    else:
        name, args = "avx512.vpdpbusd", [a, b] if dot.b_signed else [b, a]
    callee = f"llvm.x86.{name}.{32 * total.lanes}"
    return total.b.call(callee, dot.kind, [total, *args], total.lanes, pure=True)


def _as_bf16(tile: Tile) -> Tile:
    def convert(value: V) -> V:
        return (widen(value, tile.element).as_int() >> 16).resize("i16")

    return tile if tile.element is t.BF16 else Map(convert, t.BF16, [tile], 4)


def _as_i16(tile: Tile, signed: bool) -> Tile:
    return Map(lambda value: value.resize("i16", signed), t.I16, [tile])


def halves(words: V) -> list[V]:
    """The first bf16 of each word, and the second."""
    bits = words.as_int()
    return [half.bitcast("float") for half in (bits << 16, bits & -0x10000)]


def _bytes(words: V, signed: bool) -> list[V]:
    """The even ones and the odd ones, as i16."""
    pairs = words.bitcast("i16")
    return [each.op("ashr" if signed else "lshr", 8) for each in (pairs << 8, pairs)]


def _dot_of_i16(a: V, b: V) -> V:
    name = "avx512.pmaddw.d.512" if a.lanes == 32 else "avx2.pmadd.wd"
    return a.b.call(f"llvm.x86.{name}", "i32", [a, b], a.lanes // 2, pure=True)


def _least(start: V, size: int, kind: str, is_float: bool, rows: int = 1, stride: V | int = 0) -> V:
    """In rows of `size` bytes: a float's least exponent but zero's; or an i32's least room left."""
    b = start.b
    lanes = min(size, b.machine.vector_bytes) * 8 // bits_of(kind)
    define = functools.partial(_define_least, b, kind, lanes, is_float)
    helper = b.unit.helper("least", (kind, lanes, is_float), define)
    return b.call(helper, "i64", [start, b.i64(size), b.i64(rows), b.i64(stride)])


def _define_least(caller: Builder, kind: str, lanes: int, is_float: bool, name: str) -> None:
    parameters = {"start": "ptr", **dict.fromkeys(("size", "rows", "stride"), "i64")}
    b = caller.unit.function(name, "i64", parameters, internal=True)
    start, size, rows, stride = b.args
    least = b.variable(b.const(kind, -1, lanes))
    with b.loop(rows) as row, b.loop(size, step=lanes * bits_of(kind) // 8) as offset:
        value = start.offset(row * stride + offset).load(kind, lanes)
        # Doubling drops the sign, and taking 1 sends a zero to the top.
        key = value + value - 1 if is_float else _LARGEST_I32 - (value ^ value.op("ashr", 31))
        if is_float and kind == "i32" and b.machine.has_amx:  # which makes +0 of a sum of -0
            key = value.eq(-1 << 31).select(0, key)
        least.set(least.get().intrinsic("umin", key))
    keys = least.get()
    found = b.call(f"llvm.vector.reduce.umin.{keys.suffix}", kind, [keys])
    b.ret((found >> found.bits - 8 if is_float else found).resize("i64"))


def least_exponent(tile: V, row_bytes: int, rows: int = 1, stride: V | int = 0) -> V:
    """The exponent of the smallest element but zero in a bf16 tile."""
    return _least(tile, row_bytes, "i16", True, rows, stride)


class ExactnessGuard:
    """Counts the pairs at the head of a list that the quick instruction gets exactly right."""

    def __init__(self, b: Builder, dot: Dot, initial: Stored | None, is_slow: bool) -> None:
        self.dot, self.quick = dot, b.variable(b.i64(0), "quick")
        room = b.i64(-1 if is_slow else _LARGEST_I32)
        if initial and not is_slow:
            room = _least(initial.touch(), 4 << initial.bits, "i32", dot.is_float)
        # Below zero from the first pair that needs the slow path.
        self.room = b.variable(room - _LEAST_ACCUMULATOR_EXPONENT * dot.is_float, "room")

    def admit(self, a: V, b: V, k: int) -> None:
        """Count in a pair of depth `k`. For floats, `a` and `b` are its tiles' least exponents."""
        if self.dot.is_float:
            safe = a.ne(0) & b.ne(0) & (a + b >= _LEAST_EXPONENT_SUM)
            room = safe.select(self.room.get(), -1)
        else:
            room = self.room.get() - k * 255 * (128 if self.dot.b_signed else 255)
        self.room.set(room)
        self.quick.set(self.quick.get() + (room >= 0).resize("i64"))

    def take(self) -> V:
        count = self.quick.get()
        self.quick.set(0)
        return count
