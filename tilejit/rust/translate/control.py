"""Loops and branches. What they carry or give becomes a mutable variable."""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.ir.match import constant_of
from tilejit.ir.nodes import Block, Op, Value
from tilejit.ir.walk import carried_arguments
from tilejit.rust.translate import syntax
from tilejit.rust.translate.constants import filled, plain_literal
from tilejit.rust.translate.syntax import Missing
from tilejit.rust.translate.writer import Writer, mentions, rule


def _mutable(writer: Writer, value: Value, source: Value | None, hides: bool = False) -> str:
    """The crate wants a first value even for a variable that every path assigns."""
    type, first = value.type, writer.text(source) if source else None
    if first is None and isinstance(type, t.TileType):
        zero = plain_literal(0, type.element) if syntax.is_primitive(type) else None
        first = zero.text if zero else filled(writer, 0, type)[0]
    name = writer.fresh(
        value.name or ("token" if type is t.TOKEN else "state"),
        [source] if source and hides else [],
    )
    first = first or "new_token_unordered()"
    writer.lines.append(f"let mut {name}: {syntax.type_of(type)} = {first};")
    writer.bind(value, name)
    return name


def _carried(writer: Writer, op: Op) -> list[str]:
    pairs = zip(carried_arguments(op), op.operands["initValues"], strict=True)
    return [_mutable(writer, argument, first, hides=True) for argument, first in pairs]


def _without_last_continue(writer: Writer, body: Block) -> None:
    writer.block(body)
    if writer.lines[-1] == "continue;":
        writer.lines.pop()


@rule("for")
def _for(writer: Writer, op: Op) -> None:
    (lower, upper, step), counter = op.inputs[:3], op.regions[0].args[0]
    constant = constant_of(step)
    if op.attrs["unsignedCmp"] or not (
        counter.element is t.I32 or (counter.element is t.I64 and constant)
    ):
        raise Missing("`for` but over a signed i32, or over an i64 by a constant step")
    if constant is not None and not 0 < constant < 1 << 31:
        raise Missing(f"step of {constant}")
    span = f"{writer.text(lower)}..{writer.text(upper)}"
    if constant != 1 or counter.element is t.I64:
        span = f"({span}).step_by({constant or f'{writer.code(step).within(0)} as usize'})"
    names = _carried(writer, op)
    index = writer.fresh(counter.name or "i")
    writer.bind(counter, index)
    with writer.scope(
        f"for {index if writer.uses[counter] else '_'} in {span}", **{"continue": names}
    ):
        _without_last_continue(writer, op.regions[0])
    for result, name in zip(op.results, names, strict=True):
        writer.bind(result, name)
    writer.release([*names, index])


@rule("loop")
def _loop(writer: Writer, op: Op) -> None:
    names, results = _carried(writer, op), []
    spare = dict(zip(names, carried_arguments(op), strict=True))
    for result in op.results:  # a carried variable holds a result of its type, by name if it can
        fitting = [name for name, value in spare.items() if value.type == result.type]
        name = next((n for n in fitting if spare[n].name == result.name), fitting and fitting[0])
        results.append(name or _mutable(writer, result, None))
        spare.pop(results[-1], None)
    with writer.scope("loop", **{"continue": names, "break": results}):
        _without_last_continue(writer, op.regions[0])
    for result, name in zip(op.results, results, strict=True):
        writer.bind(result, name)
    writer.release([*names, *results])


def _given(arm: Block, place: int) -> Value | None:
    """What an arm yields, if that was there before the `if`."""
    value = arm.ops[-1].inputs[place]
    return None if value.op in arm.ops else value


def _is_empty(writer: Writer, arm: Block) -> bool:
    if not arm.ops:
        return True
    first = arm.ops[0]
    if first.name == "return":
        return "continue" not in writer.targets
    return first.name == "yield" and not any(first.attrs.get("assigned", ()))


@rule("if")
def _if(writer: Writer, op: Op) -> None:
    condition, (yes, no), names = writer.code(op["condition"]), op.regions, []
    firsts = [_given(no, place) or _given(yes, place) for place in range(len(op.results))]
    for result, first in zip(op.results, firsts, strict=True):
        names.append(_mutable(writer, result, first))
    for last in (arm.ops[-1] for arm in op.regions if op.results):
        pairs = zip(last.inputs, firsts, strict=True)
        last.attrs = {"assigned": [value is not first for value, first in pairs]}
    text = condition.text
    if _is_empty(writer, yes):
        text, yes, no = f"{condition.within(3)} == false", no, yes
    has_else = not _is_empty(writer, no)
    with writer.scope(f"if {text}", **{"yield": names}):
        writer.block(yes)
    if has_else:
        with writer.scope("else", **{"yield": names}):
            writer.block(no)
    writer.release(names)


@rule("yield", "continue", "break")
def _pass_on(writer: Writer, op: Op) -> None:
    wanted = op.attrs.get("assigned") or [True] * len(op.inputs)
    triples = zip(writer.targets[op.name], op.inputs, wanted, strict=True)
    moves = [
        (name, v, writer.text(v))
        for name, v, is_wanted in triples
        if is_wanted and writer.text(v) != name
    ]
    assignments = []
    for place, (name, value, text) in enumerate(moves):  # all at once, as the IR does
        if any(mentions(text, earlier) for earlier, *_ in moves[:place]):
            text = writer.let(f"next_{name}", syntax.type_of(value.type), text)
        assignments.append(f"{name} = {text};")
    writer.lines += assignments + [f"{op.name};"] * (op.name != "yield")


@rule("return")
def _return(writer: Writer, op: Op) -> None:
    """Outside a loop, nothing follows one."""
    if "continue" in writer.targets:
        writer.lines.append("return;")
