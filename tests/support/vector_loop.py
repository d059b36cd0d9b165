"""Runs one elementwise op over arrays in a loop of its own, for each CPU that the host can be."""

import ctypes
import functools

import numpy as np

from tests.support.machines import HOST
from tilejit.errors import Location, UnsupportedError
from tilejit.ir import table
from tilejit.ir import types as t
from tilejit.ir.nodes import Op, Value
from tilejit.lowering.llvmir.builder import Unit
from tilejit.lowering.numerics import elementwise
from tilejit.lowering.numerics.elements import from_stored, stored_kind, to_stored
from tilejit.runtime.jit import llvm

MOST_LANES = 64


def _runnable(cpu):
    try:
        return llvm.runnable_machine(cpu)
    except UnsupportedError:
        return None


# With AVX-512, with FMA alone, and with neither.
LEVELS = ("x86-64-v4", "x86-64-v3", "x86-64") if HOST.is_x86 else ("generic",)
TARGETS = {cpu: target for cpu in LEVELS if (target := _runnable(cpu))}


def make_op(name, sources, result, **attrs):
    op = Op(name, Location("test", 1, 1))
    for field, element in zip(table.OPS[name].operands, sources, strict=True):
        op.operands[field] = [Value(t.TileType((), element))]
    op.attrs.update(attrs)
    op.add_results([t.TileType((), result)])
    table.complete(op)
    return op


def write_loop(unit, name, op, lanes, constants=()):
    """`name(count, result, *operands)`. `constants` pairs operand positions with fixed values,
    or with None to spread each vector's first lane."""
    arrays = {f"array{n}": "ptr" for n in range(len(op.inputs) + 1)}
    b = unit.function(name, "void", {"count": "i64", **arrays})
    count, out, *sources = b.args
    with b.loop(count, step=lanes) as at:
        operands = []
        for source, value in zip(sources, op.inputs, strict=True):
            kind = stored_kind(value.element)
            operands.append(from_stored(source.offset(at, kind).load(kind, lanes), value.element))
        for position, constant in constants:
            x = operands[position]
            operands[position] = x.lane(0).splat(lanes) if constant is None else x.like(constant)
        result = to_stored(elementwise.apply(op, operands))
        assert (result.kind, result.lanes) == (stored_kind(op.result.element), lanes)
        out.offset(at, result.kind).store(result)
    b.ret()


def compile_loop(op, target=HOST, lanes=None, constants=()):
    """A function from arrays to the result's bits, as unsigned integers."""
    unit = Unit(target)
    write_loop(unit, "run", op, lanes or target.lanes, constants)
    library = llvm.Library(llvm.object_code(str(unit), target), ["run"])
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (len(op.inputs) + 1))
    return functools.partial(_call, library, signature(library.addresses["run"]), op)


def _call(library, function, op, *arrays):
    count = len(arrays[0])
    padded = [np.concatenate([a, np.zeros(-count % MOST_LANES, a.dtype)]) for a in arrays]
    assert [a.itemsize for a in padded] == [value.element.bytes for value in op.inputs]
    out = np.empty(len(padded[0]), f"u{op.result.element.bytes}")
    function(len(out), out.ctypes.data, *(a.ctypes.data for a in padded))
    return out[:count]


def run(name, sources, result, arrays, target=HOST, lanes=None, constants=(), **attrs):
    op = make_op(name, sources, result, **attrs)
    return compile_loop(op, target, lanes, constants)(*arrays)
