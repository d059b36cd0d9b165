"""Random loads, stores and atomic updates through views."""

from __future__ import annotations

import math
from typing import NamedTuple

from optests.op_values import INTS
from tests.support.differential.builder import (
    E8M0,
    EFFECTS,
    F4,
    FLOATS,
    LEAVES,
    Builder,
    Memory,
    Shape,
    Value,
    names,
    types,
    weighted,
)

INTEGER_MODES = ("add", "and", "or", "xor", "max", "min", "umax", "umin")


class View(NamedTuple):
    name: str
    type: str
    element: str
    tile: Shape
    sparse: int | None = None


def make_view(
    g: Builder,
    memory: Memory,
    tile: Shape,
    extents: list[int],
    kind: str = "partition_view",
    padded: bool = False,
    exact: bool = False,
) -> View:
    """`extents` are in the tile's order. An `exact` view has no element twice."""
    element, rank = memory.element, len(tile)
    sparse = g.between(0, rank - 1) if kind == "gather_scatter_view" else None
    dim_map = g.order(rank) if sparse is None and g.chance(20) else list(range(rank))
    shape = [extents[dim_map.index(dim)] for dim in range(rank)]
    strides, step = [0] * rank, 1 if element == F4 else g.pick(*[1] * 8, 2, 3)
    for dim in g.order(rank) if g.chance(20) else reversed(range(rank)):
        if element == F4 and step == 1:
            shape[dim] += shape[dim] % 2
        strides[dim] = step
        step = step * max(shape[dim], 1) + g.pick(0, 0, 0, 2, 6 if element == F4 else 1)
    if element != F4 and g.chance(8):
        strides[g.between(0, rank - 1)] *= -1 if exact else g.pick(0, -1)
    reach = [max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True)]
    base = g.pointer(memory, sum(n for n in reach if n < 0), sum(n for n in reach if n > 0))
    index, dynamic = g.pick("i32", "i32", "i64"), g.pick(0, 50, 100)
    given = [g.number(n, index) if n < 1 or g.chance(dynamic) else n for n in shape + strides]
    written = ["?" if isinstance(n, Value) else str(n) for n in given]
    sizes, steps = (", ".join(map(str, part)) for part in (given[:rank], given[rank:]))
    tensor = (
        f"tensor_view<{'x'.join(written[:rank])}x{element}, strides=[{','.join(written[rank:])}]>"
    )
    name = g.fresh(element, ()).name
    g.emit(
        f"{name}_tensor = make_tensor_view {base}, shape = [{sizes}], strides = [{steps}] : "
        f"{f'tile<{index}> -> ' * ('?' in written)}{tensor}"
    )
    parts = [f"tile=({'x'.join(map(str, tile))})"]
    if kind == "strided_view":
        parts.append(f"traversal_strides={[g.between(1, size + 2) for size in tile]}")
    if padded and g.chance(70):
        plain = element in INTS or (memory.limit and element not in (*FLOATS, "tf32"))
        others = () if plain else ("neg_inf", "neg_zero", "nan", "pos_inf")
        parts.append(f"padding_value = {g.pick('zero', 'zero', *others)}")
    parts += [tensor, f"dim_map={dim_map}" if sparse is None else f"sparse_dim={sparse}"]
    type = f"{kind}<{', '.join(parts)}>"
    g.emit(f"{name} = make_{kind} {name}_tensor : {type}")
    return View(name, type, element, tile, sparse)


def ragged(g: Builder, size: int, tiles: int) -> int:
    """An extent that `tiles` tiles cover, often with some to spare."""
    return size * tiles - (g.between(0, size - 1) if g.chance(50) else 0)


def _place(view: View, indices: list[Value]) -> tuple[str, str]:
    written = indices[0].type if view.sparse is None else types(indices)
    return f"{view.name}[{names(indices)}]", f"{view.type}, {written}"


def read(g: Builder, view: View, indices: list[Value]) -> Value:
    place, type = _place(view, indices)
    order = g.pick(*["weak"] * 24, "acquire device")
    return g.op(f"load_view_tko {order} {place} : {type} -> @", view.element, view.tile, token=True)


def write(g: Builder, view: View, indices: list[Value], value: Value, mode: str = "") -> None:
    place, type = _place(view, indices)
    value = g.rearrange("reshape", value, view.tile)
    if mode:
        head = f"atomic_red_view_tko relaxed device {place}, {mode}, {value}"
    else:
        head = f"store_view_tko {g.pick(*['weak'] * 24, 'release device')} {value}, {place}"
    g.emit(f"{g.fresh('token', ())} = {head} : {value.type}, {type} -> token")


def any_place(
    g: Builder, memory: Memory, shape: Shape, use: str = "load"
) -> tuple[View, list[Value]]:
    """A tile of some view. It may be inside, on an edge or outside."""
    shape = shape or (1,)
    kinds = ["partition_view"] * 6 + ["strided_view"] + ["gather_scatter_view"] * (use != "update")
    kind, most = g.pick(*kinds), 4 if len(shape) < 3 else 2
    counts = [g.between(1, most) for _ in shape]
    extents = [ragged(g, size, count) for size, count in zip(shape, counts, strict=True)]
    if g.chance(2):
        extents[g.between(0, len(shape) - 1)] = g.pick(0, -2)
    view = make_view(g, memory, shape, extents, kind, use == "load", exact=use != "load")
    index, indices = g.pick("i32", "i32", "i32", "i64"), []
    for axis, count in enumerate(counts):
        if axis == view.sparse:
            rows = g.value(index, (shape[axis],))
            modulus = g.constant(max(extents[axis], 0) + 2, index, rows.shape)
            indices.append(g.apply("remi", rows, modulus, options=g.pick("unsigned", "signed")))
        elif g.chance(80 // len(shape)):
            indices.append(g.uniform(index))
        else:
            indices.append(g.number(g.between(0, count - 1), index))
    return view, indices


def whole_place(g: Builder, memory: Memory, shape: Shape) -> tuple[View, list[Value]]:
    shape = shape or (1,)
    return make_view(g, memory, shape, list(shape), exact=True), [g.constant(0)] * len(shape)


def readable(g: Builder, element: str, limit: int | None) -> Memory:
    return g.memory(element, limit, private=limit is None and g.chance(30))


@weighted(LEAVES, 8)
def load(g: Builder, element: str, shape: Shape, limit: int | None) -> Value:
    inside = g.chance(25) or (limit and element == E8M0)  # whose zero padding is 2^-127
    place = (whole_place if inside else any_place)(g, readable(g, element, limit), shape)
    return g.rearrange("reshape", read(g, *place), shape)


def observe(g: Builder, value: Value) -> None:
    """Store a tile where nothing will overwrite it."""
    if len(value.shape) < 2 or g.grid[2] > 1 or value.element == F4 or g.chance(50):
        memory = g.memory(value.element, None, private=True, own=True)
        write(g, *whole_place(g, memory, value.shape), value)
    else:
        write(g, *block_place(g, value.element, value.shape), value)


def block_place(g: Builder, element: str, shape: Shape) -> tuple[View, list[Value]]:
    """This block's tile of an array that a grid of one or two axes shares out."""
    counts = [*[1] * (len(shape) - 2), *g.grid[:2]]
    extents = [ragged(g, size, count) for size, count in zip(shape, counts, strict=True)]
    memory = g.memory(element, None, private=False, own=True)
    view = make_view(g, memory, shape, extents, exact=True)
    return view, [g.constant(0)] * (len(shape) - 2) + g.blocks[:2]


def something_to_store(g: Builder) -> Value:
    """Mostly of a type that has been loaded from writable memory, so that the two may collide."""
    written = [m.element for m in g.memories if m.private and m.reusable]
    known = [value for value in g.pool[::-1] if value.element in written]
    if known and g.chance(60):
        return g.pick(*known)
    shape = g.any_shape()
    element = g.pick(*written) if written and math.prod(shape) > 1 else g.any_element(shape)
    return g.value(element, shape)


@weighted(EFFECTS, 4)
def store(g: Builder) -> None:
    value = something_to_store(g)
    memory = g.memory(value.element, None, private=True)
    write(g, *any_place(g, memory, value.shape, "store"), value)


@weighted(EFFECTS, 1)
def update(g: Builder) -> None:
    """On shared memory the order of blocks must not matter, so that takes integers."""
    shape, element = g.any_shape(), g.pick("i32", "i64", g.pick(*FLOATS))
    value, shared = g.value(element, shape), element in INTS and g.chance(50)
    memory = g.memory(element, None, private=not shared, own=shared)
    mode = g.pick(*INTEGER_MODES) if element in INTS else "addf"
    write(g, *any_place(g, memory, shape, "update"), value, mode)
