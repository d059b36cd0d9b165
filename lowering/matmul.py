"""Rules for `mmaf`, `mmai` and `mmaf_scaled`, and for a loop that accumulates one product."""

from __future__ import annotations

import functools

from tilejit.ir import types as t
from tilejit.ir.nodes import Op, Value
from tilejit.lowering import abi
from tilejit.lowering.builder import V
from tilejit.lowering.context import Context, lowers
from tilejit.lowering.convert import narrow, widen
from tilejit.lowering.dots import NOTE_BYTES, Caution, dot_for
from tilejit.lowering.elements import register_kind
from tilejit.lowering.index import axis_bits, bits_of_value, log2
from tilejit.lowering.loops import define, materialize, write
from tilejit.lowering.memory import next_store
from tilejit.lowering.microkernel import PAIR, Call, Shape, multiply, shape_for, spread
from tilejit.lowering.packing import Operand, Place
from tilejit.lowering.stored import Stored
from tilejit.lowering.tiles import Map, Tile, Uniform, remap
from tilejit.lowering.wishes import Wishes

_LONGEST_LIST = 512
_TURNED_ROWS = 32
_BATCH_BYTES = 512 << 10
_EXACT_F32_DEPTH = 256  # so many products of two bytes add up exactly in f32


def _as_float(tile: Tile, wide: t.Scalar) -> Tile:
    element = tile.element
    if element is wide:
        return tile
    return Map(
        lambda value: widen(value, element).cast("fpext", register_kind(wide)), wide, [tile], 2
    )


def _is_zero(tile: Tile) -> bool:
    return isinstance(tile, Uniform) and repr(tile.value.known) in ("0", "0.0")


def _shape(ctx: Context, op: Op, element: t.Element, turned: bool = False) -> Shape:
    (m, k), n, dot = op["lhs"].shape[-2:], op["rhs"].shape[-1], dot_for(ctx.b.target, op)
    kind, words = (dot.kind, k // dot.group) if dot else (register_kind(element), k)
    m, n = (n, m) if turned else (m, n)
    return shape_for(ctx.b.target, kind, m, n, words)._replace(dot=dot)


def _operands(
    ctx: Context, op: Op, lhs: Tile, rhs: Tile, turned: bool = False
) -> tuple[Shape, Operand, Operand]:
    shape, k = _shape(ctx, op, lhs.element, turned), op["lhs"].shape[-1]
    if turned:
        lhs, rhs = _transposed(rhs, shape.m), _transposed(lhs, k)
    a = Operand(ctx, lhs, k, k, 2 * op.serial, shape.dot)
    b = Operand(ctx, rhs, shape.n, shape.strip, 2 * op.serial + 1, shape.dot, k // shape.k)
    ctx.work += shape.m * shape.n * shape.k // (2 * shape.lanes)
    return shape._replace(a_in_place=a.row_stride is not None), a, b


def _transposed(matrix: Tile, columns: int) -> Tile:
    row_bits = matrix.bits - log2(columns)
    return remap(matrix, matrix.bits, [*range(row_bits, matrix.bits), *range(row_bits)])


def _is_better_turned(ctx: Context, op: Op) -> bool:
    """Whether to compute the transpose: for few rows, transposing B costs more than multiplying."""
    (m, n), lanes, axis, value = op.result.shape, ctx.b.target.lanes, 0, op["rhs"]
    while value.op and value.op.name in ("ftof", "assume", "permute"):
        axis = value.op.attrs["permutation"][axis] if value.op.name == "permute" else axis
        value = value.op.inputs[0]
    if op.name != "mmaf" or not value.op or value.op.name != "load_view_tko":
        return False
    view, in_place = value.op["view"].view, value.element is op["rhs"].element is op.result.element
    fewest = lanes if in_place else 2 * lanes
    return view.tensor.strides[view.dim_map[axis]] == 1 and fewest <= m <= min(_TURNED_ROWS, n // 2)


def _depth(shape: Shape, left: Operand, right: Operand) -> V:
    """How much of K counts. Of the zero products in its padding one stays, for the sum's sign."""
    if not (left.pads_with_zeros and right.pads_with_zeros):
        return left.ctx.b.i64(shape.k)
    depth = left.extent(of_rows=False).intrinsic("smax", right.extent(of_rows=True))
    return (depth + (1 << right.woven_bits) >> right.woven_bits).intrinsic("smin", shape.k)


def _admit(caution: Caution, pair: abi.Record, left: Operand, right: Operand) -> None:
    caution.admit(pair["a"].offset(left.size), pair["b"].offset(right.size), 1 << left.column_bits)


def _set(pair: abi.Record, side: str, place: Place) -> None:
    pair[side], pair[f"{side}_stride"], pair[f"{side}_strip"] = place


def _multiply_once(ctx: Context, op: Op, lhs: Tile, rhs: Tile, out: Stored, fresh: bool) -> None:
    b, (shape, left, right) = ctx.b, _operands(ctx, op, lhs, rhs)
    if shape.m <= abi.FEW_ROWS and right.row_stride is not None:
        shape = shape.for_few_rows()
    buffers = [ctx.arena.allocate(operand.room) for operand in (left, right)]
    pair = PAIR.new(b)
    _set(pair, "a", left.place(b.const("i1", 1), False, buffers[0].touch()))
    in_place = b.const("i1", shape.thin or right.is_packed_already)
    _set(pair, "b", right.place(in_place, False, buffers[1].touch()))
    sizes, nothing = (b.i64(shape.m), b.i64(shape.n)), (b.const("ptr", 0),) * 2
    call = Call(out.touch(), pair.pointer, b.i64(1), b.const("i1", fresh), *sizes, *nothing)
    caution = shape.dot and Caution(b, shape.dot, None if fresh else out)
    if caution:
        _admit(caution, pair, left, right)
    multiply(b, shape, call, caution.take() if caution else None)
    for buffer in buffers:
        buffer.touch()
    for operand in (left, right):
        if isinstance(operand.leaf, Stored):
            operand.leaf.touch()


def _product(
    ctx: Context, op: Op, lhs: Tile, rhs: Tile, initial: Tile | None, out: Stored
) -> Stored:
    """`initial + lhs x rhs`, for each matrix of the batch."""
    fresh = initial is None or _is_zero(initial)
    if initial is not None and not fresh:
        write(ctx, initial, out)
    batches = op.result.shape[0] if len(op.result.shape) == 3 else 1
    count, before = log2(batches), ctx.work
    with ctx.b.loop(batches) as batch:
        picked = bits_of_value(batch, count)
        left, right = (
            remap(x, x.bits - count, [*range(x.bits - count), *picked]) for x in (lhs, rhs)
        )
        corner = out.touch().offset(batch * (out.element.bytes << out.bits - count))
        matrix = Stored(corner, out.element, out.strides[: out.bits - count], out.buffers)
        _multiply_once(ctx, op, left, right, matrix, fresh)
        out.touch()
    ctx.work = before + (ctx.work - before) * batches
    return out


def _scratch(ctx: Context, element: t.Scalar, like: Value) -> Stored:
    return ctx.new_tile(element, log2(like.tile.size))


@lowers("mmaf")
def _mmaf(ctx: Context, op: Op) -> None:
    element = op.result.element
    wide = t.F64 if element is t.F64 else t.F32
    lhs, rhs, dot = ctx.tile(op["lhs"]), ctx.tile(op["rhs"]), dot_for(ctx.b.target, op)
    lhs, rhs = dot.operands(lhs, rhs) if dot else (_as_float(lhs, wide), _as_float(rhs, wide))
    if op in ctx.frames:
        ctx.frames[op].add(lhs, rhs)
        return
    out = ctx.home(op.result) if element is wide else _scratch(ctx, wide, op.result)
    result: Tile = _product(ctx, op, lhs, rhs, _as_float(ctx.tile(op["acc"]), wide), out)
    if element is not wide:
        result = Map(lambda value: narrow(value, element), element, [result], 2)
    define(ctx, op.result, result)


@lowers("mmai")
def _mmai(ctx: Context, op: Op) -> None:
    if not (dot := dot_for(ctx.b.target, op)):
        _mmai_in_floats(ctx, op)
        return
    lhs, rhs = dot.operands(ctx.tile(op["lhs"]), ctx.tile(op["rhs"]))
    if op in ctx.frames:
        ctx.frames[op].add(lhs, rhs)
    else:
        define(
            ctx, op.result, _product(ctx, op, lhs, rhs, ctx.tile(op["acc"]), ctx.home(op.result))
        )


def _mmai_in_floats(ctx: Context, op: Op) -> None:
    """Floats multiply as fast as integers do without VNNI, and these sums are exact in them."""
    wide = t.F32 if op["lhs"].shape[-1] <= _EXACT_F32_DEPTH else t.F64

    def convert(signed: bool, value: V) -> V:
        return value.resize("i32", signed).cast("sitofp", register_kind(wide))

    def accumulate(acc: V, product: V) -> V:
        if wide is t.F32:
            return acc.intrinsic("sadd.sat", product.cast("fptosi", "i32"))
        total = acc.cast("sitofp", "double") + product
        return (
            total.intrinsic("maxnum", -(2.0**31))
            .intrinsic("minnum", 2.0**31 - 1)
            .cast("fptosi", "i32")
        )

    lhs, rhs = (
        Map(
            functools.partial(convert, op.attrs[f"signedness_{n}"] == "signed"),
            wide,
            [ctx.tile(op[n])],
            2,
        )
        for n in ("lhs", "rhs")
    )
    product = _product(ctx, op, lhs, rhs, None, _scratch(ctx, wide, op.result))
    define(ctx, op.result, Map(accumulate, t.I32, [ctx.tile(op["acc"]), product], 6))


@lowers("mmaf_scaled")
def _mmaf_scaled(ctx: Context, op: Op) -> None:
    """In f64, because one scale alone can take an operand past the range of f32."""
    group = log2(op["lhs"].tile.size // op["lhs_scale"].tile.size)
    factors = []
    for name, low in (("lhs", 0), ("rhs", log2(op["rhs"].shape[-1]))):
        tile, scales = ctx.tile(op[name]), _as_float(ctx.tile(op[f"{name}_scale"]), t.F64)
        picks = [n for n in range(tile.bits) if not low <= n < low + group]
        spread = remap(materialize(ctx, scales), tile.bits, picks)
        factors.append(Map(V.__mul__, t.F64, [_as_float(tile, t.F64), spread]))
    initial = _as_float(ctx.tile(op["acc"]), t.F64)
    total = _product(ctx, op, factors[0], factors[1], initial, _scratch(ctx, t.F64, op.result))
    define(ctx, op.result, Map(lambda value: value.cast("fptrunc", "float"), t.F32, [total]))


def may_be_long(ctx: Context, op: Op) -> bool:
    """Integer sums that are made in floats are exact only for one op at a time."""
    return op.name == "mmaf" or dot_for(ctx.b.target, op) is not None


class LongProduct:
    """An accumulator that a loop only multiplies into. Each trip just lists its operands."""

    def __init__(self, ctx: Context, op: Op, initial: Tile, result: Value) -> None:
        b, element = ctx.b, op.result.element
        self.ctx, self.op = ctx, op
        self.turned = _is_better_turned(ctx, op)
        shape = _shape(ctx, op, element, self.turned)
        m, n, k = shape.m, shape.n, shape.k
        # After packing this many pairs, multiply them, and meanwhile fetch the next ones' sources.
        self.batch = max(1, min(shape.depth // 2, _BATCH_BYTES // (k * (m + n) * shape.size)))
        self.wishes, self.output = Wishes(ctx.arena, k), next_store(ctx, op)
        self.out = ctx.new_tile(element, initial.bits)
        self.fresh = b.variable(b.const("i1", _is_zero(initial)), "fresh")
        if not _is_zero(initial):
            write(ctx, _transposed(initial, m) if self.turned else initial, self.out)
        self.caution = shape.dot and Caution(b, shape.dot, None if _is_zero(initial) else self.out)
        self.pairs = ctx.arena.allocate(_LONGEST_LIST * PAIR.size, "pairs")
        sizes = (side * k * element.bytes + NOTE_BYTES for side in (m, n))
        self.private = [ctx.arena.allocate(size * self.batch, "packed") for size in sizes]
        self.count, self.slots = b.variable(b.i64(0), "pairs"), b.variable(b.i64(0), "slots")
        self.thin = b.variable(b.const("i1", 0), "thin")
        self.shapes: list[Shape] = []
        # Rows of padding all give the same row of results, so only the first is computed until the
        # end; columns likewise. These are the rows and columns that differ, and those computed.
        self.differing = [b.variable(b.i64(0 if _is_zero(initial) else size)) for size in (m, n)]
        self.computed = [b.variable(b.i64(size)) for size in (m, n)]
        kept = [self._kept(result, bits) for bits in axis_bits(result.shape)]
        self.kept = kept[::-1] if self.turned else kept

    def _kept(self, result: Value, bits: range) -> V:
        """How many leading rows, or columns, the kernel goes on to store."""
        size = self.ctx.b.i64(1 << len(bits))
        if self.output and self.ctx.plan.only_reaches(result, self.output.store):
            for axis in self.output.box.axes:
                if list(axis.bits) == list(bits):
                    return self.output.is_exact.select(axis.high.intrinsic("smax", 1), size)
        return size

    def add(self, lhs: Tile, rhs: Tile) -> None:
        b, (shape, left, right) = self.ctx.b, _operands(self.ctx, self.op, lhs, rhs, self.turned)
        shape = shape._replace(long=True, apart=self.op in self.ctx.plan.summed_apart)
        if shape.has_narrow_strips and shape.n >= 4 * shape.strip and shape.m > abi.FEW_ROWS:
            shape = shape._replace(a_in_place=False)  # each strip reads A again, so packing pays
        rows, columns = left.extent(of_rows=True), right.extent(of_rows=False)
        for variable, extent in zip(self.differing, (rows, columns), strict=True):
            variable.set(variable.get().intrinsic("smax", extent))
        may_be_thin = right.row_stride is not None and self.ctx.options.short_arrays
        thin = (rows <= abi.FEW_ROWS) & may_be_thin | (shape.m <= abi.FEW_ROWS)
        self.shapes = [shape] * (thin.known != 1) + [shape.for_few_rows()] * (thin.known != 0)
        with b.when(self.count.get().eq(_LONGEST_LIST) | self.slots.get().eq(self.batch)):
            self._flush()  # not sooner, so that the last pairs are left for `finish`
        if thin.known is None:  # one list has one layout
            thin = self.count.get().eq(0).select(thin, self.thin.get())
        self.thin.set(thin)
        pair, packed = PAIR.at(self.pairs.touch(), self.count.get()), b.variable(b.const("i1", 0))

        def after_packing(operand: Operand) -> None:
            packed.set(1)
            if operand.load and (step := operand.step) is not None:
                self.wishes.add(operand.load.box, operand.load.box.origin + step * self.batch)

        for side, operand, in_place, buffer in (
            ("a", left, b.const("i1", shape.a_in_place), self.private[0]),
            ("b", right, thin, self.private[1]),
        ):
            private = buffer.touch().offset(self.slots.get() * operand.room)
            _set(pair, side, operand.place(in_place, True, private, after_packing))
        pair["depth"] = _depth(shape, left, right)
        if self.caution:
            _admit(self.caution, pair, left, right)
        self.count.set(self.count.get() + 1)
        self.slots.set(self.slots.get() + packed.get().resize("i64"))

    def _flush(self) -> None:
        b, shape, out, fresh = self.ctx.b, self.shapes[0], self.out.touch(), self.fresh.get()
        rows, columns = (
            (differing.get() + 1).intrinsic("smin", kept)
            for differing, kept in zip(self.differing, self.kept, strict=True)
        )
        columns = shape.rounded_columns(columns)
        before = [variable.get() for variable in self.computed]
        with b.when(~fresh & ((rows > before[0]) | (columns > before[1]))):
            spread(b, shape, out, *before)
        call = Call(
            out, self.pairs.touch(), self.count.get(), fresh, rows, columns, *self.wishes.take()
        )
        quick = self.caution.take() if self.caution else None
        b.either(
            self.thin.get() & (len(self.shapes) > 1),
            lambda: multiply(b, self.shapes[-1], call, quick),
            lambda: multiply(b, shape, call, quick),
        )
        for buffer in (*self.private, self.wishes.buffer):
            buffer.touch()
        self.computed[0].set(rows)
        self.computed[1].set(columns)
        for variable in (self.count, self.slots, self.fresh):
            variable.set(0)

    def finish(self) -> Tile:
        self.wishes.count.set(0)  # those tiles lie past the loop's end
        if self.output:
            self.wishes.add(self.output.box, self.output.box.origin)
        self._flush()
        b, (rows, columns) = self.ctx.b, (variable.get() for variable in self.computed)
        with b.when((rows < self.kept[0]) | (columns < self.kept[1]), rarely=True):
            spread(b, self.shapes[0], self.out.touch(), rows, columns)
        return _transposed(self.out, self.shapes[0].n) if self.turned else self.out
