"""The state of lowering one kernel, and the table of rules that act on it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tilejit.ir import types as t
from tilejit.ir.effects import Effects
from tilejit.ir.nodes import Block, Module, Op, Value
from tilejit.lowering import abi
from tilejit.lowering.analysis.uses import Plan, is_block_invariant
from tilejit.lowering.codegen.core.prefetch import Prefetcher
from tilejit.lowering.codegen.tiles.arena import Arena
from tilejit.lowering.codegen.tiles.index import log2
from tilejit.lowering.codegen.tiles.lazy import Tile, Uniform
from tilejit.lowering.codegen.tiles.stored import Stored, in_buffer
from tilejit.lowering.llvmir.builder import Builder, safe_name
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.passes.shrink_tiles import AxisClass, sides_of

if TYPE_CHECKING:
    from tilejit.lowering.codegen.memory.backlogs import Batch
    from tilejit.lowering.codegen.memory.bounds import Spans
    from tilejit.lowering.codegen.memory.boxes import Box
    from tilejit.lowering.codegen.memory.privatize import Histogram


class Options(NamedTuple):
    checked: bool = True
    views_fit: bool = False  # whether every view is known to lie inside its array
    ones: tuple[int, ...] = ()  # the parameters that a launch showed to be 1
    short_arrays: bool = True  # whether a product may turn out to have only a few rows
    may_be_large: bool = True  # whether the arrays may be too big for the caches
    streams_long_rows: bool = False  # whether they are, and the largest has long rows
    rows_within: int = 0  # the first of STRIP_ROWS that the largest's rows fit in, if any
    first_axis: int = 0  # of the grid, along which a thread goes from one block to the next
    log2_factors: tuple[int, ...] = (0, 0, 0)  # of each block's width, along each axis of the grid
    depth: int = 0  # how much of K one trip of a product's loop may take
    few_rows: int = 0  # if the products with a transposed B have so many rows, or fewer


_EARLY_DEPTH = 16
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
    histograms: dict[Op, Histogram]
    batches: dict[Op, Batch]
    stored_extents: dict[tuple[int, int], V]

    def __init__(
        self, b: Builder, module: Module, effects: Effects, plan: Plan, options: Options
    ) -> None:
        self.b, self.module, self.effects, self.plan, self.options = (
            b,
            module,
            effects,
            plan,
            options,
        )
        self.thread = abi.THREAD.at(b.args[0])
        self.job = abi.JOB.at(self.thread["job"])
        self.arena = Arena(b)
        self.prefetcher = Prefetcher(b)
        self.values: dict[Value, Any] = {}  # a Tile or a View; tokens have no entry
        self.destinations: dict[Value, Stored] = {}  # where a value will have to go in the end
        # Loads left in memory that may be written, each with its box and whether that is so.
        self.sunk_loads: dict[Tile, tuple[Box, V]] = {}
        self.frames: dict[Op, Any] = {}  # the control-flow ops that are open
        self.block_id: list[V] = []
        self.grid: list[V] = []
        self.blocks: list[V] = []  # along each axis of the grid, once they are resized
        self.work = 0  # rough cycles of the code emitted so far, with each loop counted once
        self.highest_cost = 0  # of the tiles that loops have evaluated
        self.uses_pack_cache = self.is_lazy = False
        self.prefetched_stores: set[Op] = set()  # stores whose memory a product has prefetched
        self.fused_stores: dict[Op, V] = {}  # and those that one may have done, with whether it has
        self.done: set[Op] = set()  # ops that were lowered before their turn
        self.next_block = b.fresh("next_block")

    @functools.cached_property
    def sides(self) -> dict[tuple[Value, int], AxisClass]:
        return {axis: side for side in sides_of(self.plan.function) for axis in side.axes.items()}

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
                if op not in self.plan.hoisted and op not in self.done:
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
        if op in self.plan.dead:
            return
        self.b.hint = safe_name(op.result.name if op.results and op.result.name else op.name)
        if op.name in self.plan.COMMENTED:
            self.b.comment(f"{op.name}, line {(op.location.origin or op.location).line}")
        RULES[op.name](self, op)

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
            with b.when(limit.ne(abi.NO_LIMIT) if self.plan.spins else thread["block"] >= limit):
                b.ret()
