"""How one element of each Tile IR type is held in a register and in a buffer.

f32 and f64 are LLVM floats. Every other float is its bits in an integer, so that moving it changes
nothing. 4-bit values take the low half of an i8, and pointers are i64.
"""

from __future__ import annotations

import struct

from tilejit.ir import types as t
from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V


def register_kind(element: t.Element) -> str:
    if element is t.F32 or element is t.F64:
        return "float" if element is t.F32 else "double"
    return "i1" if element is t.I1 else f"i{8 * element.bytes}"


def stored_kind(element: t.Element) -> str:
    return "i8" if element is t.I1 else register_kind(element)


def to_stored(value: V) -> V:
    return value.resize("i8") if value.kind == "i1" else value


def from_stored(value: V, element: t.Element) -> V:
    return value.ne(0) if element is t.I1 else value


def from_bits(b: Builder, bits: int, element: t.Element) -> V:
    kind = register_kind(element)
    if kind in ("float", "double"):
        (value,) = struct.unpack(f"<{kind[0]}", bits.to_bytes(element.bytes, "little"))
        # Python could change a NaN's bits, or flush a subnormal if the caller's FPU does.
        if value != value or (abs(value) < 2.0**-126 and bits):
            return b.const(f"i{element.bits}", bits).bitcast(kind)
        return b.const(kind, value)
    return b.const(kind, bits)
