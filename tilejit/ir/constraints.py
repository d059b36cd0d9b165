"""Which types an operand or a result may have, and which types are well formed at all."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tilejit import limits
from tilejit.ir import types as t


class Constraint(NamedTuple):
    description: str
    accepts: Callable[[t.Type], bool]


def _one_of(elements: tuple[t.Scalar, ...]) -> str:
    *others, last = map(str, elements)
    return f"{', '.join(others)} or {last}" if others else last


def tile_of(*elements: t.Scalar) -> Constraint:
    return Constraint(
        f"a tile of {_one_of(elements)}",
        lambda type: isinstance(type, t.TileType) and type.element in elements,
    )


def scalar_of(*elements: t.Scalar) -> Constraint:
    return Constraint(
        f"a rank-0 tile of {_one_of(elements)}",
        lambda type: isinstance(type, t.TileType) and type.element in elements and not type.shape,
    )


def view_of(kind: str) -> Constraint:
    return Constraint(f"a {kind}", lambda type: isinstance(type, t.TileView) and type.kind == kind)


def _holds_pointers(type: t.Type) -> bool:
    return isinstance(type, t.TileType) and isinstance(type.element, t.Pointer)


INTS = (t.I1, t.I8, t.I16, t.I32, t.I64)
FLOATS = (t.F16, t.BF16, t.F32, t.F64)
ALL_FLOATS = (*FLOATS, t.TF32, t.E4M3, t.E5M2, t.E8M0, t.E2M1, t.E5M3)

ANY = Constraint("any type", lambda type: True)
TILE = Constraint("a tile", lambda type: isinstance(type, t.TileType))
TOKEN = Constraint("a token", lambda type: type is t.TOKEN)
TILE_OR_TOKEN = Constraint("a tile or a token", lambda v: isinstance(v, t.TileType | t.Token))
TENSOR_VIEW = Constraint("a tensor_view", lambda type: isinstance(type, t.TensorView))
TILE_VIEW = Constraint(
    "a partition, strided or gather/scatter view", lambda type: isinstance(type, t.TileView)
)
POINTERS = Constraint("a tile of pointers", _holds_pointers)
POINTER = Constraint(
    "a rank-0 tile of a pointer", lambda v: _holds_pointers(v) and not getattr(v, "shape", ())
)
INT = tile_of(*INTS)
INT_OR_I4 = tile_of(*INTS, t.I4)
INDEX = scalar_of(*INTS)
MASK = tile_of(t.I1)
FLOAT = tile_of(*FLOATS)
ANY_FLOAT = tile_of(*ALL_FLOATS)
NUMBER = tile_of(*INTS, *ALL_FLOATS)
NUMBER_OR_I4 = tile_of(*INTS, t.I4, *ALL_FLOATS)


def type_problem(type: t.Type) -> str | None:
    """Why `type` is not a legal type, if it is not."""
    if isinstance(type, t.Pointer):
        return "a pointer cannot point to i4" if type.pointee is t.I4 else None
    if isinstance(type, t.TileType):
        return _tile_problem(type) or type_problem(type.element)
    if isinstance(type, t.TensorView):
        return _tensor_problem(type)
    if isinstance(type, t.TileView):
        return _tensor_problem(type.tensor) or _view_problem(type)
    return None


def _tile_problem(type: t.TileType) -> str | None:
    if len(type.shape) > limits.RANK:
        return f"the tile's rank is past the limit of {limits.RANK}"
    if any(size < 1 or size & (size - 1) for size in type.shape):
        return f"every size of a tile must be a power of two, but this one is {type}"
    if type.size > limits.TILE_ELEMENTS:
        return f"{type} is past the limit of {limits.TILE_ELEMENTS:,} elements in a tile"
    if type.element is t.E2M1 and type.size % 2:
        return f"a tile of {t.E2M1} must have an even number of elements"
    if type.shape and isinstance(type.element, t.Pointer) and type.element.pointee is t.E2M1:
        return f"a tile of pointers to {t.E2M1} must have rank 0; reach such memory through a view"
    return None


def _tensor_problem(type: t.TensorView) -> str | None:
    if type.element is t.I4:
        return "a tensor_view cannot hold i4"
    if len(type.shape) > limits.RANK:
        return f"the tensor_view's rank is past the limit of {limits.RANK}"
    if len(type.shape) != len(type.strides):
        return f"the tensor_view has {len(type.shape)} sizes but {len(type.strides)} strides"
    if any(n is not None and not 0 < n < 1 << 63 for n in type.shape + type.strides):
        return "the static sizes and strides of a tensor_view must be positive and fit 63 bits"
    return None


def _view_problem(type: t.TileView) -> str | None:
    rank = len(type.tile)
    if rank == 0:
        return f"the tiles of a {type.kind} need at least one axis"
    if rank != len(type.tensor.shape):
        return f"the tiles have rank {rank}, but the tensor_view has rank {len(type.tensor.shape)}"
    if sorted(type.dim_map) != list(range(rank)):
        return f"dim_map {list(type.dim_map)} must name each axis from 0 to {rank - 1} once"
    if type.kind == "strided_view" and (
        len(type.traversal) != rank or not all(0 < step < 1 << 31 for step in type.traversal)
    ):
        return f"the strided_view needs {rank} positive 32-bit traversal strides"
    if type.sparse_dim is not None and not 0 <= type.sparse_dim < rank:
        return f"sparse_dim is {type.sparse_dim}, expected 0 to {rank - 1}"
    if type.padding not in (None, "zero") and not type.tensor.element.is_float:
        return f"a view of {type.tensor.element} can only be padded with zero"
    return _tile_problem(type.tile_type)
