"""Finds memory that nothing has written, by the marker that `empty` leaves under `tilejit exec`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tilejit import settings
from tilejit.debug.layout import bits_of
from tilejit.errors import KernelError
from tilejit.ir import types as t
from tilejit.ir.checks import pointee
from tilejit.ir.effects import Effects
from tilejit.ir.nodes import Op
from tilejit.launch import Buffer
from tilejit.system import markers


def marker_of(element: t.Element) -> int | None:
    """None for the narrow types, in which real data may have the same bits."""
    if not settings.imitates_gpu or element.bits < (16 if element.is_float else 32):
        return None
    pair = markers.FLOAT if element.is_float else markers.INTEGER
    return pair * ((1 << 8 * element.bytes) // 0xFFFF)


def _stored_shape(op: Op) -> tuple[int, ...]:
    stored = op.optional("tile") or op.optional("value")
    return stored.shape if stored else ()


def unwritten_tails(effects: Effects, buffers: Sequence[Buffer]) -> Iterator[KernelError]:
    """Outputs of which a launch wrote all the whole tiles along an axis, and nothing after them."""
    for parameter, buffer in zip(effects.pointer_parameters, buffers, strict=False):
        op, element = effects.written.get(parameter), pointee(parameter)
        if not op or not (marker := marker_of(element)) or element.bytes != buffer.itemsize:
            continue
        if not (left := bits_of(buffer) == marker).any():
            continue
        for lines in (left.ravel(), *(np.moveaxis(left, axis, 0) for axis in range(left.ndim))):
            count = int(lines.reshape(len(lines), -1).any(axis=1).argmax())
            rest = len(lines) - count
            if (
                count
                and lines[count:].all()
                and any(count % n == 0 and rest < n for n in _stored_shape(op))
            ):
                message = (
                    f"unwritten output: the launch leaves {int(left.sum()):,} elements at the end"
                    f" of {buffer.name}, from {np.argwhere(left)[0].tolist()}, as `empty` made them"
                )
                yield KernelError(message, op.location, ["round the grid up, with cdiv and not //"])
                break
