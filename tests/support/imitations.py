"""Plain LLVM IR in place of VNNI, AVX512-BF16 and AMX, so any AVX2 CPU can test what uses them."""

import struct

from tests.support.machines import HOST, change_machine
from tilejit import settings
from tilejit.lowering.llvmir.builder import Builder
from tilejit.lowering.target.machine import Machine

IMITATOR = "broadwell"  # the TILEJIT_CPU that then has the first two
AMX_IMITATOR = "skylake"  # and the one that has AMX
IMITATORS = [IMITATOR, AMX_IMITATOR]
# One for each way to multiply narrow numbers that this machine has, or can imitate.
CPUS = ["host", *["alderlake", "x86-64-v3", *IMITATORS] * HOST.has("avx2")]
CPUS += ["x86-64-v4"] * HOST.avx512 + ["icelake-server"] * HOST.has_amx


class _WithDots(Machine):
    multiplies_bytes = multiplies_bf16 = True


class _WithAmx(Machine):
    has_amx = True


def _imitator(machine):
    """Each gets a feature that every x86 has, to tell its variants from others."""
    kind, mark = {IMITATOR: (_WithDots, "cx8"), AMX_IMITATOR: (_WithAmx, "cmov")}.get(
        settings.cpu(), (None, "")
    )
    return kind(*machine._replace(features=f"{machine.features},+{mark}")) if kind else machine


def _byte(words, shift, signed):
    return (words << 24 - shift).op("ashr" if signed else "lshr", 24)


def _bytes(total, a, b, signs=(False, True)):
    for shift in range(0, 32, 8):
        total += _byte(a, shift, signs[0]) * _byte(b, shift, signs[1])
    return total


def _flushed(value):
    bits = value.as_int()
    return (bits & 0x7F800000).eq(0).select(bits & -0x80000000, bits).bitcast("float")


def _term(total, a, b, second):
    words = (each.bitcast("i32") for each in (a, b))
    x, y = (_flushed(each & -0x10000 if second else each << 16) for each in words)
    return _flushed(x.intrinsic("fma", y, _flushed(total)))


def _halves(total, a, b):
    return _term(_term(total, a, b, True), a, b, False)


class _Amx:
    """The registers of one function. Sizes that would make the CPU fault fail the test."""

    def __init__(self, b, configuration):
        data = next(data for data, name in b.unit.constants.items() if name == configuration.ref)
        palette, *sizes = struct.unpack("<B15x8H16x8B8x", data)
        self.b, self.lanes, self.rows = b, [size // 4 for size in sizes[:8]], sizes[8:]
        assert palette == 1 and max(self.lanes + self.rows) <= 16
        self.registers = [b.stack("[256 x i32]") for _ in range(8)]

    def row(self, register, number):
        return self.registers[register].offset(number * 64)

    def do(self, name, register, *args):
        lanes = self.lanes[register]
        with self.b.loop(self.rows[register]) as i:
            row = self.row(register, i)
            if name == "tilezero":
                row.store(self.b.const("i32", 0, lanes))
            elif name.startswith("tileload"):
                row.store(args[0].offset(i * args[1]).load("i32", lanes))
            elif name.startswith("tilestore"):
                args[0].offset(i * args[1]).store(row.load("i32", lanes))
            else:
                left, right = (arg.known for arg in args)
                assert (self.rows[left], self.lanes[right]) == (self.rows[register], lanes)
                assert self.lanes[left] == self.rows[right]
                self.multiply(name, row, self.row(left, i), right)

    def multiply(self, name, total, a, right):
        b, lanes, is_float = self.b, self.lanes[right], name == "tdpbf16ps"
        halves = [b.variable(b.const("float", 0, lanes)) for _ in range(2)]
        with b.loop(self.rows[right]) as k:
            x, y = (
                a.offset(k, "i32").load("i32").splat(lanes),
                self.row(right, k).load("i32", lanes),
            )
            for second, half in enumerate(halves if is_float else ()):
                half.set(_term(half.get(), x, y, second))
            if not is_float:
                total.store(_bytes(total.load("i32", lanes), x, y, [c == "s" for c in name[4:6]]))
        if is_float:
            chunk = _flushed(halves[0].get() + halves[1].get())
            total.store(_flushed(_flushed(total.load("float", lanes)) + chunk))


def imitate_dots(monkeypatch):
    """Returns the functions that hold AMX's registers."""
    amx = {}

    def call(b, callee, result, args, *more, real=Builder.call, **options):
        name = callee.partition("llvm.x86.")[2] if isinstance(callee, str) else ""
        if isinstance(b.machine, _WithDots) and ("vpdpbusd" in name or "dpbf16" in name):
            return (_bytes if result == "i32" else _halves)(*args)
        if not isinstance(b.machine, _WithAmx) or not name.startswith(("ldtile", "tile", "tdp")):
            return real(b, callee, result, args, *more, **options)
        if name == "ldtilecfg":
            amx[b] = _Amx(b, *args)
        elif name == "tilerelease":
            del amx[b]
        else:
            amx[b].do(name, args[0].known, *args[1:])

    monkeypatch.setattr(Builder, "call", call)
    change_machine(monkeypatch, _imitator)
    return amx
