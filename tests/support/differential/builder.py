"""The state of a program being generated: its text, the values in scope and its memory.

Generation works on demand: `value` asks a random producer for a tile of a given type, and that asks
for its own operands. A `limit` asks for whole numbers no larger than it (or infinities and NaNs),
whose sums are exact in any order. A limit is always a power of two.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple

from optests.op_values import INTS, STORABLE
from tests.support.differential.launch import Program

FLOATS = ("f16", "bf16", "f32", "f64")
F4, E8M0 = "f4E2M1FN", "f8E8M0FNU"
MOST_ELEMENTS = 4096
Shape = tuple[int, ...]
_WILD = (-1, -7, 1000, 4096, 65536, 2**30, 2**31 - 1, -(2**31), 2**32, 2**61, 2**63 - 1, -(2**63))


def tile(element: str, shape: Shape = ()) -> str:
    return f"tile<{'x'.join([*map(str, shape), element])}>"


def int_range(element: str) -> tuple[int, int]:
    return -(1 << INTS[element] - 1), (1 << INTS[element] - 1) - 1


def can_hold(element: str, shape: Shape) -> bool:
    return element != F4 or math.prod(shape) > 1


class Value(NamedTuple):
    name: str
    element: str
    shape: Shape
    limit: int | None = None
    range: tuple[int, int] | None = None  # of an integer, as signed, in the lanes that matter

    def __str__(self) -> str:
        return self.name

    @property
    def type(self) -> str:
        return tile(self.element, self.shape)


def names(values: Sequence[Value]) -> str:
    return ", ".join(value.name for value in values)


def types(values: Sequence[Value]) -> str:
    return ", ".join(value.type for value in values)


@dataclass
class Memory:
    """Shared memory is the same for all blocks. Of private memory, each block has its own part."""

    element: str
    limit: int | None
    private: bool
    reusable: bool
    arguments: list[dict[str, Any]] = field(default_factory=list)
    part: Value | None = None  # the parameter that gives the size of a block's part


# A producer returns None, before it emits anything, if it cannot make the type.
Producer = Callable[["Builder", str, Shape, int | None], Value | None]
LEAVES: list[Producer] = []
BRANCHES: list[Producer] = []
EFFECTS: list[Callable[[Builder], None]] = []


def weighted(table: list[Any], weight: int) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        table.extend([function] * weight)
        return function

    return register


class Builder:
    def __init__(self, random: Random, wild: bool) -> None:
        self.random, self.wild = random, wild
        self.lines: list[str] = []
        self.arguments: dict[str, dict[str, Any]] = {}
        self.memories: list[Memory] = []
        self.pool: list[Value] = []
        self.count = self.depth = self.nesting = 0
        self.fuel = self.pick(1, 1, 2, 2, 2, 3, 3, 4, 6, 10)
        self.grid = self.pick((1, 1, 1), (1, 1, 1), (2, 1, 1), (5, 1, 1), (3, 2, 1), (2, 2, 2))
        self.palette = [self.pick("f32", "f32", "i32", self.pick(*STORABLE)) for _ in range(2)]
        self.blocks = self._axes("get_tile_block_id", [(0, n - 1) for n in self.grid])
        self.uniforms = self.blocks[: 1 + (self.grid[1] > 1)]  # small scalars, loop counters too
        self.block = self.blocks[0]
        if self.grid[1] > 1:
            sizes = self._axes("get_num_tile_blocks", [(n, n) for n in self.grid])
            for index, size in zip(self.blocks[1:], sizes[1:], strict=True):
                self.block = self.arithmetic(
                    "addi", self.arithmetic("muli", self.block, size), index
                )

    def _axes(self, op: str, ranges: list[tuple[int, int]]) -> list[Value]:
        values = [self.fresh("i32", ())._replace(range=known) for known in ranges]
        self.emit(f"{names(values)} = {op} : tile<i32>")
        return values

    # Choices. The first option is the plainest, which is where Hypothesis shrinks to.

    def pick(self, *options: Any) -> Any:
        return options[self.random.randrange(len(options))]

    def between(self, low: int, high: int) -> int:
        return low + self.random.randrange(high - low + 1)

    def chance(self, percent: int) -> bool:
        return self.random.randrange(100) >= 100 - percent

    def order(self, rank: int) -> list[int]:
        rest = list(range(rank))
        return [rest.pop(self.between(0, len(rest) - 1)) for _ in range(rank)]

    def shape_of(self, size: int, rank: int) -> Shape:
        cuts = sorted(self.between(0, size.bit_length() - 1) for _ in range(rank - 1))
        edges = [0, *cuts, size.bit_length() - 1]
        return tuple(1 << edges[axis + 1] - edges[axis] for axis in range(rank))

    def any_shape(self) -> Shape:
        if self.chance(15):
            return self.pick((16, 16), (32, 32), (8, 64), (64, 16), (4, 4), (2, 16, 32))
        rank = self.pick(1, 2, 2, 2, 1, 3, 4, 0)
        return self.shape_of(1 << self.between(0, 10), rank) if rank else ()

    def any_element(self, shape: Shape) -> str:
        element = self.pick(*self.palette) if self.chance(70) else self.pick(*STORABLE)
        return element if can_hold(element, shape) else "f32"

    # Text.

    def emit(self, line: str) -> None:
        self.lines.append("  " * (self.nesting + 1) + line)

    def fresh(self, element: str, shape: Shape, limit: int | None = None) -> Value:
        self.count += 1
        return Value(f"%v{self.count}", element, shape, limit)

    def op(self, text: str, element: str, shape: Shape, token: bool = False) -> Value:
        """`@` in the text stands for the result's type."""
        value = self.fresh(element, shape)
        results = f"{value}, {value}_token" if token else value
        self.emit(f"{results} = {text.replace('@', value.type)}{', token' * token}")
        return value

    def apply(self, name: str, *operands: Value, options: str = "") -> Value:
        return self.op(f"{name} {names(operands)} {options} : @", *operands[0][1:3])

    def cast(self, name: str, source: Value, element: str, options: str = "") -> Value:
        return self.op(f"{name} {source} {options} : {source.type} -> @", element, source.shape)

    def rearrange(self, name: str, source: Value, shape: Shape, options: str = "") -> Value:
        if shape == source.shape and not options:
            return source
        result = self.op(f"{name} {source}{options} : {source.type} -> @", source.element, shape)
        return source._replace(name=result.name, shape=shape)

    def spread(self, source: Value, shape: Shape, axis: int | None = None) -> Value:
        """Broadcast a scalar, or a rank-1 tile that lies along `axis`."""
        thin = tuple(size if n == axis else 1 for n, size in enumerate(shape))
        return self.rearrange("broadcast", self.rearrange("reshape", source, thin), shape)

    def select(self, mask: Value, a: Value, b: Value) -> Value:
        if a.element == F4:  # which `select` does not take
            wide = (self.cast("ftof", value, "f32") for value in (a, b))
            return self.cast("ftof", self.select(mask, *wide), F4)
        return self.op(f"select {mask}, {a}, {b} : {mask.type}, @", a.element, a.shape)

    def compare(self, predicate: str, a: Value, b: Value, mode: str = "") -> Value:
        if a.element in INTS:
            head = f"cmpi {predicate} {a}, {b}, {mode or 'signed'}"
        else:
            head = f"cmpf {predicate} {mode or 'ordered'} {a}, {b}"
        return self.op(f"{head} : {a.type} -> @", "i1", a.shape)

    @contextlib.contextmanager
    def region(self, head: str, closed: bool = True) -> Iterator[None]:
        outer = self.pool, self.uniforms
        self.pool, self.uniforms = list(self.pool), list(self.uniforms)
        self.emit(head + " {")
        self.nesting += 1
        yield
        self.nesting -= 1
        self.pool, self.uniforms = outer
        if closed:
            self.emit("}")

    # Integers whose range is known.

    def constant(self, number: int, element: str = "i32", shape: Shape = ()) -> Value:
        text = str(number) if element in INTS else f"{number}.0"
        text = ("true" if number else "false") if element == "i1" else text
        value = self.op(f"constant <{element}: {text}> : @", element, shape)
        return value._replace(range=(number, number))

    def parameter(self, number: float, element: str) -> Value:
        value = self.fresh(element, ())
        self.arguments[value.name[1:]] = {"type": value.type, "value": number}
        return value

    def number(self, n: int, element: str = "i32", shape: Shape = (), lie: bool = True) -> Value:
        """A constant or a parameter. In wild mode it may turn out to be quite another number."""
        low, high = int_range(element)
        claimed = n = min(max(n, low), high)
        if self.wild and lie and self.chance(6):
            n = min(max(self.pick(n + 1, n * 2, self.pick(*_WILD), self.pick(*_WILD)), low), high)
        if self.chance(50):
            value = self.spread(self.parameter(n, element), shape)
        else:
            value = self.constant(n, element, shape)
        return value._replace(range=(claimed, claimed))

    def arithmetic(self, name: str, a: Value, b: Value) -> Value:
        combine = {"addi": int.__add__, "subi": int.__sub__, "muli": int.__mul__}[name]
        corners = [combine(x, y) for x in a.range for y in b.range]
        return _ranged(self.apply(name, a, b), min(corners), max(corners))

    def resize(self, value: Value, element: str, sign: str = "signed") -> Value:
        (low, high), bits = value.range, INTS[value.element]
        if INTS[element] == bits:
            return value
        if INTS[element] < bits:
            return _ranged(self.cast("trunci", value, element), low, high)
        if sign == "unsigned" and low < 0:
            low, high = 0, (1 << bits) - 1
        return _ranged(self.cast("exti", value, element, sign), low, high)

    def uniform(self, element: str = "i32") -> Value:
        """A small scalar that may differ between blocks and between trips of a loop."""
        if self.chance(50):
            return self.number(self.pick(0, 0, 0, 1, 1, 2, 3, -1), element)
        value = self.pick(*self.uniforms[::-1])
        if self.chance(20):
            other = self.number(self.between(-1, 2), value.element)
            value = self.arithmetic(self.pick("addi", "subi", "muli"), value, other)
        return self.resize(value, element)

    # Tiles.

    def value(self, element: str, shape: Shape, limit: int | None = None) -> Value:
        known = [
            value
            for value in self.pool[::-1]
            if value[1:3] == (element, shape) and (value.limit or math.inf) <= (limit or math.inf)
        ]
        if known and self.chance(40):
            return self.pick(*known)
        deeper = self.fuel > 0 and not self.chance(min(self.depth * 14, 90))
        self.fuel -= deeper
        self.depth += 1
        producers, value = list(BRANCHES if deeper else LEAVES), None
        while value is None:
            producer = self.pick(*producers)
            value = producer(self, element, shape, limit)
            producers = [other for other in producers if other is not producer] or list(LEAVES)
        assert value[1:3] == (element, shape), producer
        self.pool.append(value._replace(limit=limit, range=None))
        result = self.pool[-1]
        if deeper and self.chance(10):  # between a value's making and its use
            self.pick(*EFFECTS)(self)
        self.depth -= 1
        return result

    # Memory.

    def memory(self, element: str, limit: int | None, private: bool, own: bool = False) -> Memory:
        """With `own`, new memory that nothing else will use."""
        wanted = element, limit, private, True
        known = [m for m in self.memories if (m.element, m.limit, m.private, m.reusable) == wanted]
        if known and not own and self.chance(85 if private else 40):
            return self.pick(*known)
        self.memories.append(Memory(element, limit, private, not own))
        return self.memories[-1]

    def pointer(self, memory: Memory, low: int, high: int) -> Value:
        """A pointer to which the offsets from `low` to `high` may be added."""
        per_item = 2 if memory.element == F4 else 1
        if not memory.arguments or self.chance(25):  # arguments of one memory overlap
            value = self.fresh(f"ptr<{memory.element}>", ())
            start = self.pick(0, 0, 1, 5, 16) if memory.arguments else 0
            layout = self.pick(*["flat"] * 8, "gapped", "reversed")
            spec = {"type": value.type, "start": start, "size": 0, "layout": layout}
            spec |= {"pointer": value, "back": layout == "reversed" and self.parameter(0, "i32")}
            memory.arguments.append(self.arguments.setdefault(value.name[1:], spec))
        spec, low = self.pick(*memory.arguments[::-1]), min(low, 0) // per_item * per_item
        spec["size"] = max(spec["size"], (max(high, 0) - low) // per_item + 1)
        pointer = self.offset(spec["pointer"], spec["back"]) if spec["back"] else spec["pointer"]
        if memory.private and math.prod(self.grid) > 1:
            memory.part = memory.part or self.parameter(0, "i32")
            pointer = self.offset(pointer, self.apply("muli", self.block, memory.part))
        return self.offset(pointer, self.constant(-low)) if low else pointer

    def offset(self, pointers: Value, by: Value) -> Value:
        return self.op(f"offset {pointers}, {by} : @, {by.type} -> @", *pointers[1:3])

    def finish(self) -> Program:
        memories = {f"m{n}": self._lay_out(m, f"m{n}") for n, m in enumerate(self.memories)}
        launch = {
            "grid": self.grid,
            "threads": 1 if self.wild else self.pick(1, 2),  # wild blocks may race
            "launches": self.pick(1, 1, 1, 2),
            "cpu": self.pick(*[""] * 4, "haswell", "x86-64"),  # which sets the vector width
            "check": self.pick(*["bounds"] * 7, "bounds" if self.wild else "off"),
            "as_if_large": self.pick(True, False),  # then the kernel may be rewritten first
            "memories": memories,
            "arguments": self.arguments,
        }
        return Program(launch, self.lines)

    def _lay_out(self, memory: Memory, name: str) -> dict[str, Any]:
        per_item = 2 if memory.element == F4 else 1
        part = max((spec["start"] + spec["size"] for spec in memory.arguments), default=1)
        others = part * (math.prod(self.grid) - 1) if memory.part else 0
        if memory.part:
            self.arguments[memory.part.name[1:]]["value"] = part * per_item
        for spec in memory.arguments:
            spec["memory"], spec["size"] = name, spec["size"] + others
            if self.wild and self.chance(8):
                spec["size"] = self.pick(max(spec["size"] - 1, 0), spec["size"] // 2, 0)
            del spec["pointer"]
            if back := spec.pop("back"):
                self.arguments[back.name[1:]]["value"] = (1 - spec["size"]) * per_item
        size = max((spec["start"] + spec["size"] for spec in memory.arguments), default=0)
        seed = self.between(0, 9999)
        return {"element": memory.element, "size": size, "limit": memory.limit, "seed": seed}


def _ranged(value: Value, low: int, high: int) -> Value:
    least, most = int_range(value.element)
    return value._replace(range=(low, high) if least <= low and high <= most else (least, most))
