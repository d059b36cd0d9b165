"""Constants as raw bytes, the way bytecode and MLIR's hexadecimal strings hold them."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from tilejit.ir import types as t
from tilejit.ir.literals import floats
from tilejit.ir.nodes import Dense

_UNSIGNED = {1: "B", 2: "H", 4: "I", 8: "Q"}


def make_dense(element: t.Scalar, bits: Sequence[int]) -> Dense:
    return Dense(element, tuple(bits[:1] if len(set(bits)) == 1 else bits))


def as_stored(bits: int, element: t.Scalar) -> int:
    """From the format's own bits to those of its word, which differ for tf32."""
    unused = floats.FORMATS[element].unused_bits if element.is_float else 0
    return (bits << unused) % (1 << element.bits)


def _tf32_bits(raw: bytes, count: int) -> list[int] | None:
    if len(raw) in (3, 3 * count):
        pieces = (raw[n : n + 3] for n in range(0, len(raw), 3))
        return [as_stored(int.from_bytes(piece, "little"), t.TF32) for piece in pieces]
    # cuTile Rust writes f32 values, or a single f64. Eight bytes for two elements may be either.
    if len(raw) == 8:
        layout = "<d" if count != 2 else ""
    else:
        layout = f"<{len(raw) // 4}f" if len(raw) in (4, 4 * count) else ""
    if not layout:
        return None
    return [floats.encode_literal(value, t.TF32) or 0 for value in struct.unpack(layout, raw)]


def unpack_dense(raw: bytes, element: t.Scalar, count: int) -> Dense | None:
    """`count` elements, or one that stands for all. None if the bytes can be neither."""
    bits: Sequence[int] | None = None
    if element is t.TF32:
        bits = _tf32_bits(raw, count)
    elif element is t.I1 and len(raw) == (count + 7) // 8 and count > 1:
        bits = [raw[n >> 3] >> (n & 7) & 1 for n in range(count)]
    elif len(raw) in (element.bytes, element.bytes * count):
        bits = struct.unpack(f"<{len(raw) // element.bytes}{_UNSIGNED[element.bytes]}", raw)
        if element.bits < 8:
            bits = [int(byte != 0) if element is t.I1 else byte & 15 for byte in bits]
    return None if bits is None else make_dense(element, bits)
