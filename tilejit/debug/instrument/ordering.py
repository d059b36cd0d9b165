"""Which accesses the tokens put before which, on every path through a block."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from tilejit.ir import types as t
from tilejit.ir.nodes import Block, Function, Op, Value
from tilejit.ir.table import OPS
from tilejit.ir.walk import carried_arguments

# For each token, a bit for each access all of whose runs so far come before it. None is no token.
State = dict[Value | None, int]


def _meet(states: Sequence[State]) -> State:
    shared = (key for key in states[0] if all(key in state for state in states))
    return {
        key: functools.reduce(operator.and_, (state[key] for state in states)) for key in shared
    }


def _passed(state: State, sources: Sequence[Value], targets: Sequence[Value]) -> State:
    pairs = zip(sources, targets, strict=False)
    return state | {to: state.get(value, state[None]) for value, to in pairs if to.type is t.TOKEN}


class Ordering:
    def __init__(self, function: Function, accesses: Sequence[Op]) -> None:
        self._bits = {op: 1 << number for number, op in enumerate(accesses)}
        self._before = dict.fromkeys(accesses, -1)
        self._run(function.body, {None: -1})

    def follows(self, op: Op, others: Sequence[Op]) -> bool:
        return all(self._before[op] & self._bits[other] for other in others)

    def _run(self, block: Block, state: State) -> list[tuple[str, list[Value], State]]:
        """Each way out of it: the terminator, its operands, and the state there."""
        exits: list[tuple[str, list[Value], State]] = []
        for op in block.ops:
            if OPS[op.name].role == "terminator":
                return [*exits, (op.name, op.inputs, state)]
            if OPS[op.name].role != "control":
                state = self._step(op, state)
                continue
            if op.name == "if":
                ends, own = [end for each in op.regions for end in self._run(each, state)], "yield"
            else:
                ends, own = self._loop(op, state), "break"
            exits += [end for end in ends if end[0] != own]
            if not (
                states := [
                    _passed(at, given, op.results) for name, given, at in ends if name == own
                ]
            ):
                return exits
            state = _meet(states)
        return [*exits, ("yield", [], state)]

    def _loop(self, op: Op, state: State) -> list[tuple[str, list[Value], State]]:
        carried = carried_arguments(op)
        head = _passed(state, op.operands["initValues"], carried)
        while True:
            ends = self._run(op.regions[0], head)
            again = [_passed(at, given, carried) for name, given, at in ends if name == "continue"]
            if head == (head := _meet([head, *again])):
                ends = [end for end in ends if end[0] != "continue"]
                return ends + [("break", carried, head)] * (op.name == "for")

    def _step(self, op: Op, state: State) -> State:
        if not op.results or op.results[-1].type is not t.TOKEN:
            return state
        covered = functools.reduce(operator.or_, (state.get(v, 0) for v in op.inputs), state[None])
        if bit := self._bits.get(op):
            self._before[op] &= covered
            state = {token: bits & ~bit for token, bits in state.items()}
        return state | {op.results[-1]: covered}
