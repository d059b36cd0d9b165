"""A whole Rust file: the module of kernels, and a host function that launches each."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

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

_MOST_PARAMETERS = 64
_ENTRY_HINTS = ("num_cta_in_cga", "occupancy", "num_worker_warps_per_cta", "min_ctas_per_sm")
_EXTRAS = ("StridedView", "GatherScatterView", "multimem", "ptr_with_attr_", "_with_inbounds")
_SAFETY = """\
/// Launches `{name}` and waits for it.
///
/// # Safety
/// Every access must stay inside its array, and the kernel's `assume_*` calls and fixed sizes and
/// strides must hold for the arguments."""


class _Tidied(NamedTuple):
    function: Function
    arguments: list[Argument]
    written: set[Value]
    left_out: set[Value]  # the sizes and strides that it never reads


def _attribute(function: Function) -> str:
    """The IR has its own checks of bounds, so the crate is to add none."""
    groups = []
    for gpu, hints in function.hints.items():
        if given := [f"{key} = {int(hints[key])}," for key in _ENTRY_HINTS if key in hints]:
            groups.append(f"{syntax.identifier(gpu)} = ({' '.join(given)}),")
    hinted = f", optimization_hints = ({' '.join(groups)})" if groups else ""
    return f"#[allow(unsafe_op_in_unsafe_fn)]\n#[cutile::entry(unchecked_accesses = true{hinted})]"


def _kernel(function: Function, name: str) -> str:
    writer, parameters = Writer(function), []
    if len(function.body.args) > _MOST_PARAMETERS:
        raise Missing(f"launcher for more than {_MOST_PARAMETERS} parameters")
    for parameter in function.body.args:
        if (
            not isinstance(parameter.type, t.TileType)
            or parameter.shape
            or getattr(parameter.element, "attr", None)
        ):
            raise Missing(f"parameter of type {parameter.type}")
        if getattr(parameter.element, "pointee", parameter.element).bits == 4:
            raise Missing("4-bit parameters or pointers to them; pass bytes, and `unpack` them")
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
    return syntax.element(element.pointee if isinstance(element, t.Pointer) else element)


def _imports(launchers: str) -> str:
    used = set(re.findall(r"\b(?:b?f16|tf32|i4|f[48]e\w+)\b(?=[>,])", launchers))
    halves = sorted(used & {"f16", "bf16"})
    lines = [f"use cutile::cuda_core::{{{listed(['Stream', *sorted(used.difference(halves))])}}};"]
    lines += [f"use cutile::half::{{{listed(halves)}}};"] * bool(halves)
    return "\n".join([*lines, "use cutile::prelude::*;"])


def _launcher(name: str, kernel: _Tidied) -> str:
    parameters, passed, taken = [], [], {"stream", "grid"}
    for own, (first, *sizes) in kernel.arguments:
        while own in taken:
            own += "_"
        taken.add(own)
        type = _host_type(first.element)
        if not isinstance(first.element, t.Pointer):
            parameters.append(f"{own}: {type}")
            passed.append(own)
            continue
        parameters.append(f"{own}: &{'mut ' * (first in kernel.written)}Tensor<{type}>")
        passed.append(f"{own}.device_pointer()")
        for place, size in enumerate(sizes):
            role, axis = divmod(place, len(sizes) // 2)
            widening = "" if size.element is t.I32 else f" as {size.element}"
            if size not in kernel.left_out:
                passed.append(f"{own}.{('shape', 'strides')[role]}()[{axis}]{widening}")
    return f"""{_SAFETY.format(name=name)}
        pub unsafe fn launch_{name}(
            stream: &Arc<Stream>, grid: (u32, u32, u32), {listed(parameters)}
        ) -> Result<(), Error> {{
            let launch = unsafe {{ kernels::{name}({listed(passed)}) }};
            launch.grid(grid).sync_on(stream)?;
            Ok(())
        }}"""


def _tidied(entry: Function, buffers: Sequence[Buffer]) -> _Tidied:
    function = Copier().function(entry)
    function.hints = entry.hints
    effects, arguments = Effects(function), names.arguments(function, buffers)
    written = {p for p in effects.pointer_parameters if {p, None} & effects.written.keys()}
    prepare(function)
    remove_dead_code(function)
    used = {value for op in function.body.walk() for value in op.inputs}
    return _Tidied(
        function, arguments, written, {v for each in arguments for v in each.parameters[1:]} - used
    )


def restore_parameters(port: Function, entry: Function, buffers: Sequence[Buffer] = ()) -> None:
    """Gives a translation back those that it left out, so that the two pair by position."""
    if len(port.body.args) < len(entry.body.args):
        tidied, own = _tidied(entry, buffers), iter(port.body.args)
        if len(port.body.args) + len(tidied.left_out) == len(entry.body.args):
            port.body.args = [
                v if v in tidied.left_out else next(own) for v in tidied.function.body.args
            ]


def unformatted(entries: Sequence[Function], buffers: Sequence[Buffer] = ()) -> str:
    kernels, launchers, taken = [], [], set[str]()
    for entry in entries:
        tidied, name = _tidied(entry, buffers), names.kernel_name(entry)
        while name in taken:
            name += "_next"
        taken.add(name)
        function = tidied.function
        function.body.args = [each for each in function.body.args if each not in tidied.left_out]
        names.name_values(function)
        try:
            kernels.append(_kernel(function, name))
        except Missing as missing:
            raise syntax.refusal(str(missing), entry.location) from None
        launchers.append(_launcher(name, tidied))
    body = "\n\n".join(kernels)
    extras = "use cutile::tileir::*;\n" * any(word in body for word in _EXTRAS)
    return "\n\n".join([
        f"// Translated from Tile IR by tilejit, for cutile {syntax.CRATE_VERSION}.",
        _imports("".join(launchers).replace("\n", ",")),
        "#[cutile::module]\npub mod kernels {\n"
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
