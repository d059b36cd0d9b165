"""`tilejit.diff` and `tilejit.translate`, which take cuTile and Triton kernels as well as files."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tilejit.compare.copies import Arguments
from tilejit.compare.execute import Run
from tilejit.compare.numeric import Tolerance
from tilejit.compare.report import Comparison
from tilejit.compare.subjects import Subject, compare
from tilejit.errors import UnsupportedError, launch_error
from tilejit.ir.module import Module
from tilejit.ir.nodes import Function
from tilejit.ir.reader import find_entry
from tilejit.launch import Buffer
from tilejit.runtime.arguments import bind, parse_grid
from tilejit.runtime.kernel import Kernel, compile
from tilejit.sources import compile_program, load


class _Given(NamedTuple):
    subject: Subject
    arguments: Arguments | None = None
    engine: str | None = None
    names: Mapping[str, str] = {}  # from the source's arrays to their Tile IR parameters
    is_triton: bool = False

    @property
    def triton_buffers(self) -> Sequence[Buffer]:
        return self.arguments.buffers if self.is_triton and self.arguments else ()


def _split(side: Any, label: str) -> tuple[Any, Sequence[Any] | None]:
    if not isinstance(side, tuple):
        return side, None
    if len(side) != 2 or not isinstance(side[1], tuple | list):
        raise launch_error(TypeError, f"{label} is a tuple, so it must be (kernel, (arguments...))")
    return side[0], side[1]


def _from_python(kernel: Any, args: Sequence[Any] | None, label: str) -> _Given:
    homes = tuple(cls.__module__ for cls in type(kernel).__mro__)
    is_triton = any(home.startswith("triton.") for home in homes)
    if not is_triton and not any(home.startswith("cuda.tile") for home in homes):
        expected = "a path, a module, a compiled kernel or a cuTile or Triton kernel"
        raise launch_error(TypeError, f"{label} is {type(kernel).__name__}, expected {expected}")
    if args is None:
        language = "Triton" if is_triton else "cuTile"
        message = f"{label} is a {language} kernel, which compiles only for given arguments"
        raise launch_error(TypeError, message, notes=["pass (kernel, (arguments...))"])
    if is_triton:
        from tilejit.triton import driver

        compiled, launch = driver.bind_kernel(kernel, args)
        arguments = Arguments(
            launch.values, launch.buffers[: len(compiled.effects.pointer_parameters)]
        )
    else:
        from tilejit.cutile import frontend

        compiled, values, buffers, indirect = frontend.bind_kernel(kernel, args)
        arguments = Arguments(values, buffers, indirect)
    names = {
        found[1]: parameter.name
        for parameter, buffer in zip(
            compiled.effects.pointer_parameters, arguments.buffers, strict=True
        )
        if (found := re.search(r"'(\w+)'$", buffer.name))
    }
    return _Given(Subject(compiled.module), arguments, None, names, is_triton)


def _arrays_by_name(ours: _Given, theirs: _Given) -> dict[str, str]:
    """Triton's scalars stand among its arrays, so positions say nothing. The rest go in order."""
    stems = {name.lower().removesuffix("_ptr"): name for name in ours.names}
    pairs = {name: stems.get(name.lower().removesuffix("_ptr")) for name in theirs.names}
    found = {name: partner for name, partner in pairs.items() if partner}
    return found or dict(zip(theirs.names, ours.names, strict=False))


def _read(
    side: Any, args: Sequence[Any] | None, others: Sequence[Any] | None, label: str
) -> _Given:
    if isinstance(side, str | os.PathLike):
        side = load(side)
    if isinstance(side, Module):
        if args is None:
            return _Given(Subject(side))
        side = compile(side)
    if not isinstance(side, Kernel):
        return _from_python(side, others if args is None else args, label)
    arguments = None if args is None else Arguments(*bind(side.function, args))
    return _Given(Subject(side.module, side.function.name), arguments, side.engine)


def diff(
    a: Any,
    b: Any,
    *,
    mapping: Mapping[str, str | int | float] | None = None,
    overlap: bool = True,
    run: bool = False,
    grid: int | Sequence[int] = 1,
    grid_b: int | Sequence[int] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Comparison:
    """Compare the port `b` with the reference `a`. The result has `verdict` and `to_json()`.

    Each side is a path, a module, a kernel from `tilejit.compile` or a cuTile or Triton kernel,
    alone or as `(kernel, arguments)`. A side without arguments takes the other's. `mapping` pairs
    parameters of `b` with those of `a`, or with numbers. `overlap=False`: no two arrays overlap.
    With `run`, both are launched on copies of the arguments, and the verdict follows the results.
    """
    if not isinstance(mapping, Mapping | None):
        raise launch_error(TypeError, f"mapping is {type(mapping).__name__}, expected a dict")
    (a, a_args), (b, b_args) = _split(a, "A"), _split(b, "B")
    ours, theirs = _read(a, a_args, b_args, "A"), _read(b, b_args, a_args, "B")
    subjects = [ours.subject, theirs.subject]
    if not mapping:
        align(ours.subject, theirs.subject, ours.triton_buffers or theirs.triton_buffers)
    if run:
        if ours.arguments is None and theirs.arguments is None:
            notes = ["pass either side as (kernel, (arguments...))"]
            raise launch_error(TypeError, "run=True needs arguments", notes=notes)
        grids = parse_grid(grid), parse_grid(grid if grid_b is None else grid_b)
        subjects = [
            given.subject._replace(run=Run(sizes, given.arguments, given.engine))
            for given, sizes in zip((ours, theirs), grids, strict=True)
        ]
    if not mapping and ours.names and theirs.names and (ours.is_triton or theirs.is_triton):
        mapping = _arrays_by_name(ours, theirs)
    mapping = {
        theirs.names.get(name, name): ours.names.get(to, to) if isinstance(to, str) else to
        for name, to in (mapping or {}).items()
    }
    return compare(subjects[0], subjects[1], mapping, overlap, Tolerance(rtol, atol))


def translate_entries(subject: Subject, buffers: Sequence[Buffer] = ()) -> str:
    from tilejit.rust.translate.file import to_rust

    module, entry = subject.module, subject.entry
    everything = module.entries if entry is None else []
    return to_rust(everything or [find_entry(module, entry)], buffers)


def _file_hints_alike(port: Function, entry: Function) -> None:
    """In Rust, an access's hints hold for whichever GPU the kernel is compiled for."""
    key = "optimization_hints"
    gpus = {gpu for op in entry.body.walk() for gpu in op.attrs.get(key) or ()}
    for op in port.body.walk() if len(gpus) == 1 else ():
        if hints := op.attrs.get(key):
            op.attrs[key] = dict(zip(gpus, hints.values(), strict=False))


def align(a: Subject, b: Subject, buffers: Sequence[Buffer] = ()) -> None:
    """A translation leaves out the sizes and strides that its kernel never reads."""
    for ours, theirs in (a, b), (b, a):
        if theirs.module.language == "rust":
            from tilejit.rust.translate.file import restore_parameters

            entries = [ours.function(theirs)] if ours.entry else ours.module.entries
            for entry, port in zip(entries, theirs.module.entries, strict=False):
                restore_parameters(port, entry, buffers)
                _file_hints_alike(port, entry)
            theirs.module.source = theirs.module.text(locations=True)  # copies are made from it


def read_port(text: str, name: str, original: Subject, buffers: Sequence[Buffer] = ()) -> Subject:
    align(original, port := Subject(compile_program(text, name, ".rs")), buffers)
    return port


def translate(kernel: Any, *, to: str = "rust", check: bool = True) -> str:
    """The source of a port to cuTile Rust. `kernel` is anything that a side of `diff` can be.

    With `check`, the port is built and compared by data flow, and a difference is an error.
    """
    if to != "rust":
        raise launch_error(ValueError, f"to is {to!r}, expected 'rust'")
    given = _read(*_split(kernel, "the kernel"), None, "the kernel")
    buffers = given.triton_buffers
    text = translate_entries(given.subject, buffers)
    if check:
        report = compare(
            given.subject,
            read_port(text, "<port>", given.subject, buffers),
            None,
            True,
            Tolerance(None, None),
        )
        if report.verdict != "equivalent":
            notes = [str(report), "check=False gives the source all the same"]
            raise UnsupportedError("the port is not proved equivalent", notes=notes)
    return text
