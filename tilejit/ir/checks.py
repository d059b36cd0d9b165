"""The rules of single ops that go beyond the type of each field. The op table names them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from tilejit.errors import VerifyError
from tilejit.ir import types as t
from tilejit.ir.literals.formats import Directive, split_format
from tilejit.ir.nodes import Bounded, DivBy, Op, Value

Check = Callable[[Op], None]

ACCUMULATORS = {
    t.F16: (t.F16, t.F32),
    t.BF16: (t.F32,),
    t.F32: (t.F32,),
    t.TF32: (t.F32,),
    t.F64: (t.F64,),
    t.E4M3: (t.F16, t.F32),
    t.E5M2: (t.F16, t.F32),
}


def fail(op: Op, message: str, *notes: str) -> NoReturn:
    raise VerifyError(f"'{op.name}' {message}", op.location, notes)


def _values(op: Op, name: str) -> list[Value]:
    """An operand group, or else the first result."""
    return op.operands[name] if name in op.operands else op.results[:1]


def _same(what: str, key: Callable[[Value], Any], names: tuple[str, ...]) -> Check:
    def check(op: Op) -> None:
        (first_name, first), *rest = [(n, v) for n in names for v in _values(op, n)]
        for name, value in rest:
            if key(value) != key(first):
                found = f"{first_name} is {first.type} and {name} is {value.type}"
                fail(op, f"{found}, but they must have the same {what}")

    return check


def same_type(*names: str) -> Check:
    return _same("type", lambda value: value.type, names)


def same_shape(*names: str) -> Check:
    return _same("shape", lambda value: value.shape, names)


def same_element(*names: str) -> Check:
    return _same("element type", lambda value: value.element, names)


def types_match(op: Op, what: str, values: list[Value], expected: list[t.Type]) -> None:
    found = [value.type for value in values]
    if found != expected:
        found_text, expected_text = (", ".join(map(str, types)) for types in (found, expected))
        fail(op, f"{what} ({found_text}), expected ({expected_text})")


def f32_modifiers(op: Op) -> None:
    if op.result.element is t.F32:
        return
    mode = op.attrs.get("rounding_mode")
    if op.attrs.get("flush_to_zero"):
        fail(op, f"takes flush_to_zero only for f32, not {op.result.element}")
    if mode == "approx" or (mode == "full" and op.name == "divf"):
        fail(op, f"takes rounding<{mode}> only for f32, not {op.result.element}")


def divi(op: Op) -> None:
    if op.attrs["rounding"] == "negative_inf" and op.attrs["signedness"] == "unsigned":
        fail(op, "takes rounding<negative_inf> only when signed", "unsigned division rounds down")


def select(op: Op) -> None:
    if op.result.element is t.E2M1:
        fail(op, f"cannot choose between values of {t.E2M1}", "widen them with ftof first")


def bitcast(op: Op) -> None:
    source, result = op["source"].element, op.result.element
    if source.bits != result.bits:
        fail(op, f"needs equal widths, but {source} has {source.bits} bits and {result} has "
                 f"{result.bits}")  # fmt: skip


def resizes(wider: bool) -> Check:
    def check(op: Op) -> None:
        source, result = op["source"].element, op.result.element
        if source.bits == result.bits or (result.bits > source.bits) != wider:
            fail(op, f"result {result} must be {'wider' if wider else 'narrower'} than {source}")

    return check


def ftof_roundings(source: t.Element, result: t.Element) -> list[str]:
    """As of 13.4. Before it, only f8E8M0FNU was reached by any but nearest_even."""
    if result is t.E8M0:
        return ["zero", "positive_inf"]
    if result.bits <= 8:
        return ["nearest_even"]
    any_mode = result is t.F64 or (result is t.F16 and source in (t.BF16, t.E5M2, t.E4M3, t.E2M1))
    directed = any_mode or (result is t.F32 and source is not t.E8M0)
    away = any_mode or (result in (t.F32, t.TF32) and source not in (t.F64, t.E8M0))
    modes = ["nearest_even", "zero", *["negative_inf", "positive_inf"] * directed]
    return modes + ["nearest_away"] * away


def ftof(op: Op) -> None:
    source, result, mode = op["source"].element, op.result.element, op.attrs["rounding_mode"]
    if source is result:
        fail(op, f"converts {source} to itself")
    if mode not in (allowed := ftof_roundings(source, result)):
        fail(op, f"from {source} to {result} cannot round {mode}", f"use {' or '.join(allowed)}")


def itof(op: Op) -> None:
    if op.result.element is t.E8M0:
        fail(op, f"cannot produce {t.E8M0}", "convert to f32 first, then use ftof")


def broadcast(op: Op) -> None:
    source, result = op["source"].shape, op.result.shape
    if len(source) != len(result):
        fail(op, f"cannot change rank {len(source)} to {len(result)}", "reshape the source first")
    if any(old not in (1, new) for old, new in zip(source, result, strict=True)):
        fail(op, f"cannot make {op.result.type} of {op['source'].type}", "only sizes of 1 can grow")


def reshape(op: Op) -> None:
    before, after = op["source"].tile.size, op.result.tile.size
    if before != after:
        fail(op, f"source has {before} elements but the result has {after}")


def repack(op: Op) -> None:
    source, result = op["source"].tile, op.result.tile
    if len(source.shape) != 1 or len(result.shape) != 1:
        fail(op, "needs a source and a result of rank 1")
    if source.element.bits == result.element.bits:
        fail(op, "needs elements of different widths", "use bitcast between equal widths")
    before, after = source.size * source.element.bits, result.size * result.element.bits
    if before != after:
        fail(op, f"source has {before} bits but the result has {after}")


def permute(op: Op) -> None:
    order, source, result = op.attrs["permutation"], op["source"].tile, op.result.tile
    if len(source.shape) < 2:
        fail(op, "needs a tile of rank 2 or more")
    if sorted(order) != list(range(len(source.shape))):
        fail(op, f"{list(order)} must name each axis from 0 to {len(source.shape) - 1} once")
    expected = t.TileType(tuple(source.shape[axis] for axis in order), source.element)
    if result != expected:
        notes = ["result axis i takes its size from source axis permutation[i]"]
        if sorted(source.shape) == sorted(result.shape):
            unused = list(source.shape)
            better = []
            for size in result.shape:
                better.append(unused.index(size))
                unused[better[-1]] = 0
            notes.append(f"to get {result}, use the permutation {better}")
        fail(op, f"result is {result}, expected {expected}", *notes)


def slices(part_name: str, whole_name: str) -> Check:
    def check(op: Op) -> None:
        part, whole = _values(op, part_name)[0], op[whole_name]
        if len(part.shape) != len(whole.shape) or any(
            big % small for small, big in zip(part.shape, whole.shape, strict=True)
        ):
            fail(op, f"cannot cut {whole.type} into pieces of {part.type}")
        if len(op.operands["indices"]) != len(whole.shape):
            fail(op, f"has {len(op.operands['indices'])} indices, expected {len(whole.shape)}")

    return check


def cat(op: Op) -> None:
    lhs, rhs, dim = op["lhs"].shape, op["rhs"].shape, op.attrs["dim"]
    if not 0 <= dim < len(lhs):
        fail(op, f"dim is {dim}, but the operands have rank {len(lhs)}")
    if lhs != rhs:  # powers of two only add up to another when they are equal
        fail(op, f"cannot join {op['lhs'].type} and {op['rhs'].type}: their shapes must be equal")
    expected = t.TileType((*lhs[:dim], 2 * lhs[dim], *lhs[dim + 1 :]), op.result.element)
    if op.result.type != expected:
        fail(op, f"result is {op.result.type}, expected {expected}")


def constant(op: Op) -> None:
    dense = op.attrs["value"]
    if dense.element is not op.result.element or len(dense.bits) not in (1, op.result.tile.size):
        fail(op, f"has {len(dense.bits)} values of {dense.element} for a {op.result.type}")


def iota(op: Op) -> None:
    type = op.result.tile
    if len(type.shape) != 1:
        fail(op, f"result is {type}, expected a tile of rank 1")
    if type.size > 1 << type.element.bits:
        fail(op, f"cannot count {type.size} elements in {type.element}")


def assume(op: Op) -> None:
    predicate, type = op.attrs["predicate"], op["value"].type
    if isinstance(predicate, DivBy):
        if not 0 < predicate.divisor <= 1 << 62 or predicate.divisor & (predicate.divisor - 1):
            fail(op, f"divisor is {predicate.divisor}, expected a power of two up to 2^62")
        if isinstance(type, t.TensorView) and predicate[1:] == (None, None):
            return
    if not isinstance(type, t.TileType) or type.element.is_float:
        fail(op, f"cannot state this about {type}: it needs a tile of integers or pointers")
    largest = (1 << type.element.bits - 1) - 1
    if isinstance(predicate, DivBy):
        _, every, along = predicate
        if (every, along) != (None, None) and (
            every is None
            or along not in range(len(type.shape))
            or not 0 <= every <= type.shape[along or 0]
        ):
            fail(op, f"'every {every} along {along}' does not fit {type}")
    elif isinstance(predicate, Bounded):
        bounds = [bound for bound in predicate if bound is not None]
        if isinstance(type.element, t.Pointer):
            fail(op, "can only bound integers")
        if bounds != sorted(bounds) or not all(~largest <= bound <= largest for bound in bounds):
            fail(op, f"bounds must be in order and between {~largest} and {largest}")
    elif len(predicate.sizes) != len(type.shape) or not all(
        0 <= group <= size for group, size in zip(predicate.sizes, type.shape, strict=True)
    ):
        fail(op, f"same_elements {list(predicate.sizes)} does not fit {type}")


def pointee(value: Value) -> t.Scalar:
    assert isinstance(value.element, t.Pointer)
    return value.element.pointee


def alloca(op: Op) -> None:
    alignment, natural = op.attrs["alignment"], pointee(op.result).bytes
    if op.attrs["num_elem"] < 0:
        fail(op, "num_elem is negative")
    if alignment < natural or alignment & (alignment - 1):
        fail(op, f"alignment is {alignment}, expected a power of two of at least {natural}")


def reduction(op: Op) -> None:
    operands, dim, identities = op.operands["operands"], op.attrs["dim"], op.attrs["identities"]
    if not operands:
        fail(op, "needs at least one operand")
    same_shape("operands")(op)
    shape, elements = operands[0].shape, [value.element for value in operands]
    if not 0 <= dim < len(shape):
        fail(op, f"dim is {dim}, but the operands have rank {len(shape)}")
    if op.name == "reduce":
        shape = shape[:dim] + shape[dim + 1 :]
    types_match(op, "results are", op.results, [t.TileType(shape, e) for e in elements])
    if [identity.element for identity in identities] != elements:
        fail(op, f"needs one identity for each operand, of types {elements}")
    pairs: list[t.Type] = [t.TileType((), element) for element in elements for _ in range(2)]
    types_match(op, "body takes", op.regions[0].args, pairs)


def product_shapes(op: Op) -> None:
    lhs, rhs, acc = op["lhs"].shape, op["rhs"].shape, op["acc"].shape
    if len(lhs) not in (2, 3) or not len(lhs) == len(rhs) == len(acc):
        fail(op, "needs operands that all have rank 2, or all rank 3")
    if lhs[-1] != rhs[-2] or lhs[:-2] != rhs[:-2]:
        fail(op, f"cannot multiply {op['lhs'].type} by {op['rhs'].type}",
             "the shapes must be MxK and KxN, after any batch size")  # fmt: skip
    if acc != (*lhs[:-1], rhs[-1]):
        expected = t.TileType((*lhs[:-1], rhs[-1]), op["acc"].element)
        fail(op, f"accumulator is {op['acc'].type}, expected {expected}")


def mmaf(op: Op) -> None:
    factor = op["lhs"].element
    assert isinstance(factor, t.Scalar)
    if op["acc"].element not in ACCUMULATORS[factor]:
        allowed = " or ".join(map(str, ACCUMULATORS[factor]))
        fail(op, f"of {factor} accumulates in {allowed}, not {op['acc'].element}")


def mmaf_scaled(op: Op) -> None:
    lhs, rhs, factor, scale = op["lhs"], op["rhs"], op["lhs"].element, op["lhs_scale"]
    if scale.element is not t.E8M0 and factor is not t.E2M1:
        fail(op, f"scales of {scale.element} need operands of {t.E2M1}")
    groups = (32,) if factor is not t.E2M1 else (16, 32) if scale.element is t.E8M0 else (16,)
    counts = [lhs.shape[-1] // group for group in groups]
    if not any(
        scale.shape == (*lhs.shape[:-1], n)
        and op["rhs_scale"].shape == (*rhs.shape[:-2], n, rhs.shape[-1])
        for n in counts
    ):
        sizes = " or ".join(map(str, groups))
        fail(op, f"needs scales of Mx(K/V) and (K/V)xN, where V is {sizes}")


def make_tensor_view(op: Op) -> None:
    type = op.result.type
    assert isinstance(type, t.TensorView)
    if pointee(op["base"]) is not type.element:
        fail(op, f"needs a pointer to {type.element}, not {op['base'].element}")
    for name, sizes in (("dynamicShape", type.shape), ("dynamicStrides", type.strides)):
        if len(op.operands[name]) != sizes.count(None):
            fail(op, f"needs one value for each '?' in {type}")
    if len({value.type for value in op.inputs[1:]}) > 1:
        fail(op, "needs sizes and strides of one type")


def make_view(op: Op) -> None:
    if op["tensor_view"].type != op.result.view.tensor:
        fail(op, f"operand is {op['tensor_view'].type}, expected {op.result.view.tensor}")


def one_result_per_axis(op: Op) -> None:
    type = op["src"].type
    assert isinstance(type, t.TensorView | t.TileView)
    rank = len(type.tile if isinstance(type, t.TileView) else type.shape)
    if len(op.results) != rank or len({value.type for value in op.results}) > 1:
        fail(op, f"has {len(op.results)} results, expected {rank} of one type")


def scope(op: Op) -> None:
    ordering, given = op.attrs["memory_ordering_semantics"], op.attrs["memory_scope"]
    if ordering == "weak" and given:
        fail(op, f"is weak, so it cannot have the scope '{given}'")
    if ordering != "weak" and not given:
        fail(op, f"is {ordering}, so it needs a scope: tl_blk, device or sys")


def points_to(pointers: str, data: str) -> Check:
    def check(op: Op) -> None:
        expected = t.TileType(op[pointers].shape, pointee(op[pointers]))
        if _values(op, data)[0].type != expected:
            fail(op, f"{data} is {_values(op, data)[0].type}, expected {expected}")

    return check


def padding_needs_mask(op: Op) -> None:
    if op.operands["paddingValue"] and not op.operands["mask"]:
        fail(op, "has a padding value but no mask")


def view_access(data: str) -> Check:
    def check(op: Op) -> None:
        view, indices, found = op["view"].view, op.operands["index"], _values(op, data)[0].type
        if found != view.tile_type:
            fail(op, f"tile is {found}, but the view's tiles are {view.tile_type}")
        if len(indices) != len(view.tile):
            fail(op, f"has {len(indices)} indices, but the view has rank {len(view.tile)}")
        if len(op.attrs["inbounds"]) not in (0, len(indices)):
            fail(op, "needs one inbounds flag for each index")
        for axis, index in enumerate(indices):
            sparse = axis == view.sparse_dim
            element = index.element if sparse else indices[view.sparse_dim == 0].element
            expected = t.TileType((view.tile[axis],) if sparse else (), element)
            if index.type != expected:
                fail(op, f"index {axis} is {index.type}, expected {expected}")

    return check


def atomic_mode(data: str) -> Check:
    def check(op: Op) -> None:
        mode, element = op.attrs["mode"], op[data].element
        allowed = {"addf": (t.F16, t.BF16, t.F32, t.F64), "xchg": (t.I32, t.I64, t.F32, t.F64)}
        types = allowed.get(mode, (t.I32, t.I64))
        if element not in types:
            fail(op, f"can '{mode}' only {', '.join(map(str, types))}, not {element}")

    return check


def reducible_view(op: Op) -> None:
    if op["view"].view.sparse_dim is not None:
        fail(op, "needs a partition_view or a strided_view")


def multimem(op: Op) -> None:
    view, halves = op["view"].view, (t.F16, t.BF16)
    element, kind = view.tensor.element, op.attrs.get("reduction", "add")
    if view.kind != "partition_view":
        fail(op, f"needs a partition_view, not a {view.kind}")
    floats: tuple[t.Scalar, ...] = (*halves, t.F32, t.F64) if kind == "add" else ()
    if kind in ("min", "max") and op.name == "multimem_load_reduce_view_tko":
        floats = halves
    if element not in (t.I32, t.I64, *floats):
        fail(op, f"cannot {repr(kind) if 'reduction' in op.attrs else 'store'} {element}")
    if element in halves and (view.tile_type.size == 1 or view.tensor.strides.count(1) != 1):
        fail(op, f"moves {element} in pairs: it needs two or more, and one static stride of 1")
    tiling = op["view"].op
    tensor = tiling["tensor_view"].op if tiling and "tensor_view" in tiling.operands else None
    base = tensor["base"].element if tensor and tensor.name == "make_tensor_view" else None
    if view.tensor.attr != "multicast" or (
        isinstance(base, t.Pointer) and base.attr != "multicast"
    ):
        fail(op, "needs a view of a multicast pointer",
             "give the pointer and its tensor_view #cuda_tile.ptr_attr<multicast>")  # fmt: skip


def join_tokens(op: Op) -> None:
    if len(op.inputs) < 2:
        fail(op, "needs two or more tokens")


def print_format(op: Op) -> None:
    try:
        wanted = sum(isinstance(piece, Directive) for piece in split_format(op.attrs["str"]))
    except ValueError as problem:
        fail(op, f"has a bad format: {problem}", "write %% for a percent sign")
    if wanted != len(op.operands["args"]):
        fail(op, f"format takes {wanted} values, but {len(op.operands['args'])} are given")


def for_loop(op: Op) -> None:
    carried = [value.type for value in op.operands["initValues"]]
    types_match(op, "body takes", op.regions[0].args, [op["step"].type, *carried])
    types_match(op, "results are", op.results, carried)


def loop(op: Op) -> None:
    types_match(op, "body takes", op.regions[0].args, [value.type for value in op.inputs])


def conditional(op: Op) -> None:
    for region in op.regions:
        types_match(op, "branch takes", region.args, [])
