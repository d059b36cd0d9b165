"""Compiles one variant of a kernel, or finds it on disk."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, NamedTuple

from tilejit import settings
from tilejit.errors import launch_error
from tilejit.ir.verifier import verify_function
from tilejit.lowering import abi
from tilejit.lowering.analysis.function import Analyzed
from tilejit.lowering.remarks import Remark
from tilejit.lowering.specialization import Specialization
from tilejit.runtime.jit import cache, llvm

if TYPE_CHECKING:
    from tilejit.lowering.driver import Lowered


class Variant(NamedTuple):
    library: llvm.Library
    needs: abi.Needs
    remarks: list[Remark]


def _lower(kernel: Analyzed, specialization: Specialization) -> tuple[str, Lowered]:
    from tilejit.lowering.driver import lower  # a cached start needs no code generator
    from tilejit.lowering.llvmir.builder import Unit

    lowered = lower(unit := Unit(specialization.machine), kernel, specialization)
    for _, stage in lowered.stages if settings.verifies_passes() else ():
        verify_function(stage, {variable.name: variable for variable in kernel.module.globals})
    return str(unit), lowered


def listing(kernel: Analyzed, specialization: Specialization, stage: str) -> str:
    """`stage` is "llvm", "llvm-opt" or "asm"."""
    text, _ = _lower(kernel, specialization)
    if stage == "llvm":
        return text
    return (llvm.assembly if stage == "asm" else llvm.optimized_ir)(text, specialization.machine)


def _key(kernel: Analyzed, specialization: Specialization) -> str:
    return cache.key_for(kernel.fingerprint, specialization, llvm.version())


def is_on_disk(kernel: Analyzed, specialization: Specialization) -> bool:
    return cache.fetch(_key(kernel, specialization)) is not None


def compile_variant(kernel: Analyzed, specialization: Specialization) -> Variant:
    key = _key(kernel, specialization)
    if not settings.dump_dir() and (found := cache.fetch(key)):
        (needs, remarks), code = found
    else:
        text, lowered = _lower(kernel, specialization)
        code = llvm.object_code(text, specialization.machine)
        needs, remarks = lowered.needs, lowered.remarks
        cache.store(key, (needs, remarks), code)
        if folder := settings.dump_dir():
            listings = {"mlir": kernel.module.text(True)}
            for number, (name, stage) in enumerate(lowered.stages, 1):
                listings[f"{number}-{name}.mlir"] = kernel.module.text(True, [stage])
            listings["schedule"], listings["ll"] = str(lowered.schedule), text
            listings["s"] = llvm.assembly(text, specialization.machine)
            name = re.sub(r"[^A-Za-z0-9_]", "_", kernel.function.name[:80])
            _dump(folder, f"{name}-{key[:8]}", listings)
    library = llvm.Library(code, [abi.ENTRY])
    return Variant(library, abi.Needs(*needs), [Remark(*each) for each in remarks])


def _dump(folder: str, stem: str, listings: dict[str, str]) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
        for suffix, text in listings.items():
            with open(os.path.join(folder, f"{stem}.{suffix}"), "w", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        message = f"cannot write to TILEJIT_DUMP_DIR, {folder}: {error.strerror}"
        raise launch_error(ValueError, message) from None
