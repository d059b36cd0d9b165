"""The checks that concern one op alone."""

from __future__ import annotations

import math

from tilejit.debug import overflow, preconditions, unwritten
from tilejit.debug.instrument.base import Instrumenter, NeedsInterpreter, spread
from tilejit.debug.values import Checks, ops_in_combiners
from tilejit.ir import types as t
from tilejit.ir.effects import address_of, is_pointer, writes
from tilejit.ir.nodes import Bounded, DivBy, Function, Op
from tilejit.ir.table import OPS
from tilejit.ir.transform.builder import Tile

_PARTIAL = ("divi", "remi", "ftoi", "assume")


def _flag(op: Op) -> str:
    return str(op.attrs.get("overflow", "none")).replace("none", "")


def _carries_wrapping(op: Op) -> bool:
    if OPS[op.name].role == "memory" or not op.results:
        return False
    return (
        bool(op.regions)
        or not isinstance(op.result.type, t.TileType)
        or not overflow.forgives_wrapping(op)
    )


def _wide(x: Tile) -> Tile:
    return x if x.element is t.F64 else x.to(t.F32)


class Assertions(Instrumenter):
    def __init__(self, function: Function, original: set[Op], checks: Checks) -> None:
        super().__init__(function, original)
        self._checks, self._unused = checks, preconditions.unused_strides(function)
        accesses = [op for op in original if OPS[op.name].role == "memory"]
        places = [v for op in accesses for v in (address_of(op), *op.operands.get("index", ()))]
        places += [op.result for op in original if op.name == "make_tensor_view"]
        self._addresses = spread(function, places, _carries_wrapping, backwards=True)
        if any(op.name in _PARTIAL or _flag(op) for op in ops_in_combiners(function)):
            raise NeedsInterpreter

    def after(self, op: Op) -> None:
        if self._checks.nonfinite and writes(op):
            for value in (
                v
                for name in ("tile", "value", "arg", "val", "cmp")
                for v in op.operands.get(name, ())
            ):
                if value.element.is_float:
                    self.require(
                        (abs(_wide(self.tile(value))) < math.inf) | ~self.live(op, value.shape)
                    )
        if not self._checks.undefined:
            return
        if OPS[op.name].role == "memory":
            self._access(op)
        elif op.name in ("divi", "remi"):
            lhs, rhs = map(self.tile, op.inputs)
            if not (rhs.known or 0) > 0:
                self.require(~(rhs.eq(0) | rhs.eq(-1) & lhs.eq(1 << lhs.element.bits - 1)))
        elif op.name == "ftoi" and (bounds := preconditions.integer_range(op)):
            source = _wide(self.tile(op["source"]))
            self.require(source.compare("ge", bounds[0]) & (source < bounds[1]))
        elif op.name == "assume" and op.result not in self._unused:
            self._assumption(op)
        elif _flag(op) or (overflow.may_wrap(op) and op.result in self._addresses):
            self._arithmetic(op)

    def _access(self, op: Op) -> None:
        if "view" in op.operands:
            sizes = zip(op.operands["index"], op["view"].view.tile, self.lengths(op), strict=True)
            for value, size, length in sizes:
                index = self.tile(value).to(t.I64)
                self.require(index.compare("lt", 1 << 32, is_usual=False) & (index * size < length))
        if len(op.results) > 1:
            if marker := unwritten.marker_of(op.result.element):
                self.require(~self.tile(op.result).as_int().eq(marker))
        elif "store" not in op.name:  # it gives no old value to look at
            raise NeedsInterpreter

    def _assumption(self, op: Op) -> None:
        predicate, value = op.attrs["predicate"], self.tile(op.result)
        if not isinstance(op.result.type, t.TileType):
            raise NeedsInterpreter
        number = value.cast("ptr_to_int", t.I64) if is_pointer(op.result) else value.to(t.I64)
        if isinstance(predicate, Bounded):
            for comparison, bound in zip(("ge", "le"), predicate, strict=True):
                if bound is not None:
                    self.require(number.compare(comparison, bound))
        elif isinstance(predicate, DivBy) and predicate.every is None:
            self.require(number.apply("remi", predicate.divisor, signedness="signed").eq(0))
        else:
            raise NeedsInterpreter

    def _arithmetic(self, op: Op) -> None:
        """In 64 bits, with operands so small that those cannot wrap."""
        result, *operands = (self.tile(value).to(t.I64) for value in (op.result, *op.inputs))
        if op.result.element is t.I64:
            limit = 1 << (31 if op.name in ("muli", "shli") else 61)
            for each in operands:
                self.require((each + limit).compare("lt", 2 * limit, is_usual=False))
        else:
            exact = (
                operands[0] if op.name == "trunci" else operands[0].apply(op.name, *operands[1:])
            )
            self.require(exact.eq(result))
        if op.name == "shli":
            self.require(operands[1].compare("lt", 32, is_usual=False))
        for each in (result, *operands) if _flag(op) in ("no_wrap", "no_unsigned_wrap") else ():
            self.require(each > -1)
