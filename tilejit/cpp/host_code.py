"""NVRTC has no host compiler and no standard library, so this takes what needs them away."""

from __future__ import annotations

import re

_IN_LIBCU = """
    array bit cassert cfloat climits cmath concepts cstddef cstdint limits tuple
    type_traits utility
"""
_FOR_THE_HOST = """
    algorithm chrono cstdio cstdlib cstring cuda.h cuda_runtime.h cuda_runtime_api.h fstream
    functional iomanip iostream memory numeric random sstream stdexcept stdio.h stdlib.h string
    string.h vector
"""
_AS_STD = "#pragma once\n#include <cuda/std/{}>\nnamespace std {{ using namespace cuda::std; }}\n"
_GLOBAL = "".join(
    f"using cuda::std::{sign}int{bits}_t;\n" for sign in ("", "u") for bits in (8, 16, 32, 64)
)
# What nvcc gives every file unasked.
PRELUDE = "tilejit_prelude.h"
_ALWAYS = """\
#include <stdint.h>
#ifndef INFINITY
#define INFINITY (__builtin_bit_cast(float, 0x7F800000))
#define NAN (__builtin_bit_cast(float, 0x7FC00000))
#endif
"""
HEADERS = {
    PRELUDE: _ALWAYS,
    **dict.fromkeys(_FOR_THE_HOST.split(), "namespace std {}\n"),
    **{name: _AS_STD.format(name) for name in _IN_LIBCU.split()},
    **dict.fromkeys(("cstdint", "stdint.h"), _AS_STD.format("cstdint") + _GLOBAL),
    **{
        f"{name}.h": _AS_STD.format(f"c{name}")
        for name in ("assert", "float", "limits", "math", "stddef")
    },
}
_NOT_CODE = re.compile(
    r"//[^\n]*|/\*.*?\*/|^[ \t]*#(?:\\\n|[^\n])*"
    r"""|"(?:[^"\\\n]|\\.)*"|(?<!\w)'(?:[^'\\\n]|\\.)*'""",
    re.DOTALL | re.MULTILINE,
)
_FOR_THE_DEVICE = re.compile(
    r"__tile|__device__|\b(constexpr|consteval|struct|class)\b|\b[A-Z_]{4,}\s+\w+\s+\w+\s*\("
)
_ENCLOSES = re.compile(r"\s*((inline\s+)?namespace\b[\s\w:]*|extern\s*)")


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def only_code(text: str) -> str:
    """With spaces for its comments, strings and directives."""
    return _NOT_CODE.sub(lambda found: _blank(found[0]), text)


def without_host_functions(text: str) -> str:
    """Every other character stays in its place."""
    code, pieces, kept, start, depth, is_host = only_code(text), list[str](), 0, 0, 0, False
    for mark in re.finditer(r"[{};]", code):
        head = code[start : mark.start()] if not depth else ""
        if mark[0] == "{" and not (not depth and _ENCLOSES.fullmatch(head)):
            if not depth:
                is_host = (
                    "(" in head
                    and "=" not in head.partition("(")[0]
                    and not _FOR_THE_DEVICE.search(head)
                )
            depth += 1
            continue
        if mark[0] == "}" and depth:
            depth -= 1
            if not depth and is_host:
                first = len(code) - len(code[start:].lstrip())
                pieces += text[kept:first], _blank(text[first : mark.end()])
                kept = mark.end()
        start = start if depth else mark.end()
    return "".join([*pieces, text[kept:]])
