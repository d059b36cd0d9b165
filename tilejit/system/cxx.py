"""The two C++ ABIs: Microsoft's on Windows, and Itanium's everywhere else."""

from __future__ import annotations

import ctypes
import sys

from tilejit.errors import UnsupportedError

DESTRUCTORS = 1 if sys.platform == "win32" else 2  # the slots that one takes in a virtual table


def address(module: str, symbol: str, dll: str, microsoft_symbol: str) -> int:
    """In a loaded extension module, or in a library that it needs, which Windows must be told."""
    library, name = (dll, microsoft_symbol) if sys.platform == "win32" else (module, symbol)
    try:
        return ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL(library), name))
    except (OSError, ValueError):
        raise UnsupportedError(
            f"tilejit does not know this build of {library}: it has no {name}"
        ) from None


def microsoft_number(number: int) -> str:
    """As a template's argument above 10 is mangled."""
    return "".join(chr(ord("A") + int(digit, 16)) for digit in f"{number:x}") + "@"
