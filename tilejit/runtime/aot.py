"""`tilejit compile`: an object file or a shared library, and its C header."""

from __future__ import annotations

import os
import subprocess
import tempfile

from tilejit import settings
from tilejit.errors import LaunchError, Location, UnsupportedError
from tilejit.ir.module import Module
from tilejit.ir.reader import find_entry
from tilejit.lowering.llvmir.builder import Unit
from tilejit.lowering.native.header import header
from tilejit.lowering.native.library import define_library
from tilejit.lowering.target.machine import Machine
from tilejit.runtime.jit import llvm
from tilejit.runtime.specialize.variants import disabled_optimizations
from tilejit.system import files
from tilejit.system.process import split_words

_OBJECTS = ".o", ".obj"


def export(
    module: Module,
    output: str,
    header_path: str | None = None,
    cpu: str | None = None,
    triple: str | None = None,
    entry: str | None = None,
) -> None:
    suffix = os.path.splitext(output)[1]
    if suffix not in (*_OBJECTS, ".so", ".dylib", ".dll"):
        raise LaunchError("the output's name must end in .o, .obj, .so or .dylib", Location(output))
    if header_path and os.path.realpath(header_path) == os.path.realpath(output):
        raise LaunchError("the header and the code need different files", Location(output))
    machine = llvm.find_machine(cpu or (None if triple else settings.cpu()), triple)
    machine = machine.without_amx()  # the program that loads the code would have to ask for it
    machine = machine._replace(triple=machine.triple.removesuffix("-elf"))
    if suffix == ".dll" or (machine.is_windows and suffix not in _OBJECTS):
        raise UnsupportedError("for Windows, tilejit writes only an object file: name it OUT.obj")
    entries = module.entries if module.entries and not entry else [find_entry(module, entry)]
    unit = Unit(machine)
    signatures = define_library(unit, module, entries, disabled_optimizations())
    code = llvm.object_code(str(unit), machine)
    if suffix not in _OBJECTS:
        code = _link(code, machine)
    with files.replacing(output) as file:
        file.write(code)
        if header_path:
            files.write_text(header_path, header(signatures))


def _link(code: bytes, machine: Machine) -> bytes:
    architecture = machine.triple.split("-")[0]
    is_native = machine.is_x86 == llvm.find_machine().is_x86
    linker = os.environ.get("CC") or ("cc" if is_native else f"{architecture}-linux-gnu-gcc")
    advice = "set CC to a C compiler for the machine, or write a .o file and link it yourself"
    with tempfile.TemporaryDirectory() as folder:
        source, library = os.path.join(folder, "kernels.o"), os.path.join(folder, "kernels.so")
        with open(source, "wb") as file:
            file.write(code)
        try:
            command = [*split_words(linker), "-shared", source, "-o", library, "-lm", "-lpthread"]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except (OSError, ValueError) as error:
            raise UnsupportedError(
                f"cannot run the linker, {linker}: {error}", notes=[advice]
            ) from None
        if done.returncode:
            raise UnsupportedError(f"{linker} failed: {done.stderr.strip()}", notes=[advice])
        with open(library, "rb") as linked:
            return linked.read()
