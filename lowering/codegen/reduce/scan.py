"""The rule for `scan`: first within each vector, and then from one to the next."""

from __future__ import annotations

from tilejit.ir.nodes import Op
from tilejit.ir.shapes import axis_bits
from tilejit.lowering.codegen.core.context import Context, lowers
from tilejit.lowering.codegen.core.loops import (
    define,
    loop_nest,
    row_major,
    with_lanes,
)
from tilejit.lowering.codegen.core.splitting import count_along
from tilejit.lowering.codegen.reduce.combiners import Body
from tilejit.lowering.codegen.tiles.index import bits_of_value, placed
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import register_kind


@lowers("scan")
def _scan(ctx: Context, op: Op) -> None:
    b, body, reverse = ctx.b, Body(ctx, op), op.attrs["reverse"]
    along = axis_bits(op.inputs[0].shape)[op.attrs["dim"]]
    tiles = [row_major(ctx, ctx.tile(value)) for value in op.inputs]
    bits, results = tiles[0].bits, [ctx.home(result) for result in op.results]
    across = min(bits, max(body.widest, min(along.start, body.widest + 2) if body.widest else 0))
    inside, serial = [n for n in along if n < across], [n for n in along if n >= across]
    lanes, axis_mask = 1 << across, sum(1 << n for n in inside)
    others = [n for n in range(across, bits) if n not in serial]
    with loop_nest(ctx, with_lanes(bits, range(across)), others, [*tiles, *results]) as outer:
        kinds = [register_kind(tile.element) for tile in tiles]
        carries = [b.variable(b.const(kind, 0, lanes), "carry") for kind in kinds]
        with count_along(b, outer, serial, [] if reverse else tiles, 1 << len(serial)) as index:
            step = index[serial[0]].source if serial else b.i64(0)
            assert isinstance(step, V)
            if reverse:
                index = placed(
                    outer, serial, bits_of_value((1 << len(serial)) - 1 - step, len(serial))
                )
            ctx.prefetcher.offer(index, [*serial, *others], 4 * (1 + len(inside)) * lanes)
            values = [tile.vector(index, lanes) for tile in tiles]
            for number in inside:
                values = _scan_step(body, values, number, axis_mask, reverse)
            last = [lane & ~axis_mask if reverse else lane | axis_mask for lane in range(lanes)]
            # The next carry is made apart from the results, so that it waits for no shuffle.
            totals, earlier = [value.shuffle(last) for value in values], [c.get() for c in carries]
            if serial:
                values = _after(body, earlier, values, step)
                totals = _after(body, earlier, totals, step) if inside else values
            for carry, result, value, total in zip(carries, results, values, totals, strict=True):
                carry.set(total)
                result.put(index, value)
        ctx.work += 4 * (1 + len(inside)) << len(serial)
    for name, result in zip(op.results, results, strict=True):
        define(ctx, name, result)


def _after(body: Body, carries: list[V], values: list[V], step: V) -> list[V]:
    """The first step has no carry."""
    combined = body(carries, values)
    return [step.eq(0).select(*pair) for pair in zip(values, combined, strict=True)]


def _scan_step(body: Body, values: list[V], number: int, axis_mask: int, reverse: bool) -> list[V]:
    """In each group of lanes, give the later half the total of the earlier half."""
    lanes, bit = range(values[0].lanes), 1 << number
    lower = axis_mask & bit - 1
    ends = [(lane | bit) & ~lower if reverse else lane & ~bit | lower for lane in lanes]
    is_later = values[0].b.vector("i1", [bool(lane & bit) != reverse for lane in lanes])
    combined = body([value.shuffle(ends) for value in values], values)
    return [is_later.select(*pair) for pair in zip(combined, values, strict=True)]
