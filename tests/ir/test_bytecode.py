"""The bytecode reader, with the cuda-tile wheel's encoder as the writer."""

import itertools
import struct

import pytest

pytest.importorskip("cuda.tile")

from cuda.tile import _bytecode as bc

import tilejit
from tests.support.ir_samples import RARE_FORMS, entry, nameless, sample_modules
from tests.support.wheel_writer import (
    ENCODERS,
    VERSIONS,
    NotInThisVersion,
    encoder_key,
    write_bytecode,
)
from tilejit.ir import types as t
from tilejit.ir.checks import ftof_roundings
from tilejit.ir.module import Module
from tilejit.ir.nodes import Function
from tilejit.ir.table import OPS


def written_by(build, minor=5, functions=1):
    data = bytearray()
    with bc.write_bytecode(functions, data, VERSIONS[minor]) as writer:
        for n in range(functions):
            with writer.function(f"k{n}", [], [], True, {}, bc.MISSING_DEBUG_ATTR_ID) as made:
                build(made.code_builder, writer.type_table)
    return bytes(data)


def single_ops(module):
    """Each op with no region as a module of its own, whose parameters are its operands."""
    for function in module.functions:
        for op in function.body.walk():
            if not op.regions and OPS[op.name].role != "terminator" and op.name != "get_global":
                piece, alone = Module("m", module.file), Function("f", op.location, False)
                alone.body.args = list(dict.fromkeys(op.inputs))
                alone.body.ops = [op, function.body.ops[-1]]
                piece.functions = [alone]
                yield piece


def encodings(modules, minor):
    """Where a module is too new for the version, those of its ops that are not."""
    for module in modules:
        try:
            yield module, write_bytecode(module, minor)
        except NotInThisVersion:
            assert minor < 5
            if len(module.functions[0].body.ops) > 2:
                yield from encodings(single_ops(module), minor)


@pytest.mark.parametrize("minor", VERSIONS)
def test_every_op_reads_back_as_it_was_written(minor):
    seen = set()
    for module, data in encodings(sample_modules(), minor):
        read = tilejit.parse(data)
        assert nameless(read) == nameless(module)
        for ours, theirs in zip(module.functions, read.functions, strict=True):
            places = [op.location[:3] for op in ours.body.walk()]
            assert [op.location[:3] for op in theirs.body.walk()] == places
            seen |= {op.name for op in theirs.body.walk()}
    assert seen == {name for name, spec in OPS.items() if spec.since <= minor}


def test_the_table_has_every_op_that_the_wheel_can_write():
    structure, since_13_6 = {"entry", "global", "module"}, {"erf", "erfc"}
    assert set(ENCODERS) - structure - since_13_6 - {"previewcall"} == set(map(encoder_key, OPS))


def test_ftof_takes_the_roundings_that_the_wheel_allows():
    from cuda.tile._ir import ops_utils

    names = {"RN": "nearest_even", "RZ": "zero", "RM": "negative_inf", "RP": "positive_inf",
             "RA": "nearest_away"}  # fmt: skip
    floats = [scalar for scalar in t.SCALARS.values() if scalar.is_float]
    for pair in itertools.permutations(floats, 2):
        theirs = tuple(getattr(ops_utils, scalar.name.upper()) for scalar in pair)
        allowed = {names[mode.name] for mode in ops_utils.FTOF_ROUNDING_REGISTRY[theirs]}
        assert set(ftof_roundings(*pair)) == allowed, pair


def test_an_op_knows_the_calls_that_it_was_inlined_into():
    text = entry('%t = make_token : token loc(callsite("helper.py":7:5 at "kernel.py":20:9))')
    place = tilejit.parse(write_bytecode(tilejit.parse(text))).entries[0].body.ops[0].location
    assert (str(place), str(place.caller)) == ("helper.py:7:5", "kernel.py:20:9")


def test_a_call_into_foreign_code_is_refused():
    data = written_by(lambda code, _: bc.encode_PreviewCallOp(code, [], [], "f", [], None, None))
    with pytest.raises(tilejit.UnsupportedError, match="foreign GPU code"):
        tilejit.parse(data)


@pytest.mark.parametrize("version", [(13, 0), (13, 6), (14, 1)])
def test_another_version_is_refused_by_name(version):
    data = written_by(lambda code, types: None)
    with pytest.raises(
        tilejit.UnsupportedError, match=r"{}\.{}; .* 13\.1 to 13\.5".format(*version)
    ):
        tilejit.parse(data[:8] + bytes(version) + data[10:])


def test_a_file_cut_short_anywhere_is_refused():
    data = write_bytecode(tilejit.parse(RARE_FORMS))
    for length in range(len(data)):
        with pytest.raises(tilejit.ParseError):
            tilejit.parse(data[:length])


def test_a_broken_rule_with_no_debug_section_names_the_entry():
    data = written_by(lambda code, types: bc.encode_IotaOp(code, types.tile(types.F32, [4])))
    with pytest.raises(tilejit.VerifyError, match=r"(?s)k\.bc: error: 'iota'.*in @k0"):
        tilejit.parse(data, "k.bc")


def test_a_small_file_cannot_ask_for_millions_of_values(monkeypatch):
    long_signature = b"\x10\x80\x20" + b"\1" * 4096 + b"\0"  # 4,096 parameters, and no results
    monkeypatch.setattr(bc.TypeTable, "function", lambda table, *_: table[long_signature])
    data = written_by(lambda code, types: None, functions=100)
    with pytest.raises(tilejit.ParseError, match="limit of 16 times its size"):
        tilejit.parse(data)


@pytest.mark.parametrize(
    ("raw", "size", "expected"),
    [
        (struct.pack("<f", 1.5), 4, "1.5"),
        (struct.pack("<2f", 1 + 3 * 2**-11, -2) * 2, 4, "[1.002, -2.0, 1.002, -2.0]"),
        (struct.pack("<d", 1.5), 4, "1.5"),
        (struct.pack("<d", 1.5), 2, None),  # or are these two f32 values?
    ],
)
def test_tf32_constants_as_cutile_rust_writes_them(raw, size, expected):
    def build(code, types):
        bc.encode_ConstantOp(code, types.tile(types.simple(bc.SimpleType.TF32), [size]), raw)

    if expected is None:
        with pytest.raises(tilejit.ParseError, match="8 bytes cannot be"):
            tilejit.parse(written_by(build))
    else:
        assert f"<tf32: {expected}>" in str(tilejit.parse(written_by(build)))


def test_print_takes_its_token_among_its_values_as_cutile_rust_writes_it():
    def build(code, types):
        token = bc.encode_MakeTokenOp(code, types.Token)
        bc.encode_PrintTkoOp(code, types.Token, [token], None, "hi")

    assert 'print_tko "hi" token = %0' in str(tilejit.parse(written_by(build)))


def test_cutile_rust_writes_the_ops_of_13_1_with_the_fields_of_13_2(monkeypatch):
    def build(code, types):
        for name in (b"sym_name", b"function_type"):
            code.string_table[name]
        type = types.tile(types.I32, [4])
        bc.encode_NegIOp(code, type, bc.encode_IotaOp(code, type), bc.IntegerOverflow.NSW)

    monkeypatch.setattr(bc.writer, "_write_debug_info_section", lambda *args: None)
    data = written_by(build, minor=2)
    assert "negi %0 overflow<no_signed_wrap>" in str(tilejit.parse(data[:9] + b"\1" + data[10:]))
