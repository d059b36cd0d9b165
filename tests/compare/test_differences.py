"""Each kind of difference is found once, in its class, with both lines."""

# ruff: noqa: E501  (one case to a line)

import pytest

import tilejit
from tests.support import ROOT
from tests.support.diff.samples import I32, ints, kernel, load, messages, store

EXAMPLES = ROOT / "examples"
MATMUL, SOFTMAX, ADD = (
    (EXAMPLES / "ports" / f"{name}_rust.mlir").read_text()
    for name in ("matmul", "softmax", "vector_add")
)
TRITON = (EXAMPLES / "triton_add.mlir").read_text()
HINT = " optimization_hints=<sm_100 = {%s}>"


def differences(text, *edits):
    edited = text
    for old, new in edits:
        assert old in edited
        edited = edited.replace(old, new)
    report = tilejit.diff(tilejit.parse(text, "a.mlir"), tilejit.parse(edited, "b.mlir")).to_json()
    assert report["verdict"] == "different"
    return report["differences"]


@pytest.mark.parametrize(
    ("text", "old", "new", "kind", "message", "line"),
    [
        (ADD, "addf %right", "mulf %right", "semantics", "is 'addf' in A, 'mulf' in B", "%sum ="),
        (ADD, "nearest_even", "zero", "semantics", "rounding_mode of 'addf' is nearest_even in A, zero in B", "%sum ="),
        (ADD, "rounding<nearest_even>", "flush_to_zero", "semantics", "flush_to_zero of 'addf' is not set in A, set in B", "%sum ="),
        (ADD, "weak %sum", "release device %sum", "semantics", "memory_ordering_semantics of 'store_view_tko' is weak in A, release in B", "%stored ="),
        (ADD, "%again_x : ", "%again_y : ", "semantics", "is block id x in A, block id y in B", "%left, "),
        (SOFTMAX, "neg_inf", "zero", "semantics", "padding_value of 'make_partition_view' is neg_inf in A, zero in B", "%x_tiles ="),
        (SOFTMAX, "padding_value = neg_inf, ", "", "semantics", "is neg_inf in A, not set in B", "%x_tiles ="),
        (SOFTMAX, "subf %values, %peaks", "subf %peaks, %values", "semantics", "'subf' has its lhs and rhs swapped", "%shifted ="),
        (SOFTMAX, "maxf", "minf", "semantics", "is 'maxf' in A, 'minf' in B", "%both ="),
        (SOFTMAX, "maxf %x1, %x0", "maxf %x1, %x0 propagate_nan", "semantics", "propagate_nan of 'maxf'", "%both ="),
        (SOFTMAX, "[0.0 : f32]", "[1.0 : f32]", "semantics", "identities of 'reduce' is [0.0] in A, [1.0] in B", "%total ="),
        (SOFTMAX, "exp %shifted", "exp %values", "semantics", "only A has this 'subf'", "%shifted ="),
        (MATMUL, "<f32: 0.0>", "<f32: 1.0>", "semantics", "first value of 'for' is 0.0 in A, 1.0 in B", "%nothing ="),
        (MATMUL, "step %one", "step %group", "semantics", "step of 'for' is 1 in A, 4 in B", "%one ="),
        (MATMUL, "[%k, %column]", "[%column, %k]", "semantics", "index 0 of 'load_view_tko' comes from the 'for'", "%right, "),
        (MATMUL, "%m, %tile signed rounding<positive_inf>", "%m, %tile signed", "semantics", "rounding of 'divi' is positive_inf in A, zero in B", "%rows ="),
        (MATMUL, ") {\n    %out_size_0", f"){HINT % 'occupancy = 2'} {{\n    %out_size_0", "performance", "hint occupancy for sm_100 is not set in A, 2 in B", "entry @"),
        (ADD, "token = %a_token", "token = %a_token" + HINT % "latency = 3", "performance", "hint latency for sm_100 of 'load_view_tko' is not set in A, 3 in B", "%left, "),
    ],
    ids=lambda value: value[:24] if len(value) < 100 else "",
)  # fmt: skip
def test_one_edit_is_one_difference(text, old, new, kind, message, line):
    found = differences(text, (old, new))
    assert len({(each["a"]["line"], each["b"]["line"]) for each in found}) == 1
    assert found[0]["class"] == kind
    assert message in found[0]["message"]
    assert line in found[0]["a"]["text"]
    assert line in text.splitlines()[found[0]["a"]["line"] - 1]
    assert (found[0]["a"]["file"], found[0]["b"]["file"]) == ("a.mlir", "b.mlir")


def test_a_narrow_accumulator():
    narrow = "%narrow = ftof %total rounding<nearest_even> : tile<32x32xf16> -> tile<32x32xf16>"
    found = differences(MATMUL, ("f32", "f16"), (narrow, ""), ("weak %narrow", "weak %total"))
    said = [each["message"] for each in found]
    assert "only A has this 'ftof'" in said
    assert "the accumulator of 'mmaf' is f32 in A, f16 in B" in said
    assert len(said) <= 3


@pytest.mark.parametrize(
    ("text", "edits"),
    [
        (ADD, [("tile=(32)", "tile=(64)"), ("32xf32", "64xf32")]),
        (SOFTMAX, [("1x64", "1x128")]),
        (MATMUL, [("32x32", "64x64")]),
    ],
    ids=["add", "softmax", "matmul"],
)
def test_tile_shapes_are_about_performance(text, edits):
    found = differences(text, *edits)
    assert {each["class"] for each in found} == {"performance"}
    assert all(
        "tile shape" in each["message"] and "partition" in each["b"]["text"] for each in found
    )


def test_a_dynamic_stride_is_about_performance_and_another_static_one_is_not():
    dynamic = [
        (f"[%{x}_size_0], strides = [1]", f"[%{x}_size_0], strides = [%{x}_stride_0]")
        for x in ("a", "b", "out")
    ]
    found = differences(ADD, *dynamic, ("strides=[1]", "strides=[?]"))
    assert [each["class"] for each in found] == ["performance"] * 3
    assert "stride 0 is static (1) in A, dynamic (%a_stride_0) in B" in [
        f["message"] for f in found
    ]
    doubled = differences(ADD, ("[1]", "[2]"))
    assert {each["class"] for each in doubled} == {"semantics"}


def test_a_store_that_loses_its_mask():
    (line,) = (line for line in TRITON.splitlines() if "store_ptr_tko" in line)
    module = tilejit.parse(TRITON)
    (op,) = (op for op in module.entries[0].body.ops if op.name == "store_ptr_tko")
    op.operands["mask"] = []
    (found,) = tilejit.diff(tilejit.parse(TRITON), tilejit.parse(str(module))).to_json()[
        "differences"
    ]
    assert found["message"] == "'store_ptr_tko' has its mask only in A"
    assert found["a"]["text"] in line


def test_a_load_that_passes_a_store_to_another_argument():
    read, write, use = load("%u"), store("%s", "%a", "%q"), store("%t", "%u")
    a, b = kernel(read, write, use), kernel(write, read, use)
    (found,) = tilejit.diff(a, b).to_json()["differences"]
    assert found["message"].startswith("memory order: this 'store_ptr_tko' comes after")
    assert (found["a"]["line"], found["b"]["line"]) == (3, 2)
    assert "--no-overlap" in found["notes"][0]
    apart = tilejit.diff(a, b, overlap=False)
    assert apart.verdict == "equivalent"
    assert messages(apart, "assumptions") == ["no two array arguments overlap"]


def test_stores_to_one_argument_keep_their_order_even_without_overlap():
    first, second = store("%s", "%a"), store("%t", "%b")
    report = tilejit.diff(kernel(first, second), kernel(second, first), overlap=False)
    (message,) = messages(report)
    assert message.startswith("memory order")


def test_a_missing_token():
    a, b = (
        kernel(store("%s", "%a"), load("%u", after=t), store("%t", "%u", "%q")) for t in ("%s", "")
    )
    assert messages(tilejit.diff(a, b)) == [
        "memory order: this 'load_ptr_tko' waits for the 'store_ptr_tko' of line 2 in A, "
        "but for nothing in B"
    ]


def test_waiting_for_an_equal_load_is_not_waiting_for_the_one_that_is_used():
    a, b = (
        kernel(load("%u"), load("%v"), store("%s", "%v", after=t)) for t in ("%v_done", "%u_done")
    )
    assert tilejit.diff(a, b).verdict == "different"


def test_a_load_may_not_leave_its_guard():
    test, end = ints("%c = cmpi less_than %id, %a, signed"), store("%s", "%r", "%q")
    rest = f"yield %u : {I32} }} else {{ yield %c0 : {I32} }}"
    a = kernel(*test, f"%r = if %c -> ({I32}) {{", load("%u"), rest, end)
    b = kernel(*test, load("%u"), *ints("%r = select %c, %u, %c0"), end)
    assert messages(tilejit.diff(a, b)) == [
        "the condition around 'load_ptr_tko' is 'cmpi' in A, true in B"
    ]


def test_a_loop_that_may_never_end_is_not_dead_code():
    assert messages(tilejit.diff(kernel(), kernel("loop { continue }"))) == [
        "only B has this 'loop'"
    ]
    a, b = (
        kernel(f"for {sign} %i in (%c0 to %c1, step %a) : {I32} {{ continue }}")
        for sign in ("", "unsigned")
    )
    assert tilejit.diff(a, b).verdict == "different"


def test_a_dead_loop_with_a_doubtful_step_keeps_its_bounds():
    a, b = (
        kernel(f"for %i in ({start} to %c1, step %a) : {I32} {{ continue }}")
        for start in ("%c0", "%c1")
    )
    assert messages(tilejit.diff(a, b)) == ["lower bound of 'for' is 0 in A, 1 in B"]


def test_globals_are_compared_by_contents_and_kept_apart():
    def using(first, second, value=1):
        before = (
            f"global @g <i32: [{value}, 2]> : tile<2xi32> global @h <i32: [1, 2]> : tile<2xi32>"
        )
        pointers = (
            f"%{n} = get_global @{name} : tile<ptr<i32>>" for n, name in enumerate((first, second))
        )
        return kernel(
            *pointers, store("%s", "%a", "%0"), load("%u", "%1"), store("%t", "%u"), before=before
        )

    assert messages(tilejit.diff(using("g", "h"), using("g", "g"))) == [
        "'get_global' takes another global in B"
    ]
    assert messages(tilejit.diff(using("g", "h"), using("g", "h", 5))) == [
        "'get_global': element 0 is 1 in A, 5 in B"
    ]


def test_parameters_go_by_position_unless_they_are_mapped():
    body = [*ints("%r = subi %a, %b"), store("%s", "%r")]
    a = kernel(*body, parameters=f"%p: tile<ptr<i32>>, %a: {I32}, %b: {I32}")
    b = kernel(*body, parameters=f"%p: tile<ptr<i32>>, %b: {I32}, %a: {I32}")
    assert messages(tilejit.diff(a, b)) == ["'subi' has its lhs and rhs swapped in B"]
    report = tilejit.diff(a, b, mapping={"a": "a"}).to_json()
    assert (report["verdict"], report["mapping"]) == ("equivalent", {"p": "p", "a": "a", "b": "b"})
    assert tilejit.diff(a, b, mapping={"a": "b", "b": "a"}).verdict == "different"
    assert tilejit.diff(a, b, mapping={"a": "a", "b": "a"}).verdict == "different"
    assert messages(tilejit.diff(a, kernel(*body)))[0] == "A takes 3 parameters, B takes 4"


def test_a_parameter_may_be_mapped_to_a_number():
    a, b = kernel(store("%s", "%c16")), kernel(store("%s", "%b"))
    assert tilejit.diff(a, b, mapping={"b": 16}).verdict == "equivalent"
    assert tilejit.diff(a, b, mapping={"b": 15}).verdict == "different"


@pytest.mark.parametrize(
    ("mapping", "error"),
    [({"nope": "a"}, ValueError), ({"a": "nope"}, ValueError), ({"p": 1}, TypeError),
     ({"a": 1.5}, TypeError), ({"a": 2**40}, OverflowError), (["a"], TypeError)],
)  # fmt: skip
def test_a_wrong_mapping_is_an_error(mapping, error):
    with pytest.raises(tilejit.LaunchError) as raised:
        tilejit.diff(kernel(), kernel(), mapping=mapping)
    assert isinstance(raised.value, error)


def test_a_report_cannot_be_mistaken_for_a_boolean():
    with pytest.raises(TypeError, match="verdict"):
        bool(tilejit.diff(kernel(), kernel()))
