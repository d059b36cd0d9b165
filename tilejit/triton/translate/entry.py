"""Translates a kernel."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from tilejit.errors import Location
from tilejit.ir import types as t
from tilejit.ir.nodes import Function, Value
from tilejit.ir.transform.builder import Tile
from tilejit.ir.transform.rewrite import remove_dead_ops
from tilejit.ir.verifier import verify_function
from tilejit.ir.walk import blocks_of
from tilejit.triton.translate import arithmetic, control, memory, printing, products
from tilejit.triton.translate.mlir import parse_functions
from tilejit.triton.translate.rules import Translator

# Importing these registers their rules.
_RULE_MODULES = arithmetic, control, memory, printing, products


class Source(NamedTuple):
    text: str  # Triton IR in MLIR's generic form
    name: str
    library: str  # Triton's own folder
    fuses: bool  # whether a product and the sum that it goes into are rounded once


def _fuse_multiply_adds(function: Function) -> None:
    uses = Counter(value for op in function.body.walk() for value in op.inputs)
    for block in blocks_of(function):
        products = {op.result for op in block.ops if op.name == "mulf" and uses[op.result] == 1}
        for op in block.ops:
            if (
                op.name != "addf"
                or op.result.element not in (t.F32, t.F64)
                or op.attrs["rounding_mode"] != "nearest_even"
            ):
                continue
            product, term = op.inputs if op["lhs"] in products else op.inputs[::-1]
            if product in products and product.op and product.op.attrs == op.attrs:
                op.name, op.operands = "fma", {**product.op.operands, "acc": [term]}


def translate(
    source: Source, ranks: Mapping[int, int], fixed: Mapping[int, int], index: t.Scalar = t.I32
) -> Function:
    """It has no tokens. Both mappings are by the position of a parameter of Triton's.

    A pointer is followed by its array's shape and strides, of the type `index`, as in cuTile.
    The `fixed` parameters are constants.
    """
    functions = parse_functions(source.text)
    entry = functions[source.name]
    b = Translator(functions, entry.location or Location(source.name), source.library)
    function, args = Function(source.name, b.location, is_entry=True), []
    function.body = b.block
    for number, (name, text) in enumerate(entry.regions[0][0].args):
        value = Value(b.type(text), re.sub(r"\W", "_", name[1:]))
        sizes = [
            f"{value.name}_{what}{axis}"
            for what in ("size", "stride")
            for axis in range(ranks.get(number, 0))
        ]
        b.block.args += [value, *(Value(t.TileType((), index), each) for each in sizes)]
        args.append(b.constant(fixed[number], value.element) if number in fixed else Tile(b, value))
    control.run_region(b, entry.regions[0], args, is_entry=True)
    b.op("return", [])
    if source.fuses:
        _fuse_multiply_adds(function)
    remove_dead_ops(function).number_ops()
    verify_function(function, {})
    return function
