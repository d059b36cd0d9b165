"""The state of lowering one kernel, and the table of rules that act on it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tilejit.ir import types as t
from tilejit.ir.effects import Origin
from tilejit.ir.match import FOLDS, PRODUCTS, is_block_invariant
from tilejit.ir.nodes import Block, Op, Value
from tilejit.ir.shapes import log2
from tilejit.ir.table import OPS
from tilejit.lowering import abi
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.codegen.core.bounds import Spans
from tilejit.lowering.codegen.core.prefetch import Prefetcher
from tilejit.lowering.codegen.tiles.arena import Arena
from tilejit.lowering.codegen.tiles.boxes import Box
from tilejit.lowering.codegen.tiles.lazy import Tile, Uniform
from tilejit.lowering.codegen.tiles.stored import Stored, in_buffer
from tilejit.lowering.llvmir.builder import Builder, safe_name
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.remarks import Remarks
from tilejit.lowering.schedule.schedule import Schedule

_EARLY_DEPTH = 16
_COMMENTED = {
    *(name for name, spec in OPS.items() if spec.role in ("memory", "effect", "control")),
    *(*FOLDS, *PRODUCTS, "mmaf_scaled"),
}
Rule = Callable[["Context", Op], None]
RuleT = TypeVar("RuleT", bound=Rule)
RULES: dict[str, Rule] = {}


def lowers(*names: str) -> Callable[[RuleT], RuleT]:
    def register(rule: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


class Context:
    spans: Spans
    stored_extents: dict[tuple[int, int], V]

    def __init__(self, b: Builder, kernel: Analyzed, schedule: Schedule, remarks: Remarks) -> None:
        self.b, self.kernel, self.schedule, self.remarks = b, kernel, schedule, remarks
        self.effects, self.uses, self.hoisted = (
            kernel.effects,
            kernel.uses,
            kernel.invariance.hoisted,
        )
        self.op: Op | None = None  # the one that is being lowered
        self.thread = abi.THREAD.at(b.args[0])
        self.job = abi.JOB.at(self.thread["job"])
        self.arena = Arena(b)
        self.prefetcher = Prefetcher(b, schedule.prefetch)
        self.values: dict[Value, Any] = {}  # a Tile or a View; tokens have no entry
        self.destinations: dict[Value, Stored] = {}  # where a value will have to go in the end
        # Loads left in memory that may be written, each with its box, whether so, and its array.
        self.sunk_loads: dict[Tile, tuple[Box, V, Origin]] = {}
        self.frames: dict[Op, Any] = {}  # what is open for an op: a loop, its sums, a histogram
        self.block_id: list[V] = []
        self.grid: list[V] = []
        self.blocks: list[V] = []  # along each axis of the grid, once they are resized
        self.work = 0  # rough cycles of the code emitted so far, with each loop counted once
        self.highest_cost = 0  # of the tiles that loops have evaluated
        self.uses_pack_cache = self.is_lazy = False
        self.prefetched_stores: set[Op] = set()  # stores whose memory a product has prefetched
        self.fused_stores: dict[Op, V] = {}  # and those that one may have done, with whether it has
        self.done: set[Op] = set()  # ops that were lowered before their turn, or by another
        self.next_block = b.fresh("next_block")

    def takes(self, strategy: str, *conditions: tuple[object, str]) -> bool:
        """Whether a strategy applies to the current op. It leaves a remark either way."""
        return self.remarks.takes(strategy, self.op, *conditions)

    def tile(self, value: Value) -> Tile:
        tile = self.values[value]
        assert isinstance(tile, Tile)
        return tile

    def scalar(self, value: Value) -> V:
        return self.tile(value).first()

    def integer(self, value: Value, signed: bool = True) -> V:
        """A scalar as an i64. An i1 is 0 or 1."""
        return self.scalar(value).resize("i64", signed and value.element is not t.I1)

    def set_scalar(self, value: Value, scalar: V) -> None:
        self.values[value] = Uniform(scalar, value.element, log2(value.tile.size))

    def new_tile(self, element: t.Element, bits: int) -> Stored:
        return in_buffer(self.arena.allocate(element.bytes << bits), element, bits)

    def home(self, value: Value) -> Stored:
        """A buffer to compute `value` into."""
        return self.destinations.get(value) or self.new_tile(value.element, log2(value.tile.size))

    @contextlib.contextmanager
    def lazily(self) -> Iterator[None]:
        """No tile that is made inside gets a buffer."""
        self.is_lazy = True
        yield
        self.is_lazy = False

    def lower(self, block: Block) -> None:
        with self.prefetcher.within(block):
            for op in block.ops:
                if op not in self.hoisted and op not in self.done:
                    self.lower_op(op)

    def lower_early(self, value: Value, depth: int = 0) -> bool:
        """Lower a later value of the current block now, if it needs nothing that is yet to come."""
        op = value.op
        if op is None or value in self.values:
            return value in self.values
        if depth > _EARLY_DEPTH or not is_block_invariant(op):
            return False
        if not all(self.lower_early(operand, depth + 1) for operand in op.inputs):
            return False
        self.done.add(op)
        self.lower_op(op)
        return True

    def lower_op(self, op: Op) -> None:
        if op in self.uses.dead:
            return
        self.b.hint = safe_name(op.result.name if op.results and op.result.name else op.name)
        if op.name in _COMMENTED:
            self.b.comment(f"{op.name}, line {(op.location.origin or op.location).line}")
        outer, self.op = self.op, op
        RULES[op.name](self, op)
        self.op = outer

    def fail(self, op: Op, kind: int, *details: V | int) -> None:
        """Record a fault and leave the kernel. abi.py says what each kind's details are."""
        for name, value in zip(
            ("fault", "serial", *"abc"), (kind, op.serial, *details), strict=False
        ):
            self.thread[name] = value
        self.b.ret()

    def fail_if(self, condition: V, op: Op, kind: int, *details: V | int) -> None:
        if condition.known != 0:
            with self.b.when(condition, rarely=True):
                self.fail(op, kind, *details)

    def poll(self, work: V | int) -> None:
        """Account for work done. Now and then, let the host act, and stop if it says so."""
        b, thread = self.b, self.thread
        budget = thread["budget"] - (b.i64(work).intrinsic("smin", abi.POLL_WORK) + 4)
        thread["budget"] = budget
        with b.when(budget < 0, rarely=True):
            thread["budget"] = abi.POLL_WORK
            b.call(thread["poll"], "void", [thread.pointer])
            limit = self.job.shared("limit")
            # A block that spins may be waiting for the one that failed.
            with b.when(
                limit.ne(abi.NO_LIMIT) if self.kernel.spin_loops else thread["block"] >= limit
            ):
                b.ret()
