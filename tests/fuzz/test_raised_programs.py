"""Random gathers and scatters, some of them almost tiles of a tensor, against the interpreter."""

import os
from random import Random

import numpy as np

import tilejit
from tests.support.differential.writer import ProgramWriter
from tests.support.machines import as_if_large
from tilejit.lowering.passes.raise_views import RaiseViews

SIZE = 40_000


def tile(shape, element):
    return f"tile<{'x'.join(map(str, [*shape, element]))}>"


class Writer(ProgramWriter):
    odds = 0.07

    def __init__(self, random):
        super().__init__(random)
        self.shape = [random.choice([1, 2, 8, 32]) for _ in range(random.randint(1, 2))]

    def constant(self, value):
        return self.op(f"constant <i32: {value}> : tile<i32>")

    def number(self, value):
        if self.random.random() < 0.3:
            return self.constant(value)
        self.scalars.append(value)
        return f"%p{len(self.scalars) - 1}"

    def binary(self, name, lhs, rhs, type):
        return self.op(f"{name} {', '.join(self.random.sample([lhs, rhs], 2))} : {type}")

    def spread(self, value, element="i32", axis=None):
        flat = [] if axis is None else [self.shape[axis]]
        thin = [size if n == axis else 1 for n, size in enumerate(self.shape)]
        value = self.op(f"reshape {value} : {tile(flat, element)} -> {tile(thin, element)}")
        return self.op(f"broadcast {value} : {tile(thin, element)} -> {tile(self.shape, element)}")

    def coordinate(self, axis, block_id, is_store):
        """Stores go where the block ids say, so that no two blocks race."""
        size = 1 if axis is None else self.shape[axis]
        index = block_id
        if not block_id or (not is_store and self.random.random() < 0.4):
            index = self.number(self.rarely(self.random.randint(0, 2), -1, 1 << 27, 1 << 29))
        step = size if is_store else self.rarely(size, size + 1, 2 * size, 1)
        start = self.spread(self.binary("muli", index, self.constant(step), "tile<i32>"))
        if axis is None:
            return start
        lanes = self.spread(self.op(f"iota : {tile([size], 'i32')}"), axis=axis)
        return self.binary("addi", start, lanes, tile(self.shape, "i32"))

    def place(self, base, is_store):
        """A tile of pointers and its mask, each followed by its type."""
        element = self.random.choice(["i32", "i64"])
        numbers, flags = tile(self.shape, element), tile(self.shape, "i1")
        pointers, address, mask = tile(self.shape, "ptr<i32>"), self.spread(base, "ptr<i32>"), None

        def wide(value):
            how = f"{self.rarely('signed', 'unsigned')} : {tile(self.shape, 'i32')}"
            return value if element == "i32" else self.op(f"exti {value} {how} -> {numbers}")

        axes = list(zip(range(len(self.shape)), ["%x", "%y"], strict=False))
        axes += [(None, None)] * self.random.randint(0, 1)
        stride = 1
        for axis, block_id in self.random.sample(axes, len(axes)):
            here = wide(self.coordinate(axis, block_id, is_store))
            length = self.random.randint(1, 3 if axis is None else 3 * self.shape[axis] + 2)
            limit = length if is_store else self.rarely(length, 0, -1, SIZE)
            relation = "less_than" if is_store else self.rarely("less_than", "less_than_or_equal")
            sides = f"{here}, {wide(self.spread(self.number(limit)))}"
            sign = "unsigned" if is_store else self.random.choice(["signed", "unsigned"])
            inside = self.op(f"cmpi {relation} {sides}, {sign} : {numbers} -> {flags}")
            mask = self.binary("andi", mask, inside, flags) if mask else inside
            step = stride if is_store else self.rarely(stride, 0, -1, 1)
            term = self.binary("muli", here, wide(self.spread(self.number(step))), numbers)
            address = self.op(f"offset {address}, {term} : {pointers}, {numbers} -> {pointers}")
            stride *= length + self.random.randint(0, 1)
        return address, pointers, mask, flags


def program(random):
    writer = Writer(random)
    data = tile(writer.shape, "i32")
    source, pointers, mask, flags = writer.place("%in", is_store=False)
    padding = writer.spread(writer.constant(writer.rarely(0, 5)))
    target, _, kept, _ = writer.place("%out", is_store=True)
    parameters = "".join(f", %p{n}: tile<i32>" for n in range(len(writer.scalars)))
    lines = [
        f"entry @k(%in: tile<ptr<i32>>, %out: tile<ptr<i32>>{parameters}) {{",
        "%x, %y, %z = get_tile_block_id : tile<i32>",
        *writer.lines,
        f"%data, %read = load_ptr_tko weak {source}, {mask}, {padding}",
        f"  : {pointers}, {flags}, {data} -> {data}, token",
        f"%done = store_ptr_tko weak {target}, %data, {kept} token=%read",
        f"  : {pointers}, {data}, {flags} -> token }}",
    ]
    return "\n".join(lines), [random.randint(1, 6) for _ in writer.shape], writer.scalars


def outcome(kernel, grid, scalars):
    out = np.full(SIZE, -7, np.int32)
    try:
        kernel.launch(grid, np.arange(1, SIZE + 1, dtype=np.int32), out, *scalars)
    except tilejit.KernelError as error:
        return error.location
    return out.tobytes()


def test_raised_accesses_agree_with_the_interpreter(monkeypatch):
    as_if_large(monkeypatch)
    count, views = 4000 if os.environ.get("TILEJIT_TEST_LONG") else 150, 0
    for seed in range(count):
        text, grid, scalars = program(Random(seed))
        kernels = [tilejit.compile(tilejit.parse(text), engine=name) for name in ("jit", "interp")]
        if (found := RaiseViews(kernels[0].variants.kernel)).views:
            views += len(found.views)
            ours, expected = (outcome(kernel, grid, scalars) for kernel in kernels)
            assert ours == expected, f"seed {seed}, {grid}, {scalars}\n{text}"
    assert views > count // 2
