"""Atomic updates that no instruction does, as a loop around a compare-and-swap."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tilejit.ir import types as t
from tilejit.lowering.llvmir.values import V, bits_of, type_of
from tilejit.lowering.numerics.convert import narrow, widen


def cas_loop(pointer: V, kind: str, lanes: int, change: Callable[[V], V], ordering: str) -> V:
    """Replaces these adjacent elements all at once, and returns what they were."""
    b, word = pointer.b, f"i{bits_of(kind) * lanes}"

    def recast(value: V, kind: str, lanes: int) -> V:
        type = type_of(kind, lanes)
        return value if value.type == type else b.pure(kind, lanes, f"bitcast {value} to {type}")

    # Only a first guess, so it does no harm if a wide one is torn.
    guess = pointer.load(word).frozen() if lanes > 1 else pointer.load(word, ordering="monotonic")
    seen = b.variable(guess)
    with b.forever() as done:  # comparing bits, so that a stored NaN ends it too
        old = seen.get()
        found = pointer.exchange_if(
            old, recast(change(recast(old, kind, lanes)), word, 1), ordering
        )
        seen.set(found)
        b.jump_if(found.eq(old), done)
    return recast(seen.get(), kind, lanes)


def added(old: V, value: V, element: t.Element) -> V:
    if not element.is_float:
        return old + value
    return narrow(widen(old, element) + widen(value, element), element)


def update(pointer: V, mode: str, value: V, element: t.Element, ordering: str) -> V:
    if not element.is_float or mode == "xchg":
        return pointer.update(mode, value.as_int(), ordering).bitcast(value.kind)
    change = functools.partial(added, value=value, element=element)
    return cas_loop(pointer, value.kind, 1, change, ordering)
