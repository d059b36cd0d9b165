"""Random kernels, resized or shrunk wherever that is allowed, against the interpreter.

TILEJIT_TEST_LONG=1 tries 4,000 of them.
"""

import contextlib
import itertools
import os
from random import Random

import numpy as np

import tilejit
from tests.support.differential.writer import ProgramWriter
from tests.support.launching import applied, run_rewritten
from tilejit.lowering.analysis.axis_classes import axis_classes
from tilejit.lowering.passes.resize_blocks import ResizeBlocks
from tilejit.runtime.specialize.reporting import collect_remarks

SIDE = 70  # of every array's axes
SOURCE = np.random.default_rng(0).integers(-9, 9, SIDE**3, np.int32)
SEEDS = range(4000 if os.environ.get("TILEJIT_TEST_LONG") else 200)


def tile(shape):
    return f"tile<{''.join(f'{size}x' for size in shape)}i32>"


class Writer(ProgramWriter):
    def __init__(self, random, lengths):
        self.lengths = lengths
        super().__init__(random)

    def view(self, array, shape):
        sizes = [self.random.choice(self.lengths) for _ in shape]
        strides = [SIDE**n for n in reversed(range(len(shape)))]
        tensor = f"tensor_view<{'x'.join(map(str, sizes))}xi32, strides={strides}>"
        order = self.random.sample(range(len(shape)), len(shape))
        dims = "x".join(map(str, shape))
        type = f"partition_view<tile=({dims}), padding_value = zero, {tensor}, dim_map={order}>"
        made = self.op(f"make_tensor_view {array}, shape = {sizes}, strides = {strides} : {tensor}")
        return self.op(f"make_partition_view {made} : {type}"), type

    def load(self, shape, last=None):
        view, type = self.view("%in", shape)
        places = [self.random.choice(["%x", "%zero", "%one"]) for _ in shape]
        index = ", ".join([*places[:-1], last or places[-1]])
        name = next(self.names)
        self.lines.append(
            f"{name}, {name}_done = load_view_tko weak {view}[{index}]"
            f" : {type}, tile<i32> -> {tile(shape)}, token"
        )
        return name

    def step(self, value, shape):
        random, here = self.random, tile(shape)
        axis, way = random.randrange(len(shape)), random.randrange(6)
        if way == 0:
            bits = int(np.prod(shape)).bit_length() - 1
            cuts = sorted(random.randint(0, bits) for _ in range(random.randint(0, 2)))
            new = [1 << high - low for low, high in itertools.pairwise([0, *cuts, bits])]
            return self.op(f"reshape {value} : {here} -> {tile(new)}"), new
        if way == 1 and len(shape) > 1:
            order = random.sample(range(len(shape)), len(shape))
            new = [shape[n] for n in order]
            return self.op(f"permute {value} {order} : {here} -> {tile(new)}"), new
        if way == 2:
            new = [4 if size == 1 and n == axis else size for n, size in enumerate(shape)]
            return self.op(f"broadcast {value} : {here} -> {tile(new)}"), new
        if way == 3:
            body = "(%a: tile<i32>, %b: tile<i32>) { %c = addi %a, %b : tile<i32> yield %c : tile<i32> }"  # noqa: E501
            head = f"scan {value} dim={axis} reverse=false identities=[0 : i32]"
            return self.op(f"{head} : {here} -> {here} {body}"), shape
        if way == 4:
            return self.op(f"subi {value}, {self.load(shape)} : {here}"), shape
        result, carried = next(self.names), next(self.names)
        self.lines.append(
            f"{result} = for {carried}_i in (%zero to %two, step %one) : tile<i32>"
            f" iter_values({carried} = {self.load(shape)}) -> ({here}) {{"
        )
        total = self.op(f"addi {carried}, {value} : {here}")
        total = self.op(f"muli {total}, {self.load(shape, f'{carried}_i')} : {here}")
        self.lines.append(f"continue {total} : {here} }}")
        return result, shape


def program(random, lengths=(SIDE, SIDE, 33)):
    writer = Writer(random, lengths)
    shape = [random.choice([1, 2, 8, 64]) for _ in range(random.randint(1, 2))]
    value = writer.load(shape)
    for _ in range(random.randint(1, 4)):
        value, shape = writer.step(value, shape)
    view, type = writer.view("%out", shape)
    index = random.sample(["%x", "%y", "%zero"][: len(shape)], len(shape))
    head = [
        "entry @k(%in: tile<ptr<i32>>, %out: tile<ptr<i32>>) {",
        "%x, %y, %z = get_tile_block_id : tile<i32>",
        *(
            f"%{name} = constant <i32: {n}> : tile<i32>"
            for n, name in enumerate(["zero", "one", "two"])
        ),
    ]
    store = f"store_view_tko weak {value}, {view}[{', '.join(index)}] : {tile(shape)}, {type}"
    text = "\n".join([*head, *writer.lines, f"%done = {store}, tile<i32> -> token }}"])
    return text, (random.randint(2, 9), random.randint(1, 5) if "%y" in index else 1)


@contextlib.contextmanager
def checked(text, grid):
    ours, expected = np.full((2, SIDE**3), 77, np.int32)
    yield ours
    tilejit.compile(tilejit.parse(text), engine="interp").launch(grid, SOURCE, expected)
    assert np.array_equal(ours, expected), text


def test_resized_blocks_agree_with_the_interpreter():
    resized = 0
    for seed in SEEDS:
        text, grid = program(Random(seed))
        kernel, factors = tilejit.compile(tilejit.parse(text), engine="jit"), [0, 0, 0]
        independent = ResizeBlocks(kernel.variants.kernel).independent
        for axis, found in independent.items():
            halvings = found.most_halvings()
            factors[axis] = -halvings if halvings and grid[0] % 2 else (2 - axis) * found.may_widen
        if 0 in independent:
            resized += 1
            with checked(text, grid) as out:
                run_rewritten(
                    kernel, kernel.bind(grid, (SOURCE, out)), "resize-blocks", tuple(factors)
                )
    assert resized > 20


def test_shrunk_tiles_agree_with_the_interpreter():
    shrunk = 0
    for seed in SEEDS:
        text, grid = program(Random(seed), lengths=(1, 3, 9, 30))
        kernel = tilejit.compile(tilejit.parse(text), engine="jit")
        if axis_classes(kernel.variants.kernel):
            with checked(text, grid) as out, collect_remarks() as remarks:
                kernel.launch(grid, SOURCE, out)
            shrunk += "shrink-tiles" in applied(remarks)
    assert shrunk > 20
