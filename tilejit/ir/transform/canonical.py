"""A function without what has no bearing on its machine code, so that equal ones can share it."""

from __future__ import annotations

import copy

from tilejit.ir.match import without_assumptions
from tilejit.ir.module import Module
from tilejit.ir.nodes import Function
from tilejit.ir.transform.rewrite import Copier
from tilejit.ir.walk import blocks_of


def canonical(function: Function) -> Function:
    """It has no hints for the GPU and no assumptions, and its ops are numbered anew."""
    new = Copier().function(function)
    for block in blocks_of(new):
        block.ops = [op for op in block.ops if op.name != "assume"]
        for op in block.ops:
            for name, group in op.operands.items():
                op.operands[name] = list(map(without_assumptions, group))
    new.number_ops()
    return new


def fingerprint(module: Module, function: Function) -> str:
    """Its text, but for its name: cuTile's names spell out constants, even unused ones."""
    unnamed = copy.copy(function)
    unnamed.name = "kernel"
    return module.text(False, [unnamed])
