"""What the lowering needs to know about a whole function before it starts on any op."""

from __future__ import annotations

from collections import defaultdict

from tilejit.ir import types as t
from tilejit.ir.effects import address_of, carried_arguments, is_pointer, spin_loops, synchronises
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.ir.table import OPS

RESHAPING = ("reshape", "broadcast", "permute", "assume")
_MOVABLE = {
    *RESHAPING,
    *("constant", "iota", "get_num_tile_blocks", "get_global", "get_tensor_shape"),
    *(name for name in OPS if name.startswith(("make_", "get_index"))),
}
_PRODUCTS = ("mmaf", "mmai")


class Plan:
    COMMENTED = {
        *(name for name, spec in OPS.items() if spec.role in ("memory", "effect", "control")),
        *("reduce", "scan", "mmaf", "mmai", "mmaf_scaled"),
    }

    def __init__(self, function: Function) -> None:
        self.function = function
        self.users: dict[Value, list[Op]] = defaultdict(list)
        self.block_of: dict[Op | Value, Block] = {}
        self.position: dict[Op, int] = {}  # in its block
        self.next_store: dict[Op, Op | None] = {}  # likewise
        self.loop_of: dict[Op | Value, Op | None] = {}  # the innermost loop around it
        self.owner: dict[Op, Op] = {}  # the op that a terminator passes its values to
        self.exits: dict[Op, list[Op]] = defaultdict(list)  # the terminators of each op
        self.uniform: set[Value] = set()  # tiles whose elements are all the same
        self.dead: set[Op] = set()
        self._scan(function.body, None, None)
        ops = list(function.body.walk())
        self.order = {op: number for number, op in enumerate(ops)}
        self._find_users(ops)
        self.dead_code = set(self.dead)  # without the ops that others will absorb
        self.addresses = self._address_arithmetic(ops)
        self.hoisted = self._launch_invariant()
        self.summed_apart: set[Op] = set()
        self.long_products = {
            arg: self._long_product(op, position)
            for op in ops
            if op.name == "for"
            for position, arg in enumerate(carried_arguments(op))
        }
        self.view_stores = [op for op in ops if op.name == "store_view_tko"]
        self.products = [op for op in ops if op.name in (*_PRODUCTS, "mmaf_scaled")]
        self.synchronises = any(map(synchronises, ops))
        self.spin_loops = spin_loops(function)
        self.spins = bool(self.spin_loops)

    def _scan(self, block: Block, parent: Op | None, loop: Op | None) -> None:
        for value in block.args:
            self._define(value, block, loop)
        store = None
        for op in reversed(block.ops):
            self.next_store[op] = store
            store = op if op.name in ("store_view_tko", "store_ptr_tko") else store
        for position, op in enumerate(block.ops):
            self.block_of[op], self.loop_of[op], self.position[op] = block, loop, position
            owner = parent if op.name == "yield" else loop
            if op.name in ("yield", "continue", "break") and owner:
                self.owner[op] = owner
                self.exits[owner].append(op)
            for region in op.regions:
                self._scan(region, op, op if op.name in ("for", "loop") else loop)
            for value in op.results:
                self._define(value, block, loop)
            passes_on = OPS[op.name].role == "elementwise" or op.name in RESHAPING
            if (op.name == "constant" and len(op.attrs["value"].bits) == 1) or (
                passes_on and all(value in self.uniform for value in op.inputs)
            ):
                self.uniform.add(op.result)

    def _define(self, value: Value, block: Block, loop: Op | None) -> None:
        self.block_of[value], self.loop_of[value] = block, loop
        if isinstance(value.type, t.TileType) and value.type.size == 1:
            self.uniform.add(value)

    def _find_users(self, ops: list[Op]) -> None:
        for op in reversed(ops):
            removable = OPS[op.name].role in ("elementwise", "shape", "pure") and not op.regions
            # extract and insert can fail, so they stay.
            if (
                removable
                and "indices" not in op.operands
                and not any(map(self.users.get, op.results))
            ):
                self.dead.add(op)
            else:
                for value in dict.fromkeys(op.inputs):
                    self.users[value].append(op)
        for users in self.users.values():
            users.reverse()

    def _address_arithmetic(self, ops: list[Op]) -> set[Value]:
        """The integer tiles behind pointers and masks. They stay lazy, to be seen as affine."""
        pending = [value for op in ops for value in op.results if is_pointer(value)]
        pending += [mask for op in ops if (mask := op.optional("mask"))]
        initial = {
            arg: value
            for op in ops
            if op.name in ("for", "loop")
            for arg, value in zip(carried_arguments(op), op.operands["initValues"], strict=True)
        }
        found: set[Value] = set()
        while pending:
            value = pending.pop()
            if value in found or not isinstance(value.type, t.TileType) or value.element.is_float:
                continue
            found.add(value)
            if value in initial:
                pending.append(initial[value])
            elif value.op and (
                OPS[value.op.name].role == "elementwise" or value.op.name in RESHAPING
            ):
                pending += value.op.inputs
        return found

    def _launch_invariant(self) -> dict[Op, None]:
        """The scalar and view ops that give the same in every block, in order."""
        known = set(self.function.body.args)
        hoisted: dict[Op, None] = {}
        self.launch_invariant = set(known)  # tiles too, unlike `known`
        for op in self.function.body.walk():
            if not is_movable(op):
                continue
            if self.launch_invariant.issuperset(op.inputs):
                self.launch_invariant.update(op.results)
            small = all(v in self.uniform or not isinstance(v.type, t.TileType) for v in op.results)
            if small and known.issuperset(op.inputs):
                known.update(op.results)
                hoisted[op] = None
        return hoisted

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
            if user.name in _PRODUCTS:
                return is_one_matrix(value) and user["acc"] is not value
            if user.name not in ("ftof", "reshape", "permute", "assume", "bitcast"):
                return False
            if user.result.element is t.E8M0:  # it has no zero, so padding would not stay zero
                return False
            value = user.result
        return False

    def only_reaches(self, value: Value, store: Op) -> bool:
        """Whether each element matters only for the same element of what one store writes."""
        pending, seen = [value], set()
        while pending:
            for user in self.users[pending.pop()]:
                if user is not store and user not in seen:
                    in_place = OPS[user.name].role == "elementwise" or user.name == "reshape"
                    if not in_place or user.result in self.addresses:
                        return False
                    seen.add(user)
                    pending.append(user.result)
        return True

    def grid_axes_behind(self, op: Op) -> set[int]:
        """The axes of the grid that decide where a memory op goes in a loop's first trip."""
        found, seen, pending = set(), set(), [address_of(op), *op.operands.get("index", ())]
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            if value.op and value.op.name == "get_tile_block_id":
                found.add(value.op.results.index(value))
            elif value.op:
                pending += (each for each in value.op.inputs if each.type is not t.TOKEN)
            elif (loop := self.loop_of[value]) and value in loop.regions[0].args:
                starts = loop.inputs[: loop.name == "for"] + loop.operands["initValues"]
                pending.append(starts[loop.regions[0].args.index(value)])
        return found

    def passed_back(self, loop: Op, position: int) -> list[Value]:
        """What each `continue` gives for one carried value."""
        return [
            exit.operands["operands"][position]
            for exit in self.exits[loop]
            if exit.name == "continue"
        ]

    def is_induction(self, loop: Op, position: int) -> bool:
        """Whether each trip adds one amount to all elements, as Triton's pointer tiles do."""
        arg = carried_arguments(loop)[position]
        for value in self.passed_back(loop, position):
            while value is not arg:
                if not value.op or value.op.name not in ("offset", "addi", "subi"):
                    return False
                moved, amount = value.op.inputs
                if value.op.name == "addi" and moved in self.uniform:
                    moved, amount = amount, moved
                if amount not in self.uniform:
                    return False
                value = moved
        return True

    def _long_product(self, loop: Op, position: int) -> Op | None:
        """The `mma` that alone advances a carried accumulator, which nothing else reads.

        That is `acc = mma(a, b, acc)`, or `acc += mma(a, b, 0)`, whose `addf` it then absorbs.
        """
        arg, body = carried_arguments(loop)[position], loop.regions[0]
        if self.exits[loop] != body.ops[-1:] or len(self.users[arg]) != 1:
            return None
        (step,), end = self.users[arg], body.ops[-1]
        if not (
            step.name in (*_PRODUCTS, "addf")
            and self.block_of[step] is body
            and step.inputs.count(arg) == 1
            and is_one_matrix(arg)
            and arg.tile.size > 1
            and arg.element in (t.F32, t.F64, t.I32)  # f16 must round at every step
            and self.users[step.result] == [end]
            and [n for n, v in enumerate(end.inputs) if v is step.result] == [position]
        ):
            return None
        if step.name in _PRODUCTS:
            return step if step["acc"] is arg else None
        term = step["rhs" if step["lhs"] is arg else "lhs"]
        plain = step.attrs["rounding_mode"] == "nearest_even" and not step.attrs["flush_to_zero"]
        if not (plain and term.op and term.op.name == "mmaf" and _is_zero(term.op["acc"])):
            return None
        if self.block_of[term] is not body or self.users[term] != [step]:
            return None
        self.dead.add(step)
        self.summed_apart.add(term.op)
        return term.op

    def stride_parameters(self) -> list[int]:
        """The parameters that may be strides, and so are worth a variant when they are 1."""

        def is_stride(value: Value, depth: int) -> bool:
            return depth < 8 and any(
                value in op.operands.get("dynamicStrides", ())
                or (
                    op.name == "muli"
                    and op.result in self.addresses
                    and op.result not in self.uniform
                )
                or (op.name in (*RESHAPING, "exti") and is_stride(op.result, depth + 1))
                for op in self.users[value]
            )

        return [n for n, arg in enumerate(self.function.body.args) if is_stride(arg, 0)]


def is_movable(op: Op) -> bool:
    """Whether the op can neither fail nor depend on where it runs."""
    return OPS[op.name].role == "elementwise" or op.name in _MOVABLE


def is_block_invariant(op: Op) -> bool:
    """Whether it is movable within one block."""
    return is_movable(op) or op.name == "get_tile_block_id"


def is_one_matrix(value: Value) -> bool:
    """It may be a batch of one."""
    return len(value.shape) > 1 and value.shape[:-2] in ((), (1,))


def without_reshaping(value: Value) -> Value:
    while value.op and value.op.name in RESHAPING:
        value = value.op.inputs[0]
    return value


def _is_zero(value: Value) -> bool:
    value = without_reshaping(value)
    return bool(value.op and value.op.name == "constant" and value.op.attrs["value"].bits == (0,))


def is_plain_access(op: Op) -> bool:
    """Whether it neither orders memory nor fails at its view's edge, so may be moved or resized."""
    return not synchronises(op) and not any(op.attrs.get("inbounds", ()))
