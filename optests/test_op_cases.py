import numpy as np
import pytest

import tilejit
from optests.older_cpus import OLDER_CPUS
from optests.op_cases import load_cases
from optests.op_coverage import INDEX, elements, index_text, uses
from tests.support.launching import applied
from tests.support.machines import as_if_large
from tilejit.ir import types as t
from tilejit.ir.table import OPS
from tilejit.runtime.specialize.reporting import collect_remarks


def launched(case, engine, capsys):
    """Checks the results, and returns their bits."""
    kernel = tilejit.compile(tilejit.parse(case.text, case.name), engine=engine)
    arguments, error = case.arguments(), None
    try:
        for _ in range(case.launches):
            kernel.launch(case.grid, *arguments)
    except tilejit.KernelError as failure:
        error = failure.message
    case.check(arguments, capsys.readouterr().out, error)
    return error or [np.asarray(each).tobytes() for each in arguments]


@pytest.mark.parametrize("case", load_cases(), ids=lambda case: case.name)
@pytest.mark.parametrize("engine", ["interp", "jit"])
def test_case(case, engine, capsys):
    launched(case, engine, capsys)


@pytest.mark.slow
@pytest.mark.parametrize("case", load_cases(), ids=lambda case: case.name)
@pytest.mark.parametrize("cpu", OLDER_CPUS)
def test_case_with_narrower_vectors(case, cpu, capsys, monkeypatch):
    monkeypatch.setenv("TILEJIT_CPU", cpu)
    launched(case, "jit", capsys)


@pytest.mark.slow
@pytest.mark.parametrize("case", load_cases(), ids=lambda case: case.name)
def test_turning_an_optimization_off_changes_no_bit(case, capsys, monkeypatch):
    """Turning off one that the case does not take would change no code."""
    as_if_large(monkeypatch)
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "1")  # for the order of atomics
    with collect_remarks() as remarks:
        expected = launched(case, "jit", capsys)
    for name in {"all", *applied(remarks)}:
        monkeypatch.setenv("TILEJIT_DISABLE", name)
        assert launched(case, "jit", capsys) == expected, name


def test_no_case_passes_when_nothing_runs():
    for case in load_cases():
        with pytest.raises(AssertionError):
            case.check(case.arguments())


def test_every_op_has_a_case():
    assert sorted(uses()) == sorted(OPS)


def test_every_type_has_a_case():
    seen = {element for found in uses().values() for _, op in found for element in elements(op)}
    assert seen == {*t.SCALARS, "ptr"}


def test_every_elementwise_op_has_a_case_for_each_type_it_takes():
    missing = []
    for name, spec in OPS.items():
        if spec.role == "elementwise":
            seen = set().union(*(elements(op) for _, op in uses()[name]))
            fields = [*spec.operands.values(), *spec.results.values()]
            for element in t.SCALARS.values():
                taken = any(f.constraint.accepts(t.TileType((2,), element)) for f in fields)
                if taken and element.name not in seen:
                    missing.append((name, element))
    assert missing == [("select", t.I4), ("select", t.E2M1), ("itof", t.E8M0)]  # not legal


def test_every_mode_and_flag_has_a_case():
    missing = []
    for name, spec in OPS.items():
        for key, attr in spec.attrs.items():
            wanted = (
                (False, True) if attr.kind in ("flag", "bool") else attr.allowed or attr.choices
            )
            seen = [op.attrs[key] for _, op in uses()[name]]
            missing += [(name, key, value) for value in wanted if value not in seen]
    assert missing == []


def test_every_padding_has_a_case():
    assert {op["view"].view.padding for _, op in uses()["load_view_tko"]} == {None, *t.PADDINGS}


def test_the_index_is_current():
    assert INDEX.read_text() == index_text(), "run: python -m optests.op_coverage"
