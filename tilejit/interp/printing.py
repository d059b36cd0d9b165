"""The text of `print_tko`."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from tilejit import limits
from tilejit.interp.numbers import Array, decode, index, integer
from tilejit.ir import types as t
from tilejit.ir.literals.formats import Directive, split_format
from tilejit.ir.nodes import Op
from tilejit.system.libc import snprintf

_LONGEST_NUMBER = 400  # %f of the largest double, apart from its precision


def _tile_text(
    directive: Directive, tile: Array, element: t.Element, poll: Callable[[], None]
) -> bytes:
    directive = directive.for_element(element)
    bits = tile["address"] if isinstance(element, t.Pointer) else tile
    c_type: Any = ctypes.c_int if directive.conversion == "c" else ctypes.c_uint64
    if element.is_float:
        values, c_type = decode(bits, element), ctypes.c_double
        values = np.where(np.isnan(values), np.nan, values)  # a NaN's sign depends on the CPU
    elif directive.conversion in "di":
        values = index(bits, element)
    else:
        values = integer(bits, element, signed=False)
    buffer = ctypes.create_string_buffer(limits.PRINT_WIDTH + _LONGEST_NUMBER)
    c_format = directive.c_format().encode()

    def text(item: Any, depth: int = 1) -> bytes:
        poll()
        if isinstance(item, list):
            breaks = depth < values.ndim and directive.breaks_rows(values.shape)
            separator = b",\n" + b" " * depth if breaks else b", "
            return b"[" + separator.join(text(each, depth + 1) for each in item) + b"]"
        return ctypes.string_at(buffer, snprintf(buffer, len(buffer), c_format, c_type(item)))

    return text(values.tolist())


def printed(op: Op, tiles: list[Array], poll: Callable[[], None]) -> str:
    arguments = zip(tiles, (value.element for value in op.operands["args"]), strict=True)
    return "".join(
        piece
        if isinstance(piece, str)
        else _tile_text(piece, *next(arguments), poll).decode(errors="replace")
        for piece in split_format(op.attrs["str"])
    )
