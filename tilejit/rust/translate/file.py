"""A whole Rust file: the module of kernels, and a host function that launches each."""

from __future__ import annotations

from collections.abc import Sequence

from tilejit.errors import UnsupportedError
from tilejit.ir import types as t
from tilejit.ir.effects import Effects
from tilejit.ir.nodes import Function, Value
from tilejit.ir.transform.rewrite import Copier
from tilejit.launch import Buffer
from tilejit.rust import toolchain
from tilejit.rust.translate import arithmetic, constants, control, memory, names, shapes, syntax  # noqa: F401
from tilejit.rust.translate.liveness import remove_dead_code
from tilejit.rust.translate.names import Argument
from tilejit.rust.translate.prepare import prepare
from tilejit.rust.translate.syntax import Missing, listed
from tilejit.rust.translate.writer import Writer

_ENTRY_HINTS = ("num_cta_in_cga", "occupancy", "num_worker_warps_per_cta", "min_ctas_per_sm")
_EXTRAS = ("StridedView", "GatherScatterView", "multimem", "ptr_with_attr_", "_with_inbounds")
_HOST_TYPES = {"f16": "cutile::half::f16", "bf16": "cutile::half::bf16"}
_SAFETY = """\
/// Launches `{name}` and waits for it.
///
/// # Safety
/// Every access must stay inside its array, and the kernel's `assume_*` calls and fixed sizes and
/// strides must hold for the arguments."""


def _attribute(function: Function) -> str:
    """The IR has its own checks of bounds, so the crate is to add none."""
    groups = []
    for gpu, hints in function.hints.items():
        if given := [f"{key} = {int(hints[key])}," for key in _ENTRY_HINTS if key in hints]:
            groups.append(f"{syntax.identifier(gpu)} = ({' '.join(given)}),")
    hinted = f", optimization_hints = ({' '.join(groups)})" if groups else ""
    return f"#[cutile::entry(unchecked_accesses = true{hinted})]"


def _kernel(function: Function, name: str) -> str:
    writer, parameters = Writer(function), []
    for parameter in function.body.args:
        if (
            not isinstance(parameter.type, t.TileType)
            or parameter.shape
            or getattr(parameter.element, "attr", None)
        ):
            raise Missing(f"parameter of type {parameter.type}")
        variable = writer.parameter(parameter)
        parameters.append(f"{variable}: {syntax.element(parameter.element)}")
        if writer.uses[parameter] and not syntax.is_primitive(parameter.type):
            kind = "pointer" if isinstance(parameter.element, t.Pointer) else "scalar"
            type = syntax.type_of(parameter.type)
            writer.lines.append(f"let {variable}: {type} = {kind}_to_tile({variable});")
    writer.block(function.body)
    body = "\n".join(writer.lines)
    return f"{_attribute(function)}\npub unsafe fn {name}({listed(parameters)}) {{\n{body}\n}}"


def _host_type(element: t.Element) -> str:
    name = syntax.element(element.pointee if isinstance(element, t.Pointer) else element)
    is_special = name[0] in "ft" and name not in ("f32", "f64")
    return _HOST_TYPES.get(name) or (
        f"cutile::cuda_core::{name}" if is_special or name == "i4" else name
    )


def _launcher(name: str, arguments: list[Argument], written: set[Value]) -> str:
    parameters, passed, taken = [], [], {"stream", "grid"}
    for own, (first, *sizes) in arguments:
        while own in taken:
            own += "_"
        taken.add(own)
        type = _host_type(first.element)
        if not isinstance(first.element, t.Pointer):
            parameters.append(f"{own}: {type}")
            passed.append(own)
            continue
        parameters.append(f"{own}: &{'mut ' * (first in written)}Tensor<{type}>")
        passed.append(f"{own}.device_pointer()")
        for place, size in enumerate(sizes):
            role, axis = divmod(place, len(sizes) // 2)
            widening = "" if size.element is t.I32 else f" as {size.element}"
            passed.append(f"{own}.{('shape', 'strides')[role]}()[{axis}]{widening}")
    return f"""{_SAFETY.format(name=name)}
        pub unsafe fn launch_{name}(
            stream: &Arc<Stream>, grid: (u32, u32, u32), {listed(parameters)}
        ) -> Result<(), Error> {{
            let launch = unsafe {{ kernels::{name}({listed(passed)}) }};
            launch.grid(grid).sync_on(stream)?;
            Ok(())
        }}"""


def unformatted(entries: Sequence[Function], buffers: Sequence[Buffer] = ()) -> str:
    kernels, launchers, taken = [], [], set[str]()
    for entry in entries:
        function, name = Copier().function(entry), names.kernel_name(entry)
        function.hints = entry.hints
        while name in taken:
            name += "_next"
        taken.add(name)
        effects, arguments = Effects(function), names.arguments(function, buffers)
        written = {p for p in effects.pointer_parameters if {p, None} & effects.written.keys()}
        names.name_values(function)
        prepare(function)
        remove_dead_code(function)
        try:
            kernels.append(_kernel(function, name))
        except Missing as missing:
            raise syntax.refusal(str(missing), entry.location) from None
        launchers.append(_launcher(name, arguments, written))
    body = "\n\n".join(kernels)
    extras = "use cutile::tileir::*;\n" * any(word in body for word in _EXTRAS)
    return "\n\n".join([
        f"// Translated from Tile IR by tilejit, for cutile {syntax.CRATE_VERSION}.",
        "use cutile::cuda_core::Stream;\nuse cutile::prelude::*;",
        "#[cutile::module]\npub mod kernels {\n#![allow(unsafe_op_in_unsafe_fn)]\n"
        f"use cutile::core::*;\n{extras}\n{body}\n}}",
        *launchers,
    ]) + "\n"  # fmt: skip


def to_rust(entries: Sequence[Function], buffers: Sequence[Buffer] = ()) -> str:
    text = unformatted(entries, buffers)
    options = ["--edition=2021", "--config=use_small_heuristics=Max,newline_style=Unix"]
    done = toolchain.run(["rustfmt", *options], text=text)
    if done.returncode:
        raise UnsupportedError("rustfmt failed", notes=[done.stderr.strip()])
    return done.stdout
