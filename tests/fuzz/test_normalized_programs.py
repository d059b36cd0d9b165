"""Random ways to deal tiles out to blocks, some of them faulty, against the interpreter."""

import os
from random import Random

import numpy as np
import pytest

import tilejit
from tests.support.differential.writer import ProgramWriter
from tests.support.launching import applied
from tests.support.machines import as_if_large
from tilejit.runtime.specialize.reporting import collect_remarks

SIDE = 100
TENSOR = f"tensor_view<{SIDE}x{SIDE}xi32, strides=[{SIDE}, 1]>"
TILE, VIEW = "tile<2x8xi32>", f"partition_view<tile=(2x8), padding_value = zero, {TENSOR}>"


class Writer(ProgramWriter):
    def __init__(self, random):
        super().__init__(random)
        self.element = random.choice(["i32", "i32", "i64"])
        self.type = f"tile<{self.element}>"

    def wide(self, value):
        exti = f"exti {value} signed : tile<i32> -> tile<i64>"
        return value if self.element == "i32" else self.op(exti)

    def number(self, value):
        value = self.rarely(value, value + 1, value - 1, -value, 0)
        if self.random.random() < 0.5:
            return self.op(f"constant <{self.element}: {value}> : {self.type}")
        self.scalars.append(value)
        return f"%p{len(self.scalars) - 1}"

    def binary(self, name, lhs, rhs):
        sign = self.random.choice(["signed", "unsigned"]) * (name in ("divi", "remi"))
        return self.op(f"{name} {lhs}, {rhs} {sign} : {self.type}")

    def work_item(self, total):
        """Its number, the grid, and whether a loop is open."""
        block, blocks, way = self.wide("%x"), self.wide("%across"), self.random.randrange(4)
        sizes = [size for size in range(1, total + 1) if total % size == 0]
        size = self.random.choice(sizes)
        if way == 0:
            first = self.binary("muli", self.wide("%y"), blocks)
            return self.binary("addi", first, block), (size, total // size), False
        if way == 1:
            bounds = block, self.number(total), blocks
            size = self.random.randint(1, total + 2)
        else:
            bounds = self.number(0), self.number(total // size), self.number(1)
        self.lines.append("for %i in ({} to {}, step {}) : ".format(*bounds) + self.type + " {")
        if way == 1:
            return "%i", (size, self.rarely(1, 2)), True
        slow, count, fast = ("%i", size, block) if way == 2 else (block, total // size, "%i")
        number = self.binary("addi", self.binary("muli", slow, self.number(count)), fast)
        return number, (size, 1), True

    def shuffled(self, value, total):
        way = self.random.randrange(4)
        if way == 0:
            return self.binary("subi", self.number(total - 1), value)
        if way == 1:
            moved = self.binary(self.random.choice(["addi", "muli"]), value, self.number(7))
            return self.binary("remi", moved, self.number(total))
        return value


def program(random):
    writer = Writer(random)
    rows, columns = random.randint(1, 60), random.randint(1, 15)
    number, grid, in_loop = writer.work_item(rows * columns)
    number = writer.shuffled(number, rows * columns)
    by_rows = random.random() < 0.5
    side = writer.number(columns if by_rows else rows)
    names = ("divi", "remi") if by_rows else ("remi", "divi")
    row, column = (writer.binary(name, number, side) for name in names)
    row = writer.shuffled(row, rows)
    source = writer.rarely(f"{row}, {column}", f"{column}, {row}", f"{number}, {column}")
    again = writer.rarely(f"{row}, {column}", f"{column}, {row}", f"{row}, {row}")
    parameters = "".join(f", %p{n}: {writer.type}" for n in range(len(writer.scalars)))
    shape = f"shape = [{SIDE}, {SIDE}], strides = [{SIDE}, 1] : {TENSOR}"
    loaded = f": {VIEW}, {writer.type} -> {TILE}, token"
    lines = [
        f"entry @k(%in: tile<ptr<i32>>, %out: tile<ptr<i32>>{parameters}) {{",
        "%x, %y, %z = get_tile_block_id : tile<i32>",
        "%across, %down, %deep = get_num_tile_blocks : tile<i32>",
        *(f"%{name}_all = make_tensor_view %{name}, {shape}" for name in ("in", "out")),
        *(f"%{name}_tiles = make_partition_view %{name}_all : {VIEW}" for name in ("in", "out")),
        *writer.lines,
        f"%a, %a_read = load_view_tko weak %in_tiles[{source}] {loaded}",
        f"%b, %b_read = load_view_tko weak %out_tiles[{again}] {loaded}",
        f"%sum = addi %a, %b : {TILE}",
        f"%done = store_view_tko weak %sum, %out_tiles[{row}, {column}] token=%b_read",
        f"  : {TILE}, {VIEW}, {writer.type} -> token",
        "}" * (1 + in_loop),
    ]
    # Blocks that read each other's tiles race, so only a loop's trips may.
    races = again != f"{row}, {column}" and grid != (1, 1)
    return None if races else ("\n".join(lines), grid, writer.scalars)


def outcome(text, engine, grid, scalars):
    source, out = np.arange(2 * SIDE**2, dtype=np.int32).reshape(2, -1)
    try:
        tilejit.compile(tilejit.parse(text), engine=engine).launch(grid, source, out, *scalars)
    except tilejit.KernelError as error:
        return str(error)
    return out.tobytes()


@pytest.mark.slow
def test_normalized_kernels_agree_with_the_interpreter(monkeypatch):
    as_if_large(monkeypatch)
    monkeypatch.setenv("TILEJIT_NUM_THREADS", "1")  # a faulty deal visits some tiles twice
    taken = 0
    count = 3000 if os.environ.get("TILEJIT_TEST_LONG") else 120
    for seed in range(count):
        if found := program(Random(seed)):
            text, *launch = found
            with collect_remarks() as remarks:
                ours, expected = (outcome(text, engine, *launch) for engine in ("jit", "interp"))
            taken += "normalize-grid" in applied(remarks)
            assert ours == expected, f"seed {seed}, {launch}\n{text}"
    assert count // 3 < taken < count
