"""Finds races with shadow memory, an i32 for each element, when the blocks run one at a time.

A cell is 0 at first. Block n leaves 2n + 2 in one that it reads, and 2n + 3 in one that it writes.
Each pointer and view has a companion into the shadow, so a box there moves by vectors too.
"""

from __future__ import annotations

from collections.abc import Mapping

from tilejit.debug.instrument.base import Instrumenter, NeedsInterpreter
from tilejit.debug.instrument.ordering import Ordering
from tilejit.ir import types as t
from tilejit.ir.checks import pointee
from tilejit.ir.effects import Effects, address_of, synchronises, writes
from tilejit.ir.nodes import Function, Op, Value
from tilejit.ir.table import OPS
from tilejit.ir.transform.builder import Tile

GAP, _MANY_READERS = -1, -2
_WEAK = {"memory_ordering_semantics": "weak"}


class Shadow(Instrumenter):
    def __init__(self, function: Function, original: set[Op], groups: Mapping[Value, int]) -> None:
        """Each parameter in `groups` gets one for its shadow. Overlapping ones share a number."""
        super().__init__(function, original)
        self._groups: dict[Value, int] = {}
        for value, origins in Effects(function).origins.items():
            numbers = {groups.get(each) if isinstance(each, Value) else None for each in origins}
            if len(numbers) > 1:
                raise NeedsInterpreter
            self._groups.update((value, n) for n in numbers if n is not None)
        self.tracked = set(self._groups)
        accesses = (op for op in function.body.walk() if OPS[op.name].role == "memory")
        self._accesses = [op for op in accesses if address_of(op) in self.tracked]
        if any(map(synchronises, self._accesses)):
            raise NeedsInterpreter
        self._ordering = Ordering(function, self._accesses)
        function.body.args += self._declared(list(groups))

    def companion_type(self, value: Value) -> t.Type:
        if isinstance(type := value.type, t.TileView):
            tensor = t.TensorView(t.I32, type.tensor.shape, type.tensor.strides)
            return t.TileView(type.kind, type.tile, tensor, type.dim_map, "zero")
        if isinstance(type, t.TensorView):
            return t.TensorView(t.I32, type.shape, type.strides)
        return t.TileType(value.shape, t.Pointer(t.I32))

    def after(self, op: Op) -> None:
        if op in self._accesses:
            self._access(op)
        elif OPS[op.name].role != "control" and self.tracked.intersection(op.results):
            if op.name == "ptr_to_ptr" and pointee(op.result).bytes != pointee(op.inputs[0]).bytes:
                raise NeedsInterpreter
            if op.name in ("ptr_to_ptr", "assume"):
                self.companions[op.result] = self.companion(op.inputs[0])
            else:
                self.companions[op.result] = self.like(
                    op,
                    self.companion_type(op.result),
                    lambda _, value: self.companions.get(value) or self.tile(value),
                )

    def _place(self, op: Op) -> tuple[Tile, list[Tile]]:
        given = op.operands["index" if "view" in op.operands else "mask"]
        return self.companion(address_of(op)), [*map(self.tile, given)]

    def _load(self, op: Op, shape: tuple[int, ...]) -> Tile:
        (cells, given), type = self._place(op), t.TileType(shape, t.I32)
        if "view" in op.operands:
            return self.one("load_view_tko", type, cells, given, **_WEAK)
        zeros = [self.constant(0, t.I32, shape)] * len(given)
        return self.one("load_ptr_tko", type, cells, given, zeros, **_WEAK)

    def _store(self, op: Op, states: Tile) -> None:
        cells, given = self._place(op)
        if "view" in op.operands:
            self.op("store_view_tko", [], states, cells, given, **_WEAK)
        else:
            self.op("store_ptr_tko", [], cells, states, given, **_WEAK)

    def _reader(self) -> Tile:
        ids, counts = (
            self.op(name, [t.TileType((), t.I32)] * 3)
            for name in ("get_tile_block_id", "get_num_tile_blocks")
        )
        return (ids[0] + counts[0] * (ids[1] + counts[1] * ids[2])) * 2 + 2

    def _access(self, op: Op) -> None:
        shape = op["view"].view.tile if "view" in op.operands else address_of(op).shape
        group = self._groups[address_of(op)]
        peers = [each for each in self._accesses if self._groups[address_of(each)] == group]
        stores = list(filter(writes, peers))
        cells, reader = self._load(op, shape), self._reader()
        allowed = cells.eq(0) if writes(op) else (cells & 1).eq(0)
        if self._ordering.follows(op, peers if writes(op) else stores):
            allowed |= cells.eq(reader + 1)
        if writes(op) and self._ordering.follows(op, [each for each in peers if not writes(each)]):
            allowed |= cells.eq(reader)
        self.require(allowed)
        if writes(op):
            lanes = self.positions((cells.type.size,), 0).reshape(shape)
            self._store(op, lanes)  # of two lanes with one address, only one finds its number
            self.require(self._load(op, shape).eq(lanes) | ~self.live(op, shape))
            self._store(op, cells.like(reader + 1))
        elif stores:
            is_own = (cells | 1).eq(reader + 1)
            self._store(
                op, cells.eq(0).select(cells.like(reader), is_own.select(cells, _MANY_READERS))
            )
