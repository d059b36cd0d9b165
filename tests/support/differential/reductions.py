"""Random reductions, scans and matrix products, whose results do not depend on grouping."""

from __future__ import annotations

import math
from collections.abc import Callable

from optests.op_values import INTS, limits_of
from tests.support.differential.builder import (
    BRANCHES,
    E8M0,
    F4,
    FLOATS,
    MOST_ELEMENTS,
    Builder,
    Memory,
    Shape,
    Value,
    names,
    types,
    weighted,
)
from tests.support.differential.pointers import Access, any_access, gather
from tests.support.differential.tiles import combine, convert_plainly, derive, piece_of
from tests.support.differential.views import (
    block_place,
    make_view,
    observe,
    ragged,
    read,
    readable,
    write,
)

EXACT_UP_TO = {"f16": 2048, "bf16": 256, "f32": 1 << 24, "f64": 1 << 24}
_FACTORS = {
    "f32": ("f32", "f32", "f32", "f16", "bf16", "tf32", "f8E4M3FN", "f8E5M2"),
    "f16": ("f16", "f8E4M3FN", "f8E5M2"),
    "f64": ("f64",),
    "i32": ("i8",),
}
Body = Callable[..., list[Value]]


def _number(text: object, element: str) -> str:
    if element == "i1":
        return f"{'true' if text else 'false'} : i1"
    return f"{text}{'.0' * (element not in INTS and isinstance(text, int))} : {element}"


def _extreme(element: str, name: str, options: str) -> object:
    """The identity of a maximum or a minimum."""
    low = name.startswith("max")
    if element in FLOATS:
        bits = {"f16": 0x7C00, "bf16": 0x7F80, "f32": 0x7F800000, "f64": 0x7FF << 52}[element]
        return hex(bits | low << bits.bit_length())
    return (
        (0 if low else -1) if options == "unsigned" else limits_of(element)["min" if low else "max"]
    )


def fold(
    g: Builder, name: str, operands: list[Value], dim: int, identities: list[object], body: Body
) -> list[Value]:
    shape = operands[0].shape
    shape = shape if name == "scan" else shape[:dim] + shape[dim + 1 :]
    results = [g.fresh(value.element, shape) for value in operands]
    pairs = [g.fresh(value.element, ()) for value in operands for _ in range(2)]
    reverse = f" reverse={g.pick('false', 'true')}" if name == "scan" else ""
    numbers = ", ".join(map(_number, identities, (value.element for value in operands)))
    head = (
        f"{names(results)} = {name} {names(operands)} dim={dim}{reverse} identities=[{numbers}] : "
        f"{types(operands)} -> {types(results)} ({', '.join(f'{v}: {v.type}' for v in pairs)})"
    )
    with g.region(head):
        yielded = body(*pairs)
        g.emit(f"yield {names(yielded)} : {types(yielded)}")
    return results


def _simple(g: Builder, name: str, element: str, shape: Shape, dim: int, limit, source=None):
    """One commutative op, on a tile from `source`. Returns that operand too."""
    if element in INTS:
        op = g.pick("addi", "addi", "muli", "maxi", "mini", "andi", "ori", "xori")
        options = g.pick("signed", "unsigned") if op in ("maxi", "mini") else ""
    else:
        room = min(limit or math.inf, EXACT_UP_TO[element]) // shape[dim]
        op = g.pick(*["addf"] * 4 * (room > 0), "maxf", "maxf", "minf", "mulf")
        options = g.pick("", "propagate_nan") if op in ("maxf", "minf") else ""
        limit = {"addf": min(room, 64), "mulf": 1}.get(op, limit)
    value = (source or g.value)(element, shape, limit)
    identity = {"mul": 1, "and": -1}.get(op[:3], 0)
    identity = _extreme(element, op, options) if op[:3] in ("max", "min") else identity

    def body(a: Value, b: Value) -> list[Value]:
        return [g.apply(op, *g.pick((a, b), (b, a)), options=options)]

    return fold(g, name, [value], dim, [identity], body)[0], value


def _argmax(g: Builder, name: str, element: str, shape: Shape, dim: int) -> list[Value]:
    key = element if element != "i32" else g.pick("f32", "i32", "f16")
    value = g.value(key, shape)
    if key in FLOATS:  # with a NaN, the body would not be associative
        value = g.apply("maxf", value, g.constant(-3, key, shape))
    index = g.spread(g.op("iota : @", "i32", (shape[dim],)), shape, dim)

    def body(a: Value, b: Value, i: Value, j: Value) -> list[Value]:
        tie = g.apply("andi", g.compare("equal", a, b), g.compare("less_than", i, j))
        first = g.apply("ori", g.compare("greater_than", a, b), tie)
        return [g.select(first, a, b), g.select(first, i, j)]

    identities = [_extreme(key, "max", "signed"), 2**31 - 1]
    return fold(g, name, [value, index], dim, identities, body)[:: -1 if element == "i32" else 1]


def _ordered(g: Builder, name: str, element: str, shape: Shape, dim: int) -> list[Value]:
    """Bodies that are associative but not commutative."""

    def recurrence(a0: Value, a1: Value, b0: Value, b1: Value) -> list[Value]:
        return [g.apply("muli", a0, a1), g.apply("addi", g.apply("muli", b0, a1), b1)]

    def not_zero(a: Value, b: Value) -> list[Value]:
        a, b = g.pick((a, b), (b, a))
        unset, form = g.compare("equal", a, zero), g.pick("select", "select", "if", "tile")
        if form == "select":
            return [g.select(unset, b, a)]
        if form == "tile":  # a body that cannot run on whole vectors
            chosen = g.select(*(g.spread(scalar, (2,)) for scalar in (unset, b, a)))
            return [g.rearrange("reshape", piece_of(g, chosen, (1,)), ())]
        result = g.fresh(element, ())
        for head, passed in ((f"{result} = if {unset} -> ({result.type})", b), ("} else", a)):
            with g.region(head, closed=passed is a):
                g.emit(f"yield {passed} : {passed.type}")
        return [result]

    value = g.value(element, shape)
    if element in INTS and g.chance(60):
        odd = g.apply("ori", g.value(element, shape), g.constant(1, element, shape))
        return fold(g, name, [odd, value], dim, [1, 0], recurrence)[::-1]
    zero = g.constant(0, element)
    return fold(g, name, [value], dim, [0], not_zero)


@weighted(BRANCHES, 9)
def reduction(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    if element not in (*FLOATS, *INTS) or (limit and element in INTS):
        return None
    name = g.pick("reduce", "reduce", "scan") if shape else "reduce"
    dim = g.between(0, len(shape) - (name == "scan"))
    if name == "reduce":
        size = min(1 << g.between(0, 8), max(MOST_ELEMENTS // math.prod(shape), 1))
        shape = (*shape[:dim], size, *shape[dim:])
    if limit or g.chance(65):
        return _simple(g, name, element, shape, dim, limit)[0]
    result, *others = g.pick(_argmax, _ordered)(g, name, element, shape, dim)
    g.pool += others
    return result


@weighted(BRANCHES, 3)
def normalise(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    """A tile meets its own reduction, as in softmax."""
    if limit or not shape or element not in (*FLOATS, *INTS):
        return None
    dim = g.between(0, len(shape) - 1)
    total, value = _simple(g, "reduce", element, shape, dim, None)
    total = g.rearrange("reshape", total, (*shape[:dim], 1, *shape[dim + 1 :]))
    return combine(g, value, g.rearrange("broadcast", total, shape))


def long_rows(g: Builder) -> None:
    """A whole kernel's worth: long rows that end in padding are changed, reduced and stored."""
    element = g.pick("f32", "f32", "i32", g.pick(*FLOATS, *INTS))
    shape = (*g.pick((), (), (1,), (2,), (8,)), g.pick(256, 512, 1024))
    dim, lengths = len(shape) - 1, [g.between(1, shape[-1]), g.pick(1, 63, 64, 128, shape[-1])]

    def inside() -> Value:
        line = g.spread(g.op("iota : @", "i32", shape[-1:]), shape, dim)
        end = g.number(g.pick(lengths[0], *lengths), "i32", shape)
        return g.compare(g.pick("less_than", "less_than", "greater_than", "equal"), line, end)

    def place(memory: Memory, padded: bool):
        extents = [*(ragged(g, n, 1) for n in shape[:-1]), g.pick(lengths[0], *lengths)]
        view = make_view(g, memory, shape, extents, padded=padded, exact=True)
        return view, [g.constant(0)] * len(shape)

    def row(element: str, shape: Shape, limit: int | None) -> Value:
        memory = readable(g, element, limit)
        if g.chance(30):
            value = gather(g, any_access(g, memory, shape), limit)
        else:
            value = read(g, *place(memory, padded=True))
        g.pool.append(value._replace(limit=limit))
        if g.chance(30):
            value = g.select(inside(), value, g.value(element, shape, limit))
        if not limit and g.chance(40):
            value = combine(g, value, row(element, shape, limit))
        return value

    total, value = _simple(g, "reduce", element, shape, dim, None, row)
    for _ in range(g.between(0, 2)):
        spread = g.rearrange("broadcast", g.rearrange("reshape", total, (*shape[:-1], 1)), shape)
        value = derive(g, value) if g.chance(25) else combine(g, value, spread)
        g.pool.append(value)
    observe(g, total)
    write(g, *place(g.memory(element, None, private=True), padded=False), value)


def _multiply(g: Builder, a: Value, b: Value, acc: Value, *scales: Value) -> Value:
    name = "mmaf_scaled" if scales else "mmai" if a.element == "i8" else "mmaf"
    signs = " ".join(g.pick("signed", "unsigned") for _ in range(2)) if name == "mmai" else ""
    operands = a, b, acc, *scales
    return g.op(f"{name} {names(operands)} {signs} : {types(operands)}", acc.element, acc.shape)


def _limits(element: str, depth: int) -> tuple[int | None, int | None]:
    """For the factors and for the accumulator, when `depth` products are summed."""
    if element == "i32":
        return None, None
    return (4 if EXACT_UP_TO[element] >= 32 * depth else 1), 64


@weighted(BRANCHES, 6)
def product(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    if element not in _FACTORS or len(shape) not in (2, 3) or (limit and element == "i32"):
        return None
    *batch, m, n = shape
    scaled = element == "f32" and not limit and g.chance(15)
    k = 1 << g.between(5 if scaled else 0, 7)
    if math.prod(batch) * k * max(m, n) > 4 * MOST_ELEMENTS or (limit and limit < 2 * k):
        return None
    small, large = (1, limit // 2) if limit else _limits(element, k)
    factor = g.pick(F4, "f8E4M3FN", "f8E5M2") if scaled else g.pick(*_FACTORS[element])
    a, b = g.value(factor, (*batch, m, k), small), g.value(factor, (*batch, k, n), small)
    acc, scales = g.value(element, shape, large), []
    if scaled:
        scale = g.pick(E8M0, "f8E4M3FN", "f8E5M3FNU") if factor == F4 else E8M0
        groups = k // (32 if factor != F4 else g.pick(16, 32) if scale == E8M0 else 16)
        scales = [g.value(scale, (*batch, *part), 2) for part in ((m, groups), (groups, n))]
    return _multiply(g, a, b, acc, *scales)


class _Factor:
    """One side of a long product: a tile for each trip, from a view or from carried pointers."""

    def __init__(self, g: Builder, element: str, shape: Shape, side: int, depth: int, limit):
        self.g, self.element, self.shape, self.side = g, element, shape, side
        rank, trips = len(shape), -(-depth // shape[-1 - side])
        self.order = [*range(rank - 2), rank - 1, rank - 2] if g.chance(30) else None
        stored = g.pick(*FLOATS) if element in (*FLOATS, "tf32") and g.chance(25) else element
        memory = g.memory(stored, limit, private=limit is None and g.chance(20))
        if limit and g.chance(10):
            memory = g.memory(stored, limit, private=True, own=True)
        self.rewritten = memory.private
        self.view = self.cursor = None
        if g.chance(25):
            self.step = g.pick(shape[-1], math.prod(shape), 1, -shape[-1])
            self.cursor, self.mask = any_access(g, memory, self._turn(shape), self.step * trips)
            return
        extents = [ragged(g, size, 1) for size in shape]
        extents[side - 2] = ragged(g, shape[side - 2], g.grid[side])
        extents[-1 - side] = depth if g.chance(85) else g.between(1, depth + 3)
        extents = list(self._turn(extents))
        self.view = make_view(g, memory, self._turn(shape), extents, padded=True, exact=True)

    def _turn(self, items):
        return tuple(items[axis] for axis in self.order or range(len(items)))

    def load(self, counter: Value, cursor: Value | None, limit: int | None) -> Value:
        g = self.g
        if cursor:
            value = gather(g, Access(cursor, self.mask), limit)
        else:
            indices = [g.constant(0)] * len(self.shape)
            indices[self.side - 2], indices[-1 - self.side] = g.blocks[self.side], counter
            value = read(g, self.view, self._turn(indices))
            if self.rewritten:  # the product must use the tile as it was when loaded
                place = g.pick(indices, [g.uniform()] * len(indices))
                write(g, self.view, self._turn(place), g.value(*value[1:3], limit))
        if self.order:
            value = g.rearrange("permute", value, self.shape, f" {self.order}")
        if value.element in FLOATS and g.chance(8):
            value = g.apply("negf", value)
        return convert_plainly(g, value, self.element)


@weighted(BRANCHES, 4)
def k_loop_product(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    """The K loop of a matrix multiplication."""
    if limit or element not in _FACTORS or len(shape) not in (2, 3) or g.nesting > 1:
        return None
    *batch, m, n = shape
    k, trips = 1 << g.between(0, 7), g.pick(*(1, 2, 3, 3, 5, 7) * 3, 20, 20, 70)
    if math.prod(g.grid) == 1 and g.chance(5):
        trips = 530  # more than the lowering lists at once
    while k > 1 and (math.prod(batch) * k * max(m, n) > 4 * MOST_ELEMENTS or k * trips > 1280):
        k //= 2
    factor, depth = g.pick(*_FACTORS[element]), ragged(g, k, trips)
    small, large = _limits(element, k * trips)
    shapes = (*batch, m, k), (*batch, k, n)
    sides = [_Factor(g, factor, shapes[side], side, depth, small) for side in range(2)]
    moving = [side for side in sides if side.cursor]
    start = g.constant(0, element, shape) if g.chance(50) else g.value(element, shape, large)
    initial = [start, *(side.cursor for side in moving)]
    carried, results = ([g.fresh(*value[1:3]) for value in initial] for _ in range(2))
    bounds = (g.pick(0, 0, 0, 0, 1), g.pick(*[trips] * 9, 0), g.pick(*[1] * 7, 2))
    low, high, step = (g.number(bound, lie=False) for bound in bounds)
    counter = g.fresh("i32", ())._replace(range=(0, trips))
    with g.region(for_head(counter, low, high, step, carried, initial, results)):
        g.uniforms.append(counter)
        cursors = dict(zip(moving, carried[1:], strict=True))
        a, b = (side.load(counter, cursors.get(side), small) for side in sides)
        passed = [_multiply(g, a, b, carried[0])]
        if g.chance(8):  # a second use, which the product cannot be put off past
            observe(g, g.pick(carried[0], passed[0], a))
        for side, cursor in cursors.items():
            passed.append(g.offset(cursor, g.number(side.step, "i32", cursor.shape)))
        g.emit(f"continue {names(passed)} : {types(passed)}")
    return results[0]


def for_head(counter, low, high, step, carried, initial, results, unsigned=False) -> str:
    pairs = ", ".join(f"{a} = {b}" for a, b in zip(carried, initial, strict=True))
    return (
        f"{names(results)} = for{' unsigned' * unsigned} {counter} in ({low} to {high}, "
        f"step {step}) : {counter.type} iter_values({pairs}) -> ({types(carried)})"
    )


def matmul(g: Builder) -> None:
    """A whole kernel's worth: products of up to 128 by 128, and a store to the block's tile."""
    element = g.pick("f32", "f32", "f32", "f16", "f64", "i32")
    shape = (*[2] * g.chance(15), 1 << g.between(0, 7), 1 << g.between(0, 7))
    value = g.pick(k_loop_product, k_loop_product, product)(g, element, shape, None)
    value = value or k_loop_product(g, element, shape, None)
    if g.chance(30):
        value = combine(g, value, g.value(element, shape))
    if g.grid[2] > 1:
        observe(g, value)
    else:
        write(g, *block_place(g, element, shape), value)
