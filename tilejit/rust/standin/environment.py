"""Builds the stand-ins once, and points a process's children to them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from tilejit.errors import UnsupportedError
from tilejit.rust import toolchain

_SOURCE = Path(__file__).with_name("driver")
_DRIVER, _RANDOM, _ASSEMBLER = "libcuda.so.1", "libcurand.so.10", "assembler"


def _build(folder: str) -> None:
    driver = os.path.join(folder, _DRIVER)
    rust = ["--edition=2021", "--crate-type=cdylib", "--crate-name=driver", "-Cpanic=abort"]
    rust += ["-Copt-level=1", "-Cstrip=symbols", f"-Clink-arg=-Wl,-soname,{_DRIVER}"]
    # cuRAND's functions are in the driver, where a search that starts in this library ends.
    empty = ["-shared", f"-Wl,-soname,{_RANDOM},--no-as-needed", driver, "-xc", os.devnull]
    for command in (
        ["rustc", *rust, str(_SOURCE / "lib.rs"), "-o", driver],
        ["cc", *empty, "-o", os.path.join(folder, _RANDOM)],
    ):
        done = toolchain.run(command, {"TILEJIT_PYTHON": sys.executable}, cwd=folder)
        if done.returncode:
            message = f"{command[0]} cannot build the stand-in for CUDA's driver"
            raise UnsupportedError(message, notes=[done.stderr.strip(), toolchain.INSTALL_RUST])
    python = shlex.join([sys.executable, "-P", "-m", "tilejit.rust.standin.assembler"])
    Path(folder, _ASSEMBLER).write_bytes(os.fsencode(f'#!/bin/sh\nexec {python} "$@"\n'))
    for path in Path(folder).iterdir():
        path.chmod(0o700)


def _built() -> str:
    import hashlib

    sources = (path.read_bytes() for path in (Path(__file__), *sorted(_SOURCE.glob("*.rs"))))
    digest = hashlib.sha256(b"\0".join([os.fsencode(sys.executable), *sources])).hexdigest()
    parent = toolchain.folder()
    if set(parent) & set(":;$"):
        message = f"LD_LIBRARY_PATH cannot hold {parent}, because of a : ; or $ in it"
        raise UnsupportedError(message, notes=["set TILEJIT_CACHE_DIR to another folder"])
    name = f"standin-{digest[:16]}"
    if not os.path.isdir(os.path.join(parent, name)):
        draft = tempfile.mkdtemp(dir=parent)
        try:
            _build(draft)
            with contextlib.suppress(OSError):  # another process was first
                os.rename(draft, os.path.join(parent, name))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return toolchain.folder(name)


def enter(builds: bool) -> str:
    """From here on, child processes get the stand-ins; and with `builds`, the headers."""
    toolchain.require_linux()
    variables = toolchain.build_variables() if builds else {}
    folder = _built()
    paths = [folder, *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))]
    os.environ.update(
        variables,
        LD_LIBRARY_PATH=":".join(dict.fromkeys(paths)),
        CUTILE_TILEIRAS_PATH=os.path.join(folder, _ASSEMBLER),
    )
    return folder


def enter_for(program: str) -> None:
    """For a command that is not Python. Only cargo is sure to need all of it."""
    if os.path.basename(program) == "cargo":
        toolchain.require_linux()
        toolchain.find(program)
        enter(builds=True)
    elif sys.platform == "linux" and shutil.which("rustc"):
        enter(toolchain.has_extra())


def enter_from_python() -> None:
    """A Python program may build or load cuTile Rust if the `rust` extra is installed."""
    from tilejit.system.libc import has_cuda_driver

    if sys.platform != "linux" or not (toolchain.has_extra() and shutil.which("rustc")):
        return
    if has_cuda_driver():  # the stand-in would hide it from the program's other libraries
        return
    try:
        folder = enter(builds=True)
    except UnsupportedError as error:
        print(f"tilejit: cuTile Rust will not run: {error.message}", file=sys.stderr)
        return
    for name in (_DRIVER, _RANDOM):  # this process has already read LD_LIBRARY_PATH
        ctypes.CDLL(os.path.join(folder, name))
