"""The microkernel for one row and a transposed B whose columns lie whole pages apart.

Eight such columns in step fill a set of the L1 cache, and any other line then pushes one out. So
they go in four groups of four, each a quarter of a page behind the last. Two groups share a vector,
in alternate lanes, so their factors come from a table of pairs. Each sum keeps its order.
"""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.lowering.codegen.core.prefetch import fetch
from tilejit.lowering.codegen.gemm.shape import Call, Shape, TransposedB
from tilejit.lowering.codegen.gemm.transpose import PIECE_BYTES, across
from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.target.machine import LINE, Machine
from tilejit.lowering.target.tuning import Prefetch, Prefetching

PAGE = 4096  # columns a multiple of this apart share the L1 cache's sets
_GROUPS, _COLUMNS = 4, 4  # in each
_LANES = 2 * _COLUMNS
_LAG = PAGE // _GROUPS // 4  # elements
_TRIP = PIECE_BYTES // 4
_DEEPEST = 8192  # elements of K in the table


def may_skew(machine: Machine, shape: Shape) -> bool:
    """Narrow elements take longer to transpose than to fetch, and gain nothing."""
    source = shape.transposed_b
    is_plain = source and source.element is t.F32 and not source.conversions and not shape.apart
    fits = (shape.rows, shape.lanes, shape.strip) == (1, _LANES, _GROUPS * _COLUMNS)
    return bool(machine.tuning.skews_columns and is_plain and fits and shape.k >= _LANES)


def suits_skewing(b: Builder, shape: Shape, call: Call) -> V:
    """Whether the pairs make one long product of whole strips."""
    depth = call.length * shape.k
    is_long = (depth >= _GROUPS * _LAG) & (depth <= _DEEPEST)
    suits = b.variable(is_long & call.rows.eq(1))
    with b.when(suits.get()):
        first = call.pair(b.i64(0))
        suits.set((first["b_stride"] & PAGE - 1).eq(0) & (first["width"] >= call.columns))
        with b.loop(call.length, 1) as number:
            suits.set(suits.get() & call.adjoin(number - 1, number, shape))
    return suits.get()


def add_skewed(b: Builder, shape: Shape, source: TransposedB, call: Call) -> None:
    """A leg lasts from one group's move to the next strip until the next group's."""
    first, depth = call.pair(b.i64(0)), call.length * shape.k
    table, stride = _pairs_of_factors(b, first["a"], depth), first["b_stride"]
    count = call.columns.op("udiv", _COLUMNS)  # of groups in all the strips
    with b.loop(count + (_GROUPS - 1)) as leg:
        turn, places, starts, steps, at_work = leg & _GROUPS - 1, [], [], [], []
        for group in range(_GROUPS):
            legs_done = turn - group & _GROUPS - 1
            number = leg - legs_done
            # Before its start and after its end, it multiplies others' columns and stores nothing.
            at_work.append(number.compare("ult", count))
            column = at_work[-1].select(number, group) * _COLUMNS
            steps.append((turn < group).select(depth, 0) + (turn - group) * _LAG)
            places.append(call.out.offset(column, "float"))
            starts.append(first["b"].offset(column * stride).offset(steps[-1], "float"))
        _fetch_starts(shape.prefetch, first["b"].offset((leg + 1) * _COLUMNS * stride), stride)
        length = turn.eq(_GROUPS - 1).select(depth - (_GROUPS - 1) * _LAG, _LAG)
        factors = [table.offset(step, "double") for step in steps[::2]]
        sums = [place.load("float", _COLUMNS) for place in places]
        sums = _take_leg(shape.prefetch.columns_of_b, source, sums, starts, stride, factors, length)
        for is_at_work, place, total in zip(at_work, places, sums, strict=True):
            with b.when(is_at_work):
                place.store(total)


def _fetch_starts(policies: Prefetching, corner: V, stride: V) -> None:
    """Of the group that moves next, for which its own prefetches come too late."""
    b = corner.b
    with b.loop(policies.columns_of_b.distance, step=LINE) as offset:
        for column in range(_COLUMNS):
            fetch(policies.distant_rows, corner.offset(stride * column + offset))


def _alternated(evens: V, odds: V) -> V:
    return evens.shuffle([n // 2 + n % 2 * evens.lanes for n in range(2 * evens.lanes)], odds)


def _pairs_of_factors(b: Builder, row: V, depth: V) -> V:
    """Each element of the row, and then the one a lag before it, going round."""
    table = b.stack(f"[{_DEEPEST} x double], align 64", "factors")
    with b.loop(depth, step=_LANES) as step:
        earlier = (step < _LAG).select(depth, 0) + step - _LAG
        now, before = (row.offset(at, "float").load("float", _LANES) for at in (step, earlier))
        table.offset(step, "double").store(_alternated(now, before))
    return table


def _take_leg(
    policy: Prefetch,
    source: TransposedB,
    sums: list[V],
    starts: list[V],
    stride: V,
    factors: list[V],
    length: V,
) -> list[V]:
    """`sums` and `starts` are each group's, and `factors` each vector's."""
    b = stride.b
    totals = [b.variable(_alternated(*sums[n : n + 2])) for n in range(0, _GROUPS, 2)]
    # Frozen, or LLVM would keep a pointer for each column, and run out of registers.
    offsets = [b.i64(0), stride.frozen(), stride.frozen() * 2, (stride * 3).frozen()]
    bases = [b.variable(start) for start in starts]
    with b.loop(length, step=_TRIP) as step:
        # Four trips read a line of each column, so each fetches for a quarter of them.
        ahead = (step.op("udiv", _TRIP) & 3) * stride + policy.distance
        for vector, (total, table) in enumerate(zip(totals, factors, strict=True)):
            groups = [base.get().frozen() for base in bases[2 * vector : 2 * vector + 2]]
            for group in groups:
                fetch(policy, group.offset(ahead))
            columns = (group.offset(offset) for offset in offsets for group in groups)
            pieces = [column.load("float", _TRIP) for column in columns]
            for k, terms in enumerate(across(pieces, source)):
                pair = table.offset(step, "double").offset(k, "double").load("double")
                factor = pair.splat(_COLUMNS).bitcast("float")
                total.set(factor.intrinsic("fmuladd", terms, total.get()))
        for base in bases:
            base.set(base.get().offset(PIECE_BYTES))
    return [total.get().shuffle(range(odd, _LANES, 2)) for total in totals for odd in (0, 1)]
