"""A long kernel is compiled in pieces, and gives what it would in one."""

import numpy as np
import pytest

import tilejit
from optests.op_cases import load_cases
from tests.support.launching import applied
from tests.support.machines import HOST, retune
from tilejit.runtime.specialize.reporting import collect_remarks

CASES = [
    case for case in load_cases() if case.name.startswith(("control", "reductions", "atomics"))
]


@pytest.mark.parametrize("case", CASES[::3], ids=lambda case: case.name)
def test_op_cases_in_the_smallest_pieces(case, monkeypatch, capsys):
    retune(monkeypatch, longest_function=30)
    kernel, arguments, error = tilejit.compile(tilejit.parse(case.text)), case.arguments(), None
    with collect_remarks() as remarks:
        try:
            for _ in range(case.launches):
                kernel.launch(case.grid, *arguments)
        except tilejit.KernelError as failure:
            error = failure.message
    assert "outline" in applied(remarks)
    case.check(arguments, capsys.readouterr().out, error)


def copies(count):
    """Adds 1 to each x and stores it in its y, in turn."""
    tensor = "tensor_view<64xi32, strides=[1]>"
    view = f"partition_view<tile=(64), {tensor}>"
    names = [f"{side}{n}" for n in range(count) for side in "xy"]
    body = [
        f"%t{name} = make_tensor_view %{name}, shape = [64], strides = [1] : {tensor}\n"
        f"%v{name} = make_partition_view %t{name} : {view}"
        for name in names
    ]
    body += ["%zero = constant <i32: 0> : tile<i32>", "%one = constant <i32: 1> : tile<64xi32>"]
    body += (
        f"%a{n}, %r{n} = load_view_tko weak %vx{n}[%zero]"
        f" : {view}, tile<i32> -> tile<64xi32>, token\n"
        f"%b{n} = addi %a{n}, %one : tile<64xi32>"
        for n in range(count)
    )
    body += (
        f"store_view_tko weak %b{n}, %vy{n}[%zero] : tile<64xi32>, {view}, tile<i32> -> token"
        for n in range(count)
    )
    parameters = ", ".join(f"%{name}: tile<ptr<i32>>" for name in names)
    return tilejit.compile(tilejit.parse("\n".join([f"entry @k({parameters}) {{", *body, "}"])))


def test_ten_times_the_arrays_make_ten_times_the_code_in_no_longer_functions():
    few, many = (copies(count).llvm_ir() for count in (80, 800))
    assert len(many.splitlines()) < 12 * len(few.splitlines())
    longest = max(function.count("\n") for function in many.split("\ndefine "))
    assert longest < 2 * HOST.tuning.longest_function


@pytest.mark.parametrize("count", [2, 40])
def test_overlaps_are_found_among_many_arrays(count):
    rows = np.arange(64 * (count + 1), dtype=np.int32).reshape(-1, 64)
    expected = np.concatenate([rows[:1], rows[:-1] + 1])
    copies(count).launch(1, *(rows[n + side] for n in range(count) for side in (0, 1)))
    np.testing.assert_array_equal(rows, expected)
