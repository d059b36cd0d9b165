"""Lets a K loop put its finished sums straight into the array that the kernel stores them to.

The cache misses of those stores then pass while the next sums are made. Where the sums have more to
go through, the microkernel can at least fetch the lines that they will end in.
"""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.ir.match import is_block_invariant, is_plain_access
from tilejit.ir.nodes import Op, Value
from tilejit.ir.shapes import axis_bits
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.gemm.shape import Shape
from tilejit.lowering.codegen.memory.access import Output
from tilejit.lowering.llvmir.values import V


class Epilogue:
    def __init__(self, ctx: Context, result: Value, output: Output) -> None:
        self.ctx, self.output = ctx, output
        sides = [list(bits) for bits in reversed(axis_bits(result.shape[-2:]))]
        self._fits = sides == [list(axis.bits) for axis in output.box.axes]
        self._is_plain = self._fits and _is_only_stored(ctx, result, output.store)
        self._narrows_to = None if output.box.element is result.element else output.box.element

    def suited(self, shape: Shape) -> Shape:
        if self.ctx.takes(
            "epilogue", (self._is_plain and not shape.apart, "the sums go through more ops")
        ):
            return shape._replace(has_epilogue=True, narrows_to=self._narrows_to)
        # Other CPUs get these lines from the prefetch queue.
        is_wanted = self._fits and bool(shape.prefetch.result)
        return shape._replace(fetched_size=self.output.box.element.bytes * is_wanted)

    def place(self, shape: Shape, sums: V, are_complete: V) -> tuple[V, V]:
        """The `result` and the `pitch` of the product's last call, whose `out` is `sums`."""
        b, (store, box, is_exact) = self.ctx.b, self.output
        memory, pitch = box.origin.cast("inttoptr", "ptr"), box.axes[-1].stride.value(b)
        if not shape.has_epilogue:
            return memory, pitch
        direct = are_complete & is_exact & box.is_whole() & box.is_nested()
        if "view" in store.operands:
            direct &= self.ctx.values[store["view"]].trusted
        self.ctx.fused_stores[store] = direct
        return direct.select(memory, sums), direct.select(pitch, shape.n * shape.size)


def _is_only_stored(ctx: Context, result: Value, store: Op) -> bool:
    """As it is or rounded to 16 bits, and before anything else can happen."""
    uses, value = ctx.uses, result
    while len(uses.users[value]) == 1 and _is_on_the_way(ctx, uses.users[value][0]):
        value = uses.users[value][0].result
    if uses.users[value] != [store] or not is_plain_access(store) or not result.op:
        return False
    between = uses.block_of[store].ops[uses.position[result.op] + 1 : uses.position[store]]
    is_quiet = all(is_block_invariant(op) or op.name == "join_tokens" for op in between)
    return is_quiet and value in (store.optional("tile"), store.optional("value"))


def _is_on_the_way(ctx: Context, op: Op) -> bool:
    if op.name != "ftof" or op.inputs[0].element is not t.F32:
        return op.name == "reshape"
    quick = (t.BF16, t.F16) if ctx.b.machine.converts_f16 else (t.BF16,)
    return op.result.element in quick and op.attrs["rounding_mode"] == "nearest_even"
