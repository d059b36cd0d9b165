"""Families of generated kernels whose indices are no tile of an array."""

from tests.support.generated.accesses import STORED, cdiv, ragged, store
from tests.support.generated.steps import work_on
from tests.support.generated.writer import Tile


def _index(k, name, at, length):
    """A function of `at`, of a kind that people write."""
    n, shift = (
        k.pick(f"{name} period", 96, 3, 7, 64, 250, 1000, 5000),
        k.pick(f"{name} shift", 1, -1, 3, -40),
    )
    return k.pick(
        f"{name} form",
        f"{at} + {shift}",
        f"{at} // {n} * {2 * n} + {at} % {n}",
        f"{at} % {n} * 5 + {at} // {n}",
        f"({at} + {shift}) % {length}",
        f"({at} - 77) // {n} + ({at} - 77) % {length}",
        f"({at} - 9) % (0 - {n}) + {n}",
        f"ct.minimum(ct.maximum({at} + {shift}, 0), {length} - 1)",
        f"ct.where({at} < {n}, {n} - {at}, {at} + {shift})",
        f"ct.abs({at} - {n})",
        f"{length} - 1 - {at}",
        f"{at} // {k.pick(f'{name} repeat', 2, 4, 3)}",
        f"{at} * {k.pick(f'{name} step', 3, 2, 4, 5)} + 1",
        f"({at} * 0.75).astype(ct.int32)",
    )


def _output(k, t, shape):
    work_on(k, t, "main", 0, 0, 0, 1)
    store(k, t, k.array("y", shape, k.pick("stored type", *STORED), written=True), "ij")


def flat(k):
    """One index, which is split by // and %, clamped, wrapped or looked up."""
    width = k.pick("width", 256, 32, 64, 1024, 4096)
    count = k.pick("blocks", 5, 1, 20)
    length = ragged(k, "last", width, count)
    k.array("x", (k.pick("length", 70_000, length, 3 * length, 5),), k.pick("type", *STORED))
    k.emit("i, j = 0, ct.bid(0)", f"at = j * {width} + ct.arange({width}, dtype=ct.int32)")
    source = _index(k, "source", "at", "x.shape[0]")
    if k.chance("looked up", 25):
        k.array(
            "table",
            (length,),
            k.pick("indices", "int32", "int64"),
            low=-2,
            high=k.arrays["x"].shape[0] + 2,
        )
        source = "ct.gather(table, at)"
    mask = k.pick("mask", "", "", f", mask=at < {length - 5}", ", mask=at % 5 != 2")
    t = Tile(k, "t", (1, width), 4)
    fill = k.pick("fill", 0, 0, 3)
    t.set(f"ct.gather(x, {source}{mask}, padding_value={fill}).astype(ct.float32)[None, :]")
    if k.chance("scattered", 35):
        place = k.pick(
            "place",
            f"{length} - 1 - at",
            "at * 3",
            "at // 7 * 9 + at % 7",
            f"at % 8 * {width * count} + at // 8",
        )
        k.array("y", (2 * length,), written=True)
        k.emit(f"ct.scatter(y, {place}, t.reshape(({width},)))")
    else:
        _output(k, t, (length,))
    return (count,)


def stencil(k):
    """Shifted gathers of a small tile, side by side or in short loops."""
    tile = height, width = k.pick("tile", (16, 16), (8, 32), (4, 64), (1, 128), (32, 8), (2, 4))
    down, across = k.pick("tiles down", 3, 1, 2), k.pick("tiles across", 3, 1, 4)
    shape = ragged(k, "last rows", height, down), ragged(k, "last columns", width, across)
    k.array("x", shape, k.pick("type", *STORED))
    k.emit(
        "i, j = ct.bid(1), ct.bid(0)",
        f"row = (i * {height} + ct.arange({height}, dtype=ct.int32))[:, None]",
        f"column = (j * {width} + ct.arange({width}, dtype=ct.int32))[None, :]",
    )
    t, fill = Tile(k, "t", tile, 150), k.pick("fill", 0, 0, -1)
    t.set(f"ct.zeros({tile}, ct.float32)")
    if k.chance("loops", 50):
        with k.block("for a in range(3):"), k.block("for b in range(3):"):
            near = f"ct.gather(x, (row + a - 1, column + b - 1), padding_value={fill})"
            t.set(f"t + (a + 1) * {near}.astype(ct.float32)")
    for n in range(k.pick("gathers", 1, 2, 4)):
        row = k.pick(
            f"row {n}", "row", "row - 1", "ct.minimum(row + 1, x.shape[0] - 1)", "row // 2"
        )
        column = _index(k, f"column {n}", "column", "x.shape[1]")
        t.set(f"t + ct.gather(x, ({row}, {column})).astype(ct.float32)")
    _output(k, t, shape)
    return across, down


def channels(k):
    """Interleaved channels, in a tile of four."""
    height, width = k.pick("tile", (4, 64), (2, 16), (8, 32))
    shape = ragged(k, "last rows", height, 2), ragged(k, "last columns", width, 3)
    k.array("x", (*shape, k.pick("channels", 3, 2, 4)), k.pick("type", "int8", *STORED))
    k.emit(
        "i, j = ct.bid(1), ct.bid(0)",
        f"pixels = ct.load(x, (i, j, 0), ({height}, {width}, 4), padding_mode=ct.PaddingMode.ZERO)",
    )
    t = Tile(k, "t", (height, width), 16)
    plane = f"ct.extract(pixels, (0, 0, 1), ({height}, {width}, 1)).reshape(({height}, {width}))"
    t.set(k.pick("use", "ct.sum(pixels.astype(ct.float32), 2)", f"{plane}.astype(ct.float32)"))
    _output(k, t, shape)
    return 3, 2


def sparse_rows(k):
    """A block for each row of a sparse matrix, with its sums in a small tile."""
    width, rows = k.pick("width", 32, 8, 16, 64), 12
    k.array("spans", (rows, 2), "int32", low=0, high=90, layout="dense")
    k.array("columns", (150,), "int32", low=-1, high=301)
    k.array("x", (300,), k.pick("type", *STORED))
    t = Tile(k, "t", (1, width), 1000)
    k.emit(
        "i, j = ct.bid(0), 0",
        "start = ct.load(spans, (i, 0), ()).item()",
        "end = start + ct.load(spans, (i, 1), ()).item()",
    )
    k.emit(f"t = last = ct.zeros({t.shape}, ct.float32)")
    with k.block(f"for first in range(start, end, {width}):"):
        k.emit(f"at = (first + ct.arange({width}, dtype=ct.int32))[None, :]")
        k.emit("column = ct.gather(columns, at, mask=at < end)")
        k.emit("new = ct.gather(x, column, mask=at < end).astype(ct.float32)")
        k.emit(
            k.pick("update", "t += new", "t, last = last + new, t", "t, last = t + new - last, new")
        )
    _output(k, t, (rows, width))
    return (rows,)


def optimiser(k):
    """Several arrays are updated in place."""
    width = k.pick("width", 1024, 256, 4096)
    length = ragged(k, "last", width, count := cdiv(30_000, width))
    names = ["x", "mean", "square"][: k.pick("arrays", 2, 3)]
    k.emit("i, j = 0, ct.bid(0)")
    for name in ("grad", *names):
        dtype = k.pick(f"type of {name}", "float32", "float32", "float32", "float16")
        k.array(
            name, (length - k.pick(f"{name} is short", 0, 0, 0, 5),), dtype, written=name != "grad"
        )
        old = f"ct.load({name}, (j,), ({width},), padding_mode=ct.PaddingMode.ZERO)"
        k.emit(f"old_{name} = {old}.astype(ct.float32)")
    if k.chance("overlap", 10):
        k.arrays["mean"] = k.arrays["x"]._replace(name="mean", alias="x")
        k.is_ordered, names = False, ["x"]
    for name in names:
        other = k.pick(f"other of {name}", "grad", *names)
        k.emit(f"new_{name} = 2 * old_{name} + old_{other} * old_grad")
    for name in names:
        k.emit(f"ct.store({name}, (j,), new_{name}.astype({name}.dtype))")
    return (min(count, 40),)


def experts(k):
    """A product whose rows a table picks, most of them padding."""
    tm, tn, tk = k.pick("tm", 16, 64), k.pick("tn", 64, 32), k.pick("tk", 64, 32)
    dtype, tokens = k.pick("type", "float32", "float32", "bfloat16"), k.pick("tokens", 5, 1, 40)
    n, depth = ragged(k, "last of n", tn, 2), ragged(k, "last of k", tk, 3)
    k.array("x", (tokens, depth), dtype)
    k.array("w", (16, n, depth), dtype, layout="dense")
    k.array("live", (3,), "int32", low=0, high=k.pick("most live", 3, 9, tm))
    k.array("slots", (3 * tm,), "int32", low=0, high=tokens)
    k.emit(
        "i, j = ct.bid(0), ct.bid(1)",
        f"is_live = ct.arange({tm}, dtype=ct.int32) < ct.load(live, (i,), ()).item()",
        f"rows = ct.where(is_live, ct.load(slots, (i,), ({tm},)), {tokens})[:, None]",
        f"t = ct.zeros(({tm}, {tn}), ct.float32)",
    )
    with k.block("for step in range(3):"):
        k.emit(
            f"a = ct.gather(x, (rows, (step * {tk} + ct.arange({tk}, dtype=ct.int32))[None, :]))",
            f"b = ct.load(w, (i, j, step), (1, {tn}, {tk}), padding_mode=ct.PaddingMode.ZERO)",
            f"t = ct.mma(a, ct.transpose(b.reshape(({tn}, {tk}))), t)",
        )
    _output(k, Tile(k, "t", (tm, tn), 48 * tk), (3 * tm, n))
    return 3, 2


FAMILIES = {flat: 6, stencil: 6, channels: 1, sparse_rows: 3, optimiser: 4, experts: 1}
