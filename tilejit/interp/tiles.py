"""Ops that make, rearrange or multiply whole tiles."""

from __future__ import annotations

import numpy as np

from tilejit.interp.numbers import Array, Rule, decode, encode, integer, storage, wrap
from tilejit.ir import types as t
from tilejit.ir.nodes import Op


def _constant(op: Op) -> Array:
    bits = np.array(op.attrs["value"].bits, storage(op.result.element))
    return np.broadcast_to(bits, op.result.tile.size).reshape(op.result.shape)


def _pack(op: Op, source: Array) -> Array:
    element = op["source"].element
    if element is t.I1:
        return np.packbits(source, bitorder="little")
    if element.bits == 4:
        return source[::2] | source[1::2] << 4
    return np.ascontiguousarray(source).view(np.uint8)


def _unpack(op: Op, source: Array) -> Array:
    element = op.result.element
    if element is t.I1:
        return np.unpackbits(source, bitorder="little")
    if element.bits == 4:
        return np.stack([source & 15, source >> 4], axis=1).ravel()
    return np.ascontiguousarray(source).view(storage(element))


def _factors(op: Op, lhs: Array, rhs: Array) -> tuple[Array, Array]:
    return decode(lhs, op["lhs"].element), decode(rhs, op["rhs"].element)


def _accumulate(op: Op, a: Array, b: Array, acc: Array, kind: type) -> Array:
    start = decode(acc, op.result.element)
    total = start.astype(kind) + a.astype(kind) @ b.astype(kind)
    if (from_minus_zero := (total == 0) & np.signbit(start)).any():
        # NumPy's sum starts at +0, but a sum of nothing but -0 is -0.
        signs = np.copysign(1, a) @ np.copysign(1, b)
        total[from_minus_zero & (signs == -a.shape[-1])] = -0.0
    return encode(total.astype(np.float64), op.result.element)


def _mmaf(op: Op, lhs: Array, rhs: Array, acc: Array) -> Array:
    kind = np.float64 if op.result.element is t.F64 else np.float32
    return _accumulate(op, *_factors(op, lhs, rhs), acc, kind)


def _mmaf_scaled(
    op: Op, lhs: Array, rhs: Array, acc: Array, lhs_scale: Array, rhs_scale: Array
) -> Array:
    a, b = _factors(op, lhs, rhs)
    group, element = lhs.shape[-1] // lhs_scale.shape[-1], op["lhs_scale"].element
    a = a * decode(lhs_scale, element).repeat(group, axis=-1)
    b = b * decode(rhs_scale, element).repeat(group, axis=-2)
    return _accumulate(op, a, b, acc, np.float64)


def _mmai(op: Op, lhs: Array, rhs: Array, acc: Array) -> Array:
    # Every partial sum is below 2^41, so float64 is exact, and far faster than NumPy's integers.
    a = integer(lhs, t.I8, op.attrs["signedness_lhs"] == "signed").astype(np.float64)
    b = integer(rhs, t.I8, op.attrs["signedness_rhs"] == "signed").astype(np.float64)
    total = integer(acc, t.I32, signed=True) + (a @ b).astype(np.int64)
    return wrap(np.clip(total, -(1 << 31), (1 << 31) - 1), t.I32)


RULES: dict[str, Rule] = {
    "constant": _constant,
    "iota": lambda op: wrap(np.arange(op.result.tile.size), op.result.element),
    "broadcast": lambda op, source: np.broadcast_to(source, op.result.shape),
    "reshape": lambda op, source: source.reshape(op.result.shape),
    "permute": lambda op, source: source.transpose(op.attrs["permutation"]),
    "cat": lambda op, lhs, rhs: np.concatenate([lhs, rhs], op.attrs["dim"]),
    "pack": _pack,
    "unpack": _unpack,
    "mmaf": _mmaf,
    "mmaf_scaled": _mmaf_scaled,
    "mmai": _mmai,
}
