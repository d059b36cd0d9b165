"""`diff` never says `equivalent` where the interpreter tells two kernels apart."""

from random import Random

import numpy as np
import pytest

import tilejit
from tests.support.diff.edits import make_op
from tests.support.diff.mutants import survey
from tilejit.compare.flow import translate as flow
from tilejit.compare.flow.terms import Graph
from tilejit.compare.pairing import Pair
from tilejit.ir.nodes import Dense
from tilejit.ir.types import TileType

LANES, ROWS = 1024, 120
BYTES, MASK = f"tile<{LANES}xi8>", f"tile<{LANES}xi1>"
EDGES = [0, 1, -1, 2, 3, 7, 8, 15, 16, 100, 126, 127, -127, -128]
PREDICATES = ["equal", "not_equal", "less_than", "less_than_or_equal", "greater_than",
              "greater_than_or_equal"]  # fmt: skip


@pytest.mark.parametrize("first", range(0, 16, 8))
def test_no_mutant_that_runs_differently_is_equivalent(first):
    fates, wrong = survey(range(first, first + 8))
    assert not wrong, wrong[0]
    assert fates["different"] > 10
    assert fates["equivalent, and runs the same"] > 0


def test_the_survey_notices_an_unsound_rule(monkeypatch):
    monkeypatch.setattr(flow.Rewriter, "select", lambda self, condition, a, b: a)
    assert any(survey([seed])[1] for seed in range(180, 380, 4))  # few seeds show it


def _arithmetic(random):
    """Lines of i8 arithmetic on %x and %y, rich in the forms that the rules look for."""
    lines, values = [], ["%x", "%y"]

    def emit(text, type=BYTES):
        lines.append(f"%v{len(lines)} = {text} : {type}")
        return lines[-1].split()[0]

    def constant(choices=EDGES):
        return emit(f"constant <i8: {random.choice(choices)}>")

    def test(a, b):
        found = emit(f"cmpi {random.choice(PREDICATES)} {a}, {b}, {sign}", f"{BYTES} -> {MASK}")
        true = emit("constant <i1: true>", MASK)
        return emit(f"xori {found}, {true}", MASK) if random.random() < 0.3 else found

    while len(values) < ROWS:
        a, b = (
            constant() if random.random() < 0.3 else random.choice(values[:2] + values[-8:])
            for _ in "ab"
        )
        sign, kind = random.choice(["signed", "unsigned"]), random.randrange(8)
        if kind < 2:
            text = (
                f"{random.choice(['addi', 'subi', 'muli', 'andi', 'andi', 'ori', 'xori'])} {a}, {b}"
            )
        elif kind < 4:
            text = f"{random.choice(['mini', 'maxi'])} {a}, {b} {sign}"
        elif kind == 4:
            text = f"{random.choice([f'shri {a}, %s {sign}', f'shli {a}, %s'])}".replace(
                "%s", constant(range(8))
            )
        elif kind == 5:
            choices = random.choice([(a, b), (b, a), (a, values[-1])])
            values.append(emit(f"select {test(a, b)}, {', '.join(choices)}", f"{MASK}, {BYTES}"))
            continue
        else:
            b = random.choice(
                [constant([1, 2, 3, 16, 127, -2, -128]), emit(f"maxi {b}, {constant([1])} signed")]
            )
            if random.random() < 0.5:
                a = emit(f"subi {emit(f'addi {a}, {b}')}, {constant([1])}")
            rounding = random.choice(
                ["zero", "positive_inf", "negative_inf"][: 2 + (sign == "signed")]
            )
            text = random.choice(
                [f"divi {a}, {b} {sign} rounding<{rounding}>"] * 2 + [f"remi {a}, {b} {sign}"]
            )
        values.append(emit(text))
    return lines, values


def _storing(lines, values, inputs):
    tensor = f"tensor_view<{ROWS * LANES}xi8, strides=[1]>"
    view = f"partition_view<tile=({LANES}), {tensor}>"
    types = f"{BYTES}, {view}, tile<i32> -> token"
    text = [
        "entry @k(%out: tile<ptr<i8>>) {",
        *(
            f"%{n} = constant <i8: {row.tolist()}> : {BYTES}"
            for n, row in zip("xy", inputs, strict=True)
        ),
        f"%t = make_tensor_view %out, shape = [{ROWS * LANES}], strides = [1] : {tensor}",
        f"%view = make_partition_view %t : {view}",
        *lines,
    ]
    for n, value in enumerate(values):
        text.append(f"%i{n} = constant <i32: {n}> : tile<i32>")
        text.append(f"%s{n} = store_view_tko weak {value}, %view[%i{n}] : {types}")
    return tilejit.parse("\n".join([*text, "}"]))


def _rows(module):
    out = np.zeros((ROWS, LANES), np.int8)
    tilejit.compile(module, engine="interp").launch(1, out)
    return out


@pytest.mark.parametrize("seed", range(12))
def test_the_rewritten_form_of_a_value_computes_it_and_its_range_holds(seed):
    inputs = np.random.default_rng(seed).integers(-128, 128, (2, LANES))
    inputs[:, : len(EDGES) ** 2] = np.reshape(np.meshgrid(EDGES, EDGES), (2, -1))
    module = _storing(*_arithmetic(Random(seed)), inputs)
    expected, function = _rows(module), module.entries[0]
    graph, pair = Graph(), Pair((module, function), (module, function), None)
    terms = flow.Flow(pair.a, graph, lambda *_: False, {}, {}).values

    stores = [op for op in function.body.ops if op.name == "store_view_tko"]
    for op, row in zip(stores, expected, strict=True):
        low, high = terms[op["tile"]].range
        assert low <= row.min() <= row.max() <= high, op["tile"].name

    # Write the terms back as ops, with every scalar as a whole tile, and store those instead.
    ops, values, like = [], {}, stores[0]
    for term in graph.terms:
        if term.op == "splat":
            values[term] = values[term.args[0]]
        elif term.range and term.tile.element.bits <= 8:
            type = TileType((LANES,), term.tile.element)
            if term.op.startswith("constant"):
                bits = term.attrs.get("value") or (term.attrs["bits"],)
                ops.append(make_op("constant", like, type, {"value": Dense(type.element, bits)}))
            else:
                operands = {role: values[arg] for role, arg in term.operands}
                ops.append(make_op(term.op, like, type, term.attrs, **operands))
            values[term] = ops[-1].result
    for op in stores:
        op.operands["tile"] = [values[terms[op["tile"]]]]
    function.body.ops[:0] = ops
    np.testing.assert_array_equal(_rows(tilejit.parse(str(module))), expected)
