"""What went wrong in a launch, and the one error that reports it all."""

from __future__ import annotations

from typing import NamedTuple

from tilejit.errors import KernelError, Location, counted
from tilejit.interp.numbers import Array
from tilejit.launch import Grid


class Fault(NamedTuple):
    error: KernelError
    block: Grid
    addresses: dict[int, Array]  # those to mark in a trace, by the number of their buffer


def source_lines(location: Location) -> list[Location]:
    """The line that the author wrote, then each call that it was inlined into."""
    lines = [location.origin or location]
    while caller := lines[-1].caller:
        lines.append(caller)
    return lines


def cite(text: str, location: Location) -> str:
    """A note that points to a second place."""
    place, *callers = source_lines(location)
    path = "".join(f", called from {caller}" for caller in callers)
    return "\n".join([f"{text} at {place}{path}", *place.quote()])


def combined(faults: list[Fault]) -> KernelError:
    first, *others = (fault.error for fault in faults)
    if not others:
        return first
    more = "\n".join([f"{counted(len(others), 'more finding')}:", *map(str, others)])
    return KernelError(first.message, first.location, [*first.notes, more])
