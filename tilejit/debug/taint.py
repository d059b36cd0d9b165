"""Follows suspect elements through the ops that have no effect.

A cause is a number that says why an element is suspect, and 0 if it is not. A tile that has any is
a record array of `bits` and `cause`, so shape ops and control flow carry causes unawares.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from tilejit.interp.numbers import Array
from tilejit.ir.nodes import Op

Cause = Any  # an array that broadcasts to its tile's shape, or None if no element is suspect
# The kinds of cause, in its high bits. Where two meet, the higher number stays.
WRAPPED, NONFINITE, UNDEFINED = 1, 2, 3
_KIND_SHIFT = 24


def numbered(kind: int, earlier: int) -> int:
    return (kind + 1 << _KIND_SHIFT) - 1 - earlier


def only(cause: Cause, kind: int) -> Cause:
    return None if cause is None else cause * (cause >> _KIND_SHIFT == kind)


def without(cause: Cause, kind: int, lanes: Array = True) -> Cause:
    return None if cause is None else cause * ~((cause >> _KIND_SHIFT == kind) & lanes)


def is_marked(value: Any) -> bool:
    return "cause" in (getattr(getattr(value, "dtype", None), "names", None) or ())


def bits_of(value: Any) -> Any:
    return value["bits"] if is_marked(value) else value


def cause_of(value: Any) -> Cause:
    return value["cause"] if is_marked(value) and value["cause"].any() else None


def as_marked(tile: Array, cause: Cause = 0) -> Array:
    if is_marked(tile):
        return tile
    marked = np.empty(tile.shape, np.dtype([("bits", tile.dtype), ("cause", np.int32)], align=True))
    marked["bits"], marked["cause"] = tile, cause
    return marked


def mark(tile: Array, cause: Cause) -> Array:
    return as_marked(tile, cause) if cause is not None and np.any(cause) else tile


def first(causes: Iterable[Cause]) -> Cause:
    """For each element, the gravest cause that it has."""
    known = [cause for cause in causes if cause is not None]
    return functools.reduce(np.maximum, known) if known else None


def choose(condition: Array, yes: Cause, no: Cause) -> Cause:
    if yes is None and no is None:
        return None
    return np.where(condition, 0 if yes is None else yes, 0 if no is None else no)


def _product(causes: list[Cause]) -> Cause:
    lhs, rhs, acc, *scales = causes
    sides = zip([lhs, rhs, *scales], (-1, -2, -1, -2), strict=False)
    return first([acc, *(c.max(axis, keepdims=True) for c, axis in sides if c is not None)])


def propagate(op: Op, tiles: list[Array], causes: list[Cause]) -> Cause:
    """Which elements of an op's result depend on suspect ones."""
    if all(cause is None for cause in causes):
        return None
    if op.name == "select":
        return first([only(causes[0], UNDEFINED), choose(tiles[0], *causes[1:])])
    if op.name.startswith("mma"):
        return _product(causes)
    if op.name in ("pack", "unpack"):
        size, (cause,) = op.result.tile.size, causes
        return cause.reshape(min(size, len(cause)), -1).max(1).repeat(max(size // len(cause), 1))
    cause = first(causes)
    if op.name in ("andi", "muli", "ori"):  # one defined operand can settle the result
        absorbing = (1 << op.result.element.bits) - 1 if op.name == "ori" else 0
        for tile, own in zip(tiles, causes, strict=True):
            cause = choose(tile == absorbing, own, cause)
    return cause
