"""What generated kernels do to a tile between loading and storing it. Each step keeps its shape."""

STEPS = []


def step(weight):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


def work_on(k, t, name, *counts):
    """So many steps, or fewer once they are simplified away."""
    for number in range(k.pick(f"{name} steps", *counts)):
        with k.naming(f"{name} {number}"):
            if k.chance("is there", 95):
                k.pick("kind", *STEPS)(k, t)


def _powers(up_to):
    """From the largest down to 2, if there are any such."""
    return [1 << n for n in reversed(range(1, up_to.bit_length()))] or [1]


def _split(k, t):
    """A finer shape, which cuts one axis in up to three; and the position of its first part."""
    axis = k.pick("axis", 1, 1, 1, 0)
    inner = k.pick("inner", *_powers(min(t.shape[axis] // 2, 32)))
    middle = k.pick("middle", *_powers(min(t.shape[axis] // inner, 4)))
    parts = t.shape[axis] // inner // middle, middle, inner
    return (*t.shape[:axis], *parts, *t.shape[axis + 1 :]), axis


@step(5)
def arithmetic(k, t):
    t.make_room(4)
    expression = k.pick(
        "form", "{0} + 1", "{0} * 3 - 1", "ct.abs({0})", "ct.maximum({0}, 0)", "2 - {0}"
    )
    t.set(expression.format(t), 3 * t.bound + 2)


@step(2)
def costly(k, t):
    """Both operations are correctly rounded."""
    t.set(f"ct.floor(ct.sqrt(ct.abs({t})) / 0.3) + ct.floor({t} / 3)", t.bound + 12)
    t.make_room(1)


@step(1)
def narrowing(k, t):
    dtype = k.pick("type", "float16", "bfloat16", "int32", "int8", "float64")
    t.clamp(100 if dtype == "int8" else 2000)
    t.set(f"{t}.astype(ct.{dtype}).astype(ct.float32)", t.bound * 1.01)


@step(2)
def select_by_position(k, t):
    axis = k.pick("axis", 1, 1, 0)
    lanes = f"ct.arange({t.shape[axis]}, dtype=ct.int32)[{'None, :' if axis else ':, None'}]"
    limit = k.pick("limit", t.shape[axis] * 3 // 4, "x.shape[-1] % 600", 1)
    t.set(f"ct.where({lanes} < {limit}, {t}, -1.0)", t.bound + 1)


@step(1)
def add_position(k, t):
    t.make_room(2)
    lanes = f"ct.arange({t.shape[1]}, dtype=ct.int32) % 5"
    t.set(f"{t} + ({lanes}).astype(ct.float32)[None, :]", t.bound + 4)


@step(4)
def shuffle_in_groups(k, t):
    fine, axis = _split(k, t)
    moved = k.pick("order", (0, 2, 1), (1, 0, 2), (2, 1, 0), (0, 2, 1))
    order = (*range(axis), *(axis + n for n in moved), *range(axis + 3, 4))
    t.set(f"ct.permute({t}.reshape({fine}), {order}).reshape({t.shape})")


@step(1)
def shuffle_across_rows(k, t):
    rows, columns = t.shape
    form = k.pick("form", "ct.transpose({0})", f"ct.transpose({{0}}.reshape(({columns}, {rows})))")
    t.set(f"{form.format(t)}.reshape({t.shape})")


def _fold(k, t, value, shape, axis, kinds=("max", "sum", "sum", "min", "cumsum", "argmax")):
    """An expression that mixes `value` along an axis."""
    kind = k.pick("fold", *kinds)
    t.make_room(shape[axis] + 1)
    if kind == "argmax":
        t.clamp(t.bound)
        found = f"ct.argmax({value}, {axis}, keepdims=True).astype(ct.float32)"
        return f"({value} + {found})", t.bound + shape[axis]
    if kind == "cumsum":
        return f"ct.cumsum({value}, {axis}, reverse={k.chance('reverse', 30)})", t.bound * shape[
            axis
        ]
    growth = shape[axis] if kind == "sum" else 1
    return f"({value} - ct.{kind}({value}, {axis}, keepdims=True))", t.bound * (growth + 1)


@step(4)
def fold_groups(k, t):
    fine, axis = _split(k, t)
    along = axis + k.pick("along", 2, 2, 1)
    expression, bound = _fold(k, t, f"{t}.reshape({fine})", fine, along)
    t.set(f"{expression}.reshape({t.shape})", bound)


@step(5)
def fold(k, t):
    t.set(*_fold(k, t, t, t.shape, k.pick("axis", 1, 1, 0)))


def find_largest(k, t):
    t.set(*_fold(k, t, t, t.shape, 1, ["argmax"]))


def fold_columns(k, t):
    t.set(*_fold(k, t, t, t.shape, 0, ["sum", "max"]))


@step(1)
def swap_halves(k, t):
    axis = k.pick("axis", 1, 0)
    if t.shape[axis] > 1:
        half = tuple(size >> (n == axis) for n, size in enumerate(t.shape))
        first, second = (f"ct.extract({t}, {(n * (1 - axis), n * axis)}, {half})" for n in (0, 1))
        t.set(f"ct.cat((-{second}, {first}), {axis})")


@step(1)
def assertion(k, t):
    t.clamp(t.bound)
    if k.chance("fails", 25):
        k.emit(f"ct.assert_((ct.max({t}) < -{t.bound}) | (ct.bid(0) < {k.pick('from', 0, 1, 3)}))")
    else:
        k.emit(f"ct.assert_({t} <= {t.bound})")


@step(1)
def branch(k, t):
    t.make_room(2)
    with k.block(f"if {k.pick('on', 'x.shape[-1] > 99', 'ct.bid(0) % 3 == 1')}:"):
        t.set(f"1 - {t}", t.bound + 1)


@step(1)
def halve_until_small(k, t):
    t.clamp(t.bound)
    with k.block(f"while ct.max({t}) > 2:"):
        t.set(f"ct.floor({t} / 2)")


@step(1)
def repeat(k, t):
    t.make_room(8)
    with k.block("for _ in range(x.shape[-1] % 3 + 1):"):
        t.set(f"{t} + {t}", t.bound * 8)
