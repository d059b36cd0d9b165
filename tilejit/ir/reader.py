"""From a file as someone saved it to a verified module."""

from __future__ import annotations

import copyreg
import os
import re
from typing import BinaryIO

from tilejit import limits
from tilejit.errors import LaunchError, Location, ParseError
from tilejit.ir.module import Module
from tilejit.ir.nodes import Function
from tilejit.ir.verifier import verify

_BYTECODE_MAGIC = b"\x7fTileIR\0"
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_OTHER_FORMATS = {
    b"\x7fELF": ("machine code, such as a cubin", "tilejit needs the Tile IR it was made from"),
    b"ML\xefR": ("MLIR's own bytecode", "save the module as text, or as Tile IR bytecode"),
    b"\x93NUMPY": ("a .npy array", "give it as an argument: --arg NAME=FILE.npy"),
    **dict.fromkeys((b"\x1f\x8b", b"PK\3\4"), ("a compressed file", "unpack it first")),
}
_STRING_OR_COLOUR = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|\x1b\[[0-9;]*[mK]')
_CODE = re.compile(r"[{}]|%\w|//[ \t]*tilejit:|^[#!][\w.]+[ \t]*=", re.MULTILINE)
_FENCE = re.compile(r"^[ \t]*(?:```|~~~).*$", re.MULTILINE)


def parse(source: str | bytes, filename: str = "<string>") -> Module:
    """Read and verify Tile IR text or bytecode. Errors name `filename`."""
    if not isinstance(source, str | bytes | bytearray | memoryview):
        raise ParseError(f"expected Tile IR text or bytes, not {type(source).__name__}")
    _check_size(len(source), filename)
    source = source if isinstance(source, str) else bytes(source)
    if isinstance(source, str):
        module = _read_text(source, filename)
    elif source.startswith(_BYTECODE_MAGIC):
        from tilejit.ir.bytecode.reader import read_bytecode

        module = read_bytecode(source, filename)
        module.source = source
    else:
        module = _read_saved_text(source, filename)
    for function in module.functions:
        function.number_ops()
    verify(module)
    return module


parse.__module__ = "tilejit"  # pickles of modules name it, so they must name it by its public home


def load(path: str | os.PathLike[str]) -> Module:
    """Read and verify a file of Tile IR text or bytecode."""
    data, name = read_file(path), os.fsdecode(path)
    try:
        return parse(data, name)
    except ParseError as error:
        if name.endswith(".py"):
            note = "a Python program that launches cuTile kernels runs with tilejit exec"
            error.notes.append(note)
        raise


def read_file(path: str | os.PathLike[str]) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise ParseError(f"expected a path, not {type(path).__name__}",
                         notes=["tilejit.parse reads text or bytes from memory"])  # fmt: skip
    name = os.fsdecode(path)
    if "\n" in name:
        raise ParseError("expected a path, but this looks like text", notes=["use tilejit.parse"])
    try:
        with open(name, "rb") as file:
            return read_stream(file, name)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        if os.path.isdir(name):  # Windows says "Permission denied"
            reason = "Is a directory"
        raise ParseError(f"cannot read the file: {reason}", Location(name)) from None


def read_stream(stream: BinaryIO, name: str) -> bytes:
    data = bytearray()
    while len(data) <= limits.FILE_BYTES and (chunk := stream.read(1 << 20)):
        data += chunk
    _check_size(len(data), name)
    return bytes(data)


def _check_size(size: int, filename: str) -> None:
    if size > limits.FILE_BYTES:
        message = f"the input is past the limit of {limits.FILE_BYTES >> 20} MiB"
        raise ParseError(message, Location(filename))


def _read_text(text: str, filename: str) -> Module:
    from tilejit.ir.text.parser import parse_text

    text = clean(text)
    module = parse_text(text, filename)
    module.source = text
    return module


def decode(data: bytes, filename: str, expected: str) -> tuple[str, str]:
    """The text, and the name of its encoding."""
    import charset_normalizer

    # Code has more symbols than the prose that the default threshold suits.
    text = charset_normalizer.from_bytes(
        data, threshold=0.5, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if text is None:
        raise ParseError(
            f"this is {expected}", Location(filename), ["if it is text, save it as UTF-8"]
        )
    return str(text), text.encoding


def _read_saved_text(data: bytes, filename: str) -> Module:
    for magic, (what, advice) in _OTHER_FORMATS.items():
        if data.startswith(magic):
            raise ParseError(f"this is {what}, not Tile IR", Location(filename), [advice])
    text, encoding = decode(data, filename, "neither Tile IR text nor Tile IR bytecode")
    try:
        return _read_text(text, filename)
    except ParseError as error:
        if encoding not in ("ascii", "utf_8"):
            error.notes.append(f"its encoding was taken to be {encoding}; if not, save it as UTF-8")
        raise


def clean(text: str) -> str:
    """Drop what editors, terminals and chat windows add, keeping every line at its number."""
    text = text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text:
        text = _STRING_OR_COLOUR.sub(lambda found: found[1] or "", text)
    pieces = _FENCE.split(text.rstrip("\x1a\0"))
    if len(pieces) == 3:  # one fenced block: the words around it go, unless they might be code
        for outside in (0, 2):
            if not _CODE.search(pieces[outside]):
                pieces[outside] = "\n" * pieces[outside].count("\n")
    return "".join(pieces)


def find_entry(module: Module, name: str | None) -> Function:
    entries = module.entries
    found = [
        entry for entry in entries if name is None or entry.name == str(name).removeprefix("@")
    ]
    if len(found) == 1:
        return found[0]
    if not entries:
        raise LaunchError("the module has no entry to launch", Location(module.file))
    problem = "the module has several entries" if name is None else f"there is no entry {name!r}"
    names = ", ".join(entry.name for entry in entries)
    raise LaunchError(
        problem, Location(module.file), [f"choose one with --entry or entry=: {names}"]
    )


# Pickles name only public functions, so that they outlive changes to the classes.
copyreg.pickle(Module, lambda module: (parse, (module.source, module.file)))
