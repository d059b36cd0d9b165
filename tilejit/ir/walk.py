"""Walks the regions of a function, and the values that lead to others."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from tilejit.ir.nodes import Block, Function, Op, Value

T = TypeVar("T")


class Site(NamedTuple):
    op: Op
    block: Block
    parent: Op | None  # the op that owns the block
    loop: Op | None  # the innermost one around it


def sites(block: Block, parent: Op | None = None, loop: Op | None = None) -> Iterator[Site]:
    """Every op, each before those nested in it."""
    for op in block.ops:
        yield Site(op, block, parent, loop)
        for region in op.regions:
            yield from sites(region, op, op if op.name in ("for", "loop") else loop)


def blocks_of(function: Function) -> list[Block]:
    return [function.body, *(region for op in function.body.walk() for region in op.regions)]


def backward_slice(values: Iterable[T], through: Callable[[T], Iterable[T]]) -> set[T]:
    """These values and all that they come from. `through` gives the sources of one."""
    found: set[T] = set()
    pending = list(values)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += through(value)
    return found


def control_edges(site: Site) -> list[tuple[list[Value], list[Value]]]:
    """The values that a loop or a terminator passes on, and those that receive them."""
    op, _, parent, loop = site
    if op.name in ("for", "loop"):
        carried = carried_arguments(op)
        return [(op.operands["initValues"], carried)] + [(carried, op.results)] * (op.name == "for")
    if op.name == "continue" and loop:
        return [(op.inputs, carried_arguments(loop))]
    if op.name == "break" and loop:
        return [(op.inputs, loop.results)]
    is_branch = op.name == "yield" and parent and parent.name == "if"
    return [(op.inputs, parent.results)] if is_branch and parent else []


def carried_arguments(loop: Op) -> list[Value]:
    """The body's arguments, less the counter of a `for`."""
    return loop.regions[0].args[loop.name == "for" :]
