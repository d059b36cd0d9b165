"""Writes LLVM IR, with operators on values and structured control flow.

llvmlite.ir would do, but this reuses equal expressions as it goes, which lazy tiles depend on,
and writing a kernel with it takes a fraction of the time.
"""

from __future__ import annotations

import contextlib
import re
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from tilejit.lowering.target import Target

T = TypeVar("T")
_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}
_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": int.__add__, "sub": int.__sub__, "mul": int.__mul__,
    "and": int.__and__, "or": int.__or__, "xor": int.__xor__,
}  # fmt: skip
_COMPARES: dict[str, Callable[[int, int], bool]] = {
    "eq": int.__eq__, "ne": int.__ne__, "slt": int.__lt__, "sle": int.__le__,
    "sgt": int.__gt__, "sge": int.__ge__,
}  # fmt: skip


def type_of(kind: str, lanes: int) -> str:
    return kind if lanes == 1 else f"<{lanes} x {kind}>"


def bits_of(kind: str) -> int:
    return 64 if kind == "ptr" else _FLOAT_BITS.get(kind) or int(kind[1:])


class V:
    """An SSA value or a constant: a scalar, or a vector of `lanes` of one `kind`.

    Operators take Python numbers and scalars beside vectors. `<`, `<=`, `>` and `>=` are signed or
    ordered, and `>>` is logical; `==` stays Python's identity, so use `eq` and `ne`.
    """

    __slots__ = ("b", "kind", "known", "lanes", "ref")

    def __init__(self, b: Builder, kind: str, lanes: int, ref: str, known: Any = None) -> None:
        self.b, self.kind, self.lanes, self.ref = b, kind, lanes, ref
        self.known = known  # every lane's value, for a constant; integers signed, but true is 1

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the kernel runs")

    @property
    def type(self) -> str:
        return type_of(self.kind, self.lanes)

    @property
    def bits(self) -> int:
        return bits_of(self.kind)

    @property
    def is_float(self) -> bool:
        return self.kind in _FLOAT_BITS

    def like(self, value: Operand) -> V:
        """A number as a constant of this value's type."""
        return value if isinstance(value, V) else self.b.const(self.kind, value, self.lanes)

    def op(self, opcode: str, other: Operand) -> V:
        lhs, rhs = self.b.unify(self, other)
        if not lhs.is_float and (folded := _fold(opcode, lhs, rhs)) is not None:
            return folded
        return self.b.pure(lhs.kind, lhs.lanes, f"{opcode} {lhs}, {rhs.ref}")

    def _arithmetic(self, opcode: str, other: Operand) -> V:
        return self.op("f" + opcode if self.is_float else opcode, other)

    def __add__(self, other: Operand) -> V:
        return self._arithmetic("add", other)

    def __sub__(self, other: Operand) -> V:
        return self._arithmetic("sub", other)

    def __rsub__(self, other: float) -> V:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> V:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Operand) -> V:
        return self.op("fdiv", other)

    def __rtruediv__(self, other: float) -> V:
        return self.like(other) / self

    def __neg__(self) -> V:
        return self.b.pure(self.kind, self.lanes, f"fneg {self}") if self.is_float else 0 - self

    def __and__(self, other: Operand) -> V:
        return self.op("and", other)

    def __or__(self, other: Operand) -> V:
        return self.op("or", other)

    def __xor__(self, other: Operand) -> V:
        return self.op("xor", other)

    def __invert__(self) -> V:
        return self ^ -1

    def __lshift__(self, other: Operand) -> V:
        return self.op("shl", other)

    def __rshift__(self, other: Operand) -> V:
        return self.op("lshr", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def compare(self, predicate: str, other: Operand) -> V:
        lhs, rhs = self.b.unify(self, other)
        if predicate in _COMPARES and lhs.bits > 1 and None not in (lhs.known, rhs.known):
            return self.b.const("i1", _COMPARES[predicate](lhs.known, rhs.known), lhs.lanes)
        opcode = "fcmp" if lhs.is_float else "icmp"
        return self.b.pure("i1", lhs.lanes, f"{opcode} {predicate} {lhs}, {rhs.ref}")

    def eq(self, other: Operand) -> V:
        return self.compare("oeq" if self.is_float else "eq", other)

    def ne(self, other: Operand) -> V:
        return self.compare("une" if self.is_float else "ne", other)

    def __lt__(self, other: Operand) -> V:
        return self.compare("olt" if self.is_float else "slt", other)

    def __le__(self, other: Operand) -> V:
        return self.compare("ole" if self.is_float else "sle", other)

    def __gt__(self, other: Operand) -> V:
        return self.compare("ogt" if self.is_float else "sgt", other)

    def __ge__(self, other: Operand) -> V:
        return self.compare("oge" if self.is_float else "sge", other)

    def cast(self, opcode: str, kind: str) -> V:
        if kind == self.kind:
            return self
        if self.known is not None and opcode in ("sext", "zext", "trunc"):
            value = self.known % (1 << self.bits) if opcode == "zext" else self.known
            return self.b.const(
                kind, -value if opcode == "sext" and self.bits == 1 else value, self.lanes
            )
        return self.b.pure(kind, self.lanes, f"{opcode} {self} to {type_of(kind, self.lanes)}")

    def resize(self, kind: str, signed: bool = False) -> V:
        """An integer, extended or truncated."""
        return self.cast(
            "trunc" if bits_of(kind) < self.bits else "sext" if signed else "zext", kind
        )

    def bitcast(self, kind: str) -> V:
        """The same bits; the number of lanes changes with the width."""
        if kind == self.kind:
            return self
        lanes = self.lanes * self.bits // bits_of(kind)
        return self.b.pure(kind, lanes, f"bitcast {self} to {type_of(kind, lanes)}")

    def as_int(self) -> V:
        return self.bitcast(f"i{self.bits}")

    def splat(self, lanes: int) -> V:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1
        if self.known is not None:
            return self.b.const(self.kind, self.known, lanes)
        vector = type_of(self.kind, lanes)
        first = self.b.pure(self.kind, lanes, f"insertelement {vector} poison, {self}, i64 0")
        text = f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        result = self.b.pure(self.kind, lanes, text)
        self.b.splats[result.ref] = self
        return result

    @property
    def scalar(self) -> V | None:
        """What every lane of this vector holds, if it is a constant or came from `splat`."""
        if self.known is not None:
            return self.b.const(self.kind, self.known)
        return self.b.splats.get(self.ref)

    def lane(self, position: V | int) -> V:
        if self.lanes == 1:
            return self
        where = position if isinstance(position, V) else f"i64 {position}"
        return self.b.pure(self.kind, 1, f"extractelement {self}, {where}")

    def with_lane(self, position: V | int, value: V) -> V:
        if self.lanes == 1:
            return value
        where = position if isinstance(position, V) else f"i64 {position}"
        return self.b.pure(self.kind, self.lanes, f"insertelement {self}, {value}, {where}")

    def shuffle(self, picks: Sequence[int], other: V | None = None) -> V:
        """Lanes picked from this value followed by `other`."""
        if list(picks) == list(range(self.lanes)):
            return self
        if self.lanes == 1 or len(picks) == 1:
            sources = (self, self if other is None else other)
            result = self.b.const(self.kind, 0, len(picks))
            for position, pick in enumerate(picks):
                result = result.with_lane(
                    position, sources[pick // self.lanes].lane(pick % self.lanes)
                )
            return result
        mask = self.b.vector("i32", picks)
        second = f"{self.type} poison" if other is None else other
        return self.b.pure(self.kind, len(picks), f"shufflevector {self}, {second}, {mask}")

    def any(self) -> V:
        return self if self.lanes == 1 else self.bitcast(f"i{self.lanes}").ne(0)

    def select(self, if_true: Operand, if_false: Operand) -> V:
        """This mask chooses between two operands, of which one may be a Python number."""
        first, second = self.b.unify(if_true, if_false)
        lanes = max(self.lanes, first.lanes)
        first, second = first.splat(lanes), second.splat(lanes)
        if self.known is not None or first.ref == second.ref:
            return first if self.known else second
        return self.b.pure(first.kind, lanes, f"select {self}, {first}, {second}")

    def intrinsic(self, name: str, *others: Operand) -> V:
        """`llvm.<name>`, for the intrinsics whose operands and result have one type."""
        args = self.b.unify(self, *others)
        if name in ("smin", "smax") and self.bits > 1 and all(a.known is not None for a in args):
            return args[0].like((min if name == "smin" else max)(a.known for a in args))
        first = args[0]
        return self.b.call(f"llvm.{name}.{first.suffix}", first.kind, args, first.lanes, pure=True)

    @property
    def suffix(self) -> str:
        """This type, as the names of intrinsics spell it."""
        scalar = "p0" if self.kind == "ptr" else f"f{self.bits}" if self.is_float else self.kind
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def offset(self, count: V | int, kind: str = "i8") -> V:
        """This pointer, moved by `count` elements of `kind`."""
        index = count if isinstance(count, V) else self.b.const("i64", count)
        if index.known == 0 and index.lanes == 1:
            return self
        lanes = max(self.lanes, index.lanes)
        return self.b.pure("ptr", lanes, f"getelementptr {kind}, {self}, {index}")

    def load(self, kind: str, lanes: int = 1, ordering: str = "") -> V:
        """Plain loads promise no alignment; those with an `ordering` are atomic."""
        how = f"atomic {kind}" if ordering else type_of(kind, lanes)
        align = f" {ordering}, align {bits_of(kind) // 8}" if ordering else ", align 1"
        return self.b.emit(kind, lanes, f"load {how}, {self}{align}")

    def store(self, value: V, ordering: str = "") -> None:
        align = f" {ordering}, align {value.bits // 8}" if ordering else ", align 1"
        self.b.do(f"store {'atomic ' if ordering else ''}{value}, {self}{align}")

    def update(self, operation: str, value: V, ordering: str = "seq_cst") -> V:
        """An atomic read-modify-write through this pointer. Returns the old value."""
        return self.b.emit(value.kind, 1, f"atomicrmw {operation} {self}, {value} {ordering}")

    def exchange_if(self, expected: V, value: V, ordering: str = "seq_cst") -> V:
        """An atomic compare-and-swap through this pointer. Returns the old value."""
        failure = {"release": "monotonic", "acq_rel": "acquire"}.get(ordering, ordering)
        text = f"cmpxchg {self}, {expected}, {value} {ordering} {failure}"
        pair = self.b.emit(f"{{{value.kind}, i1}}", 1, text)
        return self.b.emit(value.kind, 1, f"extractvalue {pair}, 0")


Operand = V | int | float


def _fold(opcode: str, lhs: V, rhs: V) -> V | None:
    ones = 1 if lhs.bits == 1 else -1
    if lhs.known is not None and rhs.known is not None:
        if opcode in _FOLDS:
            return lhs.like(_FOLDS[opcode](lhs.known, rhs.known))
        if opcode == "shl" and 0 <= rhs.known < lhs.bits:
            return lhs.like(lhs.known << rhs.known)
    if lhs.known is not None and opcode in ("add", "mul", "and", "or", "xor"):
        lhs, rhs = rhs, lhs
    neutral = {"mul": 1, "and": ones, "udiv": 1, "sdiv": 1, "urem": None, "srem": None}.get(
        opcode, 0
    )
    if rhs.known is not None and rhs.known == neutral:
        return lhs
    if rhs.known is not None and rhs.known == {"mul": 0, "and": 0, "or": ones}.get(opcode):
        return rhs
    return None


class Extent:
    """The lines that a loop covers. Buffers that it reads must last until its end."""

    def __init__(self, first: int) -> None:
        self.first = self.last = first


class Variable:
    """A value that control flow may change. LLVM turns it into phi nodes."""

    def __init__(self, b: Builder, kind: str, lanes: int = 1, name: str = "var") -> None:
        self.kind, self.lanes = kind, lanes
        self.slot = b.stack(type_of(kind, lanes), name)

    def get(self) -> V:
        return self.slot.load(self.kind, self.lanes)

    def set(self, value: Operand) -> None:
        b = self.slot.b
        self.slot.store(
            (value if isinstance(value, V) else b.const(self.kind, value)).splat(self.lanes)
        )


class Unit:
    """One LLVM module."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: list[Builder] = []
        self.declarations: dict[str, str] = {}
        self._helpers: dict[Hashable, str] = {}
        self._constants: dict[bytes, str] = {}

    def function(
        self, name: str, result: str, parameters: dict[str, str], internal: bool = False
    ) -> Builder:
        """`parameters` maps names to types."""
        self.functions.append(Builder(self, name, result, parameters, internal))
        self.declarations[name] = ""
        return self.functions[-1]

    def helper(self, name: str, key: Hashable, define: Callable[[str], None]) -> str:
        """The name of a function that `define(name)` writes once for each key."""
        if (name, key) not in self._helpers:
            self._helpers[name, key] = f"{name}.{len(self._helpers)}"
            define(self._helpers[name, key])
        return self._helpers[name, key]

    def constant(self, data: bytes) -> str:
        return self._constants.setdefault(data, f"@data.{len(self._constants)}")

    def variable(self, name: str, data: bytes, alignment: int = 64, public: bool = False) -> str:
        """A global that starts as `data`. Public ones are constant."""
        kind = "constant" if public else "internal global"
        self.declarations[name] = f"@{name} = {kind} {_bytes(data)}, align {alignment}"
        return name

    def __str__(self) -> str:
        target = self.target
        parts = [f'target triple = "{target.triple}"\n']
        for data, name in self._constants.items():
            parts.append(f"{name} = private unnamed_addr constant {_bytes(data)}, align 64")
        parts += [str(function) for function in self.functions]
        parts += filter(None, self.declarations.values())
        width = target.vector_bytes * 8
        parts.append(
            f'attributes #0 = {{ nounwind "prefer-vector-width"="{width}" '
            f'"min-legal-vector-width"="{width}" "no-builtins" }}\n'
        )
        return "\n".join(parts)


class Builder:
    """One function, written from top to bottom."""

    def __init__(
        self, unit: Unit, name: str, result: str, parameters: dict[str, str], internal: bool
    ) -> None:
        self.unit, self.target, self.name = unit, unit.target, name
        self.args = [_parameter(self, *item) for item in parameters.items()]
        linkage = "internal " if internal else ""
        self._header = f"define {linkage}{result} @{name}({', '.join(map(str, self.args))})"
        self.hint = "v"  # new values and blocks are named after this
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.terminated = False
        self.splats: dict[str, V] = {}
        self.open_loops: list[Extent] = []
        self._count = 0
        self._memo: dict[Hashable, Any] = {}

    def __str__(self) -> str:
        last = [] if self.terminated else ["  unreachable"]
        return "\n".join(
            [
                f"\n{self._header} #0 {{",
                "entry:",
                *self.prologue,
                *filter(str.strip, self.lines),
                *last,
                "}",
            ]
        )

    def fresh(self, name: str | None = None) -> str:
        """A new local name. Users' text is cut down to letters, digits, `_` and `.`."""
        self._count += 1
        return f"{safe_name(name) if name else self.hint}.{self._count}"

    # Values.

    def const(self, kind: str, value: float, lanes: int = 1) -> V:
        if kind in _FLOAT_BITS:
            value = (
                struct.unpack("f", struct.pack("f", value))[0] if kind == "float" else float(value)
            )
            text = "0x" + struct.pack(">d", value).hex().upper()
        elif kind == "ptr":
            return V(self, kind, lanes, "null" if lanes == 1 else "zeroinitializer")
        elif kind == "i1":
            value = int(value) & 1
            text = "true" if value else "false"
        else:
            half = 1 << bits_of(kind) - 1
            value = (int(value) + half) % (2 * half) - half
            text = str(value)
        return V(self, kind, lanes, text if lanes == 1 else f"splat ({kind} {text})", value)

    def i64(self, value: V | int) -> V:
        return value if isinstance(value, V) else self.const("i64", value)

    def i32(self, value: int) -> V:
        return self.const("i32", value)

    def vector(self, kind: str, values: Sequence[float]) -> V:
        if len(values) == 1:
            return self.const(kind, values[0])
        return V(
            self, kind, len(values), f"<{', '.join(str(self.const(kind, v)) for v in values)}>"
        )

    def data(self, data: bytes) -> V:
        """A pointer to read-only bytes."""
        return V(self, "ptr", 1, self.unit.constant(data))

    def address_of(self, function: str) -> V:
        return V(self, "ptr", 1, f"@{function}")

    def unify(self, *operands: Operand) -> list[V]:
        values = [operand for operand in operands if isinstance(operand, V)]
        lanes = max(value.lanes for value in values)
        return [values[0].like(operand).splat(lanes) if isinstance(operand, V)
                else self.const(values[0].kind, operand, lanes) for operand in operands]  # fmt: skip

    def concatenate(self, parts: Sequence[V]) -> V:
        """Join a power-of-two number of equal vectors."""
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [low.shuffle(range(2 * low.lanes), high) for low, high in pairs]
        return parts[0]

    def stack(self, type: str, name: str = "slot") -> V:
        """A small slot on the stack. Tiles never live there."""
        slot = V(self, "ptr", 1, "%" + self.fresh(name))
        self.prologue.append(f"  {slot.ref} = alloca {type}")
        return slot

    def variable(self, initial: V, name: str = "var") -> Variable:
        variable = Variable(self, initial.kind, initial.lanes, name)
        variable.set(initial)
        return variable

    # Instructions.

    def do(self, text: str) -> None:
        if self.terminated:
            self.start(self.fresh("dead"))
        self.lines.append("  " + text)

    def emit(self, kind: str, lanes: int, text: str) -> V:
        value = V(self, kind, lanes, "%" + self.fresh())
        self.do(f"{value.ref} = {text}")
        return value

    def pure(self, kind: str, lanes: int, text: str) -> V:
        """An instruction with no effect, emitted only if no equal one dominates this place."""
        value = self._memo.get(text)
        if value is None:
            value = self._memo[text] = self.emit(kind, lanes, text)
        return value

    def memo(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave for this key at a place that dominates this one, or a new result."""
        if key not in self._memo:
            self._memo[key] = make()
        return self._memo[key]

    def call(
        self,
        callee: str | V,
        result: str,
        args: Sequence[V],
        lanes: int = 1,
        pure: bool = False,
        fixed: int | None = None,
    ) -> V:
        """Call by name or through a pointer. `fixed` counts a variadic callee's named parameters."""
        type = type_of(result, lanes)
        types = ", ".join([arg.type for arg in args[:fixed]] + ["..."] * (fixed is not None))
        if isinstance(callee, str):
            self.unit.declarations.setdefault(callee, f"declare {type} @{callee}({types})")
            callee = self.address_of(callee)
        signature = type if fixed is None else f"{type} ({types})"
        text = f"call {signature} {callee.ref}({', '.join(map(str, args))})"
        if result == "void":
            self.do(text)
            return self.i32(0)
        return (self.pure if pure else self.emit)(result, lanes, text)

    def prefetch(self, pointer: V, write: bool = False, locality: int = 3) -> None:
        self.call(
            "llvm.prefetch.p0", "void", [pointer, self.i32(write), self.i32(locality), self.i32(1)]
        )

    def comment(self, text: str) -> None:
        self.lines.append("  ; " + re.sub(r"[^ -~]", "?", text))

    # Control flow.

    def start(self, label: str) -> None:
        """Begin a block, falling into it from the one before."""
        if not self.terminated:
            self.lines.append(f"  br label %{label}")
        self.lines.append(f"{label}:")
        self.terminated = False

    def end(self, text: str) -> None:
        self.do(text)
        self.terminated = True

    def jump(self, label: str) -> None:
        self.end(f"br label %{label}")

    def branch(self, condition: V, if_true: str, if_false: str) -> None:
        self.end(f"br {condition}, label %{if_true}, label %{if_false}")

    def jump_if(self, condition: V, label: str) -> None:
        onward = self.fresh()
        self.branch(condition, label, onward)
        self.start(onward)

    def ret(self, value: V | None = None) -> None:
        self.end("ret void" if value is None else f"ret {value}")

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Values made inside do not dominate what follows, so forget them."""
        size = len(self._memo)
        yield
        while len(self._memo) > size:
            self._memo.popitem()

    @contextlib.contextmanager
    def inserting(self, line: int) -> Iterator[None]:
        """Add straight-line code after an earlier line, without renumbering any."""
        saved = self.lines, self.terminated, self._memo
        self.lines, self.terminated, self._memo = [], False, {}
        yield
        saved[0][line] = "\n".join(filter(str.strip, [saved[0][line], *self.lines]))
        self.lines, self.terminated, self._memo = saved

    @contextlib.contextmanager
    def repeated(self) -> Iterator[None]:
        """The scope of a loop's body."""
        self.open_loops.append(Extent(len(self.lines)))
        with self.scope():
            yield
        self.open_loops.pop().last = len(self.lines)

    @contextlib.contextmanager
    def when(self, condition: V, rarely: bool = False) -> Iterator[None]:
        then, after = self.fresh(f"{self.hint}.then"), self.fresh(f"{self.hint}.endif")
        self.branch(condition, then, after)
        self.lines[-1] += ', !prof !{!"branch_weights", i32 1, i32 2000}' * rarely
        self.start(then)
        with self.scope():
            yield
        self.start(after)

    def either(self, condition: V, then: Callable[[], Any], otherwise: Callable[[], Any]) -> None:
        if condition.known is not None:
            (then if condition.known else otherwise)()
            return
        first, second, after = (self.fresh(f"{self.hint}.{n}") for n in ("then", "else", "endif"))
        self.branch(condition, first, second)
        for label, body in ((first, then), (second, otherwise)):
            self.start(label)
            with self.scope():
                body()
            if not self.terminated:
                self.jump(after)
        self.start(after)

    @contextlib.contextmanager
    def loop(self, stop: V | int, start: V | int = 0, step: V | int = 1) -> Iterator[V]:
        """Count in i64 from `start` while below `stop`."""
        first, last, stride = self.i64(start), self.i64(stop), self.i64(step)
        fixed = None not in (first.known, last.known, stride.known)
        if fixed and first.known < last.known <= first.known + stride.known:
            with self.scope():
                yield first
            return
        counter = self.variable(first, f"{self.hint}.i")
        body, after = self.fresh(f"{self.hint}.loop"), self.fresh(f"{self.hint}.done")
        self.branch(first < last, body, after)
        self.start(body)
        with self.repeated():
            position = counter.get()
            yield position
            counter.set(position + stride)
            self.branch(position + stride < last, body, after)
        self.start(after)

    @contextlib.contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat until the body jumps to the label that this yields."""
        body, after = self.fresh(f"{self.hint}.loop"), self.fresh(f"{self.hint}.done")
        self.start(body)
        with self.repeated():
            yield after
        if not self.terminated:
            self.jump(body)
        self.start(after)


def _bytes(data: bytes) -> str:
    escaped = "\\" + data.hex("\\")
    return f"[{len(data)} x i8] " + (f'c"{escaped}"' if any(data) else "zeroinitializer")


def _parameter(b: Builder, name: str, type: str) -> V:
    vector = re.fullmatch(r"<(\d+) x (\w+)>", type)
    return V(b, vector[2] if vector else type, int(vector[1]) if vector else 1, f"%{name}")


def safe_name(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_.]", "_", text[:48])
    return name if name[:1].isalpha() else "v" + name
