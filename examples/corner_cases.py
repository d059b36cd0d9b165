"""Small cuTile kernels for the cases that Tile IR leaves open: the rows of docs/semantics.md.

Types that NumPy lacks travel as unsigned integers of their width.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import cuda.tile as ct
import numpy as np
from numpy import inf, nan

Mode, Padding = ct.RoundingMode, ct.PaddingMode
LENGTH = 16


class Case(NamedTuple):
    """A kernel for one block. Its result is what its last array holds afterwards."""

    kernel: Any
    arrays: tuple[np.ndarray, ...]


CASES: dict[str, Case] = {}


def tile(dtype: Any, *values: float) -> np.ndarray:
    return np.resize(np.array(values, dtype), LENGTH)


def on_tiles(name: str, result: Any, function: Callable, x: np.ndarray, y: Any = None) -> None:
    """Adds a case that stores `function(x)` or `function(x, y)`."""
    is_unary = y is None

    @ct.kernel
    def kernel(a: ct.Array, b: ct.Array, out: ct.Array) -> None:
        first, second = ct.load(a, 0, LENGTH), ct.load(b, 0, LENGTH)
        value = function(first) if is_unary else function(first, second)
        ct.store(out, 0, ct.broadcast_to(value, (LENGTH,)).astype(out.dtype))

    CASES[name] = Case(kernel, (x, x if is_unary else y, np.zeros(LENGTH, result)))


def on_arrays(*arrays: np.ndarray) -> Callable:
    def add(function: Callable) -> None:
        CASES[function.__name__.replace("_", " ")] = Case(ct.kernel(function), arrays)

    return add


# cuTile compiles no lambda from outside a kernel.
def unchanged(x: ct.Tile) -> ct.Tile:
    return x


def multiply_add(x: ct.Tile, y: ct.Tile) -> ct.Tile:
    return x * y + x


def square_minus(x: ct.Tile, y: ct.Tile) -> ct.Tile:
    return x * x - y


def as_tfloat32(x: ct.Tile) -> ct.Tile:
    return ct.bitcast(x, ct.tfloat32)


def to_scale(x: ct.Tile) -> ct.Tile:
    return ct.bitcast(x.astype(ct.float8_e8m0fnu, rounding_mode=Mode.RZ), ct.uint8)


def cast_to(dtype: Any) -> Callable:
    def function(x: ct.Tile) -> ct.Tile:
        return x.astype(dtype)

    return function


def flushed(op: Callable) -> Callable:
    def function(x: ct.Tile, y: ct.Tile) -> ct.Tile:
        return op(x, y, flush_to_zero=True)

    return function


def rounded(op: Callable, mode: Any, dtype: Any) -> Callable:
    def function(x: ct.Tile, y: ct.Tile) -> ct.Tile:
        return op(x.astype(dtype), y.astype(dtype), rounding_mode=mode)

    return function


def reduced(body: Callable, identity: int) -> Callable:
    def function(x: ct.Tile) -> ct.Tile:
        return ct.reduce(x, 0, body, identity)

    return function


def scanned(body: Callable, identity: int, reverse: bool) -> Callable:
    def function(x: ct.Tile) -> ct.Tile:
        return ct.scan(x, 0, body, identity, reverse=reverse)

    return function


def add_integer_cases(dtype: Any) -> None:
    name, info = np.dtype(dtype).name, np.iinfo(dtype)
    values = tile(dtype, 7, 0, 1, info.max, info.min, info.max - 6)
    zeros = tile(dtype, 0)
    on_tiles(f"{name} divided by zero", dtype, ct.floordiv, values, zeros)
    on_tiles(f"{name} modulo zero", dtype, ct.mod, values, zeros)
    on_tiles(f"{name} cdiv by zero", dtype, ct.cdiv, values, zeros)
    if info.min:
        least, minus_one = tile(dtype, info.min), tile(dtype, -1)
        on_tiles(f"least {name} divided by -1", dtype, ct.floordiv, least, minus_one)
        on_tiles(f"least {name} modulo -1", dtype, ct.mod, least, minus_one)
    bits = info.bits
    counts = tile(dtype, bits - 1, bits, bits + 1, 40, 64, 65, 127, info.max - 1)
    shifted = np.repeat(np.array([5, info.min + 8 if info.min else info.max - 7], dtype), 8)
    on_tiles(f"{name} shifted far left", dtype, ct.bitwise_lshift, shifted, counts)
    on_tiles(f"{name} shifted far right", dtype, ct.bitwise_rshift, shifted, counts)
    on_tiles(f"{name} overflows", dtype, multiply_add, values, values)
    for source in np.float16, np.float32, np.float64:
        with np.errstate(over="ignore"):
            wild = tile(source, nan, inf, -inf, 3e9, -3e9, 5e9, 1e20, -1e20, 200, 300, -200, -1.5,
                        4e4, 6e4, -4e4, 0.5)  # fmt: skip
        on_tiles(f"{source.__name__} to {name}", dtype, unchanged, wild)


for integer in np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64:
    add_integer_cases(integer)

on_tiles("float to bool", np.int8, cast_to(ct.bool_), tile("f4", 0.5, nan, 0, -0.0, 2))

EXTREMES = tile("f4", inf, -inf, nan, 1e9, -1e9, 464, 465, 61440, 1e-9, -1, 0, -0.0, 1.0625, 3e38)


def add_narrowing_cases(name: str, dtype: Any, bits: Any) -> None:
    def narrowed(x: ct.Tile) -> ct.Tile:
        return ct.bitcast(x.astype(dtype), bits)

    on_tiles(f"float32 to {name}", np.uint32, narrowed, EXTREMES)
    on_tiles(f"float64 to {name}", np.uint32, narrowed, EXTREMES.astype("f8"))
    on_tiles(f"int32 to {name}", np.uint32, narrowed, tile("i4", 2**31 - 1, -(2**31), 465, 17, 19))


add_narrowing_cases("float8_e4m3fn", ct.float8_e4m3fn, ct.uint8)
add_narrowing_cases("float8_e5m2", ct.float8_e5m2, ct.uint8)
add_narrowing_cases("float16", ct.float16, ct.uint16)
add_narrowing_cases("bfloat16", ct.bfloat16, ct.uint16)
on_tiles("float32 to float8_e8m0fnu", np.uint8, to_scale, EXTREMES)
on_tiles("float32 to float4_e2m1fn", np.float32, cast_to(ct.float4_e2m1fn), EXTREMES)

TF32 = tile("u4", 0x3F801FFF, 0x3F801000, 0x3F803000, 0x3F800FFF, 0x7F7FFFFF, 0x00001FFF)
on_tiles("float32 to tfloat32", np.float32, cast_to(ct.tfloat32), TF32.view("f4"))
on_tiles("low bits of a tfloat32", np.float32, as_tfloat32, TF32)


def add_rounding_cases(mode: Any) -> None:
    x, y = tile("f4", 1, -1, 1, -1), tile("f4", 2**-24, 2**-24, -(2**-24), -(2**-24))
    for dtype in ct.float16, ct.bfloat16, ct.float32:
        on_tiles(f"{dtype} sum, {mode.name}", np.float32, rounded(ct.add, mode, dtype), x, y)


for rounding in Mode.RZ, Mode.RM, Mode.RP:
    add_rounding_cases(rounding)

SMALL = tile("f4", -(2**-127), 2**-127, -(2**-100), 2**-126)
FACTORS = tile("f4", 2**100, 2**100, 2**-30, -0.5)
on_tiles("flushed product", "f4", flushed(ct.mul), SMALL, FACTORS)
on_tiles("flushed sum", "f4", flushed(ct.add), SMALL, SMALL)
on_tiles("subnormal product", "f4", ct.mul, SMALL, FACTORS)
HUGE = tile("f4", 2**100, -(2**100), inf, 6), tile("f4", 2**127, 2**127, 2**127, 2)
on_tiles("approximate quotient", "f4", rounded(ct.truediv, Mode.APPROX, ct.float32), *HUGE)
on_tiles("full quotient", "f4", rounded(ct.truediv, Mode.FULL, ct.float32), *HUGE)


def add_float_cases(dtype: Any) -> None:
    name = np.dtype(dtype).name
    bases = tile(dtype, -2, 0, -2, 1, nan, -1, -0.0, -0.0, -inf, 0.5, 2, 0)
    exponents = tile(dtype, 3, 0, 0.5, nan, 0, inf, -1, 3, 3, -inf, -2, -2)
    on_tiles(f"{name} powers", dtype, ct.pow, bases, exponents)
    x, y = tile(dtype, nan, 1, nan, 0, -0.0, inf, 5, -5), tile(dtype, 1, nan, nan, -0.0, 0, 2, 0, 3)
    on_tiles(f"{name} comparisons", np.int32, compared, x, y)
    on_tiles(f"{name} maximum", dtype, ct.maximum, x, y)
    on_tiles(f"{name} minimum", dtype, ct.minimum, x, y)
    on_tiles(f"{name} modulo", dtype, ct.mod, x, y)
    on_tiles(f"{name} negated", dtype, ct.negative, x)
    on_tiles(f"{name} max with a NaN", dtype, ct.max, x)
    on_tiles(f"{name} max of NaNs", dtype, ct.max, tile(dtype, nan))
    on_tiles(f"{name} argmax with a NaN", np.int32, ct.argmax, x)
    on_tiles(f"{name} argmax of equals", np.int32, ct.argmax, tile(dtype, 1, 3, 3))
    on_tiles(f"{name} sum of -0", dtype, ct.sum, tile(dtype, -0.0))
    on_tiles(f"{name} running sum of -0", dtype, ct.cumsum, tile(dtype, -0.0))
    near_one = tile(dtype, 1 + np.finfo(dtype).eps)
    rounded_square = near_one * near_one
    on_tiles(f"{name} product and sum", dtype, square_minus, near_one, rounded_square)


def compared(x: ct.Tile, y: ct.Tile) -> ct.Tile:
    less, equal, unequal = (x < y).astype(ct.int32), (x == y).astype(ct.int32), x != y
    return less + 2 * equal + 4 * unequal.astype(ct.int32) + 8 * (x >= y).astype(ct.int32)


for real in np.float16, np.float32, np.float64:
    add_float_cases(real)

COUNTING = np.arange(1, LENGTH + 1, dtype="i4")


def first(a: ct.Tile, b: ct.Tile) -> ct.Tile:
    return a


def second(a: ct.Tile, b: ct.Tile) -> ct.Tile:
    return b


def add_operand_order_cases(body: Callable) -> None:
    name = f"that keeps its {body.__name__} argument"
    on_tiles(f"reduce {name}", "i4", reduced(body, 0), COUNTING)
    on_tiles(f"scan {name}", "i4", scanned(body, 0, False), COUNTING)
    on_tiles(f"reverse scan {name}", "i4", scanned(body, 0, True), COUNTING)


add_operand_order_cases(first)
add_operand_order_cases(second)
on_tiles("reduce with a false identity", "i4", reduced(ct.add, 1000), COUNTING)
on_tiles("scan with a false identity", "i4", scanned(ct.add, 1000, False), COUNTING)


def add_mma_case(name: str, operand: Any, total: Any, row: list[float], start: float = 0) -> None:
    """Every element is `start` plus the sum of `row`."""
    x = np.zeros((64, 64), "f8")
    x[:, : len(row)] = row

    @ct.kernel
    def kernel(a: ct.Array, b: ct.Array, c: ct.Array, out: ct.Array) -> None:
        left, right = ct.load(a, (0, 0), (64, 64)), ct.load(b, (0, 0), (64, 64))
        initial = ct.load(c, (0, 0), (64, 64)).astype(total)
        result = ct.mma(left.astype(operand), right.astype(operand), initial)
        ct.store(out, (0, 0), ct.extract(result, (0, 0), (1, 1)).astype(out.dtype))

    CASES[name] = Case(kernel, (x, np.ones_like(x), np.full_like(x, start), np.zeros((1, 1))))


add_mma_case("float16 mma keeps small terms", ct.float16, ct.float32, [2048] + [1] * 63)
add_mma_case("mma into float16", ct.float16, ct.float16, [2048] + [0.25] * 48)
add_mma_case("mma into float16 passes its range", ct.float16, ct.float16, [6e4, 6e4, -6e4])
add_mma_case("float32 mma keeps low bits", ct.float32, ct.float32, [1 + 2**-20])
add_mma_case("tfloat32 mma drops low bits", ct.tfloat32, ct.float32, [1 + 2**-20, 1 + 3 * 2**-12])
add_mma_case(
    "float8 mma keeps small terms", ct.float8_e4m3fn, ct.float32, [448] * 32 + [2**-6] * 32
)
add_mma_case("int8 mma overflows", ct.int8, ct.int32, [127] * 64, 2**31 - 10)
add_mma_case("int8 mma underflows", ct.int8, ct.int32, [-128] * 64, 10 - 2**31)

TEN = np.arange(1, 11, dtype="i4")


def marked(*shape: int, dtype: Any = "i4") -> np.ndarray:
    return np.full(shape, -1, dtype)


@on_arrays(TEN, marked(16))
def load_with_no_padding(x: ct.Array, out: ct.Array) -> None:
    ct.store(out, 0, ct.load(x, 0, 16))


@on_arrays(np.arange(1, 161, dtype="f4").reshape(10, 16), marked(16, 32, dtype="f4"))
def load_of_rows_with_no_padding(x: ct.Array, out: ct.Array) -> None:
    ct.store(out, (0, 0), ct.load(x, (0, 0), (16, 32)))


@on_arrays(TEN.astype("f4"), tile("i4", 3, -1), marked(32, dtype="f4"))
def load_wholly_outside(x: ct.Array, index: ct.Array, out: ct.Array) -> None:
    ct.store(out, 0, ct.load(x, ct.gather(index, 0), 16, padding_mode=Padding.NEG_INF))
    ct.store(out, 1, ct.load(x, ct.gather(index, 1), 16, padding_mode=Padding.NEG_INF))


@on_arrays(tile("i4", 1, -1), marked(48))
def store_wholly_outside(index: ct.Array, out: ct.Array) -> None:
    middle = out.slice(0, 16, 32)
    ct.store(middle, ct.gather(index, 0), ct.full(16, 7, ct.int32))
    ct.store(middle, ct.gather(index, 1), ct.full(16, 8, ct.int32))


@on_arrays(TEN.astype("f4"), tile("i4", 4), marked(16, dtype="f4"))
def load_from_an_empty_view(x: ct.Array, index: ct.Array, out: ct.Array) -> None:
    start = ct.gather(index, 0)
    ct.store(out, 0, ct.load(x.slice(0, start, start), 0, 16, padding_mode=Padding.NEG_INF))


@on_arrays(TEN, tile("i4", -1, 0, 9, 10, -(2**31), 2**31 - 1), marked(16))
def gather_outside(x: ct.Array, index: ct.Array, out: ct.Array) -> None:
    ct.store(out, 0, ct.gather(x, ct.load(index, 0, 16), padding_value=99))


@on_arrays(np.arange(1, 65, dtype="i4").reshape(8, 8), tile("i4", 3, -1, 8, -2), marked(4, 8))
def rows_gathered_from_a_negative_column(x: ct.Array, index: ct.Array, out: ct.Array) -> None:
    where = ct.load(index, 0, 4), ct.Slice(ct.gather(index, 3), 8)
    ct.store(out, (0, 0), ct.load_advanced_indexing(x, where, padding_mode=Padding.ZERO))


@on_arrays(tile("i4", 0, 1, 2), marked(4))
def scatter_to_one_address(index: ct.Array, out: ct.Array) -> None:
    ct.scatter(out, ct.load(index, 0, 16), ct.arange(16, dtype=ct.int32))


@on_arrays(tile("u1", 0, 1, 2, 128, 255).view(bool), marked(16))
def bytes_read_as_bool(x: ct.Array, out: ct.Array) -> None:
    ct.store(out, 0, ct.load(x, 0, 16).astype(ct.int32))


@on_arrays(np.zeros(1, "i4"), tile("i4", 0), marked(16))
def order_of_atomic_lanes(x: ct.Array, index: ct.Array, out: ct.Array) -> None:
    ct.store(out, 0, ct.atomic_add(x, ct.load(index, 0, 16), 1))


@on_arrays(TEN, marked(16))
def masked_lanes_of_an_atomic(x: ct.Array, out: ct.Array) -> None:
    ct.store(out, 0, ct.atomic_add(x, ct.arange(16, dtype=ct.int32), 1))


@on_arrays(tile("f4", 2**-130, 0, 2**-126), tile("f4", 2**-130, 2**-130, -(2**-127)))
def subnormals_in_an_atomic_sum(x: ct.Array, out: ct.Array) -> None:
    ct.atomic_add(out, ct.arange(16, dtype=ct.int32), ct.load(x, 0, 16))


@on_arrays(tile("f2", 2**-20, 0), tile("f2", 2**-20))
def half_subnormals_in_an_atomic_sum(x: ct.Array, out: ct.Array) -> None:
    ct.atomic_add(out, ct.arange(16, dtype=ct.int32), ct.load(x, 0, 16))


@on_arrays(tile("f8", 2**-1030, 0), tile("f8", 2**-1030))
def double_subnormals_in_an_atomic_sum(x: ct.Array, out: ct.Array) -> None:
    ct.atomic_add(out, ct.arange(16, dtype=ct.int32), ct.load(x, 0, 16))


@on_arrays(marked(16), marked(16))
def load_after_a_store(x: ct.Array, out: ct.Array) -> None:
    lanes = ct.arange(16, dtype=ct.int32)
    ct.store(x, 0, lanes)
    ct.store(out, 0, ct.gather(x, 15 - lanes))
