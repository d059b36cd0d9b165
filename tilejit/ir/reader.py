"""From a file as someone saved it to a verified module."""

from __future__ import annotations

import codecs
import os
import re
from typing import BinaryIO

from tilejit import limits
from tilejit.errors import LaunchError, Location, ParseError
from tilejit.ir.nodes import Function, Module
from tilejit.ir.verifier import verify

_BYTECODE_MAGIC = b"\x7fTileIR\0"
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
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
    if len(source) > limits.FILE_BYTES:
        message = f"the input is past the limit of {limits.FILE_BYTES >> 20} MiB"
        raise ParseError(message, Location(filename))
    source = source if isinstance(source, str) else bytes(source)
    if isinstance(source, bytes) and source.startswith(_BYTECODE_MAGIC):
        from tilejit.ir.bytecode import read_bytecode

        module = read_bytecode(source, filename)
    else:
        from tilejit.ir.parser import parse_text

        source = _clean(source if isinstance(source, str) else _decode(source, filename))
        module = parse_text(source, filename)
    module.source = source
    verify(module)
    return module


parse.__module__ = "tilejit"  # pickles of modules name it, so they must name it by its public home


def load(path: str | os.PathLike[str]) -> Module:
    """Read and verify a file of Tile IR text or bytecode."""
    if not isinstance(path, str | os.PathLike):
        raise ParseError(f"expected a path, not {type(path).__name__}",
                         notes=["tilejit.parse reads text or bytes from memory"])  # fmt: skip
    name = os.fsdecode(path)
    if "\n" in name:
        raise ParseError("expected a path, but this looks like text", notes=["use tilejit.parse"])
    try:
        with open(name, "rb") as file:
            return read_stream(file, name)
    except ParseError as error:
        if name.endswith(".py"):
            error.notes.append(
                "a Python program that launches cuTile kernels runs with tilejit exec"
            )
        raise
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ParseError(f"cannot read the file: {reason}", Location(name)) from None


def read_stream(stream: BinaryIO, name: str) -> Module:
    data = bytearray()
    while len(data) <= limits.FILE_BYTES and (chunk := stream.read(1 << 20)):
        data += chunk
    return parse(bytes(data), name)


def _decode(data: bytes, filename: str) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return data.decode(encoding, errors="replace")
    start = data[:64]
    for magic, (what, advice) in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise ParseError(f"this is {what}, not Tile IR", Location(filename), [advice])
    if start and start.count(0) * 3 > len(start) and b"\0\0" not in start:  # UTF-16 with no mark
        return data.decode("utf-16-be" if start[0] == 0 else "utf-16-le", errors="replace")
    if b"\0" in start.rstrip(b"\0"):
        raise ParseError("this is neither Tile IR text nor Tile IR bytecode", Location(filename))
    return "".join(map(_decode_line, data.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)))


def _decode_line(line: bytes) -> str:
    """Line by line, so that one comment from another editor does not garble every string."""
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", errors="replace")


def _clean(text: str) -> str:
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
