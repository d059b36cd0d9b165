"""Instruments a function for one launch, and makes its shadow memory."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilejit.debug import layout
from tilejit.debug.instrument.assertions import Assertions
from tilejit.debug.instrument.base import NeedsInterpreter
from tilejit.debug.instrument.padding import Padding
from tilejit.debug.instrument.shadow import GAP, Shadow
from tilejit.debug.values import Checks
from tilejit.ir.checks import pointee
from tilejit.ir.effects import Effects, spin_loops, synchronises
from tilejit.ir.nodes import Function
from tilejit.ir.table import OPS
from tilejit.ir.transform.rewrite import Copier, remove_dead_ops
from tilejit.ir.verifier import verify_function
from tilejit.launch import Buffer

Groups = tuple[int | None, ...]  # for each array, the shadow that it has
_UNFOLLOWED = ("int_to_ptr", "alloca", "get_global")
_CELL = 4  # bytes


def groups_of(function: Function, effects: Effects, buffers: Sequence[Buffer]) -> Groups:
    """Arrays need a shadow if they have gaps, or may race, which atomics alone cannot."""
    plain = {
        origin
        for op in function.body.walk()
        if OPS[op.name].role == "memory"
        and (not synchronises(op) or op.attrs["memory_scope"] == "tl_blk")
        for origin in effects.origins_of(op)
    }
    parameters, runs, end = effects.pointer_parameters, list[list[int]](), 0
    for number in sorted(range(len(parameters)), key=lambda n: buffers[n].span):
        low, high = buffers[number].span
        runs += [[]] * (low >= end)
        runs[-1], end = [*runs[-1], number], max(end, high)
    groups: list[int | None] = [None] * len(parameters)
    for run in runs:
        own = [parameters[n] for n in run]
        has_gaps = any(layout.occupancy(buffers[n]) is not None for n in run)
        if not has_gaps and (plain.isdisjoint(own) or effects.written.keys().isdisjoint(own)):
            continue
        sizes = {buffers[n].itemsize for n in run} | {
            pointee(each).bits / 8 if pointee(each).bits > 1 else 1 for each in own
        }
        offsets = {buffers[n].address % buffers[n].itemsize for n in run}
        if len(sizes) > 1 or offsets != {0} or (has_gaps and len(run) > 1):
            raise NeedsInterpreter
        for number in run:
            groups[number] = min(run)
    return tuple(groups)


def shadows(buffers: Sequence[Buffer], groups: Groups) -> list[Buffer]:
    """A buffer of the same layout for each array that is in a group."""
    members = [(buffer, n) for buffer, n in zip(buffers, groups, strict=False) if n is not None]
    memory, found = {}, []
    for buffer, group in members:
        size = buffer.itemsize
        if group not in memory:
            ends = [end for other, n in members if n == group for end in other.span]
            memory[group] = min(ends), np.zeros((max(ends) - min(ends)) // size, np.int32)
        low, cells = memory[group]
        if (slots := layout.occupancy(buffer)) is not None:
            cells[~slots] = GAP
        address = cells.ctypes.data + (buffer.address - low) // size * _CELL
        strides, before = (
            tuple(n // size * _CELL for n in buffer.strides),
            buffer.before // size * _CELL,
        )
        found.append(
            Buffer(buffer.name, address, buffer.shape, strides, _CELL, True, cells, before=before)
        )
    return found


def instrumented(function: Function, checks: Checks, groups: Groups) -> Function:
    """It takes the shadows after its own parameters. Raises NeedsInterpreter."""
    new = Copier().function(function)
    original = set(new.body.walk())
    if spin_loops(new) or any(op.name in _UNFOLLOWED or "multimem" in op.name for op in original):
        raise NeedsInterpreter
    pairs = zip(Effects(new).pointer_parameters, groups, strict=False)
    shadowed = {parameter: group for parameter, group in pairs if group is not None}
    Assertions(new, original, checks).run()
    if checks.undefined:
        Padding(new, original).run()
        Shadow(new, original, shadowed).run()
    for op in new.body.walk():
        if op.name == "print_tko":  # only its token is wanted
            op.attrs["str"], op.operands["args"] = "", []
    remove_dead_ops(new).number_ops()
    verify_function(new, {})
    return new
