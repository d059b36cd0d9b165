"""A cuTile kernel that is being generated: its choices, its text and its arguments."""

import contextlib
import math
from random import Random
from typing import NamedTuple

LAYOUTS = ("dense",) * 6 + ("wider", "wider", "shifted", "columns", "stepped", "reversed")
READ_ONLY_LAYOUTS = ("sliding", "repeated")  # whose rows overlap
EXACT = 1 << 22  # f32 holds every whole number up to this, with room for a step more


class Array(NamedTuple):
    """Its memory holds whole numbers from `low` to `high`; past `filled` rows, zeros."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    layout: str = "dense"
    low: int = -4
    high: int = 4
    filled: int | None = None
    alias: str | None = None  # another argument, which is the very same array


class Program(NamedTuple):
    seed: int
    body: list[str]
    arrays: list[Array]
    grids: list[tuple[int, ...]]  # launched in turn, on less and less of the same memory
    machine: str
    is_ordered: bool  # whether no float atomics make inexact sums depend on timing
    choices: list[str]  # those that could have been simpler

    @property
    def source(self):
        names = ", ".join(array.name for array in self.arrays)
        return "\n".join(["@ct.kernel", f"def kernel({names}):", *self.body, ""])

    def __str__(self):
        head = [f"seed {self.seed}, grids {self.grids}, machine {self.machine}", *self.arrays]
        return "".join(f"# {line}\n" for line in head) + self.source


class Writer:
    """Each choice has a name and a seed of its own, so simplifying one leaves the rest alone."""

    def __init__(self, seed, simplified):
        self.seed, self.simplified = seed, simplified
        self.choices, self.body, self.arrays = {}, [], {}
        self.scope, self.depth = "", 1
        self.is_ordered = True
        self.is_ragged = False  # whether every array must end inside a tile
        self.read_elsewhere = set()  # arrays of which a block reads another block's tile

    def pick(self, name, *options):
        """The first option is the simplest."""
        name = self.scope + name
        found = (
            options[0] if name in self.simplified else Random(f"{self.seed} {name}").choice(options)
        )
        if found != options[0]:
            self.choices[name] = None
        return found

    def chance(self, name, percent):
        return self.pick(name, *[False] * (100 - percent), *[True] * percent)

    @contextlib.contextmanager
    def naming(self, name):
        outer, self.scope = self.scope, f"{self.scope}{name} "
        yield
        self.scope = outer

    def emit(self, *lines):
        self.body += ("    " * self.depth + line for line in lines)

    def open(self, header):
        self.emit(header)
        self.depth += 1

    @contextlib.contextmanager
    def block(self, header):
        self.open(header)
        yield
        self.depth -= 1

    def array(self, name, shape, dtype="float32", written=False, **details):
        """Declares an argument, unless there is one of that name already."""
        if name not in self.arrays:
            layouts = LAYOUTS + READ_ONLY_LAYOUTS * (not written)
            if "layout" not in details and "filled" not in details:
                details["layout"] = self.pick(f"layout of {name}", *layouts)
            self.arrays[name] = Array(name, tuple(shape), dtype, **details)
        return name


class Tile:
    """A variable of the kernel that holds an f32 tile of whole numbers, which keeps sums exact."""

    def __init__(self, k, name, shape, bound, is_finite=True):
        self.k, self.name, self.shape = k, name, shape
        self.bound, self.is_finite = bound, is_finite  # of its finite elements' sizes

    def __str__(self):
        return self.name

    def set(self, expression, bound=None):
        self.k.emit(f"{self} = {expression}")
        self.bound = self.bound if bound is None else math.ceil(bound)

    def clamp(self, bound):
        """Also makes it finite."""
        if self.bound > bound or not self.is_finite:
            bound = min(bound, self.bound + 1)
            self.set(f"ct.minimum(ct.maximum({self}, {-bound}), {bound})", bound)
            self.is_finite = True

    def make_room(self, factor):
        """So that it may grow by this factor."""
        if self.bound * factor > EXACT:
            self.clamp(max(1, EXACT // factor))
