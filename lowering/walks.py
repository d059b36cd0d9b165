"""Loops that only walk along rows and accumulate, turned inside out.

Each row of the carried tiles stays in registers through all the loop's steps, so memory is read in
order and nothing is stored until the end. Every element still sees its steps in the same order.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager

from tilejit.ir import types as t
from tilejit.ir.effects import carried_arguments
from tilejit.ir.nodes import Op, Value
from tilejit.ir.table import OPS
from tilejit.lowering import elementwise
from tilejit.lowering.boxes import Box
from tilejit.lowering.builder import V, Variable
from tilejit.lowering.context import Context
from tilejit.lowering.elements import from_stored, stored_kind, to_stored
from tilejit.lowering.index import (
    Index,
    Linear,
    bits_of_value,
    doubling,
    log2,
    scalar_offset,
)
from tilejit.lowering.loops import define, placed, sweep, with_lanes
from tilejit.lowering.memory import padding_of, view_box
from tilejit.lowering.plan import synchronises
from tilejit.lowering.separation import without_assumptions
from tilejit.lowering.tiles import Tile
from tilejit.lowering.wishes import LINE

_MOST_VECTORS, _MOST_REGISTERS = 8, 16  # in a row; and in the rows of all the carried tiles
_MOST_OPS, _MOST_COST = 32, 24  # a busy loop gains nothing
_AHEAD = 6144  # bytes to prefetch: the CPU does not follow masked loads by itself


class _Masked(Tile):
    """A box that is read where it lies, edges too. Lanes must run along its innermost axis."""

    cost = 2

    def __init__(self, box: Box, padding: V, is_fetched: bool) -> None:
        bits = sum(len(axis.bits) for axis in box.axes)
        super().__init__(box.b, box.element, bits, (1 << bits) - 1)
        self.box, self.padding, self.is_fetched = box, padding, is_fetched

    def evaluate(self, index: Index, lanes: int) -> V:
        b, box, (inner, *outer) = self.b, self.box, self.box.axes
        address, inside = box.origin.cast("inttoptr", "ptr"), box.present
        positions = []
        for axis in box.axes:
            bits = tuple(index[n] for n in axis.bits)
            counted, fixed = scalar_offset(b, bits, doubling(Linear.of(1), len(bits)))
            positions.append(counted + fixed.value(b))
        for axis, position in zip(outer, positions[1:], strict=True):
            address = address.offset(position * axis.stride.value(b))
            inside &= position < axis.high
        kind, end = stored_kind(self.element), inside.select(inner.high, 0).resize("i32")
        address = address.offset(positions[0], kind)
        first = positions[0].known
        if self.is_fetched and first * self.element.bytes % LINE == 0:
            b.prefetch(address.offset(_AHEAD), locality=3 if b.target.is_amd else 2)
        mask = b.vector("i32", range(first, first + lanes)) < end
        padding = to_stored(self.padding).splat(lanes)
        load = f"llvm.masked.load.{padding.suffix}.p0"
        return from_stored(b.call(load, kind, [address, mask, padding], lanes), self.element)


class _Held(Tile):
    """One row of a carried tile, in registers."""

    def __init__(self, like: Value, vectors: dict[Index, V]) -> None:
        bits = log2(like.tile.size)
        super().__init__(next(iter(vectors.values())).b, like.element, bits, (1 << bits) - 1)
        self.vectors = vectors

    def evaluate(self, index: Index, lanes: int) -> V:
        return self.vectors[index]


def _walks(loop: Op, load: Op) -> bool:
    return without_assumptions(load.operands["index"][-1]) is loop.regions[0].args[0]


def _is_plain_load(op: Op, width: int) -> bool:
    view = op["view"].view
    adjacent = view.tensor.strides[view.dim_map[-1]] == 1 if view.tile else False
    plain = not synchronises(op) and view.sparse_dim is None
    return plain and adjacent and view.tile[-1] == width and view.tensor.element.bits >= 8


def is_walk(ctx: Context, loop: Op) -> bool:
    """Only with AVX-512, where masked loads are as cheap as plain ones."""
    tiles = [arg for arg in carried_arguments(loop) if arg.type is not t.TOKEN]
    ops, lanes = loop.regions[0].ops[:-1], ctx.b.target.lanes
    if not (ctx.b.target.avx512 and tiles and tiles[0].shape and len(ops) <= _MOST_OPS):
        return False
    shape, carried = tiles[0].shape, set(tiles)
    size = sum(max(4, arg.element.bytes) for arg in tiles) * shape[-1]
    cost = sum(elementwise.cost(op) for op in ops if OPS[op.name].role == "elementwise")
    fits = lanes <= shape[-1] <= _MOST_VECTORS * lanes and size <= _MOST_REGISTERS * lanes * 4
    if not fits or cost > _MOST_COST:
        return False
    for op in ops:
        if OPS[op.name].role == "elementwise":
            carried.update(op.results if carried.intersection(op.inputs) else ())
        elif carried.intersection(op.inputs):
            return False
        elif op.name == "load_view_tko":
            if not _is_plain_load(op, shape[-1]):
                return False
        elif op.name in ("reshape", "broadcast"):
            if op.inputs[0].tile.size > 1 and op.inputs[0].shape[-1:] != op.result.shape[-1:]:
                return False
        elif op not in ctx.plan.hoisted and op.name not in ("assume", "constant", "join_tokens"):
            return False
    same = all(arg.shape == shape for arg in tiles)
    return same and any(op.name == "load_view_tko" and _walks(loop, op) for op in ops)


def lower_walk(ctx: Context, loop: Op, steps: Callable[[], AbstractContextManager[None]]) -> None:
    """`steps` opens the loop's own control flow."""
    b, body, lanes = ctx.b, loop.regions[0], ctx.b.target.lanes
    groups = carried_arguments(loop), loop.operands["initValues"], body.ops[-1].inputs, loop.results
    slots = [slot for slot in zip(*groups, strict=True) if slot[0].type is not t.TOKEN]
    like = slots[0][0]
    bits, unrolled = log2(like.tile.size), range(log2(lanes), log2(like.shape[-1]))
    results = [ctx.new_tile(arg.element, bits) for arg, *_ in slots]
    start = with_lanes(bits, range(log2(lanes)))
    with sweep(ctx, start, range(unrolled.stop, bits), []) as row:
        places = [
            placed(row, unrolled, bits_of_value(n, len(unrolled)))
            for n in range(1 << len(unrolled))
        ]
        held: list[dict[Index, Variable]] = [
            {place: b.variable(ctx.tile(initial).vector(place, lanes), "walk") for place in places}
            for _, initial, *_ in slots
        ]
        with steps(), ctx.lazily():
            ctx.poll(len(body.ops) * len(places))  # first, or LLVM parts the loads from their uses
            for (arg, *_), variables in zip(slots, held, strict=True):
                ctx.values[arg] = _Held(
                    arg, {place: each.get() for place, each in variables.items()}
                )
            _lower_body(ctx, loop)
            for place in places:
                for (_, _, passed, _), variables in zip(slots, held, strict=True):
                    variables[place].set(ctx.tile(passed).vector(place, lanes))
                    ctx.work += ctx.tile(passed).cost
        for result, variables in zip(results, held, strict=True):
            for place, variable in variables.items():
                result.put(place, variable.get())
    for (*_, name), result in zip(slots, results, strict=True):
        define(ctx, name, result)


def _lower_body(ctx: Context, loop: Op) -> None:
    for op in loop.regions[0].ops[:-1]:
        if op.name == "load_view_tko":
            box = view_box(ctx, op, op.result)
            assert box
            is_shared = ctx.plan.same_in_all_blocks.issuperset(op.operands["index"][:-1])
            is_fetched = _walks(loop, op) and not is_shared
            ctx.values[op.result] = _Masked(box, padding_of(ctx, op), is_fetched)
        elif op not in ctx.plan.hoisted:
            ctx.lower_op(op)
