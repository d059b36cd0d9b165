"""Where each value is made, and where it goes."""

from __future__ import annotations

from collections import Counter, defaultdict

from tilejit.ir import types as t
from tilejit.ir.effects import address_of, is_pointer
from tilejit.ir.match import (
    PRODUCTS,
    STORES,
    dead_ops,
    grid_axes_among,
    is_elementwise,
    is_lazy,
    is_one_matrix,
)
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.ir.table import OPS
from tilejit.ir.walk import backward_slice, sites


class Uses:
    def __init__(self, function: Function) -> None:
        self.block_of: dict[Op | Value, Block] = dict.fromkeys(function.body.args, function.body)
        self.loop_of: dict[Op | Value, Op | None] = dict.fromkeys(function.body.args)  # innermost
        self.position: dict[Op, int] = {}  # in its block
        self.owner: dict[Op, Op] = {}  # the op that a terminator passes its values to
        self.exits: dict[Op, list[Op]] = defaultdict(list)  # the terminators of each op
        self.next_store: dict[Op, Op | None] = {}  # in its block
        for op, block, parent, loop in sites(function.body):
            if op is block.ops[0]:
                self._enter(block, loop)
            self.block_of[op], self.loop_of[op] = block, loop
            for value in op.results:
                self.block_of[value], self.loop_of[value] = block, loop
            owner = parent if op.name == "yield" else loop
            if op.name in ("yield", "continue", "break") and owner:
                self.owner[op] = owner
                self.exits[owner].append(op)
        ops = list(function.body.walk())
        self.gathers_in = Counter(self.block_of[op] for op in ops if op.name == "load_ptr_tko")
        self.order = {op: number for number, op in enumerate(ops)}
        self.dead = dead_ops(ops)
        self.users: dict[Value, list[Op]] = defaultdict(list)
        for op in ops:
            for value in dict.fromkeys(op.inputs) if op not in self.dead else ():
                self.users[value].append(op)
        # The integer tiles behind pointers and masks. They stay lazy, to be seen as affine.
        pointers = [value for op in ops for value in op.results if is_pointer(value)]
        masks = [mask for op in ops if (mask := op.optional("mask"))]
        self.addresses = backward_slice([*pointers, *masks], self._address_sources)

    def _enter(self, block: Block, loop: Op | None) -> None:
        for value in block.args:
            self.block_of[value], self.loop_of[value] = block, loop
        store = None
        for position, op in reversed(list(enumerate(block.ops))):
            self.position[op], self.next_store[op] = position, store
            store = op if op.name in STORES else store

    def _initial(self, value: Value) -> list[Value]:
        """What a loop's argument starts as."""
        if not (loop := self.loop_of[value]) or value not in (args := loop.regions[0].args):
            return []
        starts = loop.inputs[: loop.name == "for"] + loop.operands["initValues"]
        return [starts[args.index(value)]]

    def _address_sources(self, value: Value) -> list[Value]:
        sources = self._initial(value) if not value.op else value.op.inputs * is_lazy(value.op)
        return [v for v in sources if isinstance(v.type, t.TileType) and not v.element.is_float]

    def is_reused(self, value: Value) -> bool:
        users = self.users[value]
        return len(users) > 1 or any(self.loop_of[op] is not self.loop_of[value] for op in users)

    def only_feeds_a_product(self, value: Value) -> bool:
        """Whether a loaded tile is only converted or rearranged, then multiplied, in its block."""
        while (
            len(self.users[value]) == 1
            and self.block_of[self.users[value][0]] is self.block_of[value]
        ):
            (user,) = self.users[value]
            if user.name in PRODUCTS:
                return is_one_matrix(value) and user["acc"] is not value
            if user.name not in ("ftof", "reshape", "permute", "assume", "bitcast"):
                return False
            if user.result.element is t.E8M0:  # it has no zero, so padding would not stay zero
                return False
            value = user.result
        return False

    def passed_back(self, loop: Op, position: int) -> list[Value]:
        """What each `continue` gives for one carried value."""
        return [
            exit.operands["operands"][position]
            for exit in self.exits[loop]
            if exit.name == "continue"
        ]

    def only_reaches(self, value: Value, store: Op) -> bool:
        """Whether each element matters only for the same element of what one store writes."""
        pending, seen = [value], {store}
        while pending:
            for user in (user for user in self.users[pending.pop()] if user not in seen):
                is_in_place = is_elementwise(user) or user.name == "reshape"
                if not is_in_place or user.result in self.addresses:
                    return False
                seen.add(user)
                pending.append(user.result)
        return True

    def is_indirect(self, op: Op) -> bool:
        """Whether a memory op's lanes get their addresses from a tile that is loaded or carried."""

        def sources(value: Value) -> list[Value]:
            return value.op.inputs if value.op and is_lazy(value.op) else []

        tiles = backward_slice([address_of(op), *op.operands.get("index", ())], sources)
        wide = (v for v in tiles if isinstance(v.type, t.TileType) and v.shape[-1:] > (1,))
        return any(not v.op or OPS[v.op.name].role == "memory" for v in wide)

    def grid_axes_behind(self, op: Op) -> set[int]:
        """The axes of the grid that decide where a memory op goes in a loop's first trip."""

        def sources(value: Value) -> list[Value]:
            inputs = value.op.inputs if value.op else self._initial(value)
            return [each for each in inputs if each.type is not t.TOKEN]

        return grid_axes_among(
            backward_slice([address_of(op), *op.operands.get("index", ())], sources)
        )
