"""The choices that depend on the cost of a fused tile: rough instructions for each vector."""

from __future__ import annotations

from typing import Protocol

from tilejit.ir.nodes import Op, Value
from tilejit.ir.shapes import log2
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.analysis.uses import Uses
from tilejit.lowering.schedule.gemm import Gemm
from tilejit.lowering.target.machine import Machine

CHEAP = 6  # computing this much again costs no more than a store and a load
_TWICE_WITH_AVX2 = 80  # up to this cost, a trip takes as many elements as with AVX-512
_LONG_CHAIN = 5  # ops. Each waits for the last, and the CPU cannot see as far as the next trip
_LARGEST_COST, _LARGEST_DEPTH = 400, 40
_MAY_BE_BUSY = "for", "loop", "reduce", "scan"


class Costed(Protocol):
    cost: int
    depth: int  # of its longest chain of ops


def vector_bits(machine: Machine, tile: Costed, adjacent: int, widest: int = 2) -> int:
    """How many bits go across lanes: a register's worth, or several if the work is cheap."""
    register = log2(machine.lanes)
    several = register + log2(widest if tile.cost <= 24 else widest // 2 or 1)
    if widest == 2 and machine.vector_bytes == 32:
        several += tile.cost <= _TWICE_WITH_AVX2
        if tile.depth >= _LONG_CHAIN and tile.cost <= 2 * _TWICE_WITH_AVX2:
            several = register + 2
    elif widest == 2 and machine.tuning.halves_vectors and tile.cost <= 2 * _TWICE_WITH_AVX2:
        several = register + 2
    return max(register, min(several, adjacent))


def is_too_large_to_fuse(tile: Costed, is_address: bool) -> bool:
    """An address shares many of its parts, which its cost counts each time."""
    return tile.cost > _LARGEST_COST << 3 * is_address or tile.depth > _LARGEST_DEPTH


def is_worth_a_buffer(
    uses: Uses, value: Value, tile: Costed, repeats: bool, has_home: bool
) -> bool:
    """With `repeats`, some elements are copies. With `has_home`, it must be stored anyway."""
    if value in uses.addresses:
        return False
    if repeats or any(user.name == "broadcast" for user in uses.users[value]):
        return True
    return uses.is_reused(value) and (tile.cost > CHEAP or has_home)


def is_memory_bound(kernel: Analyzed, gemms: dict[Op, Gemm], highest_cost: int) -> bool:
    """Then it gains nothing from the widest registers."""
    if not gemms:
        return highest_cost <= CHEAP and not kernel.named(*_MAY_BE_BUSY)
    return all(
        gemm.in_k_loop and gemm.transposed_rows and op.result.element.bytes <= 4
        for op, gemm in gemms.items()
    )
