"""Atomic additions of single numbers that nothing in the launch can observe, as in a total.

A thread holds back those that go to one address. It then adds them in turn, in one transaction.
"""

from __future__ import annotations

from tilejit.ir.effects import Origin, synchronises
from tilejit.ir.nodes import Op
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.memory.privatize import unobserved_additions
from tilejit.lowering.codegen.memory.transactions import added, cas_loop
from tilejit.lowering.llvmir.values import V
from tilejit.lowering.numerics.elements import register_kind

_LONGEST = 64


class Batch:
    def __init__(self, ctx: Context, op: Op, origin: Origin) -> None:
        b, self.b, self.element = ctx.b, ctx.b, op["arg"].element
        self.values = b.stack(f"[{_LONGEST} x i64]", "batch")
        self.pointer, self.count = b.variable(b.const("ptr", 0)), b.variable(b.i64(0), "held")
        self.longest = ctx.spans.is_apart(origin).select(b.i64(_LONGEST), 1)

    def add(self, pointer: V, value: V) -> None:
        with self.b.when(pointer.ne(self.pointer.get())):
            self.close()
        self.pointer.set(pointer)
        self.values.offset(self.count.get(), value.kind).store(value)
        self.count.set(self.count.get() + 1)
        with self.b.when(self.count.get().eq(self.longest)):
            self.close()

    def close(self) -> None:
        kind = register_kind(self.element)

        def add_all(old: V) -> V:
            total = self.b.variable(old, "total")
            with self.b.loop(self.count.get()) as number:
                value = self.values.offset(number, kind).load(kind)
                total.set(added(total.get(), value, self.element))
            return total.get()

        with self.b.when(self.count.get() > 0):
            cas_loop(self.pointer.get(), kind, 1, add_all, "seq_cst")
        self.count.set(0)


def open_backlogs(ctx: Context) -> dict[Op, Batch]:
    """None in a kernel that may wait: what it waits for could be waiting for its signal."""
    additions = dict(unobserved_additions(ctx))
    if any(synchronises(op) and op not in additions for op in ctx.plan.function.body.walk()):
        return {}
    singles = (op for op in additions if op["arg"].tile.size == 1)
    return {op: Batch(ctx, op, additions[op]) for op in singles}
