"""The accuracy of the vector math, and what its machine code may depend on."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest

from tests.support.machines import HOST
from tests.support.math_accuracy import (
    ELEMENTS,
    FUNCTIONS,
    UNARY,
    arguments,
    compile_function,
    errors,
    exact_error,
    reference,
)
from tests.support.vector_loop import TARGETS, make_op, run, write_loop
from tilejit.ir import constraints, table
from tilejit.ir import types as t
from tilejit.lowering.llvmir.builder import Unit
from tilejit.lowering.numerics import elementwise
from tilejit.lowering.numerics.math.power import SHORTCUTS
from tilejit.runtime.jit import llvm

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_within(limit, name, arrays, results):
    for error in errors(name, arrays, results):
        at = error.argmax()
        assert error[at] <= limit, (name, [array[at] for array in arrays], error[at])


@pytest.mark.parametrize("dtype", ELEMENTS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_is_at_most_two_ulp(name, dtype):
    arrays = arguments(name, dtype, 2000, np.random.default_rng(1))
    results = [compile_function(name, dtype, target)(*arrays) for target in TARGETS.values()]
    assert_within(1 if (name, dtype) == ("tanh", np.float64) else 2, name, arrays, results)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("name", ["sin", "cos", "tanh"])
def test_results_near_one_are_accurate_and_never_past_it(name, target):
    offsets = np.linspace(-0.002, 0.002, 20_001)
    x = np.float32(np.add.outer(np.arange(8) * np.pi / 2, offsets).ravel())
    result = compile_function(name, np.float32, target)(x)
    assert abs(result).max() <= 1
    assert_within(2, name, [x], [result])


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_float_sine_and_cosine_are_almost_correctly_rounded(name, target):
    arrays = arguments(name, np.float32, 2000, np.random.default_rng(6))
    assert_within(0.51, name, arrays, [compile_function(name, np.float32, target)(*arrays)])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_doubles_agree_with_mpmath(name):
    """The test above trusts the C library's long double functions."""
    arrays = arguments(name, np.float64, 30, np.random.default_rng(2))
    result = compile_function(name, np.float64, HOST)(*arrays)
    ordinary = np.flatnonzero(np.isfinite([*arrays, result]).all(0) & np.all([*arrays, result], 0))
    assert len(ordinary) > 50
    for at in ordinary:
        ulp = abs(result[at]) - np.nextafter(abs(result[at]), 0)
        assert exact_error(name, [array[at] for array in arrays], result[at]) <= 2 * ulp


@pytest.mark.parametrize("dtype", ELEMENTS)
@pytest.mark.parametrize("name", ["exp", "exp2", "log", "rsqrt", "tanh", "sin"])
def test_results_do_not_depend_on_the_number_of_lanes(name, dtype):
    (x,) = arguments(name, dtype, 100, np.random.default_rng(3))
    usual = compile_function(name, dtype, HOST)(x)
    for lanes in (1, 2, 8, 64):
        np.testing.assert_array_equal(compile_function(name, dtype, HOST, lanes)(x), usual)


@pytest.mark.parametrize(("element", "dtype"), [(t.F16, np.float16), (t.BF16, ml_dtypes.bfloat16)])
@pytest.mark.parametrize("name", UNARY)
def test_every_sixteen_bit_argument(name, element, dtype):
    x = np.arange(1 << 16).astype(np.uint16).view(dtype)
    exact = reference(name, [x], np.float64).astype(np.float32)
    actual = run(name, [element], element, [x]).view(dtype).astype(np.float32)
    # Any f32 within 2 ulp may be the one that is rounded.
    ends = [exact, exact]
    for _ in range(2):
        ends = [np.nextafter(ends[0], np.float32("-inf")), np.nextafter(ends[1], np.float32("inf"))]
    low, high = (end.astype(dtype).astype(np.float32) for end in ends)
    assert np.where(np.isnan(exact), np.isnan(actual), (low <= actual) & (actual <= high)).all()


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("name", ["exp2", "rsqrt"])
def test_flush_to_zero(name, target):
    def flushed(x):
        return np.where(abs(x) < 2.0**-126, np.copysign(np.float32(0), x), x)

    (x,) = arguments(name, np.float32, 2000, np.random.default_rng(4))
    x = np.append(x, np.float32([-126, -126.00001, -125.99999]))
    expected = flushed(compile_function(name, np.float32, target)(flushed(x)))
    actual = compile_function(name, np.float32, target, flush_to_zero=True)(x)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("dtype", ELEMENTS)
def test_results_that_are_floats_come_out_exactly(dtype, target):
    def call(name, *arrays):
        return compile_function(name, dtype, target)(*arrays).tolist()

    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(dtype(1), exponents)
    assert call("exp2", exponents.astype(dtype)) == powers.tolist()
    assert call("log2", powers) == exponents.tolist()
    assert call("rsqrt", dtype([0.25, 1, 4, 64])) == [2, 1, 0.5, 0.125]
    for name in ("exp", "cos", "cosh"):
        assert call(name, dtype([0, -0.0])) == [1, 1]
    assert call("tanh", dtype([20, np.inf, -np.inf])) == [1, 1, -1]
    x, n = np.array(list(itertools.product(range(-27, 28), range(6)))).T
    assert call("pow", x.astype(dtype), n.astype(dtype)) == (x**n).tolist()
    assert call("fpowi", x.astype(dtype), n.astype(np.int32)) == (x**n).tolist()


@pytest.mark.parametrize("dtype", ELEMENTS)
@pytest.mark.parametrize("exponent", SHORTCUTS)
def test_constant_exponents_are_as_accurate_as_any(exponent, dtype):
    element = ELEMENTS[dtype]
    (x,) = arguments("exp", dtype, 2000, np.random.default_rng(5))
    for name, kind, y in (("pow", element, x), ("fpowi", t.I8, np.zeros(len(x), np.int8))):
        bits = run(name, [element, kind], element, [x, y], constants=[(1, exponent)])
        assert_within(2, name, [x, np.full(len(x), exponent, dtype)], [bits.view(dtype)])


def test_every_elementwise_op_has_a_rule():
    names = {name for name, spec in table.OPS.items() if spec.role == "elementwise"}
    assert set(elementwise.RULES) == names


def ops_that_might_call_out():
    for element in constraints.FLOATS:
        for name, spec in table.OPS.items():
            kinds = [
                field.constraint for field in (*spec.operands.values(), *spec.results.values())
            ]
            if all(kind is constraints.FLOAT for kind in kinds) and spec.role == "elementwise":
                yield make_op(name, [element] * len(spec.operands), element)
        yield make_op("fma", [element] * 3, element, rounding_mode="zero")
        yield make_op("maxf", [element] * 2, element, propagate_nan=True)
        yield make_op("fpowi", [element, t.I32], element)
        for sign in ("signed", "unsigned"):
            yield make_op("itof", [t.I64], element, signedness=sign)
            yield make_op("ftoi", [element], t.I64, signedness=sign)
    for wide, narrow in itertools.product((t.F32, t.F64), (t.F16, t.BF16, t.E4M3, t.E5M2)):
        yield make_op("ftof", [wide], narrow)
        yield make_op("ftof", [narrow], wide)
    yield make_op("mulhii", [t.I64] * 2, t.I64)


@pytest.mark.parametrize(
    ("cpu", "triple"),
    [("x86-64", "x86_64-linux-gnu"), ("x86-64-v3", "x86_64-linux-gnu"),
     ("sapphirerapids", "x86_64-linux-gnu"), ("generic", "aarch64-linux-gnu")],
)  # fmt: skip
def test_generated_code_calls_only_libm(cpu, triple):
    unit = Unit(llvm.find_machine(cpu, triple))
    for number, op in enumerate(ops_that_might_call_out()):
        write_loop(unit, f"op{number}", op, lanes=(1, unit.machine.lanes)[number % 2])
    text = llvm.assembly(str(unit), unit.machine)
    called = set(re.findall(r"^\s(?:callq|bl|jmp|b)\s+\*?([A-Za-z_][\w.]*)", text, re.M))
    outside = called - set(re.findall(r"^([\w.]+):", text, re.M))
    libm = {name + f for name in ("fma", "fmod", "floor", "ceil", "trunc") for f in ("", "f")}
    assert {"sin", "cos", "tan", "fmod"} <= outside <= libm | {"sin", "cos", "tan"}
