"""Random constants, elementwise ops, conversions and shape ops."""

from __future__ import annotations

import math

import numpy as np

from optests.op_values import INTS, STORABLE
from tests.support.differential.builder import (
    BRANCHES,
    E8M0,
    F4,
    FLOATS,
    LEAVES,
    MOST_ELEMENTS,
    Builder,
    Shape,
    Value,
    can_hold,
    names,
    weighted,
)
from tilejit.ir.checks import ftof_roundings
from tilejit.ir.types import SCALARS

BITS = {element: SCALARS[element].bits for element in STORABLE}
ROUNDINGS = ("nearest_even", "zero", "negative_inf", "positive_inf")
PREDICATES = ("less_than", "equal", "not_equal", "less_than_or_equal", "greater_than",
              "greater_than_or_equal")  # fmt: skip
_SIGNS = ("signed", "unsigned")


@weighted(LEAVES, 2)
def constant(g: Builder, element: str, shape: Shape, limit: int | None) -> Value:
    numbers = [n for n in (1, 0, 2, -1, -3, 4) if abs(n) <= (limit or 4)]
    if element == "i1" or element.endswith("FNU"):
        numbers = [1, 0] if element == "i1" else [n for n in numbers if n > 0]
    if not shape or math.prod(shape) > 64 or g.chance(50):
        if element in (*FLOATS, *INTS) and g.chance(50):
            return g.spread(g.parameter(g.pick(*numbers), element), shape)
        return g.constant(g.pick(*numbers), element, shape)
    values = np.random.RandomState(g.between(0, 999)).choice(numbers, shape)
    kind = bool if element == "i1" else int if element in INTS else float
    text = str(values.astype(kind).tolist()).lower()
    return g.op(f"constant <{element}: {text}> : @", element, shape)


@weighted(LEAVES, 3)
def reuse(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    """An earlier value of another shape or type, which gives that value several uses."""
    size = math.prod(shape)
    known = [
        value
        for value in g.pool[::-1]
        if (not limit or (value.element == element and (value.limit or math.inf) <= limit))
        and (size > 1 or value.element != F4)
    ]
    if not known:
        return None
    value = g.pick(*known)
    had = math.prod(value.shape)
    if had < size:
        thin, wide = g.pick(((1, had), (size // had, had)), ((had, 1), (had, size // had)))
        value = g.rearrange("broadcast", g.rearrange("reshape", value, thin), wide)
    elif had > size:
        value = piece_of(g, g.rearrange("reshape", value, (had,)), (size,))
    return convert(g, g.rearrange("reshape", value, shape), element)


def convert(g: Builder, value: Value, element: str) -> Value:
    source, sign = value.element, g.pick(*_SIGNS)
    if source == element:
        return value
    if source in INTS and element in INTS:
        wider = BITS[element] > BITS[source]
        return g.cast("exti" if wider else "trunci", value, element, sign * wider)
    if element in INTS:
        return g.cast("ftoi", value, element, sign)
    if source in INTS:
        made = g.cast("itof", value, "f32" if element == E8M0 else element, sign)
        return convert(g, made, element)
    modes = ftof_roundings(SCALARS[source], SCALARS[element])
    return g.cast("ftof", value, element, f"rounding<{g.pick(*modes[:1] * 6, *modes)}>")


@weighted(BRANCHES, 6)
def conversion(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    if not limit:
        return convert(g, g.value(g.any_element(shape), shape), element)
    if element in INTS or element.endswith("FNU"):
        return None
    # Only a type with an infinity keeps one within the limit.
    floats = [other for other in FLOATS if other != element] * (element in (*FLOATS, "tf32"))
    source = g.pick(*floats, "i32", "i8")
    name, options = ("itof", "signed") if source in INTS else ("ftof", "")
    return g.cast(name, g.value(source, shape, min(limit, 64)), element, options)


def _with_known_bits(g: Builder, element: str, shape: Shape) -> Value:
    """A value without NaNs, since their bits are free."""
    value = g.value(element, shape)
    if element not in FLOATS:
        return value
    return g.select(g.compare("equal", value, value), value, g.constant(1, element, shape))


@weighted(BRANCHES, 2)
def reinterpret(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    bits, sources = math.prod(shape) * BITS[element], (*INTS, *FLOATS, F4, E8M0)
    if limit or not 8 <= bits <= MOST_ELEMENTS * 8:
        return None
    if BITS[element] >= 8 and g.chance(50):
        source = g.pick(*(other for other in sources if BITS[other] == BITS[element]))
        return g.cast("bitcast", _with_known_bits(g, source, shape), element)
    source = g.pick(*(other for other in sources if BITS[other] <= bits))
    value = _with_known_bits(g, source, (bits // BITS[source],))
    for name, wanted in (("pack", "i8"), ("unpack", element)):
        if BITS[value.element] == BITS[wanted]:
            value = g.cast("bitcast", value, wanted)
        else:
            value = g.op(f"{name} {value} : {value.type} -> @", wanted, (bits // BITS[wanted],))
    return g.rearrange("reshape", value, shape)


def combine(g: Builder, a: Value, b: Value) -> Value:
    """Some elementwise op on two tiles of one type."""
    if a.element not in (*INTS, *FLOATS) or g.chance(10):
        return g.select(g.value("i1", a.shape), a, b)
    if a.element in INTS:
        name = g.pick("addi", "addi", "subi", "muli", "xori", "andi", "ori", "maxi", "mini", "divi",
                      "remi", "shli", "shri", "mulhii")  # fmt: skip
        options = g.pick(*_SIGNS) if name in ("maxi", "mini", "divi", "remi", "shri") else ""
        if name == "divi":
            modes = ("zero", "positive_inf", *["negative_inf"] * (options == "signed"))
            options += f" rounding<{g.pick(*modes)}>"
        if name in ("divi", "remi", "shli", "shri") and a.element != "i1" and g.chance(50):
            b = g.number(g.pick(1, 2, 3, 4, 7, -1), a.element, a.shape)
        return g.apply(name, a, b, options=options)
    name = g.pick("addf", "addf", "subf", "mulf", "divf", "maxf", "minf", "fma", "remf")
    operands = (a, b, g.value(a.element, a.shape)) if name == "fma" else (a, b)
    return g.apply(name, *operands, options="" if name == "remf" else _options(g, name, a.element))


def _options(g: Builder, name: str, element: str) -> str:
    flush = " flush_to_zero" * (element == "f32" and g.chance(8))
    if name in ("maxf", "minf"):
        return g.pick("", "propagate_nan") + flush
    return (f"rounding<{g.pick(*ROUNDINGS)}>" if g.chance(10) else "") + flush


@weighted(BRANCHES, 14)
def elementwise(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    if not limit:
        a = g.value(element, shape)
        if element in INTS and g.chance(10):
            return g.apply(g.pick("negi", "absi"), a)
        if element in FLOATS and g.chance(20):
            name = g.pick("negf", "absf", "floor", "ceil", "sqrt")
            return g.apply(name, a, options=_options(g, name, element) if name == "sqrt" else "")
        return combine(g, a, g.value(element, shape))
    if element not in FLOATS:
        return None
    name = g.pick("maxf", "minf", "mulf", *("addf", "subf") * (limit > 1))
    part = {"mulf": 1 << (limit.bit_length() - 1) // 2, "addf": limit // 2, "subf": limit // 2}
    return g.apply(name, *(g.value(element, shape, part.get(name, limit)) for _ in range(2)))


@weighted(BRANCHES, 2)
def transcendental(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    """Of small whole numbers, and rounded to bf16 so that the last bits do not show."""
    if limit or element not in FLOATS:
        return None
    name = g.pick("exp", "exp", "exp2", "tanh", "sin", "cos", "log", "log2", "rsqrt", "cosh")
    value = g.apply(name, g.value(g.pick("f32", "f32", "f64"), shape, 16))
    return convert_plainly(g, convert_plainly(g, value, "bf16"), element)


def convert_plainly(g: Builder, value: Value, element: str) -> Value:
    return value if value.element == element else g.cast("ftof", value, element)


@weighted(BRANCHES, 16)
def comparison(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    if element != "i1":
        return None
    source = g.any_element(shape)
    source = source if source in (*INTS, *FLOATS) else "i32"
    mode = g.pick(*_SIGNS) if source in INTS else g.pick("ordered", "unordered")
    return g.compare(g.pick(*PREDICATES), g.value(source, shape), g.value(source, shape), mode)


@weighted(BRANCHES, 2)
def selection(g: Builder, element: str, shape: Shape, limit: int | None) -> Value:
    return g.select(g.value("i1", shape), *(g.value(element, shape, limit) for _ in range(2)))


def _piece_indices(g: Builder, part: Shape, whole: Shape) -> str:
    indices = []
    for small, big in zip(part, whole, strict=True):
        if big > small and g.chance(50):
            indices.append(g.apply("andi", g.uniform(), g.constant(big // small - 1)))
        else:
            indices.append(g.number(g.between(0, big // small - 1)))
    return f"[{names(indices)}]"


def piece_of(g: Builder, whole: Value, shape: Shape) -> Value:
    return g.rearrange("extract", whole, shape, _piece_indices(g, shape, whole.shape))


def _smaller(g: Builder, element: str, shape: Shape) -> Shape:
    part = tuple(max(size >> g.pick(0, 1, 2, 9), 1) for size in shape)
    return part if can_hold(element, part) else shape


def _insert(g: Builder, part: Value, whole: Value) -> Value:
    indices = _piece_indices(g, part.shape, whole.shape)
    return g.op(f"insert {part}, {whole}{indices} : {part.type}, @", whole.element, whole.shape)


@weighted(BRANCHES, 16)
def shape_op(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    size, rank = math.prod(shape), len(shape)
    name = g.pick("reshape", "permute", "permute", "broadcast", "extract", "insert", "cat")
    if name == "permute" and rank > 1:
        order = g.order(rank)
        source = g.value(element, tuple(shape[order.index(n)] for n in range(rank)), limit)
        return g.rearrange(name, source, shape, f" {order}")
    if name == "broadcast" and can_hold(element, thin := tuple(g.pick(1, n) for n in shape)):
        return g.rearrange(name, g.value(element, thin, limit), shape)
    if name == "extract" and rank:
        whole = tuple(n << g.pick(0, 1, 2) for n in shape)
        if math.prod(whole) <= MOST_ELEMENTS:
            return piece_of(g, g.value(element, whole, limit), shape)
    if name == "insert" and rank:
        part = g.value(element, _smaller(g, element, shape), limit)
        return _insert(g, part, g.value(element, shape, limit))
    if name == "cat" and size > 1 + (element == F4):
        dim = g.pick(*(axis for axis in range(rank) if shape[axis] > 1))
        half = tuple(n >> (axis == dim) for axis, n in enumerate(shape))
        a, b = (g.value(element, half, limit) for _ in range(2))
        return g.op(f"cat {a}, {b} dim={dim} : {a.type}, {a.type} -> @", element, shape)
    source = g.shape_of(size, g.between(size > 1, 4))
    return g.rearrange("reshape", g.value(element, source, limit), shape)


def shuffle(g: Builder, value: Value) -> Value:
    """A tile of the same type, whose elements come from other places in this one."""
    if not value.shape:
        return value
    if g.chance(30):
        return _insert(g, piece_of(g, value, _smaller(g, value.element, value.shape)), value)
    split, order = g.shape_of(math.prod(value.shape), 3), g.order(3)
    moved = tuple(split[axis] for axis in order)
    result = g.rearrange("permute", g.rearrange("reshape", value, split), moved, f" {order}")
    return g.rearrange("reshape", result, value.shape)


def derive(g: Builder, value: Value) -> Value:
    """A tile of the same type that depends on this one."""
    value = shuffle(g, value) if g.chance(30) else value
    return value if g.chance(15) else combine(g, value, g.value(value.element, value.shape))


@weighted(BRANCHES, 1)
def long_chain(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    """More ops than the lowering fuses into one loop."""
    if limit or element not in INTS or g.chance(50):
        return None
    value, other = g.value(element, shape), g.value(element, shape)
    for _ in range(g.between(20, 50)):
        value = g.apply(g.pick("addi", "xori", "muli"), value, other)
    return value


@weighted(BRANCHES, 3)
def diamond(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    if limit:
        return None
    value = g.value(element, shape)
    return combine(g, derive(g, value), derive(g, value))
