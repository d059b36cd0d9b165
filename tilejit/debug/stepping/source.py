"""What a kernel's Python says that its IR does not: its statements, and the names they bind."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import os
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from tilejit.errors import Location

LINE, NEXT_LINE = "__line__", "__next_line__"  # globals of the code of a frame
FRONT_END = os.sep + os.path.join("cuda", "tile", "")
_BODIES = ("body", "orelse")


def _bodies(node: ast.AST) -> list[list[ast.stmt]]:
    return [getattr(node, name, []) for name in _BODIES]


def _put_at(node: ast.AST, line: int) -> None:
    vars(node).update(lineno=line, end_lineno=line, col_offset=-1, end_col_offset=-1)


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Each before those inside it, but not those of another function."""
    for statement in body:
        yield statement
        for inner in () if isinstance(statement, ast.FunctionDef) else _bodies(statement):
            yield from _statements(inner)


def straight(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Up to the first that has others inside it, where the function may return."""
    for statement in body:
        yield statement
        if any(_bodies(statement)):
            return


def called_by(statement: ast.stmt) -> list[str]:
    """The plain names that it calls, apart from in the statements inside it."""
    parts = (each for each in ast.iter_child_nodes(statement) if isinstance(each, ast.expr))
    calls = (node for part in parts for node in ast.walk(part) if isinstance(node, ast.Call))
    return [call.func.id for call in calls if isinstance(call.func, ast.Name)]


def lines_of(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


class Definition:
    def __init__(self, file: str, node: ast.FunctionDef) -> None:
        self.file, self.node = file, node
        self.body = node.body[ast.get_docstring(node) is not None :]
        self.statement_at = {n: each for each in _statements(node.body) for n in lines_of(each)}

    @functools.cached_property
    def code(self) -> CodeType:
        """Goes to `LINE` and calls `NEXT_LINE`. Its jumps have no line."""
        lines = sorted({each.lineno for each in self.statement_at.values()})
        step = f"if not ({LINE} := {NEXT_LINE}()): return"
        cases = "".join(f"\n  if {LINE} == {line}:\n   {step}\n   continue" for line in lines)
        head = f"def {self.node.name}()"
        tree = ast.parse(f"{head}:\n global {LINE}\n while True:{cases}")
        (function,) = tree.body
        for node in ast.walk(function):
            _put_at(node, self.node.lineno if node is function else -1)
        for line, case in zip(lines, _bodies(_bodies(function)[0][1])[0], strict=True):
            for node in ast.walk(_bodies(case)[0][0]):
                _put_at(node, line)
        code: CodeType = compile(tree, self.file, "exec").co_consts[0]
        # Without these flags, its variables are those in the dictionary that `exec` is given.
        return code.replace(co_flags=code.co_flags & ~(inspect.CO_OPTIMIZED | inspect.CO_NEWLOCALS))

    def companions(
        self, with_ops: set[ast.stmt]
    ) -> dict[ast.stmt, tuple[list[ast.stmt], list[ast.stmt]]]:
        """For each statement with ops, those before and after it that were folded away."""
        found: dict[ast.stmt, tuple[list[ast.stmt], list[ast.stmt]]] = {}

        def visit(body: list[ast.stmt], folded: list[ast.stmt]) -> None:
            after: list[ast.stmt] = []
            for statement in body:
                if with_ops.isdisjoint(_statements([statement])):
                    folded.append(statement)
                    continue
                if statement in with_ops:
                    found[statement], folded = (folded, after := []), []
                else:
                    folded, after = [*folded, statement], []
                for inner in _bodies(statement):
                    visit(inner, folded[:])
                folded = []
            after += straight(folded)

        visit(self.body, [])
        return found


@functools.lru_cache(maxsize=64)
def _definitions(file: str, text: str) -> list[Definition]:
    try:
        nodes = ast.walk(ast.parse(text))
    except (SyntaxError, ValueError):
        return []
    return [Definition(file, node) for node in nodes if isinstance(node, ast.FunctionDef)]


def definition_at(file: str, line: int) -> Definition | None:
    """The innermost function that has a statement there."""
    is_python = file in linecache.cache or (file.endswith(".py") and os.path.isfile(file))
    found = _definitions(file, "".join(linecache.getlines(file))) if is_python else []
    return next((each for each in found[::-1] if line in each.statement_at), None)


def definition_of(helper: object) -> Definition | None:
    """Triton's decorator keeps the function as `fn`."""
    code = getattr(inspect.unwrap(getattr(helper, "fn", helper)), "__code__", None)  # type: ignore[arg-type]
    if not code or FRONT_END in code.co_filename:
        return None
    return definition_at(code.co_filename, max(line or 0 for *_, line in code.co_lines()))


def assignments(statement: ast.stmt) -> Iterator[tuple[str, ast.expr]]:
    """Each name that it binds to one whole expression."""
    if isinstance(statement, ast.Assign):
        pairs = [(target, statement.value) for target in statement.targets]
    elif isinstance(statement, ast.AugAssign | ast.AnnAssign) and statement.value:
        pairs = [(statement.target, statement.value)]
    else:
        return
    for target, value in pairs:
        if isinstance(target, ast.Name):
            yield target.id, value
        elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            pairs += zip(target.elts, value.elts, strict=False)


def holds(expression: ast.expr, place: Location) -> bool:
    start = expression.lineno, expression.col_offset
    return start < (place.line, place.column) <= (expression.end_lineno, expression.end_col_offset)


class Place(NamedTuple):
    definition: Definition
    statement: ast.stmt
    location: Location
