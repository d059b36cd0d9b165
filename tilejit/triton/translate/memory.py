"""Rules for loads, stores and atomics, and for the ops that need scratch memory."""

from __future__ import annotations

import math
from typing import Any

from tilejit.ir import types as t
from tilejit.ir.transform.builder import Tile
from tilejit.triton.translate.control import break_unless, fold, scalar_pairs
from tilejit.triton.translate.mlir import Node
from tilejit.triton.translate.rules import Translator, translates

# Triton's enums, which count from 1.
_ORDERINGS = ("relaxed", "acquire", "release", "acq_rel")
_SCOPES = ("device", "tl_blk", "sys")
_MODES = ("and", "or", "xor", "add", "addf", "max", "min", "umax", "umin", "xchg")
_WEAK = {"memory_ordering_semantics": "weak"}


def _ordering(node: Node) -> dict[str, Any]:
    if "sem" not in node.attrs and not node.attrs.get("isVolatile"):
        return _WEAK
    ordering, scope = (
        _ORDERINGS[node.attrs.get("sem", 1) - 1],
        _SCOPES[node.attrs.get("scope", 1) - 1],
    )
    return {"memory_ordering_semantics": ordering, "memory_scope": scope}


def _mask(given: Tile | None) -> Tile | None:
    return None if given is None or given.known else given


def _require_words(b: Translator, value: Tile) -> None:
    if value.element.bits < 32:
        raise b.refuse(f"this atomic on {value.element}", "Tile IR has it for 32 and 64 bits")


@translates("tt.addptr")
def _offset(b: Translator, node: Node, pointers: Tile, count: Tile) -> Tile:
    return pointers.offset(count)


@translates("tt.load", "tt.atomic_load")
def _load(
    b: Translator, node: Node, pointers: Tile, mask: Tile | None = None, other: Tile | None = None
) -> Tile:
    mask = _mask(mask)
    return b.one("load_ptr_tko", b.result(node), pointers, mask, mask and other, **_ordering(node))


@translates("tt.store", "tt.atomic_store")
def _store(
    b: Translator, node: Node, pointers: Tile, value: Tile, mask: Tile | None = None
) -> None:
    b.op("store_ptr_tko", [], pointers, value, _mask(mask), **_ordering(node))


@translates("tt.atomic_rmw")
def _update(
    b: Translator, node: Node, pointers: Tile, value: Tile, mask: Tile | None = None
) -> Tile:
    if (mode := _MODES[node.attrs["atomic_rmw_op"] - 1]) != "addf":
        _require_words(b, value)
    return b.one(
        "atomic_rmw_tko", value.type, pointers, value, _mask(mask), mode=mode, **_ordering(node)
    )


@translates("tt.atomic_cas")
def _exchange(b: Translator, node: Node, pointers: Tile, expected: Tile, value: Tile) -> Tile:
    _require_words(b, value)
    return b.one("atomic_cas_tko", value.type, pointers, expected, value, **_ordering(node))


@translates("tt.atomic_poll")
def _poll(
    b: Translator, node: Node, pointers: Tile, expected: Tile, timeout: Tile | None = None
) -> Tile:
    """With a timeout it looks once, as it would if the other block were slow."""

    def look() -> Tile:
        return b.one("load_ptr_tko", expected.type, pointers, **_ordering(node)).eq(expected)

    if timeout:
        return look()
    (seen,) = b.op("loop", [b.result(node)], [b.constant(0, t.I1, expected.shape)])
    with b.region(b.last, [seen.type]) as (before,):
        now = before | look()
        (have_all,), op = fold(b, "reduce", [now.reshape((now.type.size,))], 0)
        with b.region(op, scalar_pairs([now])) as (one, other):
            b.op("yield", [], [one & other])
        break_unless(b, ~have_all, [now])
        b.op("continue", [], [now])
    return seen


@translates(
    "gpu.barrier", "ttg.barrier", "ttg.local_barrier", "llvm.intr.assume",
    "tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents",
)  # fmt: skip
def _nothing(b: Translator, node: Node, *operands: Tile) -> None:
    """A block's accesses are in order already, and so are launches."""


def _in_scratch(b: Translator, tile: Tile) -> Tile:
    """A pointer to a copy of it."""
    size, pointer = tile.type.size, t.TileType((), t.Pointer(tile.element))
    start = b.one("alloca", pointer, num_elem=size, alignment=64)
    b.op("store_ptr_tko", [], start.offset(b.positions((size,), 0)), tile.reshape((size,)), **_WEAK)
    return start


@translates("tt.histogram")
def _histogram(b: Translator, node: Node, values: Tile, mask: Tile | None = None) -> Tile:
    (bins,), values = (
        b.result(node).shape,
        values.to(t.I64 if values.element is t.I64 else t.I32, False),
    )
    counts, inside = (
        _in_scratch(b, b.constant(0, t.I32, (bins,))),
        values.compare("lt", bins, is_usual=False),
    )
    ones, options = (
        b.constant(1, t.I32, values.shape),
        {"memory_ordering_semantics": "relaxed", "memory_scope": "tl_blk"},
    )
    b.one(
        "atomic_rmw_tko",
        ones.type,
        counts.offset(values),
        ones,
        inside & mask if mask else inside,
        mode="add",
        **options,
    )
    return b.one("load_ptr_tko", b.result(node), counts.offset(b.positions((bins,), 0)), **_WEAK)


@translates("tt.gather")
def _gather(b: Translator, node: Node, source: Tile, indices: Tile) -> Tile:
    """An index past the end wraps. On a GPU it gives any value, but does not fault."""
    element, places = source.element, b.constant(0, t.I32, indices.shape)
    source = source.cast("ptr_to_int", t.I64) if isinstance(element, t.Pointer) else source
    for axis, size in enumerate(source.shape):
        along = (
            indices.to(t.I32, False) & size - 1
            if axis == node.attrs["axis"]
            else b.positions(indices.shape, axis)
        )
        places += along * math.prod(source.shape[axis + 1 :])
    type = t.TileType(indices.shape, source.element)
    return b.one("load_ptr_tko", type, _in_scratch(b, source).offset(places), **_WEAK).cast(
        "int_to_ptr", element
    )
