"""Finds the kernels that only wait for memory, and so gain nothing from the widest registers."""

from __future__ import annotations

from tilejit.ir.nodes import Op
from tilejit.lowering.codegen.core.context import Context
from tilejit.lowering.codegen.core.loops import CHEAP
from tilejit.lowering.schedule.gemm import form_of

_MAY_BE_BUSY = "for", "loop", "reduce", "scan"


def is_memory_bound(ctx: Context) -> bool:
    """Call once the kernel is lowered."""
    if ctx.plan.products:
        return all(_has_half_vectors_of_sums(ctx, op) for op in ctx.plan.products)
    ops = ctx.plan.function.body.walk()
    return ctx.highest_cost <= CHEAP and not any(op.name in _MAY_BE_BUSY for op in ops)


def _has_half_vectors_of_sums(ctx: Context, product: Op) -> bool:
    if product not in ctx.plan.long_products.values() or product.result.element.bytes > 4:
        return False
    return form_of(ctx, product, in_k_loop=True).transposed_rows > 0
