"""Runs the interpreter inside Python frames that have the kernel's file, lines and variables."""

from __future__ import annotations

import ast
import functools
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tilejit.debug.stepping import variables
from tilejit.debug.stepping.source import (
    FRONT_END,
    LINE,
    NEXT_LINE,
    Definition,
    Place,
    called_by,
    definition_at,
    definition_of,
    straight,
)
from tilejit.debug.stepping.variables import Names
from tilejit.errors import Location
from tilejit.interp.faults import source_lines
from tilejit.interp.interpreter import Exit, Interpreter, Steps
from tilejit.ir.nodes import Op, Value
from tilejit.ir.table import OPS

_UNSEEN = ("constant", "assume", "make_token", "join_tokens")  # these may be far from their lines
_MONITORS = 0, 1  # the tools of `sys.monitoring` that are for debuggers and for coverage


def is_traced() -> bool:
    monitoring = getattr(sys, "monitoring", None)
    return bool(sys.gettrace() or (monitoring and any(map(monitoring.get_tool, _MONITORS))))


@functools.cache
def _space_of(file: str) -> Names:
    spaces = (getattr(each, "__dict__", {}) for each in list(sys.modules.values()))
    return next((space for space in spaces if space.get("__file__") == file), {"__file__": file})


def _visit(definition: Definition, lines: Iterator[int], names: Names, space: Names) -> None:
    if first := next(lines, None):
        own = {LINE: first, NEXT_LINE: functools.partial(next, lines, None)}
        exec(definition.code, space | own, names)


class Stepper:
    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter, find = interpreter, functools.cache(definition_at)
        self._places: dict[Op, list[Place]] = {}  # the outermost call first
        with_ops = defaultdict[Definition, set[ast.stmt]](set)
        self._constants = defaultdict[ast.stmt, list[tuple[Location, Value]]](list)
        for op in interpreter.function.body.walk():
            lines = (line for line in source_lines(op.location)[::-1] if FRONT_END not in line.file)
            found = ((find(line.file, line.line), line) for line in lines)
            places = [
                Place(each, each.statement_at[line.line], line) for each, line in found if each
            ]
            if op.name == "constant" and places and op.location != interpreter.function.location:
                self._constants[places[-1].statement].append((places[-1].location, op.result))
            self._places[op] = (
                [] if op.name in _UNSEEN or OPS[op.name].role == "terminator" else places
            )
            for place in self._places[op]:
                with_ops[place.definition].add(place.statement)
        self._with_ops = with_ops
        self._companions = {}
        for definition, statements in with_ops.items():
            self._companions.update(definition.companions(statements))
        self._open: list[Definition] = []
        self._last: Op | None = None
        self._blocks: dict[Any, Names] = {}  # the variables of those that wait

    def __call__(self, steps: Steps, is_combiner: bool) -> Exit | None:
        cursor, block = _Cursor(steps), self._interpreter.block
        depth = len(self._places[self._last]) if is_combiner and self._last else 0
        outer, names = (
            self._last,
            {} if is_combiner else self._blocks.pop(block, variables.arguments(self._interpreter)),
        )
        while cursor.op:
            if len(self._places[cursor.op]) > depth:
                self._enter(cursor, depth, names)
            else:
                cursor.advance()
        if not cursor.end:
            self._blocks[block] = names
        self._last = outer
        return cursor.end

    def _enter(self, cursor: _Cursor, depth: int, names: Names) -> None:
        """Runs one call of a function, in a frame of its own."""
        assert cursor.op
        *callers, (definition, _, _) = self._places[cursor.op][: depth + 1]
        space = _space_of(definition.file)
        _visit(definition, self._lines(cursor, callers, definition, names, space), names, space)

    def _folded(self, statement: ast.stmt, names: Names, space: Names) -> Iterator[int]:
        yield statement.lineno
        self._call_folded(statement, names, space)
        variables.bind(self._interpreter, statement, self._constants[statement], names)
        variables.bind_folded(statement, names, space)

    def _call_folded(self, statement: ast.stmt, names: Names, space: Names) -> None:
        """The helpers that have no op left, as when a product joins its caller's sum."""
        for name in called_by(statement):
            helper = definition_of(space.get(name))
            if helper and helper not in self._with_ops and helper not in self._open:
                own, outer = variables.passed(statement, helper, names), _space_of(helper.file)
                lines = (
                    n for each in straight(helper.body) for n in self._folded(each, own, outer)
                )
                self._open.append(helper)
                _visit(helper, lines, own, outer)
                self._open.pop()

    def _lines(
        self, cursor: _Cursor, callers: list[Place], definition: Definition,
        names: Names, space: Names,
    ) -> Iterator[int]:  # fmt: skip
        """Each line comes before its ops run."""
        depth, ran, loops = len(callers), list[Op](), dict[str, Value]()
        current: ast.stmt | None = None
        while True:
            places = self._places[cursor.op] if cursor.op else []
            if cursor.op and not places:
                cursor.advance()
                continue
            is_ours = (
                len(places) > depth and places[:depth] == callers and places[depth][0] is definition
            )
            statement = places[depth].statement if is_ours else None
            if statement is not current or cursor.op in ran:  # which is a loop's next trip
                if current:
                    self._bind(current, ran, depth, names)
                for name, counter in loops.items():
                    if counter in self._interpreter.values:
                        names[name] = variables.value_of(self._interpreter, counter)
                after = self._companions[current][1] if current else []
                for folded in [*after, *(self._companions[statement][0] if statement else ())]:
                    yield from self._folded(folded, names, space)
                if not statement:
                    return
                yield statement.lineno
                self._call_folded(statement, names, space)
                current, ran = statement, []
            assert cursor.op
            if len(places) > depth + 1:
                start = len(cursor.trail)
                self._enter(
                    cursor,
                    depth + 1,
                    variables.passed(places[depth].statement, places[depth + 1].definition, names),
                )
                ran += cursor.trail[start:]
                continue
            if (
                cursor.op.name == "for"
                and isinstance(statement, ast.For)
                and isinstance(statement.target, ast.Name)
            ):
                loops[statement.target.id] = cursor.op.regions[0].args[0]
            ran.append(cursor.op)
            self._last = cursor.op
            cursor.advance()
            if not depth:
                cursor.trail.clear()

    def _bind(self, statement: ast.stmt, ran: list[Op], depth: int, names: Names) -> None:
        seen = (op for op in ran if len(self._places[op]) > depth and op.results)
        made = [(self._places[op][depth].location, op.result) for op in seen]
        variables.bind(self._interpreter, statement, made, names)


class _Cursor:
    """The op that runs next; None once the steps wait or end."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self.trail = steps, list[Op]()
        self.op: Op | None = None
        self.end: Exit | None = None
        self.advance()

    def advance(self) -> None:
        self.trail += [self.op] if self.op else []
        try:
            self.op = next(self._steps)
        except StopIteration as end:
            self.op, self.end = None, end.value
