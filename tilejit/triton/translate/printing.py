"""Rules for `tl.device_print` and `tl.device_assert`."""

from __future__ import annotations

import math

from tilejit.ir import types as t
from tilejit.ir.transform.builder import Tile
from tilejit.triton.translate.mlir import Node
from tilejit.triton.translate.rules import Translator, translates

_I32 = t.TileType((), t.I32)


def _directive(element: t.Element, is_hex: bool, is_signed: bool) -> str:
    if isinstance(element, t.Pointer):
        return "0x%llx"
    if is_hex:
        return f"0x%0{element.bits // 4}llx"
    return "%f" if element.is_float else "%lld" if is_signed and element is not t.I1 else "%llu"


def _print_each(b: Translator, text: str, ids: list[Tile], tile: Tile) -> None:
    size, flat = tile.type.size, tile.reshape((tile.type.size,))
    b.op("for", [], *map(b.constant, (0, size, 1)))
    with b.region(b.last, [_I32]) as (number,):
        strides = [math.prod(tile.shape[axis + 1 :]) for axis in range(len(tile.shape))]
        index = [
            number >> stride.bit_length() - 1 & n - 1
            for n, stride in zip(tile.shape, strides, strict=True)
        ]
        value = b.one("extract", t.TileType((1,), tile.element), flat, [number]).reshape(())
        b.op("print_tko", [], [*ids, *index, value], str=text)
        b.op("continue", [])


@translates("tt.print")
def _print(b: Translator, node: Node, *tiles: Tile) -> None:
    """A line for each element, as on a GPU; but not one for each thread that holds it."""
    if b.is_in_combiner:
        raise b.refuse("a print in a function that combines elements")
    ids, prefix, is_hex = (
        b.op("get_tile_block_id", [_I32] * 3),
        node.attrs["prefix"].replace("%", "%%"),
        node.attrs["hex"],
    )
    if not tiles:
        b.op("print_tko", [], ids, str=f"pid (%d, %d, %d){prefix}\n")
    for number, tile in enumerate(tiles):
        index = ", ".join(f"%{len(str(size - 1))}d" for size in tile.shape)
        label = prefix + f"(operand {number}) " * (len(tiles) > 1)
        directive = _directive(tile.element, is_hex, node.attrs["isSigned"][number])
        shown = tile.as_int() if is_hex and tile.element.is_float else tile
        _print_each(b, f"pid (%d, %d, %d) idx ({index}){label}{directive}\n", ids, shown)


@translates("tt.assert")
def _assert(b: Translator, node: Node, condition: Tile) -> None:
    if not b.is_in_combiner:  # Tile IR allows it no effects
        b.op("assert", [], condition, message=node.attrs["message"])
