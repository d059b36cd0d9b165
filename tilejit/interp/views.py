"""Which address each lane of a memory op refers to."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tilejit.interp.numbers import Array, index
from tilejit.ir import types as t
from tilejit.ir.checks import pointee
from tilejit.ir.effects import address_of
from tilejit.ir.nodes import Op


class Tensor(NamedTuple):
    """The value of a tensor_view, and of each view of it."""

    base: Array
    shape: list[int]
    strides: list[int]


class Lanes(NamedTuple):
    """The lanes of an op that touch memory. All but `live` list them flat, in row-major order."""

    element: t.Scalar
    live: Array  # a mask of the tile's shape
    address: Array
    origin: Array  # one number if it is the same for all
    nibble: Array = None  # for 4-bit elements: 0 is the byte's low half

    def only(self, kept: Array) -> Lanes:
        live = np.array(self.live)
        live[self.live] = kept
        origin = np.broadcast_to(self.origin, kept.shape)[kept]
        nibble = None if self.nibble is None else self.nibble[kept]
        return Lanes(self.element, live, self.address[kept], origin, nibble)


def make_tensor(op: Op, base: Array, *dynamic: Array) -> Tensor:
    type = op.result.type
    assert isinstance(type, t.TensorView)
    given = (int(index(bits, op.inputs[-1].element)) for bits in dynamic)
    shape = [size or max(next(given), 0) for size in type.shape]
    return Tensor(base, shape, [stride or next(given) for stride in type.strides])


def index_space(view: t.TileView, tensor: Tensor) -> list[int]:
    return [-(-tensor.shape[dim] // n) for dim, n in zip(view.dim_map, view.steps, strict=True)]


def false_inbounds(op: Op, tensor: Tensor, indices: list[Array]) -> tuple[int, int, int] | None:
    """The first axis, its index and its length, where an access marked so leaves its view."""
    view = op["view"].view
    for axis, is_marked in enumerate(op.attrs["inbounds"]):
        if is_marked:
            given = index(indices[axis], op.operands["index"][axis].element)
            length = tensor.shape[view.dim_map[axis]]
            last = length - (1 if axis == view.sparse_dim else view.tile[axis])
            for number in np.ravel(given).tolist():
                if not 0 <= number * view.steps[axis] <= last:
                    return axis, number, length
    return None


def view_lanes(op: Op, tensor: Tensor, indices: list[Array]) -> Lanes:
    view = op["view"].view
    element, offset = view.tensor.element, np.zeros(1, np.int64)
    inside: list[Array] = []  # the live lanes along each axis
    for axis, (size, dim) in enumerate(zip(view.tile, view.dim_map, strict=True)):
        given, extent = index(indices[axis], op.operands["index"][axis].element), tensor.shape[dim]
        if axis == view.sparse_dim:
            inside.append((given >= 0) & (given < extent))
            position = given[inside[-1]]
        else:
            first = int(given) * view.steps[axis]
            # A gather view's index counts elements, so its tile may straddle the start.
            reaches = -size < first < extent if view.sparse_dim is not None else 0 <= first < extent
            low, high = (max(first, 0), min(first + size, extent)) if reaches else (0, 0)
            inside.append(slice(low - first, high - first) if reaches else slice(0))
            position = np.arange(low, high)
        offset = np.add.outer(offset, position * tensor.strides[dim]).ravel()
    live = np.zeros(view.tile, bool)
    live[tuple(inside)] = True
    distance = offset >> 1 if element.bits == 4 else offset * element.bytes
    address = tensor.base["address"] + distance.view(np.uint64)
    nibble = (offset & 1).astype(np.uint8) if element.bits == 4 else None
    return Lanes(element, live, address, tensor.base["origin"], nibble)


def pointer_lanes(op: Op, pointers: Array, mask: Array | None) -> Lanes:
    element = pointee(address_of(op))
    live = np.ones(pointers.shape, bool) if mask is None else np.asarray(mask != 0)
    return Lanes(element, live, pointers["address"][live], pointers["origin"][live])
