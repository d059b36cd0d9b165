"""Lets a cuTile kernel take reversed views such as `x[::-1]`, which its front end rules out."""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.ir.module import Module
from tilejit.ir.nodes import Block, Bounded, Op, Value
from tilejit.ir.verifier import verify

_WIDE = t.TileType((), t.I64)


def allow_negative_strides(module: Module) -> None:
    for entry in module.entries:
        _rewrite(entry.body)
        entry.number_ops()
    verify(module)
    module.source = str(module)


def _rewrite(block: Block) -> None:
    ops: list[Op] = []
    for op in block.ops:
        for region in op.regions:
            _rewrite(region)
        if op.name == "assume" and isinstance(op.attrs["predicate"], Bounded):
            op.attrs["predicate"] = Bounded(None, None)  # it may promise that a stride is positive
        elif op.name == "make_tensor_view":
            # Strides are unsigned, so only a 64-bit one can step backwards, by wrapping around.
            for group in ("dynamicShape", "dynamicStrides"):
                op.operands[group] = [_widened(value, op, ops) for value in op.operands[group]]
        ops.append(op)
    block.ops = ops


def _widened(value: Value, user: Op, ops: list[Op]) -> Value:
    if value.type == _WIDE:
        return value
    extend = Op("exti", user.location)
    extend.operands, extend.attrs = {"source": [value]}, {"signedness": "signed"}
    extend.add_results([_WIDE])
    ops.append(extend)
    return extend.result
