"""Loops that only walk along rows and accumulate, turned inside out.

Each row of the carried tiles stays in registers through all the loop's steps, so memory is read in
order and nothing is stored until the end. Every element still sees its steps in the same order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager

from tilejit.ir import types as t
from tilejit.ir.effects import carried_arguments
from tilejit.ir.nodes import Op, Value
from tilejit.ir.table import OPS
from tilejit.lowering import elementwise
from tilejit.lowering.boxes import Axis
from tilejit.lowering.builder import Builder, V, Variable
from tilejit.lowering.context import Context
from tilejit.lowering.elements import from_stored, register_kind, stored_kind, to_stored
from tilejit.lowering.index import Index, Linear, doubling, log2, scalar_offset, variants
from tilejit.lowering.loops import define, sweep, with_lanes
from tilejit.lowering.memory import padding_of, view_box
from tilejit.lowering.plan import synchronises
from tilejit.lowering.separation import without_assumptions
from tilejit.lowering.tiles import Tile
from tilejit.lowering.views import box_of, length_from
from tilejit.lowering.wishes import LINE

_WIDEST, _MOST_REGISTERS = 128, 16  # elements in a row; vectors in the rows of all carried tiles
_MOST_OPS, _MOST_COST = 32, 192  # in a step of a row. A busy loop gains nothing
_FAR = 1 << 55  # steps, which end past any row
Steps = Callable[[V], AbstractContextManager[V]]  # the loop itself, from some value of its counter
_AHEAD = 6144  # bytes to prefetch


class _Walked(Tile):
    """A load's tile at the loop's current step, read where it lies. Lanes run along its rows."""

    cost = 2

    def __init__(self, ctx: Context, load: Op) -> None:
        """The loop's counter must be zero."""
        self.box = box = box_of(ctx, load)
        bits = sum(len(axis.bits) for axis in box.axes)
        super().__init__(box.b, box.element, bits, (1 << bits) - 1)
        self.padding = padding_of(ctx, load)
        self.length = length_from(ctx, load, len(load.result.shape) - 1)
        self.is_fetched = bool(ctx.plan.grid_axes_behind(load))
        self.step, self.is_whole = box.b.i64(0), False  # the counter; and if no edge is near

    def whole_steps(self) -> V:
        inner, *outer = self.box.axes
        full = functools.reduce(V.__and__, (a.high.eq(a.size) for a in outer), self.box.present)
        return full.select(self.length >> len(inner.bits), 0)

    def _row(self, index: Index) -> tuple[V, V]:
        """Where the row starts, and its length."""
        address, inside = self.box.origin.cast("inttoptr", "ptr"), self.box.present
        for axis in self.box.axes[1:]:
            position = _position(self.b, index, axis)
            address = address.offset(position * axis.stride.value(self.b))
            inside &= position < axis.high
        return address, inside.select(self.length, 0)

    def evaluate(self, index: Index, lanes: int) -> V:
        b, inner, kind = self.b, self.box.axes[0], stored_kind(self.element)
        (address, length), first = self._row(index), _position(b, index, inner).known
        address = address.offset(self.step * inner.size, kind).offset(first, kind)
        if self.is_fetched and first * self.element.bytes % LINE == 0:
            b.prefetch(address.offset(_AHEAD), locality=b.target.best_cache)
        if self.is_whole:
            return from_stored(address.load(kind, lanes), self.element)
        start = self.step.intrinsic("umin", _FAR) * inner.size  # a negative step is outside too
        end = (length - start).intrinsic("smax", 0).intrinsic("smin", inner.size)
        mask = b.vector("i32", range(first, first + lanes)) < end.resize("i32")
        padding = to_stored(self.padding).splat(lanes)
        load = f"llvm.masked.load.{padding.suffix}.p0"
        return from_stored(b.call(load, kind, [address, mask, padding], lanes), self.element)


def _position(b: Builder, index: Index, axis: Axis) -> V:
    bits = tuple(index[n] for n in axis.bits)
    counted, fixed = scalar_offset(b, bits, doubling(Linear.of(1), len(bits)))
    return counted + fixed.value(b)


class _Held(Tile):
    """One row of a carried tile, in registers."""

    def __init__(self, like: Value, vectors: dict[Index, V]) -> None:
        bits = log2(like.tile.size)
        super().__init__(next(iter(vectors.values())).b, like.element, bits, (1 << bits) - 1)
        self.vectors = vectors

    def evaluate(self, index: Index, lanes: int) -> V:
        return self.vectors[index]


def _walks(ctx: Context, loop: Op, load: Op, width: int) -> bool:
    """Whether each step takes the next `width` adjacent elements of the same rows."""
    view = load["view"].view
    if view.kind != "partition_view" or synchronises(load) or not view.tile:
        return False
    *others, last = load.operands["index"]
    # Only AVX-512 has masked loads of narrow elements.
    maskable = view.tensor.element.bits >= (8 if ctx.b.target.avx512 else 32)
    adjacent = view.tensor.strides[view.dim_map[-1]] == 1 and view.tile[-1] == width
    body, plan = loop.regions[0], ctx.plan
    fixed = all(
        plan.block_of[v] is not body or v.op in plan.hoisted for v in (load["view"], *others)
    )
    return maskable and adjacent and fixed and without_assumptions(last) is body.args[0]


def is_walk(ctx: Context, loop: Op) -> bool:
    tiles = [arg for arg in carried_arguments(loop) if arg.type is not t.TOKEN]
    ops, target = loop.regions[0].ops[:-1], ctx.b.target
    if not (target.vector_bytes >= 32 and tiles and tiles[0].shape and len(ops) <= _MOST_OPS):
        return False
    if loop.attrs["unsignedCmp"]:
        return False
    shape, carried = tiles[0].shape, set(tiles)
    size = sum(max(4, arg.element.bytes) for arg in tiles) * shape[-1]
    cost = sum(elementwise.cost(op) for op in ops if OPS[op.name].role == "elementwise")
    fits = target.lanes <= shape[-1] <= _WIDEST and size <= _MOST_REGISTERS * target.vector_bytes
    if not fits or cost * shape[-1] > _MOST_COST * target.lanes:
        return False
    for op in ops:
        if OPS[op.name].role == "elementwise":
            carried.update(op.results if carried.intersection(op.inputs) else ())
        elif carried.intersection(op.inputs):
            return False
        elif op.name == "load_view_tko":
            if not _walks(ctx, loop, op, shape[-1]):
                return False
        elif op.name in ("reshape", "broadcast"):
            if op.inputs[0].tile.size > 1 and op.inputs[0].shape[-1:] != op.result.shape[-1:]:
                return False
        elif op not in ctx.plan.hoisted and op.name not in ("assume", "constant", "join_tokens"):
            return False
    return all(arg.shape == shape for arg in tiles) and bool(_loads(loop))


def _loads(loop: Op) -> list[Op]:
    return [op for op in loop.regions[0].ops if op.name == "load_view_tko"]


def _set_counter(ctx: Context, loop: Op, value: V) -> None:
    counter = loop.regions[0].args[0]
    for name in (counter, *(load.operands["index"][-1] for load in _loads(loop))):
        ctx.set_scalar(name, value.resize(register_kind(counter.element)))


def _check_bounds(ctx: Context, loop: Op, lower: V, steps: Steps) -> None:
    """A view that is not wholly inside its array has each tile checked first, in their order."""
    trusted = functools.reduce(V.__and__, (ctx.values[op["view"]].trusted for op in _loads(loop)))
    if trusted.known:
        return
    with ctx.b.when(~trusted, rarely=True), steps(lower) as counter:
        ctx.poll(_MOST_OPS)
        _set_counter(ctx, loop, counter)
        for load in _loads(loop):
            view_box(ctx, load, load.result)


def lower_walk(ctx: Context, loop: Op, steps: Steps) -> None:
    b, body, lanes = ctx.b, loop.regions[0], ctx.b.target.lanes
    groups = carried_arguments(loop), loop.operands["initValues"], body.ops[-1].inputs, loop.results
    slots = [slot for slot in zip(*groups, strict=True) if slot[0].type is not t.TOKEN]
    like, (lower, upper, stride) = slots[0][0], map(ctx.integer, loop.inputs[:3])
    bits, unrolled = log2(like.tile.size), range(log2(lanes), log2(like.shape[-1]))
    _check_bounds(ctx, loop, lower, steps)
    _set_counter(ctx, loop, b.i64(0))
    walked = {load: _Walked(ctx, load) for load in _loads(loop)}
    whole = ((lower >= 0) & stride.eq(1)).select(upper, lower)  # the steps up to it need no masks
    for tile in walked.values():
        whole = whole.intrinsic("smin", tile.whole_steps())
    whole = whole.intrinsic("smax", lower)
    ctx.poll((whole - lower) * (len(body.ops) * like.tile.size // lanes))
    results = [ctx.new_tile(arg.element, bits) for arg, *_ in slots]

    def take(step: V, is_whole: bool) -> None:
        _set_counter(ctx, loop, step)
        for (arg, *_), variables in zip(slots, held, strict=True):
            ctx.values[arg] = _Held(arg, {place: each.get() for place, each in variables.items()})
        for op in body.ops[:-1]:
            if op in walked:
                walked[op].step, walked[op].is_whole = step, is_whole
                ctx.values[op.result] = walked[op]
            elif op not in ctx.plan.hoisted:
                ctx.lower_op(op)
        for place in places:
            for (_, _, passed, _), variables in zip(slots, held, strict=True):
                variables[place].set(ctx.tile(passed).vector(place, lanes))
                ctx.work += ctx.tile(passed).cost * is_whole

    with sweep(ctx, with_lanes(bits, range(log2(lanes))), range(unrolled.stop, bits), []) as row:
        places = variants(row, unrolled)
        held: list[dict[Index, Variable]] = [
            {place: b.variable(ctx.tile(initial).vector(place, lanes), "walk") for place in places}
            for _, initial, *_ in slots
        ]
        with ctx.lazily():
            with b.loop(whole, lower) as step:
                take(step, is_whole=True)
            with steps(whole) as step:
                ctx.poll(len(body.ops) * len(places))  # first, or LLVM parts loads from their uses
                take(step, is_whole=False)
        for result, variables in zip(results, held, strict=True):
            for place, variable in variables.items():
                result.put(place, variable.get())
    for (*_, name), result in zip(slots, results, strict=True):
        define(ctx, name, result)
