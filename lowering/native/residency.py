"""Gives every block of a small grid a thread, if those that are running wait for the others.

A GPU runs at least one block on each multiprocessor at once, and a barrier across the grid relies
on that. These extra threads belong to one launch, so no other launch can hold them up.
"""

from __future__ import annotations

from tilejit import limits
from tilejit.lowering import abi
from tilejit.lowering.llvmir.builder import Builder, Unit
from tilejit.lowering.native.system import start_thread, yield_cpu
from tilejit.lowering.native.work_stealing import unclaimed
from tilejit.lowering.native.worker import WORK, free_arena

_EXTRA_THREAD, SPIN_POLL = "tilejit.extra_thread", "tilejit.spin_poll"
_STALL = 1 << 15  # trips, with no block finished: about a millisecond, more than a lock takes


def define_extra_thread(unit: Unit) -> None:
    """And SPIN_POLL, the poll hook of a thread that only has to let the others run."""
    b = unit.function(SPIN_POLL, "void", {"thread": "ptr"}, internal=True)
    with b.when(abi.JOB.at(abi.THREAD.at(b.args[0])["job"])["spins"].ne(0)):
        yield_cpu(b)
    b.ret()

    b = unit.function(_EXTRA_THREAD, "ptr", {"job": "ptr"}, internal=True)
    job, thread = abi.JOB.at(b.args[0]), abi.THREAD.new(b)
    thread["job"], thread["index"] = (
        job.pointer,
        job["threads"] + job.update("extra_indices", "add", 1),
    )
    thread["poll"], thread["write"] = b.address_of(SPIN_POLL), job["write"]
    b.call(WORK, "void", [thread.pointer])
    free_arena(b, thread)
    job.update("extras_running", "sub", 1)
    b.ret(b.const("ptr", 0))


def allow_extra_threads(b: Builder, job: abi.Record, write: str) -> None:
    job["extra_handles"] = b.stack(f"[{limits.THREADS} x i64]", "handles")
    job["write"] = b.address_of(write)


def start_extra_threads(b: Builder, caller: abi.Record) -> None:
    """For the caller's poll hook. While a block is unclaimed, a deadlock includes the caller."""
    job = abi.JOB.at(caller["job"])
    with b.when(caller["spun"].ne(0) & (job["total"] <= limits.THREADS)):
        done = job.shared("done")
        caller["spun"] = done.eq(job["done_before"]).select(caller["spun"], 0)
        job["done_before"] = done
        with b.when(caller["spun"] > _STALL):
            caller["spun"] = 0
            with b.loop(unclaimed(b, job).intrinsic("smin", limits.THREADS - job["extras"])):
                handle = job["extra_handles"].offset(job["extras"], "i64")
                with b.when(start_thread(handle, _EXTRA_THREAD, job.pointer)):
                    job.update("extras_running", "add", 1)
                    job["extras"] += 1
