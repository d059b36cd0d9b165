"""An interpreter that follows suspect values to where they matter. It goes on after a finding."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tilejit.debug import layout, overflow, preconditions, races, taint
from tilejit.debug.taint import NONFINITE, UNDEFINED, WRAPPED, Cause
from tilejit.errors import KernelError
from tilejit.interp.faults import Fault, cite, source_lines
from tilejit.interp.interpreter import Interpreter, Operands, Steps, flatten
from tilejit.interp.memory import distinct
from tilejit.interp.numbers import Array
from tilejit.interp.views import Lanes
from tilejit.ir import types as t
from tilejit.ir.effects import Effects, is_pointer
from tilejit.ir.module import Module
from tilejit.ir.nodes import Block, Function, Op
from tilejit.ir.table import OPS
from tilejit.launch import Launch
from tilejit.launch import verb as verb

# Operands that must be defined in every lane, and what an undefined one would do.
_DECISIVE = {
    "if": "decides a branch",
    "for": "bounds a loop",
    "assert": "decides an assertion",
    "extract": "picks a piece",
    "insert": "picks a piece",
    "make_tensor_view": "describes a view",
}
_TITLES = {UNDEFINED: "undefined value", NONFINITE: "not finite", WRAPPED: "wrapped integer"}
# By a word in the reason.
_FIXES = {
    "padding": "give the load a padding value, or mask those lanes with a select",
    "nothing has written": "make the array with zeros, not empty, or write it first",
    "outside the range": "clamp the float before it is converted",
    "wraps": "convert an operand to a 64-bit integer first",
    "'exp": "subtract the maximum first",
    "infinity of f16": "compute in f32, and narrow only what fits",
    "'divf' makes": "add an epsilon to the divisor, or mask the lanes where it is 0",
    "makes": "clamp its operands, or mask those lanes with a select",
}


def ops_in_combiners(function: Function) -> set[Op]:
    folds = (op for op in function.body.walk() if op.name in ("reduce", "scan"))
    return {op for fold in folds for op in fold.regions[0].walk()}


class Checks(NamedTuple):
    undefined: bool = False  # races, undefined values and wrapped addresses
    nonfinite: bool = False


class Source(NamedTuple):
    kind: int
    op: Op
    why: str


class TaintInterpreter(Interpreter):
    """Its tiles may carry `taint` marks."""

    def __init__(
        self, module: Module, function: Function, effects: Effects, launch: Launch, checks: Checks
    ) -> None:
        super().__init__(module, function, effects, launch)
        self.checks = checks
        self.findings: list[KernelError] = []  # the faults that do not end the launch
        self.causes: dict[Source, int] = {}
        self.unused_strides = preconditions.unused_strides(function)
        self.in_combiners = ops_in_combiners(function)
        self.reported: set[Any] = set()

    def is_new(self, kind: str, op: Op) -> bool:
        """Each kind of finding is reported once for a source line."""
        lines = [(line.file, line.line) for line in source_lines(op.location)]
        key = (kind, *lines) if lines[0][1] else (kind, op)
        new = key not in self.reported
        self.reported.add(key)
        return new

    def report(
        self, op: Op, message: str, *notes: str, addresses: dict[int, Array] | None = None
    ) -> None:
        self.findings.append(error := KernelError(message, op.location, notes))
        self.faults.append(Fault(error, self.block, addresses or {}))

    def suspect(self, kind: int, op: Op, why: str, lanes: Array) -> Cause:
        if not np.any(lanes):
            return None
        number = taint.numbered(kind, len(self.causes))
        return lanes * self.causes.setdefault(Source(kind, op, why), number)

    def require_clean(
        self, op: Op, cause: Cause, use: str, access: tuple[Lanes, Array] | None = None
    ) -> None:
        for number in filter(None, () if cause is None else distinct(cause)):
            kind, source, why = next(key for key, n in self.causes.items() if n == number)
            if not self.is_new(why, source):
                continue
            where, addresses = "", {}
            if access:
                lanes, owner = access
                buffer = int(owner[(cause == number).argmax()])
                addresses = {buffer: lanes.address[(cause == number) & (owner == buffer)]}
                where = f" to {layout.describe(self.memory.buffers[buffer], addresses[buffer][0])}"
            message = f"{_TITLES[kind]}: {why}, and in block {self.block} the result {use}{where}"
            fixes = [fix for word, fix in _FIXES.items() if word in why]
            self.report(
                source, message, cite(f"it {use}", op.location), *fixes[:1], addresses=addresses
            )

    def decided(self, op: Op, operands: Operands, *names: str) -> Operands:
        for name in names:
            for cause in map(taint.cause_of, operands[name]):
                if op.name != "make_tensor_view":
                    cause = taint.only(cause, UNDEFINED)
                self.require_clean(op, cause, _DECISIVE[op.name])
        return operands | {name: list(map(taint.bits_of, operands[name])) for name in names}

    def run_if(self, op: Op, operands: Operands) -> Steps:
        return super().run_if(op, self.decided(op, operands, "condition"))

    def run_for(self, op: Op, operands: Operands) -> Steps:
        return super().run_for(op, self.decided(op, operands, "lowerBound", "upperBound", "step"))

    def yielded(self, body: Block, arguments: list[Array]) -> list[Array]:
        return [taint.as_marked(tile) for tile in super().yielded(body, arguments)]

    def execute(self, op: Op, operands: Operands) -> list[Any]:
        role = OPS[op.name].role
        if op.name in _DECISIVE:
            operands = self.decided(op, operands, *["indices"] if role == "shape" else operands)
        if role == "shape" or op.regions:
            return self.rearrange(op, operands)
        clean = {name: list(map(taint.bits_of, group)) for name, group in operands.items()}
        causes = {name: list(map(taint.cause_of, group)) for name, group in operands.items()}
        if role == "memory":
            return self.checked_access(op, clean, causes)
        results = super().execute(op, clean)
        if op.results and op.result.type is t.TOKEN:
            return [races.join(operands.get("token") or operands.get("tokens", ()))]
        if len(op.results) != 1:
            return results
        tiles, (result,) = flatten(clean), results
        cause = taint.propagate(op, tiles, flatten(causes))
        if self.checks.undefined:
            if op.name == "assume" and op.result not in self.unused_strides:
                self.check_assumption(op, result, taint.only(cause, UNDEFINED))
            cause = self.after_wrapping(op, tiles, result, cause)
            for why, lanes in preconditions.undefined_lanes(op, tiles, result):
                cause = taint.first([cause, self.suspect(UNDEFINED, op, why, lanes)])
        if self.checks.nonfinite and isinstance(op.result.type, t.TileType):
            cause = self.after_overflow(op, tiles, result, cause)
        return [taint.mark(result, cause)]

    def checked_access(self, op: Op, operands: Operands, causes: Operands) -> list[Any]:
        raise NotImplementedError

    def after_wrapping(self, op: Op, tiles: list[Array], result: Array, cause: Cause) -> Cause:
        if cause is not None and overflow.forgives_wrapping(op):
            return taint.without(cause, WRAPPED)
        if not overflow.may_wrap(op) or op in self.in_combiners:
            return cause
        lanes = overflow.wrapped_lanes(op, tiles, result)
        if cause is not None:
            lanes, again = lanes & (cause == 0), lanes & (op.name in ("addi", "subi"))
            cause = taint.without(cause, WRAPPED, again)  # a sum that wraps back is exact
        why = f"'{op.name}' wraps round the range of {op.result.element}"
        return taint.first([cause, self.suspect(WRAPPED, op, why, lanes)])

    def after_overflow(self, op: Op, tiles: list[Array], result: Array, cause: Cause) -> Cause:
        if not (element := op.result.element).is_float:
            return taint.without(cause, NONFINITE)
        finite, *made = overflow.nonfinite_lanes(op, tiles, result)
        causes = [cause := taint.without(cause, NONFINITE, finite)]
        for what, lanes in zip(("a NaN", f"an infinity of {element}"), made, strict=True):
            lanes = lanes if cause is None else lanes & (cause == 0)
            causes.append(self.suspect(NONFINITE, op, f"'{op.name}' makes {what}", lanes))
        return taint.first(causes)

    def rearrange(self, op: Op, operands: Operands) -> list[Array]:
        """These ops move marks with the bits, provided that all of their tiles have them."""
        if not op.regions and not any(map(taint.is_marked, flatten(operands))):
            return super().execute(op, operands)
        marked = {
            name: group if name == "indices" else list(map(taint.as_marked, group))
            for name, group in operands.items()
        }
        results = super().execute(op, marked)
        return [tile["bits"] if taint.cause_of(tile) is None else tile for tile in results]

    def check_assumption(self, op: Op, value: Any, cause: Cause) -> None:
        claim, numbers, false = preconditions.assumption(op, value)
        false = np.asarray(false if cause is None else false & (cause == 0))
        if false.any() and self.is_new("assume", op):
            index = np.argwhere(false)[0].tolist()
            found = int(np.asarray(numbers)[*index])
            is_address = is_pointer(op.result) or isinstance(op.result.type, t.TensorView)
            shown = f"the address {found:#x}" if is_address else found
            what = f"element {index}" if index else "the value"
            self.report(op, f"false assumption: in block {self.block} {what} is {shown}, "
                            f"but is assumed to be {claim}")  # fmt: skip
