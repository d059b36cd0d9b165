"""What the translator writes. test_cargo.py builds it and proves it equivalent."""

import re

import pytest

import tilejit
from tests.support import ports
from tests.support.cli import SOFTMAX, invoke
from tests.support.ir_samples import entry, sample_modules
from tilejit.rust.translate.file import unformatted


def rust_of(text):
    return unformatted(tilejit.parse(text, "k.mlir").entries)


def test_it_has_the_names_and_loops_of_the_python():
    text = unformatted(ports.module_of(ports.row_sums).entries)
    assert "fn row_sums(values: *mut f32, values_size0: i32, values_size1: i32," in text
    assert re.search(r"let mut total: .*\nfor step in 0i32\.\.", text)
    assert "total = fma(piece, " in text and "if row < values_size0 {" in text
    assert "exp(" not in text and "return" not in text
    assert "values: &Tensor<f32>, sums: &mut Tensor<f32>, scale: f32" in text


def test_every_variable_is_read():
    for module in (*sample_modules(), *map(ports.module_of, (ports.row_sums, ports.collatz))):
        try:
            text = unformatted(module.entries)
        except tilejit.UnsupportedError as error:
            assert error.location.line
            continue
        for found in re.finditer(r"let (?:mut )?([a-z]\w*):", text):
            assert re.search(rf"\b{found[1]}\b", text[found.end() :]), found[0]


def test_names_and_strings_stay_text():
    message = r"\"); std::process::exit(3); //\n{}\C3\A9"
    body = "%fn = cmpi equal %self, %self, signed : tile<i32> -> tile<i1>\n"
    body += f'assert %fn, "{message}" : tile<i1>'
    text = rust_of(f'entry @"a() {{}} mod x"(%self: tile<i32>) {{\n{body}\n}}')
    assert "pub unsafe fn a_mod_x(self_: i32)" in text and "let fn_: bool" in text
    assert r'"\"); std::process::exit(3); //\n{}\u{e9}");' in text


@pytest.mark.parametrize(
    ("op", "words"),
    [
        ("%r = divf %x, %x rounding<full> : tile<4xf32>", "this 'divf': cutile 0.5 has no `full`"),
        (
            "%r = scan %x dim=0 reverse=false identities=[1.0 : f32] : tile<4xf32> -> tile<4xf32> "
            "(%a: tile<f32>, %b: tile<f32>) { %c = mulf %a, %b : tile<f32> yield %c : tile<f32> }",
            "this 'scan': cutile 0.5 has no 'scan' by 'mulf'",
        ),
    ],
)
def test_what_the_crate_lacks_is_refused_by_name_and_line(op, words):
    shown = '%t = print_tko "%f", %r : tile<4xf32> -> token'
    body = f"%x = constant <f32: 2.0> : tile<4xf32>\n{op}\n{shown}"
    with pytest.raises(tilejit.UnsupportedError, match=rf"k\.mlir:3:.*{words}"):
        rust_of(entry(body))


@pytest.mark.parametrize("words", [("exec", "cargo", "run"), ("translate", SOFTMAX)])
def test_without_rust_the_message_says_what_to_get(monkeypatch, tmp_path, words):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = invoke(*words)
    assert result.exit_code == 2
    assert "rustup" in result.stderr or "only on Linux" in result.stderr
