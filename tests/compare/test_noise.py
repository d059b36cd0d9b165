"""What `diff` must call equivalent, and with which assumptions."""

# ruff: noqa: E501  (one case to a line)

import sys
from random import Random

import pytest

import tilejit
from optests.op_cases import load_cases
from tests.support import ROOT
from tests.support.diff.edits import disguised
from tests.support.diff.mutants import program
from tests.support.diff.samples import I32, ints, kernel, load, messages, store, stores_r

EXAMPLES = ROOT / "examples"
NATURAL = "%n = assume bounded<0, ?>, %a"
CEILING = "%r = divi {}, {} signed rounding<positive_inf>"
BY_HAND = "%s = addi {0}, {1}; %t = subi %s, %c1; %r = divi %t, {1} signed"
PYTHON_REMAINDER = (
    "%m = remi {0}, {1} signed; %u = cmpi less_than %m, %c0, signed;"
    "%v = cmpi less_than {1}, %c0, signed; %w = xori %u, %v : tile<i1>;"
    "%x = cmpi not_equal %m, %c0, signed; %fix = andi %w, %x : tile<i1>;"
    "%s = addi %m, {1}; %r = select %fix, %s, %m"
)


def assert_same(a, b, assuming=()):
    for report in (tilejit.diff(a, b), tilejit.diff(b, a)):
        assert report.verdict == "equivalent", str(report)
        assert messages(report, "assumptions") == list(assuming)


def assert_disguises_are_seen_through(module, count):
    for seed in range(count):
        report = tilejit.diff(module, disguised(module, Random(seed)))
        assert report.to_json() == {"verdict": "equivalent", "differences": [], "assumptions": []}


@pytest.mark.parametrize("path", sorted(EXAMPLES.rglob("*.mlir")), ids=lambda path: path.name)
def test_a_tile_ir_example_equals_its_reprinted_renamed_and_reordered_self(path):
    assert_disguises_are_seen_through(tilejit.load(path), 3)


def test_each_cutile_example_equals_its_reprinted_renamed_and_reordered_self(monkeypatch):
    ct = pytest.importorskip("cuda.tile")
    from examples.catalogue import EXAMPLES
    from tilejit.cutile.frontend import bind_kernel

    modules = []
    monkeypatch.setattr(
        ct, "launch", lambda _, grid, *rest: modules.append(bind_kernel(*rest)[0].module)
    )
    for example in EXAMPLES.values():
        example.run()
    assert len(modules) >= len(EXAMPLES)
    for module in modules:
        assert_disguises_are_seen_through(module, 2)


def test_every_kind_of_op_case_equals_its_disguise():
    for case in {case.name.split("-")[1]: case for case in load_cases()}.values():
        assert_disguises_are_seen_through(tilejit.parse(case.text, case.name), 1)


@pytest.mark.parametrize("seed", range(24))
def test_a_random_program_equals_its_disguise(seed):
    assert_disguises_are_seen_through(program(seed)[0], 1)


@pytest.mark.parametrize("name", ["vector_add", "softmax", "matmul"])
def test_a_port_in_the_style_of_rust_equals_the_python_kernel(name):
    pytest.importorskip("cuda.tile")
    from examples.ports.kernels import MAPPING, PORTS

    port = PORTS[name]
    sides = (port.kernel, port.arguments()), EXAMPLES / "ports" / f"{name}_rust.mlir"
    report = tilejit.diff(*sides, mapping=MAPPING)
    assert report.verdict == "equivalent", str(report)
    overflow = "%a_dim_1 + 32 - 1 does not overflow i32"
    assumed = messages(report, "assumptions")
    assert overflow in assumed if name == "matmul" else not assumed
    results = tilejit.diff(*sides, mapping=MAPPING, run=True, grid=port.grid).to_json()
    assert results["verdict"] == "equivalent"
    assert [array["name"] for array in results["run"]] == ["argument 'out'"]
    assert tilejit.diff(*sides).verdict == "different"  # the output comes first in Rust


@pytest.mark.parametrize(
    ("a", "b", "assuming"),
    [
        ("%c = cmpi greater_than %a, %b, signed; %r = select %c, %a, %b", "%r = maxi %b, %a signed", []),
        ("%c = cmpi less_than_or_equal %a, %b, unsigned; %r = select %c, %a, %b", "%r = mini %a, %b unsigned", []),
        ("%s = muli %a, %c1; %r = addi %c0, %s", "%r = subi %a, %c0", []),
        ("%s = addi %c15, %c1; %r = muli %s, %a", "%r = muli %a, %c16", []),
        ("%r = divi %id, %c16 signed rounding<negative_inf>", "%r = divi %id, %c16 unsigned", []),
        (CEILING.format("%id", "%c16"), BY_HAND.format("%id", "%c16"), []),
        (CEILING.format("%id", "%c16"), "%s = addi %c15, %id; %r = divi %s, %c16 signed", []),
        (PYTHON_REMAINDER.format("%id", "%c16"), "%r = remi %id, %c16 signed", []),
        (PYTHON_REMAINDER.format("%id", "%b"), "%r = remi %id, %b signed", ["%b > 0"]),
        (
            f"{NATURAL}; {PYTHON_REMAINDER.format('%n', '%c16')}",
            f"{NATURAL}; %r = remi %n, %c16 signed",
            [],
        ),
        (f"{NATURAL}; {PYTHON_REMAINDER.format('%n', '%c16')}", "%r = remi %a, %c16 signed", ["%a >= 0"]),
        (
            CEILING.format("%a", "%b"),
            BY_HAND.format("%a", "%b"),
            ["%a >= 0 and %b > 0 and %a + %b - 1 does not overflow i32"],
        ),
        (
            f"{NATURAL}; {CEILING.format('%n', '%c16')}",
            f"{NATURAL}; {BY_HAND.format('%n', '%c16')}",
            ["%a + 16 - 1 does not overflow i32"],
        ),
        (BY_HAND.format("%a", "%b"), f"{NATURAL}; {BY_HAND.format('%n', '%b')}", []),
    ],
)  # fmt: skip
def test_a_respelling_is_noise_with_just_the_assumptions_that_it_needs(a, b, assuming):
    assert_same(stores_r(*ints(a)), stores_r(*ints(b)), assuming)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("%r = divi %a, %c16 signed rounding<negative_inf>", "%r = divi %a, %c16 signed"),
        (PYTHON_REMAINDER.format("%a", "%c16"), "%r = remi %a, %c16 signed"),
        (f"%d = subi %id, %c1; {PYTHON_REMAINDER.format('%d', '%b')}", "%d = subi %id, %c1; %r = remi %d, %b signed"),
        (CEILING.format("%a", "%c16"), "%s = addi %a, %c16; %r = divi %s, %c16 signed"),
        (f"{load('%d')}; {CEILING.format('%d', '%c16')}", f"{load('%d')}; {BY_HAND.format('%d', '%c16')}"),
        ("%c = cmpi less_than %a, %b, unsigned; %r = select %c, %a, %b", "%r = mini %a, %b signed"),
        ("%r = addi %a, %b overflow<no_signed_wrap>", "%r = addi %a, %b"),
    ],
)  # fmt: skip
def test_a_near_miss_of_a_respelling_is_a_difference(a, b):
    assert tilejit.diff(stores_r(*ints(a)), stores_r(*ints(b))).verdict == "different"


def test_a_promise_that_only_some_blocks_reach_proves_nothing():
    early = [*ints("%c = cmpi less_than %a, %c0, signed"), "if %c {", store("%s", "%a"), "return }"]
    a, b = (
        kernel(
            *ints(f"%r = divi %a, %c16 signed {rounding}"),
            store("%t", "%r", "%q"),
            *early,
            *ints(NATURAL),
        )
        for rounding in ("", "rounding<negative_inf>")
    )
    assert tilejit.diff(a, b).verdict == "different"


def test_a_minimum_written_as_if():
    test = ints("%c = cmpi less_than %a, %b, signed")
    branch = f"%r = if %c -> ({I32}) {{ yield %a : {I32} }} else {{ yield %b : {I32} }}"
    assert_same(stores_r(*test, branch), stores_r(*ints("%r = mini %b, %a signed")))


def test_a_float_minimum_written_as_select_differs_on_nan():
    parameters = "%p: tile<ptr<f32>>, %a: tile<f32>, %b: tile<f32>"
    end = "%t = store_ptr_tko weak %p, %r : tile<ptr<f32>>, tile<f32> -> token"
    a = kernel("%r = minf %a, %b : tile<f32>", end, parameters=parameters)
    test = "%c = cmpf less_than ordered %a, %b : tile<f32> -> tile<i1>"
    b = kernel(test, "%r = select %c, %a, %b : tile<i1>, tile<f32>", end, parameters=parameters)
    assert tilejit.diff(a, b).verdict == "different"


def test_an_early_return_is_an_if_around_the_rest():
    a = kernel(*ints("%c = cmpi less_than %id, %a, signed"), "if %c {", store("%s", "%b"), "}")
    test = ints("%c = cmpi greater_than_or_equal %id, %a, signed")
    assert_same(a, kernel(*test, "if %c { return }", store("%s", "%b")))


def test_loops_may_hoist_and_carry_what_they_do_not_need():
    head = f"for %i in (%c0 to %a, step %c1) : {I32} iter_values"
    plain = [
        f"%r = {head}(%x = %c0) -> ({I32}) {{",
        *ints("%k = muli %b, %b; %n = addi %x, %k"),
        f"continue %n : {I32} }}",
    ]
    laden = [
        *ints("%k = muli %b, %b"),
        f"%dead, %same, %r = {head}(%d = %c0, %s = %k, %x = %c0) -> ({I32}, {I32}, {I32}) {{",
        *ints("%n = addi %s, %x; %e = xori %d, %n"),
        f"continue %e, %s, %n : {I32}, {I32}, {I32} }}",
    ]
    assert_same(stores_r(*plain), stores_r(*laden))


def test_tokens_between_loads_are_noise():
    end = [*ints("%r = subi %u, %v"), store("%s", "%r", after="%both")]
    joined = "%both = join_tokens %u_done, %v_done : token"
    a = kernel(load("%u"), load("%v", "%q"), joined, *end)
    b = kernel(
        "%t = make_token : token", load("%v", "%q", "%t"), load("%u", after="%v_done"), joined, *end
    )
    assert_same(a, b)


def test_a_dead_load_is_noise_where_the_other_kernel_touches_the_same_memory():
    assert_same(kernel(store("%s", "%a")), kernel(load("%u"), store("%s", "%a")))


def test_a_dead_load_that_alone_may_fault_is_a_difference():
    report = tilejit.diff(kernel(store("%s", "%a")), kernel(load("%u", "%q"), store("%s", "%a")))
    assert messages(report) == ["only B has this unused 'load_ptr_tko', which may fault"]


def test_a_dead_load_from_a_shared_view_is_noise():
    tensor = "tensor_view<16xi32, strides=[1]>"
    view = f"partition_view<tile=(4), {tensor}>"
    live = [
        f"%t = make_tensor_view %p, shape = [16], strides = [1] : {tensor}",
        f"%v = make_partition_view %t : {view}",
        "%x = iota : tile<4xi32>",
        f"%s = store_view_tko weak %x, %v[%a] : tile<4xi32>, {view}, {I32} -> token",
    ]
    dead = f"%u, %w = load_view_tko weak %v[%b] : {view}, {I32} -> tile<4xi32>, token"
    assuming = ["the view of this unused 'load_view_tko' lies inside its array"]
    assert_same(kernel(*live), kernel(*live, dead), assuming)


def test_entries_are_paired_whatever_their_names_and_order():
    def module(*entries):
        lines = (
            f"entry @{name}(%p: tile<ptr<i32>>, %a: {I32}) {{ %r = {op} %a, %a : {I32} {store('%s', '%r')} }}"
            for name, op in entries
        )
        return tilejit.parse("cuda_tile.module @m {\n" + "\n".join(lines) + "\n}")

    both = module(("f", "addi"), ("g", "muli"))
    assert_same(both, module(("y", "muli"), ("x", "addi")))
    assert tilejit.diff(both, module(("f", "muli"), ("g", "addi"))).verdict == "different"
    assert messages(tilejit.diff(both, module(("g", "muli")))) == ["only A has the entry @f"]
    assert tilejit.diff(tilejit.compile(both, "g"), module(("h", "muli"))).verdict == "equivalent"


def _chain(length, last):
    """Each value is used twice, so the expression is 2^length long when written out."""
    steps = [
        f"%x{n + 1} = {'addi' if n % 2 else 'muli'} %x{n}, %x{n} : {I32}" for n in range(length)
    ]
    return kernel(*ints(f"%x0 = {last} %a, %b"), *steps, store("%s", f"%x{length}"))


def test_a_chain_longer_than_the_stack_is_deep():
    length = 3 * sys.getrecursionlimit()
    assert tilejit.diff(_chain(length, "addi"), _chain(length, "addi")).verdict == "equivalent"
    (found,) = tilejit.diff(_chain(length, "addi"), _chain(length, "xori")).to_json()["differences"]
    assert found["a"]["line"] == found["b"]["line"] == 2


def test_loops_nested_as_deep_as_the_limit():
    def nest(innermost, depth=60):
        heads = [
            f"%u{n}, %v{n} = for %i{n} in (%c0 to %a, step %c1) : {I32} "
            f"iter_values(%x{n + 1} = %x{n}, %w{n} = %x{n}) -> ({I32}, {I32}) {{"
            for n in range(depth)
        ]
        ends = [f"continue %w{n}, %v{n + 1} : {I32}, {I32} }}" for n in reversed(range(depth))]
        body = ints(f"%v{depth} = {innermost} %x{depth}, %b")
        return kernel(*ints("%x0 = addi %a, %b"), *heads, *body, *ends, store("%s", "%u0"))

    assert tilejit.diff(nest("addi"), nest("addi")).verdict == "equivalent"
    assert len(messages(tilejit.diff(nest("addi"), nest("muli")))) == 1
