"""Generates cuTile kernels like those that people write, on arrays large enough for every rewrite.

Blocks do not race, and every sum is exact, so all engines and thread counts must agree to the bit.
"""

import math

from tests.support.generated import irregular
from tests.support.generated.accesses import (
    STORED,
    add_atomically,
    cdiv,
    choose_tiles,
    finish,
    load,
    ragged,
    raw_load,
    store,
)
from tests.support.generated.steps import (
    find_largest,
    fold_columns,
    fold_groups,
    select_by_position,
    shuffle_in_groups,
    work_on,
)
from tests.support.generated.writer import EXACT, Program, Tile, Writer

_ELEMENTS = 70_000  # in the first array, so that even its bytes pass the size that is rewritten
_PAST_THE_CACHES = 12 << 20  # elements
# Blocks times trips. That bounds the interpreter's time, and a few blocks get split among threads.
_MOST_STEPS = 40, 4, 12, 24, 40, 120
_MACHINES = ("host",) * 6 + (
    "small pieces",
    "haswell",
    "x86-64",
    "zen3",
    "zen4",
    "zen5",
    "ice-lake",
)


def _rows_for(k, height, columns, steps_in_a_row):
    """An array's rows, and how many tiles of them the grid covers: all, if they are few."""
    count = max(cdiv(_ELEMENTS, columns * height), 1)
    rows = ragged(k, "last rows", height, count)
    if count == 1 and k.chance("few rows", 50):
        rows = max(1, height // 4 - 1)
    return rows, min(count, max(1, k.pick("most steps", *_MOST_STEPS) // steps_in_a_row))


def _tile_shape(k, widths):
    width = k.pick("width", *widths)
    heights = [n for n in (16, 1, 2, 4, 4, 8, 16, 32, 64) if 256 <= n * width <= 16384]
    return k.pick("height", *heights), width


def _combine_with_others(k, t, shape):
    """Adds another array's tile, or a row or a column that all of this tile shares."""
    for name in ("u", "v"):
        kind = k.pick(f"operand {name}", None, None, None, None, "tile", "row", "column")
        keeps = {"tile": (1, 1), "row": (0, 1), "column": (1, 0)}.get(kind)
        if keeps:
            extent, tile, index = (
                tuple(mine if kept else other for mine, kept in zip(values, keeps, strict=True))
                for values, other in ((shape, 1), (t.shape, 1), ("ij", 0))
            )
            other = load(k, f"t{name}", k.array(name, extent), index, tile)
            t.make_room(5)
            t.set(f"{t} {k.pick(f'operator {name}', '+', '*')} {other}", 4 * t.bound + 4)
            t.is_finite &= other.is_finite


def tiled(k, tile=None, first_steps=()):
    """A block for each tile."""
    widths = 64, 16, 32, 64, 64, 128, 256, 512, 1024, 2048, 4096
    tile = height, width = tile or _tile_shape(k, widths)
    across = k.pick(
        "tiles across", *(n for n in (2, 1, 1, 1, 2, 3, 4, 7, 7, 16) if n * width <= 16384)
    )
    columns = ragged(k, "last columns", width, across)
    if across == 1 and k.chance("short rows", 40):
        columns = width // 4 - 1
    rows, down = _rows_for(k, height, columns, across)
    details, batch = {}, ()
    if k.chance("past the caches", 14):
        rows, details = cdiv(_PAST_THE_CACHES, columns), {"filled": height * down}
        k.machines = "zen3", "zen4", "ice-lake"
    elif down > 3 and k.chance("batched", 10):
        batch, rows, down = (3,), cdiv(rows, 3), cdiv(down, 3)
    shape = *batch, rows, columns
    x = k.array("x", shape, "float32" if details else k.pick("type", *STORED), **details)
    grid = choose_tiles(k, down, across + k.chance("a tile too many", 5))
    t = load(k, "t", x, "ij", tile)
    _combine_with_others(k, t, shape[-2:])
    for step in first_steps:
        with k.naming(step.__name__):
            if k.chance("is there", 80):
                step(k, t)
    work_on(k, t, "main", 0, 1, 1, 1, 2, 2, 4)
    finish(k, t, "ij", shape, x, **details)
    return (*grid, 1)[:2] + batch if batch else grid


def long_rows(k):
    """As in a softmax, an argmax or a column sum."""
    tile = k.pick("tile", (16, 512), (16, 512), (16, 1024), (32, 512), (1, 2048), (4, 1024))
    return tiled(k, tile, (fold_columns, find_largest))


def grouped(k):
    """Works on groups of columns, as block scaling and interleaving do, up to a ragged edge."""
    k.simplified |= {"main steps", "past the caches", "batched", "layout of x", "short rows"}
    k.simplified |= {"load t style", "load t holes", "ending", "tiles across", "operand v"}
    k.simplified |= {"shuffle_in_groups axis", "fold_groups axis", "a tile too many"}
    k.is_ragged = True
    if k.chance("folds", 50):
        k.simplified |= {"most steps"}
        return tiled(k, (4, 4096), [fold_groups])
    return tiled(k, k.pick("tile", (16, 64), (8, 128)), [shuffle_in_groups])


def masked_row(k):
    """A block for each row, which hides its padding by hand."""
    k.simplified |= {"select_by_position axis"}
    return tiled(k, (1, k.pick("width", 1024, 2048, 4096)), [select_by_position])


def vector(k):
    """Arrays of rank 1."""
    width = k.pick("width", 1024, 256, 4096, 16384)
    count = cdiv(_ELEMENTS, width)
    x = k.array("x", (ragged(k, "last columns", width, count),), k.pick("type", *STORED))
    grid = choose_tiles(k, 1, min(count, 72))
    t = load(k, "t", x, "ij", (1, width))
    work_on(k, t, "main", 0, 1, 2, 3)
    store(
        k,
        t,
        x
        if k.chance("in place", 30) and not k.read_elsewhere
        else k.array("y", k.arrays[x].shape, written=True),
        "ij",
    )
    return grid


def accumulated(k):
    """Every block adds into the same array."""
    tile = height, width = _tile_shape(k, (64, 32, 256))
    columns = ragged(k, "last columns", width, across := k.pick("tiles across", 2, 1, 4))
    rows, down = _rows_for(k, height, columns, across)
    grid = choose_tiles(k, down, across)
    t = load(k, "t", k.array("x", (rows, columns), k.pick("type", *STORED)), "ij", tile)
    work_on(k, t, "main", 0, 0, 1)
    add_atomically(k, t, "ij", (rows, columns))
    return grid


def looked_up(k):
    """Rows that a table names, as in an embedding."""
    kind = k.pick("lookup", *["one row"] * 4, *["gather"] * 3, "view")
    tile = height, width = (
        (1, k.pick("width", 256, 1024)) if kind == "one row" else _tile_shape(k, (64, 256))
    )
    across = k.pick("tiles across", 1, 2)
    columns = ragged(k, "last columns", width, across)
    rows, down = _rows_for(k, height, columns, across)
    x = k.array("x", (rows, columns), k.pick("type", *STORED))
    k.array("table", (down * height,), "int32", low=-1 * (kind != "one row"), high=rows + 1)
    grid = choose_tiles(k, down, across)
    zero = "padding_mode=ct.PaddingMode.ZERO"
    if kind == "one row":
        text = f"ct.load(x, (ct.load(table, (i,), ()).item(), j), {tile}, {zero})"
    else:
        k.emit(f"rows = ct.load(table, (i,), ({height},))")
        columns_of = f"(j * {width} + ct.arange({width}, dtype=ct.int32))[None, :]"
        text = f"ct.gather({x}, (rows[:, None], {columns_of}))"
        if kind == "view":
            text = f"ct.load_advanced_indexing(x, (rows, ct.Slice(j * {width}, {width})), {zero})"
    t = Tile(k, "t", tile, 4)
    t.set(f"{text}.astype(ct.float32)")
    work_on(k, t, "main", 0, 1, 2)
    finish(k, t, "ij", (rows, columns))
    return grid


def _accumulate(k, tile, trips, columns):
    """A loop along the rows of `x`. Returns the tile that it carries."""
    kind = k.pick(
        "walk", "sum", "sum", "dot", "dot", "squares", "max", "offsets", "offsets", "busy"
    )
    total = Tile(k, "total", tile, 16 * (trips + 1))
    total.set(f"ct.zeros({tile}, ct.float32)")
    if kind == "offsets":  # as Triton's pointers move
        k.emit(f"rows = (i * {tile[0]} + ct.arange({tile[0]}, dtype=ct.int32))[:, None]")
        k.emit(f"columns = ct.arange({tile[1]}, dtype=ct.int32)[None, :]")
    bounds = k.pick(
        "trips", *[f"ct.num_tiles(x, 1, {tile})"] * 6, trips + 1, f"1, {trips}", f"0, {trips}, 2"
    )
    with k.block(f"for step in range({bounds}):"):
        if kind == "offsets":
            k.emit(
                "total += ct.gather(x, (rows, columns)).astype(ct.float32)", f"columns += {tile[1]}"
            )
            return total
        t = load(k, "t", "x", ("i", "step"), tile, gathers=8)
        total.is_finite = t.is_finite
        if kind == "dot":
            w = load(
                k, "tw", k.array("w", (1, columns), layout="dense"), (0, "step"), (1, tile[1]), 8
            )
            total.is_finite &= w.is_finite
        elif kind == "busy":
            work_on(k, t, "trip", 1, 2)
            t.clamp(16)
        updates = {
            "dot": "total + t * tw",
            "squares": "total + t * t",
            "max": "ct.maximum(total, t)",
        }
        total.set(updates.get(kind, "total + t"))
    return total


def row_loop(k):
    """A block walks along its rows, and may then walk them again to store them."""
    is_large = k.chance("past the caches", 25)
    widths = (
        (256, 64, 128) if is_large else (64, 16, 32, 128, 256, 512, 512, 512, 512, 1024, 1024, 2048)
    )
    tile = height, width = _tile_shape(k, widths)
    trips = k.pick("tiles across", *(n for n in (2, 1, 1, 1, 1, 2, 3, 5, 12) if n * width <= 8192))
    if is_large:
        tile, height, trips = (4, width), 4, 1024 // width + 1
    columns = ragged(k, "last columns", width, trips)
    (rows, down), details = _rows_for(k, height, columns, trips), {}
    if is_large:
        rows, details = cdiv(_PAST_THE_CACHES, columns), {"filled": height * down}
        k.machines = "zen3", "ice-lake"
    k.array("x", (rows, columns), "float32" if is_large else k.pick("type", *STORED), **details)
    is_persistent = k.chance("persistent", 10)
    if is_persistent:
        k.open(f"for i in range(ct.bid(0), {down}, ct.num_blocks(0)):")
    else:
        k.emit("i = ct.bid(0)")
    total = _accumulate(k, tile, trips, columns)
    work_on(k, total, "after", 0, 0, 0, 1)
    ending = k.pick("rows end", "reduced", "reduced", "tile", "second pass")
    if ending == "tile":
        finish(k, total, ("i", 0), (height * down, width))
        return (5 if is_persistent else down,)
    total.make_room(width + 4)
    sums = Tile(k, "sums", (height, 1), total.bound * width, total.is_finite)
    sums.set(f"ct.{k.pick('reduction', 'sum', 'sum', 'max')}(total, 1, keepdims=True)")
    if ending == "reduced":
        store(k, sums, k.array("y", (height * down - 1 or 1, 1), written=True), ("i", 0))
    else:
        with k.block(f"for step in range(ct.cdiv(x.shape[1], {width})):"):
            t = load(k, "again", "x", ("i", "step"), tile)
            t.set("again - sums", sums.bound + 4)
            t.is_finite &= sums.is_finite
            finish(k, t, ("i", "step"), (rows, columns), "x", **details)
    return (5 if is_persistent else down,)


def _factor(k, name, dtype, index, tile, shape, is_turned):
    """Loads one operand of a product, which may be stored as its transpose."""
    turn = (lambda pair: pair[::-1]) if is_turned else (lambda pair: pair)
    layout = {"layout": "dense"} if k.chance(f"dense {name}", 60) else {}
    with k.naming(name):
        text, _ = raw_load(
            k, k.array(name, turn(shape), dtype, **layout), turn(index), turn(tile), gathers=10
        )
        t = Tile(k, f"t{name}", tile, 4)
        t.set(f"ct.transpose({text})" if is_turned else text)
        if dtype == "float32" and k.chance("worked on", 15):
            work_on(k, t, "factor", 1)
            t.clamp(4)
    return t


def product(k):
    """A K loop, with work before and after."""
    if k.chance("textbook", 30):  # or too few would have all that the fastest paths need
        k.simplified |= {
            "form",
            "after steps",
            "bias",
            "ending",
            "stored type",
            "a gather",
            "a style",
            "b style",
            "b gather",
        }
    form = k.pick(
        "form", *["usual"] * 4, "few rows", "few rows", *["one row"] * 4, "short", "few columns"
    )
    dtype = k.pick(
        "type", *["float32"] * 4, "float16", "bfloat16", "bfloat16", "int8", "int8", "float64"
    )
    tm, tn, tk = (
        k.pick(side, 32, 16, 32, 64, 64, *[128] * (side != "tk")) for side in ("tm", "tn", "tk")
    )
    counts = [k.pick(f"tiles of {side}", 2, 1, 3, 4, *[4, 9] * (side == "k")) for side in "mnk"]
    is_b_turned = k.chance("transposed b", 60 if form in ("few rows", "short") else 25)
    if form == "one row":
        dtype, is_b_turned, tm, counts[0] = "float32", True, 16, 1
        k.machines = "host", *["zen3"] * 7
        tk, counts[1:] = 128, (2, 8) if k.chance("whole pages", 70) else counts[1:]
    elif form == "few columns":
        tm, tn, counts[1] = 64, k.pick("few columns", 1, 4, 8), 1
    elif form != "usual":
        tm, counts[0] = k.pick("short", 16, 32, *(1, 4, 8) * (form == "few rows")), 1
    m, n, depth = (
        ragged(k, f"last of {s}", t, c) for s, t, c in zip("mnk", (tm, tn, tk), counts, strict=True)
    )
    if form in ("few rows", "one row"):
        m = 1 if form == "one row" else min(m, k.pick("rows", 1, 2, 5, 8))
        depth = 1024 if counts[2] == 8 else depth
    if dtype in ("int8", "bfloat16"):
        k.machines = "host", "haswell", "vnni", "amx", "amx"
    k.array("x", (_ELEMENTS + n,), layout="dense")  # a bias, long enough to make the launch large
    grid = choose_tiles(k, *counts[:2])
    kind = {"int8": "int32", "float64": "float64"}.get(dtype, "float32")
    start = k.pick("start", 0, 0, 0, 0, 1)
    k.emit(f"total = ct.full(({tm}, {tn}), {start}, ct.{kind})")
    bounds = k.pick(
        "trips", *[counts[2]] * 6, counts[2] + 1, max(1, counts[2] - 1), f"1, {counts[2]}"
    )
    with k.block(f"for step in range({bounds}):"):
        _factor(k, "a", dtype, ("i", "step"), (tm, tk), (m, depth), k.chance("transposed a", 15))
        _factor(k, "b", dtype, ("step", "j"), (tk, tn), (depth, n), is_b_turned)
        is_apart = dtype == "float32" and k.chance("summed apart", 15)
        k.emit("total += ta @ tb" if is_apart else "total = ct.mma(ta, tb, total)")
    t = Tile(k, "t", (tm, tn), 16 * tk * (counts[2] + 1) + 1)
    t.set("total" + ".astype(ct.float32)" * (kind != "float32"))
    if k.chance("bias", 15):
        t.set(f"t + ct.load(x, (j,), ({tn},))[None, :]", t.bound + 4)
    work_on(k, t, "after", 0, 0, 0, 1, 2)
    finish(k, t, "ij", (m, n))
    return grid


def attention(k):
    """Two products in a loop over the keys, with sums that are rescaled at each trip."""
    tm, tn, width = k.pick("tm", 32, 16, 64, 128), k.pick("tn", 32, 64), k.pick("width", 32, 64)
    down, trips = k.pick("tiles down", 2, 1, 4), k.pick("trips", 2, 1, 3)
    rows, keys = ragged(k, "last rows", tm, down), ragged(k, "last keys", tn, trips)
    k.array("x", (_ELEMENTS,), layout="dense")
    k.emit("i = ct.bid(0)", f"total = ct.zeros(({tm}, {width}), ct.float32)")
    _factor(k, "q", "float32", ("i", 0), (tm, width), (rows, width), False)
    with k.block(f"for step in range({k.pick('causal', trips, f'min(i + 1, {trips})')}):"):
        _factor(k, "k", "float32", (0, "step"), (width, tn), (width, keys), True)
        weights = Tile(k, "weights", (tm, tn), 16 * width)
        weights.set(f"ct.mma(tq, tk, ct.zeros(({tm}, {tn}), ct.float32))")
        work_on(k, weights, "scores", 0, 1)
        weights.clamp(3)
        if k.chance("masked", 50):
            k.emit(f"keys = step * {tn} + ct.arange({tn}, dtype=ct.int32)[None, :]")
            weights.set(f"ct.where(keys < {keys}, weights, 0.0)")
        _factor(k, "v", "float32", ("step", 0), (tn, width), (keys, width), False)
        k.emit("total = ct.mma(weights, tv, total * ct.max(weights, 1, keepdims=True))")
    t = Tile(k, "t", (tm, width), min(EXACT, 12 * tn * 3**trips))
    t.set("total")
    work_on(k, t, "after", 0, 0, 1)
    finish(k, t, ("i", 0), (rows, width))
    return (down,)


def generate(seed, simplified=frozenset()):
    """The choices named in `simplified` take their simplest option."""
    k = Writer(seed, simplified)
    k.machines = _MACHINES
    families = {
        tiled: 12,
        long_rows: 3,
        grouped: 6,
        masked_row: 3,
        accumulated: 6,
        looked_up: 6,
        row_loop: 17,
        product: 17,
        attention: 3,
        vector: 2,
        **irregular.FAMILIES,
    }
    family = k.pick("family", *(each for each, weight in families.items() for _ in range(weight)))
    grids = [family(k)]
    # An update in place would take the values past their bounds.
    is_fresh = not any("store(x" in line or "scatter(x" in line for line in k.body)
    if is_fresh and not any(array.alias for array in k.arrays.values()) and k.chance("again", 20):
        grids.append((math.ceil(grids[0][0] * 0.6), *grids[0][1:]))
        grids += grids[-1:] * k.chance("a third time", 50)
    machine = k.pick("machine", *k.machines)
    return Program(
        seed, k.body, list(k.arrays.values()), grids, machine, k.is_ordered, list(k.choices)
    )
