"""Random control flow, and whole programs: well typed, and free of races unless they are wild."""

from __future__ import annotations

import math
from collections.abc import Callable
from random import Random

from optests.op_values import INTS
from tests.support.differential.builder import (
    BRANCHES,
    EFFECTS,
    F4,
    Builder,
    Shape,
    Value,
    int_range,
    names,
    types,
    weighted,
)
from tests.support.differential.launch import Program
from tests.support.differential.pointers import Access, any_access, gather, scatter
from tests.support.differential.reductions import for_head, long_rows, matmul
from tests.support.differential.tiles import combine, derive
from tests.support.differential.views import any_place, block_place, observe, read, readable, write

_DEEPEST = 3
_MOST_TRIPS = 4


def _condition(g: Builder) -> Value:
    if g.chance(25):
        return g.value("i1", ())
    return g.compare(g.pick("less_than", "equal", "not_equal"), g.uniform(), g.number(1))


def _leave(g: Builder, terminator: str, values: list[Value]) -> None:
    g.emit(f"{terminator} {names(values)} : {types(values)}")


@weighted(BRANCHES, 3)
def conditional(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    if g.nesting >= _DEEPEST:
        return None
    condition = _condition(g)
    results = [g.fresh(element, shape, limit) for _ in range(g.pick(1, 1, 2))]
    for head in (f"{names(results)} = if {condition} -> ({types(results)})", "} else"):
        with g.region(head, closed=head == "} else"):
            _leave(g, "yield", [g.value(element, shape, limit) for _ in results])
    g.pool += results[1:]
    return results[0]


@weighted(EFFECTS, 1)
def conditional_effect(g: Builder) -> None:
    if g.nesting < _DEEPEST:
        with g.region(f"if {_condition(g)}"):
            g.pick(*EFFECTS)(g)
            if g.nesting == 1 and g.chance(20):
                g.emit("return")


@weighted(EFFECTS, 1)
def report(g: Builder) -> None:
    small = [value for value in g.pool if value.element in INTS and math.prod(value.shape) <= 64]
    if g.wild and g.chance(50):
        condition = g.value("i1", g.pick((), (2,), (2, 16)))
        g.emit(f'assert {condition}, "false" : {condition.type}')
    elif small:
        value, directive = g.pick(*small), g.pick("d", "u", "4x")
        text = f'print_tko "%{directive}\\n", {value} : {value.type} -> token'
        g.emit(f"{g.fresh('token', ())} = {text}")


class _Carried:
    """What a loop carries: tiles, and sometimes a tile of pointers that moves on each trip."""

    def __init__(self, g: Builder, element: str, shape: Shape) -> None:
        self.g = g
        self.initial = [g.value(element, shape) for _ in range(g.pick(1, 1, 2, 3))]
        if g.chance(25):
            other = g.any_shape()
            self.initial.append(g.value(g.any_element(other), other))
        self.tiles = len(self.initial)
        self.moves = element != F4 and g.chance(35)
        if self.moves:
            self.memory = readable(g, element, None)
            self.step = g.pick(math.prod(shape), 1, 3, -2)
            pointers, self.mask = any_access(g, self.memory, shape, self.step * _MOST_TRIPS)
            self.initial.append(pointers)
        self.inner, self.results = ([g.fresh(*v[1:3]) for v in self.initial] for _ in range(2))

    def next(self) -> list[Value]:
        g, tiles, passed = self.g, self.inner[: self.tiles], []
        for value in tiles:
            value = g.pick(value, *(other for other in tiles if other.type == value.type))
            if value.element in INTS and g.chance(25):  # all elements move by one amount
                operands = value, g.spread(g.value(value.element, ()), value.shape)
                passed.append(g.apply(g.pick("addi", "subi"), *g.pick(operands, operands[::-1])))
            else:
                passed.append(value if g.chance(25) else derive(g, value))
            g.pool.append(passed[-1])
        if not self.moves:
            return passed
        pointers = self.inner[-1]
        passed[0] = combine(g, passed[0], gather(g, Access(pointers, self.mask)))
        if self.memory.private and g.chance(60):
            scatter(g, Access(pointers, self.mask), g.pick(passed[0], tiles[0]))
        if g.chance(15):  # each lane moves, or stays, on its own
            step = g.cast("exti", g.value("i1", pointers.shape), "i32", "unsigned")
            step = g.apply("muli", step, g.constant(self.step, "i32", step.shape))
        else:
            step = g.number(self.step, g.pick("i32", "i64"), pointers.shape)
        return [*passed, pointers if g.chance(10) else g.offset(pointers, step)]

    def body(self, counter: Value, exits: dict[str, Callable[[list[Value]], list[Value]]]) -> None:
        g = self.g
        g.pool += self.inner[: self.tiles]
        if counter.range[0] >= -8 and counter.range[1] <= 64:
            g.uniforms.append(counter)
        if g.chance(20):
            g.pick(*EFFECTS)(g)
        if g.chance(30):
            terminator = g.pick(*exits)
            with g.region(f"if {_condition(g)}"):
                _leave(g, terminator, exits[terminator](g.pick(self.next, self.inner.copy)()))
        passed = self.next()
        if g.chance(15):  # the old value is still needed once the new one exists
            observe(g, self.inner[0])
        _leave(g, "continue", exits["continue"](passed))

    def result(self) -> Value:
        g = self.g
        g.pool += self.results[: self.tiles]
        for value in self.results[1 : self.tiles]:
            if g.chance(60):
                observe(g, value)
        if self.moves and g.chance(30):
            return combine(g, self.results[0], gather(g, Access(self.results[-1], self.mask)))
        return self.results[0]


@weighted(BRANCHES, 6)
def for_loop(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    if limit or g.nesting >= _DEEPEST - 1:
        return None
    carried, kind = _Carried(g, element, shape), g.pick("i32", "i32", "i32", "i64", "i8")
    trips, step, most = g.pick(2, 3, 1, 0, _MOST_TRIPS), g.pick(1, 1, 1, 3), int_range(kind)[1]
    low = g.pick(0, 0, 0, 1, -2, most - trips * step)
    high = low + trips * step - g.between(0, step - 1)
    step = 0 if g.wild and g.chance(3) else step
    bounds = [g.number(n, kind, lie=False) for n in (low, high, step)]
    if (kind, low, step) == ("i32", 0, 1) and g.chance(25):  # it differs between blocks
        bounds[1] = g.apply("andi", g.uniform(), g.constant(3))
    counter = g.fresh(kind, ())._replace(range=(low, max(high, low + 3)))
    unsigned = min(low, high) >= 0 and g.chance(10)
    head = for_head(counter, *bounds, carried.inner, carried.initial, carried.results, unsigned)
    with g.region(head):
        carried.body(counter, {"continue": list})
    return carried.result()


@weighted(BRANCHES, 3)
def while_loop(g: Builder, element: str, shape: Shape, limit: int | None) -> Value | None:
    if limit or g.nesting >= _DEEPEST - 1:
        return None
    carried, trips = _Carried(g, element, shape), g.between(0, _MOST_TRIPS)
    counter = g.fresh("i32", ())._replace(range=(0, trips))
    inner, initial = [counter, *carried.inner], [g.constant(0), *carried.initial]
    pairs = ", ".join(f"{a} = {b}" for a, b in zip(inner, initial, strict=True))
    head = f"loop iter_values({pairs}) : {types(inner)} -> {types(carried.results)}"
    with g.region(f"{names(carried.results)} = {head}"):
        done = g.compare("greater_than_or_equal", counter, g.number(trips, lie=False))
        with g.region(f"if {done}"):
            _leave(g, "break", carried.inner)
        following = g.apply("addi", counter, g.constant(1))
        carried.body(counter, {"continue": lambda values: [following, *values], "break": list})
    return carried.result()


@weighted(EFFECTS, 3)
def in_place(g: Builder) -> None:
    """Load a tile and store what comes of it: to the same place, or to one that overlaps."""
    shape = g.any_shape()
    element = g.any_element(shape)
    if g.chance(40):
        memory = g.memory(element, None, private=True)
        access = any_access(g, memory, shape)
        value = gather(g, access)
        g.pool.append(value)
        scatter(g, any_access(g, memory, shape) if g.chance(30) else access, derive(g, value))
        return
    if len(shape) > 1 and g.grid[2] == 1 and element != F4 and g.chance(40):
        source = target = block_place(g, element, shape)
    else:
        memory = g.memory(element, None, private=True)
        source = any_place(g, memory, shape, "store")
        target = any_place(g, memory, shape, "store") if g.chance(40) else source
    value = read(g, *source)
    g.pool.append(value)
    write(g, *target, derive(g, value))


def generate(random: Random, wild: bool = False, most_lines: float = math.inf) -> Program:
    """Compiling takes time in proportion to the lines, and generating next to none."""
    while len((program := _any_program(Builder(random, wild))).body) > most_lines:
        pass
    return program


def _any_program(g: Builder) -> Program:
    if g.chance(15):
        matmul(g)
    elif g.chance(12):
        long_rows(g)
    else:
        for _ in range(g.pick(0, 0, 0, 1, 2)):
            g.pick(*EFFECTS)(g)
        g.fuel, shape = max(g.fuel, 1), g.any_shape()
        observe(g, g.value(g.any_element(shape), shape))
    for _ in range(g.pick(0, 0, 1, 2) if g.pool else 0):  # values that must outlive all the rest
        observe(g, g.pick(*g.pool))
    return g.finish()
