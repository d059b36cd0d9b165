"""Divides a launch's blocks among its threads.

Each thread starts on its own range, the same at every launch, because that part of the arrays may
still be in its caches. Then it steals from the others. The caller takes the ranges in order, so it
leaves no block unclaimed below one that fails.
"""

from __future__ import annotations

from collections.abc import Callable

from tilejit.lowering import abi
from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V

_MOST_RANGES = 64
_RANGE = abi.Layout("next end |")


def divide_work(b: Builder, job: abi.Record) -> None:
    """Blocks that may wait for earlier ones make a single range, so they start in order."""
    total = job["total"]
    count = total.op("udiv", job["smallest_chunk"]).intrinsic("smin", job["threads"])
    count = job["spins"].ne(0).select(1, count.intrinsic("smin", _MOST_RANGES).intrinsic("smax", 1))
    job["ranges"] = b.stack(f"[{_MOST_RANGES * _RANGE.size} x i8], align 128", "ranges")
    job["range_count"], size = count, (total + count - 1).op("udiv", count)
    with b.loop(count) as number:
        part = _RANGE.at(job["ranges"], number)
        part["next"], part["end"] = number * size, (number * size + size).intrinsic("smin", total)


def unclaimed(b: Builder, job: abi.Record) -> V:
    blocks = b.variable(b.i64(0))
    with b.loop(job["range_count"]) as number:
        blocks.set(blocks.get() + _left_in(_RANGE.at(job["ranges"], number)))
    return blocks.get()


def _left_in(part: abi.Record) -> V:
    return (part["end"] - part.shared("next")).intrinsic("smax", 0)


def take_chunks(b: Builder, thread: abi.Record, run: Callable[[V, V], None]) -> None:
    """Calls `run(first, last)` for each chunk that the thread claims, until it has a fault."""
    job = abi.JOB.at(thread["job"])
    count = job["range_count"]
    parts = (job["threads"] + count - 1).op("udiv", count) * 2
    with b.loop(count) as turn, b.forever() as done:
        part = _RANGE.at(job["ranges"], (thread["home"] + turn).op("urem", count))
        left = _left_in(part)
        b.jump_if(left.eq(0) | thread["fault"].ne(0), done)
        # Chunks shrink towards the end, so that the threads finish together.
        size = left.op("udiv", parts).intrinsic("smin", job["largest_chunk"])
        size = job["spins"].ne(0).select(1, size.intrinsic("smax", job["smallest_chunk"]))
        first, end = part.update("next", "add", size), part["end"]
        b.jump_if((first >= end) | (first >= job.shared("limit")), done)
        run(first, (first + size).intrinsic("smin", end))
