"""The types of Tile IR. `str` of a type is its MLIR spelling."""

from __future__ import annotations

import math
from dataclasses import dataclass


class Scalar:
    """An element type. There is one instance of each, so `is` compares them."""

    def __init__(self, name: str, bits: int, tag: int, numpy_name: str) -> None:
        self.name = name
        self.bits = bits
        self.tag = tag  # in bytecode
        self.numpy_name = numpy_name
        self.is_float = name[0] != "i"
        self.bytes = (bits + 7) // 8
        SCALARS[name] = self

    def __repr__(self) -> str:
        return self.name


SCALARS: dict[str, Scalar] = {}
I1 = Scalar("i1", 1, 0, "bool")
I4 = Scalar("i4", 4, 22, "int4")
I8 = Scalar("i8", 8, 1, "int8")
I16 = Scalar("i16", 16, 2, "int16")
I32 = Scalar("i32", 32, 3, "int32")
I64 = Scalar("i64", 64, 4, "int64")
F16 = Scalar("f16", 16, 5, "float16")
BF16 = Scalar("bf16", 16, 6, "bfloat16")
F32 = Scalar("f32", 32, 7, "float32")
TF32 = Scalar("tf32", 32, 8, "float32")
F64 = Scalar("f64", 64, 9, "float64")
E4M3 = Scalar("f8E4M3FN", 8, 10, "float8_e4m3fn")
E5M2 = Scalar("f8E5M2", 8, 11, "float8_e5m2")
E8M0 = Scalar("f8E8M0FNU", 8, 18, "float8_e8m0fnu")
E2M1 = Scalar("f4E2M1FN", 4, 19, "float4_e2m1fn")
E5M3 = Scalar("f8E5M3FNU", 8, 130, "uint8")

POINTER_ATTRS = ("none", "unicast", "multicast")
PADDINGS = ("zero", "neg_zero", "nan", "pos_inf", "neg_inf")


def _attr_suffix(attr: str | None) -> str:
    return f", #cuda_tile.ptr_attr<{attr}>" if attr else ""


def _dims(sizes: tuple[int | None, ...]) -> list[str]:
    return ["?" if size is None else str(size) for size in sizes]


@dataclass(frozen=True, repr=False)
class Pointer:
    pointee: Scalar
    attr: str | None = None
    bits = 64
    bytes = 8
    is_float = False

    def __repr__(self) -> str:
        return f"ptr<{self.pointee}{_attr_suffix(self.attr)}>"


Element = Scalar | Pointer


@dataclass(frozen=True, repr=False)
class TileType:
    shape: tuple[int, ...]
    element: Element

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"tile<{'x'.join([*_dims(self.shape), str(self.element)])}>"


class Token:
    def __repr__(self) -> str:
        return "token"


TOKEN = Token()


@dataclass(frozen=True, repr=False)
class TensorView:
    element: Scalar
    shape: tuple[int | None, ...]  # None is a size given at run time
    strides: tuple[int | None, ...]
    attr: str | None = None

    def __repr__(self) -> str:
        strides = f", strides=[{','.join(_dims(self.strides))}]" if self.shape else ""
        shape = "x".join([*_dims(self.shape), str(self.element)])
        return f"tensor_view<{shape}{strides}{_attr_suffix(self.attr)}>"


@dataclass(frozen=True, repr=False)
class TileView:
    """A partition_view, strided_view or gather_scatter_view."""

    kind: str
    tile: tuple[int, ...]
    tensor: TensorView
    dim_map: tuple[int, ...]
    padding: str | None = None
    traversal: tuple[int, ...] = ()  # strided_view only
    sparse_dim: int | None = None  # gather_scatter_view only

    @property
    def steps(self) -> tuple[int, ...]:
        """How many elements one step of each index moves."""
        if self.sparse_dim is not None:
            return (1,) * len(self.tile)
        return self.traversal or self.tile

    @property
    def tile_type(self) -> TileType:
        return TileType(self.tile, self.tensor.element)

    def __repr__(self) -> str:
        parts = [f"tile=({'x'.join(_dims(self.tile))})"]
        if self.kind == "strided_view":
            parts.append(f"traversal_strides=[{','.join(_dims(self.traversal))}]")
        if self.padding:
            parts.append(f"padding_value = {self.padding}")
        parts.append(str(self.tensor))
        if self.sparse_dim is not None:
            parts.append(f"sparse_dim={self.sparse_dim}")
        elif self.dim_map != tuple(range(len(self.tile))):
            parts.append(f"dim_map={list(self.dim_map)}")
        return f"{self.kind}<{', '.join(parts)}>"


Type = Scalar | Pointer | TileType | Token | TensorView | TileView


def to_signed(bits: int, width: int) -> int:
    """The two's complement reading of the low `width` bits."""
    half = 1 << (width - 1)
    return ((bits + half) & (2 * half - 1)) - half
