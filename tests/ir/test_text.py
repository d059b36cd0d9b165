"""Text as other tools print it, and the messages for text that is wrong."""

import pytest

import tilejit
from tests.support.ir_samples import entry, nameless, sample_modules
from tilejit.errors import ParseError, UnsupportedError, VerifyError
from tilejit.ir.literals.formats import Directive, split_format

PARAMETERS = "%p: tile<ptr<i32>>, %i: tile<i32>, %x: tile<f32>, %m: tile<i1>, %t: token"
P, I, M = "tile<ptr<i32>>", "tile<i32>", "tile<i1>"  # noqa: E741
RMW, CAS = "%r, %d = atomic_rmw_tko relaxed device", "%r, %d = atomic_cas_tko relaxed device"
ADD = "%s = addf %a, %b : tile<f32>\nyield %s : tile<f32>"
ROW = "%row = constant <f32: 1.0> : tile<4xf32>\n"

# Each spelling, and the usual one that means the same.
MLIR_SPELLINGS = [
    ("%r = cuda_tile.negf %x : !cuda_tile.tile<f32>", "%r = negf %x : tile<f32>"),
    ('print "% and %, in %\\n", %i, %i, %x : tile<i32>, tile<i32>, tile<f32>',
     'print_tko "%s and %s, in %s\\n", %i, %i, %x : tile<i32>, tile<i32>, tile<f32> -> token'),
    ('print "%5d%% %", %i, %i : tile<i32>, tile<i32>',
     'print_tko "%5d%% %s", %i, %i : tile<i32>, tile<i32> -> token'),
    ("%r = constant <f32: [0x1.8p1, 0x3F800000, -Infinity, inf]> : tile<4xf32>",
     "%r = constant <f32: [3.0, 1.0, 0xFF800000, 0x7F800000]> : tile<4xf32>"),
    ("%r = constant dense<[1, 255]> : tile<2xi8>", "%r = constant <i8: [1, -1]> : tile<2xi8>"),
    ('%r = constant dense<"0x0000803F00000040"> : tile<2xf32>',
     "%r = constant <f32: [1.0, 2.0]> : tile<2xf32>"),
    (f"%b:3 = get_tile_block_id : {I}\n%r = negi %b#2 : {I}",
     f"%u, %v, %w = get_tile_block_id : {I}\n%r = negi %w : {I}"),
    (f"%r = assume #cuda_tile.div_by<16>, %i : {I}", f"%r = assume div_by<16>, %i : {I}"),
    (f'%r = "cuda_tile.maxi"(%i, %i) <{{signedness = #cuda_tile.signedness<signed>}}>'
     f' : ({I}, {I}) -> {I}',
     f"%r = maxi %i, %i signed : {I}"),
    (f'%r = "cuda_tile.maxi"(%i, %i) {{signedness = #cuda_tile<signedness unsigned>}}'
     f' : ({I}, {I}) -> {I}',
     f"%r = maxi %i, %i unsigned : {I}"),
    (f'%r:2 = "cuda_tile.load_ptr_tko"(%p, %t) <{{memory_ordering_semantics = 0 : i32, '
     f"operandSegmentSizes = array<i32: 1, 0, 0, 1>}}> : ({P}, token) -> ({I}, token)",
     f"%r, %d = load_ptr_tko weak %p token=%t : {P} -> {I}, token"),
    (f'"cuda_tile.if"(%m) ({{ "cuda_tile.yield"() : () -> () }}, {{}}) : ({M}) -> ()', "if %m {}"),
    (f"%r = negi %i {{mine.a = 1 : index, mine.b = f32, mine.c}} : {I}", f"%r = negi %i : {I}"),
    (f"for %n in (%i to %i, step %i) : {I} {{}} {{cuda_tile.loop_split = 0}}",
     f"for %n in (%i to %i, step %i) : {I} {{ continue }}"),
    (f"{RMW} %p, add, %i, token = %t : {P}, {I} -> {I}, token",
     f"{RMW} %p, add, %i token=%t : {P}, {I} -> {I}, token"),
]  # fmt: skip
RUST_SPELLINGS = [
    (f"%r = addi %i, %i overflow nsw : {I}", f"%r = addi %i, %i overflow<no_signed_wrap> : {I}"),
    (f"%r = trunci %i overflow nw : {I} -> tile<i8>",
     f"%r = trunci %i overflow<no_wrap> : {I} -> tile<i8>"),
    (f"%r = negi %i {{overflow = 1}} : {I}", f"%r = negi %i overflow<no_signed_wrap> : {I}"),
    (f"%r = divi %i, %i signed rounding positive_inf : {I}",
     f"%r = divi %i, %i signed rounding<positive_inf> : {I}"),
    ("%r = tanh %x {rounding_mode = 4} : tile<f32>", "%r = tanh %x rounding<approx> : tile<f32>"),
    ("%r = maxf %x, %x flush_to_zero propagate_nan : tile<f32>",
     "%r = maxf %x, %x propagate_nan flush_to_zero : tile<f32>"),
    ("%r = constant <i32: 1, 2> : tile<2xi32>", "%r = constant <i32: [1, 2]> : tile<2xi32>"),
    ("%r = constant <i1: 1> : tile<i1>", "%r = constant <i1: true> : tile<i1>"),
    ("%r = constant <i8: [7, [[1, 2], [3, 4]]]> : tile<2x2x2xi8>",
     "%r = constant <i8: [[[7, 7], [7, 7]], [[1, 2], [3, 4]]]> : tile<2x2x2xi8>"),
    ("%r = constant <f8e4m3fn: 56, 192> : tile<2xf8e4m3fn>",
     "%r = constant <f8E4M3FN: [1.0, -2.0]> : tile<2xf8E4M3FN>"),
    ("%r = constant <f4e2m1fn: 7> : tile<2xf4e2m1fn>",
     "%r = constant <f4E2M1FN: 6.0> : tile<2xf4E2M1FN>"),
    ("%r = make_tensor_view %p, shape = [], strides = [] : tensor_view<xi32, strides=[]>",
     "%r = make_tensor_view %p, shape = [], strides = [] : tensor_view<i32>"),
    (f'%r = print_tko "\\u{{e9}}\\t%d", %i, %t : {I}, token',
     f'%r = print_tko "\\C3\\A9\\09%d", %i token=%t : {I} -> token'),
    (f"{RMW} %p, %i {{mode = 5}} : {P}, {I} -> {I}, token",
     f"{RMW} %p, max, %i : {P}, {I} -> {I}, token"),
    (f"{RMW} %p, %i, %t {{mode = 3}} : {P}, {I}, token -> {I}, token",
     f"{RMW} %p, add, %i token=%t : {P}, {I} -> {I}, token"),
    (f"{RMW} %p, %i, %m, %t {{mode = 3}} : {P}, {I}, {M}, token -> {I}, token",
     f"{RMW} %p, add, %i, %m token=%t : {P}, {I}, {M} -> {I}, token"),
    (f"{CAS} %p, %i, %i, %m token=%t : {P}, {I}, {I}, {M}, token -> {I}, token",
     f"{CAS} %p, %i, %i, %m token=%t : {P}, {I}, {M} -> {I}, token"),
    (f"%r, %d = load_ptr_tko weak %p optimization_hints = "
     f"#cuda_tile.optimization_hints<sm_90 = {{latency = 2}}> : {P} -> {I}, token",
     f"%r, %d = load_ptr_tko weak %p optimization_hints=<sm_90 = {{latency = 2}}>"
     f" : {P} -> {I}, token"),
    (f"{ROW}%r = reduce %row dim=0 identities=[-0] : tile<4xf32> -> tile<f32> {{\n"
     f"^bb0(%a: tile<f32>, %b: tile<f32>):\n{ADD}\n}}",
     f"{ROW}%r = reduce %row dim=0 identities=[-0.0 : f32] : tile<4xf32> -> tile<f32>\n"
     f"(%a: tile<f32>, %b: tile<f32>) {{\n{ADD}\n}}"),
    (f"%r = cuda_tile.loop : {I} {{ break %i : {I} }}", f"%r = loop -> {I} {{ break %i : {I} }}"),
]  # fmt: skip


@pytest.mark.parametrize(("found", "usual"), MLIR_SPELLINGS + RUST_SPELLINGS)
def test_another_spelling_of_an_op_means_the_same(found, usual):
    read, expected = (tilejit.parse(entry(body, PARAMETERS)) for body in (found, usual))
    assert nameless(read) == nameless(expected)


@pytest.mark.parametrize(
    "text",
    [
        "entry @k(%n: tile<i32>) {}",
        "module { cuda_tile.module @m { cuda_tile.entry @k(%n: tile<i32>) { return } } }",
        'module attributes {a.b = "c"} { module @m { entry @k(%n: tile<i32>) {} } {x = 1} }',
        "!int = !cuda_tile.tile<i32>\nentry @k(%n: !int {tt.divisibility = 16 : i32}) {}",
        'entry @k(%n: tile<i32> loc(#a)) { return loc(unknown) } loc(#a)\n#a = loc("k.py":1:1)',
        'entry @k(%n: tile<i32>) sym_visibility = "public" {}',
        '"builtin.module"() ({ "cuda_tile.entry"() <{sym_name = "k", function_type = '
        '(tile<i32>) -> ()}> ({ ^bb0(%n: tile<i32>): "cuda_tile.return"() : () -> () }) '
        ": () -> () }) : () -> ()",
    ],
)
def test_whatever_surrounds_an_entry(text):
    assert nameless(tilejit.parse(text)) == "  entry @k(%0: tile<i32>) {\n    return\n  }\n}\n"


def test_every_op_prints_to_text_that_reads_back_the_same():
    for module in sample_modules():
        assert str(tilejit.parse(str(module))) == str(module)


def test_locations_survive_printing_and_reach_messages():
    text = entry("%r = iota : tile<4xi32> loc(#call)")
    text += '#call = loc(callsite(#in at "k.py":9:3))\n#in = loc("name"("helper.py":2:5))'
    printed = tilejit.parse(text).text(locations=True)
    assert 'loc(callsite("helper.py":2:5 at "k.py":9:3))' in printed
    with pytest.raises(VerifyError) as caught:
        tilejit.parse(printed.replace("4xi32", "4xf32"))
    assert "helper.py:2:5: note: compiled from here\nk.py:9:3: note: called" in str(caught.value)


def test_one_of_several_entries_must_be_chosen():
    module = tilejit.parse("entry @a() {}\nentry @b() {}")
    assert "@b" in repr(tilejit.compile(module, "b"))
    with pytest.raises(tilejit.LaunchError, match="entry=: a, b"):
        tilejit.compile(module)


def test_a_bare_percent_sign_stands_for_a_value():
    value = Directive("", 0, None, "s")
    assert split_format("<%, %> is 5%%\n%d") == [
        "<", value, ", ", value, "> is 5", "%", "\n", Directive("", 0, None, "d"),
    ]  # fmt: skip


def test_a_diagnostic_shows_the_place_the_fault_and_the_fix():
    body = (
        "  %x = constant <f32: 0.0> : tile<2x4x8xf32>\n"
        "  %y = permute %x [2, 0, 1] : tile<2x4x8xf32> -> tile<4x8x2xf32>"
    )
    with pytest.raises(VerifyError) as caught:
        tilejit.parse(entry(body), "rotate.mlir")
    assert str(caught.value).splitlines() == [
        "rotate.mlir:3:8: error: 'permute' result is tile<4x8x2xf32>, expected tile<8x2x4xf32>",
        "  %y = permute %x [2, 0, 1] : tile<2x4x8xf32> -> tile<4x8x2xf32>",
        "       ^~~~~~~",
        "note: result axis i takes its size from source axis permutation[i]",
        "note: to get tile<4x8x2xf32>, use the permutation [1, 2, 0]",
    ]


@pytest.mark.parametrize(
    ("line", "kind", "column", "words"),
    [
        (f"%r = addii %i, %i : {I}", ParseError, 6, "did you mean 'addi'?"),
        (f"%r = addi %i %i : {I}", ParseError, 14, "expected ',', found '%i'"),
        (f"%r = addi %i, %j : {I}", ParseError, 15, "%j is not defined"),
        (f"%i = negi %i : {I}", ParseError, 1, "%i is already defined"),
        ("%r = iota : tile<3xi32>", ParseError, 13, "power of two"),
        ("%r = iota : tile<4xi33>", ParseError, 20, "unknown type 'i33'"),
        ("%r = constant <i8: 256> : tile<i8>", ParseError, 20, "256 does not fit i8"),
        ("%r = constant <f32: 1> : tile<f32>", ParseError, 21, "write 1.0"),
        ("%r = constant <i8: [1, 2]> : tile<4xi8>", ParseError, 15, "needs a list of 4"),
        (f"%r = bitcast %x : {I} -> {I}", VerifyError, 19, f"%x is {I}, but it is tile<f32>"),
        (f"%r = addf %i, %i : {I}", VerifyError, 6, "expected a tile of f16, bf16, f32 or f64"),
        (f"%r = divi %i, %i : {I}", VerifyError, 6, "unsigned or signed"),
        (f'print_tko "%d %d", %i : {I}', VerifyError, 1, "takes 2 values, but 1"),
        ("break", VerifyError, 1, "must be in 'loop'"),
        ("%r = arith.constant 1 : i32", UnsupportedError, 6, "'arith.constant' is not in the"),
        ('"gpu.barrier"() : () -> ()', UnsupportedError, 1, "'gpu.barrier' is not in the"),
        ("%r = alloca <structural-op>", ParseError, 6, "load the kernel's bytecode"),
    ],
)
def test_a_fault_is_reported_at_its_place(line, kind, column, words):
    with pytest.raises(kind) as caught:
        tilejit.parse(entry(line, PARAMETERS), "k.mlir")
    assert str(caught.value).startswith(f"k.mlir:2:{column}: error: ")
    assert words in str(caught.value)


def test_a_global_that_cutile_rust_printed_without_its_value_is_not_guessed():
    with pytest.raises(ParseError, match="does not give the initial value of @g"):
        tilejit.parse("cuda_tile.global @g alignment = 4 : tile<1xi32>")


KERNELS = "cuda_tile.module @m {\nentry @k(%n: tile<i32>) {}\n}\n"
HOST = """func.func @main(%x: memref<4xf32>)
    -> i32
{
  %z = arith.constant 0 : i32 // }
  "a.b"() {s = "}"} : () -> ()
  return %z : i32
}
"""


@pytest.mark.parametrize(
    "text",
    [
        HOST + KERNELS,
        f"module attributes {{gpu.container_module}} {{\n{HOST}{KERNELS}{HOST}}}",
        f"module {{ func.func private @f(i32) -> i32\n{KERNELS} llvm.func @g() }}",
        f"#map = affine_map<(d0) -> (d0)>\n!buffer = memref<4xf32>\n{KERNELS}%0 = a.b : i32",
        f"gpu.module @outer {{\n{HOST}{KERNELS}}}",
        f'"func.func"() ({{\n"func.return"() : () -> ()\n}}) : () -> ()\n{KERNELS}',
    ],
)
def test_host_code_beside_the_module_is_passed_over(text):
    assert str(tilejit.parse(text)) == str(tilejit.parse(KERNELS))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (f"// cuda_tile.module\n{HOST}", 2),
        (f"cuda_tile.module @m {{\n{HOST}}}", 2),
        (f"{KERNELS}func.func @f() {{\n", 4),
        (f"{KERNELS}nonsense", 4),
    ],
)
def test_host_code_alone_inside_the_module_or_unfinished_is_refused(text, line):
    with pytest.raises(tilejit.TileJitError) as caught:
        tilejit.parse(text)
    assert caught.value.location.line == line


MULTICAST = ", #cuda_tile.ptr_attr<multicast>"


def multimem(op, element="i32", pointer=MULTICAST, tensor=MULTICAST, size=4):
    tensor = f"tensor_view<8x{element}, strides=[1]{tensor}>"
    view, tile = f"partition_view<tile=({size}), {tensor}>", f"tile<{size}x{element}>"
    body = f"""%t = make_tensor_view %p, shape = [8], strides = [1] : {tensor}
        %v = make_partition_view %t : {view}
        %a, %d = multimem_load_reduce_view_tko weak %v[%i] : {view}, tile<i32> -> {tile}, token
        {op} %v, %a[%i] {"reduction<max>" * (element == "f64")}
            : {view}, {tile}, tile<i32> -> token"""
    return entry(body, f"%p: tile<ptr<{element}{pointer}>>, %i: tile<i32>")


REDUCE, F4S = "multimem_reduce_view_tko release sys", "ptr<f4E2M1FN>"
REFUSED_BY_13_5 = {
    "rank 0": entry(f"%q = reshape %p : tile<{F4S}> -> tile<1x{F4S}>", f"%p: tile<{F4S}>"),
    "exponent is tile<i64>": entry("%y = fpowi %x, %n : tile<f32>, tile<i64>",
                                   "%x: tile<f32>, %n: tile<i64>"),
    "multicast pointer": multimem(REDUCE, pointer="", tensor=""),
    "a view of a multicast": multimem(REDUCE, pointer=""),
    "cannot be 'acquire'": multimem(REDUCE.replace("release", "acquire")),
    "cannot be 'acq_rel'": multimem(REDUCE.replace("release", "acq_rel")),
    "cannot 'add' i16": multimem(REDUCE, "i16"),
    "cannot 'max' f64": multimem(REDUCE, "f64"),
    "in pairs": multimem(REDUCE, "f16", size=1),
}  # fmt: skip


@pytest.mark.parametrize("words", REFUSED_BY_13_5)
def test_what_tile_ir_13_5_refuses(words):
    assert tilejit.parse(multimem(REDUCE)).entries
    with pytest.raises((tilejit.ParseError, VerifyError), match=words):
        tilejit.parse(REFUSED_BY_13_5[words])
