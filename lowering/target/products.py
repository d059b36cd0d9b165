"""Which instructions multiply matrices on a machine, and how much of K they take at a time."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from tilejit.ir import types as t
from tilejit.ir.nodes import Op
from tilejit.lowering.target.machine import Machine

FEW_ROWS = 8  # with no more than this in a product, packing B costs more than it saves
SHALLOWEST = 16  # a step along K must be whole trips of the microkernel's main loop
SHALLOW_DEPTH = 64  # rows of the widest strip of B that stays in the L1 cache
_FITS_BF16 = (t.BF16, t.E4M3, t.E5M2)


class Dot(NamedTuple):
    """An instruction that multiplies several narrow pairs in each 32-bit lane."""

    kind: str  # of the sums, and of the packed words
    a_signed: bool = False
    b_signed: bool = False
    # VNNI takes one signed operand and one unsigned. If ours are alike, A is moved by 128.
    moves_a: bool = False
    # Without VNNI, bytes are widened to 16 bits, each as signed or not, and go two to a word.
    widens: bool = False
    amx: str = ""  # the instruction, if it is AMX's. The slow path is on vectors

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def group(self) -> int:
        """How many elements along K share a word."""
        return 2 if self.is_float or self.widens else 4

    @property
    def name(self) -> str:
        return "amx" if self.amx else "dot-instructions"


def dot_for(machine: Machine, op: Op, disabled: Container[str] = ()) -> Dot | None:
    lhs, dot = op["lhs"], None
    # Shallower steps are never merged, so merging moves no product into AMX's order.
    on_amx = machine.has_amx and lhs.shape[-1] >= SHALLOWEST
    if op.name == "mmai" and (machine.multiplies_bytes or machine.vector_bytes >= 32):
        a_signed, b_signed = (op.attrs[f"signedness_{side}"] == "signed" for side in ("lhs", "rhs"))
        if on_amx:
            dot = Dot("i32", a_signed, b_signed, amx=f"tdpb{'us'[a_signed]}{'us'[b_signed]}d")
        elif machine.multiplies_bytes:
            dot = Dot("i32", a_signed, b_signed, moves_a=a_signed == b_signed)
        else:
            dot = Dot("i32", a_signed, b_signed, widens=True)
    elif op.name == "mmaf" and (on_amx or machine.multiplies_bf16) and lhs.element in _FITS_BF16:
        dot = Dot("float", amx="tdpbf16ps" * on_amx)
    # One op's own sum must fit in 32 bits.
    fits = dot and dot.group <= lhs.shape[-1] <= 1 << 15 and op["rhs"].shape[-1] >= machine.lanes
    # Floats keep the instruction's order of sums, in its slow form, even if it is turned off.
    return dot if dot and fits and (dot.is_float or dot.name not in disabled) else None


def suits_k_loop(machine: Machine, op: Op, disabled: Container[str]) -> bool:
    """Integer sums that are made in floats are exact only for one op at a time."""
    return op.name == "mmaf" or dot_for(machine, op, disabled) is not None


def is_shallow(machine: Machine, op: Op) -> bool:
    """Whether a K loop takes only as much of K at a time as keeps B in the L1 cache.

    That pays if A is converted, and so packed. Short pieces of an A read in place come too slowly.
    """
    converts = op.name == "mmaf" and op["lhs"].element.bytes < 4 and not dot_for(machine, op)
    return converts and machine.tuning.strip_cache == 1 and min(op.result.shape[-2:]) > FEW_ROWS
