"""Plain LLVM IR in place of VNNI and AVX512-BF16, so that any AVX2 CPU can test what uses them."""

import pytest

from tilejit import settings
from tilejit.lowering.builder import Builder
from tilejit.lowering.target import Target
from tilejit.runtime import cache

IMITATOR = "broadwell"  # the TILEJIT_CPU that then has both


def _bytes(total, unsigned, signed):
    for shift in range(0, 32, 8):
        total += (unsigned >> shift & 255) * (signed << 24 - shift).op("ashr", 24)
    return total


def _flushed(bits):
    return (bits & 0x7F800000).eq(0).select(bits & -0x80000000, bits).bitcast("float")


def _halves(total, a, b):
    for half in (lambda words: words & -0x10000, lambda words: words << 16):
        x, y = (_flushed(half(each.bitcast("i32"))) for each in (a, b))
        total = _flushed(x.intrinsic("fma", y, _flushed(total.as_int())).as_int())
    return total


@pytest.fixture(autouse=True)
def imitated_dots(monkeypatch):
    def is_on():
        return settings.cpu() == IMITATOR

    def call(b, callee, result, args, *more, real=Builder.call, **options):
        if is_on() and isinstance(callee, str) and ("vpdpbusd" in callee or "dpbf16" in callee):
            return (_bytes if result == "i32" else _halves)(*args)
        return real(b, callee, result, args, *more, **options)

    monkeypatch.setattr(Builder, "call", call)
    for name in ("multiplies_bytes", "multiplies_bf16"):
        has = getattr(Target, name).fget
        monkeypatch.setattr(Target, name, property(lambda it, has=has: is_on() or has(it)))
    key_for = cache.key_for
    monkeypatch.setattr(cache, "key_for", lambda *facts: key_for(*facts, *["imitated"] * is_on()))
