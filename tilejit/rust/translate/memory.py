"""Views, accesses, tokens and the other effects."""

from __future__ import annotations

from tilejit.ir import types as t
from tilejit.ir.checks import pointee
from tilejit.ir.match import is_plain_access, is_splat, without_assumptions
from tilejit.ir.nodes import Op, Value
from tilejit.rust.translate import syntax
from tilejit.rust.translate.constants import plain_literal
from tilejit.rust.translate.syntax import Missing, camel_case, listed
from tilejit.rust.translate.writer import Writer, rule

_SCOPES = {None: "TileBlock", "tl_blk": "TileBlock", "device": "Device", "sys": "System"}
_INDEX = t.TileType((), t.I32)


def _hint(op: Op, name: str) -> object:
    groups = (op.attrs.get("optimization_hints") or {}).values()
    return next((group[name] for group in groups if name in group), None)


def _order(op: Op) -> list[str]:
    ordering, scope = op.attrs["memory_ordering_semantics"], op.attrs["memory_scope"]
    return [f"ordering::{camel_case(ordering)}", f"scope::{_SCOPES[scope]}"]


def _mode(op: Op) -> str:
    return f"atomic::{camel_case(op.attrs['mode']).replace('Addf', 'AddF')}"


def _array_name(value: Value) -> str:
    """Of the parameter that a view or its pointer comes from."""
    while value.op and value.op.inputs:
        value = value.op.inputs[0]
    return (value.name or "array").removesuffix("_ptr")


def _call(writer: Writer, op: Op, function: str, args: list[str], noun: str = "loaded") -> None:
    """For an op that gives a token, and perhaps a tile before it."""
    text, (*tiles, token) = f"{function}({listed(args)})", op.results
    if not tiles:
        writer.lines.append(
            f"let {writer.variable(token, 'token')}: Token = {text};"
            if writer.uses[token]
            else f"{text};"
        )
        return
    (tile,) = tiles
    is_number = syntax.is_primitive(tile.type) and writer.uses[tile] > 0
    name = writer.fresh(f"{tile.name or noun}_tile") if is_number else writer.variable(tile, noun)
    pattern = f"({name}, {writer.variable(token, 'token')})"
    writer.lines.append(f"let {pattern}: ({syntax.tile_type(tile.tile)}, Token) = {text};")
    if is_number:
        writer.define(tile, f"tile_to_scalar({name})", False, noun)


@rule("make_tensor_view")
def _tensor(writer: Writer, op: Op) -> None:
    type, args = op.result.type, [writer.text(op["base"])]
    assert isinstance(type, t.TensorView)
    for kind, sizes, name in (
        ("Shape", type.shape, "dynamicShape"),
        ("Array", type.strides, "dynamicStrides"),
    ):
        if any(value.type != _INDEX for value in op.operands[name]):
            raise Missing("sizes or strides of any type but i32")
        given = listed(map(writer.text, op.operands[name]))
        known, noun = syntax.sizes(sizes), name.removeprefix("dynamic")
        args.append(
            writer.let(noun, f"{kind}<{known}>", f"{kind}::<{known}> {{ dims: &[{given}] }}")
        )
    text = f"make_tensor_view({listed(args)}, new_token_unordered())"
    writer.define(op.result, text, False, f"{_array_name(op.result)}_tensor")


@rule("make_partition_view", "make_strided_view", "make_gather_scatter_view")
def _view(writer: Writer, op: Op) -> None:
    view = op.result.view
    args = [f"&{writer.text(op['tensor_view'])}", syntax.shape(view.tile)]
    args.append(f"padding::{camel_case(view.padding or 'none')}")
    if op.name == "make_partition_view":
        is_identity = view.dim_map == tuple(range(len(view.tile)))
        args += (
            "dim_map::Identity" if is_identity else syntax.array(view.dim_map),
            "new_token_unordered()",
        )
    writer.define(op.result, f"{op.name}({listed(args)})", False, f"{_array_name(op.result)}_tiles")


@rule("get_tensor_shape", "get_index_space_shape")
def _sizes(writer: Writer, op: Op) -> None:
    source = op["src"]
    if (
        any(v.type != _INDEX for v in op.results)
        or getattr(source.type, "kind", "partition_view") != "partition_view"
    ):
        raise Missing("such op, but for i32 sizes of a tensor or a partition")
    noun = "size" if op.name == "get_tensor_shape" else "tile_count"
    names = listed(writer.variable(value, noun) for value in op.results)
    writer.lines.append(
        f"let [{names}]: [i32; {len(op.results)}] = {op.name}(&{writer.text(source)});"
    )


def _place(writer: Writer, op: Op) -> tuple[str, str, str]:
    """The view, the index, and which axes are in bounds."""
    index, rank = op.operands["index"], len(op["view"].view.tile)
    texts = listed(map(writer.text, index))
    is_uniform = len({value.type for value in index}) <= 1
    flags = listed(str(bool(flag)).lower() for flag in op.attrs["inbounds"] or [False] * rank)
    return f"&{writer.text(op['view'])}", f"[{texts}]" if is_uniform else f"({texts})", f"[{flags}]"


def _hints(op: Op) -> list[str]:
    latency = _hint(op, "latency")
    tma = "Disabled" if _hint(op, "allow_tma") is False else "Enabled"
    return [f"tma::{tma}", "None" if latency is None else f"Some({latency})"]


@rule("load_view_tko")
def _load_view(writer: Writer, op: Op) -> None:
    (view, index, inbounds), (tile, token) = _place(writer, op), op.results
    noun = f"{_array_name(op['view'])}_tile"
    is_alone = not op.optional("token") and not writer.uses[token] and is_plain_access(op)
    is_usual = (
        op["view"].view.kind == "partition_view"
        and op.operands["index"]
        and all(v.type == _INDEX for v in op.operands["index"])
    )
    if is_alone and is_usual and _hints(op) == ["tma::Enabled", "None"]:
        return writer.define(tile, f"{view[1:]}.load({index})", False, noun)
    args = [view, index, writer.option(op, "token"), *_order(op), *_hints(op), inbounds]
    _call(writer, op, "load_view_raw", [*args, syntax.shape(tile.shape)], noun)


@rule("store_view_tko")
def _store_view(writer: Writer, op: Op) -> None:
    view, index, inbounds = _place(writer, op)
    args = [view, writer.tile(op["tile"]), index, writer.option(op, "token")]
    _call(writer, op, "store_view_raw", [*args, *_order(op), *_hints(op), inbounds])


@rule("atomic_red_view_tko")
def _reduce_into_view(writer: Writer, op: Op) -> None:
    view, index, inbounds = _place(writer, op)
    args = [
        view,
        writer.tile(op["value"]),
        index,
        _mode(op),
        *_order(op),
        writer.option(op, "token"),
    ]
    if any(op.attrs["inbounds"]):
        _call(writer, op, "atomic_red_view_tko_with_inbounds", [*args, inbounds])
    else:
        _call(writer, op, "atomic_red_view_raw", args)


@rule("multimem_load_reduce_view_tko", "multimem_reduce_view_tko", "multimem_store_view_tko")
def _multimem(writer: Writer, op: Op) -> None:
    view, index, inbounds = _place(writer, op)
    args = [view, *map(writer.tile, op.operands.get("tile", ())), index]
    if "reduction" in op.attrs:
        args.append(f"multimem::{camel_case(op.attrs['reduction'])}")
    args += *_order(op), writer.option(op, "token"), inbounds
    _call(writer, op, op.name, args + [syntax.shape(tile.shape) for tile in op.results[:-1]])


def _pointer_order(op: Op) -> list[str]:
    ordering, scope = _order(op)
    return [ordering, f"Some({scope})" if op.attrs["memory_scope"] else f"None::<{scope}>"]


def _latency(op: Op) -> str:
    return f"Latency::<{_hint(op, 'latency') or 0}>"


@rule("load_ptr_tko")
def _load(writer: Writer, op: Op) -> None:
    """The crate's padding is a number, and works only up to rank 1. Any other is a `select`."""
    (tile, token), padding, number = op.results, op.optional("paddingValue"), None
    if (
        padding
        and padding.op
        and is_splat(padding.op)
        and len(tile.shape) < 2
        and tile.element in syntax.PRIMITIVES
    ):
        number = plain_literal(padding.op.attrs["value"].bits[0], tile.element)
    is_selected = padding is not None and not number and writer.uses[tile] > 0
    mask = writer.tile(op["mask"]) if op.optional("mask") else None
    if is_selected and mask and not mask.isidentifier():
        mask = writer.let("mask", syntax.tile_type(op["mask"].tile), mask)
    args = [writer.text(op["source"]), *_pointer_order(op), f"Some({mask})" if mask else "None"]
    args += f"Some({number.text})" if number else "None", writer.option(op, "token"), _latency(op)
    if not (padding and is_selected):
        return _call(writer, op, op.name, args)
    loaded = writer.fresh("loaded")
    pattern = (
        f"({loaded}, {writer.variable(token, 'token')}): ({syntax.tile_type(tile.tile)}, Token)"
    )
    writer.lines.append(f"let {pattern} = {op.name}({listed(args)});")
    writer.define_tile(tile, f"select({mask}, {loaded}, {writer.tile(padding)})", False)


@rule("store_ptr_tko")
def _store(writer: Writer, op: Op) -> None:
    args = [writer.text(op["destination"]), writer.tile(op["value"]), *_pointer_order(op)]
    args += writer.option(op, "mask"), writer.option(op, "token"), _latency(op)
    _call(writer, op, op.name, args)


@rule("atomic_rmw_tko", "atomic_cas_tko")
def _atomic(writer: Writer, op: Op) -> None:
    args = [writer.tile(op[name]) for name in op.operands if name not in ("mask", "token")]
    if not without_assumptions(op["pointers"]).op:  # the crate cannot tell a parameter's type here
        args[0] = writer.let(
            "pointer", syntax.type_of(op["pointers"].type), f"addptr({args[0]}, 0i32)"
        )
    args += [_mode(op)] if "mode" in op.attrs else []
    args += *_order(op), writer.option(op, "mask"), writer.option(op, "token")
    _call(writer, op, op.name, args, "previous")


@rule("alloca")
def _alloca(writer: Writer, op: Op) -> None:
    attrs, scope = op.attrs, "Global" if op.attrs["global"] else "Local"
    text = f"alloca({attrs['num_elem']}i64, {attrs['alignment']}i64, allocation::{scope})"
    writer.define(op.result, text, False, f"{syntax.element(pointee(op.result))}_scratch")


@rule("make_token")
def _new_token(writer: Writer, op: Op) -> None:
    writer.define(op.result, "new_token_unordered()")


@rule("join_tokens")
def _join(writer: Writer, op: Op) -> None:
    writer.define(op.result, f"join_tokens(&[{listed(map(writer.text, op.inputs))}])", False)


@rule("gdc_launch_dependents_tko", "gdc_wait_tko", "memory_fence_alias_tko")
def _fence(writer: Writer, op: Op) -> None:
    is_required = op.name == "memory_fence_alias_tko"
    _call(
        writer,
        op,
        op.name,
        [writer.text(op["token"]) if is_required else writer.option(op, "token")],
    )


@rule("assert")
def _assert(writer: Writer, op: Op) -> None:
    """The macro drops its argument, so Rust would call the variable unused."""
    condition = writer.let(
        "holds", syntax.type_of(op["condition"].type), writer.text(op["condition"])
    )
    writer.lines.append(
        f"cuda_tile_assert!({condition}, {syntax.string(op.attrs['message'] or '')});"
    )


@rule("print_tko")
def _print(writer: Writer, op: Op) -> None:
    values, text = op.operands["args"], op.attrs["str"]
    if len(values) != 1 or isinstance(values[0].element, t.Pointer):
        raise Missing(
            "print that keeps its order and its format, but of exactly one tile of numbers"
        )
    args = [syntax.string(text), writer.tile(values[0]), writer.option(op, "token")]
    if op.results:
        _call(writer, op, op.name, args)
    else:
        writer.lines.append(f"print_tko({listed(args)});")
