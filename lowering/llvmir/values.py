"""LLVM values, with Python's operators on them and integer constants folded."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}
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


@functools.cache
def bits_of(kind: str) -> int:
    return 64 if kind == "ptr" else FLOAT_BITS.get(kind) or int(kind[1:])


class V:
    """An SSA value or a constant: a scalar, or a vector of `lanes` of one `kind`.

    Operators take Python numbers and scalars beside vectors. `<`, `<=`, `>` and `>=` are signed or
    ordered, and `>>` is logical; `==` stays Python's identity, so use `eq` and `ne`.
    """

    __slots__ = ("b", "kind", "known", "lanes", "ref", "type")

    def __init__(self, b: Any, kind: str, lanes: int, ref: str, known: Any = None) -> None:
        """`b` is the Builder of its function, which is defined in terms of this class."""
        self.b, self.kind, self.lanes, self.ref = b, kind, lanes, ref
        self.type = type_of(kind, lanes)
        self.known = known  # every lane's value, for a constant; integers signed, but true is 1

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def __format__(self, _: str) -> str:
        return f"{self.type} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the kernel runs")

    @property
    def bits(self) -> int:
        return bits_of(self.kind)

    @property
    def is_float(self) -> bool:
        return self.kind in FLOAT_BITS

    @property
    def is_zero(self) -> bool:
        """Whether it is the constant 0 or +0.0, and not -0.0."""
        return repr(self.known) in ("0", "0.0")

    def like(self, value: Operand) -> V:
        """A number as a constant of this value's type."""
        return value if isinstance(value, V) else self.b.const(self.kind, value, self.lanes)

    def _beside(self, other: Operand) -> Sequence[V]:
        """`unify`, with its usual cases first, because most instructions come through here."""
        if not isinstance(other, V):
            return self, self.b.const(self.kind, other, self.lanes)
        return (self, other) if other.lanes == self.lanes else self.b.unify(self, other)

    def op(self, opcode: str, other: Operand) -> V:
        lhs, rhs = self._beside(other)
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
        lhs, rhs = self._beside(other)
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
        result = self.b.pure(kind, self.lanes, f"{opcode} {self} to {type_of(kind, self.lanes)}")
        if (opcode, self.type, kind) == ("sext", "i32", "i64"):
            self.b.extensions[result.ref] = self
        return result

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

    def frozen(self) -> V:
        """The same value. LLVM does not move its computation into the loops that use it."""
        return (
            self if self.known is not None else self.b.pure(self.kind, self.lanes, f"freeze {self}")
        )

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

    def load_masked(self, mask: V, others: V) -> V:
        name = f"llvm.masked.load.{others.suffix}.p0"
        return self.b.call(name, others.kind, [self, mask, others], others.lanes)

    def store(self, value: V, ordering: str = "") -> None:
        align = f" {ordering}, align {value.bits // 8}" if ordering else ", align 1"
        self.b.do(f"store {'atomic ' if ordering else ''}{value}, {self}{align}")

    def store_nontemporal(self, value: V, alignment: int) -> None:
        self.b.do(f"store {value}, {self}, align {alignment}, !nontemporal !{{i32 1}}")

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
    if lhs.known is None and rhs.known is None:
        return None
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
