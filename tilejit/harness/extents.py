"""How much memory a kernel reaches through each pointer, where its text says so."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tilejit.ir import types as t
from tilejit.ir.effects import Effects, address_of, is_pointer
from tilejit.ir.nodes import Function, Op, Value
from tilejit.ir.table import OPS
from tilejit.launch import Grid

Shape = tuple[int, ...]
# The least and the greatest element of an integer tile, or of a pointer tile's offsets.
Range = tuple[int, int]
_PASSES_ON = ("assume", "broadcast", "reshape", "permute", "extract", "exti", "trunci")


def _range_of(op: Op, inputs: list[Range]) -> Range | None:
    match op.name, inputs:
        case "constant", _ if not op.result.element.is_float:
            numbers = [t.to_signed(n, op.result.element.bits) for n in op.attrs["value"].bits]
        case "iota", _:
            numbers = [0, op.result.tile.size - 1]
        case name, [source, *_] if name in _PASSES_ON:
            if op.attrs.get("signedness") == "unsigned" and source[0] < 0:
                return None
            numbers = list(source)
        case "addi" | "offset", [left, right]:
            numbers = [a + b for a in left for b in right]
        case "subi", [left, right]:
            numbers = [a - b for a in left for b in right]
        case "muli", [left, right]:
            numbers = [a * b for a in left for b in right]
        case _:
            return None
    half = 1 << op.result.element.bits - 1
    return (min(numbers), max(numbers)) if -half <= min(numbers) and max(numbers) < half else None


def _ranges(
    function: Function, grid: Grid | None, given: Mapping[Value, int]
) -> dict[Value, Range]:
    ranges = {value: (number, number) for value, number in given.items()}
    ranges |= {arg: (0, 0) for arg in function.body.args if is_pointer(arg)}
    for op in function.body.walk():
        if not all(value in ranges for value in op.inputs[: 2 if op.name == "for" else None]):
            continue
        if op.name == "for":
            counter = ranges[op["lowerBound"]][0], ranges[op["upperBound"]][1] - 1
            ranges[op.regions[0].args[0]] = min(counter), max(counter)
        elif op.name == "get_tile_block_id" and grid:
            ranges |= {result: (0, size - 1) for result, size in zip(op.results, grid, strict=True)}
        elif found := _range_of(op, [ranges[value] for value in op.inputs]):
            ranges[op.result] = found
    return ranges


def _filled(sizes: tuple[int | None, ...], given: list[Value], ranges: dict[Value, Range]) -> Shape:
    rest = iter(given)
    return tuple(ranges[next(rest)][1] if size is None else size for size in sizes)


def _reach(op: Op, ranges: dict[Value, Range]) -> Shape | None:
    """The shape of the smallest array that serves a memory op."""
    address = address_of(op)
    if is_pointer(address):
        return (ranges[address][1] + 1,) if address in ranges else None
    maker = address.op
    while maker and maker.name != "make_tensor_view":
        maker = maker.inputs[0].op if maker.inputs else None
    if not maker or not all(value in ranges for value in maker.inputs):
        return None
    view = maker.result.type
    assert isinstance(view, t.TensorView)
    shape = _filled(view.shape, maker.operands["dynamicShape"], ranges)
    strides = _filled(view.strides, maker.operands["dynamicStrides"], ranges)
    start = ranges[maker["base"]][1]
    if shape and not start and all(s == math.prod(shape[i + 1 :]) for i, s in enumerate(strides)):
        return shape
    return (start + 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)),)


def extents(
    function: Function,
    effects: Effects,
    grid: Grid | None = None,
    integers: Mapping[Value, int] | None = None,
) -> dict[Value, Shape]:
    """A shape for each pointer parameter whose every access has a known reach.

    With no grid and no integer arguments, these are the extents that are static in the kernel.
    """
    ranges = _ranges(function, grid, integers or {})
    reaches: dict[object, list[Shape | None]] = {}
    for op in function.body.walk():
        if OPS[op.name].role == "memory":
            for origin in effects.origins_of(op):
                reaches.setdefault(origin, []).append(_reach(op, ranges))
        elif op.name == "ptr_to_int":
            for origin in effects.origins.get(op["source"], ()):
                reaches.setdefault(origin, []).append(None)
    found = {}
    for parameter in effects.pointer_parameters:
        shapes = reaches.get(parameter, [(1,)])
        known = [shape for shape in shapes if shape and min(shape) > 0]
        if len(known) == len(shapes):
            found[parameter] = max(known, key=lambda shape: (math.prod(shape), len(shape)))
    return found
