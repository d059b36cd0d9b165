"""Ops that move or combine the elements of a tile, and those that read the grid."""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.ir.effects import is_pointer
from tilejit.ir.match import rounds_plainly
from tilejit.ir.nodes import Bounded, DivBy, Op
from tilejit.rust.translate import syntax
from tilejit.rust.translate.arithmetic import define_from_unsigned, unsigned
from tilejit.rust.translate.syntax import Missing, listed
from tilejit.rust.translate.writer import Writer, rule

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}
_REDUCED = (t.F16, t.BF16, t.F32, t.F64, t.I32, t.I64)
_CLOSURES = {"addf": "+", "addi": "+", "ori": "|", "xori": "^"}  # the crate's identity is always 0


@rule("reshape", "broadcast")
def _reshape(writer: Writer, op: Op) -> None:
    source = op["source"]
    text = (
        writer.tile(source) if syntax.is_primitive(source.type) else writer.code(source).within(0)
    )
    writer.define_tile(op.result, f"{text}.{op.name}({syntax.shape(op.result.shape)})")


@rule("splat")
def _splat(writer: Writer, op: Op) -> None:
    shape = syntax.shape(op.result.shape)
    writer.define(op.result, f"broadcast_scalar({writer.scalar(op['source'])}, {shape})")


@rule("iota")
def _iota(writer: Writer, op: Op) -> None:
    writer.define(op.result, f"iota({syntax.shape(op.result.shape)})", False)


@rule("permute", "cat", "extract", "insert")
def _move(writer: Writer, op: Op) -> None:
    if is_pointer(op.result):
        raise Missing("such op for pointers")
    tiles = [
        writer.tile(v) for name, group in op.operands.items() if name != "indices" for v in group
    ]
    if op.name == "permute":
        last = syntax.array(op.attrs["permutation"])
    elif op.name == "cat":
        last = str(op.attrs["dim"])
    else:
        last = f"[{listed(map(writer.tile, op.operands['indices']))}]"
    writer.define_tile(op.result, f"{op.name}({listed([*tiles, last])})", False)


@rule("get_tile_block_id", "get_num_tile_blocks")
def _grid(writer: Writer, op: Op) -> None:
    noun = "block" if op.name == "get_tile_block_id" else "blocks"
    names = [
        writer.variable(v, f"{noun}_{axis}") for v, axis in zip(op.results, "xyz", strict=True)
    ]
    writer.lines.append(f"let ({listed(names)}): (i32, i32, i32) = {op.name}();")


@rule("assume")
def _assume(writer: Writer, op: Op) -> None:
    predicate, value = op.attrs["predicate"], op["value"]
    if isinstance(predicate, Bounded | DivBy):
        numbers = ["None" if n is None else f"Some({n})" for n in predicate]
        name = "bounds" if isinstance(predicate, Bounded) else "div_by"
        numbers[0] = str(predicate.divisor) if isinstance(predicate, DivBy) else numbers[0]
    else:
        name, numbers = "same_elements", [f"[{listed(predicate.sizes)}]"]
    op.result.name = op.result.name or value.name
    writer.define(op.result, f"assume_{name}_raw({listed([writer.text(value), *numbers])})", False)


def _combiner(op: Op) -> Op:
    """The body's one op."""
    *ops, last = op.regions[0].ops
    if len(op.results) > 1:
        raise Missing(f"'{op.name}' of several tiles at once, as an argmax needs")
    if (
        len(ops) != 1
        or last.inputs != ops[0].results
        or set(ops[0].inputs) != set(op.regions[0].args)
    ):
        raise Missing(f"'{op.name}' whose body is more than one op")
    attrs = ops[0].attrs
    if (
        attrs.get("propagate_nan")
        or attrs.get("flush_to_zero")
        or ("rounding_mode" in attrs and not rounds_plainly(attrs))
    ):
        raise Missing(
            f"'{op.name}' that propagates NaN, flushes to zero or rounds in one direction"
        )
    return ops[0]


def _closure(op: Op, combiner: Op) -> str:
    """The identity, and the function."""
    element = op.inputs[0].element
    if combiner.name not in _CLOSURES or element not in (*_REDUCED, t.I1, t.I8):
        raise Missing(f"'{op.name}' by '{combiner.name}' on {element}")
    zero = syntax.literal(0, element) or f"{element}::ZERO"
    return f"{zero}, |a, b| a {_CLOSURES[combiner.name]} b"


@rule("reduce")
def _reduce(writer: Writer, op: Op) -> None:
    combiner, source, axis = _combiner(op), op.inputs[0], op.attrs["dim"]
    kind = _REDUCTIONS.get(combiner.name[:-1])
    if not kind or source.element not in _REDUCED:
        raise Missing(f"'reduce' by '{combiner.name}' on {source.element}")
    if combiner.attrs.get("signedness") == "unsigned":
        define_from_unsigned(
            writer, op.result, f"reduce_{kind}({unsigned(writer, source)}, {axis})"
        )
    else:
        writer.define_tile(op.result, f"reduce_{kind}({writer.text(source)}, {axis})", False)


@rule("scan")
def _scan(writer: Writer, op: Op) -> None:
    """The crate scans along the first axis, whichever it is told."""
    source, axis = op.inputs[0], op.attrs["dim"]
    direction = "Reverse" if op.attrs["reverse"] else "Forward"
    rest = f"0, reverse::{direction}, {_closure(op, _combiner(op))}"
    if not axis:
        return writer.define(op.result, f"scan({writer.text(source)}, {rest})", False)
    order = list(range(len(source.shape)))
    order[0], order[axis] = axis, 0
    type = syntax.tile_type(t.TileType(tuple(source.shape[n] for n in order), source.element))
    turned = writer.let("permuted", type, f"permute({writer.text(source)}, {syntax.array(order)})")
    scanned = writer.let("scanned", type, f"scan({turned}, {rest})")
    writer.define(op.result, f"permute({scanned}, {syntax.array(order)})", False)
