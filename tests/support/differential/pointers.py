"""Random tiles of pointers: mostly affine, with masks that keep their live lanes in bounds."""

from __future__ import annotations

import math
from typing import NamedTuple

from optests.op_values import INTS
from tests.support.differential.builder import (
    BRANCHES,
    E8M0,
    EFFECTS,
    F4,
    FLOATS,
    LEAVES,
    Builder,
    Memory,
    Shape,
    Value,
    int_range,
    names,
    types,
    weighted,
)
from tests.support.differential.views import INTEGER_MODES, readable, something_to_store

_WIDEST = 700  # a coordinate with a wider range than this must be masked
_FLIPPED = {"less": "greater", "greater": "less"}


class Access(NamedTuple):
    pointers: Value
    mask: Value | None

    @property
    def element(self) -> str:
        return self.pointers.element[4:-1]


def coordinate(g: Builder, size: int, element: str) -> Value:
    """Positions along one axis: an iota that is scaled, moved, wrapped around or resized."""
    own = g.pick(*[element] * 5, "i32", "i16", "i8")
    own = own if size <= 1 << INTS[own] - 1 else "i32"
    shape, (least, most) = (size,), int_range(own)
    if g.chance(12):
        value = g.value(own, shape, g.pick(4, None))
        return g.resize(value._replace(range=(-4, 4) if value.limit else (least, most)), element)
    value = g.op("iota : @", own, shape)._replace(range=(0, size - 1))
    if g.chance(15):
        value = g.arithmetic("muli", value, g.number(g.pick(2, -1, 0, 3), own, shape))
    elif g.chance(4):
        value = g.apply("negi", value)._replace(range=(1 - size, 0))
    elif g.chance(4) and own == "i32":
        value = g.apply("shli", value, g.number(1, own, shape))._replace(range=(0, 2 * size - 2))
    if g.chance(60):
        start = g.arithmetic("muli", g.uniform(own), g.number(g.pick(size, 1, 3), own))
        value = g.arithmetic(g.pick("addi", "addi", "subi"), value, g.spread(start, shape))
    sign = g.pick("signed", "signed", "unsigned")
    if g.chance(8):  # rows that wrap, as in Triton's matmul
        modulus = g.number(g.pick(3 * size, size, max(size - 1, 1), 3), own, shape)
        last = modulus.range[1] - 1
        low = -last if sign == "signed" and value.range[0] < 0 else 0
        value = g.apply("remi", value, modulus, options=sign)._replace(range=(low, last))
    if g.chance(12):
        edge = g.pick(most, least, -1) - g.between(0, size) * g.pick(1, -1)
        edge = min(max(edge, least), most)
        value = g.resize(g.arithmetic("addi", value, g.number(edge, own, shape)), element, sign)
        return g.arithmetic("subi", value, g.number(edge, element, shape))
    return g.resize(value, element, sign)


def _bounded(g: Builder, value: Value, side: str, bound: int, sign: str) -> Value:
    """The mask of `value < bound` or `value > bound`, in one of its four spellings."""
    suffix = g.pick("", "_or_equal")
    bound += bool(suffix) * (-1 if side == "less" else 1)
    other = g.number(bound, value.element, value.shape)
    if g.chance(30):
        return g.compare(f"{_FLIPPED[side]}_than{suffix}", other, value, sign)
    return g.compare(f"{side}_than{suffix}", value, other, sign)


def clip(g: Builder, value: Value, size: int) -> tuple[Value, list[Value]]:
    """Masks on a coordinate, and the coordinate with the range that they leave."""
    (low, high), masks = value.range, []
    wide = max(-low, high) > _WIDEST
    if wide or g.chance(55):
        end = g.between(1, min(max(size, high + 1 if not wide else 0) + 2, _WIDEST))
        end, sign = min(end, int_range(value.element)[1]), g.pick("signed", "unsigned")
        masks.append(_bounded(g, value, "less", end, sign))
        low, high = max(low, 0) if sign == "unsigned" else low, min(high, end - 1)
    if low < -_WIDEST or g.chance(12):
        first = g.pick(0, 0, 1, 3, -2)
        masks.append(_bounded(g, value, "greater", first - 1, "signed"))
        low = max(low, first)
    return value._replace(range=(low, high) if low <= high else (0, 0)), masks


def _free_mask(g: Builder, shape: Shape, coordinates: list[Value]) -> Value:
    if len(coordinates) > 1 and g.chance(60):  # causal, or a band
        first, second = g.order(len(shape))[:2]
        a, b = (g.spread(coordinates[axis], shape, axis) for axis in (first, second))
        if g.chance(40):
            b = g.apply("addi", b, g.spread(g.uniform(b.element), shape))
        predicate = g.pick("greater_than_or_equal", "less_than", "equal", "not_equal")
        return g.compare(predicate, a, b, g.pick("signed", "unsigned"))
    return g.spread(g.value("i1", ()), shape) if g.chance(30) else g.value("i1", shape)


def any_access(g: Builder, memory: Memory, shape: Shape, drift: int = 0) -> Access:
    """It stays in bounds when anything from 0 to `drift` is added."""
    element, rank = g.pick("i32", "i32", "i64"), len(shape)
    coordinates, terms, masks = [], [], []
    step = g.pick(*[1] * 8, 2, -1, 0)
    for axis in g.order(rank) if g.chance(20) else reversed(range(rank)):
        line = coordinate(g, shape[axis], element)
        coordinates.append((axis, line))
        early = g.chance(50)  # whether to broadcast before the arithmetic
        term, bounds = clip(g, g.spread(line, shape, axis) if early else line, shape[axis])
        extent = term.range[1] - term.range[0] + 1
        if abs(step) * max(map(abs, term.range)) > 20_000 or g.chance(6):
            step = g.pick(0, 1, -3, 7)
        if step != 1 or g.chance(30):
            term = g.arithmetic("muli", term, g.number(step, element, term.shape))
        for made, values in (([term], terms), (bounds, masks)):
            values += made if early else [g.spread(value, shape, axis) for value in made]
        step = abs(step) * extent + g.pick(0, 0, 1, 5)
    if not terms or g.chance(25):
        terms.append(g.spread(g.uniform(g.pick(element, "i8")), shape))
    if g.chance(25):
        masks.append(_free_mask(g, shape, [line for _, line in sorted(coordinates)]))
    low, high = (sum(term.range[end] for term in terms) for end in (0, 1))
    base = g.pointer(memory, low + min(drift, 0), high + max(drift, 0))
    pointers, pending = g.spread(base, shape), terms.pop()
    for term in terms[::-1]:
        if term.element == pending.element and g.chance(65):
            pending = g.apply("addi", pending, term)
        else:
            pointers, pending = g.offset(pointers, pending), term
    pointers, mask = g.offset(pointers, pending), masks.pop() if masks else None
    for other in masks:
        mask = g.apply("andi", mask, other)
    return Access(_disguised(g, pointers), mask)


def _disguised(g: Builder, pointers: Value) -> Value:
    if g.chance(4):
        return g.op(f"assume div_by<1>, {pointers} : @", *pointers[1:3])
    if g.chance(3) and not g.wild:  # a wild address could land in another array, or not
        return g.cast("int_to_ptr", g.cast("ptr_to_int", pointers, "i64"), pointers.element)
    return pointers


def gather(g: Builder, access: Access, limit: int | None = None) -> Value:
    operands, shape = [value for value in access if value], access.pointers.shape
    if access.mask and g.chance(60):
        operands.append(g.value(access.element, shape, limit))
    order = g.pick(*["weak"] * 24, "relaxed device")
    text = f"load_ptr_tko {order} {names(operands)} : {types(operands)} -> @"
    return g.op(text, access.element, shape, token=True)


def scatter(g: Builder, access: Access, value: Value) -> None:
    operands = [access.pointers, value, *[access.mask] * bool(access.mask)]
    text = f"store_ptr_tko weak {names(operands)} : {types(operands)} -> token"
    g.emit(f"{g.fresh('token', ())} = {text}")


@weighted(LEAVES, 5)
def load(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    if element == F4 or (limit and element == E8M0):
        return None
    memory = readable(g, element, limit)
    if len(shape) > 1 and g.chance(12):  # shape ops on the pointers themselves
        order = g.order(len(shape))
        source = tuple(shape[order.index(axis)] for axis in range(len(shape)))
        parts = any_access(g, memory, source)
        moved = (part and g.rearrange("permute", part, shape, f" {order}") for part in parts)
        return gather(g, Access(*moved), limit)
    if shape and g.chance(10):
        parts = any_access(g, memory, g.shape_of(math.prod(shape), g.between(1, 3)))
        return gather(g, Access(*(p and g.rearrange("reshape", p, shape) for p in parts)), limit)
    return gather(g, any_access(g, memory, shape), limit)


@weighted(BRANCHES, 1)
def load_either(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    """Pointers into two arrays, chosen lane by lane or all at once."""
    if element == F4 or (limit and element == E8M0):
        return None
    a, b = (any_access(g, readable(g, element, limit), shape) for _ in range(2))
    which = g.spread(g.value("i1", ()), shape) if g.chance(50) else g.value("i1", shape)
    masks = [access.mask or g.constant(1, "i1", shape) for access in (a, b)]
    chosen = Access(g.select(which, a.pointers, b.pointers), g.select(which, *masks))
    return gather(g, chosen, limit)


@weighted(EFFECTS, 4)
def store(g: Builder) -> None:
    value = something_to_store(g)
    if value.element == F4:  # which only views can reach
        value = g.cast("ftof", value, "f32")
    scatter(g, any_access(g, g.memory(value.element, None, private=True), value.shape), value)


@weighted(BRANCHES, 4)
def atomic(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    if limit or element not in ("i32", "i64", *FLOATS):
        return None
    pointers, mask = any_access(g, g.memory(element, None, private=True), shape)
    value, masks = g.value(element, shape), [mask] * bool(mask)
    modes = (*INTEGER_MODES, *["cas"] * 4) if element in INTS else ("addf",)
    mode = g.pick(*modes, *["xchg"] * (element[-2:] != "16"))
    name, second = ("cas", g.value(element, shape)) if mode == "cas" else ("rmw", mode)
    order = g.pick("relaxed", "acq_rel")
    head = f"atomic_{name}_tko {order} device {pointers}, {second}, {names([value, *masks])}"
    return g.op(f"{head} : {types([pointers, value, *masks])} -> @", element, shape, token=True)


@weighted(EFFECTS, 1)
def histogram(g: Builder) -> None:
    """Every block adds into the same few counters, and none looks at them."""
    shape, element, bins = g.any_shape(), g.pick("i32", "i64"), g.pick(4, 16, 256)
    base = g.pointer(g.memory(element, None, private=False, own=True), 0, bins - 1)
    chosen = g.apply("andi", g.value("i32", shape), g.number(bins - 1, "i32", shape))
    operands = [g.value(element, shape), *[g.value("i1", shape) for _ in range(g.chance(40))]]
    pointers = g.offset(g.spread(base, shape), chosen)
    head = f"atomic_rmw_tko relaxed device {pointers}, add, {names(operands)}"
    g.op(f"{head} : {types([pointers, *operands])} -> @", element, shape, token=True)


@weighted(BRANCHES, 1)
def through_alloca(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    if element in (F4, E8M0) or not shape or g.chance(50):
        return None
    value, size = g.value(element, shape, limit), math.prod(shape)
    base = g.op(f"alloca num_elem = {2 * size}, alignment = 16 : @", f"ptr<{element}>", ())
    places = []
    for _ in range(2):
        start = g.number(g.between(0, size), "i32", (size,))
        offsets = g.apply("addi", g.op("iota : @", "i32", (size,)), start)
        places.append(g.offset(g.spread(base, shape), g.rearrange("reshape", offsets, shape)))
    scatter(g, Access(places[0], None), value)
    return gather(g, Access(places[1], None))


@weighted(LEAVES, 3)
def affine(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    """The same index arithmetic, used as data."""
    if limit or element not in INTS or not shape:
        return None
    axis, kind = g.between(0, len(shape) - 1), "i32" if element == "i1" else element
    line = g.spread(coordinate(g, shape[axis], kind), shape, axis)
    if element != "i1":
        return line
    bound, sign = g.between(0, shape[axis] + 1), g.pick("signed", "unsigned")
    return _bounded(g, line, g.pick("less", "greater"), bound, sign)
