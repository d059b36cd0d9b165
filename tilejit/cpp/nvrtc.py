"""Finds NVRTC's wheel and calls it. It needs no GPU."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from tilejit.errors import UnsupportedError
from tilejit.system.wheels import folders_with

_TOOLKIT = os.path.join("nvidia", "cu13")
_LIBRARIES = {
    "lib/libnvrtc.so.13": "libnvrtc-builtins.so.*",
    "bin/x86_64/nvrtc64_130_0.dll": "nvrtc-builtins64_*.dll",
}
INSTALL_EXTRA = "in tilejit's folder: pip install '.[cpp]'"


def candidates() -> list[Path]:
    places = (os.path.join(_TOOLKIT, name) for name in _LIBRARIES)
    return [Path(folder, place) for place in places for folder in folders_with(place)]


@functools.cache
def library() -> Any:
    for path in candidates():
        if hasattr(found := ctypes.CDLL(str(path)), "nvrtcGetTileIR"):
            for pattern in _LIBRARIES.values():  # it opens its builtins by name alone
                for builtins in path.parent.glob(pattern):
                    ctypes.CDLL(str(builtins))
            return found
    notes = [INSTALL_EXTRA]
    if candidates():
        notes.append(
            "if torch pins an older one, install the extra in an environment without torch"
        )
    raise UnsupportedError(
        "CUDA Tile C++ needs NVRTC 13.3 or later, which is not installed", notes=notes
    )


def version() -> str:
    major, minor = c_int(), c_int()
    library().nvrtcVersion(byref(major), byref(minor))
    return f"{major.value}.{minor.value}"


def _strings(texts: Sequence[str]) -> Any:
    return (c_char_p * len(texts))(*map(os.fsencode, texts))


class Program:
    def __init__(self, handle: c_void_p) -> None:
        self._handle = handle

    def compile(self, options: Sequence[str], expression: str | None) -> bool:
        if expression:
            library().nvrtcAddNameExpression(self._handle, expression.encode())
        return bool(
            library().nvrtcCompileProgram(self._handle, len(options), _strings(options)) == 0
        )

    def output(self, what: str) -> bytes:
        """`what` is "ProgramLog" or "TileIR"."""
        size = c_size_t()
        getattr(library(), f"nvrtcGet{what}Size")(self._handle, byref(size))
        data = ctypes.create_string_buffer(size.value)
        if size.value:
            getattr(library(), f"nvrtcGet{what}")(self._handle, data)
        return data.raw

    def symbol(self, expression: str) -> str:
        name = c_char_p()
        library().nvrtcGetLoweredName(self._handle, expression.encode(), byref(name))
        return (name.value or b"").decode()


@contextlib.contextmanager
def program(text: str, file: str, headers: Mapping[str, str]) -> Iterator[Program]:
    handle, contents, names = c_void_p(), _strings(list(headers.values())), _strings(list(headers))
    library().nvrtcCreateProgram(
        byref(handle),
        text.encode(errors="replace"),
        os.fsencode(file),
        len(headers),
        contents,
        names,
    )
    try:
        yield Program(handle)
    finally:
        library().nvrtcDestroyProgram(byref(handle))
