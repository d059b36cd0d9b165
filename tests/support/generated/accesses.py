"""How generated kernels choose their tiles, and load and store them."""

from tests.support.generated.writer import Tile

STORED = ("float32",) * 5 + ("float16", "bfloat16", "int32", "float64", "int8")


def cdiv(a, b):
    return -(-a // b)


def ragged(k, name, tile, count):
    """A length that ends in the last of so many tiles."""
    options = (
        (3, 6, 13, 26)
        if k.is_ragged
        else (0, 0, 1, 3, tile // 8 + 1, tile // 4 + 2, tile // 2 + 3, tile - 1)
    )
    short = k.pick(name, *options)
    return tile * count - short % tile


def choose_tiles(k, rows, columns):
    """Defines `i` and `j` for each of a box of tiles. Returns the grid."""
    count = rows * columns
    kind = k.pick("grid", *["plain"] * 4, *["swapped"] * 2, "flat", "swizzled", "persistent")
    if kind in ("plain", "swapped"):
        k.emit(f"i, j = ct.bid({int(kind != 'plain')}), ct.bid({int(kind == 'plain')})")
        return (rows, columns) if kind == "plain" else (columns, rows)
    if kind == "persistent":
        k.open(f"for n in range(ct.bid(0), {count}, ct.num_blocks(0)):")
    else:
        k.emit("n = ct.bid(0)")
    if kind == "swizzled":
        k.emit(
            f"first = n // {4 * columns} * 4",
            f"height = min({rows} - first, 4)",
            f"i, j = first + n % height, n % {4 * columns} // height",
        )
    else:
        k.emit(f"i, j = n // {columns}, n % {columns}")
    return (k.pick("blocks", 3, 8, count + 1) if kind == "persistent" else count,)


def lanes(index, shape):
    """The coordinates of a tile's elements."""
    rows, columns = (
        f"({at} * {size} + ct.arange({size}, dtype=ct.int32))"
        for at, size in zip(index, shape, strict=True)
    )
    return f"({rows}[:, None], {columns}[None, :])"


def _place(k, array, index, shape):
    """The index and the shape for the array's own rank. A batch is in front; a vector is a row."""
    rank = len(k.arrays[array].shape)
    index, shape = ("ct.bid(2)", *index)[-rank:], (1, *shape)[-rank:]
    return f"({', '.join(map(str, index))},)", shape


def _is_unchecked(k, array, shape):
    """Mostly where the tiles fit, but sometimes by mistake."""
    sizes = zip(k.arrays[array].shape[::-1], shape[::-1], strict=False)
    return k.chance("unchecked", 40 if all(size % tile == 0 for size, tile in sizes) else 1)


def raw_load(k, array, index, shape, paddings=("ZERO",), gathers=20):
    """An expression of the array's own type, and whether it is finite."""
    padding = k.pick("padding", *paddings) if "float" in k.arrays[array].dtype else "ZERO"
    place, whole = _place(k, array, index, shape)
    mode = f"padding_mode=ct.PaddingMode.{padding}"
    style = k.pick("style", *["plain"] * 27, "ordered", "sliced", "windows")
    if style in ("sliced", "windows"):
        k.read_elsewhere.add(array)
    if whole == shape and k.chance("gather", gathers):
        infinities = {"NEG_INF": "-math.inf", "POS_INF": "math.inf"}
        value = infinities.get(padding, k.pick("fill", 0, 0, 0, -1))
        holes = f", mask=ct.arange({shape[1]}, dtype=ct.int32)[None, :] % 3 != 1"
        options = f"padding_value={value}" + holes * k.chance("holes", 25)
        text = f"ct.gather({array}, {lanes(index, shape)}, {options})"
    elif whole == shape and style == "ordered":
        place = f"({index[1]}, {index[0]})"
        text = f"ct.transpose(ct.load({array}, {place}, {shape[::-1]}, order=(1, 0), {mode}))"
    elif style == "sliced":
        part = f"{array}.slice({len(whole) - 1}, min(3, {array}.shape[-1]), {array}.shape[-1])"
        text = f"ct.load({part}, {place}, {whole}, {mode})"
    elif style == "windows":
        steps = *whole[:-1], max(1, whole[-1] // 2)
        text = f"{array}.tiled_view({whole}, {mode}, traversal_steps={steps}).load({place})"
    else:
        options = "check_bounds=False" if _is_unchecked(k, array, shape) else mode
        text = f"ct.load({array}, {place}, {whole}, {options})"
    return text + f".reshape({shape})" * (whole != shape), "INF" not in padding


def load(k, name, array, index, shape, gathers=20):
    with k.naming(f"load {name}"):
        paddings = "ZERO", "ZERO", "ZERO", "UNDETERMINED", "NEG_INF", "POS_INF"
        text, is_finite = raw_load(k, array, index, shape, paddings, gathers)
    tile = Tile(k, name, shape, 4, is_finite)
    tile.set(text + ".astype(ct.float32)" * (k.arrays[array].dtype != "float32"))
    return tile


def store(k, t, array, index):
    dtype, value = k.arrays[array].dtype, t.name
    if "int" in dtype:
        t.clamp(100)
    value += f".astype(ct.{dtype})" * (dtype != "float32")
    place, whole = _place(k, array, index, t.shape)
    with k.naming(f"store {array}"):
        if whole == t.shape and k.chance("scatter", 15):
            k.emit(f"ct.scatter({array}, {lanes(index, t.shape)}, {value})")
        else:
            value += f".reshape({whole})" * (whole != t.shape)
            options = ", check_bounds=False" * _is_unchecked(k, array, t.shape)
            k.emit(f"ct.store({array}, {place}, {value}{options})")


def add_atomically(k, t, index, shape):
    """Into an array of its own. `shape` is that of the tiles' own array."""
    kinds = "total", "histogram", "rows", "rows", "scattered"
    kind = k.pick("atomic", *kinds, *kinds, "largest")
    t.clamp(4)
    k.is_ordered &= kind in ("histogram", "largest")
    if kind == "total":
        k.emit(f"ct.atomic_add({k.array('grand_total', (1,), written=True)}, 0, ct.sum({t}))")
    elif kind == "rows":
        sums = k.array("row_sums", (t.shape[0], shape[1]), written=True)
        k.emit(f"ct.atomic_add({sums}, {lanes((0, index[1]), t.shape)}, {t})")
        if k.chance("beside an ordered access", 50):
            k.emit(f"ct.atomic_max({k.array('last', (1,), 'int32', written=True)}, 0, {index[0]})")
    elif kind == "scattered":
        sums = k.array("scattered", (k.pick("places", 50, 5000),), written=True)
        places = f"({t}.astype(ct.int32) + ct.arange({t.shape[1]}, dtype=ct.int32)[None, :]) * 7"
        k.emit(f"ct.atomic_add({sums}, {places}, {t})")
    else:
        bins = k.array("bins", (k.pick("bins", 9, 6),), "int32", written=True)
        function, value = ("add", 1) if kind == "histogram" else ("max", index[0])
        k.emit(f"ct.atomic_{function}({bins}, {t}.astype(ct.int32) + 4, {value})")


def finish(k, t, index, shape, source=None, **details):
    """Stores a tile of an array of this shape. It may replace the tile of `source`."""
    kinds = ["store"] * 8 + ["two", "transposed", "partial", "atomic", "atomic"]
    source = None if source in k.read_elsewhere else source
    kind = k.pick("ending", *kinds, *["in place", "in place", "alias"] * bool(source))
    (*batch, rows, columns), dtype = shape, k.pick("stored type", *STORED)
    if batch or details:
        kind = kind if kind in ("in place", "alias") else "store"
    if kind == "atomic":
        add_atomically(k, t, index, shape)
    elif kind == "in place":
        store(k, t, source, index)
    elif kind == "alias":
        k.arrays["y"] = k.arrays[source]._replace(name="y", alias=source)
        store(k, t, "y", index)
    elif kind == "transposed":
        turned = Tile(k, "turned", t.shape[::-1], t.bound, t.is_finite)
        turned.set(f"ct.transpose({t})")
        store(k, turned, k.array("y", (columns, rows), dtype, written=True), index[::-1])
    elif kind == "partial":
        t.make_room(t.shape[1])
        sums = Tile(k, "sums", (t.shape[0], 1), t.bound * t.shape[1], t.is_finite)
        sums.set(f"ct.{k.pick('partial', 'sum', 'max')}({t}, 1, keepdims=True)")
        store(k, sums, k.array("y", (rows, cdiv(columns, t.shape[1])), dtype, written=True), index)
    else:
        for name in ("y", "z")[: 1 + (kind == "two")]:
            more = [
                k.pick(f"more {side} of {name}", *[0] * 8, -1, 2, 7) for side in ("rows", "columns")
            ]
            own = *batch, max(1, rows + more[0]), max(1, columns + more[1])
            store(k, t, k.array(name, own, dtype, written=True, **details), index)
    if (
        source
        and kind in ("in place", "alias")
        and k.arrays[source].layout in ("sliding", "repeated")
    ):
        for name in {source, "y"} & k.arrays.keys():
            k.arrays[name] = k.arrays[name]._replace(layout="dense")
    if not batch and k.chance("stray scatter", 2):
        flags = k.array("flags", (k.pick("flags", 2, 999),), "int32", written=True, layout="dense")
        k.emit(f"ct.scatter({flags}, {index[0]}, 1, check_bounds=False)")
