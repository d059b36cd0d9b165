"""Files as people save them, and inputs at and past the limits."""

import codecs
import gzip
import sys

import pytest

import tilejit
from tests.support.ir_samples import entry
from tilejit import limits

CLEAN = '// caf\u00e9\nentry @k() {\n  print_tko "na\u00efve"\n  %r = iota : tile<4xi32>\n}\n'
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "cp1252": lambda text: text.encode("cp1252"),
    "tabs": lambda text: text.replace("  ", "\t").encode(),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0").encode(),
    "zero-width spaces": lambda text: text.replace(" ", " \u200b").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "colours": lambda text: text.replace("%", "\x1b[1;32m%\x1b[0m").encode(),
    "ctrl-z": lambda text: text.encode() + b"\x1a",
    "fence": lambda text: ("```mlir\n" + text.partition("\n")[2] + "```\n").encode(),
    "fence and words": lambda text: ("~~~\n" + text.partition("\n")[2] + "~~~\nEnjoy!").encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_saved_file_reads_as_the_clean_one_with_its_lines_in_place(save, tmp_path):
    path = tmp_path / "\u6838 k\u00f6.mlir"
    path.write_bytes(save(CLEAN))
    assert str(tilejit.load(path)) == str(tilejit.parse(CLEAN))
    path.write_bytes(save(CLEAN.replace("iota", "iot")))
    with pytest.raises(tilejit.ParseError) as caught:
        tilejit.load(path)
    assert caught.value.location[:2] == (str(path), 4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    "word", ["\u00b0", "5 \u00b5s", "\u20ac", "Gr\u00f6\u00dfe", "\u201cq\u201d"]
)
def test_a_string_keeps_its_one_odd_character(word, encoding):
    for text in (f'entry @k() {{\n  print_tko "{word}"\n}}', f"// {word}\n{CLEAN}"):
        for padding in ("", " "):  # an even number of bytes could be UTF-16
            assert str(tilejit.parse((text + padding).encode(encoding))) == str(tilejit.parse(text))


def test_a_file_in_two_encodings_is_refused_with_the_fix():
    with pytest.raises(tilejit.ParseError, match="save it as UTF-8"):
        tilejit.parse(CLEAN.encode("utf-8-sig") + b"// \x93quoted\x94")


def test_code_outside_a_fence_is_not_dropped():
    module = tilejit.parse("entry @a() {}\n```\nentry @b() {}\n```")
    assert [function.name for function in module.entries] == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("k.mlir", b"", "there is no Tile IR here"),
        ("k.mlir", b"// nothing\n", "there is no Tile IR here"),
        ("k.mlir", b"entry @k() {", "but the text ends"),
        ("k.cubin", b"\x7fELF\2\1\1\0", "machine code"),
        ("k.gz", gzip.compress(CLEAN.encode(), mtime=0), "compressed"),
        ("k.bin", bytes(range(256)), "neither Tile IR text nor"),
        ("k.py", b"import cuda.tile", "tilejit exec"),
    ],
)
def test_another_kind_of_file_is_named(name, data, words, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(tilejit.ParseError, match=words):
        tilejit.load(tmp_path / name)


def test_paths_that_cannot_be_read(tmp_path):
    for path, words in [(tmp_path, "directory"), (tmp_path / "no", "No such"), (CLEAN, "parse")]:
        with pytest.raises(tilejit.ParseError, match=words):
            tilejit.load(path)


def nested(depth):
    return entry("if %c {\n" * depth + "}\n" * depth, "%c: tile<i1>")


def test_inputs_at_the_limits_are_read():
    assert str(tilejit.parse(nested(60))).count("if %c") == 60
    assert "16777216xi32" in str(tilejit.parse(entry("%r = iota : tile<16777216xi32>")))


PAST_A_LIMIT = {
    "tile": (entry("%r = iota : tile<33554432xi32>"), "16,777,216 elements"),
    "rank": (entry(f"%r = iota : tile<{'1x' * 65}i32>"), "limit of 64"),
    "regions": (nested(5000), "64 levels"),
    "lists": (entry(f"%r = constant <i32: {'[' * 5000}"), "64 levels"),
    "types": (entry(f"%r = iota : {'tile<' * 5000}"), "64 levels"),
    "modules": ("module {" * 5000, "64 levels"),
    "an alias of itself": ("#a = #a", "64 levels"),
    "digits": (entry(f"%r = constant <i32: {'9' * 5000}> : tile<i32>"), "too long"),
    "print width": (entry('print_tko "%99999d", %n : tile<i32>', "%n: tile<i32>"), "limit of 4096"),
}


@pytest.mark.parametrize(("text", "words"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_past_a_limit_comes_a_short_refusal_that_names_it(text, words):
    with pytest.raises(tilejit.TileJitError, match=words) as caught:
        tilejit.parse(text)
    assert len(str(caught.value)) < 600


def test_an_endless_file_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 1 << 20)
    with pytest.raises(tilejit.ParseError, match="limit of 1 MiB"):
        tilejit.load("/dev/zero")


def chain(n, separator="\n"):
    ops = (f"%v{i + 1} = negi %v{i} : tile<i32>" for i in range(n))
    return entry(separator.join(ops), "%v0: tile<i32>")


GROWING = {
    "ops": chain,
    "one line": lambda n: chain(n, " "),
    "entries": lambda n: "".join(
        f"global @g{i} <i32: 0> : tile<1xi32>\nentry @e{i}() {{}}\n" for i in range(n)
    ),
    "aliases": lambda n: (
        "entry @k() {}\n" + "".join(f'#l{i} = loc("k.py":{i}:1)\n' for i in range(n))
    ),
}


def steps_to_read(text):
    steps = 0

    def count(frame, event, argument):
        nonlocal steps
        steps += 1
        return count

    before = sys.gettrace()
    sys.settrace(count)
    try:
        str(tilejit.parse(text))
    finally:
        sys.settrace(before)
    return steps


@pytest.mark.parametrize("make", GROWING.values(), ids=GROWING)
def test_ten_times_the_module_takes_ten_times_the_steps(make):
    assert steps_to_read(make(1000)) < 10.2 * steps_to_read(make(100))
