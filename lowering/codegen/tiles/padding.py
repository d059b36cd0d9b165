"""Finds where a row stops changing, so that a padded tail is computed once and not all along."""

from __future__ import annotations

from tilejit.lowering.codegen.tiles.affine import Analysis
from tilejit.lowering.codegen.tiles.index import LANE, Index, lane_bits
from tilejit.lowering.codegen.tiles.lazy import Map, Tile
from tilejit.lowering.codegen.tiles.stored import Stored, Tail
from tilejit.lowering.llvmir.builder import largest
from tilejit.lowering.llvmir.values import V


def tail_of(tile: Tile) -> Tail | None:
    everywhere = lane_bits(tile.bits)
    tails = (leaf.tail for leaf, _ in tile.leaves(everywhere) if isinstance(leaf, Stored))
    bits = next((tail.bits for tail in tails if tail and tail.bits <= tile.bits), 0)
    if not bits:
        return None
    # Each length once: a tail that is passed on then stays one value, and makes no chain for LLVM.
    lengths: dict[str, V] = {}
    seen, pending = set(), [(tile, everywhere)]
    while pending:
        node, index = item = pending.pop()
        along = (
            b.source is LANE and b.number < bits and node.depends >> n & 1
            for n, b in enumerate(index)
        )
        if item in seen or not any(along):
            continue
        seen.add(item)
        if (own := _own_length(node, index, bits, tile.bits)) is not None:
            lengths[own.ref] = own
        elif children := node.children(index):
            pending += children
        else:
            return None
    return Tail(bits, largest(lengths.values() or [tile.b.i64(0)]))


def _own_length(node: Tile, index: Index, bits: int, free: int) -> V | None:
    if isinstance(node, Stored) and node.tail and node.tail.bits == bits:
        return node.tail.length if index[:bits] == lane_bits(bits) else None
    if isinstance(node, Map) and node.name == "cmpi":
        mask = Analysis(node.b, free).box(node, index)
        if mask and all(limit.bits == list(range(bits)) for limit in mask.limits):
            length = node.b.i64(0)
            for limit in mask.limits:
                for bound in (limit.low, limit.high):
                    length = length if bound is None else length.intrinsic("smax", bound)
            return mask.guard.select(length, 1 << bits)
    return None


def vectors_before(tail: Tail, across: int, extra: int) -> V:
    """How many vectors of 2^across lanes cover the part that changes, and `extra` more."""
    count = (tail.length.intrinsic("smax", 0) + ((1 << across) - 1) >> across) + extra
    return count.intrinsic("smin", 1 << tail.bits - across)
