"""Reads a file in any language that tilejit takes, going by the end of its name."""

from __future__ import annotations

import linecache
import os

from tilejit.errors import Location, ParseError
from tilejit.harness.defaults import read_defaults
from tilejit.ir import reader
from tilejit.ir.module import Module

_LONGEST_PROGRAM = 4 << 20  # bytes of Rust or C++


def load(path: str | os.PathLike[str], entry: str | None = None) -> Module:
    """Read and verify Tile IR text or bytecode, cuTile Rust (.rs) or CUDA Tile C++ (.cu, .cuh).

    For a generic kernel or a template, `entry` gives the arguments, as in "add<float, 64>".
    """
    name = os.fsdecode(path) if isinstance(path, str | os.PathLike) else ""
    suffix = os.path.splitext(name)[1].lower()
    if suffix not in (".rs", ".cu", ".cuh"):
        return reader.load(path)
    if len(data := reader.read_file(path)) > _LONGEST_PROGRAM:
        message = f"the program is past the limit of {_LONGEST_PROGRAM >> 20} MiB"
        raise ParseError(message, Location(name))
    return compile_program(
        reader.clean(reader.decode(data, name, "not text")[0]), name, suffix, entry
    )


def compile_program(text: str, name: str, suffix: str, entry: str | None = None) -> Module:
    # So that messages quote it as it was read, whatever its encoding.
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    comments = Module("", name)
    comments.program = text
    entry = entry or read_defaults(comments, None).entry
    if suffix == ".rs":
        from tilejit.rust.reader import read_rust as read
    else:
        from tilejit.cpp.reader import read_cpp as read
    module = read(text, name, entry)
    module.source, module.program = module.text(locations=True), text
    module.language = "rust" if suffix == ".rs" else "cpp"
    return module
