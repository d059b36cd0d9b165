"""Tile IR's own test files (NVIDIA/cuda-tile at e01244d), found through TILEJIT_TEST_CORPUS."""

import pytest

import tilejit
from tests.support.ir_samples import CORPUS, corpus_inputs, nameless

pytestmark = pytest.mark.skipif(
    not CORPUS.is_dir(), reason="Tile IR's test files are absent; TILEJIT_TEST_CORPUS names them"
)


def valid_inputs():
    return [(name, text) for name, text in corpus_inputs() if "expected-error" not in text]


def test_every_valid_input_is_read_and_prints_to_text_that_reads_back_the_same():
    assert len(valid_inputs()) == 77
    for name, text in valid_inputs():
        printed = str(tilejit.parse(text, name))
        assert str(tilejit.parse(printed)) == printed, name


def test_every_invalid_input_is_refused_unless_a_later_version_made_it_legal():
    invalid = [(name, text) for name, text in corpus_inputs() if "expected-error" in text]
    accepted = []
    for name, text in invalid:
        try:
            tilejit.parse(text, name)
            accepted.append(text)
        except (tilejit.ParseError, tilejit.VerifyError, tilejit.UnsupportedError) as error:
            assert error.location.line > 0, name
    assert len(invalid) == 812
    legal_since_13_4, *legal_since_13_5 = sorted(accepted, key=lambda text: "padding_value" in text)
    assert all(
        "atomic_red_view_tko" in text and "padding_value" in text for text in legal_since_13_5
    )
    assert "rounding<negative_inf> : tile<2x2xf32> -> tile<2x2xf64>" in legal_since_13_4


@pytest.mark.parametrize("op", ["negi", "print"])
def test_bytecode_from_the_cpp_writer_loads(op):
    module = tilejit.load(CORPUS / "bytecode" / f"{op}-op-13.1.tileirbc")
    assert any(found.name.startswith(op) for found in module.entries[0].body.walk())
    assert nameless(tilejit.parse(str(module))) == nameless(module)


def test_valid_inputs_survive_the_wheels_encoder():
    pytest.importorskip("cuda.tile")
    from tests.support.wheel_writer import write_bytecode

    for name, text in valid_inputs():
        if "opt_hints" not in name:  # these hold unknown hints, which the wheel cannot write
            module = tilejit.parse(text, name)
            assert nameless(tilejit.parse(write_bytecode(module))) == nameless(module), name
