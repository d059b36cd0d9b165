"""Rules for branches, loops and calls, and for the ops that take a function."""

from __future__ import annotations

import functools
import math
from collections import ChainMap
from collections.abc import Sequence

from tilejit import limits
from tilejit.ir import types as t
from tilejit.ir.literals import floats
from tilejit.ir.nodes import Dense, Op
from tilejit.ir.transform.builder import Tile
from tilejit.triton.translate.mlir import Block, Node
from tilejit.triton.translate.rules import Translator, translates


class _Graph:
    """A region's blocks. Triton makes several only for early returns, so they form no loop."""

    def __init__(
        self, b: Translator, region: list[Block], types: Sequence[t.Type], is_entry: bool
    ) -> None:
        self._b, self._types, self._is_entry = b, types, is_entry
        self._blocks = {block.label: block for block in region}
        self._postdominators = functools.cache(self._find_postdominators)

    def _find_postdominators(self, label: str) -> list[str]:
        """The blocks on every way from it to a return, nearest first."""
        first, *others = [*map(self._postdominators, self._blocks[label].ops[-1].successors)] or [
            []
        ]
        return [label, *(each for each in first if all(each in other for other in others))]

    def run(self, label: str, args: list[Tile], until: str | None = None) -> list[Tile]:
        """What reaches the block `until`, or is returned."""
        b = self._b
        while label != until:
            last = b.run(self._blocks[label], args)
            args = b.operands(last)
            if not last.successors:
                break
            if last.name == "cf.br":
                label = last.successors[0]
                continue
            middle, joins = (
                1 + last.attrs["operandSegmentSizes"][1],
                self._postdominators(label)[1:],
            )
            ways = list(zip(last.successors, (args[1:middle], args[middle:]), strict=True))
            ends = [
                len(self._blocks[each].ops) == 1 and not self._blocks[each].ops[0].successors
                for each, _ in ways
            ]
            if self._is_entry and any(ends) and until is None:  # the usual guard adds no nesting
                self._return_if(args[0] if ends[0] else ~args[0])
                label, args = ways[ends[0]]
            elif not joins:
                return self._branch(args[0], ways, None)
            else:
                label, args = joins[0], self._branch(args[0], ways, joins[0])
        return args

    def _return_if(self, condition: Tile) -> None:
        self._b.op("if", [], condition)
        branch = self._b.last
        for ending in ("return", "yield"):
            with self._b.region(branch):
                self._b.op(ending, [])

    def _branch(
        self, condition: Tile, ways: list[tuple[str, list[Tile]]], join: str | None
    ) -> list[Tile]:
        b = self._b
        results = b.op(
            "if",
            [b.type(arg.type) for arg in self._blocks[join].args] if join else self._types,
            condition,
        )
        branch = b.last
        for label, args in ways:
            with b.region(branch):
                b.op("yield", [], self.run(label, args, join))
        return results


def run_region(
    b: Translator,
    region: list[Block],
    args: list[Tile],
    types: Sequence[t.Type] = (),
    is_entry: bool = False,
) -> list[Tile]:
    """The operands of its last op, which have these types."""
    if not region:
        return []
    b.values = b.values.new_child()
    results = _Graph(b, region, types, is_entry).run(region[0].label, args)
    b.values = b.values.parents
    return results


@translates("tt.call")
def _call(b: Translator, node: Node, *args: Tile) -> list[Tile]:
    if len(b.calls) >= limits.NESTING:
        raise b.refuse("a function that calls itself")
    callers, b.values = b.values, ChainMap()
    b.calls.append(b.location)
    results = run_region(
        b, b.functions[node.attrs["callee"]].regions[0], list(args), [*map(b.type, node.types)]
    )
    b.values, b.location = callers, b.calls.pop()
    return results


@translates("scf.if")
def _if(b: Translator, node: Node, condition: Tile) -> list[Tile]:
    if condition.known is not None:
        return run_region(b, node.regions[not condition.known], [])
    results, branch = b.op("if", [*map(b.type, node.types)], condition), b.last
    for region in node.regions:
        with b.region(branch):
            b.op("yield", [], run_region(b, region, []))
    return results


@translates("scf.for")
def _for(
    b: Translator, node: Node, lower: Tile, upper: Tile, step: Tile, *initial: Tile
) -> list[Tile]:
    types, is_unsigned = [each.type for each in initial], node.attrs.get("unsignedCmp", False)
    results = b.op("for", types, lower, upper, step, list(initial), unsignedCmp=is_unsigned)
    with b.region(b.last, [step.type, *types]) as args:
        b.op("continue", [], run_region(b, node.regions[0], args))
    return results


@translates("scf.while")
def _while(b: Translator, node: Node, *initial: Tile) -> list[Tile]:
    results = b.op("loop", [*map(b.type, node.types)], list(initial))
    with b.region(b.last, [each.type for each in initial]) as args:
        goes_on, *passed = run_region(b, node.regions[0], args)
        break_unless(b, goes_on, passed)
        b.op("continue", [], run_region(b, node.regions[1], passed))
    return results


def break_unless(b: Translator, condition: Tile, results: list[Tile]) -> None:
    b.op("if", [], condition)
    branch = b.last
    for ending, values in ("yield", []), ("break", results):
        with b.region(branch):
            b.op(ending, [], values)


def fold(
    b: Translator, name: str, tiles: Sequence[Tile], axis: int, **attrs: bool
) -> tuple[list[Tile], Op]:
    """A `reduce` or a `scan` that still needs its body. tilejit never uses the identities."""
    shape = tuple(size for n, size in enumerate(tiles[0].shape) if n != axis or name == "scan")
    types, identities = (
        [t.TileType(shape, x.element) for x in tiles],
        tuple(Dense(x.element, (0,)) for x in tiles),
    )
    return b.op(name, types, list(tiles), dim=axis, identities=identities, **attrs), b.last


def scalar_pairs(tiles: Sequence[Tile]) -> list[t.TileType]:
    return [t.TileType((), each.element) for each in tiles for _ in range(2)]


def _combine(
    b: Translator, node: Node, args: list[Tile], elements: Sequence[t.Element]
) -> list[Tile]:
    outer, b.is_in_combiner = b.is_in_combiner, True
    results = run_region(b, node.regions[0], args, [t.TileType((), each) for each in elements])
    b.is_in_combiner = outer
    return results


@translates("tt.reduce", "tt.scan")
def _reduce_or_scan(b: Translator, node: Node, *tiles: Tile) -> list[Tile]:
    options = {"reverse": node.attrs["reverse"]} if node.name == "tt.scan" else {}
    results, op = fold(b, node.name.removeprefix("tt."), tiles, node.attrs["axis"], **options)
    with b.region(op, scalar_pairs(tiles)) as args:
        b.op(
            "yield", [], _combine(b, node, args[::2] + args[1::2], [each.element for each in tiles])
        )
    if len(tiles) == 1 and len(body := op.regions[0].ops) == 2:
        op.attrs["identities"] = (Dense(tiles[0].element, (_identity(body[0], tiles[0].element),)),)
    return results


def _identity(combiner: Op, element: t.Scalar) -> int:
    """Triton states none, and a port for a GPU needs the true one."""
    if element.is_float:
        value = {"mulf": 1, "maxf": -math.inf, "minf": math.inf}.get(combiner.name, 0)
        return floats.encode(value, element) or 0
    ones = (1 << element.bits) - 1
    sign = (ones + 1) // 2 * (combiner.attrs.get("signedness") == "signed")
    return {"muli": 1, "andi": ones, "maxi": sign, "mini": ones - sign}.get(combiner.name, 0)


@translates("tt.map_elementwise")
def _map(b: Translator, node: Node, *tiles: Tile) -> list[Tile]:
    """Only a fold has a body for each element. Along two copies of a tile, it runs once."""
    pack, shape = node.attrs["pack"], tiles[0].shape
    inputs = [part for each in tiles for part in each.reshape((each.type.size,)).deal(pack)]
    elements = [b.type(text).element for text in node.types for _ in range(pack)]
    doubled = [each.broadcast((2, *each.shape)) for each in inputs]
    doubled += [b.constant(0, element, doubled[0].shape) for element in elements]
    results, op = fold(b, "reduce", doubled, 0)
    with b.region(op, scalar_pairs(doubled)) as args:
        given = args[: 2 * len(inputs) : 2]
        b.op("yield", [], given + _combine(b, node, given, elements))
    return [
        _gathered(results[first : first + pack]).reshape(shape)
        for first in range(len(inputs), len(results), pack)
    ]


def _gathered(parts: list[Tile]) -> Tile:
    """The tile that was dealt into these."""
    return parts[0] if len(parts) == 1 else _gathered(parts[::2]).interleave(_gathered(parts[1::2]))
