"""Writes LLVM IR, with structured control flow.

llvmlite.ir would do, but this reuses equal expressions as it goes, which lazy tiles depend on,
and writing a kernel with it takes a fraction of the time.
"""

from __future__ import annotations

import contextlib
import functools
import re
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from tilejit.lowering.llvmir import outlining
from tilejit.lowering.llvmir.values import FLOAT_BITS, Operand, V, bits_of, type_of
from tilejit.lowering.target.machine import MOSTLY_PRODUCTS, Machine

T = TypeVar("T")
_NAME = re.compile(r"%[\w.]+")


class Extent:
    """The lines that a loop covers. Buffers that it reads must last until its end."""

    def __init__(self, first: int, branches: int) -> None:
        self.first = self.last = first
        self.branches = branches  # how many of those are open around it
        self.hoisted: list[str] = []


class Variable:
    """A value that control flow may change. LLVM turns it into phi nodes."""

    def __init__(self, b: Builder, kind: str, lanes: int = 1, name: str = "var") -> None:
        self.kind, self.lanes = kind, lanes
        self.slot = b.stack(type_of(kind, lanes), name)
        b.variables[self.slot.ref] = type_of(kind, lanes)

    def get(self) -> V:
        return self.slot.load(self.kind, self.lanes)

    def set(self, value: Operand) -> None:
        b = self.slot.b
        self.slot.store(
            (value if isinstance(value, V) else b.const(self.kind, value)).splat(self.lanes)
        )


class Unit:
    """One LLVM module."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.is_mostly_products = False
        self.is_memory_bound = True  # until it gets a kernel that is not
        self.functions: list[Builder] = []
        self.declarations: dict[str, str] = {}
        self._helpers: dict[Hashable, str] = {}
        self.constants: dict[bytes, str] = {}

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
        return self.constants.setdefault(data, f"@data.{len(self.constants)}")

    def variable(self, name: str, data: bytes, alignment: int = 64, public: bool = False) -> str:
        """A global that starts as `data`. Public ones are constant."""
        kind = "constant" if public else "internal global"
        self.declarations[name] = f"@{name} = {kind} {_bytes(data)}, align {alignment}"
        return name

    def _register_bits(self) -> int:
        """LLVM cuts wider vectors up, but it cannot do that to an AVX-512 intrinsic."""
        machine = self.machine
        may_halve = (
            self.is_memory_bound and machine.avx512 and machine.tuning.slows_for_wide_vectors
        )
        if may_halve and not any(name.startswith("llvm.x86.avx512") for name in self.declarations):
            return machine.vector_bytes * 4
        return machine.vector_bytes * 8

    def __str__(self) -> str:
        machine = self.machine
        parts = [
            MOSTLY_PRODUCTS * self.is_mostly_products + f'target triple = "{machine.triple}"\n'
        ]
        for data, name in self.constants.items():
            parts.append(f"{name} = private unnamed_addr constant {_bytes(data)}, align 64")
        parts += [str(function) for function in self.functions]
        parts += filter(None, self.declarations.values())
        # LLVM's scheduling for AMD's CPUs is a fifth of the compile time.
        tuning = '"tune-cpu"="generic" ' * (self.is_mostly_products and machine.is_amd)
        width = self._register_bits()
        parts.append(
            f'attributes #0 = {{ nounwind "prefer-vector-width"="{width}" '
            f'"min-legal-vector-width"="{width}" "no-builtins" {tuning}}}\n'
        )
        return "\n".join(parts)


class Builder:
    """One function, written from top to bottom."""

    def __init__(
        self, unit: Unit, name: str, result: str, parameters: dict[str, str], internal: bool
    ) -> None:
        self.unit, self.machine, self.name = unit, unit.machine, name
        self.args = [_parameter(self, *item) for item in parameters.items()]
        linkage = "internal " if internal else ""
        self._header = f"define {linkage}{result} @{name}({', '.join(map(str, self.args))})"
        self._attributes = " #0"
        self.is_outlined = False  # only for a function that returns nothing
        self.values: list[V] = [*self.args]  # all that have names, but for buffers
        self.variables: dict[str, str] = {}  # the type in each Variable's slot
        self.hint = "v"  # new values and blocks are named after this
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.terminated = False
        self.splats: dict[str, V] = {}
        self.extensions: dict[str, V] = {}  # the i32 behind each i64 that is its sign extension
        self.open_loops: list[Extent] = []
        self.hoists = False  # whether a pure instruction leaves the loops that do not change it
        self._depths: dict[str, int] = {}  # how many loops each value is defined in
        self._count = self._branches = 0
        self._integers: dict[tuple[str, float, int], V] = {}
        self._memo: dict[Hashable, Any] = {}

    def __str__(self) -> str:
        last = [] if self.terminated else ["  unreachable"]
        lines = [*filter(str.strip, self.lines), *last]
        if self.is_outlined:
            types = {value.ref: value.type for value in self.values}
            parameters, lines = [arg.ref for arg in self.args], "\n".join(lines).split("\n")
            listing = outlining.Listing(
                self.name,
                parameters,
                self.prologue,
                lines,
                types,
                self.variables,
                self.machine.tuning.longest_function,
            )
            return outlining.outlined(listing, self._header, self._attributes)
        head = f"\n{self._header}{self._attributes} {{"
        return "\n".join([head, "entry:", *self.prologue, *lines, "}"])

    def align_stack(self) -> None:
        """Or LLVM spills vectors where they may straddle a page, which can slow a loop by a third.

        It costs a register, for want of which the AVX-512 matrix kernel would spill its sums.
        """
        self._attributes = f" alignstack({self.machine.vector_bytes}) #0"

    def fresh(self, name: str | None = None) -> str:
        """A new local name. Users' text is cut down to letters, digits, `_` and `.`."""
        self._count += 1
        return f"{safe_name(name) if name else self.hint}.{self._count}"

    @contextlib.contextmanager
    def naming(self, hint: str) -> Iterator[None]:
        outer, self.hint = self.hint, hint
        yield
        self.hint = outer

    # Values.

    def const(self, kind: str, value: float, lanes: int = 1) -> V:
        if kind in FLOAT_BITS:  # not kept, because 0.0 equals -0.0
            return self._new_const(kind, value, lanes)
        if (found := self._integers.get(key := (kind, value, lanes))) is None:
            found = self._integers[key] = self._new_const(*key)
        return found

    def _new_const(self, kind: str, value: float, lanes: int) -> V:
        if kind in FLOAT_BITS:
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
        """A pointer to constant bytes."""
        return V(self, "ptr", 1, self.unit.constant(data))

    def address_of(self, function: str) -> V:
        return V(self, "ptr", 1, f"@{function}")

    def unify(self, *operands: Operand) -> list[V]:
        values = [operand for operand in operands if isinstance(operand, V)]
        lanes = max(value.lanes for value in values)
        kind = values[0].kind
        return [
            x.splat(lanes) if isinstance(x, V) else self.const(kind, x, lanes) for x in operands
        ]

    def concatenate(self, parts: Sequence[V]) -> V:
        """Join a power-of-two number of equal vectors."""
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [low.shuffle(range(2 * low.lanes), high) for low, high in pairs]
        return parts[0]

    def stack(self, type: str, name: str = "slot") -> V:
        """A slot on the stack, of a few KiB at most."""
        slot = V(self, "ptr", 1, "%" + self.fresh(name))
        self.prologue.append(f"  {slot.ref} = alloca {type}")
        self.values.append(slot)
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

    def emit(self, kind: str, lanes: int, text: str, depth: int | None = None) -> V:
        """Here; or, with a `depth`, before the open loop that lies inside so many others."""
        self._count += 1
        value = V(self, kind, lanes, f"%{self.hint}.{self._count}")
        if depth is None:
            self.do(f"{value.ref} = {text}")
        else:
            self.open_loops[depth].hoisted.append(f"  {value.ref} = {text}")
        self._depths[value.ref] = len(self.open_loops) if depth is None else depth
        self.values.append(value)
        return value

    def _invariant_depth(self, text: str) -> int | None:
        """Nothing leaves an `if`, which may seldom run."""
        loops, branches = self.open_loops, self._branches
        depth = len(loops)
        if not (self.hoists and depth and loops[-1].branches == branches):
            return None
        needed = max((self._depths.get(name, 0) for name in _NAME.findall(text)), default=0)
        while depth > needed and loops[depth - 1].branches == branches:
            depth -= 1
        return depth if depth < len(loops) else None

    def pure(self, kind: str, lanes: int, text: str) -> V:
        """An instruction with no effect, emitted only if no equal one dominates this place."""
        value = self._memo.get(text)
        if value is None:
            value = self._memo[text] = self.emit(kind, lanes, text, self._invariant_depth(text))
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
        """Call by name or through a pointer. `fixed` counts a variadic's named parameters."""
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
    def discarded(self) -> Iterator[None]:
        """For straight-line code that is written only to learn something about it."""
        count, terminated = len(self.lines), self.terminated
        with self.conditional():
            yield
        del self.lines[count:]
        self.terminated = terminated

    @contextlib.contextmanager
    def repeated(self) -> Iterator[None]:
        """The scope of a loop's body. The last two lines must be the jump to it and its label."""
        self.open_loops.append(loop := Extent(len(self.lines), self._branches))
        with self.scope():
            yield
        self.open_loops.pop().last = len(self.lines)
        self.lines[loop.first - 2] = "\n".join([*loop.hoisted, self.lines[loop.first - 2]])

    @contextlib.contextmanager
    def conditional(self) -> Iterator[None]:
        """The scope of code that may not run."""
        self._branches += 1
        with self.scope():
            yield
        self._branches -= 1

    @contextlib.contextmanager
    def when(self, condition: V, rarely: bool = False) -> Iterator[None]:
        then, after = self.fresh(f"{self.hint}.then"), self.fresh(f"{self.hint}.endif")
        self.branch(condition, then, after)
        self.lines[-1] += ', !prof !{!"branch_weights", i32 1, i32 2000}' * rarely
        self.start(then)
        with self.conditional():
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
            with self.conditional():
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
        self.jump(body)
        self.start(body)
        with self.repeated():
            yield after
        if not self.terminated:
            self.jump(body)
        self.start(after)


def largest(numbers: Iterable[V]) -> V:
    return functools.reduce(lambda x, y: x.intrinsic("smax", y), numbers)


def _bytes(data: bytes) -> str:
    escaped = "\\" + data.hex("\\")
    return f"[{len(data)} x i8] " + (f'c"{escaped}"' if any(data) else "zeroinitializer")


def _parameter(b: Builder, name: str, type: str) -> V:
    vector = re.fullmatch(r"<(\d+) x (\w+)>", type)
    return V(b, vector[2] if vector else type, int(vector[1]) if vector else 1, f"%{name}")


def safe_name(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_.]", "_", text[:48])
    return name if name[:1].isalpha() else "v" + name
