"""What cuTile compiles a kernel for: a hashable spec of each argument, and its constraint."""

from __future__ import annotations

import functools
import itertools
import struct
from typing import Any, NamedTuple

from tilejit.cutile import versions
from tilejit.errors import launch_error
from tilejit.runtime.size_classes import ALIGNMENT

_SPECIALISED_RANK = 5  # arrays of higher rank get no facts about their axes
_ARRAY_DTYPES = (
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("bool", "float16", "bfloat16", "float32", "float64"),
    *("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float8_e5m3fnu", "float4_e2m1fn_x2"),
)


@functools.cache
def tile_dtype(name: str) -> Any:
    """cuda.tile's dtype for arrays of NumPy's or torch's `name`, or None."""
    if name not in _ARRAY_DTYPES:
        return None
    return getattr(versions.load(), "bool_" if name == "bool" else name, None)


class ScalarSpec(NamedTuple):
    dtype: str

    def constraint(self) -> Any:
        return versions.load().compilation.ScalarConstraint(tile_dtype(self.dtype))


class ConstantSpec(NamedTuple):
    kind: type  # tells True from 1
    value: Any  # a float as its bytes, so that -0.0 is not 0.0 and NaN is itself

    def constraint(self) -> Any:
        value = struct.unpack("d", self.value)[0] if self.kind is float else self.value
        return versions.load().compilation.ConstantConstraint(value)


class ArraySpec(NamedTuple):
    dtype: str
    index_bits: int
    shape: tuple[int | None, ...]  # None where it is known only at run time
    strides: tuple[int | None, ...]
    shape_divisors: tuple[int, ...]
    stride_divisors: tuple[int, ...]
    address_divisor: int
    overlaps_itself: bool

    def constraint(self) -> Any:
        static = {"shape_constant": self.shape} if any(n is not None for n in self.shape) else {}
        return versions.load().compilation.ArrayConstraint(
            tile_dtype(self.dtype),
            len(self.shape),
            index_dtype=tile_dtype(f"int{self.index_bits}"),
            stride_lower_bound_incl=0,
            alias_groups=(),
            may_alias_internally=self.overlaps_itself,
            stride_constant=self.strides,
            stride_divisible_by=self.stride_divisors,
            shape_divisible_by=self.shape_divisors,
            base_addr_divisible_by=self.address_divisor,
            **static,
        )

    def common(self, other: ArraySpec) -> ArraySpec:
        """The facts that hold for both arrays."""
        return self._replace(
            shape=tuple(map(_if_equal, self.shape, other.shape)),
            strides=tuple(map(_if_equal, self.strides, other.strides)),
            shape_divisors=tuple(map(min, self.shape_divisors, other.shape_divisors)),
            stride_divisors=tuple(map(min, self.stride_divisors, other.stride_divisors)),
            address_divisor=min(self.address_divisor, other.address_divisor),
            overlaps_itself=self.overlaps_itself or other.overlaps_itself,
        )


class ListSpec(NamedTuple):
    item: ArraySpec

    def constraint(self) -> Any:
        constraint = versions.load().compilation.ListConstraint
        return constraint(self.item.constraint(), alias_groups=(), elements_may_alias=True)


class GroupSpec(NamedTuple):
    kind: type  # tuple, or a dataclass
    members: tuple[Spec, ...]

    def constraint(self) -> Any:
        constraints = versions.load().compilation._signature
        members = [member.constraint() for member in self.members]
        if self.kind is tuple:
            return constraints.TupleConstraint(members)
        return constraints.DataclassConstraint(self.kind, members)


Spec = ScalarSpec | ConstantSpec | ArraySpec | ListSpec | GroupSpec


def _if_equal(a: int | None, b: int | None) -> int | None:
    return a if a == b else None


def _static(
    sizes: tuple[int, ...], axes: tuple[int, ...], ones: bool, annotation: str, name: str
) -> tuple[int | None, ...]:
    """The sizes that become constants: the annotated ones, or else any that are 1."""
    if not axes:
        return tuple(1 if ones and size == 1 else None for size in sizes)
    known: list[int | None] = [None] * len(sizes)
    for axis in axes:
        if not -len(sizes) <= axis < len(sizes):
            message = f"{name} has {len(sizes)} axes, so {annotation} cannot name axis {axis}"
            raise launch_error(ValueError, message)
        if known[axis] is not None:
            raise launch_error(ValueError, f"{annotation} of {name} has a duplicate axis, {axis}")
        known[axis] = sizes[axis]
    return tuple(known)


@functools.lru_cache(maxsize=4096)
def array_spec(
    name: str,
    dtype: str,
    itemsize: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    aligned: bool,
    hint: versions.ArrayHint,
    unit_axes: bool,
) -> ArraySpec:
    """Strides count elements. With `unit_axes`, sizes of 1 become constants."""
    if tile_dtype(dtype) is None:
        message = f"{name} is an array of {dtype}, which cuda-tile {versions.version_name()} lacks"
        fix = "convert it, or pass a view of its bits such as uint8 or float32"
        raise launch_error(TypeError, message, notes=[fix])
    if any(
        not -(1 << hint.index_bits - 1) <= n < 1 << hint.index_bits - 1 for n in shape + strides
    ):
        message = f"{name} has shape {shape} and strides {strides}, too large for 32-bit indices"
        raise launch_error(OverflowError, message, notes=["annotate it as ct.IndexedWithInt64"])
    detailed = len(shape) <= _SPECIALISED_RANK
    per_line = ALIGNMENT // itemsize
    by_stride = sorted(zip(strides, shape, strict=True))
    spec = ArraySpec(
        dtype,
        hint.index_bits,
        _static(shape, hint.static_shape, detailed and unit_axes, "static_shape_dims", name),
        _static(strides, hint.static_strides, detailed, "static_stride_dims", name),
        tuple(ALIGNMENT if detailed and size % ALIGNMENT == 0 else 1 for size in shape),
        tuple(per_line if detailed and stride % per_line == 0 else 1 for stride in strides),
        ALIGNMENT if aligned else 1,
        any(stride <= 0 for stride in strides)
        or any(outer < inner * size for (inner, size), (outer, _) in itertools.pairwise(by_stride)),
    )
    if any(stride is not None and stride < 0 for stride in spec.strides):
        message = f"{name} has a negative stride along an axis in static_stride_dims"
        raise launch_error(ValueError, message, notes=["pass a copy of it: x.copy()"])
    return spec


def _convention_needed(spec: Spec) -> int:
    match spec:
        case ArraySpec():
            return 2 if any(size is not None for size in spec.shape) else 1
        case ListSpec():
            return _convention_needed(spec.item)
        case GroupSpec():
            return max([2 if spec.kind is tuple else 3, *map(_convention_needed, spec.members)])
        case ConstantSpec() if spec.kind not in (bool, int, float):
            return 3
    return 1


def kernel_signature(specs: tuple[Spec, ...]) -> Any:
    convention = versions.convention(max(map(_convention_needed, specs), default=1))
    constraints = [spec.constraint() for spec in specs]
    return versions.load().compilation.KernelSignature(constraints, convention)
