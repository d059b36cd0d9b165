"""Adds ops to a function, and carries a companion beside some of its values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from tilejit.ir import types as t
from tilejit.ir.match import tensor_behind
from tilejit.ir.nodes import Block, Dense, Function, Op, Value
from tilejit.ir.table import OPS
from tilejit.ir.transform.builder import Builder, Tile
from tilejit.ir.walk import backward_slice, carried_arguments, control_edges, sites


class NeedsInterpreter(Exception):
    """The kernel does something that only the interpreter can check."""


def spread(
    function: Function,
    seeds: Iterable[Value],
    passes: Callable[[Op], bool],
    backwards: bool = False,
) -> set[Value]:
    """The values that these flow to, or from, through control flow and the ops that `passes`."""
    edges = defaultdict[Value, list[Value]](list)
    for site in sites(function.body):
        op = site.op
        pairs = [pair for edge in control_edges(site) or () for pair in zip(*edge, strict=True)]
        if op.name == "for":
            both = list(zip(carried_arguments(op), op.results, strict=True))
            pairs += [*both, *((result, argument) for argument, result in both)]
            pairs += [(bound, op.regions[0].args[0]) for bound in op.inputs[:3] if backwards]
        elif OPS[op.name].role not in ("control", "terminator") and passes(op):
            pairs += [(source, result) for source in op.inputs for result in op.results]
        for source, target in pairs:
            edges[target if backwards else source].append(source if backwards else target)
    return set(backward_slice(seeds, edges.__getitem__))


class Instrumenter(Builder):
    """It changes the function in place, and visits only the `original` ops."""

    def __init__(self, function: Function, original: set[Op]) -> None:
        super().__init__(function.location)
        self.function, self.original = function, original
        self.tracked: set[Value] = set()  # the values that have companions
        self.companions: dict[Value, Tile] = {}

    def before(self, op: Op) -> None:
        pass

    def after(self, op: Op) -> None:
        pass

    def companion_type(self, value: Value) -> t.Type:
        raise NotImplementedError

    def companion(self, value: Value) -> Tile:
        return self.companions[value]

    def run(self) -> None:
        self._rebuild(self.function.body, {})

    def _rebuild(self, block: Block, targets: dict[str, list[Value]]) -> None:
        """`targets` has the values to which each terminator would pass its operands."""
        outer, self.block = self.block, block
        ops, block.ops = block.ops, []
        for op in ops:
            self.location, is_original = op.location, op in self.original
            if is_original:
                self.before(op)
            if op.name in targets:
                op.operands["operands"] += self._passed(op.inputs, targets[op.name])
            elif OPS[op.name].role == "control":
                self._control(op, targets)
            block.ops.append(op)
            if is_original:
                self.after(op)
        self.block = outer

    def _passed(self, sources: list[Value], targets: list[Value]) -> list[Value]:
        pairs = zip(sources, targets, strict=True)
        return [self.companion(source).value for source, to in pairs if to in self.tracked]

    def _declared(self, values: list[Value], op: Op | None = None) -> list[Value]:
        wanted = [value for value in values if value in self.tracked]
        self.companions.update(
            (v, Tile(self, Value(self.companion_type(v), op=op))) for v in wanted
        )
        return [self.companions[value].value for value in wanted]

    def _control(self, op: Op, targets: dict[str, list[Value]]) -> None:
        targets = targets | {"yield" if op.name == "if" else "break": op.results[:]}
        if op.name != "if":
            targets["continue"] = carried = carried_arguments(op)[:]
            op.operands["initValues"] += self._passed(op.operands["initValues"], carried)
            op.regions[0].args += self._declared(carried)
        op.results += self._declared(op.results, op)
        for region in op.regions:
            self._rebuild(region, targets)

    def tile(self, value: Value) -> Tile:
        return Tile(self, value)

    def require(self, condition: Tile) -> None:
        self.op("assert", [], condition, message="")

    def like(self, op: Op, type: t.Type, replace: Callable[[str, Value], Tile]) -> Tile:
        """The same op on other operands."""
        fields = OPS[op.name].operands
        groups = ([replace(name, each) for each in op.operands.get(name, ())] for name in fields)
        return self.one(op.name, type, *groups, **op.attrs)

    def any_along(self, flags: Tile, axis: int) -> Tile:
        """The axis stays, with a size of 1."""
        axis %= len(flags.shape)
        before, after = flags.shape[:axis], flags.shape[axis + 1 :]
        type, identities = t.TileType(before + after, t.I1), (Dense(t.I1, (0,)),)
        result = self.one("reduce", type, [flags], dim=axis, identities=identities)
        with self.region(self.last, [t.TileType((), t.I1)] * 2) as (one, other):
            self.op("yield", [], [one | other])
        return result.reshape((*before, 1, *after))

    def lengths(self, op: Op) -> list[Tile]:
        """Of a view's tensor, along each axis of the tile."""
        view = op["view"].view
        if view.kind != "partition_view" or not (tensor := tensor_behind(op["view"])):
            raise NeedsInterpreter
        types = [t.TileType((), t.I64)] * len(view.tile)
        shape = self.op("get_tensor_shape", types, self.tile(tensor.result))
        return [shape[dim] for dim in view.dim_map]

    def live(self, op: Op, shape: tuple[int, ...]) -> Tile:
        """The lanes of an access that touch memory."""
        if "view" not in op.operands:
            return (
                self.tile(mask) if (mask := op.optional("mask")) else self.constant(1, t.I1, shape)
            )
        live = self.constant(1, t.I1, shape)
        for axis, (index, length) in enumerate(
            zip(op.operands["index"], self.lengths(op), strict=True)
        ):
            size, left = shape[axis], length - self.tile(index).to(t.I64) * shape[axis]
            count = left.apply("mini", size, signedness="signed").to(t.I32)
            along = tuple(size if n == axis else 1 for n in range(len(shape)))
            live &= self.positions(along, axis) < count
        return live
