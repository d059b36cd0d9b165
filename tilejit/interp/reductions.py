"""The order in which `reduce` and `scan` combine elements. Identities are never used."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilejit.interp.numbers import Array
from tilejit.ir.nodes import Op

# From the earlier and the later part of each operand to their combination.
Combine = Callable[[list[Array], list[Array]], list[Array]]


def reduce(op: Op, tiles: list[Array], combine: Combine) -> list[Array]:
    """A tree of adjacent pairs."""
    tiles = [np.moveaxis(tile, op.attrs["dim"], 0) for tile in tiles]
    while len(tiles[0]) > 1:
        tiles = combine([tile[::2] for tile in tiles], [tile[1::2] for tile in tiles])
    return [tile[0, ...] for tile in tiles]


def scan(op: Op, tiles: list[Array], combine: Combine) -> list[Array]:
    """In groups of 2, 4, 8 and so on, the first half's total joins each element of the second."""
    dim, direction = op.attrs["dim"], -1 if op.attrs["reverse"] else 1
    tiles = [np.moveaxis(tile, dim, 0)[::direction].copy() for tile in tiles]
    length = len(tiles[0])
    for level in range(length.bit_length() - 1):
        groups = [tile.reshape(-1, 2, 1 << level, tile.size // length) for tile in tiles]
        later = [group[:, 1] for group in groups]
        totals = [np.broadcast_to(group[:, 0, -1:], later[0].shape) for group in groups]
        for half, combined in zip(later, [c.copy() for c in combine(totals, later)], strict=True):
            half[...] = combined
    return [np.moveaxis(tile[::direction], 0, dim) for tile in tiles]
