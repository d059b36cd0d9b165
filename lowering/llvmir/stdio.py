"""`snprintf` and `printf`. The C library of Windows has only forms that take a `va_list`."""

from __future__ import annotations

from collections.abc import Sequence

from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.llvmir.values import V

_AS_IN_STANDARD_C = 2 | 32  # snprintf's result, and its rounding
_STANDARD_OUTPUT = 1


def _va_list(b: Builder, values: Sequence[V]) -> V:
    words = b.stack(f"[{len(values)} x i64]", "va_list")
    for number, value in enumerate(values):
        words.offset(number, "i64").store(value)
    return words


def snprintf(b: Builder, text: V, size: int, format: str, *values: V) -> V:
    args = [text, b.i64(size), b.data(format.encode() + b"\0")]
    if not b.machine.is_windows:
        return b.call("snprintf", "i32", [*args, *values], fixed=3)
    rest = b.const("ptr", 0), _va_list(b, values)
    return b.call("__stdio_common_vsprintf", "i32", [b.i64(_AS_IN_STANDARD_C), *args, *rest])


def printf(b: Builder, format: str, *values: V) -> None:
    text = b.data(format.encode() + b"\0")
    if not b.machine.is_windows:
        b.call("printf", "i32", [text, *values], fixed=1)
        return
    stream = b.call("__acrt_iob_func", "ptr", [b.i32(_STANDARD_OUTPUT)])
    args = [b.i64(_AS_IN_STANDARD_C), stream, text, b.const("ptr", 0), _va_list(b, values)]
    b.call("__stdio_common_vfprintf", "i32", args)
