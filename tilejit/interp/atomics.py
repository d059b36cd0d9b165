"""Read-modify-write ops: one transaction for each lane, in row-major order."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilejit.interp.memory import Memory
from tilejit.interp.numbers import Array, Rule, decode, encode, integer
from tilejit.interp.views import Lanes
from tilejit.ir import types as t
from tilejit.ir.nodes import Op
from tilejit.system.process import fork_safe_lock

_BIT_MODES: dict[str, Rule] = {
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "add": np.add,
    "umax": np.maximum, "umin": np.minimum, "xchg": lambda old, new: new,
}  # fmt: skip

_lock = fork_safe_lock()  # launches on several threads may share an array or a global


def _updated(op: Op, element: t.Scalar, old: Array, value: Array, *expected: Array) -> Array:
    if expected:
        return np.where(old == expected[0], value, old)
    mode = op.attrs.get("mode") or op.attrs["reduction"]
    if element.is_float and mode != "xchg":
        return encode(decode(old, element) + decode(value, element), element)
    if mode in ("max", "min"):
        larger = integer(value, element, signed=True) > integer(old, element, signed=True)
        return np.where(larger == (mode == "max"), value, old)
    return _BIT_MODES[mode](old, value)


def _turns(address: Array) -> Array:
    """For each lane, how many earlier lanes have its address."""
    order = np.argsort(address, kind="stable")
    turn = np.empty_like(order)
    turn[order] = np.arange(len(order)) - np.searchsorted(address[order], address[order])
    return turn


def update(
    op: Op,
    memory: Memory,
    lanes: Lanes,
    owner: Array,
    operands: list[Array],
    poll: Callable[[], None],
) -> Array:
    """Returns the values that the live lanes found. Lanes of distinct addresses go together."""
    found = np.empty_like(operands[0])
    turn = _turns(lanes.address)
    order, start = np.argsort(turn, kind="stable"), 0
    for count in np.bincount(turn):
        poll()
        now = order[start : start + count]
        start += count
        some = lanes._replace(address=lanes.address[now])
        with _lock:
            found[now] = memory.read(some, owner[now])
            new = _updated(op, lanes.element, found[now], *(tile[now] for tile in operands))
            memory.write(some, owner[now], new)
    return found
