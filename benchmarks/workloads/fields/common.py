"""What these kernels have in common."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cuda.tile as ct

from benchmarks.workload import Call, Case, Workload

Int = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


def owned(axis: int, count: int) -> Any:
    """The indices that this block has along an axis of the grid."""
    return ct.bid(axis) * count + ct.arange(count, dtype=ct.int32)


def launching(kernel: Any, sizes: tuple[int, ...], tile: tuple[int, ...], *args: Any) -> Call:
    """With a block for each `tile` of `sizes`."""
    return partial(ct.launch, None, tuple(map(ct.cdiv, sizes, tile)), kernel, args)


def field(name: str, build: Callable[..., Case], *sizes: int, held_out: bool = False) -> Workload:
    return Workload(name, build, *sizes, suite="held out" if held_out else "other fields")
