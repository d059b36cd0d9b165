"""How C sees an entry: its name, its parameters, and the header that declares them."""

from __future__ import annotations

import re
from typing import NamedTuple

from tilejit.errors import UnsupportedError
from tilejit.ir import types as t
from tilejit.ir.effects import Effects
from tilejit.ir.nodes import Function
from tilejit.lowering import abi

_CODES = (
    "OUT_OF_BOUNDS",
    "MISALIGNED",
    "BAD_PIECE",
    "BAD_STEP",
    "ASSERTION",
    "OUT_OF_MEMORY",
    "BAD_GRID",
)
_PREAMBLE = """\
/* Written by `tilejit compile`. Link with -lm -lpthread, or on Windows with the UCRT.
 *
 * NAME_launch runs the grid on threads and returns 0 or one of the codes below.
 * NAME_launch_checked takes each buffer's length, in elements of its C type, and stays inside them.
 * NAME_launch_packed takes the same as arrays: one word, an address or bits, for each parameter,
 * and one length for each pointer, or NULL for none. NAME_signature lists the parameters' types.
 * Floats narrower than 32 bits are passed as their bits.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
"""


class Parameter(NamedTuple):
    position: int  # among the entry's own
    name: str
    element: t.Scalar  # of a scalar, or what a pointer points to
    access: str  # "" for a scalar; "const" or "mut" for a pointer

    @property
    def c_type(self) -> str:
        element = self.element
        named = {t.I1: "bool", t.F32: "float", t.TF32: "float", t.F64: "double"}
        plain = named.get(element) or f"{'u' * element.is_float}int{8 * element.bytes}_t"
        return {"": f"{plain} ", "const": f"const {plain} *", "mut": f"{plain} *"}[self.access]


class Signature(NamedTuple):
    name: str
    parameters: list[Parameter]  # without the tokens, which have no value

    @property
    def text(self) -> str:
        return ",".join(f"{p.access} {p.element}".strip() for p in self.parameters)


def _identifier(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "_", text)
    return name if name[:1].isalpha() else f"k{name}"


def signature_of(function: Function, effects: Effects) -> Signature:
    parameters: list[Parameter] = []
    for position, arg in enumerate(function.body.args):
        if arg.type is t.TOKEN:
            continue
        if not isinstance(arg.type, t.TileType):
            raise UnsupportedError(
                f"cannot pass %{arg.name} from C: it is {arg.type}", function.location
            )
        # The trailing underscore keeps names clear of keywords and macros.
        name = _identifier(arg.name).strip("_") + "_"
        while any(name == other.name for other in parameters):
            name += f"{position}_"
        if isinstance(arg.element, t.Pointer):
            written = arg in effects.written or None in effects.written
            parameters.append(
                Parameter(position, name, arg.element.pointee, "mut" if written else "const")
            )
        else:
            parameters.append(Parameter(position, name, arg.element, ""))
    return Signature(_identifier(function.name), parameters)


def header(signatures: list[Signature]) -> str:
    lines = [_PREAMBLE, *(f"#define TILEJIT_{code} {getattr(abi, code)}" for code in _CODES)]
    lines += ["", "#ifdef __cplusplus", 'extern "C" {', "#endif"]
    for name, parameters in signatures:
        plain = [f"{p.c_type}{p.name}" for p in parameters]
        checked = [
            f"{text}, size_t {p.name}length" if p.access else text
            for text, p in zip(plain, parameters, strict=True)
        ]
        forms = {
            "": plain,
            "_checked": checked,
            "_packed": ["const uint64_t *values", "const size_t *lengths"],
        }
        lines.append("")
        for suffix, rest in forms.items():
            listed = ",\n    ".join(["int32_t gx, int32_t gy, int32_t gz", *rest])
            lines.append(f"int {name}_launch{suffix}({listed});")
        lines.append(f"extern const char {name}_signature[];")
    return "\n".join([*lines, "", "#ifdef __cplusplus", "}", "#endif", ""])
