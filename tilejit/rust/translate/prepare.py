"""Reshapes a function into what Rust can say, and says briefly.

The result is only for printing. It has the op `splat`, and its blocks may lack a terminator.
"""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.ir.effects import is_pointer
from tilejit.ir.match import constant_of, is_splat
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.ir.walk import blocks_of
from tilejit.rust.translate.syntax import refusal

_EXITS = ("break", "continue", "return")
_NEUTRAL = {"addi": 0, "subi": 0, "ori": 0, "xori": 0, "muli": 1, "divi": 1, "andi": -1}
_PREDICATE = "comparison_predicate"
_PAIRS = (
    ("equal", "not_equal"),
    ("less_than", "greater_than_or_equal"),
    ("greater_than", "less_than_or_equal"),
)
_OPPOSITES = {a: b for pair in _PAIRS for a, b in (pair, pair[::-1])}
_MOST_COPIED = 20_000  # ops: each `if` that can both leave and go on doubles those after it


def _substitute(ops: list[Op], values: dict[Value, Value]) -> None:
    for op in ops:
        op.operands = {name: [values.get(v, v) for v in old] for name, old in op.operands.items()}
        for region in op.regions:
            _substitute(region.ops, values)


def _copied(ops: list[Op], values: dict[Value, Value]) -> list[Op]:
    def copy_of(old: Value, op: Op | None = None) -> Value:
        return values.setdefault(old, Value(old.type, old.name, op))

    copies = []
    for op in ops:
        copies.append(new := op.successor(op.name))
        new.operands = {name: [values.get(v, v) for v in old] for name, old in op.operands.items()}
        new.attrs, new.results = op.attrs, [copy_of(result, new) for result in op.results]
        for region in op.regions:
            new.regions.append(Block([copy_of(arg) for arg in region.args]))
            new.regions[-1].ops = _copied(region.ops, values)
    return copies


def _leaves(op: Op) -> bool:
    """Whether an `if` may leave the block that it stands in."""
    inner = (each for region in op.regions for each in region.ops)
    return op.name == "if" and any(each.name in _EXITS or _leaves(each) for each in inner)


def _yielded(arm: Block, op: Op) -> dict[Value, Value] | None:
    """Takes its `yield` off. None if the arm never comes to one."""
    if arm.ops and arm.ops[-1].name in _EXITS:
        return None
    last = arm.ops.pop() if arm.ops and arm.ops[-1].name == "yield" else None
    return dict(zip(op.results, last.inputs if last else [], strict=True))


def _restructure(block: Block, in_loop: bool, budget: list[int]) -> None:
    """The crate has no early `return` outside a loop, and no `if` that both leaves and yields."""
    for place, op in enumerate(block.ops):
        if _leaves(op) and (op.results or not in_loop):
            rest, arms = block.ops[place + 1 :], [(arm, _yielded(arm, op)) for arm in op.regions]
            going_on = [(arm, values) for arm, values in arms if values is not None]
            op.results = []
            if in_loop and len(going_on) == 1:
                ((arm, values),) = going_on
                _substitute(rest, values)
                block.ops[place + 1 :], arm.ops = arm.ops + rest, []
            else:
                del block.ops[place + 1 :]
                for arm, values in going_on:
                    arm.ops += _copied(rest, values)
                    budget[0] -= len(rest) * (len(going_on) - 1)
                if budget[0] < 0:
                    raise refusal("early `return`, and this kernel has too many", op.location, op)
        for region in op.regions:
            _restructure(region, in_loop or op.name in ("for", "loop"), budget)


def _splat_source(value: Value) -> Value | None:
    while value.op and value.op.name in ("reshape", "broadcast", "splat") and value.shape:
        value = value.op["source"]
    is_constant = value.op is not None and is_splat(value.op)
    return value if (is_constant or not value.shape) and not is_pointer(value) else None


def _simplify(function: Function) -> None:
    same: dict[Value, Value] = {}
    for op in function.body.walk():
        op.operands = {name: [same.get(v, v) for v in old] for name, old in op.operands.items()}
        for name in (
            {"token", "tokens"} & op.operands.keys() if op.name != "memory_fence_alias_tko" else ()
        ):
            waiting = (v for v in op.operands[name] if not (v.op and v.op.name == "make_token"))
            op.operands[name] = list(dict.fromkeys(waiting))
        if op.name == "join_tokens" and not op.inputs:
            op.name, op.operands = "make_token", {}
        elif (op.name == "join_tokens" and len(op.inputs) == 1) or _changes_nothing(op):
            same[op.result] = op.inputs[0]
        elif op.name in ("reshape", "broadcast") and (source := _splat_source(op["source"])):
            if source.op and is_splat(source.op):
                op.name, op.operands, op.attrs = "constant", {}, source.op.attrs
            elif op.result.shape:
                op.name, op.operands = "splat", {"source": [source]}


def _changes_nothing(op: Op) -> bool:
    if op.name == "assume":
        earlier = op["value"].op
        while earlier and earlier.name == "assume" and repr(earlier.attrs) != repr(op.attrs):
            earlier = earlier["value"].op
        return not isinstance(op.result.type, t.TileType) or bool(
            earlier and earlier.name == "assume"
        )
    if op.name in _NEUTRAL:
        return constant_of(op["rhs"]) == _NEUTRAL[op.name]
    return op.name in ("reshape", "broadcast", "bitcast") and op.result.type == op["source"].type


def _invert_empty_branches(block: Block) -> None:
    """Rust's `!` is not in the crate, so the comparison turns."""
    for op in block.ops[:]:
        test = op["condition"].op if op.name == "if" and not op.results else None
        is_empty = test and [each.name for each in op.regions[0].ops] in ([], ["yield"], ["return"])
        if (
            test
            and test.name == "cmpi"
            and is_empty
            and len(op.regions[1].ops) > len(op.regions[0].ops)
        ):
            (opposite,) = _copied([test], {})
            opposite.attrs = {**test.attrs, _PREDICATE: _OPPOSITES[test.attrs[_PREDICATE]]}
            block.ops.insert(block.ops.index(op), opposite)
            op.operands["condition"], op.regions = opposite.results, op.regions[::-1]


def prepare(function: Function) -> None:
    _simplify(function)
    _restructure(function.body, False, [_MOST_COPIED])
    for block in blocks_of(function):
        _invert_empty_branches(block)
